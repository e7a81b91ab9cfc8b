//! The `task` block, and the drivers that run processes.

use orch_core::{
    Name, Resources,
    spec::{HostRules, Signal, TaskRole, TaskSpec, nomad_host::MHZ_PER_CORE},
};

use super::{
    docker, files,
    foreign::{INSTEAD_OF_SECRET, no_consul},
    hcl::value::text,
    network::GroupNetwork,
    owners::{Group, Task},
    placement, policies,
    runtime::Scope,
    section::{Section, duration, signal, whole, word},
    services, vault,
};
use crate::problem::quoted;

const DEFAULT_MHZ: u32 = 100;
const DEFAULT_MEMORY_MIB: u32 = 300;

/// A task that has only its resources, and the variables that tell of them.
pub(super) fn resources(
    owner: &mut Section,
    task: &Name,
    network: &mut GroupNetwork,
    rules: &mut HostRules,
    scope: &Scope,
) -> TaskSpec {
    let mut spec = TaskSpec::native(Vec::new());
    let (mut mhz, mut cores, mut memory, mut most) = (None, None, None, None);
    if let Some(mut section) = owner.section("resources") {
        (mhz, cores) = (section.positive("cpu"), section.positive("cores"));
        (memory, most) = (section.positive("memory"), section.get("memory_max", whole::<i32>));
        network.read(&mut section, Some(task), scope);
        for device in section.sections("device") {
            super::devices::read(device, &mut spec, rules);
        }
        section.without_effect(&["disk", "iops"], "Nomad ignores it too");
        section.without_effect(&["secrets"], "the secrets folder has no size of its own");
        if let Some(mut numa) = section.section("numa") {
            if numa.choice("affinity", &["none", "prefer", "require"]) == "require" {
                numa.refuse("affinity", "requiring one NUMA node", "write \"prefer\"");
            }
            numa.without_effect(&["devices"], "pinned cores are near the task's GPUs in any case");
        }
    }
    spec.limits.pins_cores = cores.is_some();
    let from_mhz = (u64::from(mhz.unwrap_or(DEFAULT_MHZ)) * 1000).div_ceil(MHZ_PER_CORE);
    spec.resources = Resources {
        cpu_millis: cores.map_or(from_mhz, |cores| u64::from(cores) * 1000),
        memory_bytes: u64::from(memory.unwrap_or(DEFAULT_MEMORY_MIB)) << 20,
        disk_bytes: 0,
    };
    spec.limits.memory_bytes = match most.unwrap_or(0) {
        0 => Some(spec.resources.memory_bytes),
        most => u64::try_from(most).ok().map(|most| most << 20),
    };
    let mhz = cores.map_or(mhz.unwrap_or(DEFAULT_MHZ).into(), |it| u64::from(it) * MHZ_PER_CORE);
    let limits = [
        ("NOMAD_CPU_CORES", cores.map(|_| "${env.ORCH_CORES}".into())),
        ("NOMAD_CPU_LIMIT", Some(mhz.to_string())),
        ("NOMAD_MEMORY_LIMIT", Some((spec.resources.memory_bytes >> 20).to_string())),
        ("NOMAD_MEMORY_MAX_LIMIT", most.filter(|it| *it != 0).map(|it| it.to_string())),
    ];
    spec.env.extend(limits.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
    spec
}

pub(super) fn add(mut section: Section, name: &Name, spec: TaskSpec, group: &mut Group) {
    let meta = section.map("meta", text);
    let driver = section.require("driver", text).unwrap_or_default();
    let scope = Scope::of_task(&driver, spec.env.clone());
    let scope = group.scope_from(scope, &section, Some(name), &meta);
    let mut task = Task { name: name.clone(), spec, scope };
    task.spec.files.local_folder = true;
    let is_container = matches!(driver.as_str(), "docker" | "podman");
    vault::read(&mut section, &mut task, group);
    task.read_env(&mut section);
    files::read(&mut section, &mut task, group, is_container);
    task.spec.user = section.text("user");
    task.spec.stop_signal = if is_container { Signal::Term } else { Signal::Int };
    task.read_life(&mut section, group);
    placement::add(&mut section, &mut group.spec.rules, false);
    section.unsupported(&["secret"], INSTEAD_OF_SECRET);
    task.spec.files.csi_plugin = super::volumes::csi_plugin(&mut section);
    section.unsupported(&["scaling", "schedule"], "use `orch job scale`, `suspend` and `resume`");
    section.without_effect(&["action"], "run the command with `orch exec`");
    section.without_effect(&["kind"], "it is for Consul Connect");
    no_consul(&mut section);
    let config = section.section("config");
    match (driver.as_str(), config) {
        ("docker" | "podman", Some(config)) => docker::read(config, &mut task, group),
        ("exec" | "raw_exec", Some(config)) => task.read_process(config, driver == "exec"),
        ("docker" | "podman" | "exec" | "raw_exec", None) => {
            section.fault("", "this `task` block needs `config`");
        }
        (_, config) => {
            config.into_iter().for_each(Section::abandon);
            if !driver.is_empty() || section.had("driver") {
                let instead = "start the program with the exec, raw_exec or docker driver";
                section.refuse("driver", &format!("the driver {}", quoted(&driver)), instead);
            }
            return section.sections("service").into_iter().for_each(Section::abandon);
        }
    }
    if let Some(container) = &mut task.spec.container {
        container.ignores_image_signal =
            section.had("kill_signal") && task.spec.stop_signal == Signal::Term;
    }
    task.spec.env = task.scope.env.clone();
    vault::refuse_task_api(&section, &task.spec);
    task.scope.is_for_services = true;
    let templates = task.spec.files.templates.iter().map(|it| &it.text);
    let mut texts = task.spec.command.iter().chain(task.spec.env.values()).chain(templates);
    let ways =
        ["alloc/logs", "${instance.dir}/logs", "NOMAD_ALLOC_DIR/logs", "NOMAD_ALLOC_DIR\" }}/logs"];
    if texts.any(|text| ways.iter().any(|way| text.contains(way))) {
        section.warn(
            "",
            "a file in alloc/logs ends at exactly `max_file_size`, so a line can span two",
        );
    }
    if group.spec.tasks.insert(name.clone(), task.spec).is_some() {
        section.fault("", format!("the group has two tasks named {name}"));
    }
    services::add(&mut section, Some(name), &task.scope, group);
    group.scopes.insert(name.clone(), task.scope);
}

impl Task {
    fn read_env(&mut self, section: &mut Section) {
        let own = self.scope.map(section, "env");
        self.scope.env.extend(own);
    }

    fn read_life(&mut self, section: &mut Section, group: &Group) {
        let spec = &mut self.spec;
        spec.restart = Some(policies::restart(section, group.spec.restart))
            .filter(|it| *it != group.spec.restart);
        let unless_empty =
            |it: &serde_json::Value| if *it == "" { Ok(None) } else { signal(it).map(Some) };
        let chosen = section.get("kill_signal", unless_empty).flatten();
        spec.stop_signal = chosen.unwrap_or(spec.stop_signal);
        section.set("kill_timeout", &mut spec.kill_timeout_ms, duration);
        if let Some(mut lifecycle) = section.section("lifecycle") {
            let (hook, sidecar) = (lifecycle.require("hook", word), lifecycle.flag("sidecar"));
            spec.role = TaskRole { hook, sidecar, ..TaskRole::default() };
        }
        spec.role.leader = section.flag("leader");
        if let Some(mut logs) = section.section("logs") {
            logs.becomes(section.path(), &["output"]);
            logs.set("max_files", &mut spec.output.max_files, whole);
            let in_bytes = |value: &_| whole::<u32>(value).map(|mib| u64::from(mib) << 20);
            logs.set("max_file_size", &mut spec.output.max_file_bytes, in_bytes);
            logs.without_effect(&["disabled", "enabled"], "output is always kept");
        }
        if let Some(mut payload) = section.section("dispatch_payload") {
            spec.payload_file =
                payload.text("file").map(|file| files::place(&format!("local/{file}")));
        }
    }

    fn read_process(&mut self, mut config: Section, isolated: bool) {
        let program = config.require("command", text);
        self.read_command(&mut config, &[], program);
        let spec = &mut self.spec;
        spec.files.nomad_folders = true;
        spec.workdir = self.scope.text(&mut config, "work_dir");
        spec.isolated = isolated;
        if isolated {
            spec.user.get_or_insert("nobody".into());
        }
        for field in ["pid_mode", "ipc_mode"] {
            if config.choice(field, &["private", "host"]) == "host" {
                config.refuse(field, &format!("`{field} = \"host\"`"), "use the raw_exec driver");
            }
        }
        config.unsupported(&["cap_add", "cap_drop"], "set a `user`, or use the docker driver");
        let of_cgroups = ["cgroup_v1_override", "cgroup_v2_override", "oom_score_adj"];
        config.unsupported(&of_cgroups, "set limits in `resources`");
        config.without_effect(&["denied_envvars"], "only PATH, HOME, LANG and TZ are inherited");
    }
}
