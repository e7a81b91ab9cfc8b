//! Where a job may run, and how it stands to other jobs.

use std::{collections::BTreeMap, fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Name, is_default, model::string_enum::worded_enum};

/// How a job competes for hosts. Changing any of it restarts nothing that still qualifies.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Scheduling {
    pub queue: Name,
    /// From 1 to 100.
    pub priority: u8,
    /// Whether it may evict other jobs to make room.
    pub preempt: bool,
    /// This many instances are placed together or not at all. 0 for a job that is no gang.
    #[serde(skip_serializing_if = "is_default")]
    pub min_available: u32,
    /// At most this many instances are placed at a time. 0 for no limit.
    #[serde(skip_serializing_if = "is_default")]
    pub max_parallel: u32,
    /// A batch job runs once on each host that meets its rules.
    #[serde(skip_serializing_if = "is_default")]
    pub every_host: bool,
    /// Jobs of its namespace that must all run on an instance's host.
    #[serde(skip_serializing_if = "is_default")]
    pub run_with: Vec<Name>,
    /// Globs of jobs that share no host with it.
    #[serde(skip_serializing_if = "is_default")]
    pub conflicts: Vec<String>,
    /// Globs of jobs that leave a host when it arrives.
    #[serde(skip_serializing_if = "is_default")]
    pub replaces: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub topology: Topology,
}

/// Keeps a job's instances on hosts that share the value of a label or attribute: one domain.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Topology {
    /// It waits until one domain of this has room.
    #[serde(skip_serializing_if = "is_default")]
    pub require: Option<String>,
    /// It gets one domain of the first of these that has room, so the narrowest comes first.
    #[serde(skip_serializing_if = "is_default")]
    pub prefer: Vec<String>,
}

impl Topology {
    /// In the order in which they are tried.
    pub fn levels(&self) -> impl Iterator<Item = &String> + Clone {
        self.prefer.iter().chain(&self.require)
    }
}

impl Default for Scheduling {
    fn default() -> Self {
        Scheduling {
            queue: Name::DEFAULT,
            priority: 50,
            preempt: true,
            min_available: 0,
            max_parallel: 0,
            every_host: false,
            run_with: Vec::new(),
            conflicts: Vec::new(),
            replaces: Vec::new(),
            topology: Topology::default(),
        }
    }
}

/// Which hosts a group may use, and which it prefers.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(default, deny_unknown_fields)]
pub struct HostRules {
    #[serde(skip_serializing_if = "is_default")]
    pub constraints: Vec<Constraint>,
    #[serde(skip_serializing_if = "is_default")]
    pub tolerations: Vec<Toleration>,
    #[serde(skip_serializing_if = "is_default")]
    pub distinct: Vec<Distinct>,
    #[serde(skip_serializing_if = "is_default")]
    pub affinities: Vec<Affinity>,
    #[serde(skip_serializing_if = "is_default")]
    pub spreads: Vec<Spread>,
}

/// The attribute that holds a host's name.
pub const HOST_NAME: &str = "host.name";
/// The attribute that holds its label `datacenter`, or else `dc1`.
pub const DATACENTER: &str = "host.datacenter";
/// The attribute that holds its label `pool`, or else `default`.
pub const POOL: &str = "host.pool";
/// The attribute that holds its label `class`, or else an empty text.
pub const CLASS: &str = "host.class";
pub const DEFAULT_POOL: &str = "default";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Constraint {
    /// See [`Host::attribute`](crate::state::Host::attribute).
    pub attribute: String,
    pub operator: Operator,
    /// A list has commas between its items.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: String,
}

worded_enum! {
    pub enum Operator {
        Equal = "=",
        NotEqual = "!=",
        Less = "<",
        AtMost = "<=",
        Greater = ">",
        AtLeast = ">=",
        IsSet = "is_set",
        IsNotSet = "is_not_set",
        In = "in",
        NotIn = "not_in",
        Regexp = "regexp",
        Version = "version",
        Semver = "semver",
        SetContains = "set_contains",
        SetContainsAny = "set_contains_any",
    }
}

impl Operator {
    /// Reads the other spellings of Nomad too.
    pub fn from_any_spelling(word: &str) -> Option<Operator> {
        match word {
            "==" | "is" => Some(Operator::Equal),
            "not" => Some(Operator::NotEqual),
            "set_contains_all" => Some(Operator::SetContains),
            word => word.parse().ok(),
        }
    }
}

impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.attribute, self.operator)?;
        if self.value.is_empty() { Ok(()) } else { write!(f, " {}", self.value) }
    }
}

/// At most `limit` instances on the hosts that share a value of the attribute.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Distinct {
    pub attribute: String,
    pub limit: u32,
    /// The instances of the job's other groups count too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub whole_job: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Affinity {
    pub constraint: Constraint,
    /// From -100 to 100, and not 0.
    pub weight: i8,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Spread {
    pub attribute: String,
    /// From 1 to 100.
    pub weight: u8,
    /// Percent of the group by value; the other values share the rest. Without any, it is even.
    #[serde(default, skip_serializing_if = "is_default")]
    pub targets: BTreeMap<String, u8>,
}

worded_enum! {
    pub enum TaintEffect {
        PreferNoSchedule = "PreferNoSchedule",
        NoSchedule = "NoSchedule",
        /// What runs there is moved, too.
        NoExecute = "NoExecute",
    }
}

/// Keeps the groups that do not tolerate it off a host. Written `key=value:Effect`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Taint {
    pub key: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: String,
    pub effect: TaintEffect,
}

/// Matches the taints that agree with the parts it has. Written like a taint, or `*` for all.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(default, deny_unknown_fields)]
pub struct Toleration {
    pub key: Option<Name>,
    pub value: Option<String>,
    pub effect: Option<TaintEffect>,
}

impl Toleration {
    pub fn covers(&self, taint: &Taint) -> bool {
        self.key.as_ref().is_none_or(|key| *key == taint.key)
            && self.value.as_ref().is_none_or(|value| *value == taint.value)
            && self.effect.is_none_or(|effect| effect == taint.effect)
    }
}

impl FromStr for Toleration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (pair, effect) = match text.rsplit_once(':') {
            Some((pair, effect)) => (pair, Some(effect.parse()?)),
            None => (text, None),
        };
        let (key, value) =
            pair.split_once('=').map_or((pair, None), |(key, value)| (key, Some(value.into())));
        let key = (key != "*")
            .then(|| Name::new(key))
            .transpose()
            .map_err(|error| format!("bad key: {error}"))?;
        Ok(Toleration { key, value, effect })
    }
}

impl FromStr for Taint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Toleration { key, value, effect } = text.parse()?;
        Ok(Taint {
            key: key.ok_or("a taint needs a key, as in dedicated=gpu:NoSchedule")?,
            value: value.unwrap_or_default(),
            effect: effect.unwrap_or(TaintEffect::NoSchedule),
        })
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}

impl Scheduling {
    pub fn conflicts_with(&self, job: &str) -> bool {
        matches_any(&self.conflicts, job)
    }

    pub fn replaces(&self, job: &str) -> bool {
        matches_any(&self.replaces, job)
    }

    /// Whether it keeps any other job off its hosts.
    pub fn repels(&self) -> bool {
        !(self.conflicts.is_empty() && self.replaces.is_empty())
    }
}

pub(crate) fn glob(pattern: &str) -> Result<glob::Pattern, glob::PatternError> {
    // fleet's globs negate a class with `^`, and give `**` no meaning of its own.
    let mut pattern = pattern.replace("[^", "[!");
    while pattern.contains("**") {
        pattern = pattern.replace("**", "*");
    }
    glob::Pattern::new(&pattern)
}

fn matches_any(patterns: &[String], name: &str) -> bool {
    patterns.iter().any(|pattern| glob(pattern).is_ok_and(|pattern| pattern.matches(name)))
}
