//! Passes on a container's output, each byte once, also across a time without the engine.
//!
//! An attached connection gives bytes as they come, and none from before it. So the engine also
//! keeps a log, and once that connection has broken the shim finds its place there and goes on
//! from it. Where it cannot be sure of that place, it says so.

mod place;

use std::{
    io::{self, Write},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use bytes::Bytes;
use hyper::{Method, upgrade::Upgraded};
use hyper_util::rt::TokioIo;
use orch_core::{
    Timestamp,
    protocol::session::OutputStream,
    spec::{Container, EngineOptions},
};
use place::{Entry, LOG_FILE_BYTES, LOG_FILES, PIECE_BYTES, Search, Trail, When};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, time::timeout};

use super::engine::{Engine, EngineError, Lines, Reply, next_frame};

/// How long after the end of its output a container may still count as running.
const END_PATIENCE: Duration = Duration::from_secs(10);

/// How a container's output comes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Output {
    /// In the pieces of [`next_frame`], and in a log that is known to hold the very same bytes.
    #[default]
    Logged,
    /// In those pieces alone.
    Attached,
    /// As it is, through a terminal.
    Terminal,
}

impl Output {
    pub(super) fn of(container: &Container, is_podman: bool) -> Self {
        match &*container.engine {
            EngineOptions { tty: true, .. } => Output::Terminal,
            EngineOptions { logging: None, .. } if !is_podman => Output::Logged,
            _ => Output::Attached,
        }
    }

    pub(super) fn log_config(self, container: &Container) -> Value {
        match (&container.engine.logging, self) {
            (Some(logging), _) => json!({"Type": logging.driver, "Config": logging.options}),
            (None, Output::Logged) => {
                let [size, files] = [LOG_FILE_BYTES, LOG_FILES].map(|number| number.to_string());
                let options = json!({
                    "max-size": size,
                    "max-file": files,
                    "compress": "false",
                    "mode": "blocking",
                });
                // Unlike `json-file`, this driver keeps bytes that are not UTF-8.
                json!({"Type": "local", "Config": options})
            }
            (None, _) => json!({"Type": "none"}),
        }
    }
}

#[derive(Default)]
pub(super) struct Delivered {
    output: Output,
    trails: [Trail; 2],
    has_used_log: bool,
    /// Whether each stream ends in a line break that the log left out, if there was one.
    ends_in_guess: [bool; 2],
    in_doubt: bool,
}

impl Delivered {
    pub(super) fn of(output: Output) -> Self {
        Delivered { output, ..Delivered::default() }
    }

    /// False if the connection was seen to break, and not to end.
    pub(super) async fn copy(&mut self, attached: TokioIo<Upgraded>) -> bool {
        let mut attached = tokio::io::BufReader::new(attached);
        while self.output == Output::Terminal {
            let mut bytes = [0; 8192];
            match attached.read(&mut bytes).await {
                Ok(count @ 1..) => self.write(OutputStream::Stdout, &bytes[..count], None),
                end => return end.is_ok(),
            }
        }
        loop {
            match next_frame(&mut attached).await {
                Ok(Some((stream, bytes))) => self.write(stream, &bytes, None),
                end => return end.is_ok(),
            }
        }
    }

    /// Returns when the container has ended. Without a log it is refused, unless that end is what
    /// has closed the connection.
    pub(super) async fn follow_log(
        &mut self,
        engine: &Engine,
        container: &str,
        was_connected: bool,
    ) -> Reply<()> {
        if self.output == Output::Logged {
            return self.copy_log(engine, container, true).await;
        }
        let path = format!("/containers/{container}/wait");
        let patience = if was_connected { END_PATIENCE } else { Duration::ZERO };
        let ended = timeout(patience, engine.post(&path, &Value::Null)).await;
        ended.map_err(|_| EngineError::refused("it has no log"))?.map(drop)
    }

    /// For a container that has ended, with or without the shim there. False unless all of its
    /// output is known to have been passed on.
    pub(super) async fn finish(
        &mut self,
        engine: &Engine,
        details: &Value,
        was_connected: bool,
    ) -> Reply<bool> {
        let (container, state) = (details["Id"].as_str().unwrap_or_default(), &details["State"]);
        if self.output != Output::Logged {
            if !was_connected && state["Status"] != "created" {
                self.doubt();
            }
        } else if state["Status"] != "created"
            && (self.has_used_log || !was_connected || self.is_behind(engine, container).await?)
        {
            self.copy_log(engine, container, false).await?;
            // An engine never reads what a container wrote, if that ends while the engine is down.
            let ended_at = state["FinishedAt"].as_str().unwrap_or_default();
            if self.ends_in_guess.contains(&true)
                || !(was_connected || was_up(engine, ended_at).await?)
            {
                self.doubt();
            }
        }
        Ok(!self.in_doubt)
    }

    /// A connection that is cut between two pieces looks like one that has ended.
    async fn is_behind(&self, engine: &Engine, container: &str) -> Reply<bool> {
        let last = match async { Log::open(engine, container, "tail=1").await?.next().await }.await
        {
            Err(EngineError::Refused { .. }) => None,
            last => last?,
        };
        Ok(last.is_some_and(|entry| !self.trails[entry.stream as usize].ends_with(&entry.bytes)))
    }

    async fn copy_log(&mut self, engine: &Engine, container: &str, follow: bool) -> Reply<()> {
        self.has_used_log = true;
        let (mut log, mut search) =
            (Log::open(engine, container, "follow=false").await?, Search::new(&self.trails));
        while let Some(entry) = log.next().await? {
            search.pass(&entry);
        }
        let (mut last_delivered, is_sure) = search.finish();
        if !is_sure {
            self.doubt();
        }
        let mut log = Log::open(engine, container, &format!("follow={follow}")).await?;
        let mut is_first = [true; 2];
        while let Some(Entry { stream, when, bytes, ends_in_guess }) = log.next().await? {
            let position = stream as usize;
            if let Some(last) = &last_delivered[position] {
                // Unless rotation has taken that entry since the search.
                if !(std::mem::take(&mut is_first[position]) && when.time > last.time) {
                    last_delivered[position].take_if(|last| *last == when);
                    continue;
                }
                last_delivered[position] = None;
                self.doubt();
            }
            let bytes = self.trails[position].what_is_new(&bytes);
            self.write(stream, bytes, Some(when));
            self.ends_in_guess[position] = ends_in_guess;
        }
        Ok(())
    }

    fn write(&mut self, stream: OutputStream, bytes: &[u8], when: Option<When>) {
        // This fails only without a supervisor, and then the container is being killed.
        let _ = match stream {
            OutputStream::Stdout => {
                io::stdout().write_all(bytes).and_then(|()| io::stdout().flush())
            }
            OutputStream::Stderr => io::stderr().write_all(bytes),
        };
        let trail = &mut self.trails[stream as usize];
        match when {
            Some(when) => trail.add_entry(bytes, when.time),
            None => trail.add(bytes, now()),
        }
    }

    pub(super) fn doubt(&mut self) {
        if !std::mem::replace(&mut self.in_doubt, true) {
            let words = "orch: the Docker engine was away, and output of that time may be missing";
            let _ = writeln!(io::stderr(), "{words}");
        }
    }
}

fn now() -> Timestamp {
    Timestamp(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64)
}

/// An engine has its last events in memory alone, so one from before `time` shows that it ran then.
async fn was_up(engine: &Engine, time: &str) -> Reply<bool> {
    let Ok(Timestamp(millis)) = time.parse() else { return Ok(false) };
    let path = format!("/events?since=1&until={}.{:03}", millis / 1000, millis % 1000);
    Ok(engine.lines(Method::GET, &path, &[], Bytes::new()).await?.next().await?.is_some())
}

/// The engine's log of a container.
struct Log {
    frames: Lines,
    /// Of each stream: its last entry, and whether that was a piece of a longer line.
    last: [(When, bool); 2],
}

impl Log {
    async fn open(engine: &Engine, container: &str, option: &str) -> Reply<Log> {
        let query = format!("stdout=true&stderr=true&timestamps=true&{option}");
        let path = format!("/containers/{container}/logs?{query}");
        let frames = engine.lines(Method::GET, &path, &[], Bytes::new()).await?;
        Ok(Log { frames, last: Default::default() })
    }

    async fn next(&mut self) -> Reply<Option<Entry>> {
        let Some((stream, frame)) = self.frames.next_frame().await? else { return Ok(None) };
        let stamp = frame.split(|byte| *byte == b' ').next().filter(|it| it.len() < frame.len());
        let time = stamp.and_then(|it| Some((str::from_utf8(it).ok()?.parse().ok()?, it.len())));
        let (time, length) = time.ok_or_else(|| EngineError::refused("its log has no times"))?;
        let (mut bytes, (last, was_piece)) =
            (frame.slice(length + 1..), &mut self.last[stream as usize]);
        let is_open = !bytes.ends_with(b"\n");
        // The last piece of a long line comes without its line break, as an unfinished line would.
        let ends_in_guess = *was_piece && is_open && bytes.len() < PIECE_BYTES;
        *was_piece = is_open && bytes.len() == PIECE_BYTES;
        if ends_in_guess {
            bytes = [&bytes[..], b"\n"].concat().into();
        }
        *last = When { time, count: if last.time == time { last.count + 1 } else { 0 } };
        Ok(Some(Entry { stream, when: *last, bytes, ends_in_guess }))
    }
}
