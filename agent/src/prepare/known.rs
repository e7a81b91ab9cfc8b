//! The last that a server has said of an attempt's secrets, services and volumes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bytes::Bytes;
use orch_core::{
    AttemptId, Generation, Name, Timestamp,
    gotemplate::{Halt, Interface, Sources, VaultQuery},
    model::volume::VolumeFolder,
    protocol::subscription::{Found, Input, TaskOf, VaultLogin},
    state::instance_addresses::Peer,
};
use orch_reconciler::Recipe;

use super::{given::Given, vault::Session};

/// Secrets and services that one task may read.
const MAX_INPUTS: usize = 512;

/// Where a claimed volume is.
pub(super) enum Whereabouts {
    At(VolumeFolder),
    NotMade,
    /// In the folder of its job's claim, as the log is at format 1.
    Claim(AttemptId, Generation),
}

#[derive(Clone, Default)]
pub(super) struct Known {
    values: BTreeMap<Input, Found>,
    /// Why there is no newer answer. The last value stays.
    problems: BTreeMap<Input, String>,
    /// What each task holds from Vault.
    pub(super) sessions: BTreeMap<TaskOf, Session>,
}

impl Known {
    pub(super) fn learn(&mut self, input: Input, found: Found) {
        match found {
            Found::Unavailable(why) => drop(self.problems.insert(input, why)),
            // An attempt keeps its volumes to its end.
            Found::Claim { .. } | Found::Refused(_)
                if self.folders().is_some() && !self.lacks_a_volume() => {}
            Found::Ranks(..) if self.values.contains_key(&input) => {}
            Found::Claim { id: None, .. } => {}
            // orch's own secrets must not take the place of Vault's under a running task.
            Found::Vault(None)
                if matches!(self.values.get(&input), Some(Found::Vault(Some(_)))) =>
            {
                self.problems.insert(input, "the server that answers has no --vault".into());
            }
            found => {
                self.problems.remove(&input);
                self.values.insert(input, found);
            }
        }
    }

    /// Whether the answer would take a secret's value away.
    pub(super) fn would_lose(&self, input: &Input, found: &Found) -> bool {
        matches!(
            (self.values.get(input), found),
            (Some(Found::Secret(Some(_))), Found::Secret(None))
        )
    }

    /// Takes what an earlier agent knew, unless there is newer.
    pub(super) fn recall(&mut self, task: TaskOf, given: &Given) {
        if given.vault.token.is_some() {
            self.sessions.entry(task).or_insert_with(|| given.vault.clone());
        }
        for (input, found) in &given.inputs {
            self.values.entry(input.clone()).or_insert_with(|| found.clone());
        }
    }

    pub(super) fn values_of(&self, inputs: &BTreeSet<Input>) -> Vec<(Input, Found)> {
        let known = inputs.iter().filter_map(|input| self.values.get_key_value(input));
        known.map(|(input, found)| (input.clone(), found.clone())).collect()
    }

    pub(super) fn problem_with(&self, inputs: &BTreeSet<Input>) -> Option<String> {
        let of_server = self.problems.iter().find(|(input, _)| inputs.contains(input));
        let own = self
            .sessions
            .iter()
            .filter(|(task, _)| inputs.contains(&Input::Vault((*task).clone())));
        let of_vault = own.filter_map(|(_, session)| session.problem());
        of_vault.chain(of_server.map(|(input, why)| format!("{input}: {why}"))).next()
    }

    pub(super) fn login_of(&self, task: &TaskOf) -> Option<&VaultLogin> {
        match self.values.get(&Input::Vault(task.clone()))? {
            Found::Vault(login) => login.as_deref(),
            _ => None,
        }
    }

    pub(super) fn secret_values(&self) -> impl Iterator<Item = &[u8]> {
        let own = self.values.values().filter_map(|found| match found {
            Found::Secret(Some(value)) => Some(&*value.0),
            Found::Vault(Some(login)) => Some(&*login.jwt.0),
            _ => None,
        });
        own.chain(self.sessions.values().flat_map(Session::secret_values))
    }

    pub(super) fn text_of(&self, secret: &Name) -> Option<&str> {
        match self.values.get(&Input::Secret(secret.clone()))? {
            Found::Secret(Some(value)) => str::from_utf8(&value.0).ok(),
            _ => None,
        }
    }

    pub(super) fn peers(&self) -> Option<&[Peer]> {
        match self.values.get(&Input::Peers)? {
            Found::Peers(peers) => Some(peers),
            _ => None,
        }
    }

    pub(super) fn folders(&self) -> Option<&[(Name, Option<VolumeFolder>)]> {
        match self.values.get(&Input::Claim)? {
            Found::Claim { folders, .. } => folders.as_deref(),
            _ => None,
        }
    }

    pub(super) fn lacks_a_volume(&self) -> bool {
        self.folders().is_some_and(|folders| folders.iter().any(|(_, folder)| folder.is_none()))
    }
}

/// Reads from what is known, and notes what was asked for.
pub(super) struct Reader {
    pub(super) known: Arc<Known>,
    recipe: Arc<Recipe>,
    task: TaskOf,
    pub(super) used: BTreeSet<Input>,
    pub(super) queries: BTreeSet<VaultQuery>,
    /// If so, the task needs no other queries.
    pub(super) has_rendered_all: bool,
    pub(super) env: BTreeMap<String, String>,
    pub(super) now: Timestamp,
    /// How often a secret has been read.
    pub(super) secret_reads: usize,
}

impl Reader {
    pub(super) fn new(
        known: Arc<Known>,
        recipe: Arc<Recipe>,
        task: TaskOf,
        now: Timestamp,
    ) -> Self {
        let (used, queries, env) = Default::default();
        Reader {
            known,
            recipe,
            task,
            used,
            queries,
            has_rendered_all: false,
            env,
            now,
            secret_reads: 0,
        }
    }

    fn read<T>(&mut self, input: Input, take: impl Fn(&Found) -> Option<T>) -> Result<T, Halt> {
        if self.used.len() >= MAX_INPUTS && !self.used.contains(&input) {
            return Err(Halt::Failed(format!("a task can read {MAX_INPUTS} secrets and services")));
        }
        let value = self.known.values.get(&input).and_then(take).ok_or_else(|| {
            let why = self.known.problems.get(&input).map(|why| format!(": {why}"));
            Halt::Waiting(format!("{input}{}", why.unwrap_or_default()))
        });
        self.used.insert(input);
        value
    }

    fn secret(&mut self, name: &Name) -> Result<Option<Vec<u8>>, Halt> {
        self.secret_reads += 1;
        self.read(Input::Secret(name.clone()), |found| match found {
            Found::Secret(value) => Some(value.as_ref().map(|value| value.0.to_vec())),
            _ => None,
        })
    }

    pub(super) fn identity(&mut self, name: &Name) -> Result<String, Halt> {
        self.read(Input::Identity(self.task.clone(), name.clone()), |found| match found {
            Found::Secret(Some(jwt)) => String::from_utf8(jwt.0.to_vec()).ok(),
            _ => None,
        })
    }

    /// None if the task has no Vault.
    pub(super) fn vault_token(&mut self) -> Result<Option<String>, Halt> {
        let has_vault = |found: &Found| Some(matches!(found, Found::Vault(Some(_))));
        if self.recipe.task().files.vault.is_none()
            || !self.read(Input::Vault(self.task.clone()), has_vault)?
        {
            return Ok(None);
        }
        let token = self.known.sessions.get(&self.task).and_then(|it| it.token.as_ref());
        token.map(|it| Some(it.value.clone())).ok_or_else(|| self.waiting_for_vault(None))
    }

    fn waiting_for_vault(&self, query: Option<&VaultQuery>) -> Halt {
        let why = self.known.sessions.get(&self.task).and_then(|it| it.problem_with(query));
        let what = query.map_or("its Vault token".into(), ToString::to_string);
        Halt::Waiting(what + &why.map(|why| format!(": {why}")).unwrap_or_default())
    }

    /// Asks for all of them before it waits for any.
    pub(super) fn secrets(&mut self, names: BTreeSet<Name>) -> Result<BTreeMap<Name, Bytes>, Halt> {
        let read = |name: Name| {
            let value = self.secret(&name)?.ok_or_else(|| Halt::missing_secret(&name))?;
            Ok((name, value.into()))
        };
        let all: Vec<Result<_, Halt>> = names.into_iter().map(read).collect();
        all.into_iter().collect()
    }

    pub(super) fn peers(&mut self) -> Result<Vec<Peer>, Halt> {
        let known = self.known.clone();
        self.read(Input::Peers, |_| known.peers().map(<[Peer]>::to_vec))
    }

    pub(super) fn volume(&mut self, name: &Name) -> Result<Whereabouts, Halt> {
        if let Some(Found::Refused(why)) = self.known.values.get(&Input::Claim) {
            return Err(Halt::Failed(why.clone()));
        }
        let may_be_made = !self.known.problems.contains_key(&Input::Claim);
        self.read(Input::Claim, |found| match found {
            Found::Claim { folders: Some(folders), .. } => {
                match folders.iter().find(|(own, _)| own == name)? {
                    (_, Some(folder)) => Some(Whereabouts::At(folder.clone())),
                    (_, None) => may_be_made.then_some(Whereabouts::NotMade),
                }
            }
            Found::Claim { id, generation, .. } => Some(Whereabouts::Claim((*id)?, *generation)),
            _ => None,
        })
    }
}

impl Sources for Reader {
    fn env(&self, name: &str) -> Option<&str> {
        // Nomad's `env "meta.KEY"` is a variable of that name, and empty on a host without the label.
        let is_unset = |value: &&str| name.contains('.') && value.starts_with("${label.");
        self.env.get(name).map(String::as_str).filter(|value| !is_unset(value))
    }

    fn read(&mut self, input: Input) -> Result<Found, Halt> {
        self.secret_reads += usize::from(matches!(input, Input::Secret(_)));
        Reader::read(self, input, |found| Some(found.clone()))
    }

    fn vault(&mut self, query: VaultQuery) -> Result<Option<serde_json::Value>, Halt> {
        if self.vault_token()?.is_none() {
            return Ok(None);
        } else if self.queries.len() >= MAX_INPUTS && !self.queries.contains(&query) {
            return Err(Halt::Failed(format!("a task can read {MAX_INPUTS} secrets from Vault")));
        }
        self.secret_reads += 1;
        let answer = self.known.sessions.get(&self.task).and_then(|it| it.answer(&query));
        let answer = answer.cloned().ok_or_else(|| self.waiting_for_vault(Some(&query)));
        self.queries.insert(query);
        answer.map(Some)
    }

    fn interfaces(&self) -> Vec<Interface> {
        crate::host::networks::interfaces()
    }

    fn namespace(&self) -> &Name {
        &self.recipe.claim.spec.namespace
    }

    fn host(&self) -> &Name {
        self.recipe.host()
    }

    fn now(&self) -> Timestamp {
        self.now
    }
}
