//! A cluster as ops/ sets one up: three NATS nodes on ops/nats/nats.conf, servers and agents.

use std::{
    collections::BTreeMap,
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    process::{self, Command},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use super::{Cli, Daemon, Sandbox, Streams, daemon::ROOM, nats::cached, ops, wait_for};

// Below the ports that Linux hands out, and not those of a NATS or orch that the machine runs.
const NATS_PORT: u16 = 24222;
const ROUTE_PORT: u16 = 26222;
pub(super) const SERVER_PORT: u16 = 27400;
const SETTINGS_FOLDER: &str = "settings";

/// Where a cluster's members run, each at an address of its own.
pub trait Site: Send + Sync {
    fn add(&self, name: &str) -> Ipv4Addr;
    /// Has a command run as that member.
    fn enter(&self, name: &str, command: &mut Command);
}

/// Loopback addresses that no other test process has, and that this one does not use again soon.
pub struct Loopback;

impl Site for Loopback {
    fn add(&self, _name: &str) -> Ipv4Addr {
        static USED: AtomicUsize = AtomicUsize::new(0);
        let [.., high, low] = process::id().to_be_bytes();
        Ipv4Addr::new(127, 1 + (USED.fetch_add(1, Ordering::Relaxed) % 250) as u8, high, low)
    }

    fn enter(&self, _name: &str, _command: &mut Command) {}
}

/// A NATS node, a server or an agent. Its data folder has its name.
pub struct Member {
    pub name: String,
    pub address: Ipv4Addr,
    pub daemon: Daemon,
    pub cli: Cli,
}

impl Member {
    pub(super) fn spawn(
        site: &Arc<dyn Site>,
        name: &str,
        address: Ipv4Addr,
        cli: Cli,
        args: &[&str],
        variables: BTreeMap<String, String>,
    ) -> Member {
        let (site, member) = (site.clone(), name.to_owned());
        let mut daemon = Daemon::new(&cli, args).prepared(name, move |command| {
            site.enter(&member, command.envs(&variables));
        });
        daemon.spawn();
        Member { name: name.to_owned(), address, daemon, cli }
    }

    /// Where a server takes TLS connections.
    pub fn listens_at(&self) -> SocketAddr {
        (self.address, SERVER_PORT).into()
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.listens_at())
    }
}

pub struct Cluster {
    // Dropped first, so that they start nothing while the sandbox is cleared.
    pub agents: Vec<Member>,
    pub servers: Vec<Member>,
    pub nats: Vec<Member>,
    pub sandbox: Sandbox,
    site: Arc<dyn Site>,
}

impl Cluster {
    #[track_caller]
    pub fn on_loopback(servers: usize, host_timeout: &str) -> Self {
        Cluster::start(Sandbox::default(), Arc::new(Loopback), servers, host_timeout)
    }

    /// Without agents yet. Returns once a server leads.
    #[track_caller]
    pub fn start(sandbox: Sandbox, site: Arc<dyn Site>, servers: usize, timeout: &str) -> Self {
        let (agents, nats) = (Vec::new(), Vec::new());
        let mut cluster = Cluster { agents, servers: Vec::new(), nats, sandbox, site };
        cluster.start_nats();
        cluster.sandbox.write("cluster.key", cluster.sandbox.cli("none").ok(&["keygen"]));
        let key = cluster.sandbox.root().join("cluster.key");
        assert!(Command::new("chmod").arg("600").arg(key).status().unwrap().success());
        for number in 1..=servers {
            let name = format!("server-{number}");
            let address = cluster.site.add(&name);
            let listen = format!("{address}:{SERVER_PORT}");
            let args = ["server", "--name", &name, "--listen", &listen, "--host-timeout", timeout];
            // The release of format 1 takes the CA only as a flag.
            let keys = ["--cluster-key", "cluster.key", "--nats-ca", "settings/nats-ca.pem"];
            let args = [&args[..], &keys].concat();
            let (cli, variables) = (cluster.sandbox.cli(&name), cluster.settings("server.env"));
            cluster.servers.push(Member::spawn(
                &cluster.site,
                &name,
                address,
                cli,
                &args,
                variables,
            ));
        }
        cluster.leader();
        cluster
    }

    fn start_nats(&mut self) {
        let names = ["nats-1", "nats-2", "nats-3"];
        let addresses = names.map(|name| self.site.add(name));
        let mut configure = Command::new(ops("nats/configure"));
        configure.arg(self.settings_folder()).args(addresses.map(|address| address.to_string()));
        configure.env("CLIENT_PORT", NATS_PORT.to_string());
        assert!(configure.env("ROUTE_PORT", ROUTE_PORT.to_string()).status().unwrap().success());
        for (name, address) in names.into_iter().zip(addresses) {
            let cli = self.sandbox.cli(name).of_program(cached("nats/nats-server"));
            let mut variables = self.settings(&format!("{name}.env"));
            variables.insert("NATS_STORE".into(), format!("{:?}", cli.data_dir()));
            let config = ops("nats/nats.conf");
            let args = ["--config", config.to_str().unwrap()];
            self.nats.push(Member::spawn(&self.site, name, address, cli, &args, variables));
        }
    }

    /// Starts the next `host-N`, which knows the servers by these URLs, and waits until it is ready.
    #[track_caller]
    pub fn add_agent(&mut self, urls: &str) {
        let name = format!("host-{}", self.agents.len() + 1);
        let token = self.token("agent");
        let args = ["agent", "--name", &name, "--server", urls, "--token", &token];
        let args = [&args[..], &ROOM].concat();
        let (address, cli) = (self.site.add(&name), self.sandbox.cli(&name));
        self.agents.push(Member::spawn(&self.site, &name, address, cli, &args, BTreeMap::new()));
        self.wait_for_host(&name, "ready");
    }

    /// Of all servers, starting with the one at this position.
    pub fn urls_from(&self, first: usize) -> String {
        let servers = self.servers.iter().cycle().skip(first).take(self.servers.len());
        servers.map(Member::url).collect::<Vec<_>>().join(",")
    }

    /// The first server's CLI.
    pub fn cli(&self) -> Cli {
        self.servers[0].cli.clone()
    }

    #[track_caller]
    pub fn token(&self, role: &str) -> String {
        self.cli().token(role, &[])
    }

    #[track_caller]
    pub fn leader(&self) -> usize {
        leader_among(&self.servers)
    }

    #[track_caller]
    pub fn wait_for_host(&self, name: &str, state: &str) {
        self.cli().wait_for_host(name, state);
    }

    /// How orch reaches the log's account.
    pub fn as_orch(&self) -> Streams {
        self.connect(&self.settings("server.env")["ORCH_NATS"])
    }

    pub fn as_subscriber(&self) -> Streams {
        self.connect(&self.settings("subscriber.env")["NATS_URL"])
    }

    /// How NATS's operator reaches the node at this position.
    pub fn as_operator(&self, node: usize) -> Streams {
        let password = &self.settings("nats-1.env")["NATS_SYSTEM_PASSWORD"];
        self.connect(&format!("tls://system:{password}@{}:{NATS_PORT}", self.nats[node].address))
    }

    fn connect(&self, urls: &str) -> Streams {
        Streams::connect_trusting(urls, Some(self.settings_folder().join("nats-ca.pem")))
    }

    fn settings_folder(&self) -> PathBuf {
        self.sandbox.root().join(SETTINGS_FOLDER)
    }

    fn settings(&self, file: &str) -> BTreeMap<String, String> {
        variables_in(&self.settings_folder().join(file))
    }
}

/// The leader's position, once all servers answer and exactly one of them leads.
#[track_caller]
pub fn leader_among(servers: &[Member]) -> usize {
    wait_for("one leader", || {
        let views =
            servers.iter().map(|server| server.cli.status()).collect::<Result<Vec<_>, _>>()?;
        let leaders = (0..views.len()).filter(|&at| views[at]["role"] == "leader");
        match leaders.collect::<Vec<_>>()[..] {
            [leader] => Ok(leader),
            ref others => Err(format!("that the servers at {others:?} lead")),
        }
    })
}

fn variables_in(file: &Path) -> BTreeMap<String, String> {
    let text = fs::read_to_string(file).unwrap();
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    pairs.map(|(name, value)| (name.into(), value.trim_matches('\'').into())).collect()
}
