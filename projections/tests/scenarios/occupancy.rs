//! Accepted work is bounded, by number and by size, and what is in can still be looked after.

use orch_core::{Blob, Command, JobOrder, Outcome, Refusal, RefusalKind, spec::RunInput};
use orch_projections::Settings;

use crate::{
    cluster::{Cluster, job},
    schedules::dispatch,
};

const ADVICE: &str = "is reached; stop some, wait for some to finish, or raise the servers'";

fn with_room_for_jobs(max_jobs: usize) -> Cluster {
    Cluster::with_settings(Settings { max_jobs, ..Settings::default() }, &[("a", 8)])
}

fn with_room_for_kib(kib: u64) -> Cluster {
    let settings = Settings { max_jobs_bytes: kib << 10, ..Settings::default() };
    Cluster::with_settings(settings, &[("a", 8)])
}

/// These fields, and 10 KiB of this letter.
fn large(fields: &str, letter: char) -> String {
    format!("{fields}, env: {{FILLER: {}}}", letter.to_string().repeat(10 << 10))
}

#[track_caller]
fn assert_no_room(result: Result<Outcome, Refusal>, limit: &str, option: &str) {
    let Refusal { kind, message } = result.unwrap_err();
    assert_eq!(kind, RefusalKind::Conflict);
    assert!(message.ends_with(&format!("the limit of {limit} {ADVICE} {option}")), "{message}");
}

#[test]
fn at_the_limit_new_jobs_are_refused_until_one_finishes() {
    let mut cluster = with_room_for_jobs(2);
    cluster.submit("name: web");
    cluster.submit("name: once, kind: batch");
    cluster.skip();
    assert_no_room(cluster.try_submit("name: new"), "2 unfinished jobs", "--max-jobs");
    cluster.expect("");
    cluster.fail_over();
    assert_no_room(cluster.try_submit("name: new"), "2 unfinished jobs", "--max-jobs");

    assert!(cluster.submit("name: web, count: 2").seq.is_some());
    cluster.exit("once", 0, 0);
    cluster.submit("name: new");
    assert_eq!(cluster.submit("name: once, kind: batch").seq, None);
    let rerun = cluster.try_submit("name: once, kind: batch, count: 2");
    assert_no_room(rerun, "2 unfinished jobs", "--max-jobs");

    cluster.stop("web");
    cluster.submit("name: once, kind: batch, count: 2");
    assert_no_room(cluster.try_submit("name: web"), "2 unfinished jobs", "--max-jobs");
}

#[test]
fn large_jobs_meet_the_size_limit_and_their_updates_twice_that() {
    let mut cluster = with_room_for_kib(20);
    cluster.submit(&large("name: web", 'a'));
    cluster.submit(&large("name: db", 'a'));
    assert_no_room(
        cluster.try_submit("name: new"),
        "20 KiB for unfinished jobs",
        "--max-jobs-size",
    );

    cluster.submit(&large("name: web", 'b'));
    cluster.submit(&large("name: web", 'c'));
    for _ in 0..2 {
        let update = cluster.try_submit(&large("name: web", 'd'));
        assert_no_room(update, "40 KiB for unfinished jobs and updates", "--max-jobs-size");
        cluster.fail_over();
    }
    assert_eq!(cluster.submit(&large("name: web", 'c')).seq, None);
    let order = JobOrder::Revert { version: Some(1) };
    cluster.command(Command::OrderJob { job: job("web"), order, unprivileged: false });

    cluster.stop("web");
    cluster.submit("name: new");
}

#[test]
fn a_version_that_is_forgotten_gives_its_room_back() {
    let mut cluster = with_room_for_kib(150);
    for letter in 'a'..='z' {
        cluster.submit(&large("name: web, count: 0", letter));
    }
    cluster.submit("name: new");
}

#[test]
fn a_run_counts_once_from_its_dispatch_until_it_finishes_or_is_dropped() {
    let mut cluster = with_room_for_jobs(3);
    cluster.submit("name: d, kind: batch, parameters: {max_concurrent: 1}");
    cluster.at_once([dispatch("d", &[]), dispatch("d", &[])]);
    for _ in 0..2 {
        let refused = cluster.request(None, dispatch("d", &[]));
        assert_no_room(refused, "3 unfinished jobs", "--max-jobs");
        cluster.fail_over();
    }
    cluster.exit(&cluster.runs("d")[0], 0, 0);
    cluster.command(dispatch("d", &[]));
    assert!(cluster.try_submit("name: x").is_err());

    cluster.command(Command::StopJob { job: job("d"), purge: true });
    cluster.submit("name: x");
    cluster.submit("name: y");
    assert!(cluster.try_submit("name: z").is_err());
}

#[test]
fn the_payloads_of_waiting_runs_count() {
    let mut cluster = with_room_for_kib(20);
    cluster.submit("name: d, kind: batch, parameters: {max_concurrent: 1}");
    cluster.command(dispatch("d", &[]));
    let input = RunInput { payload: Some(Blob(vec![1; 10 << 10].into())), ..RunInput::default() };
    let heavy = || Command::DispatchJob { job: job("d"), input: input.clone() };
    cluster.at_once([heavy(), heavy()]);
    let refused = cluster.request(None, heavy());
    assert_no_room(refused, "20 KiB for unfinished jobs", "--max-jobs-size");
}

#[test]
fn waiting_runs_of_a_template_that_has_grown_are_dropped_at_the_size_limit() {
    let mut cluster = with_room_for_kib(20);
    cluster.submit("name: d, kind: batch, parameters: {max_concurrent: 1}");
    cluster.at_once((0..10).map(|_| dispatch("d", &[])));
    cluster.submit(&large("name: d, kind: batch, parameters: {}", 'a'));
    assert_eq!(cluster.runs("d").len(), 1 + 3);
    assert!(cluster.state().runs().of(&job("d")).unwrap().waiting.is_empty());
}

#[test]
fn a_tick_at_the_limit_is_skipped_and_says_why() {
    let mut cluster = with_room_for_jobs(2);
    cluster.submit("name: c, kind: batch, schedule: '* * * * *'");
    cluster.pass_seconds(61);
    cluster.skip();
    cluster.pass_seconds(60);
    cluster.expect(&format!(
        "job_ticks_skipped c: the limit of 2 unfinished jobs {ADVICE} --max-jobs"
    ));
}
