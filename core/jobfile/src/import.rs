//! What goes into the reading of a file of any format, and what comes out.

use std::{collections::BTreeMap, io};

use orch_core::{JobKey, Name, QueueSpec, protocol::subscription::Plaintext, spec::JobSpec};

use crate::{Problem, problem::Fault};

/// Reads a file that a job file names, by a path relative to the job file.
pub type Include<'a> = dyn Fn(&str) -> io::Result<Vec<u8>> + 'a;

/// Gives the names in a folder, each with whether it is a folder too.
pub type ListFolder<'a> = dyn Fn(&str) -> io::Result<Vec<(String, bool)>> + 'a;

/// What the command line adds to a file.
#[derive(Default)]
pub struct Options<'a> {
    /// From `--var`. These win over `variable_files`, and those over `environment`.
    pub variables: Vec<(String, String)>,
    /// From `--var-file`: each one's name and bytes.
    pub variable_files: Vec<(String, Vec<u8>)>,
    /// The `NOMAD_VAR_*` variables, by their whole names.
    pub environment: BTreeMap<String, String>,
    /// Leave out what orch has no counterpart for, in place of refusing the file.
    pub skip_unsupported: bool,
    /// For `abspath` and `pathexpand`, which without these leave a path as it is.
    pub working_folder: Option<String>,
    pub home_folder: Option<String>,
    /// Without it, a file that includes another is refused.
    pub include: Option<&'a Include<'a>>,
    pub list_folder: Option<&'a ListFolder<'a>>,
    /// For `uuidv4` and `bcrypt`, which without it give the same value on every reading.
    pub random: Option<u128>,
    /// A fleet unit's name, in place of its file's.
    pub unit_name: Option<String>,
    pub unit_goal: UnitGoal,
}

/// How far a fleet unit is taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum UnitGoal {
    /// Known, and on no host.
    Submitted,
    /// On a host, and not started.
    Loaded,
    #[default]
    Started,
}

/// Everything that a file declares.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    pub jobs: Vec<JobSpec>,
    /// The groups to which the file gives no count.
    pub uncounted: Vec<(JobKey, Name)>,
    /// To be set before the jobs are submitted.
    pub queues: Vec<(Name, QueueSpec)>,
    /// To be stored before the jobs are submitted, which only name them.
    pub secrets: Vec<FileSecret>,
    /// To be made before the jobs are submitted, unless they are stored already.
    pub ssh_keys: Vec<SshKeyPair>,
    /// Fields that have no effect.
    pub warnings: Vec<Problem>,
    /// What `skip_unsupported` left out.
    pub dropped: Vec<Problem>,
}

impl Contents {
    pub fn uncounted_in(&self, job: &JobSpec) -> Vec<Name> {
        let own = self
            .uncounted
            .iter()
            .filter(|(key, _)| (&key.namespace, &key.name) == (&job.namespace, &job.name));
        own.map(|(_, group)| group.clone()).collect()
    }

    /// Puts the jobs and their secrets in this namespace.
    pub fn move_to(&mut self, namespace: &Name) {
        let own = (self.jobs.iter_mut().map(|job| &mut job.namespace))
            .chain(self.uncounted.iter_mut().map(|(job, _)| &mut job.namespace))
            .chain(self.secrets.iter_mut().map(|secret| &mut secret.namespace))
            .chain(self.ssh_keys.iter_mut().map(|pair| &mut pair.namespace));
        own.for_each(|own| own.clone_from(namespace));
    }
}

/// The names of the two secrets that hold a job's ssh key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SshKeyPair {
    pub namespace: Name,
    pub private: Name,
    pub public: Name,
}

/// A secret or a registry's password that was written in a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileSecret {
    pub namespace: Name,
    pub name: Name,
    pub value: Plaintext,
}

/// A reader's findings beside its faults.
#[derive(Default)]
pub(crate) struct Remarks {
    pub(crate) warnings: Vec<Fault>,
    pub(crate) uncounted: Vec<(JobKey, Name)>,
    /// The reader goes on as if these were not there. Each suggests what to do instead.
    pub(crate) unsupported: Vec<Fault>,
    /// See [`crate::nomad_fields_of`].
    pub(crate) fields: BTreeMap<String, bool>,
}
