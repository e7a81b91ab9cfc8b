use std::collections::BTreeMap;

use super::JobSpec;
use crate::{JobKey, Name};

type NamedBy = fn(&JobSpec) -> &[Name];

/// The fields in which a job names others that it cannot start without.
pub const NAMED_JOBS: [(&str, NamedBy); 2] =
    [("run_with", |spec| &spec.scheduling.run_with), ("depends_on", |spec| &spec.life.depends_on)];

pub fn circle_problem(field: &str, cycle: &str) -> String {
    format!("{field} goes in a circle, so none of these could start: {cycle}")
}

/// The positions of `specs`, each after those that it depends on and otherwise as they come.
/// `other` gives a job outside them, through which a dependency or a cycle may lead.
pub fn submission_order<'a>(
    specs: &[&'a JobSpec],
    other: impl Fn(&JobKey) -> Option<&'a JobSpec>,
) -> Result<Vec<usize>, String> {
    let positions: BTreeMap<JobKey, usize> = specs.iter().map(|it| it.key()).zip(0..).collect();
    let spec_of = |key: &JobKey| positions.get(key).map(|at| specs[*at]).or_else(|| other(key));
    let mut order: Vec<usize> = (0..specs.len()).collect();
    for (field, named_by) in NAMED_JOBS {
        // False while a job is on the path.
        let mut is_done: BTreeMap<JobKey, bool> = BTreeMap::new();
        for first in std::mem::take(&mut order).into_iter().map(|at| specs[at]) {
            let mut path = Vec::new();
            if !*is_done.entry(first.key()).or_insert(false) {
                path.push((first, named_by(first).iter()));
            }
            while let Some((spec, named)) = path.last_mut() {
                let Some(key) = named.next().map(|name| spec.key().sibling(name)) else {
                    order.extend(positions.get(&spec.key()));
                    is_done.insert(spec.key(), true);
                    path.pop();
                    continue;
                };
                match (is_done.get(&key), spec_of(&key)) {
                    (Some(false), _) => {
                        let names = path.iter().map(|(spec, _)| spec.name.as_str());
                        let cycle = names.skip_while(|name| *name != key.name.as_str());
                        let cycle: Vec<&str> = cycle.chain([key.name.as_str()]).collect();
                        return Err(circle_problem(field, &cycle.join(" → ")));
                    }
                    (None, Some(next)) => {
                        is_done.insert(key, false);
                        path.push((next, named_by(next).iter()));
                    }
                    _ => {}
                }
            }
        }
    }
    Ok(order)
}

/// A way from `start` back to itself, as `a → b → a`.
pub fn cycle_through<'a>(start: &'a Name, next: impl Fn(&Name) -> &'a [Name]) -> Option<String> {
    let mut reached_from: BTreeMap<&Name, &Name> = BTreeMap::new();
    let mut to_visit = vec![start];
    while let Some(from) = to_visit.pop() {
        for to in next(from) {
            if to == start {
                let back =
                    std::iter::successors(Some(from), |name| reached_from.get(name).copied());
                let mut names: Vec<&str> =
                    std::iter::once(to).chain(back).map(Name::as_str).collect();
                names.reverse();
                return Some(names.join(" → "));
            }
            if !reached_from.contains_key(to) {
                reached_from.insert(to, from);
                to_visit.push(to);
            }
        }
    }
    None
}
