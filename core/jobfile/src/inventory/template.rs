//! A CKE cluster template. Its settings for Kubernetes itself mean nothing here, and are let be.

use std::collections::BTreeMap;

use orch_core::{
    Name,
    model::inventory::{ClusterTemplate, NodeTemplate},
    spec::{Taint, TaintEffect},
};

use crate::{
    problem::{Fault, quoted},
    read::{
        fields::{Fields, Reading, entries},
        scalars,
        yaml::Node,
    },
};

const ROLE_LABEL: &str = "cke.cybozu.com/role";
const WEIGHT_LABEL: &str = "cke.cybozu.com/weight";
const MAX_WEIGHT: f64 = 1e6;

pub(super) fn read(reading: &mut Reading, node: &Node) -> Result<ClusterTemplate, Fault> {
    let (nodes, tolerations) = reading.fields(node, |fields| {
        fields.allow_prefix("");
        let tolerations = fields.list("control_plane_tolerations", |_, it| scalars::name(it));
        (fields.list("nodes", |reading, node| reading.fields(node, one_node)), tolerations)
    })?;
    let (control_planes, workers): (Vec<_>, Vec<_>) = nodes.into_iter().partition(|node| node.0);
    let [(_, control_plane)] = <[_; 1]>::try_from(control_planes).map_err(|all| {
        let rule = "a template needs exactly one of its `nodes` to be `control_plane: true`";
        Fault::new(node.at, format!("{rule}, and this one has {}", all.len()))
    })?;
    let workers = workers.into_iter().map(|(_, node)| node).collect();
    let template = ClusterTemplate { control_plane, workers, tolerations };
    template.check().map(|()| template).map_err(|why| Fault::new(node.at, why))
}

/// And whether it is the control plane's.
fn one_node(fields: &mut Fields) -> (bool, NodeTemplate) {
    let (mut control_plane, mut node) = (false, NodeTemplate::default());
    fields.set("control_plane", &mut control_plane, scalars::flag);
    fields.set("user", &mut node.user, |it| scalars::text(it).map(|user| Some(user.into())));
    fields.set("annotations", &mut node.annotations, texts);
    fields.walk("labels", |_, labels| {
        node.labels = texts(labels)?;
        let role = node.labels.get(ROLE_LABEL).filter(|role| !role.is_empty());
        let role = role.map(|role| Name::new(role)).transpose();
        node.role = role.map_err(|why| Fault::new(labels.at, format!("{ROLE_LABEL}: {why}")))?;
        if let Some(text) = node.labels.get(WEIGHT_LABEL) {
            node.weight_thousandths = weight(text).ok_or_else(|| {
                let message = format!("the weight {} is no number from 0.001 up", quoted(text));
                Fault::new(labels.at, message)
            })?;
        }
        Ok(())
    });
    node.taints = fields.list("taints", taint).into_iter().collect();
    // CKE takes both from the machine too.
    fields.allow_prefix("address");
    fields.allow_prefix("hostname");
    (control_plane, node)
}

fn weight(text: &str) -> Option<u32> {
    let weight = text.trim().parse().ok().filter(|it| (0.001..=MAX_WEIGHT).contains(it))?;
    Some(f64::round(weight * 1000.0) as u32)
}

fn taint(reading: &mut Reading, node: &Node) -> Result<Taint, Fault> {
    let (key, value, effect) = reading.fields(node, |fields| {
        let key = fields.walk("key", |_, key| scalars::name(key));
        let value = fields.walk("value", |_, value| scalars::text(value).map(String::from));
        let effect = fields.walk("effect", |_, it| scalars::word(it, "effect", TaintEffect::WORDS));
        (key, value.unwrap_or_default(), effect)
    })?;
    let lacking = || Fault::new(node.at, "a taint needs a `key` and an `effect`");
    key.zip(effect).map(|(key, effect)| Taint { key, value, effect }).ok_or_else(lacking)
}

pub(super) fn texts(node: &Node) -> Result<BTreeMap<String, String>, Fault> {
    let pairs = entries(node, "a map of `name: value`")?.iter();
    pairs.map(|entry| Ok((entry.key.to_string(), scalars::text(&entry.value)?.into()))).collect()
}
