//! Placement rules that could never be met.

use super::Findings;
use crate::{
    model::limits::{MAX_DEVICES_PER_GROUP, MAX_NAME_BYTES, MAX_RULES},
    spec::{Constraint, GroupSpec, JobSpec, Matcher, Operator, rules::glob},
};

/// Of all the regular expressions in a job's rules, each of which is tried on every host.
const MAX_REGEX_STATES: usize = 64 * 1024;
const MAX_TOPOLOGY_LEVELS: usize = 8;
/// Looking for a contradiction is a courtesy, and not worth more steps than this.
const MAX_CONTRADICTION_WORK: usize = 64 * 1024;

/// False if they are too large, and then nothing else may compile them.
pub(super) fn check_patterns(found: &mut Findings, spec: &JobSpec) -> bool {
    let mut states = 0;
    for (name, group) in &spec.groups {
        let preferred = group.rules.affinities.iter().map(|it| &it.constraint);
        let on_gpus = group.tasks.values().flat_map(|task| &task.gpu.constraints);
        let all = group.rules.constraints.iter().chain(preferred).chain(on_gpus);
        for pattern in all.filter(|it| it.operator == Operator::Regexp) {
            // One that does not compile has taken as long, and is reported with its rule.
            states += Matcher::new(pattern).map_or(MAX_REGEX_STATES / 16, |it| it.states());
            if states > MAX_REGEX_STATES {
                let problem = "the job's regular expressions are too large together; list the \
                               values with `in`, or give the hosts a label";
                found.add(&["groups", name, "constraints"], problem);
                return false;
            }
        }
    }
    true
}

pub(super) fn check_scheduling(found: &mut Findings, spec: &JobSpec) {
    let scheduling = &spec.scheduling;
    if !(1..=100).contains(&scheduling.priority) {
        found.add(&["priority"], "priority goes from 1 to 100");
    }
    let (gang, instances) = (spec.gang_size(), spec.instances());
    if spec.is_per_host() && gang > 0 {
        found.add(&["min_available"], "a system job cannot be a gang");
    } else if u64::from(scheduling.min_available) > instances {
        let wanted = scheduling.min_available;
        found.add(
            &["min_available"],
            format!("a gang of {wanted} is larger than its job, which has {instances}"),
        );
    } else if gang as usize > spec.largest_wave() {
        let most = spec.largest_wave();
        found.add(
            &["min_available"],
            format!(
                "a gang commits in one record, which holds at most {most} of this job's instances"
            ),
        );
    }
    for (field, patterns) in
        [("conflicts", &scheduling.conflicts), ("replaces", &scheduling.replaces)]
    {
        found.at_most(&[field], "globs", patterns.len(), MAX_RULES);
        for pattern in patterns {
            found.at_most(&[field], "bytes in a glob", pattern.len(), MAX_NAME_BYTES);
            if let Err(error) = glob(pattern) {
                found.add(&[field], format!("{pattern:?} is not a glob: {}", error.msg));
            }
        }
    }
    let levels = scheduling.topology.levels();
    found.at_most(&["topology"], "labels", levels.clone().count(), MAX_TOPOLOGY_LEVELS);
    if levels.clone().any(|it| it.is_empty() || it.len() > MAX_NAME_BYTES) {
        found.add(&["topology"], "topology takes the names of hosts' labels, such as rack");
    } else if spec.is_per_host() && levels.count() > 0 {
        found.add(&["topology"], "a job that runs on every host cannot keep to one domain");
    }
    found.at_most(&["run_with"], "jobs to run with", scheduling.run_with.len(), MAX_RULES);
    for target in scheduling.run_with.iter().take(MAX_RULES) {
        if *target == spec.name {
            found.add(&["run_with"], "a job cannot wait to run with itself");
        } else if scheduling.conflicts_with(target) || scheduling.replaces(target) {
            found.add(
                &["run_with"],
                format!("it cannot both run with {target} and keep it off its hosts"),
            );
        }
    }
}

pub(super) fn check_rules(found: &mut Findings, group: &GroupSpec) {
    let rules = &group.rules;
    let count = rules.constraints.len()
        + rules.tolerations.len()
        + rules.distinct.len()
        + rules.affinities.len()
        + rules.spreads.len();
    if count > MAX_RULES {
        return found.at_most(&["constraints"], "placement rules in a group", count, MAX_RULES);
    }
    if group.min_available > group.count {
        found.add(
            &["min_available"],
            format!("min_available cannot be above the group's count of {}", group.count),
        );
    }
    let devices =
        group.tasks.values().flat_map(|task| task.devices.values()).map(|count| *count as usize);
    found.at_most(&["tasks"], "devices in an instance", devices.sum(), MAX_DEVICES_PER_GROUP);
    let mut earlier: Vec<Matcher> = Vec::new();
    for (position, constraint) in rules.constraints.iter().enumerate() {
        let at = ["constraints", &position.to_string()];
        match Matcher::new(constraint) {
            Err(problem) => found.add(&at, problem),
            Ok(matcher) => {
                if let Some(other) = earlier.iter().find(|other| contradict(&matcher, other)) {
                    let other = other.constraint();
                    found.add(&at, format!("no host can have both `{other}` and `{constraint}`"));
                }
                earlier.push(matcher);
            }
        }
    }
    for (position, affinity) in rules.affinities.iter().enumerate() {
        let at = ["affinities", &position.to_string()];
        if let Err(problem) = Matcher::new(&affinity.constraint) {
            found.add(&at, problem);
        }
        if !(1..=100).contains(&affinity.weight.unsigned_abs()) {
            found.add(&at, "an affinity's weight goes from -100 to 100, and is not 0");
        }
    }
    for (position, spread) in rules.spreads.iter().enumerate() {
        let at = ["spread", &position.to_string()];
        let percent: u32 = spread.targets.values().map(|percent| u32::from(*percent)).sum();
        if spread.attribute.is_empty() || !(1..=100).contains(&spread.weight) {
            found.add(&at, "a spread needs an attribute, and a weight from 1 to 100");
        } else if percent > 100 {
            found.add(&at, format!("the targets add up to {percent}%, which is over 100%"));
        }
    }
    if rules.distinct.iter().any(|distinct| distinct.limit == 0 || distinct.attribute.is_empty()) {
        found.add(
            &["distinct_property"],
            "distinct_property needs an attribute, and a limit of 1 or more",
        );
    }
}

/// Whether one fixes the attribute to a value that the other refuses.
fn contradict(one: &Matcher, other: &Matcher) -> bool {
    let refuses = |fixing: &Constraint, checking: &Matcher| {
        let value = match fixing.operator {
            Operator::Equal => Some(fixing.value.as_str()),
            Operator::IsNotSet => None,
            _ => return false,
        };
        let each_byte = checking.states().max(checking.constraint().value.len());
        each_byte * fixing.value.len() <= MAX_CONTRADICTION_WORK && !checking.accepts(value)
    };
    let (first, second) = (one.constraint(), other.constraint());
    first.attribute == second.attribute && (refuses(first, other) || refuses(second, one))
}
