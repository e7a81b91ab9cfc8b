//! The docker driver's `config`.

use orch_core::{
    Name,
    spec::{Container, ContainerMount, HostDevice, NetworkMode, PullPolicy, RegistryLogin, Ulimit},
};
use serde_json::Value;

use super::{
    files,
    hcl::value::{expected, text},
    owners::{Group, Task},
    section::{Section, duration, whole},
};
use crate::problem::quoted;

const UNSUPPORTED: [&str; 16] = [
    "advertise_ipv6_address",
    "cgroupns",
    "cpuset_cpus",
    "group_add",
    "ipc_mode",
    "ipv4_address",
    "ipv6_address",
    "isolation",
    "load",
    "mac_address",
    "oom_score_adj",
    "runtime",
    "security_opt",
    "storage_opt",
    "userns_mode",
    "uts_mode",
];
const INSTEAD_OF_VOLUMES: &str = "use a host volume, or a path on the host";

pub(super) fn read(mut config: Section, task: &mut Task, group: &mut Group) {
    config.becomes(&group.path, &["tasks", &task.name]);
    let program = config.text("command");
    let entrypoint = task.scope.texts(&mut config, "entrypoint");
    task.read_command(&mut config, &entrypoint, program);
    let scope = &task.scope;
    let image =
        config.require("image", text).map(|it| scope.translate(&config, &it)).unwrap_or_default();
    let image = image.trim_start_matches("docker://").trim_start_matches("https://");
    let last_part = image.rsplit('/').next().unwrap_or_default();
    let is_latest = last_part.ends_with(":latest") || !last_part.contains([':', '$']);
    let pulls = config.flag("force_pull") || is_latest;
    let mut container = Container {
        entrypoint: Some(entrypoint).filter(|it| !it.is_empty()),
        pull: if pulls { PullPolicy::Always } else { PullPolicy::Missing },
        pull_timeout_ms: config.get("image_pull_timeout", duration),
        login: config.section("auth").and_then(|auth| login(auth, task, group)),
        labels: scope.map(&mut config, "labels"),
        shm_bytes: config.get("shm_size", whole).filter(|bytes| *bytes > 0),
        sysctls: config.map("sysctl", text),
        cap_add: capabilities(&mut config, "cap_add"),
        cap_drop: capabilities(&mut config, "cap_drop"),
        privileged: config.flag("privileged"),
        host_devices: config.sections("devices").into_iter().filter_map(device).collect(),
        host_pid: config.choice("pid_mode", &["", "host"]) == "host",
        read_only: config.flag("readonly_rootfs"),
        init: config.flag("init"),
        ..Container::of(image)
    };
    for (name, limit) in config.map("ulimit", ulimit) {
        let name = Name::new(&name).map_err(|why| config.fault("ulimit", why));
        container.ulimits.extend(name.map(|name| (name, limit)));
    }
    mounts(&mut config, task, &mut container);
    network(&mut config, task, group);
    let spec = &mut task.spec;
    spec.workdir = task.scope.text(&mut config, "work_dir");
    spec.limits.pids = config.positive("pids_limit");
    spec.limits.cpu_millis =
        config.flag("cpu_hard_limit").then_some(spec.resources.cpu_millis.max(10));
    let hard_limit = config.positive("memory_hard_limit").map(|mib| u64::from(mib) << 20);
    spec.limits.memory_bytes = spec.limits.memory_bytes.max(hard_limit);
    spec.container = Some(Box::new(container));
    spec.files.nomad_folders = true;
    config.unsupported(&UNSUPPORTED, "leave it out, or start the container from a raw_exec task");
    config.unsupported(&["volume_driver"], INSTEAD_OF_VOLUMES);
    config.without_effect(&["logging"], "output goes to `orch logs`");
    config.without_effect(&["interactive", "tty"], "`orch exec` gives a terminal");
    config.without_effect(&["healthchecks"], "an image's own checks are never run");
    let tuning = ["auth_soft_fail", "container_exists_attempts", "cpu_cfs_period"];
    config.without_effect(&tuning, "it tunes Nomad's own driver");
}

fn login(mut auth: Section, task: &Task, group: &Group) -> Option<RegistryLogin> {
    auth.without_effect(&["email", "server_address"], "the login goes to the image's registry");
    let [username, password] = ["username", "password"].map(|it| task.scope.text(&mut auth, it));
    if username.is_none() && password.is_none() {
        return None;
    }
    let password =
        task.keep_secret(&auth, group, "registry-password", password.unwrap_or_default());
    Some(RegistryLogin { username: username.unwrap_or_default(), password })
}

fn capabilities(config: &mut Section, field: &'static str) -> Vec<String> {
    config
        .texts(field)
        .iter()
        .map(|it| it.to_uppercase().trim_start_matches("CAP_").into())
        .collect()
}

fn device(mut section: Section) -> Option<HostDevice> {
    let source = section.require("host_path", text);
    let target = section.text("container_path").or(source.clone());
    let permissions = section.text("cgroup_permissions").unwrap_or("rwm".into());
    Some(HostDevice { source: source?, target: target?, permissions })
}

fn ulimit(value: &Value) -> Result<Ulimit, String> {
    let written = text(value)?;
    let (soft, hard) = written.split_once(':').unwrap_or((&written, &written));
    let both = soft.parse().ok().zip(hard.parse().ok());
    both.map(|(soft, hard)| Ulimit { soft, hard })
        .ok_or_else(|| expected("SOFT or SOFT:HARD", value))
}

fn mounts(config: &mut Section, task: &Task, container: &mut Container) {
    let bind = |source: &str, target: &str, read_only| {
        let source = if source.starts_with('/') { source.into() } else { files::place(source) };
        let source = if source.is_empty() { ".".into() } else { source };
        ContainerMount { source, target: target.into(), read_only, ..Default::default() }
    };
    for volume in task.scope.texts(config, "volumes") {
        match volume.split(':').collect::<Vec<_>>()[..] {
            [source, target] | [source, target, "rw"] => {
                container.mounts.push(bind(source, target, false))
            }
            [source, target, "ro"] => container.mounts.push(bind(source, target, true)),
            [source, target, options] => {
                let what = format!("the mount option {}", quoted(options));
                config.refuse("volumes", &what, "write `ro` or `rw` alone");
                container.mounts.push(bind(
                    source,
                    target,
                    options.split(',').any(|it| it == "ro"),
                ));
            }
            _ => config.fault("volumes", format!("{} is not SOURCE:TARGET", quoted(&volume))),
        }
    }
    for mut mount in config.sections("mount").into_iter().chain(config.sections("mounts")) {
        let kind = mount.choice("type", &["volume", "bind", "tmpfs"]);
        let target = mount.require("target", text).map(|it| task.scope.translate(&mount, &it));
        let (target, read_only) = (target.unwrap_or_default(), mount.flag("readonly"));
        if kind == "bind" {
            let source = mount
                .require("source", text)
                .map(|it| task.scope.translate(&mount, &it))
                .unwrap_or_default();
            container.mounts.push(bind(&source, &target, read_only));
            if let Some(mut options) = mount.section("bind_options") {
                files::private_only(&mut options, "propagation");
            }
        } else if kind == "tmpfs" {
            let size = mount.section("tmpfs_options").and_then(|mut options| {
                options.without_effect(&["mode"], "a tmpfs has the mode 1777");
                options.get("size", whole)
            });
            container.tmpfs.insert(target, size.unwrap_or(0));
        } else {
            mount.refuse("type", "a Docker volume", INSTEAD_OF_VOLUMES);
            mount.abandon();
        }
    }
}

fn network(config: &mut Section, task: &Task, group: &mut Group) {
    let (network, scope) = (&mut group.network, &task.scope);
    network.modes.push(match config.text("network_mode").as_deref() {
        None | Some("bridge" | "default") => NetworkMode::Bridge,
        Some("host") => NetworkMode::Host,
        Some("none") => NetworkMode::None,
        Some(_) => {
            let instead = "use `bridge` or `host`, and find other jobs as services";
            config.refuse("network_mode", "a Docker network of your own", instead);
            NetworkMode::Bridge
        }
    });
    for label in config.texts("ports") {
        network.published.extend(network.find(config, "ports", &label, Some(&task.name)));
    }
    for (label, inside) in config.map("port_map", whole) {
        let label = network.find(config, "port_map", &label, Some(&task.name));
        network.settings.port_maps.extend(label.map(|label| (label, inside)));
    }
    let settings = &mut network.settings;
    settings.hostname = scope.text(config, "hostname").or(settings.hostname.take());
    let lists = [
        ("network_aliases", &mut settings.aliases),
        ("dns_servers", &mut settings.dns),
        ("dns_search_domains", &mut settings.dns_search),
        ("dns_options", &mut settings.dns_options),
    ];
    for (field, shared) in lists {
        let new: Vec<_> =
            scope.texts(config, field).into_iter().filter(|it| !shared.contains(it)).collect();
        shared.extend(new);
    }
    for line in scope.texts(config, "extra_hosts") {
        match line.split_once(':') {
            Some((name, address)) => drop(settings.extra_hosts.insert(name.into(), address.into())),
            None => config.fault("extra_hosts", format!("{} is not NAME:ADDRESS", quoted(&line))),
        }
    }
}
