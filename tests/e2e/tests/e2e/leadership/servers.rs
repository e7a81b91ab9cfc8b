//! `orch` servers that share one NATS and are reached through their sockets.

use orch_harness::{Cli, Daemon, Sandbox, nats::Nats, wait_for, wait_until};
use orch_log::NatsConfig;
use serde_json::{Value, json};

use crate::column;

const HOST_TIMEOUT: &str = "6s";

pub(super) struct Server {
    pub daemon: Daemon,
    pub cli: Cli,
}

impl Server {
    pub(super) fn status(&self) -> Result<Value, String> {
        let output = self.cli.run(&["status", "--digest", "--json"]);
        if output.code == 0 { Ok(output.json()) } else { Err(output.to_string()) }
    }

    #[track_caller]
    pub(super) fn wait_for_problem(&self, text: &str) -> Value {
        wait_for(text, || match self.status()? {
            status if status["problem"].to_string().contains(text) => Ok(status),
            status => Err(status.to_string()),
        })
    }

    pub(super) fn jobs(&self) -> Value {
        column(&self.cli.json(&["status"])["jobs"], "name")
    }
}

/// The server at position N is named `sN`.
pub(super) struct Servers {
    pub all: Vec<Server>,
    pub sandbox: Sandbox,
    pub nats: Nats,
}

impl Servers {
    /// Each of `commands` is `server` or `up`.
    #[track_caller]
    pub(super) fn start(commands: &[&str]) -> Self {
        Servers::start_on(Nats::start(1), commands)
    }

    #[track_caller]
    pub(super) fn start_on(nats: Nats, commands: &[&str]) -> Self {
        let mut servers = Servers::on(nats);
        commands.iter().for_each(|command| servers.add(&[command]));
        let hosts = commands.iter().filter(|command| **command == "up").count();
        wait_until("all to have joined", || {
            let joined = |kind| servers.all[0].cli.events(&["--kind", kind]).len();
            servers.all[0].status().is_ok()
                && (joined("server_joined"), joined("host_joined")) == (commands.len(), hosts)
        });
        servers.agree();
        servers
    }

    pub(super) fn on(nats: Nats) -> Self {
        let sandbox = Sandbox::default();
        sandbox.write("key", sandbox.cli("none").ok(&["keygen"]));
        Servers { all: Vec::new(), sandbox, nats }
    }

    pub(super) fn add(&mut self, args: &[&str]) {
        let (name, url) = (format!("s{}", self.all.len()), self.nats.url());
        let mut args = [args, &["--name", &name, "--nats", &url, "--cluster-key", "key"]].concat();
        if !args.contains(&"--host-timeout") {
            args.extend(["--host-timeout", HOST_TIMEOUT]);
        }
        let cli = self.sandbox.cli(&name);
        let mut daemon = Daemon::new(&cli, &args);
        daemon.spawn();
        self.all.push(Server { daemon, cli });
    }

    /// Waits until all have one digest and no problem, and one leads. Gives its position.
    #[track_caller]
    pub(super) fn agree(&self) -> usize {
        wait_for("the servers to agree", || {
            let views = self.all.iter().map(Server::status).collect::<Result<Vec<_>, _>>()?;
            let agrees =
                |view: &Value| view["digest"] == views[0]["digest"] && view["problem"].is_null();
            let leaders: Vec<_> =
                (0..views.len()).filter(|at| views[*at]["role"] == "leader").collect();
            match leaders[..] {
                [leader] if views.iter().all(agrees) => Ok(leader),
                _ => Err(json!(views).to_string()),
            }
        })
    }

    /// The leader's position, and a follower's.
    #[track_caller]
    pub(super) fn roles(&self) -> (usize, usize) {
        let leader = self.agree();
        (leader, (leader + 1) % self.all.len())
    }

    pub(super) fn events(&self, kind: &str) -> Vec<Value> {
        self.all[0].cli.events(&["--kind", kind])
    }

    pub(super) fn ask_nats(&self, subject: &str) -> Value {
        let config = NatsConfig { urls: self.nats.urls(), ..NatsConfig::default() };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let client = config.connect().await.unwrap();
            let reply = client.request(subject.to_owned(), "".into()).await.unwrap();
            let reply: Value = serde_json::from_slice(&reply.payload).unwrap();
            assert!(reply["error"].is_null(), "{reply}");
            reply
        })
    }

    pub(super) fn records_in_nats(&self) -> Value {
        self.ask_nats("$JS.API.STREAM.INFO.ORCH_LOG")["state"]["messages"].take()
    }

    pub(super) fn refill_from(&mut self, at: usize) {
        self.all[at].daemon.terminate();
        let url = self.nats.url();
        self.all[at].cli.ok(&["store", "migrate", "--nats", &url, "--cluster-key", "key"]);
        self.all[at].daemon.spawn();
    }
}
