//! A clock that is wrong for a while.

use orch_core::{
    state::{Grant, TokenRole},
    *,
};

use crate::{
    cluster::{Cluster, job, name},
    watches::{add, completion_within},
};

const YEAR: u64 = 365 * 24 * 3600;

impl Cluster {
    /// Does this under a clock that is so far ahead, and then puts the clock right.
    fn while_ahead(&mut self, seconds: u64, act: impl FnOnce(&mut Cluster)) {
        let (jumped_at, since) = (Some(self.state().time()), self.state().next_seq());
        self.go_without_a_leader(seconds);
        act(self);
        let fact = ClockSetBack { from: self.now, since, jumped_at, keeps_ticks: false };
        self.set_back(Timestamp(self.now.0 - seconds * 1000), fact);
    }

    fn make_token(&mut self, token: &str, seconds: u64) {
        let grant = Grant::of(TokenRole::Read);
        let (secret_hash, ttl_ms) = (Hash::of(token.as_bytes()), Some(Millis::seconds(seconds)));
        let name = Some(name(token));
        self.command(Command::CreateToken(Box::new(NewToken { name, secret_hash, grant, ttl_ms })));
    }

    fn valid_tokens(&self) -> Vec<&str> {
        let valid = self.state().access().tokens().filter(|token| !token.has_expired(self.now));
        valid.map(|token| token.name.as_str()).collect()
    }

    fn logged(&self, kind: &str) -> usize {
        self.log.iter().filter(|event| event.fact.kind() == kind).count()
    }

    /// Starts a wait of each kind, all of which end so many seconds from now.
    fn start_waits(&mut self, seconds: u64) {
        self.submit("name: work, kind: batch");
        self.submit(&format!("name: brief, kind: batch, ttl: {seconds}s"));
        self.exit("brief", 0, 0);
        self.command(add("late", completion_within(seconds)));
        self.command(Command::DrainHost { host: name("a"), within: Millis::seconds(seconds) });
    }

    fn ended_waits(&self) -> [usize; 3] {
        ["job_retired", "watch_expired", "job_evicted"].map(|kind| self.logged(kind))
    }

    #[track_caller]
    fn expect_waits_to_end_in(&mut self, seconds: u64) {
        self.pass_seconds(seconds - 1);
        assert_eq!(self.ended_waits(), [0; 3]);
        self.pass_seconds(2);
        assert_eq!(self.ended_waits(), [1; 3]);
    }
}

#[test]
fn tokens_follow_the_clock_again_and_none_gains_time() {
    let mut cluster = Cluster::of(&[]);
    cluster.make_token("before", 100);
    cluster.make_token("over", 1);
    cluster.pass_seconds(2);
    cluster.while_ahead(YEAR, |cluster| {
        cluster.make_token("during", 30);
        cluster.pass_seconds(10);
        assert_eq!(cluster.valid_tokens(), ["during"]);
    });
    assert_eq!(cluster.valid_tokens(), ["before", "during"]);
    cluster.pass_seconds(20);
    assert_eq!(cluster.valid_tokens(), ["before"]);
    cluster.pass_seconds(68);
    assert_eq!((cluster.valid_tokens().len(), cluster.logged("token_expired")), (0, 3));
}

#[test]
fn a_clock_that_is_behind_and_believed_brings_back_no_token_and_no_tick() {
    let mut cluster = Cluster::of(&[("a", 64)]);
    let start = cluster.now;
    cluster.submit("name: c, kind: batch, schedule: '* * * * *'");
    cluster.make_token("seen", 30);
    cluster.make_token("unseen", 100);
    cluster.pass_seconds(70);
    cluster.go_without_a_leader(60);
    let fact = ClockSetBack { from: cluster.now, since: 5, jumped_at: None, keeps_ticks: true };
    cluster.set_back(start + Millis(1), fact);
    assert_eq!(cluster.valid_tokens(), [""; 0]);
    cluster.pass_seconds(190);
    assert_eq!(cluster.ticks(), [60, 120, 180].map(|at| start + Millis::seconds(at)));
}

#[test]
fn a_schedule_ticks_by_the_right_time_and_skips_what_ran_early() {
    let mut cluster = Cluster::of(&[("a", 64)]);
    let start = cluster.now;
    cluster.submit("name: c, kind: batch, schedule: '* * * * *'");
    cluster.while_ahead(120, |cluster| cluster.pass_seconds(1));
    cluster.pass_seconds(190);
    assert_eq!(cluster.ticks(), [120, 60, 180].map(|at| start + Millis::seconds(at)));
}

#[test]
fn waits_survive_a_jump_and_end_on_time() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.start_waits(100);
    cluster.while_ahead(YEAR, |cluster| cluster.pass_seconds(40));
    cluster.expect_waits_to_end_in(60);
}

#[test]
fn waits_that_began_under_a_wrong_clock_keep_the_time_that_they_had_left() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.while_ahead(YEAR, |cluster| {
        cluster.start_waits(100);
        cluster.pass_seconds(40);
    });
    assert!(cluster.state().job(&job("work")).unwrap().phase_time < cluster.now);
    cluster.expect_waits_to_end_in(60);
}

#[test]
fn after_a_true_year_without_power_waits_end_in_ten_minutes() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.start_waits(7200);
    cluster.go_without_a_leader(YEAR);
    cluster.expect_waits_to_end_in(600);
}

#[test]
fn waits_that_begin_after_a_long_pause_end_on_time() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.go_without_a_leader(YEAR);
    cluster.start_waits(30);
    cluster.expect_waits_to_end_in(30);
}

#[test]
fn a_rollout_and_a_back_off_that_began_under_a_wrong_clock_go_on() {
    let mut cluster = Cluster::of(&[("a", 8)]);
    cluster.submit("name: web, count: 2, command: [old]");
    cluster.submit("name: api");
    cluster.pass_seconds(20);
    cluster.while_ahead(YEAR, |cluster| {
        cluster.submit("name: web, count: 2, command: [new]");
        cluster.exit("api", 0, 1);
    });
    cluster.pass_seconds(60);
    let rollout = cluster.state().job(&job("web")).unwrap().rollout().unwrap();
    assert_eq!(rollout.state, RolloutState::Succeeded);
    assert!(cluster.attempt("api", 0).is_healthy());
}
