//! Units are tested under a real systemd, in a container in which this binary runs again. The
//! systemd of the machine itself, if it has one, is left alone.

#[allow(dead_code, unreachable_pub, reason = "it is the end-to-end tests' harness")]
#[path = "../../../../tests/harness/src/systemd.rs"]
mod machine;

use std::{
    env,
    path::{Path, PathBuf},
};

use libtest_mimic::Trial;
use orch_agent::drivers::DriverSettings;
use orch_core::spec::{TaskSpec, Unit};
use orch_reconciler::run::Launch;

use super::{Fixture, suite};
use crate::{
    fixture::{own_binary as binary, wait_until},
    needing, trial,
};

const INSIDE: &str = "ORCH_TEST_IN_OWN_MACHINE";

pub(super) fn all() -> Vec<Trial> {
    if env::var_os(INSIDE).is_some() {
        return suite::<Service<true>>("unit", None);
    }
    let can_boot = rustix::process::geteuid().is_root() && machine::has_docker();
    assert!(can_boot || env::var("CI").as_deref() != Ok("true"), "CI must have root and Docker");
    let mut trials = suite::<Service<false>>("stand_in", None);
    let under_systemd = trial("contract::systemd", run_inside);
    trials.push(needing("root and Docker", can_boot, under_systemd));
    trials
}

fn run_inside() {
    let name = binary().file_name().unwrap().display().to_string();
    let machine = machine::SystemdMachine::boot("contract");
    let printed = machine.run(&format!("{INSIDE}=1 {name} contract::unit"));
    assert!(printed.contains("test contract::unit::"), "{printed}");
    assert_eq!(machine.run("ls /run/systemd/system"), "");
}

fn ops(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("ops").join(file)
}

fn wait_for<T>(what: &str, mut look: impl FnMut() -> Result<T, String>) -> T {
    let mut found = None;
    wait_until(what, || {
        found = look().ok();
        found.is_some()
    });
    found.unwrap()
}

/// A service that runs the launch's command.
struct Service<const HAS_SYSTEMD: bool> {
    name: String,
}

impl<const HAS_SYSTEMD: bool> Fixture for Service<HAS_SYSTEMD> {
    const IS_DIRECT: bool = false;

    fn new(root: &Path) -> Self {
        let hash = blake3::hash(root.as_os_str().as_encoded_bytes());
        Service { name: format!("orch-test-{:.16}.service", hash.to_hex()) }
    }

    fn settings(&self) -> DriverSettings {
        DriverSettings { systemd: HAS_SYSTEMD, ..DriverSettings::default() }
    }

    fn adapt_spec(&self, task: &mut TaskSpec) {
        task.unit = Some(Default::default());
    }

    fn adapt_launch(&self, launch: &mut Launch, _task: &TaskSpec) {
        let quoted = |word: &String| format!("{word:?} ").replace('$', "$$").replace('%', "%%");
        let command: String = launch.command.iter().map(quoted).collect();
        // As under a supervisor, the children of a task that has been stopped get no grace.
        let text = format!("[Service]\nType=exec\nKillMode=mixed\nExecStart={command}\n");
        launch.unit = Some(Box::new(Unit { name: self.name.clone(), text, ..Unit::default() }));
    }
}
