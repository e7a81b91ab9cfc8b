//! The tables' columns. What is stored and what a query sees are both made from this list.
//!
//! A query sees views. What lies under them has names that begin with [`PRIVATE`].

use std::sync::OnceLock;

use orch_api::SqlType;
use orch_core::Hash;
use rusqlite::{Connection, Params};

use self::Column::*;

/// No query may hold this text, and SQLite has no other way to spell a name.
pub(super) const PRIVATE: &str = "orch$";
/// Raise it when the same log is to give other rows.
const REVISION: u32 = 2;

/// The attempts that have no span yet, since they have not ended or may come back.
pub(super) const UNSETTLED: &str = "(closed IS NULL OR state = 'lost')";

#[derive(Clone, Copy)]
pub(super) enum Column {
    Integer(&'static str),
    Real(&'static str),
    Text(&'static str),
    /// Stored as milliseconds.
    Time(&'static str),
    /// Not stored, but worked out by this expression.
    Derived(&'static str, SqlType, &'static str),
    /// Stored, and not shown.
    Hidden(&'static str),
}

/// Its first column is its key. `closed` is the `seq` after which a row no longer changes.
pub(super) struct Table {
    pub name: &'static str,
    pub columns: &'static [Column],
    /// The columns that keep their first value, which a later state may no longer tell.
    kept: &'static [&'static str],
    put: OnceLock<String>,
}

pub(super) static ALL: [&Table; 8] =
    [&EVENTS, &JOBS, &VERSIONS, &ATTEMPTS, &HOSTS, &OFFERS, &BIDS, &ROLLOUTS];

#[rustfmt::skip]
pub(super) static EVENTS: Table = Table::new("events", &[], &[
    Integer("seq"), Time("time"), Text("kind"), Integer("cause"), Text("actor"),
    Text("namespace"), Text("job"), Text("host"), Hidden("record"),
    // It is read from the log, which holds it in a tenth of the room.
    Derived("data", SqlType::Text, "orch$event(record, seq)"),
]);

#[rustfmt::skip]
pub(super) static JOBS: Table = Table::new("jobs", &["submitted"], &[
    Integer("job_id"), Text("namespace"), Text("job"), Text("kind"), Text("template"),
    Text("user"), Text("queue"), Integer("priority"), Integer("version"), Integer("instances"),
    Text("phase"), Text("message"), Time("submitted"), Time("finished"), Time("removed"),
    Hidden("closed"),
]);

#[rustfmt::skip]
pub(super) static VERSIONS: Table = Table::new("versions", &["user"], &[
    Integer("seq"), Text("namespace"), Text("job"), Integer("job_id"), Integer("version"),
    Text("user"), Time("submitted"), Text("spec_hash"), Hidden("closed"), Hidden("stored_spec"),
    Derived("spec", SqlType::Text, "orch$spec(stored_spec)"),
]);

#[rustfmt::skip]
pub(super) static ATTEMPTS: Table = Table::new("attempts", &[], &[
    Integer("seq"), Text("attempt"), Text("namespace"), Text("job"), Integer("job_id"),
    Integer("version"), Text("group_name"), Integer("instance"), Text("user"), Text("queue"),
    Text("host"), Text("state"), Integer("exit_code"), Text("reason"), Text("eviction"),
    Text("message"), Integer("restarts"),
    Time("queued"), Time("placed"), Time("started"), Time("ended"),
    Derived("wait_seconds", SqlType::Real, "(started - queued) / 1000.0"),
    Derived("run_seconds", SqlType::Real, "(ended - started) / 1000.0"),
    Hidden("cpu_millis"), Derived("cores", SqlType::Real, "cpu_millis / 1000.0"),
    Integer("memory_bytes"),
    Hidden("gpu_millis"), Derived("gpus", SqlType::Real, "gpu_millis / 1000.0"),
    Hidden("cpu_ms"), Derived("cpu_seconds", SqlType::Real, "cpu_ms / 1000.0"),
    Integer("peak_bytes"),
    Hidden("template"), Hidden("host_started"), Hidden("closed"),
]);

#[rustfmt::skip]
pub(super) static HOSTS: Table = Table::new("hosts", &[], &[
    Text("host"), Text("state"), Time("since"), Real("cores"), Integer("memory_bytes"),
    Integer("disk_bytes"), Real("gpus"), Text("labels"), Text("attributes"),
]);

#[rustfmt::skip]
pub(super) static OFFERS: Table = Table::new("offers", &[], &[
    Integer("seq"), Text("namespace"), Text("job"), Integer("job_id"), Integer("version"),
    Integer("instances"), Integer("invitations"), Integer("silent"),
    Time("opened"), Time("deadline"), Time("ended"),
]);

#[rustfmt::skip]
pub(super) static BIDS: Table = Table::new("bids", &[], &[
    Integer("seq"), Integer("offer"), Time("time"), Text("namespace"), Text("job"),
    Text("group_name"), Text("host"), Integer("offered"), Integer("spare"), Integer("score"),
    Integer("count"), Integer("penalty"), Text("obstacle"),
]);

#[rustfmt::skip]
pub(super) static ROLLOUTS: Table = Table::new("rollouts", &[], &[
    Integer("seq"), Text("namespace"), Text("job"), Integer("job_id"), Integer("version"),
    Text("state"), Integer("fallback"), Integer("reverts"), Text("message"),
    Time("submitted"), Time("changed"), Hidden("closed"),
]);

impl Column {
    pub(super) fn name(self) -> &'static str {
        let (Integer(name)
        | Real(name)
        | Text(name)
        | Time(name)
        | Derived(name, ..)
        | Hidden(name)) = self;
        name
    }

    /// None if it is not shown.
    pub(super) fn kind(self) -> Option<SqlType> {
        match self {
            Integer(_) => Some(SqlType::Integer),
            Real(_) => Some(SqlType::Real),
            Text(_) => Some(SqlType::Text),
            Time(_) => Some(SqlType::Time),
            Derived(_, kind, _) => Some(kind),
            Hidden(_) => None,
        }
    }

    fn declaration(self) -> Option<String> {
        match self {
            Integer(name) | Time(name) => Some(format!("{name} INTEGER")),
            Real(name) => Some(format!("{name} REAL")),
            Text(name) => Some(format!("{name} TEXT")),
            Hidden(name) => Some(name.into()),
            Derived(..) => None,
        }
    }

    fn shown(self) -> Option<String> {
        match self {
            Integer(name) | Real(name) | Text(name) => Some(name.into()),
            // The cast makes SQLite compare a number with it as text, and so by the collation.
            Time(name) => {
                Some(format!("CAST(orch$time({name}) AS TEXT) COLLATE instant AS {name}"))
            }
            Derived(name, _, expression) => Some(format!("{expression} AS {name}")),
            Hidden(_) => None,
        }
    }
}

impl Table {
    const fn new(
        name: &'static str,
        kept: &'static [&'static str],
        columns: &'static [Column],
    ) -> Self {
        Table { name, columns, kept, put: OnceLock::new() }
    }

    pub(super) fn has(&self, column: &str) -> bool {
        self.columns.iter().any(|it| it.name() == column)
    }

    /// Adds or changes a row. `values` are those of the stored columns, in order.
    pub(super) fn put(&self, db: &Connection, values: impl Params) -> rusqlite::Result<()> {
        let statement = self.put.get_or_init(|| {
            let stored = self.columns.iter().filter(|it| !matches!(it, Derived(..)));
            let names: Vec<_> = stored.map(|it| it.name()).collect();
            let change = |name: &&str| match self.kept.contains(name) {
                true => format!("{name} = coalesce({name}, excluded.{name})"),
                false => format!("{name} = excluded.{name}"),
            };
            let changes = names[1..].iter().map(change).collect::<Vec<_>>().join(", ");
            let (table, marks) = (self.name, vec!["?"; names.len()].join(", "));
            format!("INSERT INTO orch${table} VALUES ({marks}) ON CONFLICT DO UPDATE SET {changes}")
        });
        db.prepare_cached(statement)?.execute(values).map(drop)
    }

    /// With the rows that `only` is true of.
    pub(super) fn view(&self, only: Option<&str>) -> String {
        let name = self.name;
        let columns: Vec<_> = self.columns.iter().filter_map(|it| it.shown()).collect();
        // SQLite moves no condition past an OFFSET. Otherwise a query's own could be tried on a row
        // that it may not see, and tell of that row by failing.
        let source = match only.filter(|_| self.has("job")) {
            Some(only) => format!("(SELECT * FROM orch${name} WHERE {only} LIMIT -1 OFFSET 0)"),
            None => format!("orch${name}"),
        };
        format!("CREATE TEMP VIEW {name} AS SELECT {} FROM {source};", columns.join(", "))
    }
}

/// The statements that make empty tables.
pub(super) fn definitions() -> String {
    let of_rows = ALL.iter().map(|table| {
        let mut columns: Vec<_> = table.columns.iter().filter_map(|it| it.declaration()).collect();
        columns[0] += " PRIMARY KEY";
        format!("CREATE TABLE orch${} ({});", table.name, columns.join(", "))
    });
    let others = format!(
        "CREATE INDEX orch$unsettled ON orch$attempts (seq) WHERE {UNSETTLED};
         CREATE TABLE orch$spans (closed INTEGER, first INTEGER, last INTEGER, series BLOB);
         CREATE TABLE orch$progress (only INTEGER PRIMARY KEY, progress BLOB);"
    );
    of_rows.chain([others]).collect()
}

/// Differs for tables that another release has made in another way.
pub(super) fn layout() -> Hash {
    Hash::of(format!("{REVISION} {}", definitions()).as_bytes())
}
