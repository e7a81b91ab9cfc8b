//! Volcano's plugins: the variables, files and names that they add to a job's pods.

mod flags;
mod frameworks;

use std::collections::{BTreeMap, BTreeSet};

use flags::Flags;
use orch_core::{
    format_bytes,
    model::limits::MAX_ARGUMENT_BYTES,
    protocol::subscription::Plaintext,
    spec::{GroupSpec, Overlap, Overlay, Schedule, TaskSpec},
};

use super::{
    Header,
    catalog::Item,
    files::{File, bind, put_files},
    object::{Notes, Object},
    peers::{INDEX, Peer},
    ports::publish,
};
use crate::{
    import::{Contents, FileSecret, SshKeyPair},
    problem::Fault,
};

const FRAMEWORKS: [&str; 4] = ["pytorch", "mpi", "tensorflow", "ray"];

#[derive(Default)]
pub(super) struct Plugins {
    /// For every container.
    env: BTreeMap<String, String>,
    /// Each plugin's folder, and where it is mounted.
    folders: Vec<(&'static str, Vec<File>, String)>,
    by_task: BTreeMap<String, Addition>,
    names_instances: bool,
    has_several_pods: bool,
    /// None if a pod is on its host's network, from where it could not reach one.
    overlay: Option<Overlay>,
    /// In Volcano a pod's name would resolve only while it is ready.
    pub(super) hides_unready_pods: bool,
}

/// What the frameworks add to one task's pods.
#[derive(Default)]
struct Addition {
    env: BTreeMap<String, String>,
    /// By container.
    commands: BTreeMap<String, Vec<String>>,
    waiting_task: Option<TaskSpec>,
    /// Those at which the plugins tell other pods to call.
    ports: BTreeSet<u16>,
    /// A name that they all have.
    service: Option<String>,
}

impl Plugins {
    pub(super) fn read(
        job: &Header,
        spec: &Object,
        peers: &[Peer],
        schedule: Option<&Schedule>,
        all: &mut Contents,
    ) -> Self {
        let (notes, at) = (spec.notes, spec.place("plugins"));
        let written = spec.entries("plugins").iter().filter_map(|entry| Flags::read(notes, entry));
        let mut chosen: BTreeMap<_, _> = written.map(|flags| (flags.plugin, flags)).collect();
        let implied = FRAMEWORKS.map(|it| (it, "svc")).into_iter().chain([("mpi", "ssh")]);
        for (plugin, needed) in implied {
            if chosen.contains_key(plugin) && !chosen.contains_key(needed) {
                chosen.extend(Flags::defaults(needed, at).map(|flags| (needed, flags)));
            }
        }
        let overlay = overlay(chosen.get("svc"), peers, notes);
        let mut plugins = Plugins { overlay, ..Plugins::default() };
        if chosen.remove("env").is_some() {
            plugins
                .env
                .extend(["VC_TASK_INDEX", "VK_TASK_INDEX"].map(|it| (it.into(), INDEX.into())));
        }
        if chosen.is_empty() || !names_fit(spec, peers) {
            return plugins;
        }
        if let Some(flags) = chosen.get("svc") {
            plugins.add_svc(flags, peers);
            plugins.has_several_pods =
                peers.iter().map(|peer| u64::from(peer.replicas)).sum::<u64>() > 1;
            plugins.hides_unready_pods =
                plugins.has_several_pods && flags.get("publish-not-ready-addresses") != "true";
            if let Some(schedule) = schedule {
                let fix = match schedule.overlap {
                    Overlap::Allow => "; set `concurrencyPolicy`, so that no two share a name",
                    _ => "",
                };
                notes.warn(flags.at, format!("pods are named after the CronJob, not its run{fix}"));
            }
        }
        if let Some(flags) = chosen.get("ssh") {
            plugins.folders.extend(ssh(job, flags, peers, notes, all));
        }
        for peer in peers {
            let addition = plugins.by_task.entry(peer.name.clone()).or_default();
            for flags in chosen.values() {
                notes.ok(frameworks::add(flags, peer, peers, addition));
                addition.ports.extend(frameworks::ports(flags, peer));
                if flags.plugin == "ray" && flags.get("head") == peer.name {
                    addition.service = Some(format!("{}-head-svc", job.name));
                }
            }
        }
        plugins
    }

    fn add_svc(&mut self, flags: &Flags, peers: &[Peer]) {
        let mut files = Vec::new();
        let mut add = |path, text| files.push(File { path, item: Item::Text(text), mode: None });
        for peer in peers {
            let (task, hosts) = (peer.name.replace('-', "_"), peer.domain_names());
            add(format!("{task}.host"), hosts.join("\n"));
            for (ending, value) in [("HOSTS", hosts.join(",")), ("NUM", hosts.len().to_string())] {
                let name = format!("VC_{}_{ending}", task.to_uppercase());
                add(name.clone(), value.clone());
                self.env.extend((flags.get("inject-hosts-env") == "true").then_some((name, value)));
            }
        }
        self.folders.push(("svc", files, "/etc/volcano".into()));
        self.names_instances = true;
    }

    pub(super) fn name_instances(&self, peer: &Peer, group: &mut GroupSpec) {
        group.network.overlay = self.overlay.filter(|_| !peer.is_on_host_network);
        if !self.names_instances {
            return;
        }
        if self.has_several_pods && self.overlay.is_none() && !peer.is_on_host_network {
            for port in self.by_task.get(&peer.name).into_iter().flat_map(|it| &it.ports) {
                publish(group, *port, None);
            }
        }
        let network = &mut group.network;
        network.peers =
            peer.is_on_host_network || (self.has_several_pods && self.overlay.is_none());
        let endings = [
            "",
            ".${job.namespace}",
            ".${job.namespace}.svc",
            ".${job.namespace}.svc.cluster.local",
        ];
        let service = self.by_task.get(&peer.name).and_then(|it| it.service.clone());
        let names = [peer.domain_name(INDEX)].into_iter().chain(service);
        network.aliases =
            names.flat_map(|name| endings.map(|ending| name.clone() + ending)).collect();
    }

    pub(super) fn add_env(&self, container: &Object, peer: &Peer, task: &mut TaskSpec) {
        let env =
            self.env.iter().chain(self.by_task.get(&peer.name).into_iter().flat_map(|it| &it.env));
        let env = env.take_while(|(name, value)| {
            container.notes.has_room(container.at, name.len() + value.len())
        });
        task.env.extend(env.map(|(name, value)| (name.clone(), value.clone())));
    }

    pub(super) fn add_files(&self, container: &Object, task: &mut TaskSpec) {
        for (plugin, files, target) in &self.folders {
            let files: Vec<&File> = files.iter().collect();
            let folder = put_files(container, &files, &format!("plugins/{plugin}"), task);
            bind(task, folder, target.clone(), true);
        }
    }

    pub(super) fn command(&self, peer: &Peer, container: &str) -> Option<Vec<String>> {
        self.by_task.get(&peer.name)?.commands.get(container).cloned()
    }

    /// It runs after the pod's own init containers.
    pub(super) fn add_waiting_task(&self, peer: &Peer, group: &mut GroupSpec) {
        let waiting = self.by_task.get(&peer.name).and_then(|it| it.waiting_task.clone());
        if let (Some(mut task), Ok(name)) = (waiting, "wait-for-master".parse()) {
            task.role.order = group.tasks.len() as u32;
            group.tasks.entry(name).or_insert(task);
        }
    }
}

/// For pods that learn of each other. The svc plugin's policy lets in the job's own pods alone.
fn overlay(svc: Option<&Flags>, peers: &[Peer], notes: &Notes) -> Option<Overlay> {
    let pods = |on_host| -> u64 {
        let chosen = peers.iter().filter(|peer| peer.is_on_host_network == on_host);
        chosen.map(|peer| u64::from(peer.replicas)).sum()
    };
    if let Some(svc) = svc.filter(|_| pods(true) > 0 && pods(false) > 0) {
        let (what, instead) =
            ("`hostNetwork` for only some of the pods", "set it for all, or none");
        notes.unsupported(svc.at, what, instead);
    }
    let has_policy = svc.is_some_and(|it| it.get("disable-network-policy") != "true");
    let is_needed = svc.is_some() || peers.iter().any(|peer| peer.knows_own_address);
    let overlay = if has_policy { Overlay::Job } else { Overlay::Namespace };
    (is_needed && pods(true) == 0 && pods(false) > 1).then_some(overlay)
}

/// Whether the pods' names can be listed.
fn names_fit(spec: &Object, peers: &[Peer]) -> bool {
    let bytes = |peer: &Peer| (peer.replicas as usize).saturating_mul(peer.domain_name("0").len());
    let bytes = peers.iter().map(bytes).fold(0, usize::saturating_add);
    if bytes > MAX_ARGUMENT_BYTES {
        let most = format_bytes(MAX_ARGUMENT_BYTES as u64 + 1);
        spec.fault(
            "plugins",
            format!("the plugins list every pod, and these names take over {most}"),
        );
        return false;
    }
    spec.notes.has_room(spec.at, bytes * peers.len())
}

/// The key is the secrets `JOB-ssh/id_rsa` and `JOB-ssh/id_rsa.pub`.
fn ssh(
    job: &Header,
    flags: &Flags,
    peers: &[Peer],
    notes: &Notes,
    all: &mut Contents,
) -> Option<(&'static str, Vec<File>, String)> {
    let secret = |file| notes.name(flags.at, &format!("{}-ssh/{file}", job.name));
    let (private, public) = (secret("id_rsa")?, secret("id_rsa.pub")?);
    let given = [(&private, flags.get("ssh-private-key")), (&public, flags.get("ssh-public-key"))];
    match given.map(|(_, key)| key.is_empty()) {
        [true, true] => all.ssh_keys.push(SshKeyPair {
            namespace: job.namespace.clone(),
            private: private.clone(),
            public: public.clone(),
        }),
        [false, false] => all.secrets.extend(given.map(|(name, key)| FileSecret {
            namespace: job.namespace.clone(),
            name: name.clone(),
            value: Plaintext(format!("{}\n", key.trim_end()).into()),
        })),
        _ => notes
            .fault(Fault::new(flags.at, "give both `--ssh-private-key` and `--ssh-public-key`")),
    }
    let mut config = "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n".to_owned();
    for peer in peers {
        for index in peer.indexes() {
            let (host, name, port) =
                (peer.hostname(&index), peer.domain_name(&index), flags.get("ssh-port"));
            config += &format!("Host {host} {name}\n  HostName {name}\n  Port {port}\n");
        }
    }
    let target = flags.get("ssh-key-file-path");
    // Elsewhere they are for a user other than root, who does not own them.
    let mode = Some(if target == "/root/.ssh" { 0o600 } else { 0o644 });
    let files = [
        ("id_rsa", Item::Secret(private)),
        ("id_rsa.pub", Item::Secret(public.clone())),
        ("authorized_keys", Item::Secret(public)),
        ("config", Item::Text(config)),
    ];
    Some((
        "ssh",
        files.map(|(path, item)| File { path: path.into(), item, mode }).into(),
        target.into(),
    ))
}
