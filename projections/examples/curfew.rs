//! A controller and a view from outside the crate. The controller stops every job that is an hour
//! old, and the view counts the stops.
//!
//! Run it with `ops/cargo run -p orch-projections --example curfew`.

use std::{collections::BTreeSet, sync::Arc};

use orch_core::{
    Actor, Command, Fact, Generation, JobKey, Millis, Name, Request, State, Timestamp,
    spec::{JobKind, JobSpec},
};
use orch_projections::{
    Context, Controller, Demand, Leader, Observed, Projection, Registry, Settings, Start,
};

const HOUR: Millis = Millis::seconds(3600);

/// The jobs by their deadlines. This is only a hint: `step` asks the state before it acts.
struct Curfew(BTreeSet<(Timestamp, JobKey)>);

fn deadline(state: &State, key: &JobKey) -> Option<(Timestamp, JobKey)> {
    let job = state.job(key).filter(|job| job.phase.is_active())?;
    Some((job.phase_time + HOUR, key.clone()))
}

impl Projection for Curfew {
    fn rebuild(&Start { state, .. }: &Start) -> Self {
        Curfew(state.jobs().filter_map(|job| deadline(state, &job.key)).collect())
    }

    fn observe(&mut self, event: &Observed) {
        self.0.extend(event.fact.job().and_then(|key| deadline(event.state, key)));
    }
}

impl Controller for Curfew {
    fn name() -> &'static str {
        "curfew"
    }

    fn next_wake(&self, _: &Context) -> Option<Timestamp> {
        self.0.first().map(|(due, _)| *due)
    }

    fn step(&mut self, context: &mut Context, _: &mut Demand) -> bool {
        let now = context.now();
        let Some((_, job)) = self.0.extract_if(.., |(due, _)| *due <= now).next() else {
            return false;
        };
        if deadline(context.state(), &job).is_some_and(|(due, _)| due <= now) {
            let stop = Command::StopJob { job, purge: false };
            context.command(Actor::LEADER, stop).expect("an active job can be stopped");
        }
        true
    }
}

/// The jobs that are stopped now.
#[derive(Debug, PartialEq)]
struct Stopped(BTreeSet<JobKey>);

impl Projection for Stopped {
    fn rebuild(&Start { state, .. }: &Start) -> Self {
        let stopped = state.jobs().filter(|job| job.phase == orch_core::JobPhase::Stopped);
        Stopped(stopped.map(|job| job.key.clone()).collect())
    }

    fn observe(&mut self, event: &Observed) {
        match event.fact {
            Fact::JobStopped(it) => drop(self.0.insert(it.job.clone())),
            Fact::JobSubmitted(_)
            | Fact::JobPhaseChanged(_)
            | Fact::JobRetired(_)
            | Fact::JobPurged(_) => self.0.retain(|job| Some(job) != event.fact.job()),
            _ => {}
        }
    }
}

fn main() {
    let settings =
        Settings { controllers: Registry::default().with::<Curfew>(), ..Settings::default() };
    let (mut state, mut now) = (State::default(), Timestamp(0));
    let mut leader = Leader::new(state.clone(), Name::DEFAULT, Generation(1), &settings, now);
    let mut view = Stopped::rebuild(&Start::of(&state, &settings));

    let name = "web".parse().expect("it is a name");
    let spec = JobSpec::of_one_task(name, JobKind::Service, vec!["serve".into()]);
    let command = Command::submit(Arc::new(spec), false);
    leader.decide(Request::new(Actor::LEADER, command), now).expect("it is valid");

    while now <= Timestamp(0) + HOUR {
        while leader.step(now) {}
        // A server would append each batch to the log, and every reader would fold it like this.
        for event in leader.seal().into_iter().flat_map(|batch| batch.events) {
            let seq = state.next_seq();
            state.apply(now, &event).expect("the leader has applied it");
            view.observe(&Observed { state: &state, seq, fact: &event.fact, now });
            println!("{now} {}", event.fact.kind());
        }
        now = leader.next_wake();
    }
    assert_eq!(view.0.len(), 1, "the curfew has stopped the job");
    assert_eq!(view, Stopped::rebuild(&Start::of(&state, &settings)));
}

#[test]
fn the_example_runs() {
    main();
}
