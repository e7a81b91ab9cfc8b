//! Credentials that are written into job files, and where secrets must not end up.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    os::unix::fs::symlink,
    thread,
};

use orch_harness::{Cli, Machine, files_under, has_docker, skip, unused_address, wait_until};

use crate::{idle_service, script_job, secrets::holds};

fn log_of(cli: &Cli) -> String {
    cli.ok(&["tail", "events", "--from", "0", "--no-follow", "--json"])
}

#[test]
fn credentials_reach_the_task_and_not_the_log_and_the_same_file_changes_nothing() {
    let (machine, listener) = (Machine::up(), TcpListener::bind(unused_address()).unwrap());
    let address = listener.local_addr().unwrap();
    let serving = thread::spawn(move || {
        let login_of = |mut stream: std::net::TcpStream| {
            let head =
                BufReader::new(&stream).lines().map(Result::unwrap).take_while(|it| !it.is_empty());
            let login = head.filter(|it| it.starts_with("authorization")).collect::<String>();
            stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").unwrap();
            login
        };
        listener.incoming().take(2).map(|it| login_of(it.unwrap())).collect::<Vec<_>>()
    });
    let more = |password| {
        format!(
            "env: {{DB_PASSWORD: {password}, DSN: 'pg://me:hush-2@db/${{job.name}}'}}\n\
             templates: [{{destination: vars, env: true, text: 'API_KEY=hush-3 more'}}]\n\
             artifacts:\n- http://me:hush%2D4@{address}/a\n\
             - {{url: 'http://{address}/b', headers: {{Authorization: Bearer hush-5}}}}\n\
             checks: [{{command: [sh, -c, 'echo $0 > @SANDBOX@/check', --token=hush-6]}}]"
        )
    };
    let script = "echo $DB_PASSWORD $DSN $API_KEY ftp://me:hush-7@x >> $S/seen; exec sleep 900";
    let job = script_job("web", "service", script, &more("hush-1"));
    machine.submit(&job);
    let seen = machine.sandbox.wait_for_lines("seen", 1);
    assert_eq!(seen, ["hush-1 pg://me:hush-2@db/web hush-3 more ftp://me:hush-7@x"]);
    assert_eq!(
        serving.join().unwrap(),
        ["authorization: Basic bWU6aHVzaC00", "authorization: Bearer hush-5"]
    );
    assert_eq!(machine.sandbox.wait_for_lines("check", 1), ["--token=hush-6"]);

    let changes = || machine.events(&["--kind", "job_submitted,secret_set"]).len();
    let (before, sandbox) = (changes(), machine.sandbox.root().to_str().unwrap());
    machine.submit(&job);
    assert_eq!(changes(), before);
    machine.sandbox.write("web.yaml", job.replace("@SANDBOX@", sandbox));
    assert_eq!(machine.json(&["plan", "web.yaml"])["diff"], serde_json::json!([]));
    machine
        .sandbox
        .write("web.yaml", job.replace("@SANDBOX@", sandbox).replace("hush-1", "hush-8"));
    let plan = machine.run(&["plan", "web.yaml"]).stdout;
    assert!(plan.contains("DB_PASSWORD") && !plan.contains("hush"), "{plan}");
    assert_eq!(changes(), before);
    assert!(!log_of(&machine).contains("hush") && !holds(&machine.data_dir().join("log"), "hush"));
}

#[test]
fn a_new_credential_is_a_new_version_and_a_revert_brings_the_old_one_back() {
    let machine = Machine::up();
    for (count, token) in [(1, "one"), (2, "two")] {
        let more = format!("env: {{TOKEN: {token}}}\nupdate: {{min_healthy_time: 0s}}");
        machine.submit(&script_job(
            "web",
            "service",
            "echo $TOKEN >> $S/seen; exec sleep 900",
            &more,
        ));
        machine.sandbox.wait_for_lines("seen", count);
    }
    machine.ok(&["job", "revert", "web", "1"]);
    assert_eq!(machine.sandbox.wait_for_lines("seen", 3), ["one", "two", "one"]);
}

#[test]
fn no_failure_message_quotes_a_secret() {
    let machine = Machine::up();
    machine.set_secret("key", &format!("hush \"{}", "hush-value".repeat(30)));
    let env = "kind: batch\nenv: {P: '${secret.key}'}";
    let template = r#"templates: [{destination: a, text: '{{ secret "key" | parseInt }}'}]"#;
    for (name, more) in [
        ("program", "command: ['${env.P}']".into()),
        ("template", format!("command: ['true']\n{template}")),
    ] {
        machine.submit(&format!("name: {name}\n{env}\n{more}"));
        assert_eq!(machine.wait_for_end(name)["phase"], "failed");
    }
    let log = log_of(&machine);
    assert!(
        log.contains("<hidden>") && !log.contains("hush") && !machine.daemon.log().contains("hush"),
        "{log}"
    );
    assert!(!holds(&machine.data_dir().join("agent"), "hush"));
    machine.sandbox.write("job.yaml", idle_service("web", "workdir: '${secret.key}'"));
    machine.run(&["run", "job.yaml"]).exits(2).says("others could see");
}

#[test]
fn a_container_that_cannot_start_leaves_no_secret_on_disk() {
    if !has_docker() {
        return skip("Docker");
    }
    let machine = Machine::up();
    machine.set_secret("key", "hush \"hush-value");
    let (image, env) = (machine.sandbox.image(), "kind: batch\nenv: {P: '${secret.key}'}");
    for (name, program) in [("secret", "${env.P}"), ("plain", "no-such-program")] {
        machine.submit(&format!("name: {name}\nimage: {image}\n{env}\ncommand: ['{program}']"));
        assert_eq!(machine.wait_for_end(name)["phase"], "failed");
    }
    let log = log_of(&machine);
    assert!(log.contains(r#"exec: \"no-such-program\""#) && log.contains("<hidden>"), "{log}");
    assert!(!log.contains("hush") && !holds(&machine.data_dir().join("agent"), "hush"));
}

#[test]
fn secrets_on_a_host_lie_in_memory_and_go_with_their_task() {
    if !rustix::process::geteuid().is_root() {
        return skip("root");
    }
    let mut machine = Machine::up();
    machine.set_secret("key", "hush-one");
    let mut kinds = vec![String::new(), "isolated: true".into(), "user: daemon".into()];
    match has_docker() {
        true => kinds.push(format!(
            "image: {}\nworkdir: /local\nbinds: ['conf:/etc/conf']",
            machine.sandbox.image()
        )),
        false => skip("Docker"),
    }
    let files = r#"secrets: [key]
templates: [{destination: conf, text: '={{ secret "key" }}'}]"#;
    for (number, kind) in kinds.iter().enumerate() {
        let (name, script) =
            (format!("web-{number}"), "cat $ORCH_SECRETS_DIR/key conf; exec sleep 900");
        machine.submit(&script_job(
            &name,
            "service",
            script,
            &format!("{files}\nkill_timeout: 1ms\n{kind}"),
        ));
        machine.wait_for_text(&["logs", &name], "hush-one=hush-one");
    }
    machine.crash_and_restart();
    let tasks = machine.data_dir().join("agent/tasks");
    let disk = |path: &std::path::Path| {
        std::os::unix::fs::MetadataExt::dev(&path.symlink_metadata().unwrap())
    };
    for file in
        files_under(&tasks).iter().filter(|it| !it.is_symlink() && !it.ends_with("0.stdout"))
    {
        let has_it = fs::read(file).is_ok_and(|it| String::from_utf8_lossy(&it).contains("hush"));
        assert!(!has_it || disk(file) != disk(&tasks), "{}", file.display());
    }
    (0..kinds.len()).for_each(|number| drop(machine.stop_job(&format!("web-{number}"))));
    let mounts = || fs::read_to_string("/proc/self/mounts").unwrap();
    wait_until("the memory to be given back", || !mounts().contains(tasks.to_str().unwrap()));
}

#[test]
fn a_job_file_reads_only_its_own_tree_unless_it_is_allowed_more() {
    let sandbox = orch_harness::Sandbox::default();
    let (root, cli) = (sandbox.root(), sandbox.cli("data"));
    ["repo/.git", "repo/jobs", "loose/jobs"]
        .iter()
        .for_each(|it| fs::create_dir_all(root.join(it)).unwrap());
    for file in ["key", "repo/conf", "repo/.git/config", "loose/conf", "loose/jobs/own"] {
        sandbox.write(file, "text");
    }
    symlink(root.join("key"), root.join("repo/link")).unwrap();
    for (folder, call, is_inside) in [
        ("repo", r#"file("../conf")"#, true),
        ("loose", r#"file("own")"#, true),
        ("loose", r#"fileexists("missing")"#, true),
        ("loose", r#"file("../conf")"#, false),
        ("repo", r#"file("../link")"#, false),
        ("repo", r#"file("~/key")"#, false),
        ("repo", r#"filebase64("../.git/config")"#, false),
        ("repo", r#"fileexists("../../missing")"#, false),
    ] {
        let task = format!(
            "driver = \"raw_exec\"\nconfig {{\ncommand = \"true\"\n}}\nenv {{\nA = {call}\n}}"
        );
        let file = format!("{folder}/jobs/a.nomad");
        sandbox.write(
            &file,
            format!("job \"a\" {{\ngroup \"a\" {{\ntask \"a\" {{\n{task}\n}}\n}}\n}}"),
        );
        let checked = cli.run(&["validate", &file]);
        drop(if is_inside { checked.exits(0) } else { checked.exits(2).says("--allow-read") });
        cli.ok(&["validate", &file, "--allow-read", "."]);
    }
}
