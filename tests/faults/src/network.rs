//! A network that the machine's own cannot reach or be reached from.
//!
//! The run moves into a new namespace, which holds a bridge and has no route out, and each member
//! gets another. None has a name, so they end with the last process inside, however the run ends.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    net::Ipv4Addr,
    os::{
        fd::{AsFd, AsRawFd},
        unix::{fs::MetadataExt, process::CommandExt},
    },
    process::{self, Command},
    sync::{Arc, Mutex},
    thread,
};

use orch_harness::{Member, Site, all_pids, is_running, kill, wait_until};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

/// The run's own address, which no partition cuts off: its clients reach every member.
const HUB: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 1);

pub(crate) struct Network {
    namespaces: Mutex<BTreeMap<String, Arc<File>>>,
}

impl Network {
    pub(crate) fn enter_new() -> io::Result<Self> {
        unshare()?;
        run(tool("ip"), "link set lo up");
        run(tool("ip"), "link add hub up type bridge");
        run(tool("ip"), &format!("address add {HUB}/24 dev hub"));
        Ok(Network { namespaces: Mutex::default() })
    }

    /// Drops every packet between a member and the other members.
    pub(crate) fn isolate(&self, member: &Member) {
        self.drop_packets(member, &format!("!= {{ {HUB}, {} }}", member.address));
    }

    pub(crate) fn cut(&self, member: &Member, from: &[Member]) {
        let addresses: Vec<_> = from.iter().map(|other| other.address.to_string()).collect();
        self.drop_packets(member, &format!("{{ {} }}", addresses.join(", ")));
    }

    /// Kills all that runs in a member's namespace, with no last word reaching the others.
    pub(crate) fn power_off(&self, member: &mut Member) {
        let namespace = self.namespaces.lock().unwrap()[&member.name].metadata().unwrap().ino();
        let is_inside = |pid: &u32| {
            let its = fs::metadata(format!("/proc/{pid}/ns/net"));
            its.is_ok_and(|its| its.ino() == namespace) && is_running(*pid)
        };
        self.isolate(member);
        member.daemon.kill();
        wait_until("the machine to be off", || all_pids().filter(is_inside).map(kill).count() == 0);
        self.heal(member);
    }

    pub(crate) fn heal(&self, member: &Member) {
        run(self.inside(&member.name, "nft"), "delete table ip partition");
    }

    fn drop_packets(&self, member: &Member, peers: &str) {
        let rules = format!(
            "add table ip partition ; \
             add chain ip partition incoming {{ type filter hook input priority 0 ; }} ; \
             add chain ip partition outgoing {{ type filter hook output priority 0 ; }} ; \
             add rule ip partition incoming ip saddr {peers} drop ; \
             add rule ip partition outgoing ip daddr {peers} drop"
        );
        run(self.inside(&member.name, "nft"), &rules);
    }

    fn inside(&self, name: &str, program: &str) -> Command {
        let mut command = tool(program);
        self.enter(name, &mut command);
        command
    }
}

impl Site for Network {
    fn add(&self, name: &str) -> Ipv4Addr {
        let make = || unshare().and_then(|()| File::open("/proc/thread-self/ns/net"));
        let namespace = thread::spawn(make).join().unwrap().unwrap();
        let path = format!("/proc/{}/fd/{}", process::id(), namespace.as_raw_fd());
        let address = {
            let mut namespaces = self.namespaces.lock().unwrap();
            namespaces.insert(name.to_owned(), Arc::new(namespace));
            Ipv4Addr::from_bits(HUB.to_bits() + namespaces.len() as u32)
        };
        run(tool("ip"), &format!("link add {name} type veth peer name eth0 netns {path}"));
        run(tool("ip"), &format!("link set {name} master hub up"));
        let own_address = format!("address add {address}/24 dev eth0");
        for step in ["link set lo up", &own_address, "link set eth0 up"] {
            run(self.inside(name, "ip"), step);
        }
        address
    }

    fn enter(&self, name: &str, command: &mut Command) {
        let namespace = self.namespaces.lock().unwrap()[name].clone();
        let kind = Some(LinkNameSpaceType::Network);
        // SAFETY: between fork and exec this makes one system call, and allocates nothing.
        unsafe {
            command.pre_exec(move || Ok(move_into_link_name_space(namespace.as_fd(), kind)?))
        };
    }
}

/// Moves this thread into a new network namespace.
fn unshare() -> io::Result<()> {
    // SAFETY: only unsharing the table of open files is unsound, and this flag leaves it shared.
    Ok(unsafe { unshare_unsafe(UnshareFlags::NEWNET) }?)
}

fn tool(program: &str) -> Command {
    let mut command = Command::new(program);
    // In a group of its own, so that Ctrl-C does not make it fail.
    command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").process_group(0);
    command
}

fn run(mut command: Command, words: &str) {
    let output = command.args(words.split_whitespace()).output();
    let output = output.unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}
