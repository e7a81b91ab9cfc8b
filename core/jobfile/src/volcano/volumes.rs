//! A pod's volumes, and where its containers mount them.

use std::collections::BTreeMap;

use orch_core::{
    Name,
    spec::{GroupSpec, NfsExport, TaskSpec, Volume, VolumeMount, VolumeRequest},
};

use super::{
    Header,
    catalog::{Catalog, Store, read_claim},
    files::{File, bind, files, inner_path, mode, mount_files, projected},
    object::{Object, items, peek, peek_text},
    resources::quantity,
};
use crate::{
    problem::{Fault, quoted},
    read::{scalars, yaml::Node},
};

const NETWORK_STORAGE: [&str; 20] = [
    "csi",
    "cephfs",
    "rbd",
    "iscsi",
    "glusterfs",
    "fc",
    "flexVolume",
    "flocker",
    "cinder",
    "awsElasticBlockStore",
    "azureDisk",
    "azureFile",
    "gcePersistentDisk",
    "portworxVolume",
    "quobyte",
    "scaleIO",
    "storageos",
    "vsphereVolume",
    "photonPersistentDisk",
    "image",
];
const HOST_PATH_TYPES: [&str; 7] = [
    "Directory",
    "DirectoryOrCreate",
    "File",
    "FileOrCreate",
    "Socket",
    "CharDevice",
    "BlockDevice",
];

enum Source {
    Files(Vec<File>),
    /// A folder that ends with the attempt.
    Scratch,
    /// With its size, or 0.
    Memory(u64),
    Stored(Name, Volume),
    /// A folder of the host, which is made if it is missing.
    Folder(String),
    /// It has been reported.
    Dropped,
}

/// One of the job's own `volumes`, which every container mounts.
pub(super) struct JobVolume {
    name: Name,
    volume: Volume,
    path: String,
}

pub(super) struct Volumes {
    sources: BTreeMap<Name, Source>,
}

impl Volumes {
    pub(super) fn read(pod: &Object, namespace: &Name, catalog: &Catalog) -> Self {
        let mut sources = BTreeMap::new();
        for volume in pod.objects("volumes") {
            let Some(name) = volume.required("name", plain_name) else {
                volume.skip_all();
                continue;
            };
            let source = source(&volume, &name, pod, namespace, catalog);
            if sources.insert(name, source).is_some() {
                volume.fault("name", "the pod has a volume of this name already");
            }
        }
        Volumes { sources }
    }

    pub(super) fn mount(&self, container: &Object, group: &mut GroupSpec, task: &mut TaskSpec) {
        for mount in container.objects("volumeMounts") {
            if mount.text("mountPropagation").is_some_and(|mode| mode != "None") {
                mount.unsupported(
                    &["mountPropagation"],
                    "mount it on the host before the job starts",
                );
            }
            mount.no_effect(&["recursiveReadOnly"], "the engine decides");
            mount.unsupported(&["subPathExpr"], "mount the volume, and choose in the command");
            let (read_only, part) = (mount.flag("readOnly"), mount.read("subPath", inner_path));
            let target = mount.required("mountPath", scalars::text);
            let (Some(name), Some(target)) = (mount.required("name", scalars::name), target) else {
                continue;
            };
            let part = part.filter(|part| !part.is_empty());
            let target = format!("/{}", target.trim_matches('/'));
            match self.sources.get(&name) {
                None => mount.fault(
                    "name",
                    format!("the pod has no volume {} under `volumes`", quoted(&name)),
                ),
                Some(Source::Dropped) => {}
                Some(Source::Files(files)) => mount_files(&mount, files, &name, part, target, task),
                Some(Source::Scratch) => {
                    let part = part.map(|part| format!("/{part}")).unwrap_or_default();
                    bind(
                        task,
                        format!("${{instance.dir}}/volumes/{name}{part}"),
                        target,
                        read_only,
                    );
                }
                Some(Source::Folder(path)) => {
                    bind(task, below(path, part), target, read_only);
                    let mounts = &mut task.container.get_or_insert_default().mounts;
                    mounts.last_mut().into_iter().for_each(|it| it.create = true);
                }
                Some(Source::Memory(bytes)) => {
                    task.container.get_or_insert_default().tmpfs.insert(target, *bytes);
                }
                Some(Source::Stored(name, volume)) => {
                    let (name, volume) = match (volume, part) {
                        (Volume::Path(path), Some(part)) => {
                            (part_name(name, part), Volume::Path(below(path, Some(part))))
                        }
                        (Volume::Nfs { export, read_only }, Some(part)) => {
                            let path = below(&export.path, Some(part));
                            let export = Box::new(NfsExport { path, ..(**export).clone() });
                            (part_name(name, part), Volume::Nfs { export, read_only: *read_only })
                        }
                        _ => {
                            mount.unsupported(&["subPath"], "mount the whole of a claim");
                            (name.clone(), volume.clone())
                        }
                    };
                    let read_only = read_only || volume.is_read_only();
                    group.volumes.insert(name.clone(), volume);
                    task.files.mounts.push(VolumeMount {
                        volume: name,
                        destination: target,
                        options: Default::default(),
                        read_only,
                    });
                }
            }
        }
    }
}

fn below(path: &str, part: Option<&str>) -> String {
    part.map_or(path.into(), |part| format!("{}/{part}", path.trim_end_matches('/')))
}

fn part_name(volume: &Name, part: &str) -> Name {
    let whole = format!("{volume}/{part}");
    let short = || Name::new(&format!("{:.32}", orch_core::Hash::of(whole.as_bytes())));
    Name::new(&whole).or_else(|_| short()).unwrap_or(volume.clone())
}

impl JobVolume {
    pub(super) fn mount(&self, group: &mut GroupSpec, task: &mut TaskSpec) {
        group.volumes.insert(self.name.clone(), self.volume.clone());
        let (volume, destination) = (self.name.clone(), self.path.clone());
        task.files.mounts.push(VolumeMount {
            volume,
            destination,
            read_only: false,
            options: Default::default(),
        });
    }
}

pub(super) fn of_job(
    job: &Object,
    Header { namespace, name: owner, .. }: &Header,
    catalog: &Catalog,
) -> Vec<JobVolume> {
    const MAX_JOB_VOLUMES: usize = 64;
    if job.items("volumes").len() > MAX_JOB_VOLUMES {
        job.fault("volumes", format!("a job can have at most {MAX_JOB_VOLUMES} `volumes`"));
    }
    let read = |(position, spec): (usize, Object)| {
        let (path, named) = (
            spec.required("mountPath", scalars::text),
            spec.read("volumeClaimName", scalars::name),
        );
        let (name, volume) = match (spec.present("volumeClaim"), named) {
            (Some(claim), named) => {
                let own = Name::new(&format!("{owner}-claim-{position}")).unwrap_or(owner.clone());
                let volume =
                    read_claim(&claim, named.as_ref().unwrap_or(&own)).unwrap_or(Volume::Job);
                (named.or_else(|| format!("claim-{position}").parse().ok())?, volume)
            }
            (None, Some(name)) => (name.clone(), claimed(name, false, namespace, catalog)),
            (None, None) => {
                spec.fault("", "a job's volume needs a `volumeClaim` or a `volumeClaimName`");
                return None;
            }
        };
        Some(JobVolume { name, volume, path: path?.into() })
    };
    job.objects("volumes").take(MAX_JOB_VOLUMES).enumerate().filter_map(read).collect()
}

/// A claim that the file does not make is the named volume, or the hosts' volume, of that name.
fn claimed(name: Name, read_only: bool, namespace: &Name, catalog: &Catalog) -> Volume {
    match catalog.claim(namespace, &name).cloned() {
        Some(Volume::Named(request)) => {
            Volume::Named(Box::new(VolumeRequest { read_only, ..*request }))
        }
        Some(volume) => volume,
        None => Volume::Host { name, read_only },
    }
}

fn source(
    volume: &Object,
    name: &Name,
    pod: &Object,
    namespace: &Name,
    catalog: &Catalog,
) -> Source {
    volume.unsupported(
        &NETWORK_STORAGE,
        "make it with `orch volume create`, and name it as a `persistentVolumeClaim`",
    );
    volume.unsupported(&["gitRepo"], "clone it into an `emptyDir` in an init container");
    volume.unsupported(&["downwardAPI"], "pass the fields as variables, with `fieldRef`");
    let is_dropped = NETWORK_STORAGE
        .iter()
        .chain(&["gitRepo", "downwardAPI"])
        .any(|it| volume.get(it).is_some());
    let files = |field, store, name| {
        let spec = volume.present(field)?;
        Some(Source::Files(files(
            &spec,
            store,
            name,
            spec.read("defaultMode", mode),
            namespace,
            catalog,
        )))
    };
    let sources = [
        is_dropped.then_some(Source::Dropped),
        files("configMap", Store::ConfigMap, "name"),
        files("secret", Store::Secret, "secretName"),
        volume.present("projected").map(|spec| Source::Files(projected(&spec, namespace, catalog))),
        volume.present("emptyDir").map(|spec| empty_dir(&spec, name, pod)),
        volume.present("hostPath").map(|spec| host_path(&spec, name)),
        volume.present("nfs").map(|spec| nfs(&spec, name)),
        volume.present("persistentVolumeClaim").map(|spec| {
            let read_only = spec.flag("readOnly");
            spec.required("claimName", scalars::name).map_or(Source::Dropped, |claim| {
                Source::Stored(claim.clone(), claimed(claim, read_only, namespace, catalog))
            })
        }),
        volume.present("ephemeral").map(|spec| {
            let template = spec.object("volumeClaimTemplate");
            template.skip(&["metadata"]);
            // Only its own pod has it, so it does not matter whether hosts could share it.
            let spec = template.object("spec");
            spec.unsupported(&["volumeName"], "name the volume as a `persistentVolumeClaim`");
            read_claim(&spec, name);
            Source::Stored(name.clone(), Volume::Instance)
        }),
    ];
    let mut sources = sources.into_iter().flatten();
    let source = sources.next().unwrap_or(Source::Scratch);
    if sources.next().is_some() {
        volume.fault("", "a volume has one source");
    }
    source
}

fn nfs(spec: &Object, name: &Name) -> Source {
    let read_only = spec.flag("readOnly");
    let (server, path) =
        (spec.required("server", scalars::text), spec.required("path", scalars::text));
    let Some((server, path)) = server.zip(path) else { return Source::Dropped };
    let server = server.trim_matches(['[', ']']).into();
    let export = NfsExport { server, path: path.into(), mount_flags: Vec::new() };
    Source::Stored(name.clone(), Volume::Nfs { export: Box::new(export), read_only })
}

fn host_path(spec: &Object, name: &Name) -> Source {
    let is_set = spec.text("type").is_some_and(|it| !it.is_empty());
    let kind = is_set.then(|| spec.word("type", &HOST_PATH_TYPES)).flatten();
    if kind == Some("FileOrCreate") {
        spec.notes.warn(spec.place("type"), "orch makes no file on a host, so this must exist");
    }
    match (spec.required("path", scalars::text).unwrap_or("/"), kind) {
        (path, None | Some("DirectoryOrCreate")) if path.starts_with('/') => {
            Source::Folder(path.into())
        }
        (path, _) => Source::Stored(name.clone(), Volume::Path(path.into())),
    }
}

fn empty_dir(spec: &Object, name: &Name, pod: &Object) -> Source {
    let size = spec.read("sizeLimit", quantity);
    if spec.text("medium").is_some_and(|medium| medium.starts_with("HugePages")) {
        spec.unsupported(&["medium"], "mount the host's huge pages as a `hostPath`");
    } else if spec.word("medium", &["Memory"]).is_some() {
        let containers = pod.items("containers").iter().chain(pod.items("initContainers"));
        let mounts = containers.filter_map(|it| items(peek(it, &["volumeMounts"])?).ok()).flatten();
        let mut own = mounts.filter(|mount| peek_text(mount, &["name"]) == Some(name));
        if own.nth(1).is_none() {
            return Source::Memory(size.unwrap_or(0));
        }
        spec.no_effect(&["medium"], "a volume that is mounted twice is kept on disk");
    }
    spec.no_effect(&["sizeLimit"], "a volume on disk has no limit");
    Source::Scratch
}

fn plain_name(node: &Node) -> Result<Name, Fault> {
    let name = scalars::name(node)?;
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    is_plain.then_some(name).ok_or_else(|| node.expected("a name of letters, digits and -"))
}
