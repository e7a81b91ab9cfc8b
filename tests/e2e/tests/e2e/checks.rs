//! Health checks of real servers.

use std::fs;

use orch_harness::{Machine, is_running};
use serde_json::Value;

use crate::{idle_service, script_job};

/// Notes each request, and answers with the status in the file `status`. With a certificate in the
/// sandbox it speaks TLS.
const SERVER: &str = r#"
import http.server, os, pathlib, ssl, sys
os.chdir(sys.argv[1])
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        with open("requests", "a") as seen:
            print(self.command, self.path, self.headers["X-Probe"], file=seen)
        self.send_response(int(pathlib.Path("status").read_text() or 500))
        self.send_header("Location", "/elsewhere")
        self.end_headers()
    do_GET = do_POST
server = http.server.HTTPServer(("127.0.0.1", int(os.environ["ORCH_PORT_HTTP"])), Handler)
if os.path.exists("tls.pem"):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("tls.pem")
    server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()
"#;

fn serve(machine: &Machine, name: &str, checks: &str) {
    machine.sandbox.write(&format!("{name}.py"), SERVER);
    let more = format!("ports: {{http: dynamic}}\nshutdown_delay: 0\nchecks: {checks}");
    machine.submit(&script_job(name, "service", &format!("exec python3 $S/{name}.py $S"), &more));
}

fn wait_until_healthy(machine: &Machine, name: &str) -> Value {
    machine.wait_for_job(name, "health", |job| job["instances"][0]["healthy"] == true)
}

fn wait_until_failing(machine: &Machine, name: &str, why: &str) {
    machine.wait_for_job(name, why, |job| {
        let instance = &job["instances"][0];
        instance["healthy"] == false
            && instance["message"].as_str().is_some_and(|it| it.contains(why))
    });
}

#[test]
fn health_follows_the_server_and_a_restarted_agent_reports_nothing_new() {
    let mut machine = Machine::up();
    machine.sandbox.write("status", "302");
    let http = "{http: /up?x=1, method: POST, headers: {X-Probe: me}, interval: 50ms, timeout: 1m}";
    serve(&machine, "web", &format!("[{{tcp: http, timeout: 1m}}, {http}]"));
    wait_until_healthy(&machine, "web");
    assert!(machine.ok(&["status", "web"]).contains(" healthy"));

    let updates = |machine: &Machine| machine.events(&["--kind", "job_state_updated"]).len();
    let before = updates(&machine);
    machine.crash_and_restart();
    let seen = machine.sandbox.lines("requests").len();
    let requests = machine.sandbox.wait_for_lines("requests", seen + 5);
    assert!(requests[..seen].iter().all(|line| line == "POST /up?x=1 me"), "{requests:?}");
    assert_eq!(updates(&machine), before);

    machine.sandbox.write("status", "500");
    wait_until_failing(&machine, "web", "check POST /up?x=1 fails: status 500");
    assert!(machine.ok(&["status", "web"]).contains("unhealthy"));
    machine.sandbox.write("status", "200");
    wait_until_healthy(&machine, "web");
}

#[test]
fn an_unknown_certificate_passes_only_with_skip_verify() {
    let machine = Machine::up();
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    machine.sandbox.write("tls.pem", made.signing_key.serialize_pem() + &made.cert.pem());
    machine.sandbox.write("status", "200");
    serve(&machine, "trusting", "{https: /, skip_verify: true}");
    serve(&machine, "strict", "{https: /, interval: 500ms}");
    wait_until_healthy(&machine, "trusting");
    wait_until_failing(&machine, "strict", "invalid peer certificate");
}

#[test]
fn a_task_that_fails_its_command_check_is_restarted_in_place() {
    let machine = Machine::up();
    let check =
        "checks: {command: 'test -e $UP', interval: 50ms, timeout: 1m, restart: {grace: 0}}";
    machine.sandbox.write("up", "");
    let more = format!("env: {{UP: '@SANDBOX@/up'}}\nshutdown_delay: 0\n{check}");
    machine.submit(&script_job("web", "service", "touch $UP; exec sleep 900", &more));
    wait_until_healthy(&machine, "web");
    let old = machine.wait_for_pids("web", 1)[0];
    machine.wait_for_job("web", "a restart", |job| {
        let restarted = job["instances"][0]["tasks"][0]["restarts"] != 0;
        if is_running(old) {
            let _ = fs::remove_file(machine.sandbox.root().join("up"));
        }
        restarted
    });
    machine.sandbox.write("up", "");
    wait_until_healthy(&machine, "web");
    assert!(!is_running(old));
    assert_eq!(machine.events(&["--kind", "job_scheduled"]).len(), 1);
}

#[test]
fn a_port_that_nothing_listens_on_is_named() {
    let machine = Machine::up();
    machine.submit(&idle_service("web", "ports: {db: dynamic}\nchecks: {tcp: db, interval: 50ms}"));
    wait_until_failing(&machine, "web", "the check of port db fails: nothing listens on port");
}
