//! What every long-running command needs: threads, diagnostics and a clean stop.

use std::{env, io, time::Duration};

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::{
    exit::{Exit, usage},
    render::Stream,
};

/// How long background work may delay the exit once the daemon has stopped.
const EXIT_GRACE: Duration = Duration::from_secs(5);

/// Runs a daemon. Its token is cancelled on SIGTERM or SIGINT.
pub(crate) fn run<F>(daemon: impl FnOnce(CancellationToken) -> F) -> Result<Exit>
where
    F: Future<Output = Result<()>>,
{
    start_tracing()?;
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let result = runtime.block_on(async { daemon(cancel_on_signal()?).await });
    runtime.shutdown_timeout(EXIT_GRACE);
    result.map(|()| Exit::DONE)
}

fn start_tracing() -> Result<()> {
    let level = match env::var("ORCH_LOG") {
        Ok(word) if !word.is_empty() => word.parse().map_err(|_| {
            usage(format!("ORCH_LOG is {word:?}; use off, error, warn, info, debug or trace"))
        })?,
        _ => LevelFilter::INFO,
    };
    // The NATS client reports each try to reconnect, and at `trace` what it sends.
    let targets = Targets::new()
        .with_default(level)
        .with_target("async_nats", level.min(LevelFilter::WARN))
        .with_target("async_nats::connector", LevelFilter::OFF);
    let lines = tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_max_level(level)
        // Reporting a failed write would panic when standard error is closed or its disk is full.
        .log_internal_errors(false);
    match env::var("ORCH_LOG_FORMAT").unwrap_or_default().as_str() {
        "" | "text" => {
            let text = lines.with_ansi(Stream::Stderr.has_colour()).with_target(false);
            text.finish().with(targets).init();
        }
        "json" => lines.json().flatten_event(true).finish().with(targets).init(),
        word => return Err(usage(format!("ORCH_LOG_FORMAT is {word:?}; use text or json"))),
    }
    Ok(())
}

pub(crate) fn cancel_on_signal() -> io::Result<CancellationToken> {
    let shutdown = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signals, shutdown) = (signal(kind)?, shutdown.clone());
        tokio::spawn(async move {
            signals.recv().await;
            tracing::info!("stopping; tasks keep running");
            shutdown.cancel();
        });
    }
    Ok(shutdown)
}
