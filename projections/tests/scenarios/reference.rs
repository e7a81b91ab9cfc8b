//! The placement rules by brute force. It shares no arithmetic and no check with the scheduler, and
//! knows only the operators and globs that the random jobs use.

use orch_core::{
    HostState, InstanceState, Name, State,
    spec::{GroupSpec, JobKind, Operator, Port, TaintEffect},
    state::{Attempt, Host, Job},
};

/// An instance on a host.
#[derive(Clone)]
pub(crate) struct Seat<'a> {
    pub job: &'a Job,
    pub group: &'a Name,
    pub host: &'a Host,
    /// Of the version that was placed.
    pub spec: &'a GroupSpec,
    pub stays: bool,
}

#[derive(Clone)]
pub(crate) struct Seating<'a> {
    state: &'a State,
    pub seats: Vec<Seat<'a>>,
}

/// CPU, memory, disk and GPUs.
fn amounts(group: &GroupSpec) -> [u64; 4] {
    group.tasks.values().fold([0; 4], |[cpu, memory, disk, gpus], task| {
        let it = task.resources;
        let own = u64::from(task.devices.values().sum::<u32>());
        [cpu + it.cpu_millis, memory + it.memory_bytes, disk + it.disk_bytes, gpus + own]
    })
}

fn value<'a>(host: &'a Host, attribute: &str) -> Option<&'a str> {
    let label = host.marks.labels.get(attribute).or(host.info.labels.get(attribute));
    if attribute == "host.name" { Some(&host.name) } else { label.map(String::as_str) }
}

fn matches(globs: &[String], job: &Job) -> bool {
    let name = job.key.name.as_str();
    globs.iter().any(|glob| glob.strip_suffix('*').map_or(glob == name, |it| name.starts_with(it)))
}

fn replaces(job: &Job, other: &Job) -> bool {
    matches(&job.spec().scheduling.replaces, other)
        && !matches(&other.spec().scheduling.replaces, job)
}

fn require(holds: bool, rule: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(rule) }
}

impl<'a> Seating<'a> {
    /// Of the live attempts that `counts`.
    pub(crate) fn of(state: &'a State, counts: impl Fn(&Attempt) -> bool) -> Self {
        let attempts = state.attempts().filter(|attempt| attempt.is_live() && counts(attempt));
        let seats = attempts.map(|attempt| {
            let job = state.job(&attempt.job).unwrap();
            Seat {
                job,
                group: &attempt.group,
                host: state.host(&attempt.host).unwrap(),
                spec: &job.version(attempt.version).unwrap().spec.groups[&attempt.group],
                stays: attempt.eviction.is_none(),
            }
        });
        Seating { state, seats: seats.collect() }
    }

    /// The rule that one more instance would break there.
    pub(crate) fn admits(&self, job: &Job, group: &Name, host: &Host) -> Result<(), &'static str> {
        require(host.state == HostState::Ready, "ready")?;
        let taints = &job.spec().groups[group].rules.tolerations;
        let mut effects = host.marks.taints.iter().filter(|_| taints.is_empty());
        require(effects.all(|taint| taint.effect == TaintEffect::PreferNoSchedule), "taint")?;
        self.keeps(job, group, host)
    }

    /// The same, for an instance that is there already and is not among the seats.
    pub(crate) fn keeps(&self, job: &Job, name: &Name, host: &Host) -> Result<(), &'static str> {
        let (group, own) = (&job.spec().groups[name], &job.spec().scheduling);
        let mut taints = host.marks.taints.iter().filter(|_| group.rules.tolerations.is_empty());
        require(taints.all(|taint| taint.effect != TaintEffect::NoExecute), "taint")?;
        for it in &group.rules.constraints {
            let is_equal = value(host, &it.attribute) == Some(&it.value);
            require(is_equal == (it.operator == Operator::Equal), "constraint")?;
        }
        for rule in &group.rules.distinct {
            let here = value(host, &rule.attribute).ok_or("distinct")?;
            let alike = self.seats.iter().filter(|seat| {
                seat.job.id == job.id
                    && (rule.whole_job || seat.group == name)
                    && value(seat.host, &rule.attribute) == Some(here)
            });
            require(alike.count() < rule.limit as usize, "distinct")?;
        }
        let here = || self.seats.iter().filter(|seat| seat.host.name == host.name);
        let capacity = host.info.capacity;
        let gpus = host.info.devices.values().map(|ids| ids.len() as u64).sum();
        let size = [capacity.cpu_millis, capacity.memory_bytes, capacity.disk_bytes, gpus];
        for (kind, size) in size.into_iter().enumerate() {
            let used: u64 = here().map(|seat| amounts(seat.spec)[kind]).sum();
            require(used + amounts(group)[kind] <= size, "room")?;
        }
        for port in group.ports.values().filter(|port| **port != Port::Dynamic) {
            require(!here().any(|seat| seat.spec.ports.values().any(|it| it == port)), "port")?;
        }
        for target in &own.run_with {
            require(here().any(|seat| seat.job.key.name == *target && seat.stays), "run_with")?;
        }
        for other in here().filter(|seat| seat.job.id != job.id) {
            let theirs = &other.job.spec().scheduling;
            let conflicts = matches(&own.conflicts, other.job) || matches(&theirs.conflicts, job);
            require(!conflicts, "conflicts")?;
            require(!(other.stays && replaces(other.job, job)), "replaces")?;
        }
        let is_twice = job.spec().kind == JobKind::System
            && here().any(|seat| seat.job.id == job.id && seat.group == name);
        require(!is_twice, "one for each host")
    }

    /// Whether the job's queue may use one more instance's CPU.
    pub(crate) fn allows(&self, job: &Job, group: &Name) -> bool {
        let own = &job.spec().scheduling.queue;
        let in_queue = self.seats.iter().filter(|seat| seat.job.spec().scheduling.queue == *own);
        let used: u64 = in_queue.map(|seat| amounts(seat.spec)[0]).sum();
        let wanted = used + amounts(&job.spec().groups[group])[0];
        let hosts = self.state.hosts().filter(|host| host.state != HostState::Lost);
        let mut open: u64 = hosts.map(|host| host.info.capacity.cpu_millis).sum();
        for (_, other) in self.state.queues().filter(|(name, _)| name != own) {
            open = open.saturating_sub(other.guarantee.values().sum());
        }
        let queue = self.state.queue(own).unwrap();
        wanted <= open.max(queue.guarantee.values().sum())
            && queue.cap.values().all(|cap| wanted <= *cap)
    }

    /// The group's instances that have a seat or have finished.
    fn accounted(&self, job: &Job, group: &Name) -> u32 {
        let seated = self.seats.iter().filter(|seat| seat.job.id == job.id && seat.group == group);
        let done = self.state.attempts_of_job(job).filter(|attempt| {
            attempt.group == *group && attempt.status.state == InstanceState::Succeeded
        });
        (seated.count() + done.count()) as u32
    }

    pub(crate) fn is_whole(&self, job: &Job) -> bool {
        let (groups, least) = (&job.spec().groups, job.spec().scheduling.min_available);
        groups.iter().all(|(name, group)| self.accounted(job, name) >= group.min_available)
            && groups.keys().map(|name| self.accounted(job, name)).sum::<u32>() >= least
    }

    /// Whether some waiting instances could be seated so that the job has more, and is whole.
    pub(crate) fn could_grow(&self, job: &'a Job) -> bool {
        self.could_grow_from(job, 0)
    }

    fn could_grow_from(&self, job: &'a Job, first: usize) -> bool {
        let groups = job.spec().groups.iter();
        let places = groups.flat_map(|group| self.state.hosts().map(move |host| (group, host)));
        let was_displaced = self.state.attempts_of_job(job).any(|it| it.eviction.is_some());
        places.enumerate().skip(first).any(|(place, ((group, spec), host))| {
            let waits =
                job.spec().kind == JobKind::System || self.accounted(job, group) < spec.count;
            let mut here = self.seats.iter().filter(|seat| seat.host.name == host.name);
            if !(waits && self.admits(job, group, host).is_ok() && self.allows(job, group))
                || (was_displaced && here.any(|seat| replaces(job, seat.job)))
            {
                return false;
            }
            let mut more = self.clone();
            more.seats.push(Seat { job, group, host, spec, stays: true });
            more.is_whole(job) || more.could_grow_from(job, place)
        })
    }
}
