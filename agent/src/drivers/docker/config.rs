//! A launch, in the words of the engine's `POST /containers/create`.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use orch_core::{
    spec::{Container, ContainerMount, NetworkMode},
    state::instance_addresses::instance_name,
};
use orch_reconciler::run::{
    ContainerLaunch, INSTANCE_DIR_INSIDE, LINKED_FILES, Launch, Mount, SECRETS_DIR_INSIDE,
    TASK_DIR_INSIDE,
};
use serde_json::{Value, json};

use super::engine::{EngineError, Reply};
use crate::supervisor::numbers_of;

const CPU_PERIOD_MICROS: u64 = 100_000;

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
        let host_network = (placed.network.mode == NetworkMode::Host).then_some("network");
        match container.privileges().chain(host_network).find(|_| launch.unprivileged) {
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
            "StopSignal": launch.stop_signal,
            "Healthcheck": {"Test": ["NONE"]},
            "HostConfig": self.host_config(task_dir)?,
        });
        merge(&mut body, json!({"Labels": labels, "HostConfig": self.limits()}));
        let mode = pause_container
            .map_or("host".into(), |pause_container| format!("container:{pause_container}"));
        body["HostConfig"]["NetworkMode"] = mode.into();
        if pause_container.is_none() {
            merge(&mut body, name_resolution(placed));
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
        let container = self.container;
        let mounts = self.mounts(task_dir)?.into_iter().map(
            |Mount { source, target, read_only, .. }| {
                let [source, target] = [source, target].map(|it| it.to_string_lossy().into_owned());
                json!({"Type": "bind", "Source": source, "Target": target, "ReadOnly": read_only})
            },
        );
        let tmpfs = container.tmpfs.iter().map(|(path, bytes)| {
            json!({"Type": "tmpfs", "Target": path, "TmpfsOptions": {"SizeBytes": bytes, "Mode": 0o1777}})
        });
        let mut config = json!({
            "Mounts": mounts.chain(tmpfs).collect::<Value>(),
            "ShmSize": container.shm_bytes,
            "Sysctls": container.sysctls,
            "CapAdd": container.cap_add,
            "CapDrop": container.cap_drop,
            "Privileged": container.privileged,
            "PidMode": if container.host_pid { "host" } else { "" },
            "ReadonlyRootfs": container.read_only,
            "Init": container.init,
            "LogConfig": super::backlog::log_config(),
        });
        merge(&mut config, self.devices());
        Ok(config)
    }

    fn limits(&self) -> Value {
        let limits = self.launch.limits;
        let ulimits = (self.container.ulimits.iter())
            .map(|(name, limit)| json!({"Name": name, "Soft": limit.soft, "Hard": limit.hard}));
        json!({
            "Memory": limits.memory_bytes,
            // Memory and swap together.
            "MemorySwap": limits.memory_bytes,
            "CpuShares": self.launch.cpu_shares(),
            "OomScoreAdj": self.launch.oom_score_adj,
            "CpuPeriod": limits.cpu_millis.map(|_| CPU_PERIOD_MICROS),
            "CpuQuota": limits.cpu_millis.map(|millis| millis * CPU_PERIOD_MICROS / 1000),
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
        let gpus = others.iter().filter(|grant| grant.kind.ends_with("gpu"));
        let gpus: Vec<_> = gpus.map(|grant| &grant.id).collect();
        let requests = (!gpus.is_empty() && Path::new("/dev/nvidiactl").exists())
            .then(|| json!([{"Driver": "nvidia", "DeviceIDs": gpus, "Capabilities": [["gpu"]]}]));
        json!({"Devices": asked.chain(granted).collect::<Value>(), "DeviceRequests": requests})
    }

    fn mounts(&self, task_dir: &Path) -> Reply<Vec<Mount>> {
        let mut given = self.launch.mounts.clone();
        if !given.iter().any(|mount| mount.target == Path::new(TASK_DIR_INSIDE)) {
            given.push(Mount::new(task_dir, TASK_DIR_INSIDE, false));
        }
        let whole =
            self.placed.task.files.local_folder.then(|| Mount::new(task_dir, task_dir, false));
        let asked =
            self.container.mounts.iter().map(|mount| resolve(mount, &given, whole.as_ref()));
        let asked = asked.collect::<Reply<Vec<_>>>()?;
        Ok([given, asked].concat())
    }
}

/// A source in /local, /secrets or /alloc means the folder of the host that appears there. `whole`
/// is the task's folder at its own path, if /local is only a part of it.
fn resolve(mount: &ContainerMount, given: &[Mount], whole: Option<&Mount>) -> Reply<Mount> {
    let (target, read_only) = (PathBuf::from(&mount.target), mount.read_only);
    let task_dir = whole.map_or(Path::new(TASK_DIR_INSIDE), |it| it.target.as_path());
    let is_local = whole.is_some() && Path::new(&mount.source).starts_with(TASK_DIR_INSIDE);
    let source = task_dir.join(&mount.source[usize::from(is_local)..]);
    let own = [TASK_DIR_INSIDE, SECRETS_DIR_INSIDE, INSTANCE_DIR_INSIDE];
    let own = given.iter().filter(|it| own.iter().any(|path| it.target == Path::new(path)));
    let mut own = whole.into_iter().chain(own);
    let Some((folder, rest)) = own.find_map(|it| Some((it, source.strip_prefix(&it.target).ok()?)))
    else {
        return Ok(Mount::new(source, target, read_only));
    };
    let refused = |cause| EngineError::refused(format!("cannot mount {}: {cause}", mount.source));
    let real = |path: &Path| path.canonicalize().map_err(|error| refused(error.to_string()));
    let top = real(&folder.source)?;
    let linked = Path::new(SECRETS_DIR_INSIDE).join(LINKED_FILES).join(rest);
    if folder.target == task_dir && fs::read_link(top.join(rest)).is_ok_and(|it| it == linked) {
        let source = linked.to_string_lossy().into_owned();
        return resolve(&ContainerMount { source, ..mount.clone() }, given, whole);
    }
    let mut source = top.clone();
    for step in rest {
        source.push(step);
        // The instance's tasks share what is made here, whichever users they run as.
        if folder.target == Path::new(INSTANCE_DIR_INSIDE) && fs::create_dir(&source).is_ok() {
            let opened = fs::set_permissions(&source, Permissions::from_mode(0o777));
            opened.map_err(|error| refused(error.to_string()))?;
        }
        source = real(&source)?;
        if !source.starts_with(&top) {
            return Err(refused("it leads out of the task's folders".into()));
        }
    }
    Ok(Mount::new(source, target, read_only || folder.read_only))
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
