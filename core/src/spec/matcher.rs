//! What each operator of a constraint means. These are Nomad's meanings, plus `in` and `not_in`.

use std::cmp::Ordering;

use super::{
    Constraint, Operator,
    versions::{Dialect, VersionRange},
};
use crate::model::pattern::Pattern;

/// Of a compiled regular expression.
const MAX_REGEX_BYTES: usize = 256 * 1024;

/// A constraint, made ready to try on many hosts.
#[derive(Clone, Debug)]
pub struct Matcher {
    constraint: Constraint,
    compiled: Compiled,
}

#[derive(Clone, Debug)]
enum Compiled {
    Plain,
    Regex(Pattern),
    Versions(VersionRange),
}

impl Matcher {
    pub fn new(constraint: &Constraint) -> Result<Matcher, String> {
        let (operator, value) = (constraint.operator, constraint.value.as_str());
        let compiled = match operator {
            _ if constraint.attribute.is_empty() => {
                return Err("a constraint needs an attribute".into());
            }
            Operator::IsSet | Operator::IsNotSet if !value.is_empty() => {
                return Err(format!("{operator} takes no value"));
            }
            Operator::IsSet | Operator::IsNotSet | Operator::Equal | Operator::NotEqual => {
                Compiled::Plain
            }
            _ if value.is_empty() => return Err(format!("{operator} needs a value")),
            Operator::Regexp => {
                let regex = Pattern::new(value, MAX_REGEX_BYTES);
                Compiled::Regex(
                    regex.map_err(|error| {
                        format!("{value:?} is not a regular expression: {error}")
                    })?,
                )
            }
            Operator::Version => Compiled::Versions(VersionRange::parse(value, Dialect::Loose)?),
            Operator::Semver => Compiled::Versions(VersionRange::parse(value, Dialect::Semver)?),
            _ => Compiled::Plain,
        };
        Ok(Matcher { constraint: constraint.clone(), compiled })
    }

    pub fn constraint(&self) -> &Constraint {
        &self.constraint
    }

    /// What each byte of a value can cost.
    pub(crate) fn states(&self) -> usize {
        if let Compiled::Regex(pattern) = &self.compiled { pattern.states } else { 0 }
    }

    /// `found` is the host's value of the attribute, if it has one.
    pub fn accepts(&self, found: Option<&str>) -> bool {
        use Operator::*;
        let (operator, wanted) = (self.constraint.operator, self.constraint.value.as_str());
        let Some(found) = found else { return matches!(operator, NotEqual | NotIn | IsNotSet) };
        let is_in_found = |item: &str| items(found).any(|own| own == item);
        match (&self.compiled, operator) {
            (Compiled::Regex(pattern), _) => pattern.regex.is_match(found),
            (Compiled::Versions(range), _) => range.contains(found),
            (_, Equal) => found == wanted,
            (_, NotEqual) => found != wanted,
            (_, Less) => order(found, wanted).is_lt(),
            (_, AtMost) => order(found, wanted).is_le(),
            (_, Greater) => order(found, wanted).is_gt(),
            (_, AtLeast) => order(found, wanted).is_ge(),
            (_, IsSet) => true,
            (_, In) => items(wanted).any(|item| item == found),
            (_, NotIn) => items(wanted).all(|item| item != found),
            (_, SetContains) => items(wanted).all(is_in_found),
            (_, SetContainsAny) => items(wanted).any(is_in_found),
            (_, IsNotSet | Regexp | Version | Semver) => false,
        }
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim)
}

/// As whole numbers if both are, else as decimals, else as text.
fn order(left: &str, right: &str) -> Ordering {
    let whole = || Some(left.parse::<i64>().ok()?.cmp(&right.parse().ok()?));
    let decimal = || left.parse::<f64>().ok()?.partial_cmp(&right.parse().ok()?);
    whole().or_else(decimal).unwrap_or_else(|| left.cmp(right))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matcher(operator: &str, value: &str) -> Result<Matcher, String> {
        let operator = Operator::from_any_spelling(operator).unwrap();
        Matcher::new(&Constraint { attribute: "a".into(), operator, value: value.into() })
    }

    #[test]
    fn each_operator_takes_and_refuses_what_it_should() {
        // The operator, its value, a value that passes, one that fails, and whether none passes.
        let cases = [
            ("is", "x", "x", "X", false),
            ("not", "x", "y", "x", true),
            ("<", "10", "9", "10", false),
            ("<=", "1.5", "1.25", "1.75", false),
            (">", "b", "c", "ab", false),
            (">=", "9", "10", "8", false),
            ("in", "a, b", "b", "a, b", false),
            ("not_in", "a,b", "c", "a", true),
            ("regexp", "b+c", "abbcd", "ac", false),
            ("version", ">= 1.2, < 2", "v1.10", "2.0.0", false),
            ("version", "~> 1.2", "1.9.3", "2.0", false),
            ("version", "~> 1.2.3", "1.2.9", "1.3.0", false),
            ("version", ">= 1.2", "1.2.0+build", "1.3.0-beta", false),
            ("version", ">= 1.3.0-beta.2", "1.3.0-beta.10", "1.4.0-beta.3", false),
            ("semver", ">= 1.2.0", "1.3.0-beta", "1.2.0-rc.1", false),
            ("semver", "!= 1.0.0", "1.0.1", "soon", false),
            ("set_contains_all", "a,b", "c, b, a", "a,c", false),
            ("set_contains_any", "a,b", "c,b", "c", false),
        ];
        for (operator, value, passes, fails, none_passes) in cases {
            let matcher = matcher(operator, value).unwrap();
            let results = [Some(passes), Some(fails), None].map(|found| matcher.accepts(found));
            assert_eq!(results, [true, false, none_passes], "{operator} {value}");
        }
        for (operator, when_set) in [("is_set", true), ("is_not_set", false)] {
            let matcher = matcher(operator, "").unwrap();
            assert_eq!([matcher.accepts(Some("")), matcher.accepts(None)], [when_set, !when_set]);
        }
    }

    #[test]
    fn a_constraint_that_cannot_work_says_why() {
        let cases = [
            ("regexp", "(", "not a regular expression"),
            ("regexp", "(a{999}){999}", "not a regular expression"),
            ("version", ">= one", "not a version"),
            ("semver", "~> 1.2", "semver has no ~>"),
            ("is_set", "x", "takes no value"),
            (">", "", "needs a value"),
        ];
        for (operator, value, cause) in cases {
            assert!(matcher(operator, value).unwrap_err().contains(cause), "{operator} {value}");
        }
    }
}
