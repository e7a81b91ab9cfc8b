//! A host that runs nothing. It joins, keeps its lease and bids as an agent does, over TLS.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use orch_api::Join;
use orch_client::{Client, Token};
use orch_core::{
    FormatVersion, HostInfo, Name, Report, Resources,
    protocol::{
        feed::FeedEvent,
        session::{FromAgent, Hello, ToAgent},
    },
};
use tokio::{
    sync::mpsc::{Receiver, Sender},
    time::{Instant, sleep_until},
};

const CAPACITY: Resources =
    Resources { cpu_millis: 32_000, memory_bytes: 64 << 30, disk_bytes: 1 << 40 };
const RACKS: u32 = 10;
const HEARTBEATS_IN_A_LEASE: u32 = 5;

pub(crate) struct StandIn {
    host: Name,
    to_server: Sender<FromAgent>,
    from_server: Receiver<ToAgent>,
}

impl StandIn {
    /// `client` has the agent token. Returns once the host is in the log.
    pub(crate) async fn join(client: &Client, token: &Token, number: u32) -> Result<Self> {
        let host = Name::new(&format!("host-{number}"))?;
        let credential = Token::generate(token.pin());
        client.join(&Join { host: host.clone(), secret_hash: credential.secret_hash() }).await?;
        let (to_server, mut from_server) = client.with_token(&credential).open_session().await?;
        let info = Arc::new(HostInfo {
            capacity: CAPACITY,
            labels: [("rack".into(), format!("rack-{}", number % RACKS))].into(),
            understands: FormatVersion::NEWEST,
            ..HostInfo::default()
        });
        let hello =
            Hello { host: host.clone(), info, cursor: None, attempts: Vec::new(), receipt: None };
        to_server.send(FromAgent::Hello(hello)).await?;
        loop {
            match from_server.recv().await.context("the session ended at its start")? {
                ToAgent::Update(_) => return Ok(StandIn { host, to_server, from_server }),
                ToAgent::Refused(refusal) => bail!("{host} was refused: {refusal}"),
                _ => {}
            }
        }
    }

    /// Calls `placed` for each committed placement on this host. It ends only with an error.
    pub(crate) async fn serve(mut self, placed: impl Fn()) -> Result<()> {
        let (began, host) = (Instant::now(), self.host);
        let mut next_heartbeat = Some(began);
        loop {
            let message = tokio::select! {
                message = self.from_server.recv() => message,
                () = sleep_until(next_heartbeat.unwrap_or(began)), if next_heartbeat.is_some() => {
                    next_heartbeat = None;
                    let sent_ms = began.elapsed().as_millis() as u64;
                    self.to_server.send(FromAgent::Heartbeat { sent_ms }).await?;
                    continue;
                }
            };
            match message.with_context(|| format!("{host} lost its session"))? {
                ToAgent::Lease { sent_ms, duration } => {
                    let pause = Duration::from(duration) / HEARTBEATS_IN_A_LEASE;
                    next_heartbeat = Some(began + Duration::from_millis(sent_ms) + pause);
                }
                ToAgent::Update(update) => {
                    let bids = bids_for(update.events, &placed)?;
                    if !bids.is_empty() {
                        self.to_server.send(FromAgent::Reports(bids)).await?;
                    }
                }
                ToAgent::Refused(refusal) => bail!("{host} was refused: {refusal}"),
                _ => {}
            }
        }
    }
}

fn bids_for(events: Vec<FeedEvent>, placed: impl Fn()) -> Result<Vec<Report>> {
    let mut bids = Vec::new();
    for event in events {
        match event {
            FeedEvent::Offered(invite) => {
                let (offer, group, count) = (invite.offer, invite.group, invite.count);
                bids.push(Report::Bid { offer, group, count, ports: Vec::new(), penalty: 0 });
            }
            FeedEvent::Scheduled(_) => placed(),
            FeedEvent::Evicted { attempt } => bail!("attempt {attempt} was evicted"),
            _ => {}
        }
    }
    Ok(bids)
}
