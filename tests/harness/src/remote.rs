//! A one-machine server that listens, and the agents and commands that reach it over TLS.

use std::{net::SocketAddr, ops::Deref};

use super::{Cli, Daemon, Sandbox, Site, cluster::Loopback, daemon::ROOM};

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

    /// As on another machine, with no data folder of its own.
    pub fn remote(&self, token: &str) -> Cli {
        self.sandbox.cli("elsewhere").remote(&self.url(), token)
    }

    /// Starts nothing yet. Its data folder has the host's name.
    pub fn agent(&self, name: &str, token: &str) -> Daemon {
        self.agent_with(name, token, &ROOM)
    }

    /// Starts an agent, and waits until its host is ready.
    #[track_caller]
    pub fn join(&self, name: &str) -> Daemon {
        self.join_with(name, &ROOM)
    }

    /// The same with these flags of `orch agent`, in place of ample room.
    #[track_caller]
    pub fn join_with(&self, name: &str, flags: &[&str]) -> Daemon {
        let mut agent = self.agent_with(name, &self.token("agent", &[]), flags);
        agent.spawn();
        self.wait_for_host(name, "ready");
        agent
    }

    fn agent_with(&self, name: &str, token: &str, flags: &[&str]) -> Daemon {
        let cli = self.sandbox.cli(name).remote(&self.url(), token);
        Daemon::new(&cli, &[&["agent", "--name", name], flags].concat())
    }
}

impl Deref for ListeningServer {
    type Target = Cli;

    fn deref(&self) -> &Cli {
        &self.cli
    }
}
