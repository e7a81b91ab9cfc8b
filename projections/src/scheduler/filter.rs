//! The rules that say whether a group may be on a host at all, whatever room there is. The same
//! code keeps work off a host and moves it away once it stops qualifying.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use orch_core::{
    Dimension, EvictionReason, HostInfo, HostState, InstanceState, JobKey, MoveStage, Name,
    Obstacle, State,
    model::named_volume::NFS_ATTRIBUTE,
    spec::{Constraint, DriverKind, GroupSpec, HOST_NAME, HostRules, JobKind, Taint, TaintEffect},
    state::{Attempt, Eligibility, Host, Job},
};

/// Why an instance cannot go on a host.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Misfit {
    Lost,
    Cordoned,
    Lacks(String),
    NoDriver(DriverKind),
    Fails(Constraint),
    Tainted(Taint),
    /// A host volume, and whether it has to be writable.
    NoVolume(Name, bool),
    NoNfs,
    VolumesElsewhere(Name),
    /// A named volume, and why it cannot be had.
    Volume(Name, String),
    Without(Name),
    Conflicts(Name),
    ReplacedBy(Name),
    /// An attribute, and the limit for each of its values.
    NotDistinct(String, u32),
    /// What is short, and how much of it is needed.
    Short(Dimension, u64),
    /// Each with what is needed, in words.
    NoSuchGpus(String),
    GpusTaken(String),
    /// The attribute of the job's topology.
    OtherDomain(String),
    PortAssigned(u16),
    Obstacle(Obstacle),
    /// For whom.
    Reserved(String),
    CannotConfine,
    Silent,
}

impl Misfit {
    /// What follows a count of hosts, as in `8 have under 4 GiB of memory free`.
    pub(crate) fn said_of(&self, hosts: usize) -> String {
        let (is, has, does, s) =
            if hosts == 1 { ("is", "has", "does", "s") } else { ("are", "have", "do", "") };
        match self {
            Misfit::Lost => format!("{is} lost"),
            Misfit::Cordoned => format!("{is} cordoned"),
            Misfit::Lacks(attribute) => match attribute.strip_prefix("label.") {
                Some(label) => format!("lack{s} label {label}"),
                None if attribute.contains('.') => format!("lack{s} {attribute}"),
                None => format!("lack{s} label {attribute}"),
            },
            Misfit::NoDriver(DriverKind::Docker) => format!("{has} no Docker engine that answers"),
            Misfit::NoDriver(kind) => format!("{has} no working {kind} driver"),
            Misfit::Fails(constraint) => format!("{does} not meet `{constraint}`"),
            Misfit::Tainted(taint) => format!("{has} the taint {taint}"),
            Misfit::NoVolume(name, false) => format!("lack{s} volume {name}"),
            Misfit::NoVolume(name, true) => format!("lack{s} a writable volume {name}"),
            Misfit::VolumesElsewhere(home) => format!("{is} not {home}, which has its volumes"),
            Misfit::Volume(name, why) => format!("cannot have volume {name} ({why})"),
            Misfit::NoNfs => "cannot mount NFS, for want of root or mount.nfs".into(),
            Misfit::Without(job) => format!("{does} not run {job}"),
            Misfit::Conflicts(job) => format!("run{s} {job}, which conflicts"),
            Misfit::ReplacedBy(job) => format!("run{s} {job}, which replaces it"),
            Misfit::NotDistinct(attribute, 1) if attribute == HOST_NAME => {
                format!("{has} one of its instances already")
            }
            Misfit::NotDistinct(attribute, limit) => {
                format!("{is} at the limit of {limit} for each {attribute}")
            }
            Misfit::Short(dimension, need) => {
                format!("{has} under {} free", dimension.describe(*need))
            }
            Misfit::NoSuchGpus(need) => format!("{does} not have {need}"),
            Misfit::GpusTaken(need) => format!("{does} not have {need} free"),
            Misfit::OtherDomain(attribute) => format!("{is} in another {attribute}"),
            Misfit::PortAssigned(port) => format!("{has} port {port} assigned"),
            Misfit::Obstacle(obstacle) => format!("declined because {obstacle}"),
            Misfit::Reserved(job) => format!("{is} keeping room for {job}"),
            Misfit::CannotConfine => format!(
                "cannot keep a deploy token's task from {} agent, for want of root or user namespaces",
                if hosts == 1 { "its" } else { "their" }
            ),
            Misfit::Silent => format!("{has} not answered an offer"),
        }
    }
}

/// The rules that depend on the host alone.
#[derive(Clone)]
pub(crate) struct Filter {
    eligibility: Eligibility,
    /// Needed to start. What runs stays through a driver's outage.
    drivers: BTreeSet<DriverKind>,
    volumes: Vec<(Name, bool)>,
    /// The named volumes that are folders, each with its host.
    folders: Vec<(Name, Name)>,
    needs_nfs: bool,
    /// It has unprivileged tasks that are not containers.
    needs_confining: bool,
}

impl Filter {
    pub(crate) fn of(state: &State, job: &Job, group: &GroupSpec) -> Self {
        let needs_confining =
            job.spec().unprivileged && group.tasks.values().any(|task| task.container.is_none());
        let named = |name: &Name| state.volumes().by_name(&job.key.namespace, name);
        let declared = group.host_volumes().filter(|(name, _)| named(name).is_none());
        let volumes = declared.map(|(name, writes)| (name.clone(), writes)).collect();
        let shared =
            group.volume_requests().filter(|it| !it.per_instance && job.spec().is_per_host());
        let folders = shared
            .filter_map(|it| Some((it.name.clone(), named(&it.name)?.spec.home()?.clone())))
            .collect();
        let needs_nfs =
            group.volumes.values().any(|it| matches!(it, orch_core::spec::Volume::Nfs { .. }));
        Filter {
            drivers: group.drivers(),
            volumes,
            folders,
            needs_nfs,
            needs_confining,
            ..Filter::new(&group.rules)
        }
    }

    /// Admits every host that a group with these rules could have.
    pub(crate) fn new(rules: &HostRules) -> Self {
        Filter {
            eligibility: Eligibility::new(rules),
            drivers: BTreeSet::new(),
            volumes: Vec::new(),
            folders: Vec::new(),
            needs_nfs: false,
            needs_confining: false,
        }
    }

    pub(crate) fn admits(&self, host: &Host) -> Result<(), Misfit> {
        match host.state {
            HostState::Cordoned | HostState::Draining => Err(Misfit::Cordoned),
            _ => self.can_start_on(host, TaintEffect::NoSchedule),
        }
    }

    /// For an instance that [may return](may_return): what keeps new work off does not hold for it.
    pub(crate) fn admits_back(&self, host: &Host) -> Result<(), Misfit> {
        self.can_start_on(host, TaintEffect::NoExecute)
    }

    fn can_start_on(&self, host: &Host, weakest_taint: TaintEffect) -> Result<(), Misfit> {
        if host.state == HostState::Lost {
            return Err(Misfit::Lost);
        }
        self.check_constraints(host)?;
        self.check_taints(host, weakest_taint)?;
        self.check_volumes(host)?;
        if self.needs_confining && host.info.attributes.contains_key(HostInfo::CANNOT_CONFINE) {
            return Err(Misfit::CannotConfine);
        }
        let is_lacking = |name| !host.info.attributes.contains_key(name);
        let lacking = self.drivers.iter().find(|it| it.attribute().is_some_and(is_lacking));
        lacking.map_or(Ok(()), |kind| Err(Misfit::NoDriver(*kind)))
    }

    /// Whether what is there already may stay.
    pub(crate) fn keeps(&self, host: &Host) -> Result<(), Misfit> {
        self.check_taints(host, TaintEffect::NoExecute)?;
        self.check_constraints(host)
    }

    pub(crate) fn would_rather_avoid(&self, host: &Host) -> bool {
        self.eligibility.untolerated(host, TaintEffect::PreferNoSchedule).is_some()
    }

    fn check_volumes(&self, host: &Host) -> Result<(), Misfit> {
        if self.needs_nfs && !host.info.attributes.contains_key(NFS_ATTRIBUTE) {
            return Err(Misfit::NoNfs);
        } else if let Some((name, _)) = self.folders.iter().find(|(_, home)| *home != host.name) {
            return Err(Misfit::NoVolume(name.clone(), false));
        }
        self.volumes.iter().try_for_each(|(name, writes)| {
            match host.info.attributes.get(&orch_core::spec::Volume::attribute(name)) {
                Some(access) if access == "rw" || !writes => Ok(()),
                access => Err(Misfit::NoVolume(name.clone(), access.is_some())),
            }
        })
    }

    fn check_constraints(&self, host: &Host) -> Result<(), Misfit> {
        let Some(constraint) = self.eligibility.unmet(host) else { return Ok(()) };
        Err(match host.attribute(&constraint.attribute) {
            Some(_) => Misfit::Fails(constraint.clone()),
            None => Misfit::Lacks(constraint.attribute.clone()),
        })
    }

    fn check_taints(&self, host: &Host, weakest: TaintEffect) -> Result<(), Misfit> {
        let taint = self.eligibility.untolerated(host, weakest);
        taint.map_or(Ok(()), |taint| Err(Misfit::Tainted(taint.clone())))
    }
}

/// The jobs on a host, for the rules between jobs. Those rules hold within a namespace.
pub(crate) struct Residents<'a>(BTreeMap<&'a JobKey, Resident<'a>>);

struct Resident<'a> {
    job: &'a Arc<Job>,
    /// It has an attempt there that has not been told to stop.
    stays: bool,
    /// It is to leave once it has another place, so no other has to leave for it.
    is_misplaced: bool,
}

impl<'a> Residents<'a> {
    pub(crate) fn of(state: &'a State, host: &'a Host) -> Self {
        let mut residents = BTreeMap::new();
        for attempt in state.attempts_on(host) {
            if let Some(job) = state.job(&attempt.job) {
                residents
                    .entry(&job.key)
                    .or_insert(Resident { job, stays: false, is_misplaced: false })
                    .stays |= attempt.is_staying();
            }
        }
        Residents(residents)
    }

    /// A job that is on its way out still conflicts with a newcomer. One that [`was_displaced`]
    /// keeps away from the jobs that it would replace.
    pub(crate) fn admit(&self, job: &Job, was_displaced: bool) -> Result<(), Misfit> {
        self.check(job, true)?;
        let is_replaced = |it: &&Resident| was_displaced && it.stays && replaces(job, it.job);
        let replaced = self.0.values().find(is_replaced);
        replaced.map_or(Ok(()), |other| Err(Misfit::Conflicts(other.job.key.name.clone())))
    }

    pub(crate) fn keep(&self, job: &Job) -> Result<(), Misfit> {
        self.check(job, false)
    }

    pub(crate) fn note_misplaced(&mut self, job: &JobKey) {
        self.0.get_mut(job).into_iter().for_each(|resident| resident.is_misplaced = true);
    }

    pub(crate) fn replacer_of(&self, job: &Job) -> Option<Misfit> {
        let mut others = self.0.values().filter(|other| other.stays && other.job.id != job.id);
        others
            .find(|other| replaces(other.job, job))
            .map(|it| Misfit::ReplacedBy(it.job.key.name.clone()))
    }

    fn check(&self, job: &Job, is_newcomer: bool) -> Result<(), Misfit> {
        let own = &job.spec().scheduling;
        for target in &own.run_with {
            let key = JobKey { namespace: job.key.namespace.clone(), name: target.clone() };
            if !self.0.get(&key).is_some_and(|resident| resident.stays) {
                return Err(Misfit::Without(target.clone()));
            }
        }
        let others = self
            .0
            .values()
            .filter(|other| other.job.key.namespace == job.key.namespace && other.job.id != job.id);
        for Resident { job: other, stays, is_misplaced } in others {
            let (name, theirs) = (&other.key.name, &other.spec().scheduling);
            // Between residents, the one that declares the conflict leaves.
            let conflicts =
                own.conflicts_with(name) || (is_newcomer && theirs.conflicts_with(&job.key.name));
            if conflicts && ((*stays && !is_misplaced) || is_newcomer) {
                return Err(Misfit::Conflicts(name.clone()));
            }
            if *stays && replaces(other, job) {
                return Err(Misfit::ReplacedBy(name.clone()));
            }
        }
        Ok(())
    }
}

/// Whether the job's conflicts or replacements match the other.
pub(crate) fn names(job: &Job, other: &JobKey) -> bool {
    let own = &job.spec().scheduling;
    job.key.namespace == other.namespace
        && (own.conflicts_with(&other.name) || own.replaces(&other.name))
}

/// Whether an instance of this version has lost its place to another job and has no new one. Such a
/// job has fewer rights to evict, or a ring of jobs could push each other out for ever.
pub(crate) fn was_displaced(state: &State, job: &Job) -> bool {
    use EvictionReason::*;
    state.attempts_of_job(job).any(|attempt| {
        attempt.updated_seq > job.current().seq
            && matches!(attempt.eviction, Some(Replaced | Preempted | Reclaimed | Disqualified))
    })
}

/// Jobs that replace each other do not, or they would take turns for ever.
pub(crate) fn replaces(job: &Job, other: &Job) -> bool {
    job.key.namespace == other.key.namespace
        && job.spec().scheduling.replaces(&other.key.name)
        && !other.spec().scheduling.replaces(&job.key.name)
}

/// Whether an instance is updated or restarted, and so may have its host even if that is cordoned.
pub(crate) fn may_return(job: &Job, latest: &Attempt, host: &Host) -> bool {
    let reason = latest.eviction.or(latest.moving.map(MoveStage::reason));
    let is_renewed = match reason {
        Some(reason) => is_in_place(reason),
        None if latest.is_live() => false,
        None => {
            latest.discarded
                || job.is_outdated(latest)
                || latest.status.state == InstanceState::Returned
        }
    };
    is_renewed && takes_back(job, host)
}

pub(crate) fn is_in_place(reason: EvictionReason) -> bool {
    matches!(reason, EvictionReason::Updated | EvictionReason::Restarted)
}

/// A draining host keeps its system jobs to the last.
pub(crate) fn takes_back(job: &Job, host: &Host) -> bool {
    match job.spec().kind {
        JobKind::Batch => false,
        JobKind::Service => host.drain.is_none(),
        JobKind::System => true,
    }
}
