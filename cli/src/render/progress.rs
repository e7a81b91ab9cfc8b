//! Progress bars: on standard error, on a terminal only, and only once the work has proved long.

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::Stream;

const QUIET_TIME: Duration = Duration::from_millis(300);
const MIN_STEP: u64 = 1000;

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub(super) fn hidden_during(print: impl FnOnce()) {
    BARS.suspend(print);
}

/// Leaves the screen when dropped.
pub(crate) struct Progress {
    unit: &'static str,
    started: Instant,
    bar: Option<ProgressBar>,
    last_step: u64,
}

impl Progress {
    pub(crate) fn of(unit: &'static str) -> Self {
        Progress { unit, started: Instant::now(), bar: None, last_step: 0 }
    }

    /// Awaits `news`, but gives up when the bar is due to appear, so that the caller can show it.
    pub(crate) async fn or_tick<T>(&self, news: impl Future<Output = T>) -> Option<T> {
        match self.bar {
            Some(_) => Some(news.await),
            None => tokio::time::timeout_at((self.started + QUIET_TIME).into(), news).await.ok(),
        }
    }

    /// [`Self::show`] for a hot loop, where even a look at the clock counts.
    pub(crate) fn step(&mut self, done: u64, total: u64) {
        if done >= self.last_step + MIN_STEP {
            self.last_step = done;
            self.show(done, total, String::new());
        }
    }

    pub(crate) fn show(&mut self, done: u64, total: u64, remark: String) {
        if self.started.elapsed() < QUIET_TIME {
            return;
        }
        let bar = self.bar.get_or_insert_with(|| {
            let colour = if Stream::Stderr.has_colour() { ".green" } else { "" };
            let template = format!(
                "{{bar:30{colour}}} {{human_pos}}/{{human_len}} {} {{wide_msg}}",
                self.unit
            );
            let style = ProgressStyle::with_template(&template).expect("the template is fixed");
            BARS.add(ProgressBar::new(total).with_style(style))
        });
        bar.update(|state| {
            state.set_len(total);
            state.set_pos(done);
        });
        bar.set_message(remark);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
            BARS.remove(bar);
        }
    }
}
