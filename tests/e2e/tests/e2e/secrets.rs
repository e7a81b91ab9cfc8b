//! Secrets and templates, from `orch secret set` to the task.

use std::fs;

use orch_harness::{
    Cli, Cluster, Daemon, ListeningServer, Machine, Sandbox, files_under, kill, leader_among,
    nats::Nats, wait_until,
};
use orch_log::decode_snapshot;

use crate::script_job;

const KEY_IN_ENV: &str = "env: {KEY: '${secret.key}'}";
const NOTE_KEY: &str = "echo $KEY >> $S/seen; exec sleep 900";

#[track_caller]
pub(crate) fn wait_for_reason(cli: &Cli, job: &str, why: &str) {
    for command in ["status", "why"] {
        cli.wait_for_text(&[command, job, "--json"], why);
    }
}

pub(crate) fn holds(folder: &std::path::Path, text: &str) -> bool {
    let plain = files_under(folder).into_iter().filter(|path| path.is_file());
    // A snapshot is compressed, so its state is searched.
    let opened = |bytes: Vec<u8>| match decode_snapshot(&bytes) {
        Ok(fold) => {
            rmp_serde::to_vec_named(&orch_core::state::Snapshot::of(&fold.state, &fold.counters))
                .unwrap()
        }
        Err(_) => bytes,
    };
    let mut contents = plain.flat_map(fs::read).map(opened);
    contents.any(|bytes| bytes.windows(text.len()).any(|part| part == text.as_bytes()))
}

#[test]
fn a_secret_is_awaited_used_rotated_and_deleted_and_its_plaintext_is_kept_nowhere() {
    let mut machine = Machine::up();
    let script = format!("cat $ORCH_SECRETS_DIR/key conf >> $S/files; {NOTE_KEY}");
    let template = r#"templates: [{destination: conf, text: "={{ secret \"key\" }}\n"}]"#;
    let more = format!("{KEY_IN_ENV}\nsecrets: [key]\n{template}");
    let job = script_job("web", "service", &script, &more);
    machine.submit(&job);
    wait_for_reason(&machine, "web", "secret key, which is not set");

    assert_eq!(machine.set_secret("key", "hush-one")["namespace"], "default");
    assert_eq!(machine.sandbox.wait_for_lines("seen", 1), ["hush-one"]);
    machine.try_to_set_secret("key", "\n").exits(2).says("an empty line");
    machine.set_secret("key", "hush-two");
    assert_eq!(machine.sandbox.wait_for_lines("seen", 2), ["hush-one", "hush-two"]);
    assert_eq!(machine.sandbox.lines("files"), ["hush-one=hush-one", "hush-two=hush-two"]);
    machine.sandbox.write("web.yaml", job);
    let shown = machine.run(&["plan", "web.yaml"]).stdout
        + &machine.ok(&["replay", "--from", "0", "--json"])
        + &machine.ok(&["tail", "events", "--from", "0", "--no-follow", "--json"])
        + &machine.ok(&["secret", "list"]);
    assert!(shown.contains("key") && !shown.contains("hush-"));

    let store = machine.data_dir().join("secrets");
    assert_eq!(files_under(&store).len(), 1);
    let pids = machine.wait_for_pids("web", 1);
    machine.run(&["secret", "delete", "key"]).exits(1).says("is used by web").says("--force");
    assert_eq!(machine.json(&["secret", "delete", "key", "--force"])["namespace"], "default");
    assert!(files_under(&store).is_empty());
    wait_for_reason(&machine, "web", "is stale");
    assert_eq!(machine.wait_for_pids("web", 1), pids);
    machine.stop_job("web");
    wait_until("the host to forget the value", || !holds(machine.data_dir(), "hush-"));
    machine.daemon.terminate();
    assert!(!holds(machine.data_dir(), "hush-") && !machine.daemon.log().contains("hush-"));
}

#[test]
fn a_job_that_waits_for_a_secret_can_be_stopped() {
    let machine = Machine::up();
    machine.submit(&script_job("web", "service", NOTE_KEY, KEY_IN_ENV));
    wait_for_reason(&machine, "web", "secret key");
    assert_eq!(machine.stop_job("web")["instances"][0]["state"], "stopped");
    assert!(machine.sandbox.lines("seen").is_empty());
}

#[test]
fn a_rotation_restarts_one_instance_at_a_time_across_hosts_and_spends_no_restart() {
    let server = ListeningServer::start();
    let _agents = ["a", "b"].map(|name| server.join(name));
    server.set_secret("key", "old");
    let script =
        "trap 'echo down >> $S/course; exit' TERM; echo $KEY >> $S/course; sleep 900 & wait";
    let rules = "count: 3\nrestart: {attempts: 0}\nupdate: {min_healthy_time: 1s}";
    server.submit(&script_job("web", "service", script, &format!("{KEY_IN_ENV}\n{rules}")));
    server.sandbox.wait_for_lines("course", 3);
    server.set_secret("key", "new");
    assert_eq!(server.sandbox.wait_for_lines("course", 9)[3..], ["down", "new"].repeat(3));
    assert_eq!(server.events(&["--kind", "job_scheduled"]).len(), 3);
}

#[test]
fn a_template_follows_services_and_secrets_with_a_signal_a_script_or_nothing() {
    let machine = Machine::up();
    machine.set_secret("key", "one");
    let templates = r#"templates:
- {destination: peers, on_change: SIGHUP, text: "[{{range service \"db\"}}{{.Port}}{{end}}]\n"}
- {destination: a, on_change: {script: [sh, -c, 'cat a >> @SANDBOX@/script']}, text: "{{key \"key\"}}\n"}
- {destination: vars, env: true, on_change: nothing, text: 'V={{env "ORCH_JOB"}}-{{key "key"}}'}"#;
    let script =
        "trap 'cat peers >> $S/seen' HUP; echo $V >> $S/seen; sleep 900 & while :; do wait; done";
    machine.submit(&script_job("web", "service", script, templates));
    assert_eq!(machine.sandbox.wait_for_lines("seen", 1), ["web-one"]);
    let pids = machine.wait_for_pids("web", 1);

    let offers = "ports: {sql: dynamic}\nservices: [{name: db, port: sql}]";
    let script = "echo [$ORCH_PORT_SQL] > $S/port; exec sleep 900";
    machine.submit(&script_job("db", "service", script, offers));
    let port = machine.sandbox.wait_for_lines("port", 1);
    assert_eq!(machine.sandbox.wait_for_lines("seen", 2)[1..], port);
    machine.set_secret("key", "two");
    assert_eq!(machine.sandbox.wait_for_lines("script", 1), ["two"]);
    assert_eq!(machine.wait_for_pids("web", 1), pids);
}

#[test]
fn a_host_is_refused_a_secret_that_its_job_does_not_name() {
    let machine = Machine::up();
    machine.set_secret("other", "hush");
    let template =
        r#"templates: [{destination: a, secrets: [own-*], text: '{{key (print "oth" "er")}}'}]"#;
    machine.submit(&script_job("web", "service", NOTE_KEY, template));
    wait_for_reason(&machine, "web", "the job does not name it");
    assert!(!holds(machine.data_dir(), "hush"));
}

#[test]
fn without_a_server_or_its_store_tasks_keep_their_values_and_staleness_is_reported() {
    let mut server = ListeningServer::start();
    let (mut agent, _idle) = (server.join("a"), server.join("b"));
    server.set_secret("key", "hush-one");
    let more = format!("{KEY_IN_ENV}\nconstraints: ['host.name = a']");
    server.submit(&script_job("web", "service", "echo $KEY $$ >> $S/seen; exec sleep 900", &more));
    let first = server.wait_for_pids("web", 1)[0];
    server.sandbox.wait_for_lines("seen", 1);
    assert!(!holds(server.sandbox.cli("b").data_dir(), "hush-"));

    server.daemon.terminate();
    wait_until("the agent to report staleness", || agent.log().contains("are stale"));
    agent.kill();
    agent.spawn();
    kill(first);
    let restarted = server.sandbox.wait_for_lines("seen", 2).remove(1);
    let second: u32 = restarted.strip_prefix("hush-one ").unwrap().parse().unwrap();

    fs::remove_dir_all(server.data_dir().join("secrets")).unwrap();
    server.daemon.start(0);
    wait_for_reason(&server, "web", "keeps its last values: secret key");
    assert_eq!(server.wait_for_pids("web", 1), [second]);
    server.set_secret("key", "hush-two");
    assert!(server.sandbox.wait_for_lines("seen", 3)[2].starts_with("hush-two"));
}

#[test]
fn a_cluster_replicates_a_secret_as_ciphertext_and_deletes_every_copy() {
    let mut cluster = Cluster::on_loopback(2, "30s");
    let urls = cluster.servers[1].url();
    cluster.add_agent(&urls);
    cluster.servers[0].cli.set_secret("key", "hush-one");
    cluster.servers[0].daemon.terminate();
    leader_among(&cluster.servers[1..]);
    let cli = cluster.servers[1].cli.clone();
    cli.submit(&script_job("web", "service", NOTE_KEY, KEY_IN_ENV));
    assert_eq!(cluster.sandbox.wait_for_lines("seen", 1), ["hush-one"]);
    for member in cluster.servers.iter().chain(&cluster.nats) {
        assert!(!holds(member.cli.data_dir(), "hush-"), "{}", member.name);
    }
    cli.ok(&["secret", "delete", "key", "--force"]);
    assert!(files_under(&cli.data_dir().join("secrets")).is_empty());
    cluster.servers[0].daemon.start(0);
    let store = cluster.servers[0].cli.data_dir().join("secrets");
    wait_until("the server that was down to delete its copy", || files_under(&store).is_empty());
}

#[test]
fn a_migration_carries_secrets_to_a_server_that_never_had_them() {
    let (nats, mut old) = (Nats::start(1), Machine::up());
    old.set_secret("key", "hush");
    old.daemon.terminate();
    let url = nats.url();
    let migrated = old.json(&["store", "migrate", "--nats", &url]);
    let key = migrated["cluster_key"].as_str().unwrap();
    let sandbox = Sandbox::default();
    let new = sandbox.cli("new");
    let mut up = Daemon::new(&new, &["up", "--name", "new", "--nats", &url, "--cluster-key", key]);
    up.start(2);
    let more = format!("{KEY_IN_ENV}\nconstraints: ['host.name = new']");
    new.submit(&script_job("web", "service", NOTE_KEY, &more));
    assert_eq!(sandbox.wait_for_lines("seen", 1), ["hush"]);
}

#[test]
fn run_says_that_it_waits_for_a_secret() {
    let machine = Machine::up();
    machine.sandbox.write("job.yaml", script_job("once", "batch", "echo $KEY", KEY_IN_ENV));
    let file = machine.sandbox.root().join("job.yaml");
    let run = machine.spawn(&["run", file.to_str().unwrap()]);
    wait_until("it names the secret", || run.stderr().contains("secret key, which is not set"));
    machine.set_secret("key", "late");
    assert_eq!(run.finish().exits(0).stdout, "late\n");
}
