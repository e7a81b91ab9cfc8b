//! The volumes that jobs claim. Each is a folder on one host, and outlives its job.

use std::{collections::BTreeSet, fmt, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    AttemptId, Hash, JobKey, Name, Seq, Timestamp,
    model::{
        named_volume::{VolumeKey, VolumeSpec},
        string_enum::worded_enum,
    },
    protocol::storage::StorageReport,
    spec::{Constraint, JobSpec, Volume},
};

pub const MAX_VOLUMES_PER_HOST: usize = 100_000;
const READABLE_CHARS: usize = 32;
const HASH_CHARS: usize = 12;

/// What a job's file calls a volume: `JOB/GROUP/VOLUME`, or `JOB/VOLUME` for the whole job's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VolumeName {
    pub job: JobKey,
    pub group: Option<Name>,
    pub volume: Name,
}

/// A volume's path below its agent's `volumes/`. It never changes, and no other volume gets it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct VolumeFolder(String);

/// Whose data a folder holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VolumeLabel {
    pub name: VolumeName,
    /// Of its instance; 0 for the whole job's.
    pub index: u32,
    /// Tells the newer label, when a restore has lost a rename that the host knows of.
    pub renames: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClaimedVolume {
    pub host: Name,
    pub folder: VolumeFolder,
    pub label: VolumeLabel,
    pub stage: VolumeStage,
    /// Of the event that first told of it.
    pub seq: Seq,
    pub time: Timestamp,
}

worded_enum! {
    pub enum VolumeStage {
        Present = "present",
        Missing = "missing",
        Deleting = "deleting",
    }
}

/// `volume` is an ID, or a name that stands for all the volumes that have it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VolumeOrder {
    Create {
        name: String,
    },
    Rename {
        volume: String,
        to: String,
        index: Option<u32>,
    },
    Delete {
        volume: String,
    },
    /// Creates a named volume, or changes how it is used. A new folder's host meets `constraints`.
    Set {
        name: Name,
        spec: Arc<VolumeSpec>,
        constraints: Vec<Constraint>,
    },
    /// Removes a named volume. Unless `keep_data`, storage that orch has made goes with it.
    Remove {
        name: Name,
        keep_data: bool,
    },
    /// The user vouches that the host no longer writes to this named volume.
    Detach {
        name: Name,
        host: Name,
    },
}

/// Where a host's disk differs from what the log says of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VolumeReport {
    Found(VolumeFolder, VolumeLabel),
    /// One of format 1, which only its folder's name describes.
    FoundUnlabelled(VolumeFolder, JobKey),
    Missing(VolumeFolder),
    Deleted(VolumeFolder),
    Named(VolumeKey, StorageReport),
}

/// What the log says of a host's volumes: all in a session's first, and then the changes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumeUpdate {
    pub changed: Vec<Arc<ClaimedVolume>>,
    pub gone: Vec<VolumeFolder>,
}

impl VolumeOrder {
    pub fn is_about_a_named_volume(&self) -> bool {
        matches!(self, Self::Set { .. } | Self::Remove { .. } | Self::Detach { .. })
    }
}

impl VolumeName {
    /// Those that a group's tasks mount.
    pub fn of_group(spec: &JobSpec, group: &Name) -> BTreeSet<VolumeName> {
        let tasks = spec.groups.get(group).into_iter().flat_map(|group| group.tasks.values());
        let mounts = tasks.flat_map(|task| &task.files.mounts);
        mounts.filter_map(|mount| VolumeName::of(spec, group, &mount.volume)).collect()
    }

    pub fn of_job(spec: &JobSpec) -> BTreeSet<VolumeName> {
        spec.groups.keys().flat_map(|group| VolumeName::of_group(spec, group)).collect()
    }

    /// None unless the group claims it.
    pub fn of(spec: &JobSpec, group: &Name, volume: &Name) -> Option<VolumeName> {
        let group = match spec.groups.get(group)?.volumes.get(volume)? {
            Volume::Instance => Some(group.clone()),
            Volume::Job => None,
            _ => return None,
        };
        Some(VolumeName { job: spec.key(), group, volume: volume.clone() })
    }

    pub fn parse(namespace: &Name, text: &str) -> Result<VolumeName, String> {
        let part = |part: &str| Name::new(&part.replace("%2F", "/").replace("%25", "%"));
        let parts: Result<Vec<Name>, _> = text.splitn(4, '/').map(part).collect();
        let (job, group, volume) = match parts.as_deref().unwrap_or_default() {
            [job, volume] => (job, None, volume),
            [job, group, volume] => (job, Some(group.clone()), volume),
            _ => {
                return Err("a volume's name is JOB/GROUP/VOLUME for an `instance` volume, and \
                            JOB/VOLUME for a `job` volume"
                    .into());
            }
        };
        let job = JobKey { namespace: namespace.clone(), name: job.clone() };
        Ok(VolumeName { job, group, volume: volume.clone() })
    }

    /// A name that format 1 kept only as a hash still answers to the name that it was made from.
    pub fn answers_to(&self, wanted: &VolumeName) -> bool {
        let is = |own: &Name, wanted: &Name| {
            own == wanted || (own.contains('.') && **own == *folder_word(wanted))
        };
        let groups = self.group.as_ref().zip(wanted.group.as_ref());
        self.job == wanted.job
            && is(&self.volume, &wanted.volume)
            && groups.map_or(self.group == wanted.group, |(own, wanted)| is(own, wanted))
    }

    /// As an argument of `orch volume`, for a shell.
    pub fn argument(&self) -> String {
        shell_word(&self.to_string())
    }

    /// Likewise the option that names its namespace, with a space before it, if it needs one.
    pub fn namespace_option(&self) -> String {
        match self.job.namespace == Name::DEFAULT {
            true => String::new(),
            false => format!(" -n {}", shell_word(&self.job.namespace)),
        }
    }

    /// Of a volume that has been created and has no host yet.
    pub fn id(&self) -> String {
        short_hash(&self.job.namespace, &self.to_string())
    }
}

impl fmt::Display for VolumeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [&self.job.name].into_iter().chain(&self.group).chain([&self.volume]);
        let parts: Vec<_> = parts.map(|it| it.replace('%', "%25").replace('/', "%2F")).collect();
        f.write_str(&parts.join("/"))
    }
}

impl ClaimedVolume {
    pub fn id(&self) -> String {
        self.folder.id_on(&self.host)
    }
}

impl VolumeFolder {
    /// `maker` is the attempt that first needs it. In format 1 it was the job's first.
    pub fn new(maker: AttemptId, name: &VolumeName, index: u32) -> VolumeFolder {
        let scope = |group| format!("{}-{index}", folder_word(group));
        let scope = name.group.as_ref().map_or("job".into(), scope);
        VolumeFolder(format!("{maker}/{scope}-{}", folder_word(&name.volume)))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn maker(&self) -> Option<AttemptId> {
        self.0.split('/').next()?.parse().ok()
    }

    pub fn id_on(&self, host: &Name) -> String {
        short_hash(host, &self.0)
    }

    /// Reads the folder's own name. `known` are names that it may have been made from.
    pub fn label(&self, job: &JobKey, known: &BTreeSet<&Name>) -> Option<VolumeLabel> {
        let name = |word: &str| {
            let readable = Name::new(word.split('.').next()?).ok();
            let mut candidates = readable.iter().chain([&job.name]).chain(known.iter().copied());
            candidates.find(|it| folder_word(it) == word).cloned().or(Name::new(word).ok())
        };
        let (group, index, volume) =
            match self.0.split_once('/')?.1.split('-').collect::<Vec<_>>()[..] {
                ["job", volume] => (None, 0, volume),
                [group, index, volume] => (Some(name(group)?), index.parse().ok()?, volume),
                _ => return None,
            };
        let name = VolumeName { job: job.clone(), group, volume: name(volume)? };
        Some(VolumeLabel { name, index, renames: 0 })
    }
}

impl TryFrom<String> for VolumeFolder {
    type Error = &'static str;

    /// An agent deletes what this names, so it can name nothing else.
    fn try_from(path: String) -> Result<Self, Self::Error> {
        let is_valid = path.split_once('/').is_some_and(|(maker, name)| {
            maker.parse::<AttemptId>().is_ok()
                && name.contains('-')
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
        });
        (is_valid && path.len() <= 160).then_some(VolumeFolder(path)).ok_or("not a volume's folder")
    }
}

/// Readable, safe in a path, and different for each name.
fn folder_word(name: &Name) -> String {
    let readable = name.chars().filter(char::is_ascii_alphanumeric).take(READABLE_CHARS);
    format!("{}.{:.HASH_CHARS$}", readable.collect::<String>(), Hash::of(name.as_bytes()))
}

fn short_hash(within: &Name, text: &str) -> String {
    format!("{:.HASH_CHARS$}", Hash::of(format!("{within}\n{text}").as_bytes()))
}

fn shell_word(text: &str) -> String {
    match text.chars().all(|c| c.is_alphanumeric() || "/-_.%@".contains(c)) {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(text: &str) -> VolumeName {
        VolumeName::parse(&Name::DEFAULT, text).unwrap()
    }

    #[test]
    fn a_name_reads_back_whatever_its_parts_hold() {
        for text in ["db/data", "db/main/data", "a%2Fb/%252F/c d"] {
            assert_eq!(named(text).to_string(), text);
        }
        assert_eq!(named("a%2Fb/c").job.name.as_str(), "a/b");
        for text in ["db", "db//data", "a/b/c/d"] {
            assert!(VolumeName::parse(&Name::DEFAULT, text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_folder_tells_its_volume_even_without_a_spec() {
        let maker = "0000000a-7".parse().unwrap();
        for (text, index) in [("my-db/my-db/data", 3), ("db/data", 0), ("db/a-b/pg_data", 1)] {
            let folder = VolumeFolder::new(maker, &named(text), index);
            let label = folder.label(&named(text).job, &BTreeSet::new()).unwrap();
            assert!(label.name.answers_to(&named(text)) && label.index == index, "{label:?}");
            assert!(!label.name.answers_to(&named("db/ab/pgdata")));
            assert_eq!(VolumeFolder::try_from(folder.0.clone()), Ok(folder));
        }
        for path in ["0000000a-7/..", "0000000a-7/a-b/..", "../job-a", "0000000a-7/"] {
            assert!(VolumeFolder::try_from(path.to_owned()).is_err(), "{path}");
        }
    }
}
