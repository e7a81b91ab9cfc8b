//! Which hosts a group's constraints and tolerations allow, now and before its last versions.

use crate::{
    Name,
    spec::{Constraint, HostRules, JobKind, Matcher, Operator, Taint, TaintEffect, Toleration},
    state::{Attempt, Host, Job, State},
};

/// The part of a group's rules that depends on the host alone, made ready to try on many.
#[derive(Clone, Debug)]
pub struct Eligibility {
    constraints: Vec<Matcher>,
    tolerations: Vec<Toleration>,
}

impl Eligibility {
    pub fn new(rules: &HostRules) -> Self {
        // A host that has no value cannot be told apart from others.
        let must_be_set = rules.distinct.iter().map(|distinct| Constraint {
            attribute: distinct.attribute.clone(),
            operator: Operator::IsSet,
            value: String::new(),
        });
        let constraints = rules.constraints.iter().cloned().chain(must_be_set);
        Eligibility {
            constraints: constraints.filter_map(|it| Matcher::new(&it).ok()).collect(),
            tolerations: rules.tolerations.clone(),
        }
    }

    pub fn unmet(&self, host: &Host) -> Option<&Constraint> {
        let is_unmet = |it: &&Matcher| !it.accepts(host.attribute(&it.constraint().attribute));
        self.constraints.iter().find(is_unmet).map(Matcher::constraint)
    }

    pub fn untolerated<'a>(&self, host: &'a Host, weakest: TaintEffect) -> Option<&'a Taint> {
        let is_tolerated = |taint: &Taint| self.tolerations.iter().any(|it| it.covers(taint));
        host.taints().find(|taint| taint.effect >= weakest && !is_tolerated(taint))
    }

    fn keeps(&self, host: &Host) -> bool {
        self.unmet(host).is_none() && self.untolerated(host, TaintEffect::NoExecute).is_none()
    }
}

/// A change in the hosts that a group of a service may use. What it displaces is left to a rollout.
#[derive(Debug)]
pub struct RuleChange {
    now: Eligibility,
    /// By the number of the version.
    earlier: Vec<(u32, Eligibility)>,
    count: u32,
}

impl RuleChange {
    /// None if the group has had the same rules from version `first` on.
    pub fn since(job: &Job, group: &Name, first: Option<u32>) -> Option<Self> {
        let now = job.spec().groups.get(group).filter(|_| job.spec().kind == JobKind::Service)?;
        let versions = job.versions.iter().filter(|version| Some(version.number) >= first);
        let earlier: Vec<_> = versions
            .filter_map(|version| Some((version.number, &version.spec.groups.get(group)?.rules)))
            .filter(|(_, rules)| !allow_alike(rules, &now.rules))
            .map(|(number, rules)| (number, Eligibility::new(rules)))
            .collect();
        (!earlier.is_empty()).then(|| RuleChange {
            now: Eligibility::new(&now.rules),
            earlier,
            count: now.count,
        })
    }

    /// Since the last healthy version, while a rollout is under way or has failed.
    pub fn in_rollout(job: &Job, group: &Name) -> Option<Self> {
        RuleChange::since(job, group, job.rollout().filter(|_| job.is_paced())?.fallback)
    }

    /// Whether only the new rules exclude the attempt's host. A canary is held to those at once.
    pub fn displaces(&self, state: &State, attempt: &Attempt) -> bool {
        let mut own = self.earlier.iter().filter(|(number, _)| *number >= attempt.version);
        attempt.index < self.count
            && state.host(&attempt.host).is_some_and(|host| {
                !self.now.keeps(host) && own.any(|(_, earlier)| earlier.keeps(host))
            })
    }
}

fn allow_alike(one: &HostRules, other: &HostRules) -> bool {
    (&one.constraints, &one.tolerations, &one.distinct)
        == (&other.constraints, &other.tolerations, &other.distinct)
}
