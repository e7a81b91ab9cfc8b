//! Puts an instance on its overlay network.
//!
//! Each instance has a VXLAN device of its own, whose socket is the host's. All else is in the pause
//! container's network namespace, so it needs no process, goes with the container, and adds no link,
//! route or rule to the host.
//!
//! The device is `eth0` and has the only address, since programs advertise whichever they find. The
//! engine's link becomes `out0`, and its address is only translated to and from.
//!
//! Anyone can send a packet to the host's port. An instance takes only unicast frames to its own MAC
//! address, which none but the members of its network know.

use std::{collections::BTreeSet, io, net::Ipv4Addr, path::Path, time::Duration};

use ipnet::Ipv4Net;
use orch_core::{
    AttemptId,
    spec::Overlay,
    state::overlay::{Member, RANGE},
};
use orch_reconciler::run::{ContainerLaunch, Membership};
use serde_json::Value;
use tokio::{sync::OnceCell, time::sleep};

use super::{
    Shared,
    engine::{EngineError, Reply},
    netns::Netns,
};
use crate::lock;

pub(super) const OVERLAY_LABEL: &str = "orch.overlay";
const PORT: u16 = 7400;
/// Of IPv4, UDP, VXLAN and Ethernet.
const HEADER_BYTES: u64 = 50;
/// Loopback's broadcast address. To any other address of its own the kernel takes a short cut that
/// keeps the sender's route on the packet, and the receiver's namespace then drops it.
const THIS_HOST: Ipv4Addr = Ipv4Addr::new(127, 255, 255, 255);
/// The device's alias, once all is in place.
const JOINED: &str = "orch-overlay";
/// The kernel frees a VXLAN ID some time after its namespace's last process has ended.
const ID_TRIES: u32 = 20;
const UNICAST_ONLY: &str = "-A INPUT -i eth0 -m pkttype ! --pkt-type unicast -j DROP\n";

/// Says what this host lacks, if it cannot make overlay networks.
pub(crate) async fn check_host() -> Result<(), String> {
    static WORKS: OnceCell<()> = OnceCell::const_new();
    let trial = async || {
        if !rustix::process::geteuid().is_root() {
            return Err(io::Error::other("its agent is not root"));
        }
        Netns::Empty.run(&format!("ip link add trial type vxlan id 1 dstport {PORT}"), "").await?;
        let rules = format!("*filter\n{UNICAST_ONLY}COMMIT\n");
        Netns::Empty.run("iptables-restore --wait", &rules).await.map(drop)
    };
    WORKS.get_or_try_init(trial).await.copied().map_err(|error| error.to_string())
}

fn refused(error: io::Error) -> EngineError {
    EngineError::refused(format!("cannot set up its overlay network: {error}"))
}

impl Shared {
    /// The caller holds the attempt's lock. An agent that died half way leaves work that this ends.
    pub(super) async fn join_overlay(
        &self,
        pause_container: &str,
        launch: &ContainerLaunch,
        membership: &Membership,
    ) -> Reply<()> {
        let container = self.engine.get(&format!("/containers/{pause_container}/json")).await?;
        let netns = Netns::At(Netns::path_of(&container));
        let links = netns.list("ip -json link show").await.map_err(refused)?;
        // Another task may have put a newer list in place. This one's follows once it has started.
        if !links.iter().any(|link| link["ifalias"] == JOINED) {
            join(&container, &links, launch, membership).await.map_err(refused)?;
        }
        Ok(())
    }

    /// Has the instance reach exactly these members.
    pub(super) async fn update_overlay(&self, attempt: AttemptId, to: &Membership) -> Reply<()> {
        let Some(turn) = lock(&self.attempts).get(&attempt).cloned() else { return Ok(()) };
        let _turn = turn.lock().await;
        let name = self.pause_container_name(attempt);
        let container = self.engine.get(&format!("/containers/{name}/json")).await?;
        self.check_own(&name, &container["Config"]["Labels"])?;
        if container["Config"]["Labels"][OVERLAY_LABEL].is_null() {
            return Err(EngineError::refused("it started off its overlay network; restart it"));
        }
        list_members(Netns::At(Netns::path_of(&container)), to).await.map_err(refused)
    }

    /// Gives the engine its link back, or it would move the device to the host in that link's place.
    pub(super) async fn leave_overlay(&self, pause_container: &str) {
        let path = format!("/containers/{pause_container}/json");
        let Ok(container) = self.engine.get(&path).await else { return };
        let steps = "link set out0 down\nlink delete eth0\nlink set out0 name eth0\n";
        let _it_goes_with_the_container =
            Netns::At(Netns::path_of(&container)).run("ip -batch -", steps).await;
    }
}

async fn join(
    container: &Value,
    links: &[Value],
    launch: &ContainerLaunch,
    membership: &Membership,
) -> io::Result<()> {
    let (path, own) = (Netns::path_of(container), membership.own.address);
    let (netns, has) = (Netns::At(path), |name: &str| links.iter().any(|it| it["ifname"] == name));
    let (bridge, gateway) =
        bridge_of(container).ok_or_else(|| io::Error::other("its bridge has no IPv4 address"))?;
    let mut steps = String::new();
    if !has("out0") {
        steps += "link set eth0 down\nlink set eth0 name out0\n";
    }
    if !(has("out0") && has("eth0")) {
        if !has("overlay") {
            add_device(path, &membership.own).await?;
        }
        steps += "link set overlay name eth0\n";
    }
    netns.run("ip -batch -", &(steps + "address flush dev out0\n")).await?;
    // A new namespace takes these from the host, and `out0` must answer for an address that it lacks.
    let arp = ["all", "out0"]
        .map(|it| format!("/proc/sys/net/ipv4/conf/{it}/arp_"))
        .map(|it| format!("{it}ignore {it}announce"));
    netns.run(&format!("tee {}", arp.join(" ")), "0").await?;
    if Path::new("/proc/sys/net/ipv6").exists() {
        netns.run("tee /proc/sys/net/ipv6/conf/eth0/disable_ipv6", "1").await?;
    }
    let rules = rules(launch, membership, bridge, gateway);
    netns.run("iptables-restore --wait --noflush", &rules).await?;
    let steps = format!(
        "link set eth0 arp off up\n\
         link set out0 up\n\
         address replace {own}/{} dev eth0\n\
         route replace local {} dev out0\n\
         route replace {} dev out0 src {own}\n\
         route replace default via {gateway} dev out0 src {own}\n",
        RANGE.1,
        bridge.addr(),
        bridge.trunc(),
    );
    netns.run("ip -batch -", &steps).await?;
    list_members(netns, membership).await?;
    netns.run(&format!("ip link set eth0 alias {JOINED}"), "").await.map(drop)
}

/// The container's address on the engine's bridge, and the host's.
fn bridge_of(container: &Value) -> Option<(Ipv4Net, Ipv4Addr)> {
    let network = container["NetworkSettings"]["Networks"].as_object()?.values().next()?;
    let own = format!("{}/{}", network["IPAddress"].as_str()?, network["IPPrefixLen"]);
    Some((own.parse().ok()?, network["Gateway"].as_str()?.parse().ok()?))
}

/// Made from the host's namespace, where its socket therefore lies, and never a link there.
async fn add_device(path: &str, own: &Member) -> io::Result<()> {
    let links = Netns::Host.list("ip -json address show").await?;
    let has_address = |link: &&Value| {
        let mut addresses = link["addr_info"].as_array().into_iter().flatten();
        link["ifname"] != "lo" && addresses.any(|it| it["local"] == own.host_address)
    };
    let outer = links.iter().find(has_address).and_then(|link| link["mtu"].as_u64());
    let (mtu, id) = (outer.unwrap_or(1500).saturating_sub(HEADER_BYTES), own.vxlan_id());
    let add = format!(
        "ip link add overlay netns {path} mtu {mtu} type vxlan id {id} dstport {PORT} nolearning"
    );
    for _ in 1..ID_TRIES {
        if Netns::Host.run(&add, "").await.is_ok() {
            return Ok(());
        }
        sleep(Duration::from_millis(250)).await;
    }
    Netns::Host.run(&add, "").await.map(drop)
}

/// A rule that is added twice does no harm.
fn rules(launch: &ContainerLaunch, it: &Membership, bridge: Ipv4Net, host: Ipv4Addr) -> String {
    let (own, outer) = (it.own.address, bridge.addr());
    let published: BTreeSet<u16> = launch.published.iter().map(|port| port.inside).collect();
    let mut open = vec!["-m conntrack --ctstate ESTABLISHED,RELATED".to_owned()];
    for port in published {
        open.extend(["tcp", "udp"].map(|protocol| format!("-p {protocol} --dport {port}")));
    }
    open.extend(it.checked_ports.iter().map(|port| format!("-s {host} -p tcp --dport {port}")));
    let accepted: String =
        open.iter().map(|it| format!("-A INPUT -i out0 {it} -j ACCEPT\n")).collect();
    // The bridge is the namespace's, and the host has processes of any namespace.
    let closed_to = match launch.network.overlay {
        Some(Overlay::Namespace) => vec![format!("-s {host}"), format!("! -s {}", bridge.trunc())],
        _ => vec!["-s 0/0".into()],
    };
    let rejected: String =
        closed_to.iter().map(|it| format!("-A INPUT -i out0 {it} -j REJECT\n")).collect();
    format!(
        "*nat\n\
         -A PREROUTING -i out0 -d {outer} -j DNAT --to-destination {own}\n\
         -A POSTROUTING -o out0 -j SNAT --to-source {outer}\n\
         COMMIT\n\
         *filter\n\
         -A FORWARD -i out0 -o eth0 -j DROP\n\
         {UNICAST_ONLY}{accepted}{rejected}\
         COMMIT\n"
    )
}

fn mac_of(member: &Member) -> String {
    member.mac.map(|byte| format!("{byte:02x}")).join(":")
}

/// Goes by what the kernel has, so it also puts right what an earlier agent left.
async fn list_members(
    netns: Netns<'_>,
    Membership { own, others, .. }: &Membership,
) -> io::Result<()> {
    let mut neighbours = String::new();
    // It changes with the cluster key. Setting it empties the table of neighbours.
    let is_same =
        netns.list("ip -json link show eth0").await?.iter().all(|it| it["address"] == mac_of(own));
    if !is_same {
        netns.run(&format!("ip link set eth0 address {}", mac_of(own)), "").await?;
    }
    let (mut tunnels, mut macs, mut addresses) = (String::new(), BTreeSet::new(), BTreeSet::new());
    let mut unreachable = None;
    // Several agents may share a machine.
    let interfaces = crate::host::networks::interfaces();
    let is_local = |to: Ipv4Addr| to.is_loopback() || interfaces.iter().any(|it| it.address == to);
    for member in others {
        let host = match member.host_address.parse() {
            _ if member.host == own.host => THIS_HOST,
            Ok(address) if is_local(address) => THIS_HOST,
            Ok(address) => address,
            Err(_) => {
                unreachable = Some(&member.host);
                continue;
            }
        };
        let (mac, id, address) = (mac_of(member), member.vxlan_id(), member.address);
        tunnels += &format!("fdb replace {mac} dev eth0 dst {host} vni {id} self permanent\n");
        neighbours += &format!("neighbour replace {address} lladdr {mac} dev eth0 nud permanent\n");
        macs.insert(mac);
        addresses.insert(address.to_string());
    }
    for entry in netns.list("ip -json neighbour show dev eth0 nud permanent").await? {
        let gone = entry["dst"].as_str().filter(|it| !addresses.contains(*it));
        neighbours.extend(gone.map(|address| format!("neighbour delete {address} dev eth0\n")));
    }
    for entry in netns.list("bridge -json fdb show dev eth0").await? {
        let gone =
            entry["mac"].as_str().filter(|it| entry["dst"].is_string() && !macs.contains(*it));
        tunnels.extend(gone.map(|mac| format!("fdb delete {mac} dev eth0 self\n")));
    }
    netns.run("bridge -batch -", &tunnels).await?;
    netns.run("ip -batch -", &neighbours).await?;
    match unreachable {
        Some(host) => Err(io::Error::other(format!("host {host} has no IPv4 --address"))),
        None => Ok(()),
    }
}
