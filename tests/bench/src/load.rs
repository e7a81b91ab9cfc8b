//! The load generator of W5, for orch and its peers alike. Requests are bytes made beforehand, and
//! answers are not decoded, so that it takes little of the machine.

use std::{
    fs,
    net::Ipv4Addr,
    num::NonZeroUsize,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio::{
    io::{
        AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt,
        BufReader,
    },
    net::TcpStream,
};

use crate::{
    figure::{per_second, percentile_ms, processor_time},
    rig::runtime,
};

#[derive(clap::Args)]
pub(crate) struct Plan {
    #[arg(long)]
    port: u16,
    /// One JSON body a line, each to be posted to /v1/jobs.
    #[arg(long)]
    bodies: PathBuf,
    #[arg(long, default_value = "16")]
    clients: NonZeroUsize,
}

pub(crate) fn measure(plan: &Plan) -> Result<Value> {
    let bodies = fs::read_to_string(&plan.bodies).context("cannot read the bodies")?;
    let connect = async || {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, plan.port)).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    };
    runtime()?.block_on(post_jobs(connect, plan.clients, bodies.lines()))
}

/// Each client waits for one answer before it sends its next request. All must succeed.
pub(crate) async fn post_jobs<S: AsyncRead + AsyncWrite + Unpin>(
    connect: impl AsyncFn() -> Result<S>,
    clients: NonZeroUsize,
    bodies: impl Iterator<Item = impl AsRef<str>>,
) -> Result<Value> {
    let requests: Vec<String> = bodies.enumerate().map(request).collect();
    ensure!(!requests.is_empty(), "there is nothing to send");
    let mut connections = Vec::new();
    for share in requests.chunks(requests.len().div_ceil(clients.get())) {
        connections.push((connect().await?, share));
    }
    let (start, busy) = (Instant::now(), processor_time());
    let sending = connections.into_iter().map(|(stream, share)| send_in_turn(stream, share));
    let mut latencies = try_join_all(sending).await?.concat();
    let (took, busy) = (start.elapsed(), processor_time() - busy);
    Ok(json!({
        "per_s": per_second(requests.len() as u64, took),
        "p50_ms": percentile_ms(&mut latencies, 50),
        "p99_ms": percentile_ms(&mut latencies, 99),
        "load_cores": busy.div_duration_f64(took),
    }))
}

fn request((number, body): (usize, impl AsRef<str>)) -> String {
    let body = body.as_ref();
    format!(
        "POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n\
         Idempotency-Key: {number:032}\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

async fn send_in_turn(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    requests: &[String],
) -> Result<Vec<Duration>> {
    let (mut stream, mut latencies) = (BufReader::new(stream), Vec::with_capacity(requests.len()));
    for request in requests {
        let start = Instant::now();
        stream.write_all(request.as_bytes()).await?;
        read_success(&mut stream).await?;
        latencies.push(start.elapsed());
    }
    Ok(latencies)
}

async fn read_success(stream: &mut (impl AsyncBufRead + Unpin)) -> Result<()> {
    let mut head = String::with_capacity(512);
    while !head.ends_with("\r\n\r\n") {
        ensure!(stream.read_line(&mut head).await? > 0, "the server closed the connection");
    }
    let mut headers = head.lines().filter_map(|line| line.split_once(": "));
    let length = headers.find(|(name, _)| name.eq_ignore_ascii_case("content-length"));
    let mut body = vec![0; length.with_context(|| format!("no length in {head}"))?.1.parse()?];
    stream.read_exact(&mut body).await?;
    ensure!(head.starts_with("HTTP/1.1 200"), "{head}{}", String::from_utf8_lossy(&body));
    Ok(())
}
