//! A one-machine server that listens, and the agents and commands that reach it over TLS.

use std::{net::SocketAddr, ops::Deref};

use super::{Cli, Daemon, Sandbox, Site, cluster::Loopback, wait_for};

/// Below the ports that Linux hands out, so the server gets it back after a restart.
const PORT: u16 = 27400;

/// `orch server --listen` in a sandbox of its own. As a [`Cli`], it uses the server's socket.
pub struct ListeningServer {
    // Dropped first, so that it starts nothing while the sandbox is cleared.
    pub daemon: Daemon,
    pub sandbox: Sandbox,
    pub address: SocketAddr,
    cli: Cli,
}

/// A loopback address that no other test uses.
pub fn unused_address() -> SocketAddr {
    (Loopback.add(""), PORT).into()
}

impl ListeningServer {
    #[track_caller]
    pub fn start() -> Self {
        ListeningServer::start_in(Sandbox::default(), &["server"])
    }

    /// `args` start with `server` or `up`. The data folder is the sandbox's `server`.
    #[track_caller]
    pub fn start_in(sandbox: Sandbox, args: &[&str]) -> Self {
        let (address, cli) = (unused_address(), sandbox.cli("server"));
        let mut daemon = Daemon::new(&cli, &[args, &["--listen", &address.to_string()]].concat());
        daemon.start(usize::from(args[0] == "up"));
        ListeningServer { daemon, sandbox, address, cli }
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// `flags` follow `--role ROLE`.
    #[track_caller]
    pub fn token(&self, role: &str, flags: &[&str]) -> String {
        self.ok(&[&["token", "create", "--role", role], flags].concat()).trim().to_owned()
    }

    /// As on another machine, with no data folder of its own.
    pub fn remote(&self, token: &str) -> Cli {
        self.sandbox.cli("elsewhere").remote(&self.url(), token)
    }

    /// Starts nothing yet. Its data folder has the host's name.
    pub fn agent(&self, name: &str, token: &str) -> Daemon {
        let cli = self.sandbox.cli(name).remote(&self.url(), token);
        Daemon::new(&cli, &["agent", "--name", name, "--cpu", "16", "--memory", "64GiB"])
    }

    /// Starts an agent, and waits until its host is ready.
    #[track_caller]
    pub fn join(&self, name: &str) -> Daemon {
        let mut agent = self.agent(name, &self.token("agent", &[]));
        agent.spawn();
        self.wait_for_host(name, "ready");
        agent
    }

    #[track_caller]
    pub fn wait_for_host(&self, name: &str, state: &str) {
        wait_for(&format!("{name} to be {state}"), || {
            let hosts = self.json(&["status"])["hosts"].take();
            let mut listed = hosts.as_array().unwrap().iter();
            let is_so = listed.any(|host| host["name"] == name && host["state"] == state);
            is_so.then_some(()).ok_or(hosts.to_string())
        });
    }
}

impl Deref for ListeningServer {
    type Target = Cli;

    fn deref(&self) -> &Cli {
        &self.cli
    }
}
