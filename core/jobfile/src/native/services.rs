//! The native file's services.

use std::collections::BTreeMap;

use orch_core::{
    Name,
    spec::{Port, Service},
};

use crate::{
    problem::Fault,
    read::{
        fields::{Fields, entries},
        scalars::{self, owned, text},
        yaml::Value,
    },
};

/// Each is a map or a bare name. Its name defaults to the job's, and its port to the only one.
pub(super) fn services(fields: &mut Fields, ports: &BTreeMap<Name, Port>) -> Vec<Service> {
    fields.list("services", |reading, node| {
        let port = ports.keys().next().filter(|_| ports.len() == 1).cloned();
        let mut service = Service { name: "${job.name}".into(), port, ..Service::default() };
        let mut names_port = false;
        if matches!(node.value, Value::Map(_)) {
            reading.fields(node, |fields| {
                names_port = fields.has("port");
                read(fields, &mut service);
            })?;
        } else {
            service.name = owned(node)?;
        }
        if ports.len() > 1 && !names_port {
            return Err(Fault::new(node.at, "the group has several ports, so name this `port`"));
        }
        Ok(service)
    })
}

fn read(fields: &mut Fields, service: &mut Service) {
    fields.set("name", &mut service.name, owned);
    fields.set("port", &mut service.port, |node| match text(node) {
        Ok("") if !node.is_blank() => Ok(None),
        _ => scalars::name(node).map(Some),
    });
    service.tags = fields.list("tags", |_, node| owned(node));
    fields.set("meta", &mut service.meta, |node| {
        let meta = entries(node, "a map, such as `{team: search}`")?;
        meta.iter().map(|entry| Ok((entry.key.to_string(), owned(&entry.value)?))).collect()
    });
}
