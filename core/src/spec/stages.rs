//! What an instance needs at most, given that some of its tasks never run together.

use super::{GroupSpec, Hook, TaskRole};
use crate::Resources;

impl GroupSpec {
    pub(super) fn summed_resources(&self) -> Resources {
        self.resources_of(|_| true)
    }

    /// Files outlast the task that wrote them, so disk is always summed.
    pub(super) fn peak_resources(&self) -> Resources {
        let runs_before = |it: TaskRole| it.hook == Some(Hook::Prestart) && !it.sidecar;
        let runs_after = |it: TaskRole| it.hook == Some(Hook::Poststop);
        let turns = self.tasks.values().filter(|it| runs_before(it.role)).map(|it| it.role.order);
        let before = turns.map(|turn| {
            self.resources_of(|it| {
                it.hook == Some(Hook::Prestart)
                    && (it.order == turn || (it.sidecar && it.order < turn))
            })
        });
        let main = self.resources_of(|it| !runs_before(it) && !runs_after(it));
        let start = Resources { disk_bytes: self.summed_resources().disk_bytes, ..main };
        before.chain([self.resources_of(runs_after)]).fold(start, |most, stage| Resources {
            cpu_millis: most.cpu_millis.max(stage.cpu_millis),
            memory_bytes: most.memory_bytes.max(stage.memory_bytes),
            ..most
        })
    }

    /// Whether some of its tasks end before others start. Only then does `reserves_peak` matter.
    pub fn has_stages(&self) -> bool {
        let mut roles = self.tasks.values().map(|task| task.role);
        roles.any(|it| !it.sidecar && matches!(it.hook, Some(Hook::Prestart | Hook::Poststop)))
    }

    fn resources_of(&self, runs: impl Fn(TaskRole) -> bool) -> Resources {
        self.tasks.values().filter(|task| runs(task.role)).map(|task| task.resources).sum()
    }
}
