//! A group's rules about hosts.

use orch_core::spec::{Constraint, Distinct, HOST_NAME, HostRules, Toleration};
use serde_json::{Value, json};

use super::tree::{Tree, or_only, tree};
use crate::native::DEFAULT_WEIGHT;

pub(super) fn write(fields: &mut Tree, rules: &HostRules) {
    fields.list("constraints", &rules.constraints, |constraint| {
        in_words(constraint).map_or_else(|| tree(|it| in_fields(it, constraint)), Value::from)
    });
    fields.list("tolerations", &rules.tolerations, toleration);
    let hosts = Distinct { attribute: HOST_NAME.into(), limit: 1, whole_job: false };
    let properties = rules.distinct.strip_suffix(&[hosts]);
    fields.some("distinct_hosts", properties.is_some());
    fields.list("distinct_property", properties.unwrap_or(&rules.distinct), |distinct| {
        let whole = tree(|fields| {
            fields.put("attribute", &distinct.attribute);
            fields.unless("limit", distinct.limit, 1);
            fields.some("whole_job", distinct.whole_job);
        });
        or_only("attribute", whole)
    });
    fields.list("affinities", &rules.affinities, |affinity| {
        let whole = tree(|fields| {
            match in_words(&affinity.constraint) {
                Some(words) => fields.put("when", words),
                None => in_fields(fields, &affinity.constraint),
            }
            fields.unless("weight", affinity.weight, DEFAULT_WEIGHT as i8);
        });
        or_only("when", whole)
    });
    fields.list("spread", &rules.spreads, |spread| {
        let whole = tree(|fields| {
            fields.put("attribute", &spread.attribute);
            fields.unless("weight", spread.weight, DEFAULT_WEIGHT);
            fields.some("targets", &spread.targets);
        });
        or_only("attribute", whole)
    });
}

/// None if the words would be read as something else.
fn in_words(constraint: &Constraint) -> Option<String> {
    let Constraint { attribute, value, .. } = constraint;
    let is_clear = !attribute.contains(char::is_whitespace)
        && value.trim() == value
        && !value.starts_with(['"', '\'']);
    is_clear.then(|| constraint.to_string())
}

fn in_fields(fields: &mut Tree, constraint: &Constraint) {
    fields.put("attribute", &constraint.attribute);
    fields.put("operator", constraint.operator.as_str());
    fields.some("value", &constraint.value);
}

fn toleration(toleration: &Toleration) -> Value {
    let Toleration { key, value, effect } = toleration;
    let mut words = key.as_ref().map_or("*".into(), ToString::to_string);
    words.extend(value.as_ref().map(|value| format!("={value}")));
    words.extend(effect.map(|effect| format!(":{effect}")));
    if words.parse().as_ref() == Ok(toleration) {
        return json!(words);
    }
    tree(|fields| {
        fields.given("key", key.as_ref());
        fields.given("value", value.as_ref());
        fields.given("effect", *effect);
    })
}
