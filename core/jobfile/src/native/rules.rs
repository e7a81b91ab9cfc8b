//! The native file's fields about placement.

use std::collections::BTreeMap;

use orch_core::{
    Name,
    spec::{
        Affinity, Constraint, Distinct, GroupSpec, HOST_NAME, HostRules, Matcher, Operator,
        Scheduling, Spread, TaintEffect, Toleration,
    },
};

use crate::{
    problem::{Fault, quoted},
    read::{
        fields::{Fields, Reading, entries},
        scalars::{self, flag, owned, text, whole, whole_or, word},
        yaml::{Node, Value},
    },
};

pub(crate) const DEFAULT_WEIGHT: u8 = 50;

pub(super) fn scheduling(fields: &mut Fields) -> Scheduling {
    let mut scheduling = Scheduling::default();
    fields.set("queue", &mut scheduling.queue, scalars::name);
    fields.set("priority", &mut scheduling.priority, |node| {
        whole_or(node, "a priority from 1 to 100")
    });
    fields.set("preempt", &mut scheduling.preempt, flag);
    fields.set("min_available", &mut scheduling.min_available, whole);
    scheduling.run_with = fields.list("run_with", |_, node| scalars::name(node));
    scheduling.conflicts = fields.list("conflicts", |_, node| owned(node));
    scheduling.replaces = fields.list("replaces", |_, node| owned(node));
    scheduling
}

/// Rules at the job's level hold for each of its groups.
pub(super) fn add_those_of_the_job(fields: &mut Fields, groups: &mut BTreeMap<Name, GroupSpec>) {
    let shared = host_rules(fields, groups.len() > 1);
    for GroupSpec { rules, .. } in groups.values_mut() {
        rules.constraints.extend_from_slice(&shared.constraints);
        rules.tolerations.extend_from_slice(&shared.tolerations);
        rules.distinct.extend_from_slice(&shared.distinct);
        rules.affinities.extend_from_slice(&shared.affinities);
        rules.spreads.extend_from_slice(&shared.spreads);
    }
}

pub(super) fn host_rules(fields: &mut Fields, whole_job: bool) -> HostRules {
    let mut constraints = fields.list("constraints", |reading, node| match node.value {
        Value::Map(_) => reading
            .fields(node, constraint_in_fields)?
            .map_or_else(|| Err(incomplete(node)), |it| checked(it, node)),
        _ => constraint_in_words(node),
    });
    constraints
        .extend(fields.walk("host", |reading, node| one_of(reading, HOST_NAME.into(), node)));
    constraints.extend(fields.walk("labels", labels).unwrap_or_default());
    let mut distinct = fields
        .list("distinct_property", |reading, node| distinct_property(reading, node, whole_job));
    if fields.walk("distinct_hosts", |_, node| flag(node)) == Some(true) {
        distinct.push(Distinct { attribute: HOST_NAME.into(), limit: 1, whole_job });
    }
    HostRules {
        constraints,
        distinct,
        tolerations: fields.list("tolerations", toleration),
        affinities: fields.list("affinities", affinity),
        spreads: fields.list("spread", spread),
    }
}

/// Inside `resources`. `gpu: 1` is short for `devices: {gpu: 1}`.
pub(super) fn devices(fields: &mut Fields) -> BTreeMap<Name, u32> {
    let by_kind = |reading: &mut Reading, node: &Node| {
        reading.named(node, "counts by kind, such as `{gpu: 1}`", |_, _, node| whole(node))
    };
    let mut devices = fields.walk("devices", by_kind).unwrap_or_default();
    devices.extend(Name::new("gpu").ok().zip(fields.walk("gpu", |_, node| whole(node))));
    devices.retain(|_, count| *count > 0);
    devices
}

fn toleration(reading: &mut Reading, node: &Node) -> Result<Toleration, Fault> {
    let Value::Map(_) = node.value else {
        return text(node)?.parse().map_err(|error: String| Fault::new(node.at, error));
    };
    reading.fields(node, |fields| Toleration {
        key: fields.walk("key", |_, node| scalars::name(node)),
        value: fields.walk("value", |_, node| owned(node)),
        effect: fields.walk("effect", |_, node| word(node, "taint's effect", TaintEffect::WORDS)),
    })
}

fn incomplete(node: &Node) -> Fault {
    Fault::new(node.at, "this needs an `attribute`")
}

fn checked(constraint: Constraint, node: &Node) -> Result<Constraint, Fault> {
    Matcher::new(&constraint).map(|_| constraint).map_err(|problem| Fault::new(node.at, problem))
}

fn operator(word: &str, node: &Node) -> Result<Operator, Fault> {
    Operator::from_any_spelling(word).ok_or_else(|| {
        Fault::new(node.at, format!("unknown operator {}", quoted(word)))
            .suggest_among(word, Operator::WORDS)
    })
}

/// `cpu.cores >= 4`
fn constraint_in_words(node: &Node) -> Result<Constraint, Fault> {
    let Some((attribute, rest)) = text(node)?.trim().split_once(char::is_whitespace) else {
        return Err(node
            .expected("an attribute, an operator and a value")
            .suggest("put spaces between them, as in `rack = r1`"));
    };
    let (word, value) = rest.trim().split_once(char::is_whitespace).unwrap_or((rest.trim(), ""));
    let value = value.trim();
    let unquoted =
        ['"', '\''].iter().find_map(|quote| value.strip_prefix(*quote)?.strip_suffix(*quote));
    checked(
        Constraint {
            attribute: attribute.into(),
            operator: operator(word, node)?,
            value: unquoted.unwrap_or(value).into(),
        },
        node,
    )
}

fn constraint_in_fields(fields: &mut Fields) -> Option<Constraint> {
    let attribute = fields.walk("attribute", |_, node| owned(node));
    let operator = fields.walk("operator", |_, node| operator(text(node)?.trim(), node));
    let value = fields.list("value", |_, node| owned(node)).join(",");
    Some(Constraint { attribute: attribute?, operator: operator.unwrap_or(Operator::Equal), value })
}

/// One value, or a list of which any will do.
fn one_of(reading: &mut Reading, attribute: String, node: &Node) -> Result<Constraint, Fault> {
    let values = reading.list(node, |_, node| owned(node));
    if values.len() > 1 && values.iter().any(|value| value.contains(',')) {
        return Err(Fault::new(node.at, "a value in a list cannot hold a comma")
            .suggest("use a `regexp` constraint"));
    }
    let operator = if values.len() == 1 { Operator::Equal } else { Operator::In };
    checked(Constraint { attribute, operator, value: values.join(",") }, node)
}

fn labels(reading: &mut Reading, node: &Node) -> Result<Vec<Constraint>, Fault> {
    let labels = entries(node, "a map of labels, such as `{region: [eu, us]}`")?.iter();
    let constraints = labels.filter_map(|label| {
        reading.value(&label.key, label.at, |reading| {
            one_of(reading, format!("label.{}", label.key), &label.value)
        })
    });
    Ok(constraints.collect())
}

fn distinct_property(
    reading: &mut Reading,
    node: &Node,
    mut whole_job: bool,
) -> Result<Distinct, Fault> {
    let (attribute, limit) = match node.value {
        Value::Map(_) => reading.fields(node, |fields| {
            fields.set("whole_job", &mut whole_job, flag);
            (
                fields.walk("attribute", |_, node| owned(node)),
                fields.walk("limit", |_, node| {
                    in_range(node, 1..=u32::MAX.into(), "a limit of 1 or more")
                }),
            )
        })?,
        _ => (Some(owned(node)?), None),
    };
    Ok(Distinct {
        attribute: attribute.ok_or_else(|| incomplete(node))?,
        limit: limit.unwrap_or(1) as u32,
        whole_job,
    })
}

fn in_range(node: &Node, range: std::ops::RangeInclusive<i64>, wanted: &str) -> Result<i64, Fault> {
    let number = text(node).ok().and_then(|text| text.trim().trim_end_matches('%').parse().ok());
    number.filter(|number| range.contains(number)).ok_or_else(|| node.expected(wanted))
}

fn affinity(reading: &mut Reading, node: &Node) -> Result<Affinity, Fault> {
    let Value::Map(_) = node.value else {
        return Ok(Affinity {
            constraint: constraint_in_words(node)?,
            weight: DEFAULT_WEIGHT as i8,
        });
    };
    let (constraint, weight) = reading.fields(node, |fields| {
        let in_words = fields.walk("when", |_, node| constraint_in_words(node));
        let weight = fields
            .walk("weight", |_, node| in_range(node, -100..=100, "a weight from -100 to 100"));
        (constraint_in_fields(fields).or(in_words), weight)
    })?;
    let constraint = constraint.ok_or_else(|| {
        Fault::new(node.at, "an affinity needs a `when`, such as `when: disk = ssd`")
    })?;
    Ok(Affinity {
        constraint: checked(constraint, node)?,
        weight: weight.unwrap_or(DEFAULT_WEIGHT.into()) as i8,
    })
}

fn spread(reading: &mut Reading, node: &Node) -> Result<Spread, Fault> {
    let Value::Map(_) = node.value else {
        return Ok(Spread {
            attribute: owned(node)?,
            weight: DEFAULT_WEIGHT,
            targets: BTreeMap::new(),
        });
    };
    let (attribute, weight, targets) = reading.fields(node, |fields| {
        let attribute = fields.walk("attribute", |_, node| owned(node));
        let weight =
            fields.walk("weight", |_, node| in_range(node, 1..=100, "a weight from 1 to 100"));
        let targets = fields.walk("targets", |reading, node| {
            let targets = entries(node, "percentages by value, such as `{r1: 70, r2: 30}`")?;
            let targets = targets.iter().filter_map(|target| {
                let read = |_: &mut Reading| in_range(&target.value, 0..=100, "a percentage");
                Some((target.key.to_string(), reading.value(&target.key, target.at, read)? as u8))
            });
            Ok(targets.collect::<BTreeMap<_, _>>())
        });
        (attribute, weight, targets.unwrap_or_default())
    })?;
    Ok(Spread {
        attribute: attribute.ok_or_else(|| incomplete(node))?,
        weight: weight.map_or(DEFAULT_WEIGHT, |weight| weight as u8),
        targets,
    })
}
