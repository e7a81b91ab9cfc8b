//! Templates: their ticks, their dispatches and the runs that come of them.

use orch_core::{
    Blob, Command, Fact, JobPhase, Millis, RefusalKind, Timestamp,
    spec::{Action, RunInput},
};

use crate::cluster::{Cluster, job};

pub(crate) fn dispatch(of: &str, meta: &[(&str, &str)]) -> Command {
    let meta = meta.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    Command::DispatchJob { job: job(of), input: RunInput { meta, ..RunInput::default() } }
}

impl Cluster {
    /// The names of the template's children that have not finished, oldest first.
    pub(crate) fn runs(&self, of: &str) -> Vec<String> {
        let runs = self.state().runs().of(&job(of)).unwrap();
        runs.live.iter().map(|(_, name)| name.to_string()).collect()
    }

    /// Time passes with no leader, and then there is a new one.
    pub(crate) fn go_without_a_leader(&mut self, seconds: u64) {
        self.now = self.now + Millis::seconds(seconds);
        self.fail_over();
    }

    /// Those that got a run.
    pub(crate) fn ticks(&self) -> Vec<Timestamp> {
        let tick =
            |fact: &Fact| if let Fact::JobRunRequested(run) = fact { run.tick } else { None };
        self.log.iter().filter_map(|event| tick(&event.fact)).collect()
    }
}

/// The clock starts on a full hour, at 1800000000.
fn every_minute(fields: &str) -> Cluster {
    let mut cluster = Cluster::of(&[("a", 64)]);
    cluster.submit(&format!("name: c, kind: batch, schedule: {{cron: '* * * * *', {fields}}}"));
    cluster.skip();
    cluster
}

#[test]
fn half_past_two_in_berlin_fires_once_on_both_days_that_the_clocks_change() {
    let spring = ["2027-03-27T01:30", "2027-03-28T01:00", "2027-03-29T00:30"];
    let autumn = ["2027-10-30T00:30", "2027-10-31T00:30", "2027-11-01T01:30"];
    for (midnight_before, expected) in [(1_806_105_600, spring), (1_824_854_400, autumn)] {
        let mut cluster = Cluster::of(&[]);
        cluster.now = Timestamp(midnight_before * 1000);
        let schedule = "{cron: '30 2 * * *', time_zone: Europe/Berlin}";
        cluster.submit(&format!("name: c, kind: batch, schedule: {schedule}"));
        (0..3 * 24 * 6).for_each(|_| cluster.go_without_a_leader(600));
        let ticks = cluster.ticks().into_iter().map(|tick| tick.to_string()[..16].to_owned());
        assert_eq!(ticks.collect::<Vec<_>>(), expected);
    }
}

#[test]
fn after_200_missed_ticks_the_catch_up_policy_applies_and_the_schedule_goes_on() {
    for (policy, caught_up) in [("none", 0), ("last", 1), ("all", 100)] {
        let mut cluster = every_minute(&format!("catch_up: {policy}"));
        let minutes = |from| (from..=201).map(|n| Timestamp(1_800_000_000_000 + n * 60_000));
        cluster.go_without_a_leader(200 * 60 + 58);
        cluster.pass_seconds(2);
        assert_eq!(cluster.ticks(), minutes(201 - caught_up).collect::<Vec<_>>(), "{policy}");
        let skips = cluster.log.iter().filter(|it| matches!(it.fact, Fact::JobTicksSkipped(_)));
        assert_eq!(skips.count(), 1);
    }
}

#[test]
fn a_failover_neither_doubles_a_tick_nor_loses_one() {
    let mut cluster = every_minute("catch_up: none");
    cluster.pass_seconds(60);
    cluster.fail_over();
    cluster.go_without_a_leader(65);
    cluster.fail_over();
    assert_eq!(cluster.runs("c"), ["c/periodic-1800000060", "c/periodic-1800000120"]);
}

#[test]
fn overlap_skip_passes_over_a_tick_while_a_run_goes_on() {
    let mut cluster = every_minute("overlap: skip");
    cluster.pass_seconds(120);
    cluster.expect_decisions(
        "job_run_requested c
         job_scheduled c/periodic-1800000060/c/0 on a
         job_ticks_skipped c: c/periodic-1800000060 has not finished",
    );
}

#[test]
fn overlap_replace_stops_the_earlier_run_first() {
    let mut cluster = every_minute("overlap: replace");
    cluster.pass_seconds(60);
    cluster.skip();
    cluster.pass_seconds(60);
    cluster.expect_decisions(
        "job_run_requested c
         job_stop_requested c/periodic-1800000060
         job_evicted c/periodic-1800000060/c/0 from a: job_ending
         job_stopped c/periodic-1800000060
         job_scheduled c/periodic-1800000120/c/0 on a",
    );
}

#[test]
fn overlap_queue_waits_its_turn_unless_the_start_deadline_has_passed() {
    let mut cluster = every_minute("overlap: queue, start_deadline: 30s");
    cluster.pass_seconds(130);
    cluster.skip();
    cluster.pass_seconds(60);
    cluster.exit("c/periodic-1800000060", 0, 0);
    assert_eq!(cluster.runs("c"), ["c/periodic-1800000180"]);
    cluster.expect_decisions(
        "job_run_requested c
         job_run_dropped c: it waited past start_deadline
         job_state_updated c/periodic-1800000060/c/0 succeeded
         job_phase_changed c/periodic-1800000060 completed
         job_scheduled c/periodic-1800000180/c/0 on a",
    );
}

#[test]
fn a_suspended_schedule_does_not_tick_and_owes_nothing_afterwards() {
    let mut cluster = every_minute("catch_up: all");
    cluster.act("c", Action::Suspend).unwrap();
    cluster.pass_seconds(130);
    cluster.act("c", Action::Resume).unwrap();
    cluster.pass_seconds(50);
    assert_eq!(cluster.runs("c"), ["c/periodic-1800000180"]);
}

#[test]
fn a_thousand_dispatches_capped_at_ten_run_in_order_and_never_exceed_ten() {
    let mut cluster = Cluster::of(&[("a", 64)]);
    cluster.submit("name: d, kind: batch, ttl: 0s, parameters: {max_concurrent: 10}");
    let first = cluster.state().next_seq();
    cluster.at_once((0..1000).map(|_| dispatch("d", &[])));
    for round in 0..100 {
        let seqs = (0..10).map(|n| first + round * 10 + n);
        assert_eq!(
            cluster.runs("d"),
            seqs.map(|it| format!("d/dispatch-{it}")).collect::<Vec<_>>()
        );
        for run in cluster.runs("d") {
            cluster.exit(&run, 0, 0);
            assert!(cluster.state().host("a").unwrap().live_attempts() <= 10);
        }
        if round == 50 {
            cluster.fail_over();
        }
    }
    assert!(cluster.runs("d").is_empty());
}

#[test]
fn dispatches_with_one_key_make_one_run_also_under_a_new_leader() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.submit("name: d, kind: batch, parameters: {optional: [n]}");
    let first = cluster.request(Some("k"), dispatch("d", &[]));
    cluster.fail_over();
    assert_eq!(cluster.request(Some("k"), dispatch("d", &[])), first);
    let other = cluster.request(Some("k"), dispatch("d", &[("n", "2")]));
    assert_eq!((other.unwrap_err().kind, cluster.runs("d").len()), (RefusalKind::Conflict, 1));
}

#[test]
fn stopping_a_template_drops_its_waiting_runs_and_leaves_the_others() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.submit("name: d, kind: batch, parameters: {max_concurrent: 1}");
    cluster.at_once([dispatch("d", &[]), dispatch("d", &[])]);
    cluster.skip();
    cluster.stop("d");
    cluster.expect("job_stop_requested d\n job_run_dropped d: d is stopping\n job_stopped d");
    assert_eq!(cluster.phase(&cluster.runs("d")[0]), JobPhase::Running);
}

#[test]
fn a_bad_dispatch_is_refused_with_its_cause_and_changes_nothing() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.submit("name: d, kind: batch, parameters: {required: [size], payload: required}");
    cluster.submit("name: plain, kind: batch");
    cluster.skip();
    let large = RunInput { payload: Some(Blob(vec![0; 16_385].into())), ..RunInput::default() };
    for (command, cause) in [
        (dispatch("d", &[]), "it needs the parameter size"),
        (dispatch("d", &[("size", "1")]), "it needs a payload"),
        (dispatch("d", &[("sise", "1")]), "it has no parameter \"sise\"; it has size"),
        (dispatch("d", &[("size", "\0")]), "NUL byte"),
        (Command::DispatchJob { job: job("d"), input: large }, "at most 16 KiB"),
        (dispatch("plain", &[]), "no `parameters` and no `schedule`"),
        (dispatch("absent", &[]), "no job named"),
    ] {
        let refusal = cluster.request(None, command).unwrap_err();
        assert!(refusal.message.contains(cause), "{refusal}");
    }
    cluster.expect("");
}

#[test]
fn each_dispatch_starts_a_schedule_whose_runs_get_its_input() {
    let mut cluster = Cluster::of(&[("a", 64)]);
    let schedule = "{cron: '* * * * *', overlap: skip, per_dispatch: true}";
    cluster.submit(&format!(
        "name: c, kind: batch, schedule: {schedule}, parameters: {{required: [store]}}"
    ));
    cluster.pass_seconds(130);
    assert_eq!(cluster.ticks(), []);
    for store in ["north", "south"] {
        cluster.command(dispatch("c", &[("store", store)]));
    }
    cluster.go_without_a_leader(60);
    let store_of = |schedule: &String| {
        let [run] = &cluster.runs(schedule)[..] else { panic!("{schedule} has not one run") };
        let spec = cluster.state().job(&job(run)).unwrap().spec();
        assert_eq!((spec.parent(), cluster.live(run)), (schedule.as_str(), 1));
        spec.origin.as_ref().unwrap().input.meta["store"].clone()
    };
    assert_eq!(Vec::from_iter(cluster.runs("c").iter().map(store_of)), ["north", "south"]);
}
