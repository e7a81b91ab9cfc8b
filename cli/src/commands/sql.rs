use std::io::{self, Read};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use orch_api::SqlQuery;
use orch_core::{Millis, Name};

use crate::{
    exit::{Exit, usage},
    input::args::{Globals, namespace_or_env},
    render::{self, Stream, parquet, rows},
};

const EXAMPLES: &str = "\
Examples:
  orch sql 'SELECT * FROM columns'         List the tables and their columns
  orch sql \"SELECT job, host, exit_code FROM attempts WHERE state = 'failed'\"
  orch sql \"SELECT queue, avg(wait_seconds) FROM attempts WHERE started > ago('7d') GROUP BY 1\"
  orch sql 'SELECT * FROM attempts' --format parquet > attempts.parquet
  orch sql - < report.sql                  Read the query from standard input

The tables are events, jobs, versions, attempts, hosts, offers, bids and rollouts.";

/// Query the history with SQL
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Sql {
    /// One SELECT in SQLite's dialect, or - for standard input
    query: String,
    /// How to print the rows; --json prints one object a line [default: table]
    #[arg(long)]
    format: Option<Format>,
    /// Give up after this long, at most 45s [default: 20s]
    #[arg(long, value_name = "DURATION", value_parser = orch_jobfile::parse_duration)]
    timeout: Option<Millis>,
    /// Only this namespace's rows
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Format {
    Table,
    Json,
    Csv,
    Parquet,
}

impl Sql {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let format = match (self.format, globals.json) {
            (None | Some(Format::Json), true) => Format::Json,
            (Some(_), true) => return Err(usage("give either --json or --format")),
            (format, false) => format.unwrap_or(Format::Table),
        };
        if format == Format::Parquet && Stream::Stdout.is_terminal() {
            return Err(usage("Parquet is not text; send it to a file with > FILE"));
        }
        let query = if self.query == "-" { read_query()? } else { self.query };
        let namespace = namespace_or_env(self.namespace);
        let query = SqlQuery { query, namespace, timeout_ms: self.timeout };
        query.check().map_err(usage)?;
        let result = globals.client()?.sql(&query, |it| render::note(it)).await?;
        Stream::Stdout.write(&match format {
            Format::Table => rows::table(&result).into_bytes(),
            Format::Json => rows::json_lines(&result)?,
            Format::Csv => rows::csv(&result, Stream::Stdout.is_terminal())?,
            Format::Parquet => parquet::encode(&result)?,
        })?;
        Ok(Exit::DONE)
    }
}

fn read_query() -> Result<String> {
    // Enough for the longest query in any encoding, and for a longer one to be refused.
    let (mut bytes, most) = (Vec::new(), 8 * SqlQuery::MAX_BYTES as u64);
    io::stdin().take(most).read_to_end(&mut bytes).context("cannot read standard input")?;
    orch_jobfile::decode("standard input", &bytes).map_err(|problems| usage(problems.to_string()))
}
