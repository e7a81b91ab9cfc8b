use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use crate::{Name, SecretSet, State, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret {
    pub current: SecretSet,
    pub updated: Timestamp,
}

/// By namespace and name.
pub(crate) type Secrets = OrdMap<(Name, Name), Secret>;

impl State {
    pub fn secret(&self, namespace: &Name, name: &Name) -> Option<&Secret> {
        self.secrets.get(&(namespace.clone(), name.clone()))
    }

    pub fn secrets(&self) -> impl ExactSizeIterator<Item = &Secret> {
        self.secrets.values()
    }

    pub fn secrets_of(&self, namespace: &Name) -> impl Iterator<Item = &Secret> {
        let from_own = self.secrets.range((namespace.clone(), Name::MIN)..);
        from_own.take_while(move |((own, _), _)| own == namespace).map(|(_, secret)| secret)
    }

    /// The names that start so, in their order.
    pub fn secrets_under<'a>(
        &'a self,
        namespace: &'a Name,
        prefix: &'a str,
    ) -> impl Iterator<Item = &'a Name> {
        let first = Name::new(prefix.trim_end()).unwrap_or(Name::MIN);
        let from_first = self.secrets.range((namespace.clone(), first)..).map(|(key, _)| key);
        let own = from_first.take_while(move |(own, _)| own == namespace).map(|(_, name)| name);
        own.skip_while(move |name| name.as_str() < prefix)
            .take_while(move |name| name.starts_with(prefix))
    }

    pub fn next_secret_version(&self, namespace: &Name, name: &Name) -> u32 {
        self.secret(namespace, name).map_or(1, |secret| secret.current.version.wrapping_add(1))
    }

    /// Quick while nothing has changed, since the two then share their map.
    pub fn has_same_secrets(&self, other: &State) -> bool {
        self.secrets.ptr_eq(&other.secrets) || self.secrets == other.secrets
    }

    pub(crate) fn secret_set(&mut self, fact: &SecretSet) {
        let secret = Secret { current: fact.clone(), updated: self.time };
        self.secrets.insert((fact.namespace.clone(), fact.secret.clone()), secret);
    }
}
