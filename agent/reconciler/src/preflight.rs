//! Trying what an attempt's replacement needs, while the attempt itself still runs.

use std::{path::Path, sync::Arc};

use orch_core::{AttemptId, Preflight, PreflightResult, spec::Port};

use super::{Action, Claim, Recipe, Reconciler, attempt::cut};
use crate::{claim::TaskProgress, run::RunId};

/// Stands for a dynamic port that the replacement has yet to be given.
const ANY_PORT: u16 = 20_000;

impl Reconciler {
    pub(super) fn follow_preflight(&mut self, id: AttemptId) {
        let assignment = self.slice.assignments.get(&id).filter(|it| !it.evicted);
        let wanted = assignment.and_then(|it| it.preflight.as_ref()).map(|(version, _)| *version);
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        if std::mem::replace(&mut attempt.preflight_of, wanted) != wanted {
            attempt.preflight = None;
            self.effects.actions.push(Action::Preflight(id, wanted));
        }
    }

    pub(super) fn preflight_changed(&mut self, id: AttemptId, mut news: Preflight) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        if let PreflightResult::Waiting(why) | PreflightResult::Failed(why) = &mut news.result {
            *why = cut(std::mem::take(why));
        }
        // A failure stands through the next try, or each try would be two events.
        let has_failed = matches!(
            attempt.preflight.as_deref(),
            Some(Preflight { result: PreflightResult::Failed(_), .. })
        );
        if attempt.preflight_of == Some(news.version)
            && (!has_failed || news.result == PreflightResult::Passed)
        {
            attempt.preflight = Some(Box::new(news));
        }
    }

    /// For each task of the replacement, with its folders below `folder`. They have no volumes, which
    /// the attempt is using, and no templates from files, which another task may write.
    pub fn preflight_recipes(&self, id: AttemptId, folder: &Path) -> Vec<Recipe> {
        let asked = self.slice.assignments.get(&id).and_then(|it| it.preflight.as_ref());
        let Some(((_, spec), own)) = asked.zip(self.claim(id)) else { return Vec::new() };
        let mut claim = Claim { spec: spec.clone(), progress: own.progress.clone() };
        let placement = &mut claim.progress.placement;
        let Some(group) = Arc::make_mut(&mut claim.spec).groups.get_mut(&placement.group) else {
            return Vec::new();
        };
        group.volumes.clear();
        for task in group.tasks.values_mut() {
            task.files.mounts.clear();
            task.files.templates.retain(|template| template.source.is_none());
        }
        let number = |port: &Port| if let Port::Static(number) = port { *number } else { ANY_PORT };
        placement.ports =
            group.ports.iter().map(|(label, it)| (label.clone(), number(it))).collect();
        placement.devices.clear();
        claim.progress.tasks = vec![TaskProgress::default(); group.tasks.len()];
        let recipe = |task: u32| Recipe {
            id: RunId { attempt: id, task, run: 0 },
            claim: claim.clone(),
            task_dir: folder.join(task.to_string()),
            settings: self.settings.clone(),
        };
        (0..claim.progress.tasks.len() as u32).map(recipe).collect()
    }
}
