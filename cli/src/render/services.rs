//! Services, laid out for people.

use orch_api::{NamespaceServices, Registration};
use orch_core::Name;

use super::{
    Stream, escape,
    table::{Cell, table},
};

pub(crate) fn list(listed: &[NamespaceServices]) -> String {
    if listed.is_empty() {
        return "No service has a healthy instance.\n".into();
    }
    let has_namespaces = listed.iter().any(|it| it.namespace != Name::DEFAULT);
    let rows = listed.iter().flat_map(|within| {
        within.services.iter().map(move |service| {
            [
                Cell::optional(has_namespaces.then_some(&within.namespace)),
                Cell::plain(&service.service_name),
                Cell::plain(service.instances),
                Cell::plain(service.tags.join(", ")),
            ]
        })
    });
    table(["NAMESPACE", "SERVICE", "INSTANCES", "TAGS"], rows, Stream::Stdout.has_colour())
}

pub(crate) fn instances(name: &Name, listed: &[Registration]) -> String {
    if listed.is_empty() {
        return format!("No healthy instance offers {}.\n", escape(name));
    }
    let has_namespaces = listed.iter().any(|it| it.namespace != Name::DEFAULT);
    let rows = listed.iter().map(|it| {
        let address = match (&it.address, it.port) {
            (address, 0) => address.clone(),
            (address, port) if address.contains(':') => format!("[{address}]:{port}"),
            (address, port) => format!("{address}:{port}"),
        };
        [
            Cell::optional(has_namespaces.then_some(&it.namespace)),
            Cell::plain(format!("{}/{}/{}", it.job, it.group, it.index)),
            Cell::plain(&it.host),
            Cell::plain(address),
            Cell::plain(it.tags.join(", ")),
        ]
    });
    table(["NAMESPACE", "INSTANCE", "HOST", "ADDRESS", "TAGS"], rows, Stream::Stdout.has_colour())
}
