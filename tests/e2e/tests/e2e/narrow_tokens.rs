//! Tokens that are held to some actions or some jobs, and what read tokens are not shown.

use std::net::TcpStream;

use orch_harness::{ListeningServer, Sandbox, wait_for};

use crate::{column, idle_service, script_job};

fn up() -> ListeningServer {
    ListeningServer::start_in(Sandbox::default(), &["up", "--cpu", "8"])
}

#[test]
fn a_token_may_do_the_actions_that_it_was_given_and_no_other() {
    let server = up();
    server.sandbox.write("web.yaml", script_job("web", "service", "echo up; exec sleep 900", ""));
    server.remote(&server.token("deploy", &[])).ok(&["run", "web.yaml"]);
    let commands: [(&str, &[&str]); 6] = [
        ("submit", &["run", "web.yaml"]),
        ("order", &["job", "scale", "web", "1"]),
        ("logs", &["logs", "web"]),
        ("exec", &["exec", "web", "--", "true"]),
        ("secrets", &["secret", "list"]),
        ("discovery", &["service", "list"]),
    ];
    for (position, (given, _)) in commands.iter().enumerate() {
        let cli = server.remote(&server.token("deploy", &["--allow", given]));
        for (action, command) in commands {
            let output = cli.run(command);
            drop(if action == *given { output.exits(0) } else { output.exits(1).says("may not") });
        }
        cli.run(&["status"]).exits(i32::from(position >= 4));
    }
    let scraper =
        format!("Authorization: Bearer {}", server.token("read", &["--allow", "metrics"]));
    for (route, status) in
        [("/metrics", 200), ("/v1/events", 403), ("/v1/hosts", 403), ("/v1/services", 403)]
    {
        assert_eq!(
            server.api(&format!("GET {route}"), &["-H", &scraper]).status,
            status,
            "{route}"
        );
    }
    server
        .run(&["token", "create", "--role", "read", "--allow", "exec"])
        .exits(1)
        .says("no action exec");
    assert!(server.ok(&["token", "list"]).contains("read, only metrics"));
}

#[test]
fn a_token_that_is_held_to_some_jobs_neither_sees_nor_touches_the_others() {
    let server = up();
    server.submit(&idle_service("payroll", ""));
    let cli = server.remote(&server.token("deploy", &["--job", "web*", "--job", "form"]));
    server.sandbox.write("web.yaml", idle_service("web-2", ""));
    cli.ok(&["run", "web.yaml"]);
    cli.submit("name: form\nkind: batch\ncommand: [echo, ran]\nparameters: {}");
    let run =
        cli.json(&["job", "dispatch", "form", "--detach"])["name"].as_str().unwrap().to_owned();
    cli.wait_for_text(&["logs", &run], "ran");
    assert_eq!(
        column(&cli.json(&["status"])["jobs"], "name"),
        serde_json::json!(["form", run, "web-2"])
    );
    assert!(!format!("{:?}", cli.events(&[])).contains("payroll"));
    server.sandbox.write("other.yaml", idle_service("payroll", ""));
    server.sandbox.write("replacing.yaml", idle_service("web-3", "replaces: [payroll]"));
    for command in [
        &["status", "payroll"][..],
        &["logs", "payroll"],
        &["stop", "payroll"],
        &["job", "history", "payroll"],
        &["run", "other.yaml"],
        &["plan", "other.yaml"],
        &["run", "replacing.yaml"],
        &["volume", "list"],
        &["secret", "list"],
        &["diff", "0"],
    ] {
        cli.run(command).exits(1).says("may not");
    }
}

#[test]
fn a_read_token_sees_no_env_value_or_template_text_unless_it_is_made_to() {
    let server = up();
    for value in ["inner-1", "inner-2"] {
        let more = format!("env: {{A: {value}}}\ntemplates: [{{destination: a, text: {value}}}]");
        server.submit(&idle_service("web", &more));
    }
    let shown = |role, flags: &[&str]| {
        let cli = server.remote(&server.token(role, flags));
        let commands: [&[&str]; 3] =
            [&["job", "history", "web"], &["status", "web"], &["why", "web"]];
        let texts = commands.map(|command| cli.json(command).to_string()).concat();
        let is_shown = format!("{:?}", cli.events(&[])).contains("inner-");
        assert_eq!(texts.contains("inner-"), is_shown, "{role} {flags:?}");
        assert!(cli.ok(&["job", "history", "web", "--diff"]).contains("env.A"), "{role} {flags:?}");
        (is_shown, cli.run(&["replay", "--from", "0"]).code == 0)
    };
    assert_eq!(shown("read", &[]), (false, false));
    assert_eq!(shown("read", &["--show-env"]), (true, true));
    assert_eq!(shown("deploy", &["--allow", "order,logs"]), (false, false));
    assert_eq!(shown("deploy", &[]), (true, false));
}

#[test]
fn one_peer_cannot_take_all_of_the_port() {
    let server =
        ListeningServer::start_in(Sandbox::default(), &["server", "--max-peer-connections", "4"]);
    let header = format!("Authorization: Bearer {}", server.token("read", &[]));
    let url = format!("{}/v1/health", server.url());
    let status_from =
        |own: &str| orch_harness::curl(&["-k", "--interface", own, "-H", &header, &url]).status;
    let held: Vec<_> = (0..4).map(|_| TcpStream::connect(server.address).unwrap()).collect();
    let flooder = held[0].local_addr().unwrap().ip().to_string();
    assert_eq!([status_from(&flooder), status_from("127.0.0.2")], [0, 200]);
    drop(held);
    wait_for("its places to be free", || {
        Some(status_from(&flooder)).filter(|it| *it == 200).ok_or("none")
    });
}
