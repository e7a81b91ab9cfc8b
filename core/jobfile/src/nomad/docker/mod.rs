//! The `config` of the docker and podman drivers.

pub(super) mod mounts;
pub(super) mod networks;
mod podman;

use orch_core::{
    Name,
    spec::{Container, EngineOptions, HostDevice, Logging, PullPolicy, RegistryLogin, Ulimit},
};
use serde_json::Value;

use super::{
    files,
    hcl::value::{expected, flag, text},
    owners::{Group, Task},
    section::{Section, duration, whole, word},
};

const USUAL_CPU_PERIOD_MICROS: u32 = 100_000;
/// These keep the output on the host, as orch does.
const LOCAL_LOGGING: [&str; 4] = ["json-file", "local", "nomad", "none"];

pub(super) fn read(mut config: Section, task: &mut Task, group: &mut Group) {
    config.becomes(&group.path, &["tasks", &task.name]);
    let is_podman = task.scope.driver == "podman";
    let program = config.text("command");
    let entrypoint = match is_podman {
        true => podman::entrypoint(&mut config, task),
        false => task.scope.texts(&mut config, "entrypoint"),
    };
    task.read_command(&mut config, &entrypoint, program);
    let scope = &task.scope;
    let image =
        config.require("image", text).map(|it| scope.translate(&config, &it)).unwrap_or_default();
    let image = image.trim_start_matches("docker://").trim_start_matches("https://");
    let last_part = image.rsplit('/').next().unwrap_or_default();
    let is_latest = last_part.ends_with(":latest") || !last_part.contains([':', '$']);
    let pulls = config.flag("force_pull") || (is_latest && !is_podman);
    let mut container = Container {
        entrypoint: Some(entrypoint).filter(|it| !it.is_empty()),
        pull: if pulls { PullPolicy::Always } else { PullPolicy::Missing },
        pull_timeout_ms: config.get("image_pull_timeout", duration),
        login: config.section("auth").and_then(|auth| login(auth, task, group)),
        labels: scope.map(&mut config, "labels"),
        sysctls: scope.map(&mut config, "sysctl"),
        cap_add: capabilities(&mut config, "cap_add"),
        cap_drop: capabilities(&mut config, "cap_drop"),
        privileged: config.flag("privileged"),
        host_pid: is_hosts(&mut config, "pid_mode", &[]),
        read_only: config.flag("readonly_rootfs"),
        init: config.flag("init"),
        engine: Box::new(engine_options(&mut config, task)),
        ..Container::of(image)
    };
    for (name, limit) in config.map("ulimit", ulimit) {
        let name = Name::new(&name).map_err(|why| config.fault("ulimit", why));
        container.ulimits.extend(name.map(|name| (name, limit)));
    }
    mounts::read(&mut config, task, &mut container);
    networks::read(&mut config, task, &mut group.network);
    let spec = &mut task.spec;
    spec.workdir = task.scope.text(&mut config, "work_dir");
    spec.limits.pids = config.get("pids_limit", whole::<i32>).and_then(|it| it.try_into().ok());
    spec.limits.pids.take_if(|it| *it == 0);
    spec.limits.cpu_millis =
        config.flag("cpu_hard_limit").then_some(spec.resources.cpu_millis.max(10));
    container.engine.cpu_period_micros = (config.positive("cpu_cfs_period"))
        .filter(|it| spec.limits.cpu_millis.is_some() && *it != USUAL_CPU_PERIOD_MICROS);
    let hard_limit = config.positive("memory_hard_limit").map(|mib| u64::from(mib) << 20);
    spec.limits.memory_bytes = spec.limits.memory_bytes.map(|it| it.max(hard_limit.unwrap_or(0)));
    if is_podman {
        podman::read(&mut config, task, &mut container);
    } else {
        of_docker_alone(&mut config, task, &mut container);
    }
    task.spec.container = Some(Box::new(container));
    task.spec.files.nomad_folders = true;
    config.without_effect(&["cpuset_cpus"], "Nomad ignores it too");
    config.without_effect(&["healthchecks"], "an image's own checks are never run");
    config.without_effect(&["auth_soft_fail"], "without a login, a pull is tried all the same");
    config.without_effect(&["container_exists_attempts"], "it tunes Nomad's own driver");
}

fn of_docker_alone(config: &mut Section, task: &Task, container: &mut Container) {
    container.shm_bytes = config.get("shm_size", whole).filter(|bytes| *bytes > 0);
    let devices = config.sections("devices").into_iter();
    container.host_devices = devices.filter_map(|it| device(it, task)).collect();
    // Nomad gives all of Docker's usual capabilities but this one.
    let mut named = container.cap_add.iter().chain(&container.cap_drop);
    if !container.privileged && !named.any(|it| it == "NET_RAW" || it == "ALL") {
        container.cap_drop.push("NET_RAW".into());
    }
    config.unsupported(&["isolation"], "it is for Windows; leave it out");
    config.unsupported(&["advertise_ipv6_address"], "give the service an `address`");
}

fn engine_options(config: &mut Section, task: &Task) -> EngineOptions {
    let scope = &task.scope;
    let load = scope.text(config, "load");
    EngineOptions {
        load: load.map(|path| files::place(&format!("local/{path}"))),
        runtime: scope.text(config, "runtime"),
        group_add: scope.texts(config, "group_add"),
        security_opt: scope.texts(config, "security_opt"),
        storage_opt: scope.map(config, "storage_opt"),
        host_ipc: is_hosts(config, "ipc_mode", &["private", "shareable"]),
        host_uts: is_hosts(config, "uts_mode", &[]),
        userns: is_hosts(config, "userns_mode", &[]).then(|| "host".into()),
        cgroupns: config
            .get("cgroupns", |it| if it == "" { Ok(None) } else { word(it).map(Some) })
            .flatten(),
        oom_score_adj: config.get("oom_score_adj", whole).filter(|it| *it != 0),
        tty: config.flag("tty"),
        interactive: config.flag("interactive"),
        logging: config.section("logging").and_then(|it| logging(it, task)),
        ..EngineOptions::default()
    }
}

/// Whether the container has this namespace of the host's. `private` are words for one of its own.
fn is_hosts(config: &mut Section, field: &'static str, private: &[&str]) -> bool {
    let Some(mode) = config.text(field) else { return false };
    if mode != "host" && !private.contains(&mode.as_str()) {
        let what = format!("`{field} = {mode:?}`");
        config.refuse(field, &what, "use `host`, or run the programs in one container");
    }
    mode == "host"
}

fn logging(mut section: Section, task: &Task) -> Option<Logging> {
    let [kind, driver] = ["type", "driver"].map(|field| task.scope.text(&mut section, field));
    let [of_docker, of_podman] = ["config", "options"].map(|it| task.scope.map(&mut section, it));
    let driver = kind.or(driver).filter(|it| !LOCAL_LOGGING.contains(&it.as_str()));
    if driver.is_none() {
        section.warn("", "`logging` has no effect: output goes to `orch logs`");
    }
    Some(Logging { driver: driver?, options: of_docker.into_iter().chain(of_podman).collect() })
}

fn login(mut auth: Section, task: &Task, group: &Group) -> Option<RegistryLogin> {
    auth.without_effect(&["email", "server_address"], "the login goes to the image's registry");
    if task.scope.driver == "podman" && auth.get("tls_verify", flag) == Some(false) {
        let instead = "list the registry as insecure in the settings of the hosts' engines";
        auth.refuse("tls_verify", "`tls_verify = false`", instead);
    }
    let [username, password] = ["username", "password"].map(|it| task.scope.text(&mut auth, it));
    if username.is_none() && password.is_none() {
        return None;
    }
    let password =
        task.keep_secret(&auth, group, "registry-password", password.unwrap_or_default());
    Some(RegistryLogin { username: username.unwrap_or_default(), password })
}

fn capabilities(config: &mut Section, field: &'static str) -> Vec<String> {
    let written = config.texts(field);
    written.iter().map(|it| it.to_uppercase().trim_start_matches("CAP_").into()).collect()
}

fn device(mut section: Section, task: &Task) -> Option<HostDevice> {
    let source = section.require("host_path", text).map(|it| task.scope.translate(&section, &it));
    let target = task.scope.text(&mut section, "container_path").or(source.clone());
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

/// Splits at each colon that is not part of a variable.
fn between_colons(text: &str) -> Vec<&str> {
    let mut depth = 0_u32;
    let parts = text.split(|letter| {
        match letter {
            '{' => depth += 1,
            '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        letter == ':' && depth == 0
    });
    parts.collect()
}
