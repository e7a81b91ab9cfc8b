//! Which format of the log a spec needs.

use super::{JobKind, JobSpec, Probe, UpdateOrder};
use crate::is_default;

impl JobSpec {
    /// The first thing in it that an orch of format 1 could not read.
    pub fn beyond_format_1(&self) -> Option<&'static str> {
        self.groups.values().find_map(|group| {
            let (update, mut tasks) = (group.life.update, group.tasks.values());
            let uses = [
                (!group.network.unpublished.is_empty(), "a port that is not published"),
                (update.order == UpdateOrder::StartFirst, "an update's order"),
                (
                    tasks.clone().any(|it| it.files.is_beyond_format_1()),
                    "Vault, identities or a new field of a template",
                ),
                (group.has_newer_container_options(), "this option of a container or an artifact"),
                (group.has_storage_of_format_2(), "a named volume, NFS, CSI or a sticky disk"),
                (group.network.overlay.is_some(), "an overlay network"),
                (tasks.clone().any(|it| !is_default(&it.gpu)), "a GPU's share, model or memory"),
                (tasks.clone().any(|it| it.limits.pins_cores), "pinned cores"),
                (!is_default(&self.scheduling.topology), "a topology"),
                (!self.labels.is_empty(), "labels"),
                (self.scheduling.max_parallel > 0, "max_parallel"),
                (!self.life.conditions.is_empty(), "a dependency's `until`"),
                (self.life.fails_together || self.life.ranks, "fail_together or ranks"),
                (group.items.is_some(), "items"),
                (group.warning.is_some(), "a warning signal"),
                (tasks.clone().any(|it| !is_default(&it.redirects)), "a file for its output"),
                (update.hides_canaries, "hidden canaries"),
                (self.scheduling.every_host, "every_host"),
                (self.schedule.as_ref().is_some_and(|it| it.per_dispatch), "per_dispatch"),
                (self.kind == JobKind::System && update.has_canaries(), "a system job's canaries"),
                (group.reserves_peak, "room for its largest stage alone"),
                (!group.port_networks.is_empty(), "a port on one network"),
                (group.life.reschedule.is_some_and(|it| it.renews), "reschedule's `renews`"),
                (group.has_own_addresses(), "an address or a port's number"),
                (group.checks.iter().any(|it| matches!(it.probe, Probe::Grpc(_))), "a gRPC check"),
                (group.services.iter().any(|it| !it.canary_meta.is_empty()), "canary meta"),
                (tasks.clone().any(|it| it.files.local_folder), "a `local` folder"),
                (group.checks.iter().any(|it| !is_default(&it.role)), "a check's role"),
                (group.checks.iter().any(|it| it.delay_ms.0 > 0), "a check's delay"),
                (group.life.scaling.is_some(), "a scaling policy"),
                (group.services.iter().any(|it| !it.canary_tags.is_empty()), "canary tags"),
                (tasks.clone().any(|it| !it.pre_stop.is_empty()), "a pre_stop command"),
                (tasks.any(|it| it.role.wait_for_checks), "wait_for_checks"),
            ];
            uses.into_iter().find_map(|(is_used, what)| is_used.then_some(what))
        })
    }
}
