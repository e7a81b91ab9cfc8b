//! Runs a caller's query on a connection of its own, which can only read, and only through views
//! that hold what the caller may see.

mod functions;
mod results;

use std::{
    ptr, thread,
    time::{Duration, Instant},
};

use orch_api::SqlQuery;
use orch_core::{Millis, format_bytes};
use orch_log::RocksLog;
use rusqlite::{
    Connection, Error, ErrorCode, ffi,
    hooks::{AuthAction, AuthContext, Authorization},
    limits::Limit,
};
use tokio_util::sync::CancellationToken;

use super::{Failure, Reader, Sight, budget::Budget, schema};
use crate::runtime::refusals::invalid;

const MAX_MEMORY_BYTES: u64 = 512 << 20;
/// Of one value or row. The largest event fits, with every character escaped.
const MAX_VALUE_BYTES: i32 = 8 << 20;
/// SQLite recurses as deep as a query nests. Only the pages that it touches take memory.
const STACK_BYTES: usize = 64 << 20;
const ONLY_READS: &str = "a query must be one SELECT, which reads only the tables that \
    `SELECT * FROM columns` lists";

/// When a query is to end unfinished.
#[derive(Clone)]
pub(crate) struct Limits {
    pub timeout: Millis,
    /// Its caller has gone.
    pub abandoned: CancellationToken,
}

/// Gives an [`orch_api::SqlResult`] as JSON.
pub(crate) fn run(
    reader: Reader,
    log: &RocksLog,
    caller: (&Sight, &Limits),
    query: &str,
) -> Result<Vec<u8>, Failure> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().name("query".into()).stack_size(STACK_BYTES);
        let running = thread.spawn_scoped(scope, || run_here(reader, log, caller, query))?;
        running.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn run_here(
    Reader { mut connection, next_seq, .. }: Reader,
    log: &RocksLog,
    (sight, limits): (&Sight, &Limits),
    query: &str,
) -> Result<Vec<u8>, Failure> {
    if query.to_ascii_lowercase().contains(schema::PRIVATE) || query.contains('\0') {
        return Err(invalid(ONLY_READS).into());
    }
    let deadline = Instant::now() + Duration::from(limits.timeout);
    let abandoned = limits.abandoned.clone();
    let is_over = move || Instant::now() >= deadline || abandoned.is_cancelled();
    functions::add(&connection, log, sight, is_over.clone())?;
    connection.execute_batch(&views(sight))?;
    confine(&mut connection)?;
    connection.progress_handler(1000, Some(is_over.clone()))?;

    let _budget = Budget::new(MAX_MEMORY_BYTES, deadline);
    let answer = || {
        let mut statement = connection.prepare(query)?;
        if !statement.readonly() || statement.is_explain() != 0 || statement.column_count() == 0 {
            return Err(invalid(ONLY_READS).into());
        }
        results::encode(&mut statement, next_seq.checked_sub(1))
    };
    answer().map_err(|failure| match failure {
        Failure::Sqlite(_) if is_over() => {
            let (timeout, most) = (limits.timeout, SqlQuery::MAX_TIMEOUT);
            let advice = format!("ask for less, or give it a timeout of up to {most}");
            invalid(format!("the query passed its time limit of {timeout}; {advice}")).into()
        }
        Failure::Sqlite(error) => explain(error),
        other => other,
    })
}

fn views(sight: &Sight) -> String {
    let only = match (&sight.namespace, &sight.jobs) {
        (None, None) => None,
        _ => Some("orch$sees(namespace, job)"),
    };
    let columns = schema::ALL.iter().flat_map(|table| {
        table.columns.iter().filter_map(|column| {
            let kind = format!("{:?}", column.kind()?).to_lowercase();
            Some(format!("('{}', '{}', '{kind}')", table.name, column.name()))
        })
    });
    let listing = format!(
        "CREATE TEMP VIEW columns (table_name, column_name, type) AS VALUES {};",
        columns.collect::<Vec<_>>().join(", ")
    );
    schema::ALL.iter().map(|table| table.view(only)).chain([listing]).collect()
}

fn confine(db: &mut Connection) -> rusqlite::Result<()> {
    db.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)?;
    db.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
    db.set_limit(Limit::SQLITE_LIMIT_FUNCTION_ARG, 127)?;
    // Some virtual tables would show the file's pages.
    let mut kept = [c"json_each".as_ptr(), c"json_tree".as_ptr(), ptr::null()];
    // SAFETY: the connection is open, and the list of names ends with a null pointer.
    unsafe { ffi::sqlite3_drop_modules(db.handle(), kept.as_mut_ptr()) };
    db.authorizer(Some(|context: AuthContext| {
        let is_allowed = match context.action {
            AuthAction::Select | AuthAction::Recursive => true,
            AuthAction::Read { table_name, .. } => {
                !["sqlite_", "pragma_"].iter().any(|it| table_name.to_lowercase().starts_with(it))
            }
            AuthAction::Function { function_name } => !functions::is_barred(function_name),
            _ => false,
        };
        if is_allowed { Authorization::Allow } else { Authorization::Deny }
    }))
}

/// Tells the query's own faults from the file's.
fn explain(error: Error) -> Failure {
    use ErrorCode::*;
    let (code, message) = match &error {
        Error::SqliteFailure(it, message) => (Some(it.code), message.clone()),
        Error::SqlInputError { error, msg, .. } => (Some(error.code), Some(msg.clone())),
        _ => (None, None),
    };
    let message = message.unwrap_or_else(|| error.to_string());
    let message = match code {
        Some(DatabaseCorrupt | NotADatabase | SystemIoFailure | CannotOpen) => return error.into(),
        Some(OutOfMemory) => format!(
            "the query needs more than {} of memory; sort or group fewer rows",
            format_bytes(MAX_MEMORY_BYTES)
        ),
        Some(TooBig) => {
            format!("a value can take at most {}", format_bytes(MAX_VALUE_BYTES as u64))
        }
        Some(AuthorizationForStatementDenied) => ONLY_READS.into(),
        _ if matches!(error, Error::MultipleStatement | Error::Empty) => ONLY_READS.into(),
        _ if message.starts_with("cannot modify") => ONLY_READS.into(),
        _ if message.starts_with("no such table") || message.starts_with("no such column") => {
            format!("{message}; `SELECT * FROM columns` lists the tables and their columns")
        }
        _ => message,
    };
    invalid(format!("the query is refused: {message}")).into()
}
