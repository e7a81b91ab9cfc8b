use std::collections::BTreeMap;

use crate::Name;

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
