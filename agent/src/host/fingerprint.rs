//! What an agent can find out about its machine without contacting anything.

use std::{
    collections::BTreeMap,
    fs, io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
};

use orch_core::{FormatVersion, Hash, HostInfo, Name, Resources, Timestamp, spec::DATACENTER};
use rustix::{
    io::Errno,
    net::{AddressFamily, SocketFlags, SocketType, sockopt},
    time::ClockId,
};

use super::networks;
use crate::AgentConfig;

/// The only variables of the agent's that a task inherits. The rest may hold its credentials.
const INHERITED_VARIABLES: [&str; 4] = ["PATH", "HOME", "LANG", "TZ"];
const FALLBACK_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Only root can read it.
const SERIAL_FILE: &str = "/sys/class/dmi/id/product_serial";

/// The machine's own name, or `localhost` if it has none that can serve.
pub fn host_name() -> Name {
    let uname = rustix::system::uname();
    Name::new(uname.nodename().to_string_lossy().trim())
        .unwrap_or_else(|_| Name::new("localhost").expect("it is a valid name"))
}

pub(crate) fn host_info(config: &AgentConfig) -> io::Result<HostInfo> {
    let uname = rustix::system::uname();
    let cores = std::thread::available_parallelism()?.get() as u64;
    let cpu_millis = config.cpu_millis.unwrap_or(cores * 1000);
    let system = rustix::system::sysinfo();
    let memory_bytes = (u128::from(system.totalram) * u128::from(system.mem_unit)) as u64;
    let disk = rustix::fs::statvfs(&config.dir)?;
    let release = fs::read_to_string("/etc/os-release")
        .or_else(|_| fs::read_to_string("/usr/lib/os-release"))
        .unwrap_or_default();
    let addresses: Vec<String> =
        super::addresses::reachable().iter().map(IpAddr::to_string).collect();
    let first_address = addresses.first().map_or("127.0.0.1", String::as_str);
    let attributes = [
        ("os.name", release_field(&release, "ID").unwrap_or("linux").to_owned()),
        ("os.version", release_field(&release, "VERSION_ID").unwrap_or_default().to_owned()),
        ("kernel.version", uname.release().to_string_lossy().into_owned()),
        ("cpu.arch", uname.machine().to_string_lossy().into_owned()),
        ("cpu.go_arch", go_architecture().to_owned()),
        ("kernel.name", "linux".to_owned()),
        (DATACENTER, config.labels.get("datacenter").map_or("dc1", String::as_str).to_owned()),
        ("cpu.cores", cores.to_string()),
        ("cpu.mhz", (cpu_millis * orch_core::spec::nomad_host::MHZ_PER_CORE / 1000).to_string()),
        ("memory.bytes", memory_bytes.to_string()),
        ("host.serial", fs::read_to_string(SERIAL_FILE).unwrap_or_default().trim().to_owned()),
        ("host.name", config.name.to_string()),
        ("host.address", config.address.map_or(first_address.to_owned(), |it| it.to_string())),
        (
            "host.machine_id",
            fs::read_to_string("/etc/machine-id").unwrap_or_default().trim().into(),
        ),
        ("host.addresses", addresses.join(",")),
        ("driver.docker.bridge_ip", super::addresses::of_docker().unwrap_or_default()),
        ("driver.process", "true".to_owned()),
    ];
    let known = attributes.into_iter().filter(|(_, value)| !value.is_empty());
    let own = known.clone().find(|(name, _)| *name == "host.address");
    let networks = networks::attributes(&config.networks, own.and_then(|(_, it)| it.parse().ok()));
    Ok(HostInfo {
        understands: FormatVersion::NEWEST,
        capacity: Resources {
            cpu_millis,
            memory_bytes: config.memory_bytes.unwrap_or(memory_bytes),
            disk_bytes: disk
                .f_blocks
                .saturating_mul(disk.f_frsize)
                .min(orch_core::model::limits::MAX_SIZE_BYTES),
        },
        attributes: (known.map(|(name, value)| (name.to_owned(), value)))
            .chain(networks)
            .chain(super::npus::attributes(&config.devices))
            .chain(config.volumes.iter().map(crate::HostVolume::attribute))
            .collect(),
        labels: config.labels.clone(),
        taints: config.taints.clone(),
        devices: config.devices.clone(),
    })
}

/// What `${attr.NAME}`, `${label.NAME}` and `${host.address}` stand for.
pub(crate) fn variables(info: &HostInfo) -> BTreeMap<String, String> {
    let attributes = info.attributes.iter().map(|(name, value)| (format!("attr.{name}"), value));
    let labels = info.labels.iter().map(|(name, value)| (format!("label.{name}"), value));
    let address = info.attributes.get_key_value(orch_core::state::services::ADDRESS_ATTRIBUTE);
    let all = attributes.chain(labels).chain(address.map(|(name, value)| (name.clone(), value)));
    all.map(|(name, value)| (name, value.clone())).collect()
}

/// As Nomad and most download pages spell it.
fn go_architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "x86" => "386",
        other => other,
    }
}

fn release_field<'a>(release: &'a str, name: &str) -> Option<&'a str> {
    let value = release.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='))?;
    Some(value.trim_matches(['"', '\'']))
}

pub(crate) fn base_env() -> BTreeMap<String, String> {
    let inherit = |name: &str| Some((name.to_owned(), std::env::var(name).ok()?));
    let mut env: BTreeMap<_, _> = INHERITED_VARIABLES.into_iter().filter_map(inherit).collect();
    env.entry("PATH".into()).or_insert_with(|| FALLBACK_PATH.into());
    env
}

pub(crate) fn boot() -> io::Result<Hash> {
    fs::read("/proc/sys/kernel/random/boot_id").map(|id| Hash::of(&id))
}

/// Time since boot. It never jumps, and holds across restarts of the agent.
pub(crate) fn now() -> Timestamp {
    let time = rustix::time::clock_gettime(ClockId::Boottime);
    Timestamp(time.tv_sec as u64 * 1000 + time.tv_nsec as u64 / 1_000_000)
}

/// The host's date, which may be set at any time.
pub(crate) fn date() -> Timestamp {
    Timestamp(std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64)
}

pub(crate) fn random() -> u32 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one(std::process::id()) as u32
}

/// The kernel's estimate of what new work can have without swapping.
pub(crate) fn available_memory_bytes() -> Option<u64> {
    let meminfo = fs::read_to_string("/proc/meminfo").ok()?;
    let amount = meminfo.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    amount.trim().strip_suffix(" kB")?.parse::<u64>().ok()?.checked_mul(1024)
}

/// Whether a TCP server could have this port on every address. The probe never listens, so it takes
/// no connection. Any error but "in use" is left for the task to meet and explain.
pub(crate) fn port_is_free(port: u16) -> bool {
    let is_held = |family, any: IpAddr, kind| {
        let probe = || {
            let socket = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
            // For TCP this passes over closed connections. For UDP it would share a held port.
            sockopt::set_socket_reuseaddr(&socket, kind == SocketType::STREAM)?;
            rustix::net::bind(&socket, &SocketAddr::new(any, port))
        };
        probe() == Err(Errno::ADDRINUSE)
    };
    [SocketType::STREAM, SocketType::DGRAM].into_iter().all(|kind| {
        !is_held(AddressFamily::INET, Ipv4Addr::UNSPECIFIED.into(), kind)
            && !is_held(AddressFamily::INET6, Ipv6Addr::UNSPECIFIED.into(), kind)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_with_a_listener_on_one_address_is_not_free() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        assert!(!port_is_free(listener.local_addr().unwrap().port()));
    }

    #[test]
    fn release_fields_lose_their_quotes() {
        let release = "ID_LIKE=debian\nID=ubuntu\nVERSION_ID=\"24.04\"\n";
        let fields = ["ID", "VERSION_ID", "NAME"].map(|name| release_field(release, name));
        assert_eq!(fields, [Some("ubuntu"), Some("24.04"), None]);
    }
}
