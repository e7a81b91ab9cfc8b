//! Which controllers a leader runs.

use crate::{
    Controller, Start,
    controllers::{
        autoscaler::Autoscaler, credentials::Credentials, cron::Cron, drains::Drains,
        evictions::Evictions, format_upgrade::FormatUpgrade, gc::Gc, lifecycle::Lifecycle,
        liveness::Liveness, membership::Membership, replacements::Replacements,
        restore_barrier::RestoreBarrier, rollouts::Rollouts, token_expiry::TokenExpiry,
        volumes::Volumes, watches::Watcher,
    },
    scheduler::Scheduler,
};

/// In order: a controller steps only when those before it have nothing to do.
#[derive(Clone, Debug)]
pub struct Registry(pub(super) Vec<Registration>);

#[derive(Clone, Copy, Debug)]
pub(super) struct Registration {
    pub name: &'static str,
    pub needs: Option<&'static str>,
    pub rebuild: fn(&Start) -> Box<dyn Controller>,
}

impl Default for Registry {
    fn default() -> Self {
        Registry(Vec::new())
            .with::<Liveness>()
            // After a restore, it has to call off the backup's chores before a host takes them up.
            .with::<Volumes>()
            .with::<RestoreBarrier>()
            // A member's host has its taints before any work can be offered to it.
            .with::<Membership>()
            .with::<Cron>()
            .with::<Watcher>()
            .with::<Lifecycle>()
            .with::<Rollouts>()
            .with::<Drains>()
            .with::<Evictions>()
            .with::<Replacements>()
            .with::<Scheduler>()
            // It goes by whether the scheduler has found room.
            .with::<Autoscaler>()
            .with::<Gc>()
            .with::<TokenExpiry>()
            .with::<Credentials>()
            .with::<FormatUpgrade>()
    }
}

impl Registry {
    /// Adds a controller after the others.
    pub fn with<C: Controller>(mut self) -> Self {
        let (name, needs) = (C::name(), C::needs());
        assert!(self.names().all(|it| it != name), "two controllers are called {name}");
        assert!(
            needs.is_none_or(|it| self.names().any(|name| name == it)),
            "{name} comes too early"
        );
        self.0.push(Registration { name, needs, rebuild: |start| Box::new(C::rebuild(start)) });
        self
    }

    pub(crate) fn without<C: Controller>(mut self) -> Self {
        self.0.retain(|it| it.name != C::name());
        self
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().map(|it| it.name)
    }
}
