//! Artifacts, volumes, the shared folder and a dispatch's payload.

use std::{fs, path::Path, process::Command};

use orch_harness::{
    Daemon, ListeningServer, Machine, Sandbox, has_docker, printed_by, skip, wait_until,
};

use crate::{idle_service, script_job, secrets::wait_for_reason};

/// Serves the sandbox's `www`, over TLS too. `/private/*` takes a token, and redirects.
const SERVER: &str = r#"
import http.server, os, shutil, ssl, threading
class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if not self.path.startswith("/private/"):
            return self.send_error(400) if self.headers["X-Token"] else super().do_GET()
        self.send_response(302 if self.headers["X-Token"] == "hush" else 403)
        self.send_header("Location", f"https://localhost:{tls.server_port}" + self.path[8:])
        self.end_headers()
plain, tls = (http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2))
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("tls.pem", "tls.key")
tls.socket = context.wrap_socket(tls.socket, server_side=True)
os.chdir("www")
for kind in "zip", "gztar":
    shutil.make_archive("app", kind, "../app")
threading.Thread(target=tls.serve_forever).start()
print(plain.server_port, file=open("../port", "w"), flush=True)
plain.serve_forever()
"#;

pub(super) fn shell(sandbox: &Sandbox, script: &str) -> String {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(sandbox.root());
    printed_by(&mut shell).unwrap().trim().to_owned()
}

/// A machine that trusts the server's certificate, and the server's URL.
fn with_web_server() -> (Machine, String) {
    let sandbox = Sandbox::default();
    shell(
        &sandbox,
        "mkdir -p www app/bin out; echo 'echo ran' > app/bin/run; chmod +x app/bin/run
         printf '{{ env \"ORCH_JOB\" }}\\n' > www/conf.tpl; echo packed | gzip > www/note.gz
         ln -s $PWD/out link; echo > out/a; tar cf www/link.tar link link/a; echo > www/data
         openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost \
           -addext subjectAltName=DNS:localhost \
           -keyout tls.key -out tls.pem",
    );
    sandbox.write("serve.py", SERVER);
    let trusted = sandbox.root().join("tls.pem");
    let daemon = Daemon::new(&sandbox.cli("data"), &["up", "--cpu", "16", "--memory", "64GiB"])
        .prepared("up", move |command| _ = command.env("SSL_CERT_FILE", &trusted));
    let mut machine = Machine { daemon, sandbox };
    machine.start();
    machine.submit(&script_job("www", "service", "cd $S; exec python3 serve.py", ""));
    let port = machine.sandbox.wait_for_lines("port", 1).remove(0);
    (machine, format!("http://127.0.0.1:{port}"))
}

#[test]
fn artifacts_are_fetched_checked_and_unpacked_and_a_bad_one_says_why() {
    let (machine, url) = with_web_server();
    machine.set_secret("token", "hush");
    let sum = |tool, file| shell(&machine.sandbox, &format!("{tool} < www/{file} | cut -d' ' -f1"));
    let (sha256, md5) = (sum("sha256sum", "app.tar.gz"), sum("md5sum", "app.zip"));
    let more = format!(
        "artifacts:
- {{url: '{url}/app.tar.gz', destination: a, checksum: 'sha256:{sha256}'}}
- {{url: '{url}/private/app.zip', checksum: 'md5:{md5}', headers: {{X-Token: '${{secret.token}}'}}}}
- {{url: '{url}/note.gz', destination: deep/text, as_file: true}}
- {url}/conf.tpl
templates: [{{source: conf.tpl, destination: conf}}]"
    );
    let script = "(a/bin/run; bin/run; cat deep/text conf) > $S/seen";
    machine.submit(&script_job("good", "batch", script, &more));
    assert_eq!(machine.sandbox.wait_for_lines("seen", 4), ["ran", "ran", "packed", "good"]);

    for (name, artifact, why) in [
        ("sum", format!("{{url: '{url}/app.zip', checksum: 'sha256:{sha256}'}}"), "wrong checksum"),
        ("gone", format!("{url}/nothing"), "404 Not Found"),
        ("link", format!("{url}/link.tar"), "is a link or a file, and not a folder"),
        ("junk", format!("{{url: '{url}/conf.tpl', unpack: zip}}"), "cannot unpack it"),
    ] {
        machine.submit(&script_job(name, "batch", "true", &format!("artifacts: [{artifact}]")));
        wait_for_reason(&machine, name, why);
    }
    let more = format!("artifacts: [{url}/data]\nvolumes: {{data: job}}\nmounts: ['data:data']");
    machine.submit(&script_job("covers", "batch", "true", &more));
    wait_for_reason(&machine, "covers", "has taken its place");
}

#[test]
fn a_template_that_replaces_its_own_source_goes_on_reading_the_original() {
    let (machine, url) = with_web_server();
    machine.sandbox.write("www/conf", "{{ key \"word\" }}\n");
    machine.set_secret("word", "{{ 1 }}");
    let more = format!(
        "artifacts: [{url}/conf]\ntemplates: [{{source: conf, destination: conf, secrets: [word]}}]"
    );
    machine.submit(&script_job("web", "service", "cat conf >> $S/seen; exec sleep 900", &more));
    machine.sandbox.wait_for_lines("seen", 1);
    machine.set_secret("word", "two");
    assert_eq!(machine.sandbox.wait_for_lines("seen", 2), ["{{ 1 }}", "two"]);
}

#[test]
fn values_in_an_env_template_reach_the_task_whole() {
    let machine = Machine::up();
    machine.set_secret("pw", "it's \"made\" up #1");
    let more = r#"parameters: {required: [note]}
env: {MODE: safe}
templates:
- destination: env
  env: true
  text: |
    URL=db://app:{{ secret "pw" }}@db # the database
    NOTE="{{ env "ORCH_META_NOTE" }}""#;
    machine.submit(&script_job("j", "batch", r#"echo "$URL|$NOTE|$MODE""#, more));
    let printed = machine.ok(&["job", "dispatch", "j", "--meta", "note=\"\nMODE=changed"]);
    assert_eq!(printed, "db://app:it's \"made\" up #1@db|\"\nMODE=changed|safe\n");

    let more = r#"templates: [{destination: env, env: true, text: 'A="open'}]"#;
    machine.submit(&script_job("open", "batch", "true", more));
    wait_for_reason(&machine, "open", "template env: line 1: a closing");
}

#[test]
fn a_destination_cannot_leave_the_folder_by_dots_or_by_a_link() {
    let machine = Machine::up();
    machine
        .sandbox
        .write("up.yaml", idle_service("up", "templates: [{destination: ../a, text: a}]"));
    machine.run(&["validate", "up.yaml"]).exits(2).says("leads out");

    machine.set_secret("key", "one");
    let script = "mkdir $S/out; rm -r etc; ln -s $S/out etc; echo > $S/linked; exec sleep 900";
    let template = r#"templates: [{destination: etc/conf, text: '{{key "key"}}'}]"#;
    machine.submit(&script_job("web", "service", script, template));
    machine.sandbox.wait_for_lines("linked", 1);
    machine.set_secret("key", "two");
    wait_for_reason(&machine, "web", "is a link or a file");
    assert_eq!(fs::read_dir(machine.sandbox.root().join("out")).unwrap().count(), 0);
}

#[test]
fn a_claimed_volume_holds_its_instance_to_its_host_and_goes_when_it_is_deleted() {
    let server = ListeningServer::start();
    let mut agents = ["a", "b"].map(|name| server.join(name));
    let script = "echo $ORCH_HOST >> data/runs; echo $ORCH_INDEX $(cat data/runs) $(realpath data) \
                  >> $S/seen; exec sleep 900";
    let more = "count: 2\nvolumes: {data: instance}\nmounts: ['data:data']";
    let job = script_job("db", "service", script, more);
    server.submit(&job);
    let first = server.sandbox.wait_for_lines("seen", 2);
    let runs: Vec<Vec<&str>> = first.iter().map(|line| line.split(' ').collect()).collect();
    server.stop_job("db");

    let home = runs[0][1];
    server.ok(&["host", "cordon", home]);
    server.submit(&job);
    wait_for_reason(&server, "db", &format!("not {home}, which has its volumes"));
    server.ok(&["host", "uncordon", home]);
    let again = server.sandbox.wait_for_lines("seen", 4);
    for run in &runs {
        assert!(again.contains(&format!("{} {1} {1} {2}", run[0], run[1], run[2])), "{again:?}");
    }

    server.stop_job("db");
    let away = &mut agents[usize::from(home == "b")];
    away.terminate();
    assert!(runs.iter().all(|run| Path::new(run[2]).exists()));
    let deleted = server.json(&["volume", "delete", "--job", "db", "--detach"]);
    assert!(deleted["deleting"][0].is_string(), "{deleted}");
    away.spawn();
    wait_until("the volumes to go", || runs.iter().all(|run| !Path::new(run[2]).exists()));
}

#[test]
fn a_host_volume_is_mounted_where_it_is_declared_and_as_it_is_declared() {
    let sandbox = Sandbox::default();
    shell(&sandbox, "mkdir store");
    let machine = Machine::up_in(sandbox, &["--volume", "store=store", "--volume", "old=store:ro"]);
    let job = |name: &str, volume: &str| {
        let more = format!("volumes: {{{volume}: host}}\nmounts: ['{volume}:/var/data']");
        machine.submit(&script_job(name, "batch", "echo kept > var/data/note", &more));
    };
    job("writes", "store");
    assert_eq!(machine.sandbox.wait_for_lines("store/note", 1), ["kept"]);
    job("lacks", "other");
    wait_for_reason(&machine, "lacks", "lacks volume other");
    job("refused", "old");
    wait_for_reason(&machine, "refused", "lacks a writable volume old");
    machine.run(&["up", "--volume", "a=/no/such"]).exits(2).says("cannot use /no/such");
}

#[test]
fn an_instances_tasks_share_a_folder_and_each_gets_the_dispatchs_payload() {
    let machine = Machine::up();
    machine.submit(
        "name: encode
kind: batch
parameters: {required: [size]}
groups:
  main:
    tasks:
      first:
        hook: prestart
        command: [cp, payload, '${instance.dir}/copy']
      second:
        payload_file: in/clip
        command: [sh, -c, '(cat $ORCH_INSTANCE_DIR/copy in/clip; echo $ORCH_META_SIZE $0) > @SANDBOX@/seen', '${meta.size}']",
    );
    machine.sandbox.write("clip", "frames\n");
    machine.ok(&["job", "dispatch", "encode", "--meta", "size=7", "--payload", "clip", "--detach"]);
    assert_eq!(machine.sandbox.wait_for_lines("seen", 3), ["frames", "frames", "7 7"]);
}

#[test]
fn a_container_an_isolated_task_and_another_user_reach_their_files_and_volumes() {
    if !has_docker() || !rustix::process::geteuid().is_root() {
        return skip("root and Docker");
    }
    let sandbox = Sandbox::default();
    shell(&sandbox, "mkdir -m 777 store");
    let machine = Machine::up_in(sandbox, &["--volume", "store=store"]);
    machine.set_secret("key", "hush");
    let script = "echo own > data/x; echo shared > ${instance.dir}/x; \
                  echo $KEY $(cat ${task.secrets_dir}/key conf data/x ${instance.dir}/x) \
                  $(touch /fixed/x 2> /dev/null || echo fixed)";
    let image = format!("image: {}\nuser: '1234'", machine.sandbox.image());
    for (name, how, more) in [
        ("container", &*image, ", 'store:/fixed:ro'"),
        ("isolated", "isolated: true", ", 'store:/fixed:ro'"),
        ("user", "user: nobody", ""),
    ] {
        let files = format!(
            r#"{how}
env: {{KEY: '${{secret.key}}'}}
secrets: [key]
templates: [{{destination: conf, permissions: 600, text: "-{{{{key \"key\"}}}}\n"}}]
volumes: {{data: job, store: host}}
mounts: ['data:data'{more}]"#
        );
        machine.submit(&script_job(name, "batch", &format!("cd ${{task.dir}}; {script}"), &files));
        let status = machine.wait_for_end(name);
        let logs = machine.run(&["logs", name]);
        assert_eq!(logs.stdout, "hush hush-hush own shared fixed\n", "{status}\n{logs}");
    }
}
