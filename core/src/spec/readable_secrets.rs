//! The secrets that an instance's host may be given.

use std::collections::BTreeSet;

use super::{GroupSpec, TaskSpec, credentials, rules::glob};
use crate::{Name, gotemplate::Parsed};

#[derive(Default)]
pub struct ReadableSecrets {
    names: BTreeSet<String>,
    globs: Vec<glob::Pattern>,
    /// Of those that a template lists.
    prefixes: BTreeSet<String>,
}

impl ReadableSecrets {
    fn add(&mut self, task: &TaskSpec) {
        self.names.extend(task.secrets().iter().map(Name::to_string));
        for template in &task.files.templates {
            self.globs.extend(template.secrets.iter().filter_map(|it| glob(it).ok()));
            if let Ok(Parsed { reads, .. }) = Parsed::new(&template.text, template.delimiters()) {
                self.names.extend(reads.secrets);
                self.prefixes.extend(reads.prefixes);
            }
        }
    }

    /// Whether a task could wait for it, were it gone. A list only gets shorter.
    pub fn needs(&self, name: &str) -> bool {
        self.names.contains(name) || self.globs.iter().any(|it| it.matches(name))
    }

    pub fn allows(&self, name: &str) -> bool {
        let mut starts = (0..=name.len()).filter_map(|length| name.get(..length));
        let mut is_listed = || starts.any(|start| self.prefixes.contains(start));
        self.needs(name) || (is_listed() && !credentials::is_extracted(name))
    }
}

impl TaskSpec {
    pub fn may_read_secret(&self, name: &Name) -> bool {
        let mut readable = ReadableSecrets::default();
        readable.add(self);
        readable.allows(name)
    }
}

impl GroupSpec {
    pub fn readable_secrets(&self) -> ReadableSecrets {
        let names = self.extracted_secrets().iter().map(Name::to_string).collect();
        let mut readable = ReadableSecrets { names, ..ReadableSecrets::default() };
        self.tasks.values().for_each(|task| readable.add(task));
        readable
    }
}
