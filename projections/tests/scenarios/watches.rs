//! Users' watches, and the launch deadline. Each ends exactly one way.

use std::sync::Arc;

use orch_core::{
    Blob, Command, EventFilter, Fact, InstanceState, JobPhase, Millis, Name, Seq, WatchAction,
    WatchKey, WatchSpec, model::limits::MAX_WATCH_BACKLOG,
};

use crate::{
    cluster::{Cluster, job, name, status},
    operator::submission,
    schedules::dispatch,
};

fn webhook() -> Option<WatchAction> {
    Some(WatchAction::Webhook { shown: "nowhere".into(), sealed: Blob(Vec::new().into()) })
}

fn dispatching(template: &str) -> Option<WatchAction> {
    Some(WatchAction::Dispatch { job: name(template), input: Default::default() })
}

fn key(watch: &str) -> WatchKey {
    WatchKey { namespace: Name::DEFAULT, name: name(watch) }
}

pub(crate) fn add(watch: &str, spec: WatchSpec) -> Command {
    Command::AddWatch { watch: key(watch), spec: Arc::new(spec) }
}

fn on_every(kind: &str, on_match: Option<WatchAction>) -> WatchSpec {
    let filter = EventFilter { kinds: [name(kind)].into(), ..EventFilter::default() };
    WatchSpec { filter, every: true, on_match, ..WatchSpec::default() }
}

/// Waits for the job `work` to complete, and calls a webhook either way.
pub(crate) fn completion_within(seconds: u64) -> WatchSpec {
    let (namespace, job, phase) = (Some(Name::DEFAULT), Some(name("work")), JobPhase::Completed);
    WatchSpec {
        filter: EventFilter { namespace, job, phase: Some(phase), ..EventFilter::default() },
        every: false,
        on_match: webhook(),
        within_ms: Some(Millis::seconds(seconds)),
        on_expiry: webhook(),
    }
}

fn working() -> Cluster {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.submit("name: work, kind: batch");
    cluster.command(add("w", completion_within(5)));
    cluster
}

impl Cluster {
    /// The watches that were done or expired, in order.
    fn endings(&self) -> Vec<&'static str> {
        let kinds = self.log.iter().map(|event| event.fact.kind());
        kinds.filter(|kind| ["watch_done", "watch_expired"].contains(kind)).collect()
    }

    fn outbox(&self, watch: &str) -> Vec<Seq> {
        self.state().watches().named(&key(watch)).unwrap().outbox.keys().copied().collect()
    }

    fn delivered(&self, watch: &str, event: Seq) -> Command {
        let watch = self.state().watches().named(&key(watch)).unwrap().id;
        Command::ReportDelivery { watch, event, failure: None }
    }
}

#[test]
fn a_match_cancels_the_expiry_and_leaves_nothing_behind() {
    let mut cluster = working();
    cluster.exit("work", 0, 0);
    let report = cluster.delivered("w", cluster.outbox("w")[0]);
    cluster.pass_seconds(10);
    cluster.command(report);
    assert_eq!(cluster.endings(), ["watch_done"]);
    assert_eq!(cluster.state().watches(), &Default::default());
}

#[test]
fn an_old_deadline_or_report_does_not_touch_a_newer_watch_of_that_name() {
    let mut cluster = working();
    cluster.command(Command::RemoveWatch { watch: key("w"), even_a_webhook: true });
    cluster.command(add("w", completion_within(60)));
    cluster.pass_seconds(10);
    cluster.exit("work", 0, 0);
    let late = cluster.delivered("w", cluster.outbox("w")[0]);
    cluster.command(late.clone());
    cluster.command(add("w", completion_within(60)));
    assert_eq!((cluster.command(late).seq, cluster.outbox("w").len()), (None, 1));
    assert_eq!(cluster.endings(), ["watch_done", "watch_done"]);
}

#[test]
fn a_match_after_the_deadline_is_too_late_even_before_the_expiry_is_logged() {
    let mut cluster = working();
    let filter = on_every("job_stop_requested", None).filter;
    cluster.command(add("v", WatchSpec { filter, ..completion_within(5) }));
    cluster.now = cluster.now + Millis(5001);
    cluster.stop("work");
    assert_eq!(cluster.endings(), ["watch_expired", "watch_expired"]);
    assert!(matches!(cluster.log[cluster.outbox("v")[0] as usize].fact, Fact::WatchExpired(_)));
}

#[test]
fn a_watch_added_after_its_event_does_not_expire() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.submit("name: work, kind: batch");
    cluster.exit("work", 0, 0);
    cluster.command(add("w", completion_within(5)));
    cluster.pass_seconds(10);
    assert_eq!(cluster.endings(), ["watch_done"]);
    assert_eq!(cluster.outbox("w"), [cluster.state().job(&job("work")).unwrap().phase_seq]);
}

#[test]
fn two_matches_or_two_additions_at_once_count_once() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    let once = WatchSpec { every: false, ..on_every("job_submitted", webhook()) };
    let id = cluster.command(add("w", once.clone())).seq.unwrap();
    assert!(cluster.request(None, add("w", once)).is_err());
    cluster.at_once(["name: one", "name: two"].map(submission));
    assert_eq!((cluster.endings(), cluster.outbox("w")), (vec!["watch_done"], vec![id + 1]));
}

#[test]
fn a_watch_ends_one_way_wherever_a_failover_falls() {
    for (completes_after, ending) in [(4, "watch_done"), (6, "watch_expired")] {
        for failover_after in 0..8 {
            let mut cluster = working();
            for second in 0..8 {
                if second == completes_after {
                    cluster.exit("work", 0, 0);
                }
                if second == failover_after {
                    cluster.fail_over();
                }
                cluster.pass_seconds(1);
            }
            assert_eq!((cluster.endings(), cluster.outbox("w").len()), (vec![ending], 1));
        }
    }
}

#[test]
fn a_stuck_webhook_holds_up_nothing_and_its_backlog_is_bounded() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.command(add("w", on_every("host_cordoned", webhook())));
    let cordon = |n| Command::CordonHost { host: name("a"), cordoned: n % 2 == 0 };
    cluster.at_once((0..MAX_WATCH_BACKLOG + 2).map(cordon));
    cluster.submit("name: web");
    let outbox = cluster.outbox("w");
    assert_eq!((cluster.live("web"), outbox.len()), (1, MAX_WATCH_BACKLOG as usize));
    assert_eq!(cluster.command(cluster.delivered("w", outbox[1])).seq, None);
    let seq = cluster.command(cluster.delivered("w", outbox[0])).seq.unwrap();
    assert!(matches!(&cluster.log[seq as usize].fact, Fact::WatchHandled(it) if it.missed == 2));
}

#[test]
fn each_match_of_a_standing_watch_starts_its_deadline_anew() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.submit("name: page, kind: batch, parameters: {required: [watch]}");
    let (within_ms, on_expiry) = (Some(Millis::seconds(5)), dispatching("page"));
    cluster.command(add("w", WatchSpec { within_ms, on_expiry, ..on_every("host_marked", None) }));
    for rack in ["1", "2", "3"] {
        cluster.label("a", "rack", rack);
        cluster.pass_seconds(4);
    }
    assert!(cluster.endings().is_empty());
    cluster.pass_seconds(1);
    let run = cluster.state().job(&job(&cluster.runs("page")[0])).unwrap();
    assert_eq!(run.spec().origin.as_ref().unwrap().input.meta["watch"], "w");
}

#[test]
fn watches_that_dispatch_on_each_others_runs_come_to_rest() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.submit("name: d, kind: batch, parameters: {}");
    cluster.at_once(["v", "w"].map(|it| add(it, on_every("job_submitted", dispatching("d")))));
    cluster.command(dispatch("d", &[]));
    assert_eq!(cluster.runs("d").len(), 1 + 2 + 2);
}

#[test]
fn a_watch_that_could_never_act_is_refused_with_its_cause() {
    let mut cluster = working();
    cluster.skip();
    for (spec, cause) in [
        (on_every("job_exploded", webhook()), "not a kind of event"),
        (on_every("watch_done", webhook()), "not a kind of event"),
        (on_every("host_lost", None), "needs a webhook"),
        (on_every("host_lost", dispatching("work")), "no `parameters`"),
        (WatchSpec { within_ms: None, ..completion_within(5) }, "needs a deadline"),
    ] {
        let refusal = cluster.request(None, add("v", spec)).unwrap_err();
        assert!(refusal.message.contains(cause), "{refusal}");
    }
    cluster.expect("");
}

/// The job `web` is placed on the host `a`, which does not start it.
fn launching(deadline: &str) -> Cluster {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.manual.insert(name("a"));
    cluster.submit(&format!("name: web, launch_deadline: {deadline}"));
    cluster.bid("a", "web", 0);
    cluster.skip();
    cluster
}

#[test]
fn an_attempt_that_does_not_run_in_time_is_placed_again_even_if_it_then_runs() {
    let mut cluster = launching("20s");
    cluster.pass_seconds(19);
    cluster.expect("");
    cluster.pass_seconds(1);
    cluster.set_status("web", 0, status(InstanceState::Running, None));
    assert_eq!(cluster.state().job(&job("web")).unwrap().healthy(), 0);
    cluster.let_hosts_answer();
    cluster.pass_seconds(60);
    cluster
        .expect_decisions("job_evicted web/0 from a: launch_deadline\n job_scheduled web/0 on a");
}

#[test]
fn a_new_leader_lets_hosts_speak_before_it_enforces_a_launch_deadline() {
    for (has_started, evictions) in [(true, 0), (false, 1)] {
        let mut cluster = launching("20s");
        cluster.go_without_a_leader(60);
        cluster.pass_seconds(5);
        if has_started {
            cluster.set_status("web", 0, status(InstanceState::Running, None));
        }
        cluster.pass_seconds(30);
        assert_eq!(cluster.evictions(), evictions);
    }
}

#[test]
fn the_launch_deadline_of_zero_is_none() {
    let mut cluster = launching("0s");
    cluster.pass_seconds(400);
    cluster.expect("");
}
