//! The log as SQLite tables, for `orch sql` and `orch usage`.
//!
//! The tables are a cache. A server makes them when it is first asked, and keeps them from then on.
//! They are written from committed records by whoever needs them next, so no commit waits for them,
//! and they are made again whenever they do not continue this log.

mod budget;
mod build;
mod file;
pub(crate) mod query;
mod schema;
mod spans;
pub(crate) mod usage;

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use orch_api::BUILDING_TABLES;
use orch_core::{Event, Name, Refusal, RefusalKind, Seq, Timestamp, spec::JobSpec};
use orch_record::LogError;
use rusqlite::{Connection, ErrorCode};
use tokio::{
    sync::{Mutex, Notify},
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use self::build::Builder;
use crate::runtime::{
    node::Node,
    refusals::{stopping, storage, unavailable},
};

/// Commits gather for this long, so that they share a transaction.
const GATHER: Duration = Duration::from_secs(1);
/// While the log grows and nobody waits, each step is followed by a rest this many times as long.
const REST_FACTOR: u32 = 15;
const MAX_REST: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_secs(60);
/// How long a request builds before it is told to ask again.
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Tables {
    builder: Arc<Mutex<Builder>>,
    /// Tells the background that there are tables to keep.
    asked: Notify,
    /// Of the events that the log keeps, in hundredths.
    share_read: AtomicU64,
    is_stopping: Arc<AtomicBool>,
}

/// What a caller may see.
#[derive(Clone)]
pub(crate) struct Sight {
    pub namespace: Option<Name>,
    /// Says by a job's name whether it is reached. None if all are.
    pub jobs: Option<Reaches>,
    pub hider: Arc<dyn Hider>,
}

pub(crate) type Reaches = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// Takes out the values that a caller may not see.
pub(crate) trait Hider: Send + Sync {
    fn hide_in_spec(&self, spec: &mut Arc<JobSpec>);
    fn hide_in_event(&self, event: &mut Event);
}

impl Sight {
    fn sees(&self, namespace: &str, job: &str) -> bool {
        self.namespace.as_ref().is_none_or(|only| **only == *namespace)
            && self.jobs.as_ref().is_none_or(|reaches| reaches(job))
    }
}

/// The tables at one moment. They can only be read.
pub(crate) struct Reader {
    connection: Connection,
    next_seq: Seq,
    /// Before which retention has removed the events.
    horizon: Option<Timestamp>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("{0}")]
    Damaged(String),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl From<LogError> for Failure {
    fn from(error: LogError) -> Self {
        storage(error).into()
    }
}

impl Failure {
    /// Whether new tables would mend it.
    fn is_of_the_file(&self) -> bool {
        use ErrorCode::*;
        match self {
            Failure::Sqlite(error) => !matches!(
                error.sqlite_error_code(),
                Some(OperationInterrupted | OutOfMemory | DatabaseBusy | DatabaseLocked)
            ),
            Failure::Damaged(_) => true,
            Failure::Io(_) | Failure::Refused(_) => false,
        }
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refused(refusal) => refusal,
            other => Refusal::new(RefusalKind::Storage, format!("cannot use the tables: {other}")),
        }
    }
}

impl Tables {
    pub(crate) fn of(data_dir: &Path) -> Self {
        let (asked, is_stopping) = (Notify::new(), Arc::<AtomicBool>::default());
        let folder = data_dir.join(file::FOLDER);
        if folder.exists() {
            asked.notify_one();
        }
        let builder = Arc::new(Mutex::new(Builder::new(folder, is_stopping.clone())));
        Tables { builder, asked, share_read: 0.into(), is_stopping }
    }
}

/// Reads some more of the log. Gives the next `seq`, or none if that was all of it.
async fn step(node: &Arc<Node>) -> Result<Option<Seq>, Refusal> {
    let (mut builder, node) = (node.tables.builder.clone().lock_owned().await, node.clone());
    let stepped = spawn_blocking(move || {
        let committed = node.committed();
        let covered = builder.step(&node.store, &committed)?;
        let kept = committed.head.next_seq.saturating_sub(covered.start).max(1);
        node.tables.share_read.store((covered.end - covered.start) * 100 / kept, Ordering::Relaxed);
        Ok((covered.end < committed.head.next_seq).then_some(covered.end))
    });
    stepped.await.unwrap_or_else(|_| Err(stopping()))
}

/// Until the tables have `wanted` events.
async fn catch_up(node: &Arc<Node>, wanted: Seq) -> Result<(), Refusal> {
    node.tables.asked.notify_one();
    let steps = async {
        while step(node).await?.is_some_and(|next| next < wanted) {}
        Ok(())
    };
    timeout(PATIENCE, steps).await.unwrap_or_else(|_| {
        let share = node.tables.share_read.load(Ordering::Relaxed);
        Err(unavailable(format!("{BUILDING_TABLES} from the log, and have {share}% of it")))
    })
}

/// Work for a thread of the caller's choice.
pub(crate) type Work<T> = Box<dyn FnOnce() -> Result<Option<T>, Refusal> + Send>;

/// Asks a question of tables that have all that is committed by now. If they turn out to be
/// damaged, it asks again of new ones.
pub(crate) async fn read<T: Send + 'static, Running>(
    node: &Arc<Node>,
    on_a_thread: impl Fn(Work<T>) -> Running,
    question: impl Fn(Reader) -> Result<T, Failure> + Clone + Send + 'static,
) -> Result<T, Refusal>
where
    Running: Future<Output = Result<Option<T>, Refusal>>,
{
    for may_retry in [true, false] {
        let wanted = node.committed().head.next_seq;
        catch_up(node, wanted).await?;
        let (builder, question) = (node.tables.builder.clone(), question.clone());
        let work = move || {
            let reader = builder.blocking_lock().reader(wanted);
            match reader.and_then(|reader| reader.map(question).transpose()) {
                Err(failure) if may_retry && failure.is_of_the_file() => {
                    builder.blocking_lock().discard(&failure);
                    Ok(None)
                }
                answer => Ok(answer?),
            }
        };
        if let Some(answer) = on_a_thread(Box::new(work)).await? {
            return Ok(answer);
        }
    }
    Err(unavailable(format!("{BUILDING_TABLES} again")))
}

/// Runs until `stop`, and then closes the tables.
pub(crate) async fn keep(node: Arc<Node>, stop: CancellationToken) {
    stop.run_until_cancelled(follow(&node)).await;
    node.tables.is_stopping.store(true, Ordering::Relaxed);
    let mut builder = node.tables.builder.clone().lock_owned().await;
    let _ = spawn_blocking(move || builder.close()).await;
}

async fn follow(node: &Arc<Node>) {
    let mut commits = node.commits();
    node.tables.asked.notified().await;
    sleep(GATHER).await;
    loop {
        commits.mark_unchanged();
        let began = Instant::now();
        match step(node).await {
            Ok(None) => {
                let rest = rest_after(began).max(GATHER);
                let _ = commits.changed().await;
                sleep(rest).await;
            }
            Ok(Some(_)) if commits.has_changed().is_ok_and(|has| has) => {
                sleep(rest_after(began)).await;
            }
            Ok(Some(_)) => {}
            Err(refusal) => {
                tracing::warn!("the tables are behind the log: {refusal}");
                sleep(RETRY_AFTER).await;
                node.tables.asked.notified().await;
            }
        }
    }
}

fn rest_after(began: Instant) -> Duration {
    MAX_REST.min(began.elapsed() * REST_FACTOR)
}
