//! Datacenters, constraints, affinities and spreads.

use orch_core::spec::{
    Affinity, CLASS, Constraint, DATACENTER, DEFAULT_POOL, Distinct, HOST_NAME, HostRules, Matcher,
    Operator, POOL, Spread,
};

use super::{
    hcl::value::{flag, text},
    runtime,
    section::{Section, whole},
};
use crate::problem::quoted;

pub(super) const DEFAULT_WEIGHT: u8 = 50;
/// `version = ">= 1.2"` is short for that operator with that value.
const SHORT_FORMS: [&str; 6] =
    ["version", "semver", "regexp", "set_contains", "set_contains_all", "set_contains_any"];

pub(super) fn of_job(job: &mut Section) -> HostRules {
    let mut rules = HostRules::default();
    let mut require = |attribute: &str, operator, value| {
        rules.constraints.push(Constraint { attribute: attribute.into(), operator, value });
    };
    let datacenters = job.texts("datacenters");
    if datacenters.iter().all(|name| !name.contains('*')) && !datacenters.is_empty() {
        require(DATACENTER, Operator::In, datacenters.join(","));
    } else if datacenters.iter().all(|name| name != "*") && !datacenters.is_empty() {
        let patterns = datacenters.iter().map(|name| regex_lite::escape(name).replace("\\*", ".*"));
        require(
            DATACENTER,
            Operator::Regexp,
            format!("^({})$", patterns.collect::<Vec<_>>().join("|")),
        );
    }
    let pool = job.text("node_pool").unwrap_or(DEFAULT_POOL.into());
    if pool != "all" {
        require(POOL, Operator::Equal, pool);
    }
    add(job, &mut rules, true);
    rules
}

/// Adds those of a job, a group or a task.
pub(super) fn add(owner: &mut Section, rules: &mut HostRules, whole_job: bool) {
    for mut section in owner.sections("constraint") {
        constraint(&mut section, rules, whole_job);
    }
    for mut section in owner.sections("affinity") {
        let weight = section.get("weight", whole).unwrap_or(DEFAULT_WEIGHT.cast_signed());
        let found = Written::in_section(&mut section).comparison(&section);
        rules.affinities.extend(found.map(|constraint| Affinity { constraint, weight }));
    }
    for mut section in owner.sections("spread") {
        let written = section.require("attribute", text);
        let weight = section.get("weight", whole).unwrap_or(DEFAULT_WEIGHT);
        let targets = section.sections("target").into_iter().filter_map(|mut target| {
            let (value, percent) = (target.label(), target.require("percent", whole));
            value.filter(|value| value != "*").zip(percent)
        });
        let targets = targets.collect();
        let attribute = written.and_then(|written| attribute(&section, &written));
        rules.spreads.extend(attribute.map(|attribute| Spread { attribute, weight, targets }));
    }
}

fn constraint(section: &mut Section, rules: &mut HostRules, whole_job: bool) {
    let mut written = Written::in_section(section);
    if let Some(wanted) = section.get("distinct_hosts", flag) {
        (written.operator, written.value) = ("distinct_hosts".into(), wanted.to_string());
    }
    if let Some(attribute) = section.text("distinct_property") {
        (written.operator, written.attribute) = ("distinct_property".into(), attribute);
    }
    if written.asks_for_nomads_own() {
        return;
    }
    let distinct = match (written.operator.as_str(), written.value.as_str()) {
        ("distinct_hosts", "false") => None,
        ("distinct_hosts", _) => Some((HOST_NAME.to_owned(), 1)),
        ("distinct_property", limit) => {
            let limit = if limit.is_empty() { Ok(1) } else { whole(&limit.into()) };
            attribute(section, &written.attribute)
                .zip(limit.map_err(|why| section.fault("value", why)).ok())
        }
        _ => {
            let new = written.comparison(section).filter(|it| !rules.constraints.contains(it));
            return rules.constraints.extend(new);
        }
    };
    rules.distinct.extend(distinct.map(|(attribute, limit)| Distinct {
        attribute,
        limit,
        whole_job,
    }));
}

pub(super) struct Written {
    attribute: String,
    operator: String,
    value: String,
}

impl Written {
    pub(super) fn in_section(section: &mut Section) -> Self {
        let mut written = Written {
            attribute: section.text("attribute").unwrap_or_default(),
            operator: section.text("operator").unwrap_or("=".into()),
            value: section.text("value").unwrap_or_default(),
        };
        for operator in SHORT_FORMS {
            if let Some(value) = section.text(operator) {
                (written.operator, written.value) = (operator.into(), value);
            }
        }
        written
    }

    /// Whether it asks for a part of Nomad or of its companions, which orch does not need. A server
    /// adds such constraints to each job that it stores.
    fn asks_for_nomads_own(&self) -> bool {
        let name = self.attribute.strip_prefix("${attr.").and_then(|it| it.strip_suffix('}'));
        let is_own = |name: &str| {
            let is_of = |whose: &&str| name.starts_with(*whose) && name.ends_with(".version");
            ["nomad.service_discovery", "os.signals"].contains(&name)
                || name.starts_with("plugins.cni.version.")
                || ["nomad.", "consul.", "vault.", "plugins.secrets."].iter().any(is_of)
        };
        let is_lower_bound = match self.operator.as_str() {
            "semver" | "version" => self.value.starts_with('>') && !self.value.contains(','),
            "=" => self.value == "true",
            other => ["set_contains", "is_set"].contains(&other),
        };
        name.is_some_and(is_own) && is_lower_bound
    }

    fn comparison(self, section: &Section) -> Option<Constraint> {
        self.compared(section, |written| attribute(section, written))
    }

    /// `attribute` gives orch's name for one that was written.
    pub(super) fn compared(
        mut self,
        section: &Section,
        attribute: impl Fn(&str) -> Option<String>,
    ) -> Option<Constraint> {
        let Some(operator) = Operator::from_any_spelling(&self.operator) else {
            section.fault("operator", format!("unknown operator {}", quoted(&self.operator)));
            return None;
        };
        if matches!(operator, Operator::Equal | Operator::NotEqual)
            && !self.attribute.starts_with("${")
        {
            std::mem::swap(&mut self.attribute, &mut self.value);
        }
        if self.value.starts_with("${") {
            section.refuse("value", "comparing with an attribute", "put a fixed text in `value`");
            return None;
        }
        let attribute = attribute(&self.attribute)?;
        let value = match operator {
            Operator::IsSet | Operator::IsNotSet => String::new(),
            _ if attribute.starts_with("driver.") && self.value == "1" => "true".into(),
            _ => self.value,
        };
        let constraint = Constraint { attribute, operator, value };
        // To Nomad a host without a class has the empty one.
        let tells_them_apart = |it: Matcher| it.accepts(Some("")) != it.accepts(None);
        match self.attribute == "${node.class}"
            && Matcher::new(&constraint).is_ok_and(tells_them_apart)
        {
            true => Some(Constraint { attribute: CLASS.into(), ..constraint }),
            false => Some(constraint),
        }
    }
}

fn attribute(section: &Section, written: &str) -> Option<String> {
    let name = written.strip_prefix("${").and_then(|it| it.strip_suffix('}'));
    let found = name.and_then(|name| match name {
        "node.pool" => Some(POOL.into()),
        _ => runtime::host_attribute(section, name),
    });
    // An empty one that was written could not be computed, which has been reported.
    if found.is_none() && !(written.is_empty() && section.had("attribute")) {
        let wanted = "an `attribute` such as \"${attr.kernel.name}\" or \"${meta.rack}\"";
        section.fault("attribute", format!("expected {wanted}, found {}", quoted(written)));
    }
    found
}
