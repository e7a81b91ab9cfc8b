//! Serves reads of task output, each in a task of its own.

use std::{collections::HashMap, io, time::Duration};

use bytes::Bytes;
use orch_core::{
    AttemptId, Millis, Refusal, RefusalKind,
    link::{FromAgent, OutputChunk, OutputRead},
};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, timeout_at},
};

use crate::process::Processes;

const MAX_OPEN_READS: usize = 4096;
const MAX_WAIT: Millis = Millis::seconds(60);
/// A read that waits looks for new output this often, and less often as the quiet lasts. The end of
/// the attempt wakes it at once.
const FIRST_LOOK: Duration = Duration::from_millis(2);
const SLOWEST_LOOK: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Reads {
    open: JoinSet<()>,
    ends: HashMap<AttemptId, watch::Sender<bool>>,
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
        self.open.spawn(async move {
            let attempt = read.attempt;
            let chunk = match end {
                Some(end) => await_chunk(read, end, processes).await.map_err(|error| {
                    let message = format!("cannot read the output of attempt {attempt}: {error}");
                    Refusal::new(RefusalKind::Storage, message)
                }),
                None => Err(Refusal::new(
                    RefusalKind::NotFound,
                    format!(
                        "the host has no output of attempt {attempt}: its folder was cleaned up, \
                         or it never started"
                    ),
                )),
            };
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
            tokio::task::spawn_blocking(move || chunk_now(&asked, ended, &processes)).await??;
        if ended || !chunk.bytes.is_empty() || Instant::now() >= deadline {
            return Ok(chunk);
        }
        let _ = timeout_at(deadline.min(Instant::now() + pause), end.changed()).await;
        pause = SLOWEST_LOOK.min(pause * 2);
    }
}

fn chunk_now(read: &OutputRead, ended: bool, processes: &Processes) -> io::Result<OutputChunk> {
    let from = |offset| match processes.read_output(read.attempt, read.task, read.stream, offset) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok((offset, Bytes::new())),
        result => result,
    };
    let (offset, bytes) = from(read.offset)?;
    let ended = ended && (bytes.is_empty() || from(offset + bytes.len() as u64)?.1.is_empty());
    Ok(OutputChunk { offset, bytes, ended })
}
