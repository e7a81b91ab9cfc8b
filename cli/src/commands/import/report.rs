//! What an import has found, for programs and for people. It holds no value of a variable.

use serde::Serialize;

use crate::render::{counted, escape, shell_word};

#[derive(Default, Serialize)]
pub(super) struct Report {
    pub source: String,
    pub folder: String,
    /// The token is no management token, so Nomad may have more.
    pub is_limited_by_token: bool,
    pub namespaces: Vec<Namespace>,
    pub variables: Vec<Variable>,
    pub jobs: Vec<Job>,
    /// Of periodic and parameterized jobs.
    pub runs_left_out: usize,
    /// What Nomad has listed and would not give.
    pub unread: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct Namespace {
    pub name: String,
    pub file: String,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct Variable {
    pub namespace: String,
    pub path: String,
    /// None if its value was not read.
    pub file: Option<String>,
    /// Why it cannot be a secret.
    pub refused: Option<String>,
}

#[derive(Serialize)]
pub(super) struct Job {
    pub namespace: String,
    pub name: String,
    pub kind: String,
    /// It has neither been stopped nor finished.
    pub is_active: bool,
    pub verdict: Verdict,
    pub notes: Vec<String>,
    pub file: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Verdict {
    Runs,
    Differs,
    Refused,
}

impl Report {
    pub(super) fn text(&self) -> String {
        let count = |count: usize, noun| counted(count as u64, noun);
        let mut lines = vec![format!(
            "Read {}, {} and {} from {} into {}. Nothing was started.",
            count(self.jobs.len(), "job"),
            count(self.namespaces.len(), "namespace"),
            count(self.variables.len(), "variable"),
            self.source,
            self.folder,
        )];
        let headings = [
            (Verdict::Runs, "Would run as they are:"),
            (Verdict::Differs, "Would run, with differences:"),
            (Verdict::Refused, "Refused:"),
        ];
        for (verdict, heading) in headings {
            let mut jobs = self.jobs.iter().filter(|it| it.verdict == verdict).peekable();
            lines
                .extend(jobs.peek().map(|_| [String::new(), heading.into()]).into_iter().flatten());
            for job in jobs {
                let ended = if job.is_active { "" } else { ", stopped or finished" };
                lines.push(format!("  {} ({}{ended})", job.file, job.kind));
                lines.extend(job.notes.iter().map(|note| format!("    {note}")));
            }
        }
        lines.push(String::new());
        lines.extend(self.remarks());
        let script = shell_word(&format!("{}/load.sh", self.folder));
        lines.push(format!("To load the variables into orch as secrets: sh {script}"));
        lines.iter().map(|line| format!("{}\n", escape(line))).collect()
    }

    fn remarks(&self) -> impl Iterator<Item = String> {
        let namespaces = self.namespaces.iter().flat_map(|namespace| {
            namespace.notes.iter().map(|note| format!("The namespace {}: {note}", namespace.name))
        });
        let variables = self.variables.iter().filter_map(|it| {
            let why = it.refused.as_ref()?;
            Some(format!("The variable {} of {} is refused: {why}", it.path, it.namespace))
        });
        let runs = (self.runs_left_out > 0).then(|| {
            let runs = counted(self.runs_left_out as u64, "run");
            format!("Left out: {runs} of periodic and parameterized jobs.")
        });
        let limited = "This is only what the token may see; a management token sees all.";
        namespaces
            .chain(variables)
            .chain(runs)
            .chain(self.is_limited_by_token.then(|| limited.into()))
    }

    pub(super) fn load_script(&self) -> String {
        let head = "#!/bin/sh\n\
            # Stores Nomad's variables as orch's secrets, in place of any of the same name.\n\
            # It starts no job.\n\
            set -eu\n\
            here=$(dirname \"$0\")\n";
        let lines = self.variables.iter().filter(|it| it.refused.is_none()).filter_map(|it| {
            let [namespace, name, file] = [&it.namespace, &it.path, it.file.as_ref()?].map(|it| shell_word(it));
            Some(format!("\"${{ORCH:-orch}}\" secret set --namespace={namespace} -- {name} <\"$here\"/{file}\n"))
        });
        head.to_owned() + &lines.collect::<String>()
    }
}
