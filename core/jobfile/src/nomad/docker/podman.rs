//! What the podman driver spells in its own way.

use orch_core::spec::{Container, HostDevice, PullPolicy};
use serde_json::Value;

use super::between_colons;
use crate::{
    nomad::{
        hcl::value::{expected, text, texts},
        owners::Task,
        section::{Section, whole},
    },
    problem::quoted,
};

/// One word may stand for the list.
pub(super) fn entrypoint(config: &mut Section, task: &Task) -> Vec<String> {
    let read = |it: &Value| if it.is_string() { text(it).map(|it| vec![it]) } else { texts(it) };
    let written = config.get("entrypoint", read).unwrap_or_default();
    written.iter().map(|it| task.scope.translate(config, it)).collect()
}

pub(super) fn read(config: &mut Section, task: &mut Task, container: &mut Container) {
    let (scope, spec) = (&task.scope, &mut task.spec);
    spec.workdir = scope.text(config, "working_dir").or(spec.workdir.take());
    container.shm_bytes = config.get("shm_size", size);
    container.host_devices = scope.texts(config, "devices").iter().map(|it| device(it)).collect();
    for line in scope.texts(config, "tmpfs") {
        tmpfs(config, &line, container);
    }
    let engine = &mut container.engine;
    engine.userns = scope.text(config, "userns").or(engine.userns.take());
    let profile = scope.text(config, "apparmor_profile").map(|it| format!("apparmor={it}"));
    let labels = scope.texts(config, "selinux_opts").into_iter().map(|it| format!("label={it}"));
    engine.security_opt.extend(profile.into_iter().chain(labels));
    engine.memory_reservation_bytes = config.get("memory_reservation", size);
    engine.swappiness = config.get("memory_swappiness", whole).filter(|it| *it > 0);
    // It counts memory and swap together.
    if let Some((both, limit)) = config.get("memory_swap", size).zip(spec.limits.memory_bytes) {
        if both < limit {
            config.fault("memory_swap", "`memory_swap` cannot be less than the task's memory");
        }
        engine.swap_bytes = both.checked_sub(limit).filter(|it| *it > 0);
    }
    match ["os", "arch", "variant"].map(|field| scope.text(config, field)) {
        [os, Some(arch), variant] => {
            let parts = [os.unwrap_or("linux".into()), arch].into_iter().chain(variant);
            engine.platform = Some(Vec::from_iter(parts).join("/"));
            container.pull = PullPolicy::Always;
        }
        [os, None, None] if os.as_ref().is_none_or(|it| it == "linux") => {}
        _ => config.refuse("os", "an `os` or a `variant` without `arch`", "give the `arch` too"),
    }
    if config.text("socket").is_some_and(|it| it != "default") {
        config.refuse("socket", "a second engine on a host", "run an agent for each engine");
    }
    if ["oci-archive:", "docker-archive:"].iter().any(|it| container.image.starts_with(it)) {
        let instead = "fetch the archive as an `artifact`, and name it in `load`";
        config.refuse("image", "an archive as `image`", instead);
    }
    config.unsupported(&["init_path"], "set init_path in the hosts' containers.conf");
}

/// Such as `256m`.
fn size(value: &Value) -> Result<u64, String> {
    let written = text(value)?.to_lowercase();
    let digits = written.trim_end_matches(['b', 'k', 'm', 'g']);
    let power =
        ["b", "k", "m", "g"].iter().position(|unit| written[digits.len()..].starts_with(unit));
    let bytes =
        digits.parse::<u64>().ok().and_then(|it| it.checked_mul(1 << (10 * power.unwrap_or(0))));
    bytes.ok_or_else(|| expected("a size such as \"256m\"", value))
}

/// `SOURCE[:TARGET][:PERMISSIONS]`.
fn device(written: &str) -> HostDevice {
    let parts = between_colons(written);
    let (paths, words): (Vec<&str>, Vec<&str>) =
        parts[1..].iter().partition(|it| it.starts_with(['/', '$']));
    HostDevice {
        source: parts[0].into(),
        target: paths.first().copied().unwrap_or(parts[0]).into(),
        permissions: words.first().copied().unwrap_or("rwm").into(),
    }
}

/// `PATH[:OPTIONS]`. Unlike Docker's, Podman's tmpfs lets programs run.
fn tmpfs(config: &Section, line: &str, container: &mut Container) {
    let (path, words) = line.split_once(':').unwrap_or((line, ""));
    let (mut bytes, mut kept) = (0, Vec::new());
    for word in words.split(',').filter(|it| !["", "nosuid", "nodev", "rprivate"].contains(it)) {
        match word.strip_prefix("size=").map(|it| size(&it.into())) {
            Some(Ok(size)) => bytes = size,
            Some(Err(_)) => {
                config.fault("tmpfs", format!("{} is not a size such as 64m", quoted(word)))
            }
            None => kept.push(word),
        }
    }
    kept.extend((!kept.iter().any(|it| it.ends_with("exec"))).then_some("exec"));
    container.tmpfs.insert(path.into(), bytes);
    container.engine.tmpfs_options.insert(path.into(), kept.join(","));
}
