//! Volcano's Queue.

use std::collections::BTreeMap;

use orch_core::{Amounts, Dimension, QueueSpec};

use super::{
    object::{Object, peek_text},
    resources::amounts,
};

fn in_thousandths(amounts: BTreeMap<Dimension, u64>) -> Amounts {
    let scaled = amounts.into_iter().map(|(dimension, amount)| match dimension {
        Dimension::Device(_) => (dimension, amount.saturating_mul(1000)),
        _ => (dimension, amount),
    });
    scaled.collect()
}

pub(super) fn read(object: &Object) -> QueueSpec {
    let spec = object.object("spec");
    if spec.text("parent").is_some_and(|parent| parent != "root") {
        spec.unsupported(&["parent"], "queues are flat, so give each a `weight` of its own");
    }
    spec.unsupported(&["deserved"], "a queue's share follows from its `weight` and `guarantee`");
    spec.unsupported(&["priority"], "give the queue a greater `weight`");
    spec.unsupported(&["affinity"], "give its jobs a `nodeSelector`");
    spec.unsupported(&["extendClusters"], "submit to each cluster by itself");
    spec.no_effect(&["type", "dequeueStrategy"], "all queues work alike");
    if spec.whole("weight") == Some(0) {
        spec.fault("weight", "a queue's weight is at least 1");
    }
    let state = object.get("status").and_then(|status| peek_text(status, &["state"]));
    QueueSpec {
        weight: spec.whole("weight").unwrap_or(1),
        cap: in_thousandths(amounts(&spec, "capability")),
        guarantee: in_thousandths(amounts(&spec.object("guarantee"), "resource")),
        reclaimable: spec.get("reclaimable").is_none() || spec.flag("reclaimable"),
        closed: matches!(state, Some("Closed" | "Closing")),
        ..QueueSpec::default()
    }
}
