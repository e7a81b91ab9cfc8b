//! Two teams on one host, and each way from one to the other.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
    path::Path,
    process::Command,
};

use orch_core::user_id_of;
use orch_harness::{
    Cli, Daemon, ListeningServer, Sandbox, binary, files_ending_in, files_under, has_docker,
    printed_by, skip, skip_even_in_ci, wait_for,
};
use serde_json::json;

use crate::idle_service;

const ORDINARY_USER: u32 = 25_500;

/// Each is a script that succeeds if it gets through. `$PID`, `$FOLDER` and `$VOLUME` are the other
/// team's, and `$DATA` is the data folder, all as the host sees them.
const WAYS: [(&str, &str); 12] = [
    ("read its environment", "grep -q hush /proc/$PID/environ"),
    ("read its command line", "grep -q 901 /proc/$PID/cmdline"),
    ("signal it", "kill -0 $PID"),
    ("go through its root", "ls /proc/$PID/root/"),
    ("go through its working folder", "touch /proc/$PID/cwd/data/x"),
    ("list its folder", "ls $FOLDER/"),
    ("read its secrets", "grep -q hush $FOLDER.secrets/key"),
    ("read its output", "grep -q up $FOLDER.stdout"),
    ("write to its volume", "touch $VOLUME/x"),
    ("reach the socket", "test -e $DATA/orch.sock"),
    ("read the cluster's key", "test -s $DATA/cluster.key"),
    ("read the agent's journal", "test -s $DATA/agent/claims"),
];

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn team(server: &ListeningServer, name: &str) -> Cli {
    server.remote(&server.token("deploy", &["--namespace", name]))
}

fn up() -> ListeningServer {
    ListeningServer::start_in(Sandbox::default(), &["up", "--cpu", "8"])
}

/// `kinds` are the lines of a job file that make each kind of task. `data` is the agent's.
fn try_each_way(server: &ListeningServer, data: &Path, kinds: &[String]) {
    let (a, b) = (team(server, "a"), team(server, "b"));
    a.set_secret("key", "hush");
    for (number, kind) in kinds.iter().enumerate() {
        let name = format!("victim-{number}");
        a.submit(&format!(
            "name: {name}\n{kind}\ncommand: [sh, -c, 'echo up; exec sleep 901']\nkill_timeout: 1ms\n\
             env: {{PW: '${{secret.key}}'}}\nsecrets: [key]\nvolumes: {{v: instance}}\nmounts: ['v:data']"
        ));
        let pid = a.wait_for_pids(&name, 1)[0];
        a.wait_for_text(&["logs", &name], "up");
        let attempt = a.job(&name)["instances"][0]["attempt"].as_str().unwrap().to_owned();
        let labels = files_ending_in(&data.join("agent/volumes").join(&attempt), "json");
        let (folder, volume) =
            (data.join(format!("agent/tasks/{attempt}/0")), labels[0].with_extension(""));
        let env = json!({"PID": pid.to_string(), "FOLDER": folder, "VOLUME": volume, "DATA": data});
        let tries =
            WAYS.map(|(way, script)| format!("({script}) 2>/dev/null >&2 && echo \"{way}\""));
        let script = tries.join("\n") + "\necho tried";
        let mut root = Command::new("sh");
        let variables = env.as_object().unwrap().iter();
        root.args(["-c", &script]).envs(variables.map(|(name, it)| (name, it.as_str().unwrap())));
        let for_root = printed_by(&mut root).unwrap();
        // An agent alone has no socket and no key.
        let open_to_root = if data == server.data_dir() { WAYS.len() } else { WAYS.len() - 2 };
        assert!(for_root.lines().count() > open_to_root, "root could only {for_root}");
        for attacker in kinds {
            let job = format!(
                "name: try\nkind: batch\n{attacker}\nenv: {env}\ncommand: {}",
                json!(script)
            );
            server.sandbox.write("try.yaml", job);
            assert_eq!(
                b.ok(&["run", "--again", "try.yaml"]),
                "tried\n",
                "{attacker:?} on {kind:?}"
            );
        }
        for order in [&["logs", &name][..], &["exec", &name, "--", "true"], &["stop", &name]] {
            b.run(&[&order[..2], &["--namespace", "a"], &order[2..]].concat())
                .exits(1)
                .says("may not");
        }
        assert!(!format!("{:?}", b.events(&[])).contains(&name));
        a.stop_job(&name);
    }
}

#[test]
fn no_kind_of_task_reaches_any_kind_of_another_team() {
    if !is_root() {
        return skip("root");
    }
    let (server, mut kinds) = (up(), vec![String::new(), "isolated: true".into()]);
    match has_docker() {
        true => kinds.push(format!("image: {}\nworkdir: /local", server.sandbox.image())),
        false => skip("Docker"),
    }
    try_each_way(&server, server.data_dir(), &kinds);
}

/// It runs as an ordinary user, behind the command `wrapper`.
fn ordinary_agent(server: &ListeningServer, wrapper: &[&str]) -> Daemon {
    let (root, token) = (server.sandbox.root(), server.token("agent", &[]));
    let cli = server.sandbox.cli("host").remote(&server.url(), &token);
    cli.installed_at(&root.join("orch"));
    // A development build's libraries may lie in root's home.
    let linked = printed_by(Command::new("ldd").arg(binary())).unwrap();
    for library in
        linked.split_whitespace().filter(|it| it.starts_with('/') && !it.starts_with("/lib"))
    {
        fs::copy(library, root.join(Path::new(library).file_name().unwrap())).unwrap();
    }
    fs::create_dir(cli.data_dir()).unwrap();
    chown(cli.data_dir(), Some(ORDINARY_USER), Some(ORDINARY_USER)).unwrap();
    fs::set_permissions(root, Permissions::from_mode(0o755)).unwrap();
    let (user, libraries) =
        (ORDINARY_USER.to_string(), format!("LD_LIBRARY_PATH={}", root.display()));
    let setpriv = ["--reuid", &user, "--regid", &user, "--clear-groups"];
    let agent =
        ["env", &libraries, "./orch", "agent", "--name", "host", "--no-docker", "--cpu", "8"];
    let mut agent =
        Daemon::new(&cli.of_program("setpriv".into()), &[&setpriv, wrapper, &agent].concat());
    agent.spawn();
    server.wait_for_host("host", "ready");
    agent
}

#[test]
fn an_agent_that_is_not_root_keeps_teams_from_each_other_and_from_itself() {
    if !is_root() {
        return skip("root");
    }
    let server = ListeningServer::start();
    let _agent = ordinary_agent(&server, &[]);
    if server.ok(&["status", "--json"]).contains("cannot_confine") {
        return skip_even_in_ci("user namespaces");
    }
    let data = server.sandbox.root().join("host");
    try_each_way(&server, &data, &[String::new(), "isolated: true".into()]);
    let script = format!("ls {}/agent; touch $ORCH_TASK_DIR/own && ls", data.display());
    assert_eq!(team(&server, "c").ok(&["run", "--", "sh", "-c", &script]), "tasks\nown\n");
}

#[test]
fn an_agent_that_cannot_confine_a_task_declines_it_and_why_says_so() {
    let mut trial = Command::new("setpriv");
    if !is_root()
        || printed_by(trial.args(["--reuid", "25500", "unshare", "--user", "true"])).is_err()
    {
        return skip_even_in_ci("root and user namespaces");
    }
    let server = ListeningServer::start();
    // A user that its namespace does not map may make no further one.
    let _agent = ordinary_agent(&server, &["unshare", "--user"]);
    let team = team(&server, "a");
    team.submit(&idle_service("web", ""));
    team.wait_for_text(&["why", "web"], "cannot keep a deploy token's task from its agent");
    assert_eq!(server.ok(&["run", "--", "echo", "an admin's"]), "an admin's\n");
}

#[test]
fn a_task_runs_as_its_namespaces_user_or_as_one_that_is_granted() {
    if !is_root() {
        return skip("root");
    }
    let server = up();
    let (lab, id) = (team(&server, "Lab 7"), user_id_of(&"Lab 7".parse().unwrap()));
    let own = format!("uid={id}(orch-lab-7) gid={id}(orch-lab-7) groups={id}(orch-lab-7)\n");
    server.ok(&["namespace", "set", "Lab 7", "--user", "1234"]);
    for (more, shown) in [
        ("", &*own),
        ("isolated: true", &own),
        ("user: nobody", &own),
        ("user: '1234'", "uid=1234 "),
    ] {
        server.sandbox.write("id.yaml", format!("name: id\nkind: batch\ncommand: [id]\n{more}"));
        let printed = lab.ok(&["run", "id.yaml"]);
        assert!(printed.starts_with(shown), "{more}: {printed}");
    }
    server.submit(
        "name: form\nnamespace: Lab 7\nkind: batch\nuser: root\ncommand: [id]\nparameters: {}",
    );
    lab.run(&["job", "dispatch", "form"]).exits(1).says("--user root");
}

#[test]
fn what_nobody_wrote_to_a_volume_passes_to_the_namespaces_user() {
    if !is_root() {
        return skip("root");
    }
    let server = up();
    let job = |more, script| {
        let mount = "volumes: {v: instance}\nmounts: ['v:data']";
        server
            .sandbox
            .write("db.yaml", format!("name: db\nkind: batch\n{mount}\n{more}\ncommand: {script}"));
    };
    let outside = server.sandbox.root().join("outside");
    fs::write(&outside, "").unwrap();
    chown(&outside, Some(65_534), None).unwrap();
    let first =
        format!("mkdir -m 700 data/d; echo old > data/d/f; ln -s {} data/link", outside.display());
    job("user: '65534'", first);
    server.ok(&["run", "db.yaml"]);
    job("", "echo new >> data/d/f; cat data/d/f".into());
    assert_eq!(team(&server, "default").ok(&["run", "db.yaml"]), "old\nnew\n");
    let files = files_under(&server.data_dir().join("agent/volumes"));
    assert!(files.iter().all(|it| it.symlink_metadata().unwrap().uid() != 65_534));
    assert_eq!(outside.metadata().unwrap().uid(), 65_534);
}

#[test]
fn no_message_names_the_job_of_another_namespace_that_took_the_room() {
    let server = up();
    let team = team(&server, "a");
    team.submit(&idle_service("web", "resources: {cpu: 8}"));
    team.wait_for_pids("web", 1);
    server.submit(&idle_service("merger-plan", "resources: {cpu: 8}\npriority: 90"));
    server.wait_for_pids("merger-plan", 1);
    let told = wait_for("the eviction", || {
        let told = format!("{:?}", team.events(&[]))
            + &team.ok(&["why", "web"])
            + &team.ok(&["status", "web"]);
        if told.contains("for a job of another namespace") { Ok(told) } else { Err(told) }
    });
    assert!(!told.contains("merger-plan"), "{told}");
}

#[test]
fn a_task_can_open_only_the_gpus_that_it_was_given() {
    if !is_root() {
        return skip("root");
    }
    let server = ListeningServer::start_in(
        Sandbox::default(),
        &["up", "--device", "gpu=/dev/full,/dev/zero"],
    );
    let script = "for it in full zero null; do (: < /dev/$it) 2>/dev/null && echo $it; done; echo =$CUDA_VISIBLE_DEVICES";
    for (gpus, opened) in
        [(0, "null\n=\n"), (1, "full\nnull\n=0\n"), (2, "full\nzero\nnull\n=/dev/full,/dev/zero\n")]
    {
        let job = format!(
            "name: gpu\nkind: batch\nresources: {{gpu: {gpus}}}\ncommand: {}",
            json!(script)
        );
        server.sandbox.write("gpu.yaml", job);
        assert_eq!(server.ok(&["run", "--again", "gpu.yaml"]), opened, "with {gpus}");
    }
}
