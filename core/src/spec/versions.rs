//! Ranges of versions, such as `>= 1.2, < 2`. The `semver` crate reads neither `~>` nor versions
//! of more or fewer than three numbers, and hosts' attributes have those.

use std::cmp::Ordering;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    /// A pre-release passes an ordering only against a pre-release of the same numbers.
    Loose,
    /// A pre-release simply comes before its release.
    Semver,
}

#[derive(Clone, Debug)]
pub(super) struct VersionRange {
    dialect: Dialect,
    bounds: Vec<(&'static str, Version)>,
}

#[derive(Clone, Debug)]
struct Version {
    numbers: Vec<u64>,
    pre_release: Vec<Identifier>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Identifier {
    Number(u64),
    Text(String),
}

impl VersionRange {
    pub(super) fn parse(text: &str, dialect: Dialect) -> Result<Self, String> {
        let bound = |bound: &str| {
            let sign = ["~>", ">=", "<=", "!=", ">", "<", "="]
                .into_iter()
                .find(|sign| bound.starts_with(sign));
            if sign == Some("~>") && dialect == Dialect::Semver {
                return Err("semver has no ~>; use version, or write both bounds".to_owned());
            }
            let version = bound[sign.map_or(0, str::len)..].trim();
            let version = Version::parse(version)
                .ok_or_else(|| format!("{version:?} is not a version such as 1.2.3"))?;
            Ok((sign.unwrap_or("="), version))
        };
        Ok(VersionRange {
            dialect,
            bounds: text.split(',').map(str::trim).map(bound).collect::<Result<_, _>>()?,
        })
    }

    pub(super) fn contains(&self, version: &str) -> bool {
        let Some(version) = Version::parse(version) else { return false };
        self.bounds.iter().all(|(sign, bound)| {
            let order = version.order(bound);
            let is_comparable = self.dialect == Dialect::Semver
                || version.pre_release.is_empty()
                || (!bound.pre_release.is_empty()
                    && version.order_numbers(bound, usize::MAX).is_eq());
            match *sign {
                "=" => order.is_eq(),
                "!=" => order.is_ne(),
                _ if !is_comparable => false,
                ">" => order.is_gt(),
                ">=" => order.is_ge(),
                "<" => order.is_lt(),
                "<=" => order.is_le(),
                _ => order.is_ge() && version.order_numbers(bound, bound.numbers.len() - 1).is_eq(),
            }
        })
    }
}

impl Version {
    fn parse(text: &str) -> Option<Version> {
        let text = text.strip_prefix('v').unwrap_or(text).split('+').next()?;
        let numbers_end =
            text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let (numbers, rest) = text.split_at(numbers_end);
        let identifier = |text: &str| {
            text.parse().map_or_else(|_| Identifier::Text(text.into()), Identifier::Number)
        };
        Some(Version {
            numbers: numbers.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?,
            pre_release: rest
                .trim_start_matches('-')
                .split_terminator('.')
                .map(identifier)
                .collect(),
        })
    }

    /// By the first `count` numbers; missing ones are 0.
    fn order_numbers(&self, other: &Version, count: usize) -> Ordering {
        let positions = 0..count.min(self.numbers.len().max(other.numbers.len()));
        let number = |version: &Version, position: usize| {
            version.numbers.get(position).copied().unwrap_or(0)
        };
        positions.clone().map(|at| number(self, at)).cmp(positions.map(|at| number(other, at)))
    }

    fn order(&self, other: &Version) -> Ordering {
        let (own, others) = (&self.pre_release, &other.pre_release);
        self.order_numbers(other, usize::MAX)
            .then((own.is_empty(), own).cmp(&(others.is_empty(), others)))
    }
}
