//! What an agent's session is told, with a server in this process and the test as its agent.

use std::sync::Arc;

use orch_core::{
    HostInfo, Millis, Refusal, RefusalKind,
    protocol::session::{FromAgent, Hello, ToAgent},
};
use orch_harness::{nats::Nats, wait_for, wait_until};
use orch_log::NatsConfig;
use orch_server::{LocalAgents, Server, ServerConfig};
use serde_json::json;
use tokio::{runtime::Runtime, sync::mpsc};

use super::Servers;

const OWN_HOST_TIMEOUT: Millis = Millis::seconds(100);

struct Local {
    agents: LocalAgents,
    runtime: Runtime,
}

struct Session(mpsc::Sender<FromAgent>, mpsc::Receiver<ToAgent>);

impl Local {
    fn join(servers: &Servers) -> Self {
        let config = ServerConfig {
            dns: None,
            vault: None,
            prometheus: None,
            data_dir: servers.sandbox.root().join("local"),
            name: "local".parse().unwrap(),
            nats: Some(NatsConfig { urls: servers.nats.urls(), ..NatsConfig::default() }),
            cluster_key: Some(servers.sandbox.root().join("key")),
            agent_has_past: false,
            publish_to: None,
            retention: Default::default(),
            host_timeout: Some(OWN_HOST_TIMEOUT),
            max_jobs: None,
            max_jobs_bytes: None,
            listen: Default::default(),
        };
        let runtime = Runtime::new().unwrap();
        let server = runtime.block_on(Server::start(config)).unwrap();
        let agents = server.local_agents();
        runtime.spawn(server.run(Default::default()));
        Local { agents, runtime }
    }

    fn open(&self) -> Session {
        let _inside = self.runtime.enter();
        let (to_server, from_server) = self.agents.open_session();
        Session(to_server, from_server)
    }

    /// Tries new sessions until one is taken, as an agent does.
    fn greeted(&self, rack: &str) -> Session {
        wait_for("a session", || {
            let mut session = self.open();
            session.hello(rack).map(|()| session)
        })
    }
}

impl Session {
    fn ask(&mut self, message: FromAgent) -> Result<ToAgent, Refusal> {
        self.0.blocking_send(message).unwrap();
        loop {
            match self.1.blocking_recv().expect("a session says why it ends") {
                ToAgent::Refused(refusal) => return Err(refusal),
                ToAgent::Volumes(_) | ToAgent::NamedVolume(_) => {}
                answer => return Ok(answer),
            }
        }
    }

    fn hello(&mut self, rack: &str) -> Result<(), Refusal> {
        let labels = [("rack".into(), rack.into())].into();
        let info = Arc::new(HostInfo {
            labels,
            understands: orch_core::FormatVersion::NEWEST,
            ..HostInfo::default()
        });
        let hello = Hello {
            host: "a".parse().unwrap(),
            info,
            cursor: None,
            attempts: Vec::new(),
            receipt: None,
        };
        self.ask(FromAgent::Hello(hello)).map(drop)
    }

    fn lease(&mut self) -> Result<Millis, Refusal> {
        match self.ask(FromAgent::Heartbeat { sent_ms: 0 })? {
            ToAgent::Lease { duration, .. } => Ok(duration),
            other => panic!("expected a lease, not {other:?}"),
        }
    }
}

#[test]
fn a_late_hello_does_not_overwrite_a_newer_sessions_host() {
    let servers = Servers::start(&["server"]);
    let local = Local::join(&servers);
    let mut older = local.open();
    let _newer = local.greeted("new");
    assert_eq!(older.hello("old").unwrap_err().kind, RefusalKind::Unavailable);
    let joined = servers.events("host_joined");
    assert_eq!(joined.len(), 1);
    assert_eq!(joined[0]["info"]["labels"], json!({"rack": "new"}));
}

#[test]
fn a_session_outlives_a_handover_and_gets_each_leaders_own_lease() {
    let mut servers = Servers::on(Nats::start(1));
    servers.add(&["server", "--host-timeout", "50s"]);
    servers.agree();
    let local = Local::join(&servers);
    let mut session = local.greeted("1");
    assert_eq!(session.lease(), Ok(Millis::seconds(40)));
    servers.all[0].daemon.terminate();
    assert_eq!(session.lease(), Ok(Millis::seconds(80)));
}

#[test]
fn a_leader_that_cannot_renew_its_lease_promises_hosts_nothing() {
    let mut servers = Servers::on(Nats::start(1));
    let local = Local::join(&servers);
    let mut session = local.greeted("1");
    session.lease().unwrap();
    servers.nats.kill(0);
    let cli = servers.sandbox.cli("local");
    wait_until("the lease to lapse", || cli.json(&["status"])["role"] == "follower");
    assert_eq!(session.lease().unwrap_err().kind, RefusalKind::Unavailable);
}
