use anyhow::Result;
use clap::Args;
use orch_api::Compacted;
use orch_core::{Millis, format_bytes};
use orch_log::{Retention, RocksLog};

use crate::{
    exit::{Exit, usage},
    input::args::Globals,
    render::counted,
};

const EXAMPLES: &str = "\
Examples:
  orch store compact                       Archive now, on a running server or in a stopped one's folder
  orch store compact --retain-for 90d      With no server running, also remove older archives

A server does this by itself as its log grows.";

/// Move the log's records to a compressed archive now
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Compact {
    #[command(flatten)]
    retention: RetentionArgs,
}

/// How much history to keep.
#[derive(Debug, Args)]
pub(crate) struct RetentionArgs {
    /// Remove archives once their last event is this old [default: keep all]
    #[arg(long, value_name = "DURATION", value_parser = orch_jobfile::parse_duration)]
    retain_for: Option<Millis>,
    /// Remove the oldest archives while the log takes more than this [default: keep all]
    #[arg(long, value_name = "SIZE", value_parser = orch_jobfile::parse_size)]
    retain_size: Option<u64>,
}

impl RetentionArgs {
    pub(crate) fn limits(&self) -> Retention {
        Retention { max_age: self.retain_for, max_bytes: self.retain_size }
    }
}

impl Compact {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let retention = self.retention.limits();
        let compacted = if globals.is_local() && !RocksLog::is_in_use(&globals.data_dir()?) {
            orch_server::compact_folder(&globals.data_dir()?, retention)?
        } else if retention == Retention::default() {
            globals.client()?.compact().await?
        } else {
            return Err(usage(
                "a running server has its own limits; give it these options instead",
            ));
        };
        globals.print(&compacted, || describe(&compacted))
    }
}

fn describe(compacted: &Compacted) -> String {
    let Compacted { archived_events, first_seq, archive_bytes, removed_archives } = *compacted;
    let removed = match removed_archives {
        0 => String::new(),
        count => format!("Retention removed {}. ", counted(count as u64, "archive")),
    };
    let (events, size) =
        (counted(archived_events - first_seq, "event"), format_bytes(archive_bytes));
    format!("{removed}The archives hold {events} from seq {first_seq}, in {size}.\n")
}
