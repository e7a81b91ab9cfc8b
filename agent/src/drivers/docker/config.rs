//! A launch, in the words of the engine's `POST /containers/create`.

use std::{fs, path::Path};

use orch_core::{
    spec::{Container, NetworkMode},
    state::instance_addresses::instance_name,
};
use orch_reconciler::run::{ContainerLaunch, Launch};
use serde_json::{Value, json};

use super::engine::{EngineError, Reply};
use crate::supervisor::numbers_of;

const CPU_PERIOD_MICROS: u64 = 100_000;
/// The kernel takes no smaller one.
const LEAST_QUOTA_MICROS: u64 = 1000;

pub(super) struct Config<'a> {
    pub launch: &'a Launch,
    pub placed: &'a ContainerLaunch,
    pub container: &'a Container,
}

impl<'a> Config<'a> {
    /// Refuses what an unprivileged job may not have, whatever a server let through.
    pub(super) fn of(launch: &'a Launch) -> Reply<Self> {
        let placed = launch.container.as_deref();
        let found = placed.and_then(|placed| Some((placed, placed.task.container.as_deref()?)));
        let (placed, container) = found.ok_or_else(|| EngineError::refused("it has no image"))?;
        let of_network = placed.network.privileges().map(|_| "network");
        let of_mounts =
            launch.mounts.iter().filter(|it| it.options.reaches_host()).map(|_| "mounts");
        match container
            .privileges()
            .chain(of_network)
            .chain(of_mounts)
            .find(|_| launch.unprivileged)
        {
            Some(it) => {
                Err(EngineError::refused(format!("an unprivileged job cannot have this `{it}`")))
            }
            None => Ok(Config { launch, placed, container }),
        }
    }

    /// `pause_container` is the container whose network it joins. Without one it is on the host's.
    pub(super) fn body(
        &self,
        labels: Value,
        task_dir: &Path,
        pause_container: Option<&str>,
    ) -> Reply<Value> {
        let Config { launch, placed, container } = self;
        let env: Vec<_> =
            launch.env.iter().map(|(name, value)| format!("{name}={value}")).collect();
        // An empty list would mean the image's own.
        let none = || vec![String::new()];
        let entrypoint =
            container.entrypoint.clone().map(|it| if it.is_empty() { none() } else { it });
        let mut body = json!({
            "Image": container.image,
            "Entrypoint": entrypoint,
            "Cmd": Some(&launch.command).filter(|command| !command.is_empty()),
            "Env": env,
            "User": launch.user,
            "WorkingDir": launch.workdir,
            "Labels": container.labels,
            "Tty": container.engine.tty,
            "OpenStdin": container.engine.interactive,
            "HostConfig": self.host_config(task_dir)?,
        });
        merge(&mut body, json!({"Labels": labels, "HostConfig": self.limits()}));
        let mode = pause_container
            .map_or("host".into(), |pause_container| format!("container:{pause_container}"));
        body["HostConfig"]["NetworkMode"] = mode.into();
        if pause_container.is_none() {
            merge(&mut body, name_resolution(placed));
        }
        if container.engine.host_uts {
            body["Hostname"] = Value::Null;
        }
        if launch.unprivileged {
            let confined = json!({"CapDrop": ["ALL"], "SecurityOpt": ["no-new-privileges"]});
            // By number, since an image can give a name to any user.
            let unknown = || EngineError::refused("this host does not have its `user`");
            let (user, group) = numbers_of(launch.user.as_deref()).ok_or_else(unknown)?;
            merge(&mut body, json!({"User": format!("{user}:{group}"), "HostConfig": confined}));
        }
        Ok(body)
    }

    fn host_config(&self, task_dir: &Path) -> Reply<Value> {
        let (container, engine) = (self.container, &self.container.engine);
        let security = engine.security_opt.iter().map(|it| security_option(it));
        let mut config = json!({
            "ShmSize": container.shm_bytes,
            "Sysctls": container.sysctls,
            "CapAdd": container.cap_add,
            "CapDrop": container.cap_drop,
            "Privileged": container.privileged,
            "PidMode": if container.host_pid { "host" } else { "" },
            "ReadonlyRootfs": container.read_only,
            "IpcMode": engine.host_ipc.then_some("host"),
            "UTSMode": engine.host_uts.then_some("host"),
            "UsernsMode": engine.userns,
            "CgroupnsMode": engine.cgroupns,
            "Init": container.init,
            "Runtime": engine.runtime,
            "GroupAdd": engine.group_add,
            "SecurityOpt": security.collect::<Reply<Vec<_>>>()?,
            "StorageOpt": engine.storage_opt,
        });
        merge(&mut config, self.mounts(task_dir)?);
        merge(&mut config, self.devices());
        Ok(config)
    }

    fn limits(&self) -> Value {
        let (limits, engine) = (self.launch.limits, &self.container.engine);
        let period = engine.cpu_period_micros.map_or(CPU_PERIOD_MICROS, u64::from);
        let ulimits = (self.container.ulimits.iter())
            .map(|(name, limit)| json!({"Name": name, "Soft": limit.soft, "Hard": limit.hard}));
        json!({
            "Memory": limits.memory_bytes,
            // Memory and swap together.
            "MemorySwap": limits.memory_bytes.map(|it| it + engine.swap_bytes.unwrap_or(0)),
            "MemorySwappiness": engine.swappiness,
            "MemoryReservation": engine.memory_reservation_bytes,
            "CpuShares": self.launch.cpu_shares(),
            "OomScoreAdj": engine.oom_score_adj.unwrap_or(self.launch.oom_score_adj.into()),
            "CpuPeriod": limits.cpu_millis.map(|_| period),
            "CpuQuota": limits.cpu_millis.map(|millis| (millis * period / 1000).max(LEAST_QUOTA_MICROS)),
            "CpusetCpus": orch_reconciler::run::core_list(&self.launch.cores),
            "PidsLimit": limits.pids,
            "Ulimits": ulimits.collect::<Value>(),
        })
    }

    /// A granted device is passed in if its ID is its path, or if it is a GPU of NVIDIA's.
    fn devices(&self) -> Value {
        let device = |source: &str, target: &str, permissions: &str| json!({"PathOnHost": source, "PathInContainer": target, "CgroupPermissions": permissions});
        let asked = self.container.host_devices.iter();
        let asked = asked.map(|it| device(&it.source, &it.target, &it.permissions));
        let (paths, others): (Vec<_>, Vec<_>) =
            self.placed.grants.iter().partition(|grant| grant.id.starts_with("/dev/"));
        let granted = paths.iter().map(|grant| device(&grant.id, &grant.id, "rw"));
        let gpus = others.iter().filter(|grant| {
            grant.kind.ends_with("gpu") || orch_reconciler::gpus::is_gpu(&grant.kind)
        });
        let gpus: Vec<_> = gpus.map(|grant| &grant.id).collect();
        let requests = (!gpus.is_empty() && Path::new("/dev/nvidiactl").exists())
            .then(|| json!([{"Driver": "nvidia", "DeviceIDs": gpus, "Capabilities": [["gpu"]]}]));
        json!({"Devices": asked.chain(granted).collect::<Value>(), "DeviceRequests": requests})
    }
}

/// The engine wants a seccomp profile itself, where its command line takes the file's path.
fn security_option(option: &str) -> Reply<String> {
    match option.split_once(['=', ':']) {
        Some(("seccomp", path))
            if !["unconfined", "builtin"].contains(&path) && !path.starts_with('{') =>
        {
            let profile = fs::read_to_string(path).map(|text| format!("seccomp={text}"));
            profile.map_err(|error| EngineError::refused(format!("cannot read {path}: {error}")))
        }
        _ => Ok(option.into()),
    }
}

/// The settings of the container that owns a network.
pub(super) fn name_resolution(placed: &ContainerLaunch) -> Value {
    let network = &placed.network;
    let own_name = (network.mode != NetworkMode::Host)
        .then(|| instance_name(&placed.job.name, &placed.group, placed.index));
    let hosts = network.extra_hosts.iter().map(|(name, address)| format!("{name}:{address}"));
    json!({
        "Hostname": network.hostname.clone().or(own_name),
        "HostConfig": {
            "Dns": network.dns,
            "DnsSearch": network.dns_search,
            "DnsOptions": network.dns_options,
            "ExtraHosts": hosts.collect::<Value>(),
        },
    })
}

/// Objects are joined field by field. Anything else is replaced.
pub(super) fn merge(into: &mut Value, more: Value) {
    match (into, more) {
        (Value::Object(into), Value::Object(more)) => {
            for (name, value) in more {
                merge(into.entry(name).or_insert(Value::Null), value);
            }
        }
        (into, more) => *into = more,
    }
}
