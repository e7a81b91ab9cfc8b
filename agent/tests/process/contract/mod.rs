//! What every driver promises. A driver joins with a [`Fixture`] and a line in [`all`].

mod cases;
mod docker;
mod host;
mod shells;
mod systemd;

use std::path::Path;

use libtest_mimic::Trial;
use orch_agent::drivers::DriverSettings;
use orch_core::spec::TaskSpec;
use orch_reconciler::run::Launch;

use crate::{needing, trial};

/// How to get a shell script run by one driver. Dropping it removes what the driver left.
trait Fixture: Sized + 'static {
    /// `root` is the agent's tasks folder, which exists.
    fn new(root: &Path) -> Self;

    /// Whether orch sends its signals and sets its limits, and not systemd.
    const IS_DIRECT: bool = true;

    fn settings(&self) -> DriverSettings {
        DriverSettings::default()
    }

    /// Makes a process's spec into one of this driver's.
    fn adapt_spec(&self, _task: &mut TaskSpec) {}

    /// The same for its launch, in which `$DIR` must name the task's folder as the task sees it.
    fn adapt_launch(&self, _launch: &mut Launch, _task: &TaskSpec) {}
}

struct Process;

impl Fixture for Process {
    fn new(_root: &Path) -> Self {
        Process
    }
}

struct Isolated;

impl Fixture for Isolated {
    fn new(_root: &Path) -> Self {
        Isolated
    }

    fn adapt_launch(&self, launch: &mut Launch, _task: &TaskSpec) {
        launch.isolated = true;
        launch.env.insert("DIR".into(), orch_reconciler::run::TASK_DIR_INSIDE.into());
    }
}

pub(crate) fn all() -> Vec<Trial> {
    let drivers = [
        suite::<Process>("process", None),
        suite::<docker::Docker>("docker", docker::lacking()),
        suite::<Isolated>("isolated", None),
        systemd::all(),
    ];
    drivers.into_iter().flatten().collect()
}

/// `lacking` is what this machine would need to run it.
fn suite<F: Fixture>(driver: &str, lacking: Option<&str>) -> Vec<Trial> {
    if let Some(what) = lacking {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "CI must have {what}");
    }
    let more = F::IS_DIRECT.then(shells::all::<F>).into_iter().flatten();
    let trials = cases::all::<F>().into_iter().chain(more).map(|(name, case)| {
        let trial = trial(&format!("contract::{driver}::{name}"), move || case(host::Host::new()));
        needing(lacking.unwrap_or_default(), lacking.is_none(), trial)
    });
    trials.collect()
}
