use std::{
    fmt::Display,
    io, panic,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use tokio::{
    runtime::{Builder, Runtime},
    signal::unix::{SignalKind, signal},
};

/// Only a test that fails waits this long, so it allows for a very busy machine.
const DEADLINE: Duration = Duration::from_secs(90);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// After a signal to stop, every wait unwinds, so that the program cleans up. It holds for as long
/// as the result lives.
pub fn interrupt_on_signals() -> io::Result<Runtime> {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let mut arrivals = runtime.block_on(async { signal(kind) })?;
        runtime.spawn(async move {
            arrivals.recv().await;
            INTERRUPTED.store(true, Ordering::Relaxed);
        });
    }
    Ok(runtime)
}

pub fn is_interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

/// Polls until `look` succeeds. Its error says what it saw instead, for the failure message.
#[track_caller]
pub fn wait_for<T, Seen: Display>(what: &str, mut look: impl FnMut() -> Result<T, Seen>) -> T {
    let start = Instant::now();
    loop {
        if is_interrupted() {
            panic::resume_unwind(Box::new("interrupted"));
        }
        match look() {
            Ok(found) => return found,
            Err(seen) if start.elapsed() > DEADLINE => {
                panic!("waited {DEADLINE:?} for {what}; last saw: {seen}")
            }
            Err(_) => {
                thread::sleep((start.elapsed() / 8).clamp(Duration::from_millis(2), LONGEST_PAUSE));
            }
        }
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()).ok_or("that it was not so"));
}
