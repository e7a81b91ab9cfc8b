//! Real tasks under real supervisors. The tests have their own `main`, since the helper is this
//! binary executed again.

mod adoption;
mod agent;
mod confinement;
mod contract;
mod fixture;
mod output;
mod starting;
mod stopping;

use libtest_mimic::{Arguments, Trial};

/// Makes a trial of each function, under its name.
macro_rules! trials {
    ($($test:ident),+ $(,)?) => {
        vec![$($crate::trial(stringify!($test), $test)),+]
    };
}
use trials;

fn trial(name: &str, test: impl FnOnce() + Send + 'static) -> Trial {
    Trial::test(name, || {
        test();
        Ok(())
    })
}

/// Skips the trial, and says why, on a host that lacks something.
fn needing(what: &str, available: bool, trial: Trial) -> Trial {
    if available { trial } else { trial.with_kind(format!("needs {what}")).with_ignored_flag(true) }
}

fn main() {
    orch_agent::run_helper_if_asked();
    agent::act_as_agent_if_asked();
    let all = [
        starting::all(),
        stopping::all(),
        adoption::all(),
        output::all(),
        confinement::all(),
        contract::all(),
    ];
    libtest_mimic::run(&Arguments::from_args(), all.into_iter().flatten().collect()).exit();
}
