//! Where ports, services and checks are: a host's networks, numbers, and gRPC.

use std::net::{Ipv4Addr, TcpListener, TcpStream};

use orch_harness::{Machine, Sandbox, has_docker, nats::cache_path, skip};
use serde_json::Value;

use crate::script_job;

/// Serves gRPC's own health service, in which `shop` is as the file `status` says.
const GRPC_SERVER: &str = r#"
import concurrent.futures, os, pathlib, sys, time, grpc
from grpc_health.v1 import health, health_pb2_grpc
os.chdir(sys.argv[1])
server, service = grpc.server(concurrent.futures.ThreadPoolExecutor(2)), health.HealthServicer()
health_pb2_grpc.add_HealthServicer_to_server(service, server)
pair = [tuple(pathlib.Path(name).read_bytes() for name in ("key.pem", "cert.pem"))]
server.add_insecure_port("127.0.0.1:" + os.environ["ORCH_PORT_PLAIN"])
server.add_secure_port("127.0.0.1:" + os.environ["ORCH_PORT_TLS"], grpc.ssl_server_credentials(pair))
server.start()
while True:
    service.set("shop", int(pathlib.Path("status").read_text() or 1))
    time.sleep(0.02)
"#;

fn wait_until_healthy(machine: &Machine, job: &str) -> Value {
    let job = machine.wait_for_job(job, "health", |job| job["instances"][0]["healthy"] == true);
    job["instances"][0].clone()
}

fn with_a_network() -> Machine {
    let flags = ["--address", "127.0.0.3", "--network", "back=127.0.0.2"];
    Machine::up_in(Sandbox::default(), &flags)
}

#[test]
fn a_grpc_check_follows_the_health_service() {
    let python = cache_path("python/bin/python");
    if !python.exists() {
        return skip("Python with gRPC");
    }
    let machine = Machine::up();
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let (key, cert) = (made.signing_key.serialize_pem(), made.cert.pem());
    for (name, text) in
        [("server.py", GRPC_SERVER), ("status", "1"), ("key.pem", &key), ("cert.pem", &cert)]
    {
        machine.sandbox.write(name, text);
    }
    let every = "interval: 50ms, timeout: 1m";
    let checks = format!(
        "[{{grpc: plain, service: shop, {every}}}, {{grpc: tls, tls: true, skip_verify: true, {every}}}]"
    );
    let more =
        format!("ports: {{plain: dynamic, tls: dynamic}}\nshutdown_delay: 0\nchecks: {checks}");
    let script = format!("exec {} $S/server.py $S", python.display());
    machine.submit(&script_job("shop", "service", &script, &more));
    let port = &wait_until_healthy(&machine, "shop")["ports"]["plain"];
    let other = format!(
        "shutdown_delay: 0\nchecks: {{grpc: {port}, service: till, address: 127.0.0.1, {every}}}"
    );
    machine.submit(&crate::idle_service("till", &other));
    machine.wait_for_text(&["status", "till"], "the server does not know the service");
    machine.sandbox.write("status", "2");
    machine.wait_for_text(&["status", "shop"], "fails: status NOT_SERVING");
}

#[test]
fn a_process_is_told_checked_and_listed_on_its_ports_network() {
    let machine = with_a_network();
    let job = r#"
job "site" {
  group "g" {
    network {
      port "web" { host_network = "back" }
    }
    service {
      name = "site"
      port = "web"
      check {
        type     = "http"
        path     = "/"
        interval = "1s"
        timeout  = "1m"
      }
    }
    service {
      name    = "outside"
      port    = 5432
      address = "db.example"
    }
    task "t" {
      driver = "raw_exec"
      config {
        command = "python3"
        args    = ["-m", "http.server", "--bind", "${NOMAD_IP_web}", "${NOMAD_PORT_web}"]
      }
    }
  }
}"#;
    machine.submit(job);
    let port = &wait_until_healthy(&machine, "site")["ports"]["web"];
    machine.wait_for_text(&["service", "show", "site"], &format!("127.0.0.2:{port}"));
    machine.wait_for_text(&["service", "show", "outside"], "db.example:5432");
    machine.submit(&job.replace("site", "other").replace("back", "front"));
    machine.wait_for_text(&["why", "other"], "lacks network.front");
}

#[test]
fn a_containers_port_opens_on_its_network_alone_and_a_check_can_go_inside() {
    if !has_docker() {
        return skip("Docker");
    }
    let machine = with_a_network();
    let both = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0)).unwrap().local_addr().unwrap().port();
    machine.submit(&format!(
        "name: web
image: {}
command: httpd -p 80; httpd -p 81; trap exit TERM; sleep 900 & wait
shutdown_delay: 0
ports:
  back: {{to: 80, network: back}}
  usual: {{to: 80}}
  one: {{host: {both}, to: 80, network: back}}
  other: {{host: {both}, to: 80, network: default}}
checks: [{{tcp: back}}, {{tcp: 81, address: '${{instance.address}}'}}]",
        machine.sandbox.image()
    ));
    let ports = &wait_until_healthy(&machine, "web")["ports"];
    let open_on = |label: &str| {
        let port = ports[label].as_u64().unwrap() as u16;
        Vec::from_iter(
            (1..=4)
                .filter(|last| TcpStream::connect((Ipv4Addr::new(127, 0, 0, *last), port)).is_ok()),
        )
    };
    assert_eq!(["back", "usual", "one"].map(open_on), [vec![2], vec![1, 3], vec![1, 2, 3]]);
}
