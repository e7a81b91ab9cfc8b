//! Which hosts a pod may use, and which it prefers.

use orch_core::spec::{
    Affinity, Constraint, Distinct, HOST_NAME, HostRules, Operator, Spread, Toleration,
};

use super::{
    object::{Object, word},
    peers::Peer,
};
use crate::read::scalars;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const OPERATORS: [&str; 6] = ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"];
const ARCHITECTURE: &str = "cpu.arch";

pub(super) fn read(pod: &Object, own: &Peer, peers: &[Peer]) -> HostRules {
    let mut rules = HostRules::default();
    let pinned = pod.text("nodeName").map(|name| ("kubernetes.io/hostname", name));
    for (key, value) in pod.pairs("nodeSelector").into_iter().chain(pinned) {
        rules.constraints.extend(constraint(key, "In", &[value]));
    }
    let affinity = pod.object("affinity");
    read_node_affinity(&affinity.object("nodeAffinity"), &mut rules);
    read_anti_affinity(&affinity.object("podAntiAffinity"), own, peers, &mut rules);
    let together = affinity.object("podAffinity");
    together.unsupported(&[REQUIRED], "give the pods the same `nodeSelector`");
    together.no_effect(&[PREFERRED], "instances are not drawn to each other");
    for spread in pod.objects("topologySpreadConstraints") {
        let attribute =
            attribute(spread.required("topologyKey", scalars::text).unwrap_or_default());
        if spread.text("whenUnsatisfiable") == Some("ScheduleAnyway") {
            rules.spreads.push(Spread { attribute, weight: 50, targets: Default::default() });
        } else {
            spread.notes.unsupported(
                spread.at,
                "a spread that must hold",
                "write `ScheduleAnyway`",
            );
        }
        spread.skip_all();
    }
    rules.tolerations = pod.objects("tolerations").map(|it| toleration(&it)).collect();
    rules
}

fn attribute(key: &str) -> String {
    match key.strip_prefix("beta.").unwrap_or(key) {
        "kubernetes.io/hostname" | "metadata.name" => HOST_NAME.into(),
        "kubernetes.io/arch" => ARCHITECTURE.into(),
        _ => format!("label.{key}"),
    }
}

/// None for one that every host meets.
fn constraint(key: &str, operator: &str, values: &[&str]) -> Option<Constraint> {
    if key.strip_prefix("beta.").unwrap_or(key) == "kubernetes.io/os"
        && matches(operator, Some("linux"), values)
    {
        return None;
    }
    let attribute = attribute(key);
    let spelled = values.iter().map(|value| match (attribute.as_str(), *value) {
        (ARCHITECTURE, "amd64") => "x86_64",
        (ARCHITECTURE, "arm64") => "aarch64",
        (_, value) => value,
    });
    let value = spelled.collect::<Vec<_>>().join(",");
    let operator = match (operator, values.len()) {
        ("In", 1) => Operator::Equal,
        ("In", _) => Operator::In,
        ("NotIn", 1) => Operator::NotEqual,
        ("NotIn", _) => Operator::NotIn,
        ("Exists", _) => Operator::IsSet,
        ("Gt", _) => Operator::Greater,
        ("Lt", _) => Operator::Less,
        _ => Operator::IsNotSet,
    };
    Some(Constraint { attribute, operator, value })
}

fn matches(operator: &str, found: Option<&str>, values: &[&str]) -> bool {
    match operator {
        "In" => found.is_some_and(|found| values.contains(&found)),
        "NotIn" => found.is_none_or(|found| !values.contains(&found)),
        "Exists" => found.is_some(),
        _ => found.is_none(),
    }
}

/// A key, an operator and its values.
fn expression<'a>(spec: Object<'a>) -> Option<(&'a str, &'static str, Vec<&'a str>)> {
    let (values, key) = (spec.texts("values"), spec.required("key", scalars::text));
    let operator = spec.required("operator", |node| word(node, "operator", &OPERATORS))?;
    if values.is_empty() != operator.contains("Exist") {
        let verb = if values.is_empty() { "needs" } else { "takes no" };
        spec.fault("operator", format!("`{operator}` {verb} `values`"));
    }
    Some((key?, operator, values))
}

fn term(term: &Object) -> Vec<Constraint> {
    let expressions = term.objects("matchExpressions").chain(term.objects("matchFields"));
    let expressions = expressions.filter_map(expression);
    expressions.filter_map(|(key, operator, values)| constraint(key, operator, &values)).collect()
}

fn read_node_affinity(affinity: &Object, rules: &mut HostRules) {
    let required = affinity.object(REQUIRED);
    let terms: Vec<_> = required.objects("nodeSelectorTerms").map(|it| term(&it)).collect();
    match any_of(terms) {
        Some(constraints) => rules.constraints.extend(constraints),
        None => affinity.notes.unsupported(
            required.place("nodeSelectorTerms"),
            "a choice between terms that differ in more than the values of one key",
            "give those hosts a common label",
        ),
    }
    for preferred in affinity.objects(PREFERRED) {
        let (weight, constraints) = (weight(&preferred), term(&preferred.object("preference")));
        if constraints.len() > 1 {
            affinity
                .notes
                .warn(preferred.at, "each expression counts alone, with its share of the weight");
        }
        let weight = (usize::from(weight) / constraints.len().max(1)).max(1) as i8;
        rules
            .affinities
            .extend(constraints.into_iter().map(|constraint| Affinity { constraint, weight }));
    }
}

/// Constraints that hold wherever one of the terms does, if there are such.
fn any_of(terms: Vec<Vec<Constraint>>) -> Option<Vec<Constraint>> {
    if terms.iter().any(Vec::is_empty) {
        return Some(Vec::new());
    }
    let mut terms = terms.into_iter();
    let (mut merged, mut varying) = (terms.next().unwrap_or_default(), None);
    let is_list = |it: &Constraint| matches!(it.operator, Operator::Equal | Operator::In);
    for term in terms {
        (term.len() == merged.len()).then_some(())?;
        for (position, (own, other)) in merged.iter_mut().zip(term).enumerate() {
            if *own != other {
                let is_alike = own.attribute == other.attribute && is_list(own) && is_list(&other);
                (is_alike && *varying.get_or_insert(position) == position).then_some(())?;
                own.operator = Operator::In;
                own.value += &format!(",{}", other.value);
            }
        }
    }
    Some(merged)
}

fn weight(preferred: &Object) -> u8 {
    let weight = preferred.required("weight", scalars::whole).unwrap_or(1);
    if !(1..=100).contains(&weight) {
        preferred.fault("weight", "a weight goes from 1 to 100");
    }
    weight.clamp(1, 100) as u8
}

/// Only the job's own pods have labels to match.
fn read_anti_affinity(affinity: &Object, own: &Peer, peers: &[Peer], rules: &mut HostRules) {
    for term in affinity.objects(REQUIRED) {
        let (attribute, matched) = pod_term(&term, peers);
        let whole_job = matched.len() > 1;
        if matched == [own.name.as_str()] || (whole_job && matched.len() == peers.len()) {
            rules.distinct.push(Distinct { attribute, limit: 1, whole_job });
        } else {
            let what = "an anti-affinity to other pods than all of this task's or this job's";
            term.notes.unsupported(term.at, what, "use `conflicts` in a native job file");
        }
    }
    for preferred in affinity.objects(PREFERRED) {
        let (attribute, matched) = pod_term(&preferred.object("podAffinityTerm"), peers);
        let weight = weight(&preferred);
        if matched.contains(&own.name.as_str()) {
            rules.spreads.push(Spread { attribute, weight, targets: Default::default() });
        } else {
            affinity
                .notes
                .warn(preferred.at, "this has no effect: it matches none of this task's pods");
        }
    }
}

/// The attribute that tells places apart, and the tasks whose pods match.
fn pod_term<'p>(term: &Object, peers: &'p [Peer]) -> (String, Vec<&'p str>) {
    term.unsupported(
        &["namespaces", "namespaceSelector", "matchLabelKeys", "mismatchLabelKeys"],
        "select the job's own pods with `labelSelector`",
    );
    let selector = term.object("labelSelector");
    let labels =
        selector.pairs("matchLabels").into_iter().map(|(key, value)| (key, "In", vec![value]));
    let tests: Vec<_> =
        labels.chain(selector.objects("matchExpressions").filter_map(expression)).collect();
    let names_the_job = |test: &(&str, &str, _)| test.0 == "volcano.sh/job-name" && test.1 == "In";
    if selector.is_written && !tests.iter().any(names_the_job) {
        term.notes.warn(selector.at, "this selects among the job's own pods, and sees no others");
    }
    let is_matched = |peer: &&Peer| {
        let label = |key: &str| peer.labels.get(key).map(String::as_str);
        selector.is_written
            && tests.iter().all(|(key, operator, values)| matches(operator, label(key), values))
    };
    let attribute = attribute(term.required("topologyKey", scalars::text).unwrap_or_default());
    (attribute, peers.iter().filter(is_matched).map(|peer| peer.name.as_str()).collect())
}

fn toleration(spec: &Object) -> Toleration {
    spec.no_effect(&["tolerationSeconds"], "a taint is tolerated for as long as it lasts");
    let takes_any = spec.word("operator", &["Equal", "Exists"]) == Some("Exists");
    let effect = spec.word("effect", &["NoSchedule", "PreferNoSchedule", "NoExecute"]);
    let (key, value) = (spec.text("key"), spec.text("value"));
    if (takes_any && value.is_some()) || (!takes_any && key.is_none()) {
        spec.fault("operator", "`Exists` takes no `value`, and `Equal` needs a `key`");
    }
    Toleration {
        key: key.and_then(|key| spec.notes.name(spec.place("key"), key)),
        value: (!takes_any).then(|| value.unwrap_or_default().into()),
        effect: effect.and_then(|effect| effect.parse().ok()),
    }
}
