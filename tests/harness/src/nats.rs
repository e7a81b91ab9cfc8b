//! Real NATS servers on loopback. It uses nothing else of the harness, so that the log's tests can
//! include it.

use std::{
    env, fs,
    net::{Ipv4Addr, TcpListener},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

const DEADLINE: Duration = Duration::from_secs(90);
/// Below the ports that Linux gives to outgoing connections, so none is taken while a node is down.
const PORTS: std::ops::Range<u16> = 12_000..32_000;

/// One server or a cluster, with JetStream and `sync_interval: always`. Killed when dropped.
pub struct Nats {
    nodes: Vec<Node>,
    folder: TempDir,
}

struct Node {
    client: Port,
    routes: Port,
    process: Option<Child>,
}

/// A free port. A UDP socket with the same number keeps other tests from choosing it too.
struct Port {
    number: u16,
    _claim: std::net::UdpSocket,
}

impl Port {
    fn free() -> Port {
        let claim = |number| {
            let _claim = std::net::UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Port { number, _claim })
        };
        std::iter::repeat_with(|| fastrand::u16(PORTS)).take(1000).find_map(claim).unwrap()
    }
}

/// Something that `ensure_nats` in `ops/setup.sh` provides.
pub fn cached(name: &str) -> PathBuf {
    let path = cache_path(name);
    assert!(path.exists(), "{} is missing; run the tests with ops/test", path.display());
    path
}

/// Where ops/setup.sh puts this, if it can install it.
pub fn cache_path(name: &str) -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty());
    let cache = cache.map_or_else(|| env::home_dir().unwrap().join(".cache"), PathBuf::from);
    cache.join("orch").join(name)
}

impl Nats {
    /// Starts 1 or 3 nodes. They take connections, but a cluster may not have formed yet.
    pub fn start(nodes: usize) -> Nats {
        Nats::start_with(nodes, "")
    }

    /// With more lines in each node's configuration.
    pub fn start_with(nodes: usize, settings: &str) -> Nats {
        let mut nats = Nats::prepare(nodes, settings);
        (0..nodes).for_each(|node| nats.restart(node));
        nats
    }

    /// Chooses the ports, and starts nothing.
    pub fn prepare(nodes: usize, settings: &str) -> Nats {
        let node = |_| Node { client: Port::free(), routes: Port::free(), process: None };
        let folder = tempfile::Builder::new().prefix("orch-nats-").tempdir().unwrap();
        let nats = Nats { nodes: (0..nodes).map(node).collect(), folder };
        for node in 0..nodes {
            fs::write(nats.file(node, "conf"), nats.configuration(node) + settings).unwrap();
        }
        nats
    }

    /// Starts what was prepared, but with NATS's own default for syncing.
    pub fn start_without_syncing(mut self) -> Nats {
        for node in 0..self.nodes.len() {
            let file = self.file(node, "conf");
            fs::write(&file, read(&file).replace(", sync_interval: always", "")).unwrap();
            self.restart(node);
        }
        self
    }

    pub fn urls(&self) -> Vec<String> {
        self.nodes.iter().map(|node| format!("nats://127.0.0.1:{}", node.client.number)).collect()
    }

    /// For `--nats`.
    pub fn url(&self) -> String {
        self.urls().join(",")
    }

    /// Starts a node, after killing it if it runs. NATS knows it as `n0`, `n1` or `n2`.
    pub fn restart(&mut self, node: usize) {
        self.kill(node);
        let log = self.file(node, "log");
        let mut command = Command::new(cached("nats/nats-server"));
        command.arg("--config").arg(self.file(node, "conf")).stdin(Stdio::null());
        command.stdout(Stdio::null()).stderr(fs::File::create(&log).unwrap());
        let process = self.nodes[node].process.insert(command.spawn().unwrap());
        let start = Instant::now();
        while !read(&log).contains("Server is ready") {
            let is_starting = process.try_wait().unwrap().is_none() && start.elapsed() < DEADLINE;
            assert!(is_starting, "nats-server did not start: {}", read(&log));
            thread::sleep(Duration::from_millis(10));
        }
    }

    /// With SIGKILL.
    pub fn kill(&mut self, node: usize) {
        if let Some(mut process) = self.nodes[node].process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    pub fn signal(&self, node: usize, signal: Signal) {
        kill_process(Pid::from_child(self.nodes[node].process.as_ref().unwrap()), signal).unwrap();
    }

    /// Kills a node and empties its disk.
    pub fn wipe(&mut self, node: usize) {
        self.kill(node);
        fs::remove_dir_all(self.file(node, "store")).unwrap();
    }

    fn file(&self, node: usize, extension: &str) -> PathBuf {
        self.folder.path().join(format!("n{node}.{extension}"))
    }

    fn configuration(&self, node: usize) -> String {
        let Node { client, routes, .. } = &self.nodes[node];
        let mut text = format!(
            "server_name: n{node}\nlisten: 127.0.0.1:{}\n\
             jetstream {{ store_dir: {:?}, max_file_store: 8GB, sync_interval: always }}\n",
            client.number,
            self.file(node, "store")
        );
        if self.nodes.len() > 1 {
            let route = |node: &Node| format!("\"nats://127.0.0.1:{}\"", node.routes.number);
            text += &format!(
                "cluster {{ name: test, listen: 127.0.0.1:{}, routes: [{}] }}\n",
                routes.number,
                self.nodes.iter().map(route).collect::<Vec<_>>().join(", ")
            );
        }
        text
    }
}

impl Drop for Nats {
    fn drop(&mut self) {
        for node in 0..self.nodes.len() {
            self.kill(node);
            if thread::panicking() {
                let log = read(&self.file(node, "log"));
                let lines: Vec<_> = log.lines().collect();
                eprintln!("NATS n{node}:\n{}", lines[lines.len().saturating_sub(12)..].join("\n"));
            }
        }
    }
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default()
}
