//! A controller that fails is paused, and takes nothing else with it.

use std::sync::Arc;

use orch_core::{
    Actor, Command, Fact, Generation, Millis, Name, QueueSpec, Request, State, Timestamp,
    spec::{JobKind, JobSpec},
};
use orch_projections::{
    Context, Controller, Demand, Leader, Observed, Projection, Registry, Settings, Start,
};

/// While a job is active, it makes a queue and then fails.
struct Faulty;

impl Projection for Faulty {
    fn rebuild(_: &Start) -> Self {
        Faulty
    }

    fn observe(&mut self, _: &Observed) {}
}

impl Controller for Faulty {
    fn name() -> &'static str {
        "faulty"
    }

    fn step(&mut self, context: &mut Context, _: &mut Demand) -> bool {
        if !context.state().jobs().any(|job| job.phase.is_active()) {
            return false;
        }
        let spec = QueueSpec::DEFAULT.clone().into();
        context.command(Actor::LEADER, Command::SetQueue { queue: name("half"), spec }).unwrap();
        panic!("half way");
    }
}

/// It makes a queue for each job, and overlooks every job that comes after it was built.
struct Deaf(Vec<Name>);

impl Projection for Deaf {
    fn rebuild(start: &Start) -> Self {
        Deaf(start.state.jobs().map(|job| job.key.name.clone()).collect())
    }

    fn observe(&mut self, _: &Observed) {}
}

impl Controller for Deaf {
    fn name() -> &'static str {
        "deaf"
    }

    fn step(&mut self, context: &mut Context, _: &mut Demand) -> bool {
        let set = |queue| Command::SetQueue { queue, spec: QueueSpec::DEFAULT.clone().into() };
        self.0.pop().map(|queue| context.command(Actor::LEADER, set(queue))).is_some()
    }
}

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn decide(leader: &mut Leader, command: Command, now: Timestamp) {
    leader.decide(Request::new(Actor::LEADER, command), now).unwrap();
    while leader.step(now) {}
}

fn leader_with_a_job<C: Controller>() -> Leader {
    let settings = Settings { controllers: Registry::default().with::<C>(), ..Settings::default() };
    let mut leader =
        Leader::new(State::default(), name("s"), Generation(1), &settings, Timestamp(0));
    let spec = JobSpec::of_one_task(name("web"), JobKind::Service, vec!["serve".into()]);
    decide(&mut leader, Command::submit(Arc::new(spec), false), Timestamp(0));
    leader
}

#[test]
fn a_failed_step_leaves_no_event_and_the_others_go_on_until_a_retry_succeeds() {
    let mut leader = leader_with_a_job::<Faulty>();
    let paused =
        |leader: &Leader| Vec::from_iter(leader.paused().map(|it| (it.controller, it.problem)));
    assert_eq!(paused(&leader), [("faulty", "half way".into())]);
    let (batch, mut replayed) = (leader.seal().unwrap(), State::default());
    batch.events.iter().for_each(|event| replayed.apply(batch.time, event).unwrap());
    assert_eq!(replayed, batch.state);
    assert_eq!(replayed.queue(&name("half")), None);

    let at = |seconds| Timestamp(0) + Millis::seconds(seconds);
    while leader.step(at(10)) {}
    let job = leader.state().jobs().next().unwrap().key.clone();
    decide(&mut leader, Command::StopJob { job, purge: false }, at(29));
    assert!(leader.seal().unwrap().events.iter().any(|it| matches!(it.fact, Fact::JobStopped(_))));
    assert_eq!(paused(&leader).len(), 1, "the second retry waits twice as long");
    while leader.step(at(30)) {}
    assert_eq!(paused(&leader), []);
}

#[test]
fn a_controller_that_overlooks_a_kind_of_event_is_found_out() {
    let mut leader = leader_with_a_job::<Deaf>();
    leader.seal();
    assert!(leader.check_at_rest().unwrap_err().contains("QueueSet"));
}
