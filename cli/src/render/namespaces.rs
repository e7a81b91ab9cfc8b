use orch_api::NamespaceSummary;

use super::{
    Stream,
    table::{Cell, table},
};

pub(crate) fn list(namespaces: &[NamespaceSummary]) -> String {
    fn joined(all: impl IntoIterator<Item = impl ToString>) -> Cell {
        Cell::plain(all.into_iter().map(|it| it.to_string()).collect::<Vec<_>>().join(", "))
    }
    let rows = namespaces.iter().map(|it| {
        [
            Cell::plain(&it.name),
            Cell::plain(it.user_id),
            Cell::plain(it.max_priority),
            joined(&it.queues),
            joined(&it.host_volumes),
            joined(&it.tolerations),
            joined(&it.users),
            joined(it.prometheus.then_some("yes")),
        ]
    });
    table(
        [
            "NAMESPACE",
            "USER ID",
            "MAX PRIORITY",
            "QUEUES",
            "HOST VOLUMES",
            "TOLERATES",
            "USERS",
            "PROMETHEUS",
        ],
        rows,
        Stream::Stdout.has_colour(),
    )
}
