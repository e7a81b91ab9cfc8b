use anyhow::Result;
use clap::Args;
use serde::Serialize;

use crate::{
    exit::{Exit, usage},
    input::{args::Globals, history::gap_lines},
};

const EXAMPLES: &str = "\
Examples:
  orch store repair                        Mend the log of a stopped server

Stop the server first; tasks keep running. The damaged files are kept, and what is lost is recorded
as a gap. A sound log is left as it is. It is safe to interrupt, and to run again.";

const LOST_END: &str = "\
The end of the log is lost. At the next start each host is asked what it ran, as after a restore.
Changes from after that moment may be lost: look at `orch status` and `orch token list`, and stop or
revoke again what is not carried over.
";
const COPY: &str = "This is a cluster's copy. Its server gets what it lacks from the others.\n";

/// Go on from the last state that can be proved, and record the gap
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Repair {}

#[derive(Serialize)]
struct Outcome {
    repaired: bool,
    #[serde(flatten)]
    repair: Option<orch_server::Repair>,
}

impl Repair {
    pub(crate) fn run(self, globals: &Globals) -> Result<Exit> {
        if !globals.is_local() {
            return Err(usage("a repair works on a data folder; run it on the server's machine"));
        }
        let repair = orch_server::repair(&globals.data_dir()?)?;
        if let Some(lost) = repair.as_ref().map(|it| &it.lost_secrets).filter(|it| !it.is_empty()) {
            let names = super::restore::some_of(lost);
            crate::render::warn(format!(
                "these secrets have lost their values; set or delete them again: {names}"
            ));
        }
        let outcome = Outcome { repaired: repair.is_some(), repair };
        let sound = || "The log is sound, and nothing was changed.\n".into();
        globals.print(&outcome, || outcome.repair.as_ref().map_or_else(sound, describe))
    }
}

fn describe(repair: &orch_server::Repair) -> String {
    let found: String = repair.damage.iter().map(|finding| format!("Found: {finding}\n")).collect();
    let reach = match repair.seq {
        Some(seq) => format!("It goes on from seq {seq} ({}).", repair.time),
        None => "None of its events could be proved.".into(),
    };
    let end = match (repair.copy, repair.lost_end) {
        (true, _) => COPY,
        (false, true) => LOST_END,
        (false, false) => "The present state is whole.\n",
    };
    format!(
        "{found}Repaired the log. {reach}\n{}{end}{}Digest: {}\nThe damaged files are in {}.\n",
        gap_lines(&repair.gaps),
        super::restore::describe_carried(&repair.carried_over),
        repair.digest,
        repair.aside.display()
    )
}
