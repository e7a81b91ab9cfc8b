//! The log in JetStream, beyond the contract.

use std::{pin::pin, time::Duration};

use async_nats::{Client, HeaderMap};
use futures_util::{Stream, StreamExt, TryStreamExt};
use orch_core::{Hash, Timestamp};
use orch_log::{JetStreamLog, NatsConfig};
use orch_record::{Head, Log, LogError, StoredRecord};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{chain, elected, fold, nats::Nats, record_after};

pub(crate) const CLUSTER: Hash = Hash([7; 32]);

pub(crate) fn config(nats: &Nats) -> NatsConfig {
    NatsConfig { urls: nats.urls(), ..NatsConfig::default() }
}

pub(crate) async fn open(nats: &Nats) -> JetStreamLog {
    JetStreamLog::open(client(nats).await, CLUSTER).await.unwrap()
}

async fn client(nats: &Nats) -> Client {
    config(nats).connect().await.unwrap()
}

async fn api(nats: &Nats, verb: &str, body: Value) -> Value {
    let subject = format!("$JS.API.STREAM.{verb}.ORCH_LOG");
    let reply = client(nats).await.request(subject, body.to_string().into()).await.unwrap();
    serde_json::from_slice(&reply.payload).unwrap()
}

async fn append_all(log: &JetStreamLog, records: &[StoredRecord]) {
    for record in records {
        log.append(record).await.unwrap();
    }
}

async fn take(
    followed: impl Stream<Item = Result<StoredRecord, LogError>>,
    count: usize,
) -> Vec<StoredRecord> {
    followed.take(count).try_collect().await.unwrap()
}

async fn kill_stream_leader(nats: &mut Nats) -> usize {
    let info = api(nats, "INFO", json!({})).await;
    let node = info["cluster"]["leader"].as_str().unwrap()[1..].parse().unwrap();
    nats.kill(node);
    node
}

/// Appends after whatever is there, and returns the records that were acknowledged.
async fn contend(log: JetStreamLog, writer: u64, wins: usize) -> Vec<StoredRecord> {
    let mut won = Vec::new();
    while won.len() < wins {
        let Ok(head) = log.head().await else { continue };
        let time = Timestamp(head.time.0 + writer);
        let record = StoredRecord::seal(&head, 1, time, &[elected(head.next_seq)]).unwrap();
        match log.append(&record).await {
            Ok(()) => won.push(record),
            Err(LogError::Conflict { .. }) => {}
            Err(error) => panic!("{error}"),
        }
    }
    won
}

#[tokio::test]
async fn rival_writers_and_a_follower_lose_nothing_when_the_stream_leader_is_killed() {
    let mut nats = Nats::start(3);
    let log = open(&nats).await;
    let mut rivals = tokio::task::JoinSet::new();
    for (writer, log) in [(1, open(&nats).await), (2, open(&nats).await)] {
        rivals.spawn(contend(log, writer, 100));
    }
    let mut followed = pin!(log.follow(0));
    let mut seen = take(&mut followed, 20).await;
    kill_stream_leader(&mut nats).await;
    seen.extend(take(&mut followed, 180).await);

    let mut acknowledged = rivals.join_all().await.concat();
    acknowledged.sort_by_key(StoredRecord::number);
    assert_eq!(seen, acknowledged);
    assert_eq!(log.head().await, Ok(fold(&seen).head));
}

#[tokio::test]
async fn a_follower_starts_anywhere_and_outlasts_a_restart_of_nats() {
    let (mut nats, records) = (Nats::start(1), chain(9));
    let log = open(&nats).await;
    append_all(&log, &records[..5]).await;
    let (mut middle, mut end) = (pin!(log.follow(3)), pin!(log.follow(5)));
    assert_eq!(take(&mut middle, 2).await, records[3..5]);

    nats.kill(0);
    assert!(matches!(log.head().await, Err(LogError::Unavailable { .. })));
    let outage = async { nats.restart(0) };
    let (seen, (), ()) =
        tokio::join!(take(&mut middle, 4), append_all(&log, &records[5..]), outage);
    assert_eq!(seen, records[5..]);
    assert_eq!(take(&mut end, 4).await, records[5..]);
}

#[tokio::test]
async fn foreign_messages_are_passed_over() {
    let (nats, records) = (Nats::start(1), chain(6));
    let (log, stranger) = (open(&nats).await, client(&nats).await);
    let followed = tokio::spawn(take(log.follow(0), 6));
    for (strays, record) in [2, 0, 3, 0, 0, 1].into_iter().zip(&records) {
        for _ in 0..strays {
            stranger.request("orch.log", "rubbish".into()).await.unwrap();
        }
        log.append(record).await.unwrap();
    }
    stranger.request("orch.log", records[0].bytes().clone()).await.unwrap();

    assert_eq!(followed.await.unwrap(), records);
    assert_eq!(open(&nats).await.head().await, Ok(records[5].head()));
    for from in 0..6 {
        assert_eq!(log.read(from as u64, usize::MAX).await.unwrap(), records[from..]);
        assert_eq!(log.append(&records[from]).await, Ok(()));
    }
}

#[tokio::test]
async fn a_false_record_stops_a_follower_where_it_stands() {
    let records = chain(2);
    let unchained = record_after(&Head { hash: Hash::of(b"other"), ..records[1].head() }, 1);
    let cases = [("rubbish".into(), "message 3 of"), (unchained.bytes().clone(), "chain breaks")];
    for (payload, expected) in cases {
        let nats = Nats::start(1);
        let log = open(&nats).await;
        append_all(&log, &records).await;
        let mut followed = pin!(log.follow(0));
        assert_eq!(take(&mut followed, 2).await, records);
        let mut headers = HeaderMap::new();
        headers.insert("Orch-Record", "2");
        client(&nats).await.request_with_headers("orch.log", headers, payload).await.unwrap();

        let error = followed.next().await.unwrap().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        assert!(followed.next().await.is_none());
        assert!(log.append(&record_after(&records[1].head(), 1)).await.is_err());
    }
}

#[tokio::test]
async fn a_stream_that_lost_records_is_noticed_and_can_be_refilled() {
    let (nats, records) = (Nats::start(1), chain(5));
    let log = open(&nats).await;
    append_all(&log, &records[..4]).await;
    let mut followed = pin!(log.follow(0));
    take(&mut followed, 4).await;

    api(&nats, "PURGE", json!({"keep": 2})).await;
    assert_eq!(log.read(1, 0).await, Err(LogError::Missing { number: 1 }));
    assert_eq!(log.read(2, usize::MAX).await.unwrap(), records[2..4]);

    api(&nats, "PURGE", json!({})).await;
    assert_eq!(followed.next().await, Some(Err(LogError::Behind { records: 0, expected: 4 })));
    append_all(&open(&nats).await, &records).await;
    assert_eq!(log.read(0, usize::MAX).await.unwrap(), records);
}

#[tokio::test]
async fn a_cluster_that_is_still_forming_gets_three_replicas() {
    let mut nats = Nats::prepare(3, "");
    let config = config(&nats);
    let mut opening = tokio::spawn(async move {
        JetStreamLog::open(config.connect().await.unwrap(), CLUSTER).await.unwrap()
    });
    for node in [0, 1] {
        nats.restart(node);
        assert!(timeout(Duration::from_millis(2500), &mut opening).await.is_err());
    }
    nats.restart(2);
    assert_eq!(opening.await.unwrap().replicas(), 3);
}

#[tokio::test]
async fn the_stream_is_protected_and_belongs_to_one_cluster() {
    let nats = Nats::start(1);
    let log = open(&nats).await;
    append_all(&log, &chain(1)).await;
    assert_eq!(log.replicas(), 1);
    let config = api(&nats, "INFO", json!({})).await["config"].take();
    assert_eq!((&config["max_age"], &config["deny_purge"]), (&json!(0), &json!(false)));
    assert!(api(&nats, "MSG.DELETE", json!({"seq": 1})).await["error"].is_object());

    let refused = JetStreamLog::open(client(&nats).await, Hash::of(b"other")).await.unwrap_err();
    assert!(refused.to_string().contains("another cluster key"), "{refused}");
}

#[tokio::test]
async fn a_stream_that_would_drop_history_is_refused() {
    let nats = Nats::start(1);
    open(&nats).await;
    let mut sound = api(&nats, "INFO", json!({})).await["config"].take();
    sound["discard"] = "old".into();
    let changes = [
        ("max_age", json!(3_600_000_000_000_u64)),
        ("max_msgs", json!(1000)),
        ("max_bytes", json!(1 << 30)),
        ("max_msgs_per_subject", json!(1000)),
        ("max_msg_size", json!(1000)),
        ("storage", json!("memory")),
        ("retention", json!("interest")),
        ("deny_delete", json!(false)),
        ("persist_mode", json!("async")),
    ];
    for (setting, value) in changes {
        let mut config = sound.clone();
        config[setting] = value;
        api(&nats, "DELETE", json!({})).await;
        assert_eq!(api(&nats, "CREATE", config).await["error"], Value::Null);
        let refused = JetStreamLog::open(client(&nats).await, CLUSTER).await.unwrap_err();
        assert!(refused.to_string().contains(&format!("because of {setting} =")), "{refused}");
    }
}

#[tokio::test]
async fn a_nats_that_cannot_hold_the_log_is_refused() {
    let no_jetstream =
        "accounts { A { users: [{user: a}] }, B { jetstream: enabled } }\nno_auth_user: a";
    for (settings, expected) in
        [("max_payload: 512KB", "max_payload"), (no_jetstream, "not enabled")]
    {
        let nats = Nats::start_with(1, settings);
        let refused = JetStreamLog::open(client(&nats).await, CLUSTER).await.unwrap_err();
        assert!(refused.to_string().contains(expected), "{refused}");
    }
}
