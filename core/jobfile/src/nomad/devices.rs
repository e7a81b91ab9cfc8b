//! The `device` block.

use orch_core::{
    Name,
    model::gpu::{MEMORY_MIB, MODEL, is_gpu},
    spec::{Affinity, Constraint, HostRules, Operator, TaskSpec},
};

use super::{
    placement::{DEFAULT_WEIGHT, Written},
    section::{Section, whole},
};
use crate::{problem::quoted, read::units::parse_size};

/// Nomad's names, and those of a GPU's attributes here.
const ATTRIBUTES: [(&str, &str); 5] = [
    ("${device.model}", MODEL),
    ("${device.vendor}", "vendor"),
    ("${device.ids}", "id"),
    ("${device.attr.memory}", MEMORY_MIB),
    ("${device.attr.driver_version}", "driver_version"),
];

pub(super) fn read(mut device: Section, spec: &mut TaskSpec, rules: &mut HostRules) {
    // `TYPE`, `VENDOR/TYPE` or `VENDOR/TYPE/MODEL`.
    let written = device.label_as_name();
    let mut parts = written.splitn(3, '/');
    let kind = parts.nth(1).and_then(|kind| Name::new(kind).ok()).unwrap_or(written.clone());
    let (model, count) = (parts.next(), device.get("count", whole).unwrap_or(1));
    let mut constraints = Vec::new();
    if is_gpu(&kind) {
        let is_model = |model: &str| Constraint {
            attribute: MODEL.into(),
            operator: Operator::Equal,
            value: model.into(),
        };
        constraints.extend(model.map(is_model));
        constraints.extend(device.sections("constraint").iter_mut().filter_map(comparison));
        for mut section in device.sections("affinity") {
            let weight = section.get("weight", whole).unwrap_or(DEFAULT_WEIGHT.cast_signed());
            let Some(own) = comparison(&mut section) else { continue };
            if own.attribute == "id" {
                section.refuse(
                    "attribute",
                    "an affinity for a device's ID",
                    "make it a `constraint`",
                );
            }
            let constraint = Constraint { attribute: format!("gpu.{}", own.attribute), ..own };
            rules.affinities.push(Affinity { constraint, weight });
        }
    } else {
        let instead = "label the hosts, and put a `constraint` on the group";
        if model.is_some() {
            device.refuse("", "the model of a device that is no GPU", instead);
        }
        device.unsupported(&["constraint", "affinity"], instead);
    }
    if count == 0 {
        return;
    }
    if is_gpu(&kind) {
        if spec.gpus().next().is_some() && spec.gpu.constraints != constraints {
            device.refuse("", "GPUs of two kinds in one task", "give each kind a task");
        }
        spec.gpu.constraints = constraints;
    }
    let all = spec.devices.entry(kind).or_default();
    *all = all.saturating_add(count);
}

fn comparison(section: &mut Section) -> Option<Constraint> {
    let written = Written::in_section(section);
    let mut found = written.compared(section, |name| {
        let found = ATTRIBUTES.iter().find(|(known, _)| *known == name);
        if found.is_none() {
            let known = ATTRIBUTES.map(|(known, _)| known).join(", ");
            let what = format!("the device attribute {}", quoted(name));
            section.refuse("attribute", &what, &format!("use one of {known}"));
        }
        found.map(|(_, own)| (*own).into())
    })?;
    match (found.attribute.as_str(), found.operator) {
        (_, Operator::IsSet | Operator::IsNotSet) => {}
        ("id", Operator::SetContains | Operator::SetContainsAny) => found.operator = Operator::In,
        (MEMORY_MIB, _) => {
            let bytes = parse_size(&found.value).map_err(|why| section.fault("value", why)).ok()?;
            found.value = (bytes as f64 / f64::from(1 << 20)).to_string();
        }
        _ => {}
    }
    Some(found)
}
