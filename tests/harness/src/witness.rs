//! Jobs whose tasks record their own starts, so that a test need not take orch's word for them.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::json;

use super::is_running;

const STARTS: &str = "starts";
const OVERLAPS: &str = "overlaps";
/// Longer than any run, but not for ever.
const IDLE: &str = "exec sleep 86400";

/// One start of a task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Start {
    pub job: String,
    pub index: u32,
    pub host: String,
    pub pid: u32,
    /// The task's own, inside its attempt's.
    pub folder: PathBuf,
}

impl Start {
    pub fn attempt(&self) -> &str {
        self.folder.parent().and_then(Path::file_name).and_then(|name| name.to_str()).unwrap()
    }

    /// The folder tells the task from a later process with its PID.
    pub fn is_live(&self) -> bool {
        let folder = fs::read_link(format!("/proc/{}/cwd", self.pid));
        is_running(self.pid) && folder.is_ok_and(|folder| folder == self.folder)
    }
}

/// Makes the job files, and reads what their tasks have written to one folder.
#[derive(Clone)]
pub struct Witness {
    folder: PathBuf,
}

impl Witness {
    pub fn in_folder(folder: &Path) -> Self {
        Witness { folder: folder.to_owned() }
    }

    pub fn batch(&self, name: &str) -> String {
        self.job(name, "batch", "true", "")
    }

    /// `more` is further lines of the job file.
    pub fn keep_running(&self, name: &str, more: &str) -> String {
        self.job(name, "service", IDLE, more)
    }

    /// A copy holds a lock on its index for as long as it lives, so the kernel sees any overlap.
    pub fn at_most_one(&self, name: &str, more: &str) -> String {
        let script = format!(
            r#"exec 9>"$W/$ORCH_JOB.$ORCH_INDEX.lock"
            flock --nonblock 9 || echo "$ORCH_JOB/$ORCH_INDEX in $ORCH_TASK_DIR" >>"$W/{OVERLAPS}"
            {IDLE}"#
        );
        self.job(name, "service", &script, &format!("when_cut_off: stop\n{more}"))
    }

    fn job(&self, name: &str, kind: &str, script: &str, more: &str) -> String {
        let record = format!(r#"echo "$ORCH_JOB $ORCH_INDEX $ORCH_HOST $$ $PWD" >>"$W/{STARTS}""#);
        let command = json!(["sh", "-c", format!("{record}; {script}")]);
        let env = json!({"W": self.folder});
        format!("name: {name}\nkind: {kind}\ncommand: {command}\nenv: {env}\n{more}\n")
    }

    pub fn starts(&self) -> Vec<Start> {
        let parse = |line: String| {
            let [job, index, host, pid, folder] = line.splitn(5, ' ').collect::<Vec<_>>()[..]
            else {
                panic!("a task recorded its start as {line:?}");
            };
            let (index, pid) = (index.parse().unwrap(), pid.parse().unwrap());
            Start { job: job.into(), index, host: host.into(), pid, folder: folder.into() }
        };
        self.lines(STARTS).into_iter().map(parse).collect()
    }

    /// A job's tasks that run now, by index.
    pub fn live(&self, job: &str) -> Vec<Start> {
        let mut live = self.starts();
        live.retain(|start| start.job == job && start.is_live());
        live.sort_by_key(|start| start.index);
        live
    }

    /// The job's tasks, if exactly one runs for each of `count` instances.
    pub fn one_of_each(&self, job: &str, count: u32) -> Result<Vec<Start>, String> {
        let live = self.live(job);
        let is_exact = live.iter().map(|start| start.index).eq(0..count);
        if is_exact { Ok(live) } else { Err(format!("that {job} runs as {live:?}")) }
    }

    /// The copies of at-most-one instances that started while another one lived.
    pub fn overlaps(&self) -> Vec<String> {
        self.lines(OVERLAPS)
    }

    fn lines(&self, file: &str) -> Vec<String> {
        let text = fs::read_to_string(self.folder.join(file)).unwrap_or_default();
        let whole = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        whole.map(str::to_owned).collect()
    }
}
