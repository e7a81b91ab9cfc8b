//! The addresses at which another machine could reach this one, the likeliest first.

use std::{fs, net::IpAddr};

use super::networks::{self, Assigned};

const MAX_ADDRESSES: usize = 16;
/// How the names of bridges for containers and virtual machines start.
const LOCAL_BRIDGES: [&str; 9] =
    ["docker", "podman", "cni", "nomad", "virbr", "lxcbr", "lxdbr", "incusbr", "veth"];

pub(super) fn reachable() -> Vec<IpAddr> {
    in_order(networks::assigned(), interface_of_default_route().as_deref())
}

pub(super) fn interface_of_default_route() -> Option<String> {
    let [v4, v6] = ["route", "ipv6_route"].map(|it| fs::read_to_string(format!("/proc/net/{it}")));
    let (v4, v6) = (v4.unwrap_or_default(), v6.unwrap_or_default());
    default_interface(&v4, &v6).map(String::from)
}

/// At which containers reach the host.
pub(super) fn of_docker() -> Option<String> {
    let is_it = |it: &Assigned| it.interface == "docker0" && it.address.is_ipv4();
    networks::assigned().into_iter().find(is_it).map(|it| it.address.to_string())
}

fn in_order(mut all: Vec<Assigned>, default: Option<&str>) -> Vec<IpAddr> {
    all.retain(|it| !it.is_loopback && !is_made_for_jobs(&it.interface));
    all.sort_by_key(|it| {
        // An address may have a label, as in `eth0:1`.
        let is_default = it.interface.split(':').next() == default;
        let is_local = LOCAL_BRIDGES.iter().any(|start| it.interface.starts_with(start));
        (!is_default, is_local, it.address.is_ipv6())
    });
    all.iter().map(|it| it.address).take(MAX_ADDRESSES).collect()
}

/// That of the default route with the least metric. See `proc_net(5)` for the two tables.
fn default_interface<'a>(v4: &'a str, v6: &'a str) -> Option<&'a str> {
    let rows = |table: &'a str| table.lines().map(|it| Vec::from_iter(it.split_whitespace()));
    let of_v4 = rows(v4).filter_map(|row| match row[..] {
        [name, "00000000", _, _, _, _, metric, "00000000", ..] => {
            Some((metric.parse().ok()?, name))
        }
        _ => None,
    });
    let of_v6 = rows(v6).filter_map(|row| match row[..] {
        [_, "00", _, _, _, metric, _, _, _, name] => {
            Some((u32::from_str_radix(metric, 16).ok()?, name))
        }
        _ => None,
    });
    // These stand for a route that refuses everything.
    let leads_out = |(_, name): &(u32, &str)| !["lo", "*"].contains(name);
    let least = of_v4.filter(leads_out).min().or_else(|| of_v6.filter(leads_out).min());
    least.map(|(_, name)| name)
}

/// These bridges come and go with jobs, and lead nowhere outside the machine.
fn is_made_for_jobs(interface: &str) -> bool {
    let of_docker = interface.strip_prefix("br-");
    let of_podman = interface.trim_start_matches("cni-").strip_prefix("podman");
    of_docker.is_some_and(|id| id.len() == 12 && id.bytes().all(|it| it.is_ascii_hexdigit()))
        || of_podman.is_some_and(|number| number.parse::<u32>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_routes_address_comes_first_and_a_bridges_last() {
        let v4 = "Iface Destination Gateway Flags RefCnt Use Metric Mask MTU Window IRTT
            tun0 00000000 0100080A 0003 0 0 0 00000080 0 0 0
            wlan0 00000000 0101A8C0 0003 0 0 600 00000000 0 0 0
            bond0 00000000 0100000A 0003 0 0 90 00000000 0 0 0";
        let zero = "0".repeat(32);
        let route = |metric, name| format!("{zero} 00 {zero} 00 {zero} {metric} 1 0 3 {name}\n");
        let v6 = route("00000001", "lo") + &route("00000400", "wlan0");
        let order = |v4, v6| {
            let all = [("docker0", 17), ("br-0123456789ab", 18), ("wlan0", 1), ("bond0", 2)];
            let all = all.map(|(name, number)| Assigned {
                interface: name.into(),
                address: [10, 0, 0, number].into(),
                prefix_bits: 24,
                flags: 0,
                is_loopback: false,
            });
            let found = in_order(all.into(), default_interface(v4, v6));
            Vec::from_iter(found.iter().map(|it| it.to_string().replace("10.0.0.", ""))).join(" ")
        };
        assert_eq!(order(v4, &v6), "2 1 17");
        assert_eq!(default_interface("", &v6), Some("wlan0"));
        assert_eq!(order("", ""), "1 2 17");
    }
}
