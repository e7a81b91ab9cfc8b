//! Every cell of the table of phases and actions.

use orch_core::{Command, JobOrder, JobPhase, Outcome, Refusal, RefusalKind, Report, spec::Action};

use crate::cluster::{Cluster, job, name};

impl Cluster {
    pub(crate) fn order(&mut self, of: &str, order: JobOrder) -> Result<Outcome, Refusal> {
        self.request(None, Command::OrderJob { job: job(of), order, unprivileged: false })
    }

    pub(crate) fn act(&mut self, of: &str, action: Action) -> Result<Outcome, Refusal> {
        self.order(of, JobOrder::Act { action, group: None, index: Some(0) })
    }

    pub(crate) fn phase(&self, of: &str) -> JobPhase {
        self.state().job(&job(of)).unwrap().phase
    }
}

/// A job that stays in the phase, because its host does nothing.
fn job_in(phase: JobPhase) -> Cluster {
    use JobPhase::*;
    let mut cluster = Cluster::of(&[("a", 1)]);
    cluster.manual.extend((phase == Pending).then(|| name("a")));
    cluster.submit("name: j, kind: batch");
    let (action, is_passing) = match phase {
        Pending | Running => (None, true),
        Suspending => (Some(Action::Suspend), true),
        Restarting => (Some(Action::RestartJob), true),
        Completing => (Some(Action::Complete), true),
        Stopping => (Some(Action::Stop), true),
        Suspended => (Some(Action::Suspend), false),
        Completed => (Some(Action::Complete), false),
        Stopped => (Some(Action::Stop), false),
        Failed => (Some(Action::Fail), false),
    };
    cluster.manual.extend(is_passing.then(|| name("a")));
    action.map(|action| cluster.act("j", action).unwrap());
    if phase == Pending {
        let offer = cluster.open_offer("j");
        cluster.report(
            "a",
            Report::Bid { offer, group: name("j"), count: 1, ports: vec![], penalty: 0 },
        );
    }
    assert_eq!(cluster.phase("j"), phase);
    cluster
}

/// Where the job ends up once its host has caught up. `+` marks a new attempt, `=` an action that
/// was under way or done already, and `no` a refusal.
const TABLE: &str = "
                restart_job  restart_group  restart_instance  suspend    resume    stop     complete   fail
    pending     running+     running+       running+          suspended  no        stopped  completed  failed
    running     running+     running+       running+          suspended  no        stopped  completed  failed
    restarting  =            =              =                 suspended  no        stopped  completed  failed
    suspending  no           no             no                =          running+  stopped  completed  failed
    suspended   no           no             no                =          running+  stopped  completed  failed
    completing  no           no             no                no         no        stopped  =          no
    completed   no           no             no                no         no        =        =          no
    stopping    no           no             no                no         no        =        no         no
    stopped     no           no             no                no         no        =        no         no
    failed      no           no             no                no         no        =        no         no";

#[test]
fn each_action_does_what_the_table_says_in_each_phase() {
    let mut rows = TABLE.trim().lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let actions = rows.next().unwrap();
    let rows: Vec<_> = rows.collect();
    assert_eq!(actions, Action::WORDS);
    assert_eq!(rows.iter().map(|row| row[0]).collect::<Vec<_>>(), JobPhase::WORDS);
    for row in rows {
        for (action, expected) in actions.iter().zip(&row[1..]) {
            let mut cluster = job_in(row[0].parse().unwrap());
            let (before, attempt) = (cluster.state().next_seq(), cluster.attempt("j", 0).id);
            let actual = match cluster.act("j", action.parse().unwrap()) {
                Ok(Outcome { seq: None }) => "=".into(),
                Ok(_) => {
                    cluster.manual.clear();
                    cluster.settle();
                    let is_new =
                        cluster.phase("j").is_active() && cluster.attempt("j", 0).id != attempt;
                    format!("{}{}", cluster.phase("j"), if is_new { "+" } else { "" })
                }
                Err(refusal) => {
                    assert_eq!(
                        (refusal.kind, cluster.state().next_seq()),
                        (RefusalKind::Conflict, before)
                    );
                    assert!(refusal.message.contains(&format!("which is {}", row[0])), "{refusal}");
                    "no".into()
                }
            };
            assert_eq!(actual, *expected, "{action} when {}", row[0]);
        }
    }
}

#[test]
fn resuming_keeps_what_succeeded_and_retries_what_failed() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    cluster.submit("name: j, kind: batch, count: 3, policies: {on: task_failed, action: suspend}");
    cluster.exit("j", 0, 0);
    cluster.exit("j", 1, 1);
    assert_eq!(cluster.phase("j"), JobPhase::Suspended);
    cluster.skip();
    cluster.act("j", Action::Resume).unwrap();
    cluster.expect_decisions("job_scheduled j/1 on a\n job_scheduled j/2 on a");
}

#[test]
fn a_finished_job_leaves_the_state_after_its_time_to_live() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    cluster.submit("name: j, kind: batch, ttl: 10s");
    cluster.exit("j", 0, 0);
    cluster.pass_seconds(9);
    cluster.fail_over();
    cluster.skip();
    cluster.pass_seconds(1);
    cluster.expect("job_retired j");
}

#[test]
fn a_job_is_not_retired_while_another_waits_with_its_result() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    cluster.submit("name: quick, kind: batch, ttl: 1s");
    cluster.submit("name: slow, kind: batch");
    cluster.submit("name: last, kind: batch, depends_on: [quick, slow]");
    cluster.exit("quick", 0, 0);
    cluster.pass_seconds(5);
    cluster.fail_over();
    cluster.exit("slow", 0, 0);
    assert_eq!(cluster.phase("last"), JobPhase::Running);
    assert!(cluster.state().job(&job("quick")).is_none());
}
