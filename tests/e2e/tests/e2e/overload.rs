//! Clients that send too much or read too little cost nobody else anything.

use std::{collections::BTreeSet, io::Write, os::unix::net::UnixStream, sync::Arc};

use futures_util::{StreamExt, stream};
use orch_api::{Join, SOCKET_FILE, SubmitJob};
use orch_client::{Client, Token};
use orch_core::{
    HostInfo, Name, RefusalKind,
    protocol::session::{FromAgent, Hello},
    spec::{JobKind, JobSpec},
};
use orch_harness::{ListeningServer, Sandbox, wait_until};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::runtime::Runtime;

use crate::script_job;

const FLOOD_JOBS: usize = 3000;
const MAX_JOBS: usize = 2000;
/// Within the usual limit of 1,024 open files.
const FLOOD_CONNECTIONS: usize = 500;
/// Their answers are more than a socket and a client's queue hold.
const UNREAD_HEARTBEATS: u64 = 20_000;

/// One test, so that the server's patience with all three readers runs out together.
#[test]
fn a_flood_is_refused_stalled_readers_are_dropped_and_no_live_host_is_lost() {
    let args = ["server", "--max-jobs", &MAX_JOBS.to_string()];
    let server = ListeningServer::start_in(Sandbox::default(), &args);
    let runtime = Runtime::new().unwrap();
    let _agent = server.join("live");
    let script = "head -c 1000000 /dev/zero; touch $S/written; exec sleep 900";
    server.submit(&script_job("loud", "service", script, ""));
    let pids = server.wait_for_pids("loud", 1);
    wait_until("the output", || server.sandbox.root().join("written").exists());
    let instance = server.job("loud")["instances"][0].take();
    let (attempt, task) = (&instance["attempt"], &instance["tasks"][0]["name"]);
    let (attempt, task) = (attempt.as_str().unwrap(), task.as_str().unwrap());

    let output = format!("/v1/jobs/loud/output?attempt={attempt}&task={task}&stream=stdout");
    let output = never_read(&server, &output, 8);
    let events = never_read(&server, "/v1/events?follow=true", 1);
    let quiet = never_read(&server, "/v1/events?follow=true&kind=host_lost", 1);
    let (to_server, _unread) = runtime.block_on(async {
        let (to_server, unread) = session_of(&server, "deaf").await.open_session().await.unwrap();
        let (host, info) = (
            Name::new("deaf").unwrap(),
            Arc::new(HostInfo {
                understands: orch_core::FormatVersion::NEWEST,
                ..HostInfo::default()
            }),
        );
        let hello = Hello { host, info, cursor: None, attempts: Vec::new(), receipt: None };
        to_server.send(FromAgent::Hello(hello)).await.unwrap();
        (to_server, unread)
    });
    let heartbeats = runtime.spawn(async move {
        for sent_ms in 0.. {
            if to_server.send(FromAgent::Heartbeat { sent_ms }).await.is_err() {
                return;
            }
            if sent_ms > UNREAD_HEARTBEATS {
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            }
        }
    });

    let accepted = runtime.block_on(flood(&Client::local(server.data_dir())));
    let jobs = server.json(&["status"])["jobs"].take();
    let stored = jobs.as_array().unwrap().iter().map(|job| job["name"].as_str().unwrap().into());
    assert_eq!((accepted.len(), stored.len()), (MAX_JOBS - 1, MAX_JOBS));
    assert!(accepted.is_subset(&stored.collect()));
    let one_more = ["run", "--detach", "--cpu", "100", "--", "true"];
    server.run(&one_more).exits(1).says("raise the servers' --max-jobs");
    server.submit(&script_job("loud", "service", script, "priority: 60"));
    server.stop_job(accepted.first().unwrap());
    server.ok(&one_more);

    wait_until("the reader of output to be dropped", || is_closed(&output));
    wait_until("the reader of events to be dropped", || is_closed(&events));
    wait_until("the session to be dropped", || heartbeats.is_finished());
    assert!(!is_closed(&quiet), "a reader with nothing to read was dropped");
    assert!(server.events(&["--kind", "host_lost", "--host", "live"]).is_empty());
    server.wait_for_host("live", "ready");
    assert_eq!(server.wait_for_pids("loud", 1), pids);
    assert_eq!(server.ok(&["logs", "loud"]).matches('\0').count(), 1_000_000);
}

#[test]
fn a_flood_of_large_jobs_is_refused_by_size() {
    let server =
        ListeningServer::start_in(Sandbox::default(), &["server", "--max-jobs-size", "256KiB"]);
    let filler = format!("FILLER={}", "x".repeat(100 << 10));
    let run = || server.run(&["run", "--detach", "--env", &filler, "--", "true"]);
    (0..3).for_each(|_| drop(run().exits(0)));
    run().exits(1).says("the limit of 256 KiB for unfinished jobs is reached");
    server.run(&["server", "--max-jobs-size", "1KiB"]).exits(2).says("at least 256 KiB");
}

/// The names of the jobs that were accepted. Every other one was told why not.
async fn flood(client: &Client) -> BTreeSet<String> {
    let submit = async |number| {
        let name = format!("flood-{number}");
        let mut spec =
            JobSpec::of_one_task(name.parse().unwrap(), JobKind::Batch, vec!["x".into()]);
        let tasks = spec.groups.values_mut().flat_map(|group| group.tasks.values_mut());
        tasks.for_each(|task| task.resources.cpu_millis = 100_000);
        match client.submit(&SubmitJob::new(spec, false)).await {
            Ok(_) => Some(name),
            Err(error) => {
                assert_eq!(error.refusal(), Some(RefusalKind::Conflict), "{error}");
                assert!(error.to_string().contains("limit of 2000 unfinished jobs"), "{error}");
                None
            }
        }
    };
    let answers = stream::iter(0..FLOOD_JOBS).map(submit).buffer_unordered(FLOOD_CONNECTIONS);
    answers.filter_map(async |name| name).collect().await
}

/// A client with the credential of a new host.
async fn session_of(server: &ListeningServer, host: &str) -> Client {
    let token: Token = server.token("agent", &[]).parse().unwrap();
    let (client, credential) = (Client::local(server.data_dir()), Token::generate(token.pin()));
    let join = Join { host: host.parse().unwrap(), secret_hash: credential.secret_hash() };
    client.with_token(&token).join(&join).await.unwrap();
    client.with_token(&credential)
}

fn never_read(server: &ListeningServer, target: &str, times: usize) -> UnixStream {
    let mut stream = UnixStream::connect(server.data_dir().join(SOCKET_FILE)).unwrap();
    let request = format!("GET {target} HTTP/1.1\r\nHost: localhost\r\n\r\n");
    stream.write_all(request.repeat(times).as_bytes()).unwrap();
    stream
}

/// Without reading from it.
fn is_closed(stream: &UnixStream) -> bool {
    let mut watched = [PollFd::new(stream, PollFlags::HUP)];
    poll(&mut watched, Some(&Timespec::default())).unwrap();
    watched[0].revents().contains(PollFlags::HUP)
}
