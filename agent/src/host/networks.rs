//! The machine's addresses, and the names by which jobs keep a port to one of them.

use std::{
    ffi::CStr,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    str::FromStr,
};

use ipnet::IpNet;
use orch_core::{
    gotemplate::Interface,
    spec::{DEFAULT_NETWORK, network_attribute},
};
use orch_reconciler::run::Published;

/// Linux's limit.
const MAX_INTERFACE_BYTES: usize = 15;

const FLAGS: [(i32, &str); 5] = [
    (libc::IFF_UP, "up"),
    (libc::IFF_BROADCAST, "broadcast"),
    (libc::IFF_LOOPBACK, "loopback"),
    (libc::IFF_POINTOPOINT, "point-to-point"),
    (libc::IFF_MULTICAST, "multicast"),
];

/// Written `NAME=INTERFACE`, `NAME=CIDR` or `NAME=ADDRESS`.
#[derive(Clone, Debug)]
pub struct HostNetwork {
    name: String,
    selector: Selector,
}

#[derive(Clone, Debug)]
enum Selector {
    Interface(String),
    Range(IpNet),
}

/// An address of an interface that is up. None is link-local.
pub(super) struct Assigned {
    pub(super) interface: String,
    pub(super) address: IpAddr,
    pub(super) prefix_bits: u32,
    pub(super) flags: u32,
    pub(super) is_loopback: bool,
}

impl FromStr for HostNetwork {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, chosen) = text.split_once('=').ok_or("write it as in private=10.0.0.0/8")?;
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        {
            return Err("a network's name holds only letters, digits, -, _ and .".into());
        } else if name == DEFAULT_NETWORK {
            return Err("the default network is that of --address".into());
        }
        let is_name = chosen.starts_with(|c: char| c.is_ascii_alphabetic())
            && chosen.len() <= MAX_INTERFACE_BYTES
            && !chosen.contains(['/', ' ']);
        let selector = match chosen.parse().or_else(|_| chosen.parse::<IpAddr>().map(IpNet::from)) {
            Ok(range) => Selector::Range(range),
            Err(_) if is_name => Selector::Interface(chosen.into()),
            Err(_) => return Err(format!("{chosen:?} is not an interface, a range or an address")),
        };
        Ok(HostNetwork { name: name.into(), selector })
    }
}

impl Selector {
    /// IPv4 comes first.
    fn address_among(&self, assigned: &[Assigned]) -> Option<IpAddr> {
        let matching = assigned.iter().filter(|it| match self {
            Selector::Interface(name) => it.interface == *name,
            Selector::Range(range) => range.contains(&it.address),
        });
        // All of 127.0.0.0/8 is the machine's, though it lists one address of that.
        let of_loopback = || match self {
            Selector::Range(range) if range.prefix_len() == range.max_prefix_len() => {
                Some(range.addr()).filter(IpAddr::is_loopback)
            }
            _ => None,
        };
        matching.map(|it| it.address).min_by_key(IpAddr::is_ipv6).or_else(of_loopback)
    }
}

/// The host's address on each network. An `own` address that is not the machine's, as behind NAT,
/// cannot be listened on, and so gives none.
pub(super) fn attributes(networks: &[HostNetwork], own: Option<IpAddr>) -> Vec<(String, String)> {
    let assigned = assigned();
    let own = own.and_then(|own| Selector::Range(own.into()).address_among(&assigned));
    let named = networks.iter().filter_map(|HostNetwork { name, selector }| {
        let address = selector.address_among(&assigned);
        if address.is_none() {
            tracing::warn!(
                "this host has no address on the network {name}, so it does not offer it"
            );
        }
        Some((name.as_str(), address?))
    });
    let all = named.chain(own.map(|own| (DEFAULT_NETWORK, own)));
    let all = all.map(|(name, address)| (network_attribute(name), address.to_string()));
    let bridge = Selector::Interface("docker0".into()).address_among(&assigned);
    let all = all.chain(bridge.map(|it| ("driver.docker.bridge_ip".into(), it.to_string())));
    let usual = own.filter(|_| !networks.is_empty());
    all.chain(usual.map(|own| (Published::USUAL_ADDRESS.into(), own.to_string()))).collect()
}

/// As a template's `sockaddr` sees them.
pub(crate) fn interfaces() -> Vec<Interface> {
    let default = super::addresses::interface_of_default_route();
    let described = assigned().into_iter().map(|it| Interface {
        has_default_route: default.as_ref() == Some(&it.interface),
        flags: FLAGS.iter().filter(|(bit, _)| it.flags & *bit as u32 != 0).map(|it| it.1).collect(),
        name: it.interface,
        address: it.address,
        prefix_bits: it.prefix_bits,
    });
    described.collect()
}

/// In the order of the interfaces.
pub(super) fn assigned() -> Vec<Assigned> {
    let mut list = std::ptr::null_mut();
    // SAFETY: `list` is a valid place for the result.
    if unsafe { libc::getifaddrs(&mut list) } != 0 {
        return Vec::new();
    }
    // SAFETY: each entry is null or valid until `freeifaddrs`.
    let entry_at = |entry: *mut libc::ifaddrs| unsafe { entry.as_ref() };
    let entries = std::iter::successors(entry_at(list), |entry| entry_at(entry.ifa_next));
    let found = entries.filter(|entry| entry.ifa_flags & libc::IFF_UP as u32 != 0);
    let found = found.filter_map(|entry| {
        Some(Assigned {
            // SAFETY: every entry has a name, which ends in a NUL.
            interface: unsafe { CStr::from_ptr(entry.ifa_name) }.to_string_lossy().into_owned(),
            address: address_of(entry)?,
            prefix_bits: prefix_bits(entry),
            flags: entry.ifa_flags,
            is_loopback: entry.ifa_flags & libc::IFF_LOOPBACK as u32 != 0,
        })
    });
    let found = found.collect();
    // SAFETY: the list came from `getifaddrs`, and nothing refers to it any more.
    unsafe { libc::freeifaddrs(list) };
    found
}

fn prefix_bits(entry: &libc::ifaddrs) -> u32 {
    match address_of(&libc::ifaddrs { ifa_addr: entry.ifa_netmask, ..*entry }) {
        Some(IpAddr::V4(mask)) => mask.to_bits().count_ones(),
        Some(IpAddr::V6(mask)) => mask.to_bits().count_ones(),
        None => 0,
    }
}

fn address_of(entry: &libc::ifaddrs) -> Option<IpAddr> {
    // SAFETY: `ifa_addr` is null, or points at the structure that its family names.
    unsafe {
        match i32::from(entry.ifa_addr.as_ref()?.sa_family) {
            libc::AF_INET => {
                let socket = entry.ifa_addr.cast::<libc::sockaddr_in>().read_unaligned();
                let address = Ipv4Addr::from(u32::from_be(socket.sin_addr.s_addr));
                (!address.is_link_local()).then_some(address.into())
            }
            libc::AF_INET6 => {
                let socket = entry.ifa_addr.cast::<libc::sockaddr_in6>().read_unaligned();
                let address = Ipv6Addr::from(socket.sin6_addr.s6_addr);
                (!address.is_unicast_link_local()).then_some(address.into())
            }
            _ => None,
        }
    }
}
