//! Deletes each secret that was made of a credential, once no job or volume in the state names it.

use std::collections::{BTreeMap, BTreeSet};

use orch_core::{
    Actor, Fact, JobKey, Millis, Name, SecretDeleted, State, Timestamp,
    model::named_volume::{VolumeKey, secrets_namespace},
    spec::credentials::is_extracted,
};

use crate::{
    Controller, Demand, Observed, Projection, Start,
    engine::{context::Context, timers::Timers},
};

/// A secret is set just before its job is submitted, and a job is often purged just before that.
const GRACE: Millis = Millis::seconds(60);

/// A namespace and a name.
type Secret = (Name, Name);

#[derive(Default)]
pub(crate) struct Credentials {
    /// Those that a job's kept versions name, if any.
    of_jobs: BTreeMap<JobKey, BTreeSet<Name>>,
    of_volumes: BTreeMap<VolumeKey, Name>,
    users: BTreeMap<Secret, usize>,
    unused: Timers<Secret>,
}

impl Projection for Credentials {
    fn rebuild(&Start { state, now, .. }: &Start) -> Self {
        let mut credentials = Credentials::default();
        state.jobs().for_each(|job| credentials.count(state, &job.key, now));
        state.volumes().all_named().for_each(|it| credentials.count_volume(state, &it.key, now));
        for set in state.secrets().map(|secret| &secret.current) {
            credentials.review((set.namespace.clone(), set.secret.clone()), now);
        }
        credentials
    }

    fn observe(&mut self, &Observed { state, fact, now, .. }: &Observed) {
        match (fact, fact.job()) {
            (Fact::SecretSet(set), _) => {
                self.review((set.namespace.clone(), set.secret.clone()), now)
            }
            (Fact::JobSubmitted(_) | Fact::JobRetired(_) | Fact::JobPurged(_), Some(job)) => {
                self.count(state, job, now);
            }
            (Fact::VolumeSet(_) | Fact::VolumeRemoved(_), _) => {
                fact.named_volume().iter().for_each(|key| self.count_volume(state, key, now));
            }
            _ => {}
        }
    }
}

impl Controller for Credentials {
    fn name() -> &'static str {
        "credentials"
    }

    fn step(&mut self, context: &mut Context, _: &mut Demand) -> bool {
        let Some((namespace, secret)) = self.unused.pop_due(context.now()) else { return false };
        if context.state().secret(&namespace, &secret).is_some() {
            context.emit(&Actor::LEADER, None, SecretDeleted { namespace, secret });
        }
        true
    }

    fn next_wake(&self, _: &Context) -> Option<Timestamp> {
        self.unused.next()
    }
}

impl Credentials {
    fn count(&mut self, state: &State, job: &JobKey, now: Timestamp) {
        let versions = state.job(job).into_iter().flat_map(|job| &job.versions);
        let new: BTreeSet<_> = versions.flat_map(|it| it.spec.extracted_secrets()).collect();
        let old = self.of_jobs.remove(job).unwrap_or_default();
        for name in new.symmetric_difference(&old) {
            let secret = (job.namespace.clone(), name.clone());
            let users = self.users.remove(&secret).unwrap_or(0);
            let users = if new.contains(name) { users + 1 } else { users - 1 };
            self.users.extend((users > 0).then(|| (secret.clone(), users)));
            self.review(secret, now);
        }
        self.of_jobs.extend((!new.is_empty()).then(|| (job.clone(), new)));
    }

    /// No two volumes share a secret.
    fn count_volume(&mut self, state: &State, key: &VolumeKey, now: Timestamp) {
        if let Some(old) = self.of_volumes.remove(key) {
            self.users.remove(&(secrets_namespace(), old.clone()));
            self.review((secrets_namespace(), old), now);
        }
        if let Some(new) = state.volumes().by_key(key).and_then(|it| it.spec.csi()?.secret.clone())
        {
            self.of_volumes.insert(key.clone(), new.clone());
            self.users.insert((secrets_namespace(), new.clone()), 1);
            self.review((secrets_namespace(), new), now);
        }
    }

    fn review(&mut self, secret: Secret, now: Timestamp) {
        if self.users.contains_key(&secret) {
            self.unused.cancel(&secret);
        } else if is_extracted(&secret.1) {
            self.unused.set(secret, now + GRACE);
        }
    }
}
