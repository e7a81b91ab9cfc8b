//! Random stories on small clusters, held against the reference.

use std::{collections::BTreeSet, panic::AssertUnwindSafe, sync::Arc};

use fastrand::Rng;
use orch_core::{
    AttemptId, Command, Fact, HostInfo, JobKey, QueueSpec, State,
    spec::JobKind,
    state::{Attempt, Host, Job},
};

use crate::{
    cluster::{Cluster, host_info, job, name},
    operator::cores,
    reference::Seating,
    transcript,
};

const STORIES: u64 = 100;
const HOSTS: [&str; 4] = ["a", "b", "c", "d"];
const JOBS: [&str; 7] = ["s1", "s2", "s3", "s4", "b1", "b2", "global"];

struct Story {
    rng: Rng,
    cluster: Cluster,
    /// The state after as much of the log as has been checked.
    replayed: State,
    /// For a failure's report.
    told: Vec<String>,
    /// Nothing is reserved for a starving job until it has waited.
    time_has_passed: bool,
}

/// Tells a story for each seed, and prints the one that fails.
fn for_each_story(tell: impl Fn(&mut Story)) {
    for seed in 0..STORIES {
        let (rng, cluster, replayed) = (Rng::with_seed(seed), Cluster::of(&[]), State::default());
        let mut story = Story { rng, cluster, replayed, told: Vec::new(), time_has_passed: false };
        if std::panic::catch_unwind(AssertUnwindSafe(|| tell(&mut story))).is_err() {
            let unchecked = story.cluster.log.iter().skip(story.replayed.next_seq() as usize);
            story.told.extend(unchecked.take(80).map(|event| transcript::line(&event.fact)));
            panic!("seed {seed}:\n{}", story.told.join("\n"));
        }
    }
}

impl Story {
    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())]
    }

    /// One of the fields, one time in `odds`.
    fn maybe(&mut self, odds: u32, fields: &[&str]) -> String {
        if self.rng.u32(..odds) == 0 { format!(", {}", self.pick(fields)) } else { String::new() }
    }

    fn host(&mut self) -> HostInfo {
        let labels = [("rack", self.pick(&["1", "2"])), ("zone", self.pick(&["x", "y"]))];
        let mut info = host_info(self.rng.u64(2..=5), &labels[..self.pick(&[1, 2, 2, 2])]);
        let gpus = ["0", "1"].into_iter().take(self.rng.usize(..3));
        info.devices.insert(name("gpu"), gpus.map(name).collect());
        info
    }

    fn resources(&mut self) -> String {
        let more = self.maybe(3, &["gpu: 1", "memory: 2GiB", "disk: 60GiB"]);
        format!("resources: {{cpu: {}{more}}}", self.pick(&[1, 1, 2, 3]))
    }

    fn group(&mut self, is_global: bool) -> String {
        let mut fields = format!("command: [x], {}", self.resources());
        if !is_global {
            fields += &format!(", count: {}", self.rng.u32(1..=3));
            fields += &self.maybe(6, &["distinct_hosts: true", "distinct_property: [rack, zone]"]);
            fields += &self.maybe(8, &["min_available: 1"]);
        }
        fields += &self.maybe(4, &["constraints: [rack = 1]", "constraints: [zone != x]"]);
        fields += &self.maybe(6, &["ports: {http: 80}", "ports: {http: dynamic}"]);
        fields += &self.maybe(6, &["spread: [rack]", "affinities: [zone = y]"]);
        fields + &self.maybe(4, &["tolerations: ['*']"])
    }

    fn submit(&mut self, job: &str) {
        let kind = if job == "global" {
            "system"
        } else if job < "c" {
            "batch"
        } else {
            "service"
        };
        let groups = ["one", "two"].into_iter().take(self.pick(&[1, 1, 2]));
        let groups: Vec<_> =
            groups.map(|it| format!("{it}: {{{}}}", self.group(job == "global"))).collect();
        let mut fields = format!("name: {job}, kind: {kind}, groups: {{{}}}", groups.join(", "));
        if kind != "system" {
            let least = self.rng.u32(2..=4);
            fields += &self.maybe(3, &[&format!("min_available: {least}")]);
            fields += &self.maybe(10, &["distinct_hosts: true"]);
        }
        fields += &self.maybe(2, &["priority: 20", "priority: 55", "priority: 80"]);
        fields += &self.maybe(2, &["queue: night"]);
        for rule in ["run_with", "conflicts", "replaces"] {
            let other =
                self.pick(&["s1", "s2", "s3", if rule == "run_with" { "s4" } else { "b*" }]);
            fields += &self.maybe(7, &[&format!("{rule}: ['{other}']")]);
        }
        // Some of these contradict themselves.
        if orch_jobfile::read("job.yaml", format!("{{{fields}}}").as_bytes()).is_ok() {
            self.told.push(format!("> {fields}"));
            let _ = self.cluster.try_submit(&fields);
        }
    }

    fn change_a_job(&mut self) {
        let which = self.pick(&JOBS);
        let Some(known) = self.cluster.state().job(&job(which)).cloned() else {
            return self.submit(which);
        };
        let is_batch = known.spec().kind == JobKind::Batch;
        let live = self.cluster.state().attempts_of_job(&known).find(|it| it.is_staying()).cloned();
        match live {
            Some(attempt) if is_batch && self.rng.u32(..4) > 0 => self.cluster.succeed(&attempt),
            _ if is_batch || self.rng.bool() => {
                self.cluster.command(Command::StopJob { job: job(which), purge: true });
            }
            _ => self.submit(which),
        }
    }

    fn change_a_host(&mut self) {
        let host = self.pick(&HOSTS);
        let Some(known) = self.cluster.state().host(host).cloned() else {
            let info = self.host();
            self.told.push(format!("> {host}: {info:?}"));
            return self.cluster.join(host, info);
        };
        let (rack, effect) =
            (self.pick(&["1", "2"]), self.pick(&["PreferNoSchedule", "NoSchedule", "NoExecute"]));
        let change = self.rng.u32(..9);
        self.told.push(format!("> change {change} of {host}: rack {rack}, {effect}"));
        match change {
            0 | 1 => self.cluster.label(host, "rack", rack),
            2 | 3 if !known.marks.taints.is_empty() => self.cluster.untaint(host, "odd"),
            2 => self.cluster.taint(host, &format!("odd:{effect}")),
            3 | 4 => self.cluster.cordon(host, !known.cordoned),
            5 => {
                let info = self.host();
                self.told.push(format!("> {info:?}"));
                self.cluster.join(host, info);
            }
            6 => {
                // It is lost, and comes back with all that it ran.
                self.cluster.let_hosts_answer();
                let state = self.cluster.state();
                let ran = state.attempts_on(state.host(host).unwrap());
                let ran = ran.map(|attempt| (attempt.id, attempt.status.clone())).collect();
                self.cluster.silent.insert(name(host));
                self.cluster.pass_seconds(16);
                self.time_has_passed = true;
                self.cluster.rejoin(host, HostInfo::clone(&known.info), ran);
            }
            _ => drop(self.cluster.manual.insert(name(host))),
        }
    }

    fn change_the_queue(&mut self) {
        let mut spec = QueueSpec { weight: self.rng.u32(1..=3), ..QueueSpec::default() };
        match self.rng.u32(..4) {
            0 => spec.cap = cores(self.rng.u64(2..=6)),
            1 => spec.guarantee = cores(self.rng.u64(1..=3)),
            _ => {}
        }
        self.told.push(format!("> {spec:?}"));
        self.cluster.queue("night", spec);
    }

    /// Each placement was lawful when it was made, and left its gang whole.
    fn check_placements(&mut self) {
        let log = &self.cluster.log;
        for position in self.replayed.next_seq() as usize..log.len() {
            let event = &log[position];
            if !matches!(event.fact, Fact::JobBid(_) | Fact::JobPhaseChanged(_)) {
                self.told.push(transcript::line(&event.fact));
            }
            if let Fact::JobScheduled(it) = &event.fact {
                let state = &self.replayed;
                let (job, host) = (state.job(&it.job).unwrap(), state.host(&it.host).unwrap());
                let (seating, mut earlier) = (
                    Seating::of(state, |_| true),
                    state.attempts_of_instance(job, &it.group, it.index),
                );
                // A host that takes nothing new still takes its own instance back.
                let is_back =
                    job.spec().kind != JobKind::Batch && earlier.any(|old| old.host == it.host);
                let verdict = if is_back {
                    seating.keeps(job, &it.group, host)
                } else {
                    seating.admits(job, &it.group, host)
                };
                assert_eq!(verdict, Ok(()));
            }
            if let Fact::JobOffered(it) = &event.fact {
                let (job, seating) =
                    (self.replayed.job(&it.job).unwrap(), Seating::of(&self.replayed, |_| true));
                assert!(it.invitations.iter().all(|to| seating.allows(job, &to.group)), "a cap");
            }
            self.replayed.apply(self.cluster.now, event).unwrap();
            let goes_on = |next: &orch_core::Event| matches!(next.fact, Fact::JobScheduled(_));
            if let Fact::JobScheduled(it) = &event.fact
                && !log.get(position + 1).is_some_and(goes_on)
            {
                let job = self.replayed.job(&it.job).unwrap();
                assert!(Seating::of(&self.replayed, |_| true).is_whole(job), "part of a gang");
            }
        }
    }

    fn job_that_could_grow(&self) -> Option<JobKey> {
        let state = self.cluster.state();
        let seating = Seating::of(state, |_| true);
        let mut active = state.jobs().filter(|job| job.phase.is_active());
        active.find(|job| seating.could_grow(job)).map(|job| job.key.clone())
    }

    /// All that runs still qualifies, and nothing waits that could run.
    fn check_settled(&mut self) {
        if self.job_that_could_grow().is_some() {
            // A pause after conflicts, or a reservation that has just shrunk.
            self.cluster.pass_seconds(2);
            self.time_has_passed = true;
            self.check_placements();
        }
        let state = self.cluster.state();
        for attempt in state.attempts().filter(|attempt| attempt.is_live()) {
            let (job, host) =
                (state.job(&attempt.job).unwrap(), state.host(&attempt.host).unwrap());
            let placed = &job.version(attempt.version).unwrap().spec.groups[&attempt.group];
            if !placed.runs_like(&job.spec().groups[&attempt.group]) {
                continue;
            }
            let others = Seating::of(state, |other| other.id != attempt.id);
            let keeps = |job: &Job| others.keeps(job, &attempt.group, host);
            // One that has nowhere to go stays, and the job says why. A taint expels it all the same.
            let is_leaving = |it: &Attempt| {
                it.moving.is_some() || state.job(&it.job).unwrap().blocked.contains_key(&it.group)
            };
            let is_excused = match keeps(job) {
                Err("taint") => false,
                Err("conflicts") => state.attempts_on(host).any(|it| is_leaving(it)),
                Err("distinct") => state.attempts_of_job(job).any(|it| is_leaving(it)),
                _ => is_leaving(attempt),
            };
            if is_excused {
                continue;
            }
            if !under_earlier_rules(job, attempt, host).any(|then| keeps(&then).is_ok()) {
                assert_eq!(keeps(job), Ok(()), "{attempt:?} stays");
            }
        }
        let runs_batch =
            state.jobs().any(|it| it.spec().kind == JobKind::Batch && it.tally.live() > 0);
        if !(self.time_has_passed && runs_batch) {
            assert_eq!(self.job_that_could_grow(), None, "it waits, and fits");
        }
    }
}

/// The job with each set of rules that a service's rollout may still leave the attempt under.
fn under_earlier_rules(job: &Job, attempt: &Attempt, host: &Host) -> impl Iterator<Item = Job> {
    let rollout = job.rollout().filter(|_| job.is_paced() && job.spec().kind == JobKind::Service);
    let first = rollout.map_or(u32::MAX, |it| attempt.version.max(it.fallback.unwrap_or(0)));
    job.versions.iter().filter(move |version| version.number >= first).filter_map(|version| {
        let earlier = &version.spec.groups.get(&attempt.group)?.rules;
        let mut then = job.clone();
        let spec = Arc::make_mut(&mut then.versions.last_mut()?.spec);
        let rules = &mut spec.groups.get_mut(&attempt.group)?.rules;
        rules.constraints = earlier.constraints.clone();
        rules.tolerations = earlier.tolerations.clone();
        // The limits are the new ones, wherever the host has a value to count.
        rules.distinct.retain(|rule| host.attribute(&rule.attribute).is_some());
        Some(then)
    })
}

impl Cluster {
    fn succeed(&mut self, attempt: &Attempt) {
        let status = crate::cluster::status(orch_core::InstanceState::Succeeded, Some(0));
        let (host, revision) = (&attempt.host, attempt.revision + 1);
        self.report(host, orch_core::Report::Status { attempt: attempt.id, revision, status });
    }
}

#[test]
fn no_rule_is_broken_and_nothing_that_fits_is_left_waiting() {
    for_each_story(|story| {
        story.change_the_queue();
        (0..3).for_each(|_| story.change_a_host());
        for _ in 0..40 {
            match story.rng.u32(..20) {
                0 => story.change_the_queue(),
                1 => story.cluster.fail_over(),
                2..=4 => story.cluster.let_hosts_answer(),
                5..=9 => story.change_a_host(),
                _ => story.change_a_job(),
            }
            story.check_placements();
            if story.cluster.manual.is_empty() {
                story.check_settled();
            }
        }
        story.cluster.let_hosts_answer();
        story.cluster.pass_seconds(4);
        let events = story.cluster.log.len();
        story.cluster.pass_seconds(4);
        story.check_placements();
        let late = story.cluster.log[events..].iter();
        assert!(late.filter(|it| matches!(it.fact, Fact::JobEvicted(_))).count() == 0, "unrest");
    });
}

#[test]
fn preemption_happens_just_when_it_helps_and_no_victim_could_have_stayed() {
    for_each_story(|story| {
        for host in &HOSTS[..3] {
            let info = story.host();
            story.told.push(format!("> {host}: {info:?}"));
            story.cluster.join(host, info);
        }
        let count = story.rng.u32(1..=3);
        let newcomer = format!("name: top, priority: 60, count: {count}, min_available: {count}");
        let fillers = (0..8).map(|number| {
            let priority = story.pick(&[10, 30, 50, 55]);
            format!("name: low{number}, preempt: false, priority: {priority}")
        });
        let mut before = State::default();
        for fields in fillers.collect::<Vec<_>>().into_iter().chain([newcomer]) {
            let fields = format!("{fields}, {}", story.resources());
            story.told.push(format!("> {fields}"));
            before = story.cluster.state().clone();
            story.cluster.submit(&fields);
        }
        story.check_placements();

        let victims = story.cluster.log.iter().filter_map(|event| match &event.fact {
            Fact::JobEvicted(evicted) => Some(evicted.attempt),
            _ => None,
        });
        let victims: BTreeSet<AttemptId> = victims.collect();
        let top = story.cluster.state().job(&job("top")).unwrap();
        let is_safe = |it: &Attempt| before.job(&it.job).unwrap().spec().scheduling.priority > 50;
        let could_fit = Seating::of(&before, is_safe).could_grow(top);
        assert_eq!(top.tally.live(), if could_fit { count } else { 0 });
        for spared in &victims {
            assert!(could_fit && !is_safe(before.attempt(*spared).unwrap()));
            let rest = Seating::of(&before, |it| it.id == *spared || !victims.contains(&it.id));
            assert!(!rest.could_grow(top), "{spared} could have stayed");
        }
    });
}
