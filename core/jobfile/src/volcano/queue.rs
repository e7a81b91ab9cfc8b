//! Volcano's Queue.

use orch_core::{Amounts, Dimension, QueueSpec};

use super::{
    gpus,
    object::{Object, peek_text},
    resources::amounts,
};

fn queue_amounts(object: &Object, field: &'static str) -> Amounts {
    let scaled = amounts(object, field).into_iter().map(|(dimension, amount)| match &dimension {
        Dimension::Device(kind) if gpus::OF_SHARES.contains(&kind.as_str()) => {
            let instead = "use `nvidia.com/gpu`, towards which shares count";
            object.notes.unsupported(object.place(field), &format!("a queue's `{kind}`"), instead);
            (dimension, amount)
        }
        Dimension::Device(kind) if kind.as_str() == gpus::NUMBER => {
            (orch_core::model::gpu::DIMENSION, amount.saturating_mul(1000))
        }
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
        cap: queue_amounts(&spec, "capability"),
        guarantee: queue_amounts(&spec.object("guarantee"), "resource"),
        reclaimable: spec.get("reclaimable").is_none() || spec.flag("reclaimable"),
        closed: matches!(state, Some("Closed" | "Closing")),
        ..QueueSpec::default()
    }
}
