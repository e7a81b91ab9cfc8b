use std::{
    fmt::Display,
    thread,
    time::{Duration, Instant},
};

/// Only a test that fails waits this long, so it allows for a very busy machine.
const DEADLINE: Duration = Duration::from_secs(90);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Polls until `look` succeeds. Its error says what it saw instead, for the failure message.
#[track_caller]
pub fn wait_for<T, Seen: Display>(what: &str, mut look: impl FnMut() -> Result<T, Seen>) -> T {
    let start = Instant::now();
    loop {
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
