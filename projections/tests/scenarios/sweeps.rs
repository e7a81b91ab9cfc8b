//! Sweeps: their items, their limit, retries, what follows them, and gangs that fail together.

use std::sync::Arc;

use orch_core::{
    Blob, Command, Hash, JobOrder, JobPhase, Millis, Refusal, RefusalKind,
    protocol::feed::FeedEvent,
    spec::{ItemPage, Items, JobSpec, Retry},
};
use orch_projections::{Settings, views::agent_feed};

use crate::cluster::{Cluster, job, name, spec};

const SWEEP: &str = "name: sweep, kind: batch, count: 3";
const NEXT: &str = "name: next, kind: batch, count: 4, depends_on: {job: sweep, until: same_index}";

impl Cluster {
    fn retry(&mut self, of: &str, changes: Retry) -> Result<String, Refusal> {
        let order = Command::OrderJob {
            job: job(of),
            order: JobOrder::Retry(changes),
            unprivileged: false,
        };
        let mut outcome = Ok(());
        let moves = self.moves_of(|cluster| outcome = cluster.request(None, order).map(drop));
        outcome.map(|()| moves)
    }

    fn after_exit(&mut self, of: &str, index: u32, code: i32) -> String {
        self.moves_of(|cluster| cluster.exit(of, index, code))
    }

    fn store(&mut self, first: u32, values: &'static str) -> Result<bool, RefusalKind> {
        let page =
            ItemPage { list: Hash::of(b"list"), first, width: 1, values: Blob(values.into()) };
        let outcome = self.request(None, Command::StoreItems { job: job("sweep"), page });
        outcome.map(|it| it.seq.is_some()).map_err(|refusal| refusal.kind)
    }
}

#[test]
fn a_million_instances_take_their_turns_within_the_limit() {
    let mut cluster = Cluster::of(&[("a", 4), ("b", 4)]);
    let file = "name: sweep, kind: batch, count: 1000000, max_parallel: 2";
    assert_eq!(cluster.moves_of(|it| it.submit(file)), "+sweep/0 +sweep/1");
    assert_eq!(cluster.after_exit("sweep", 1, 0), "+sweep/2");
    assert_eq!(cluster.moves_of(Cluster::fail_over), "");
    assert_eq!(cluster.after_exit("sweep", 0, 1), "+sweep/3");
    assert!(cluster.state().job(&job("sweep")).unwrap().blocked.is_empty());
    assert_eq!(cluster.moves_of(|it| it.submit(&file.replace(": 2", ": 3"))), "+sweep/4");
}

#[test]
fn a_sweep_that_reaches_its_limit_is_no_longer_blocked() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    let is_blocked = |it: &Cluster| !it.state().job(&job("sweep")).unwrap().blocked.is_empty();
    cluster.submit(&format!("{SWEEP}, max_parallel: 2, resources: {{cpu: 1}}"));
    assert!(is_blocked(&cluster));
    cluster.join("b", crate::cluster::host_info(4, &[]));
    assert!(!is_blocked(&cluster));
}

#[test]
fn pages_are_stored_in_order_reach_their_instances_and_leave_with_their_job() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    assert_eq!(cluster.store(2, "c\0"), Err(RefusalKind::Conflict));
    assert_eq!(cluster.store(0, "a\0b"), Err(RefusalKind::Invalid));
    assert_eq!(cluster.store(0, "a\0\0"), Ok(true));
    assert_eq!(cluster.store(0, "a\0\0"), Ok(false));
    assert_eq!(cluster.store(0, "x\0\0"), Err(RefusalKind::Conflict));
    assert_eq!(cluster.store(2, "c\0"), Ok(true));
    let mut sweep = JobSpec::clone(&spec(SWEEP));
    let items = Items { list: Hash::of(b"list"), rows: 3, columns: Vec::new(), tabs: false };
    sweep.groups.get_mut("sweep").unwrap().items = Some(Box::new(items));
    cluster.command(Command::submit(Arc::new(sweep), false));
    let events = agent_feed::whole(cluster.state(), &name("a")).events.into_iter();
    let given = events.filter_map(|event| match event {
        FeedEvent::Scheduled(placement) => Some(placement.item),
        _ => None,
    });
    assert_eq!(given.collect::<Vec<_>>(), [["a"], [""], ["c"]]);
    cluster.command(Command::StopJob { job: job("sweep"), purge: true });
    assert_eq!(cluster.state().item_lists().count(), 0);
}

#[test]
fn a_retry_runs_the_failed_alone_while_the_job_runs_and_after_it() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.submit(&format!("{SWEEP}, resources: {{memory: 64MiB}}"));
    assert_eq!(cluster.retry("sweep", Retry::default()).unwrap(), "");
    cluster.exit("sweep", 0, 0);
    cluster.exit("sweep", 1, 3);
    assert_eq!(cluster.retry("sweep", Retry::default()).unwrap(), "+sweep/1");
    cluster.exit("sweep", 1, 0);
    cluster.exit("sweep", 2, 3);
    assert_eq!(cluster.phase_of("sweep"), JobPhase::Failed);
    let more = Retry { memory_bytes: Some(1 << 30), time_limit_ms: Some(Millis(9000)) };
    assert_eq!(cluster.retry("sweep", more).unwrap(), "+sweep/2");
    let group = &cluster.state().job(&job("sweep")).unwrap().spec().groups["sweep"];
    assert_eq!(group.tasks["sweep"].limits.memory_bytes, more.memory_bytes);
    assert_eq!(group.time_limit_ms, more.time_limit_ms);
    assert_eq!(cluster.attempt("sweep", 2).resources.memory_bytes, 1 << 30);
    cluster.exit("sweep", 2, 0);
    assert_eq!(cluster.phase_of("sweep"), JobPhase::Completed);
    assert_eq!(cluster.retry("sweep", more).unwrap(), "");
    cluster.submit("name: web");
    assert_eq!(cluster.retry("web", more).unwrap_err().kind, RefusalKind::Conflict);
}

#[test]
fn a_retry_that_asked_for_too_much_can_be_corrected() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.submit(SWEEP);
    (0..3).for_each(|index| cluster.exit("sweep", index, i32::from(index == 1)));
    let with = |bytes| Retry { memory_bytes: Some(bytes), ..Retry::default() };
    assert_eq!(cluster.retry("sweep", with(1 << 50)).unwrap(), "");
    assert_eq!(cluster.retry("sweep", with(1 << 28)).unwrap(), "+sweep/1");
}

#[test]
fn a_retry_of_a_retired_job_keeps_its_successes() {
    let settings = Settings { max_finished_jobs: 0, ..Settings::default() };
    let mut cluster = Cluster::with_settings(settings, &[("a", 4)]);
    cluster.submit(SWEEP);
    (0..3).for_each(|index| cluster.exit("sweep", index, i32::from(index == 1)));
    cluster.fail_over();
    assert_eq!(cluster.state().jobs().len(), 0);
    let retry = Command::RetryRetiredJob { spec: spec(SWEEP) };
    assert_eq!(cluster.moves_of(|it| it.command(retry)), "+sweep/1");
}

#[test]
fn an_instance_follows_the_one_with_its_index_and_both_jobs_can_be_retried() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    assert_eq!(cluster.moves_of(|it| it.submit(NEXT)), "");
    cluster.submit(SWEEP);
    assert_eq!(cluster.after_exit("sweep", 2, 0), "+next/2");
    assert_eq!(cluster.after_exit("next", 2, 0), "");
    assert_eq!(cluster.after_exit("sweep", 1, 7), "");
    assert_eq!(cluster.moves_of(Cluster::fail_over), "");
    assert_eq!(cluster.after_exit("sweep", 0, 0), "+next/0");
    cluster.exit("next", 0, 0);
    assert_eq!(cluster.phase_of("next"), JobPhase::Failed);
    assert_eq!(cluster.retry("sweep", Retry::default()).unwrap(), "+sweep/1");
    assert_eq!(cluster.retry("next", Retry::default()).unwrap(), "");
    // The last has no index of its own to follow.
    assert_eq!(cluster.after_exit("sweep", 1, 0), "+next/1 +next/3");
    [1, 3].into_iter().for_each(|index| cluster.exit("next", index, 0));
    assert_eq!(cluster.phase_of("next"), JobPhase::Completed);
    assert_eq!(cluster.together(&[SWEEP, NEXT], false), "");
    assert_eq!(cluster.together(&[SWEEP, NEXT], true), "+sweep/0 +sweep/1 +sweep/2");
}

#[test]
fn a_job_that_waits_for_any_end_starts_after_a_failure_or_a_stop() {
    let ends: [fn(&mut Cluster); 2] = [|it| it.exit("first", 0, 1), |it| it.stop("first")];
    for end in ends {
        let mut cluster = Cluster::of(&[("a", 4)]);
        cluster.submit("name: first, kind: batch");
        let report = "name: report, kind: batch, depends_on: {job: first, until: ended}";
        assert_eq!(cluster.moves_of(|it| it.submit(report)), "");
        assert!(cluster.moves_of(end).ends_with("+report/0"));
    }
}

#[test]
fn one_ranks_failure_ends_its_gang_unless_the_job_says_otherwise() {
    for (more, moves) in [
        ("", "-sweep/1 -sweep/2"),
        (", fail_together: false", ""),
        (", min_success: 2", ""),
        (", reschedule: {attempts: 1, delay: 0s}", "+sweep/0"),
    ] {
        let mut cluster = Cluster::of(&[("a", 4)]);
        cluster.submit(&format!("{SWEEP}, min_available: 3{more}"));
        assert_eq!(cluster.after_exit("sweep", 0, 3), moves, "{more}");
        assert_eq!(cluster.phase_of("sweep") == JobPhase::Failed, more.is_empty());
    }
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.submit(&format!("{SWEEP}, min_available: 3"));
    cluster.exit("sweep", 0, 0);
    cluster.exit("sweep", 1, 3);
    assert_eq!(cluster.retry("sweep", Retry::default()).unwrap(), "+sweep/0 +sweep/1 +sweep/2");
}

#[test]
fn a_preemption_comes_with_a_warning_and_a_stop_without() {
    let preempt = |it: &mut Cluster| {
        it.submit("name: urgent, priority: 90, resources: {cpu: 1}");
    };
    let ends: [fn(&mut Cluster); 2] = [preempt, |it| it.stop("train")];
    for (end, is_warned) in ends.into_iter().zip([true, false]) {
        let mut cluster = Cluster::of(&[("a", 1)]);
        cluster.submit("name: train, kind: batch, resources: {cpu: 1}, warning: 30s");
        cluster.manual.insert(name("a"));
        end(&mut cluster);
        let events = agent_feed::whole(cluster.state(), &name("a")).events;
        assert!(events.iter().any(|it| matches!(it, FeedEvent::Evicted { .. })));
        assert_eq!(events.iter().any(|it| matches!(it, FeedEvent::Warned { .. })), is_warned);
    }
}
