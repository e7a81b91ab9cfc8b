//! A cluster as `--join` makes one, with the NATS that orch runs.

use std::{collections::BTreeMap, fs, net::Ipv4Addr, sync::Arc};

use anyhow::{Context, Result};
use orch_log::RocksLog;
use orch_record::StoredRecord;
use serde_json::Value;

use super::{
    Cli, Member, Sandbox, Site, Streams, all_pids, cluster::SERVER_PORT, daemon::ROOM, is_running,
    wait_for,
};

pub struct JoinedCluster {
    // Dropped first, so that they start nothing while the sandbox is cleared.
    pub agents: Vec<Member>,
    pub servers: Vec<Member>,
    pub sandbox: Sandbox,
    site: Arc<dyn Site>,
    /// `up` or `server`, with its flags.
    command: Vec<String>,
    machines: usize,
}

impl JoinedCluster {
    /// One machine, `m1`. Returns once it answers.
    #[track_caller]
    pub fn start(sandbox: Sandbox, site: Arc<dyn Site>, command: &[&str]) -> Self {
        let room = if command[0] == "up" { &ROOM[..] } else { &[] };
        let command = command.iter().chain(room).map(|word| word.to_string()).collect();
        let (agents, servers) = (Vec::new(), Vec::new());
        let mut cluster = JoinedCluster { agents, servers, sandbox, site, command, machines: 1 };
        let first = cluster.spawn_server("m1", cluster.site.add("m1"), &[]);
        wait_for("the first server", || first.cli.status());
        cluster.servers.push(first);
        cluster
    }

    /// Starts the next machine, and does not wait for it.
    #[track_caller]
    pub fn join(&mut self) {
        self.machines += 1;
        let name = format!("m{}", self.machines);
        let joined = self.spawn_joining(&name, self.site.add(&name), &self.servers[0]);
        self.servers.push(joined);
    }

    /// Starts a stopped server with a new token, for the server after it.
    #[track_caller]
    pub fn join_again(&mut self, at: usize) {
        let (old, other) = (&self.servers[at], &self.servers[(at + 1) % self.servers.len()]);
        self.servers[at] = self.spawn_joining(&old.name, old.address, other);
    }

    #[track_caller]
    fn spawn_joining(&self, name: &str, address: Ipv4Addr, through: &Member) -> Member {
        let token = wait_for("a token", || {
            let made = through.cli.run(&["token", "create", "--role", "server"]);
            if made.code == 0 { Ok(made.stdout.trim().to_owned()) } else { Err(made) }
        });
        self.spawn_server(name, address, &["--join", &through.url(), "--token", &token])
    }

    fn spawn_server(&self, name: &str, address: Ipv4Addr, more: &[&str]) -> Member {
        let listen = format!("{address}:{SERVER_PORT}");
        let command = self.command.iter().map(String::as_str);
        let args = command.chain(["--name", name, "--listen", &listen]).chain(more.iter().copied());
        let cli = self.sandbox.cli(name).with_nats();
        Member::spawn(&self.site, name, address, cli, &Vec::from_iter(args), BTreeMap::new())
    }

    /// Starts the next `host-N`, which is told of one server alone, and waits until it is ready.
    #[track_caller]
    pub fn add_agent(&mut self, server: usize) {
        let (name, server) = (format!("host-{}", self.agents.len() + 1), &self.servers[server]);
        let (url, token) = (server.url(), server.cli.token("agent", &[]));
        let args = [&["agent", "--name", &name, "--server", &url, "--token", &token], &ROOM[..]];
        let (address, cli) = (self.site.add(&name), self.sandbox.cli(&name));
        let agent = Member::spawn(&self.site, &name, address, cli, &args.concat(), BTreeMap::new());
        self.agents.push(agent);
        server.cli.wait_for_host(&name, "ready");
    }

    /// The first server's CLI.
    pub fn cli(&self) -> Cli {
        self.servers[0].cli.clone()
    }

    /// Until every server says that all have the log, and that as many can be lost as their
    /// number allows.
    #[track_caller]
    pub fn wait_until_whole(&self) {
        let count = self.servers.len();
        let is_whole = |status: &Value| {
            let servers = status["servers"].as_array().unwrap();
            let has_log = |server: &Value| match server["log"].as_str().unwrap() {
                "replica" => true,
                log => count < 3 && ["sole", "copy"].contains(&log),
            };
            status["available"] == true
                && status["tolerates"] == (count - 1) / 2
                && servers.len() == count
                && servers.iter().all(has_log)
        };
        for server in &self.servers {
            server.cli.wait_for_cluster(&format!("{count} whole servers"), is_whole);
        }
    }

    /// The PID of a server's NATS node, which runs in a folder of that server's.
    pub fn nats_of(&self, server: &Member) -> Option<u32> {
        let folder = server.cli.data_dir().join("nats");
        let is_there =
            |pid: &u32| fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|it| it == folder);
        all_pids().filter(is_there).find(|pid| is_running(*pid))
    }

    /// The users and passwords in the first server's settings of NATS.
    pub fn nats_logins(&self) -> Vec<(String, String)> {
        let settings = self.nats_settings();
        let login = |rest: &str| {
            let quoted = Vec::from_iter(rest.split('"').take(3));
            Some((quoted.first()?.to_string(), quoted.get(2)?.to_string()))
        };
        settings.split("user: \"").skip(1).filter_map(login).collect()
    }

    fn nats_settings(&self) -> String {
        fs::read_to_string(self.cli().data_dir().join("nats/nats.conf")).unwrap()
    }

    /// Reaches the first server's node as `orch` or `publisher`.
    pub fn nats_as(&self, role: &str) -> Streams {
        let logins = self.nats_logins();
        let (user, password) = logins.iter().find(|(user, _)| user.starts_with(role)).unwrap();
        let settings = self.nats_settings();
        let address = settings.split("listen: \"").nth(1).and_then(|it| it.split('"').next());
        let ca = self.cli().data_dir().join("nats/ca.pem");
        Streams::connect_trusting(
            &format!("tls://{user}:{password}@{}", address.unwrap()),
            Some(ca),
        )
    }

    /// The stream's records, after those from before its move as the first server has them.
    pub fn records(&self) -> Result<Vec<Vec<u8>>> {
        let streamed = self.nats_as("orch").messages("ORCH_LOG")?;
        let first = streamed.first().context("the stream is empty")?.clone();
        let first = StoredRecord::from_bytes(first.into())?.number();
        let (copy, mut all) = (RocksLog::open_read_only(self.cli().data_dir())?, Vec::new());
        for number in 0..first {
            all.push(copy.read_blocking(number, 0)?.first().context("it ends")?.bytes().to_vec());
        }
        Ok([all, streamed].concat())
    }
}

impl Cli {
    /// What `orch cluster status` says, once `holds` is true of it.
    #[track_caller]
    pub fn wait_for_cluster(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait_for(what, || {
            let said = self.run(&["cluster", "status", "--json"]);
            (said.code == 0).then(|| said.json()).filter(&holds).ok_or(said)
        })
    }

    /// Repeats a command that is safe to repeat, through a failover that outlasts its own patience.
    #[track_caller]
    pub fn eventually(&self, args: &[&str]) -> String {
        wait_for(&format!("{args:?} to succeed"), || {
            let said = self.run(args);
            if said.code == 0 { Ok(said.stdout) } else { Err(said) }
        })
    }
}
