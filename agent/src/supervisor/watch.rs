//! The agent's side of one run.
//!
//! After a launch it listens to the supervisor. Whenever that tells it too little, and for an
//! adoption, it goes by the run file.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::net::UnixStream as StdUnixStream,
    sync::Arc,
    thread,
    time::Duration,
};

use orch_reconciler::run::{Launch, RunEnd, RunEvent, RunId};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, Interest, unix::AsyncFd},
    net::UnixStream,
    sync::{mpsc, oneshot},
    task::spawn_blocking,
};

use super::{
    Running, Shared, Wishes,
    cgroup::Cgroup,
    forker::ORIGINAL_OPEN_FILES,
    if_found, lock, monitor,
    procfs::Identity,
    run_file::{self, Progress, Step, frame},
    task::Orders,
    traces::slot_of,
    warn_once,
};

/// A request is lost if the forker dies with it.
const LAUNCH_TRIES: usize = 3;
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Follows a run to its end, or until nobody listens.
pub(super) async fn run(
    shared: Arc<Shared>,
    id: RunId,
    wishes: Arc<Wishes>,
    launch: Option<Launch>,
    events: mpsc::UnboundedSender<RunEvent>,
) {
    let mut watch = Watch { shared: &shared, id, wishes: &wishes, events: &events };
    let follow = async {
        match launch {
            Some(launch) => watch.launch(launch).await,
            None => watch.adopt().await,
        }
    };
    let end = tokio::select! {
        end = follow => Some(end),
        () = events.closed() => None,
    };
    // Before the event, whose receiver may launch this very run.
    lock(&shared.watched).remove(&id);
    lock(&shared.survivors).remove(&slot_of(id));
    if let Some(end) = end {
        let _ = events.send(RunEvent::Ended { id, end });
    }
}

struct Watch<'a> {
    shared: &'a Arc<Shared>,
    id: RunId,
    wishes: &'a Wishes,
    events: &'a mpsc::UnboundedSender<RunEvent>,
}

impl Watch<'_> {
    async fn launch(&mut self, launch: Launch) -> RunEnd {
        let orders = Orders {
            cgroups: self.shared.cgroups.for_run(&launch),
            launch,
            root: self.shared.folders.root().into(),
            boot: self.shared.boot.clone(),
            open_files: *ORIGINAL_OPEN_FILES,
        };
        for _ in 0..LAUNCH_TRIES {
            let end = match self.launch_once(&orders).await {
                Ok(Some(end)) => end,
                Ok(None) => self.adopt().await,
                Err(error) => RunEnd::cannot_start(format!("cannot launch the task: {error}")),
            };
            if end != RunEnd::NeverLaunched {
                return end;
            }
        }
        RunEnd::cannot_start("cannot launch the task: orch's helper process keeps dying")
    }

    /// An error means that no orders were sent, and `None` that the run file has the answer.
    async fn launch_once(&mut self, orders: &Orders) -> io::Result<Option<RunEnd>> {
        let mut permit = self.shared.launch_permits.acquire().await.ok();
        let (shared, id) = (self.shared.clone(), self.id);
        let Some(socket) = spawn_blocking(move || request_supervisor(&shared, id)).await?? else {
            return Ok(None);
        };
        socket.set_nonblocking(true)?;
        let mut socket = UnixStream::from_std(socket)?;
        // If these fail, the other end has closed, and the read below finds out why.
        let _ = socket.write_all(&frame::encode(orders)?).await;
        let _ = socket.shutdown().await;
        let mut supervisor = None;
        let mut received = Vec::with_capacity(512);
        loop {
            let read = tokio::select! {
                read = socket.read_buf(&mut received) => read,
                () = self.relay_wishes(supervisor) => continue,
            };
            if !read.is_ok_and(|bytes| bytes > 0) {
                return Ok(None);
            }
            let mut rest = &received[..];
            while let Some(step) = frame::take(&mut rest) {
                match step {
                    Step::Begun(begun) => supervisor = Some(begun.supervisor),
                    Step::Started { pid, unenforced, .. } => {
                        drop(permit.take());
                        unenforced.into_iter().for_each(warn_once);
                        if let Some(supervisor) = supervisor {
                            self.report_start(pid, supervisor, orders.cgroups.clone());
                        }
                    }
                    Step::Measured(_) => {}
                    Step::Ended(end) => return Ok(Some(end)),
                }
            }
            received = rest.to_vec();
        }
    }

    /// An error here, such as too many open files, says nothing about the run, which may be fine.
    async fn adopt(&mut self) -> RunEnd {
        let mut warned = false;
        loop {
            match self.follow_run_file().await {
                Ok(end) => return end,
                Err(error) if !std::mem::replace(&mut warned, true) => {
                    let RunId { attempt, task, .. } = self.id;
                    tracing::warn!(%attempt, task, %error, "cannot adopt a task yet; still trying");
                }
                Err(_) => {}
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }

    async fn follow_run_file(&mut self) -> io::Result<RunEnd> {
        let progress = self.read_run_file().await?;
        let (supervisor, cgroups, pid) = match (progress, self.shared.survivor(self.id)) {
            (Progress::Ended(end), _) => return Ok(end),
            (Progress::Begun { begun, pid }, _) if begun.boot == self.shared.boot => {
                (begun.supervisor, begun.cgroups(), pid)
            }
            (_, Some(survivor)) => (survivor.supervisor, self.cgroups_left(), None),
            (Progress::Begun { .. }, None) => return Ok(RunEnd::HostRestarted),
            (Progress::NotBegun, None) if self.cgroups_left().is_empty() => {
                return Ok(RunEnd::NeverLaunched);
            }
            (_, None) => return kill_remains(self.cgroups_left(), None).await,
        };
        if let Some(pidfd) = supervisor.open()? {
            // SAFETY: an `OwnedFd` keeps one descriptor open for as long as it lives.
            let pidfd = unsafe { AsyncFd::register_with_interest(pidfd, Interest::READABLE) }?;
            if let Some(pid) = pid.or_else(|| Some(supervisor.task()?.as_raw_pid() as u32)) {
                self.report_start(pid, supervisor, cgroups.clone());
            }
            tokio::select! {
                exited = pidfd.readable() => drop(exited?),
                () = self.relay_wishes(Some(supervisor)) => {}
            }
        }
        match self.read_run_file().await? {
            Progress::Ended(end) => Ok(end),
            _ => kill_remains(cgroups, Some(supervisor)).await,
        }
    }

    /// For a run whose file does not name them.
    fn cgroups_left(&self) -> Vec<Cgroup> {
        let mut cgroups = self.shared.cgroups.all_of(self.id);
        cgroups.retain(|cgroup| cgroup.path().exists());
        cgroups
    }

    /// Waits for a launch that is under way.
    async fn read_run_file(&self) -> io::Result<Progress> {
        let (path, run) = (self.shared.run_file(self.id), self.id.run);
        on_own_thread(move || {
            let Some(file) = if_found(File::open(path))? else { return Ok(Progress::NotBegun) };
            file.lock_shared()?;
            let progress = run_file::read(&file, run);
            // Closing is not enough while a fork of the agent has a copy of the descriptor.
            file.unlock()?;
            progress
        })
        .await?
    }

    /// Never returns. Wishes wait while there is no supervisor.
    async fn relay_wishes(&self, supervisor: Option<Identity>) {
        let Some(supervisor) = supervisor else { return std::future::pending().await };
        loop {
            let (wish, signal) = tokio::select! {
                () = self.wishes.stop.notified() => (&self.wishes.stop, monitor::STOP),
                () = self.wishes.reread_lease.notified() => {
                    (&self.wishes.reread_lease, monitor::REREAD_LEASE)
                }
            };
            if supervisor.signal(signal).is_err() {
                wish.notify_one();
                tokio::time::sleep(RETRY_AFTER).await;
            }
        }
    }

    fn report_start(&self, pid: u32, supervisor: Identity, cgroups: Vec<Cgroup>) {
        if self.wishes.running.set(Running { supervisor, first: pid, cgroups }).is_ok() {
            let _ = self.events.send(RunEvent::Started { id: self.id, pid });
        }
    }
}

/// `None` if the run has begun, or someone else is at its file.
fn request_supervisor(shared: &Shared, id: RunId) -> io::Result<Option<StdUnixStream>> {
    fs::create_dir_all(shared.folders.attempt(id.attempt))?;
    let file = run_file::create(&shared.folders.run_file(id))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => return Ok(None),
        other => other?,
    }
    match run_file::read(&file, id.run)? {
        Progress::NotBegun => lock(&shared.forker).request(&file).map(Some),
        _ => Ok(None),
    }
}

async fn kill_remains(cgroups: Vec<Cgroup>, supervisor: Option<Identity>) -> io::Result<RunEnd> {
    on_own_thread(move || {
        cgroups.iter().for_each(Cgroup::destroy);
        supervisor.into_iter().for_each(Identity::kill_marked);
        RunEnd::SupervisorDied
    })
    .await
}

/// For waits on other processes, which in tokio's pool would hold up the agent's exit.
async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let (sender, result) = oneshot::channel();
    thread::Builder::new().spawn(move || drop(sender.send(work())))?;
    result.await.map_err(io::Error::other)
}
