//! Serves reads of task output, each in a task of its own.

use std::{
    collections::{HashMap, HashSet},
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use orch_core::{
    AttemptId, Millis, Refusal, RefusalKind,
    protocol::session::{FromAgent, OutputChunk, OutputRead, OutputStream},
};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, timeout_at},
};

use crate::{lock, supervisor::Processes};

const MAX_OPEN_READS: usize = 4096;
const MAX_WAIT: Millis = Millis::seconds(60);
/// A read that waits looks for new output this often, and less often as the quiet lasts. The end of
/// the attempt wakes it at once.
const FIRST_LOOK: Duration = Duration::from_millis(2);
const SLOWEST_LOOK: Duration = Duration::from_millis(100);
/// A reader that has taken nothing for this long no longer keeps a folder past its time.
const READER_PATIENCE: Duration = Duration::from_secs(30);

/// An attempt, a task, and whether it is its standard error.
type StreamId = (AttemptId, u32, bool);

#[derive(Default)]
pub(super) struct Reads {
    open: JoinSet<()>,
    ends: HashMap<AttemptId, watch::Sender<bool>>,
    /// When each stream last gave a reader bytes that were not its last.
    unfinished: Arc<Mutex<HashMap<StreamId, Instant>>>,
}

impl Reads {
    /// `has_ended` is none if the attempt is over and nothing of it is left.
    pub(super) fn serve(
        &mut self,
        (request, read): (u64, OutputRead),
        has_ended: Option<bool>,
        processes: &Processes,
        to_server: &mpsc::Sender<FromAgent>,
    ) {
        while self.open.try_join_next().is_some() {}
        if self.open.len() >= MAX_OPEN_READS {
            let busy = format!("the host already serves {MAX_OPEN_READS} reads of output");
            let chunk = Err(Refusal::new(RefusalKind::Unavailable, busy));
            return drop(to_server.try_send(FromAgent::Output { request, chunk }));
        }
        let end = has_ended.map(|ended| match ended {
            true => watch::channel(true).1,
            false => self.ends.entry(read.attempt).or_default().subscribe(),
        });
        let (processes, to_server) = (processes.clone(), to_server.clone());
        let unfinished = self.unfinished.clone();
        self.open.spawn(async move {
            let attempt = read.attempt;
            let stream = (attempt, read.task, read.stream == OutputStream::Stderr);
            let chunk = match end {
                Some(end) => await_chunk(read, end, processes).await,
                None => Err(io::ErrorKind::NotFound.into()),
            };
            match chunk.as_ref().is_ok_and(|chunk| !chunk.ended && !chunk.bytes.is_empty()) {
                true => lock(&unfinished).insert(stream, Instant::now()),
                false => lock(&unfinished).remove(&stream),
            };
            let chunk = chunk.map_err(|error| refusal(attempt, &error));
            let _ = to_server.send(FromAgent::Output { request, chunk }).await;
        });
    }

    pub(super) fn attempt_ended(&mut self, id: AttemptId) {
        if let Some(end) = self.ends.remove(&id) {
            end.send_replace(true);
        }
    }

    pub(super) fn forget_unwatched(&mut self) {
        self.ends.retain(|_, end| !end.is_closed());
        lock(&self.unfinished).retain(|_, read_at| read_at.elapsed() < READER_PATIENCE);
    }

    /// The attempts whose readers have more to fetch.
    pub(super) fn being_read(&self) -> HashSet<AttemptId> {
        lock(&self.unfinished).keys().map(|(attempt, ..)| *attempt).collect()
    }
}

async fn await_chunk(
    read: OutputRead,
    mut end: watch::Receiver<bool>,
    processes: Processes,
) -> io::Result<OutputChunk> {
    let deadline = Instant::now() + read.wait.min(MAX_WAIT).into();
    let mut pause = FIRST_LOOK;
    loop {
        // Looked at before the read, so that the last bytes cannot fall between the two.
        let ended = *end.borrow();
        let (asked, processes) = (read.clone(), processes.clone());
        let chunk =
            tokio::task::spawn_blocking(move || processes.output_chunk(&asked, ended)).await??;
        if ended || !chunk.bytes.is_empty() || Instant::now() >= deadline {
            return Ok(chunk);
        }
        let _ = timeout_at(deadline.min(Instant::now() + pause), end.changed()).await;
        pause = SLOWEST_LOOK.min(pause * 2);
    }
}

fn refusal(attempt: AttemptId, error: &io::Error) -> Refusal {
    if error.kind() != io::ErrorKind::NotFound {
        let message = format!("cannot read the output of attempt {attempt}: {error}");
        return Refusal::new(RefusalKind::Storage, message);
    }
    let why = "its folder was cleaned up, or it never started";
    Refusal::new(
        RefusalKind::NotFound,
        format!("the host has no output of attempt {attempt}: {why}"),
    )
}
