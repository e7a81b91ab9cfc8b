//! Named volumes and sticky disks.

mod csi;

use std::{fs, os::unix::fs::PermissionsExt};

use orch_harness::{Cli, ListeningServer, Machine, Sandbox, files_under, wait_for};
use serde_json::{Value, json};

use crate::{column, script_job, secrets::wait_for_reason};

/// Each start adds a mark to `data`, and notes all its marks and its host.
const COUNT: &str = "printf x >> data/marks; echo $(cat data/marks) ${host.name} >> $S/seen";

fn writer(volume: &str, more: &str) -> String {
    let more = format!("volumes: {{data: {volume}}}\nmounts: ['data:data']\n{more}");
    script_job("db", "service", &format!("{COUNT}; exec sleep 900"), &more)
}

/// The marks that the task found at this start, and its host.
fn start(sandbox: &Sandbox, number: usize) -> (String, String) {
    let line = sandbox.wait_for_lines("seen", number).remove(number - 1);
    line.split_once(' ').map(|(marks, host)| (marks.into(), host.into())).unwrap()
}

/// The hosts that hold the only named volume.
fn wait_for_uses(cli: &Cli, hosts: Value) {
    wait_for("the volume's uses", || {
        let listed = cli.json(&["volume", "list"]);
        (column(&listed["named"][0]["uses"], "host") == hosts).then_some(()).ok_or(listed)
    });
}

#[test]
fn a_folder_draws_its_jobs_to_its_host_and_goes_only_by_a_command_that_names_it() {
    let server = ListeningServer::start();
    let _agents = ["a", "b"].map(|name| server.join(name));
    server.submit(&writer("named", ""));
    wait_for_reason(&server, "db", "it does not exist");
    assert!(server.ok(&["volume", "create", "data", "--host", "b"]).contains("a folder on b"));
    assert_eq!(start(&server.sandbox, 1), ("x".into(), "b".into()));
    assert!(server.ok(&["volume", "create", "data"]).contains("exists already"));
    server.run(&["volume", "create", "data", "--host", "a"]).exits(1).says("other storage");
    let create_on = |host: &str| {
        let rule = format!("attribute = \"${{node.unique.name}}\"\nvalue = \"{host}\"");
        let fields = "type = \"host\"\nname = \"data\"\ncapacity_min = \"1GiB\"";
        server.sandbox.write("data.hcl", format!("{fields}\nconstraint {{\n{rule}\n}}"));
        server.run(&["volume", "create", "data.hcl"])
    };
    let refused =
        create_on("a").exits(1).says("data exists on b, which does not meet").says("warning: ");
    assert!(!refused.stderr.contains("\\n"), "{refused}");
    create_on("b").exits(0);
    server.run(&["volume", "delete", "data"]).exits(1).says("stop db first");
    server.ok(&["stop", "db", "--purge"]);

    // It also stands in for a host's volume, which is how Nomad's and Volcano's files name it.
    server.submit(&writer("host", ""));
    assert_eq!(start(&server.sandbox, 2), ("xx".into(), "b".into()));
    server.stop_job("db");
    wait_for_uses(&server, json!([]));
    server.run(&["volume", "delete", "data", "other"]).exits(1).says("none is deleted");
    server.ok(&["volume", "delete", "data", "--keep-data"]);
    let marks = || {
        files_under(&server.sandbox.root().join("b/agent/storage"))
            .into_iter()
            .filter(|it| it.ends_with("marks"))
            .count()
    };
    assert_eq!(marks(), 1);
    server.ok(&["volume", "create", "data", "--host", "b"]);
    assert!(server.ok(&["volume", "delete", "data"]).contains("Deleted data and its data"));
    assert_eq!(marks(), 0);
}

#[test]
fn a_folder_that_exists_is_neither_made_nor_deleted() {
    let machine = Machine::up();
    let (folder, host) =
        (machine.sandbox.root().join("mine"), machine.status().unwrap()["hosts"][0]["name"].take());
    let create = [
        "volume",
        "create",
        "data",
        "--host",
        host.as_str().unwrap(),
        "--path",
        folder.to_str().unwrap(),
    ];
    machine.run(&create).exits(1).says("there is no such folder");
    fs::create_dir(&folder).unwrap();
    machine.submit(&writer("named", ""));
    start(&machine.sandbox, 1);
    machine.stop_job("db");
    wait_for_uses(&machine, json!([]));
    let aside = folder.with_file_name("aside");
    fs::rename(&folder, &aside).unwrap();
    machine.submit(&writer("named", ""));
    wait_for_reason(&machine, "db", "its data is missing");
    machine.stop_job("db");
    wait_for_uses(&machine, json!([]));
    fs::rename(&aside, &folder).unwrap();
    assert!(machine.ok(&["volume", "delete", "data"]).contains("left its storage"));
    assert_eq!(machine.sandbox.lines("mine/marks"), ["x"]);
}

#[test]
fn a_deploy_token_mounts_what_an_admin_has_created_in_its_namespace_and_nothing_else() {
    let server = ListeningServer::start();
    let _agent = server.join("a");
    server.ok(&["volume", "create", "data", "-n", "shop"]);
    let [own, other] =
        ["shop", "lab"].map(|it| server.remote(&server.token("deploy", &["--namespace", it])));
    for args in [&["create", "more"][..], &["delete", "data"], &["detach", "data", "a"]] {
        own.run(&[&["volume"], args].concat()).exits(1).says("a named volume");
    }
    let job = |volume: &str, more: &str| {
        format!(
            "{{name: w, kind: batch, command: [touch, data/x], volumes: {{data: {volume}}}, mounts: ['data:data']{more}}}"
        )
    };
    for (refused, why) in [
        (job("{nfs: 'filer.invalid:/x'}", ""), "cannot mount an NFS export"),
        (job("{named: data, mount_flags: [suid]}", ""), "cannot set the mount flag"),
        (job("{named: data, or_host: true}", ""), "--host-volume data"),
        (job("named", ", csi_plugin: {id: mine}"), "cannot be a CSI plugin"),
    ] {
        server.sandbox.write("job.yaml", refused);
        let said = own.run(&["run", "--detach", "job.yaml"]);
        assert!(said.code != 0 && said.stderr.contains(why), "{said}");
    }
    for cli in [&own, &other] {
        cli.submit(&job("named", ""));
    }
    assert_eq!(own.wait_for_end("w")["phase"], "completed");
    wait_for_reason(&other, "w", "it does not exist");
    assert_eq!(other.json(&["volume", "list"])["named"], json!([]));
}

#[test]
fn a_sticky_disk_stays_through_an_update_and_migrates_whole_with_a_drain() {
    let server = ListeningServer::start();
    let _agents = ["a", "b"].map(|name| server.join(name));
    let fill = "mkdir -p data ${instance.dir}/data; [ -e big ] || { head -c 700000 /dev/urandom > big; \
                chmod 640 big; ln -s $S/outside link; cksum < big > ${instance.dir}/data/sum; }; \
                cksum < big | cmp - ${instance.dir}/data/sum && [ -L link ] && pwd > $S/folder &&";
    let job = |version: u32| {
        let more = format!("sticky_disk: migrate\nenv: {{VERSION: {version}}}");
        script_job("db", "service", &format!("{fill} {{ {COUNT}; }}; exec sleep 900"), &more)
    };
    server.sandbox.write("outside", "");
    server.submit(&job(1));
    let first = start(&server.sandbox, 1).1;
    server.submit(&job(2));
    assert_eq!(start(&server.sandbox, 2), ("xx".into(), first.clone()));
    server.ok(&["host", "drain", "--detach", &first]);
    let (marks, second) = start(&server.sandbox, 3);
    assert!(marks == "xxx" && second != first, "{marks} on {second}");
    let big = fs::metadata(format!("{}/big", server.sandbox.lines("folder")[0])).unwrap();
    assert_eq!((big.len(), big.permissions().mode() & 0o777), (700_000, 0o640));
}
