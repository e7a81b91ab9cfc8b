//! The rules about a group's hosts.

use std::{collections::BTreeMap, ops::RangeInclusive};

use orch_core::{
    Name,
    spec::{
        Affinity, Constraint, Distinct, GroupSpec, HOST_NAME, HostRules, Matcher, Operator, Spread,
        TaintEffect, Toleration,
    },
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    native::{
        form::Form,
        kinds::*,
        record::{either, record},
    },
    problem::{Fault, quoted},
    read::{
        fields::{Reading, entries},
        scalars,
        yaml::Node,
    },
};

const DEFAULT_WEIGHT: u8 = 50;
const BLANK: Constraint =
    Constraint { attribute: String::new(), operator: Operator::Equal, value: String::new() };

/// Rules at the job's level hold for each of its groups.
pub(super) fn of_all_groups(form: &mut Form, groups: &mut BTreeMap<Name, GroupSpec>) {
    let mut shared = HostRules::default();
    host_rules(form, &mut shared, groups.len() > 1);
    for GroupSpec { rules, .. } in groups.values_mut() {
        rules.constraints.extend_from_slice(&shared.constraints);
        rules.tolerations.extend_from_slice(&shared.tolerations);
        rules.distinct.extend_from_slice(&shared.distinct);
        rules.affinities.extend_from_slice(&shared.affinities);
        rules.spreads.extend_from_slice(&shared.spreads);
    }
}

pub(super) fn host_rules(form: &mut Form, it: &mut HostRules, whole_job: bool) {
    form.plain("constraints", list(constraint()), &mut it.constraints, "Such as `cpu.cores >= 4`");
    let hosts =
        kind(|it, node| one_of(it, HOST_NAME.into(), node), |_| Value::Null, || texts().schema());
    it.constraints.extend(form.alias("host", hosts, "One of these hosts"));
    let labels = kind(labels, |_| Value::Null, || map_schema(texts().schema()));
    it.constraints.extend(
        form.alias("labels", labels, "Every key, with any of its values").unwrap_or_default(),
    );
    form.plain("tolerations", list(toleration()), &mut it.tolerations, "Taints that it accepts");
    let hosts = Distinct { attribute: HOST_NAME.into(), limit: 1, whole_job };
    let mut is_one_a_host = it.distinct.pop_if(|last| *last == hosts).is_some();
    form.plain("distinct_hosts", flag(), &mut is_one_a_host, "One instance on a host");
    form.plain(
        "distinct_property",
        list(distinct(whole_job)),
        &mut it.distinct,
        "A limit for each value of an attribute",
    );
    it.distinct.extend(is_one_a_host.then_some(hosts));
    form.plain("affinities", list(affinity()), &mut it.affinities, "Hosts that it prefers");
    form.plain(
        "spread",
        list(spread()),
        &mut it.spreads,
        "Attributes over whose values it spreads",
    );
}

pub(super) fn constraint() -> impl Kind<Constraint> {
    let fields = record(BLANK, |form, it| {
        in_fields(form, it);
        needs_attribute(form);
    });
    either(in_words(), fields)
}

fn attribute(form: &mut Form, place: &mut String) {
    form.always("attribute", text(), place, "A host's attribute or label");
}

fn needs_attribute(form: &mut Form) {
    if !form.has("attribute") {
        form.fail("this needs an `attribute`", None);
    }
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
fn in_words() -> impl Kind<Constraint> {
    let read = |_: &mut Reading, node: &Node| {
        let Some((attribute, rest)) = scalars::text(node)?.trim().split_once(char::is_whitespace)
        else {
            return Err(node
                .expected("an attribute, an operator and a value")
                .suggest("put spaces between them, as in `rack = r1`"));
        };
        let (word, value) =
            rest.trim().split_once(char::is_whitespace).unwrap_or((rest.trim(), ""));
        let (value, operator) = (value.trim(), operator(word, node)?);
        let unquoted =
            ['"', '\''].iter().find_map(|quote| value.strip_prefix(*quote)?.strip_suffix(*quote));
        let (attribute, value) = (attribute.into(), unquoted.unwrap_or(value).into());
        checked(Constraint { attribute, operator, value }, node)
    };
    kind(read, |it| json!(is_clear_in_words(it).then(|| it.to_string())), any_text)
}

fn is_clear_in_words(Constraint { attribute, value, .. }: &Constraint) -> bool {
    !attribute.contains(char::is_whitespace)
        && value.trim() == value
        && !value.starts_with(['"', '\''])
}

fn in_fields(form: &mut Form, it: &mut Constraint) {
    let operator = scalar(|node| operator(scalars::text(node)?.trim(), node), any_text);
    let joined = around(
        texts(),
        |list, it, node| Ok(list.read(it, node)?.join(",")),
        |_, value| json!(value),
        |it| it,
    );
    attribute(form, &mut it.attribute);
    form.always("operator", operator, &mut it.operator, "Such as =, >= or regexp");
    form.plain("value", joined, &mut it.value, "What it is compared with");
    if form.has("attribute")
        && let Err(problem) = Matcher::new(it)
    {
        form.fail(problem, None);
    }
}

/// One value, or a list of which any will do.
fn one_of(reading: &mut Reading, attribute: String, node: &Node) -> Result<Constraint, Fault> {
    let values = texts().read(reading, node)?;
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

fn toleration() -> impl Kind<Toleration> {
    let short = kind(
        |_, node| scalars::text(node)?.parse().map_err(|error: String| Fault::new(node.at, error)),
        |toleration @ Toleration { key, value, effect }| {
            let mut words = key.as_ref().map_or("*".into(), ToString::to_string);
            words.extend(value.as_ref().map(|value| format!("={value}")));
            words.extend(effect.map(|effect| format!(":{effect}")));
            json!((words.parse().as_ref() == Ok(toleration)).then_some(words))
        },
        any_text,
    );
    let long = record(Toleration::default(), |form, it| {
        form.optional("key", name(), &mut it.key, "The taint's key");
        form.optional("value", text(), &mut it.value, "The taint's value");
        form.optional(
            "effect",
            word("taint's effect", TaintEffect::WORDS),
            &mut it.effect,
            "The taint's effect",
        );
    });
    either(short, long)
}

/// It may end in a percent sign.
fn in_range<T: TryFrom<i64> + Serialize>(
    range: RangeInclusive<i64>,
    wanted: &'static str,
) -> impl Kind<T> {
    let (minimum, maximum) = range.clone().into_inner();
    let read = move |node: &Node| {
        let number =
            scalars::text(node).ok().and_then(|it| it.trim().trim_end_matches('%').parse().ok());
        let number = number.filter(|it| range.contains(it)).and_then(|it| T::try_from(it).ok());
        number.ok_or_else(|| node.expected(wanted))
    };
    scalar(
        read,
        move || json!({"type": ["integer", "string"], "minimum": minimum, "maximum": maximum}),
    )
}

fn distinct(whole_job: bool) -> impl Kind<Distinct> {
    let fields =
        record(Distinct { attribute: String::new(), limit: 1, whole_job }, move |form, it| {
            attribute(form, &mut it.attribute);
            form.field(
                "limit",
                in_range(1..=u32::MAX.into(), "a limit of 1 or more"),
                &mut it.limit,
                1,
                "Instances for each value; 1 by default",
            );
            form.field(
                "whole_job",
                flag(),
                &mut it.whole_job,
                whole_job,
                "The instances of other groups count too",
            );
            needs_attribute(form);
        });
    fields.or_only("attribute")
}

fn affinity() -> impl Kind<Affinity> {
    let fields = record(Affinity { constraint: BLANK, weight: 0 }, |form, it| {
        let mut when = Some(it.constraint.clone()).filter(is_clear_in_words);
        form.optional("when", in_words(), &mut when, "A constraint in words");
        form.written_if(when.is_none(), |form| in_fields(form, &mut it.constraint));
        form.field(
            "weight",
            in_range(-100..=100, "a weight from -100 to 100"),
            &mut it.weight,
            DEFAULT_WEIGHT as i8,
            "50 by default",
        );
        match when {
            _ if form.has("attribute") => {}
            Some(constraint) => it.constraint = constraint,
            None => form.fail("an affinity needs a `when`, such as `when: disk = ssd`", None),
        }
    });
    fields.or_only("when")
}

fn spread() -> impl Kind<Spread> {
    let blank =
        Spread { attribute: String::new(), weight: DEFAULT_WEIGHT, targets: BTreeMap::new() };
    let fields = record(blank, |form, it| {
        let targets = map(
            "percentages by value, such as `{r1: 70, r2: 30}`",
            in_range(0..=100, "a percentage"),
        );
        attribute(form, &mut it.attribute);
        form.field(
            "weight",
            in_range(1..=100, "a weight from 1 to 100"),
            &mut it.weight,
            DEFAULT_WEIGHT,
            "From 1 to 100; 50 by default",
        );
        form.plain("targets", targets, &mut it.targets, "Percent of the instances by value");
        needs_attribute(form);
    });
    fields.or_only("attribute")
}
