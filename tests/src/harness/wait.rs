use std::{
    fmt::Display,
    panic,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

/// Only a test that fails waits this long, so it allows for a very busy machine.
const DEADLINE: Duration = Duration::from_secs(90);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Makes every wait unwind, now and later, so that a program cleans up on a signal.
pub fn interrupt() {
    INTERRUPTED.store(true, Ordering::Relaxed);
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
