//! Answers what one agent watches, and answers again whenever the answer changes.
//!
//! A host hears of a secret only while it has a live attempt whose spec may read it.

use orch_projections::renewals;
use std::{collections::BTreeMap, sync::Arc, time::Duration};

use orch_core::{
    FormatVersion, Hash, Name, State,
    gotemplate::Halt,
    model::{named_volume::VolumeKey, volume::VolumeUpdate},
    protocol::{
        session::ToAgent,
        subscription::{Found, Input, Plaintext, Watch},
    },
    spec::{ReadableSecrets, credentials},
    state::{Attempt, Job, Volumes, instance_addresses, services},
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};

use crate::runtime::{clock, node::Node};

const MAX_WATCHES: usize = 65_536;
/// Instances of one service, so that an answer fits in a message.
const MAX_LISTED: usize = 2048;
/// Commits that come closer together than this are looked at together.
const LOOK_EVERY: Duration = Duration::from_millis(100);
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// What the agent was last told.
#[derive(PartialEq)]
enum Told {
    Nothing,
    /// By where it is stored or by its hash, so that no value stays in memory.
    Secret(Hash),
    Found(Found),
}

struct Watches<'a> {
    node: &'a Node,
    host: &'a Name,
    to_agent: &'a mpsc::Sender<ToAgent>,
    told: BTreeMap<Watch, Told>,
    /// As of the last update.
    volumes: Option<Volumes>,
    named_volumes: Volumes,
    untold: std::collections::BTreeSet<VolumeKey>,
    /// When the first of the identities that were told is to be replaced.
    next_token: Option<Instant>,
    /// No secret has changed since every list of them was last looked at.
    has_same_secrets: bool,
}

/// Runs until the session ends. With nothing watched, only commits about volumes cost it anything.
pub(crate) async fn serve(
    node: Arc<Node>,
    host: Name,
    mut asked: mpsc::Receiver<Watch>,
    to_agent: mpsc::Sender<ToAgent>,
) {
    let (node, host, to_agent) = (&*node, &host, &to_agent);
    let mut watches = Watches {
        node,
        host,
        to_agent,
        told: BTreeMap::new(),
        volumes: None,
        named_volumes: Volumes::default(),
        untold: Default::default(),
        next_token: None,
        has_same_secrets: false,
    };
    let mut last_look = None;
    let (mut commits, mut is_due, mut must_retry) = (node.commits(), true, false);
    let mut volume_changes = node.sessions.volume_changes();
    let mut pause = std::pin::pin!(sleep(Duration::ZERO));
    loop {
        tokio::select! {
            watch = asked.recv() => {
                let Some(watch) = watch else { return };
                (last_look, watches.has_same_secrets) = (None, false);
                must_retry |= watches.look(&node.sessions.state(), watch, Told::Nothing).await;
            }
            Ok(()) = commits.changed(), if !is_due && !watches.told.is_empty() => is_due = true,
            Ok(()) = volume_changes.changed(), if !is_due => is_due = true,
            () = sleep(RETRY_AFTER), if must_retry && !is_due => is_due = true,
            () = sleep_until(watches.next_token.unwrap_or_else(Instant::now)),
                if watches.next_token.is_some() && !is_due => is_due = true,
            () = &mut pause, if is_due => {
                watches.next_token = None;
                (is_due, must_retry) = (false, false);
                let state = node.sessions.state();
                let lists_secrets = |it: &Watch| matches!(it, Watch::Input(_, Input::SecretNames(_)));
                let this_look = watches.told.keys().any(lists_secrets).then(|| state.clone());
                let last = std::mem::replace(&mut last_look, this_look);
                watches.has_same_secrets = last.is_some_and(|it| state.has_same_secrets(&it));
                for (watch, told) in std::mem::take(&mut watches.told) {
                    must_retry |= watches.look(&state, watch, told).await;
                }
                must_retry |= watches.tell_of_named_volumes(&state).await;
                watches.tell_of_volumes(&state).await;
                pause.set(sleep(LOOK_EVERY));
            }
        }
    }
}

impl Watches<'_> {
    /// True if the answer may change without a commit.
    async fn look(&mut self, state: &State, watch: Watch, told: Told) -> bool {
        let (now, mut depends_on_time) = (clock::now_in(state), false);
        let found = match &watch {
            _ if self.told.len() >= MAX_WATCHES => {
                let why = format!("a host can watch at most {MAX_WATCHES} things");
                self.tell(watch, Found::Unavailable(why)).await;
                return false;
            }
            Watch::Claim(_) => return false,
            Watch::Input(id, input) => {
                let own = state.attempt(*id).filter(|it| it.host == *self.host && it.is_live());
                let Some(attempt) = own else { return false };
                let namespace = &attempt.job.namespace;
                match input {
                    Input::Claim => claim(state, attempt),
                    Input::Turn => {
                        let turn = renewals::turn(state, attempt, now);
                        depends_on_time = turn != attempt.status.renewal;
                        Found::Turn(turn)
                    }
                    Input::Ranks => {
                        let Some(job) = state.job(&attempt.job) else { return false };
                        let ranks = Found::Ranks(state.ranks_of(job), gang_key(self.node, job));
                        self.tell(watch, ranks).await;
                        return false;
                    }
                    Input::Peers => {
                        let Some(job) = state.job(&attempt.job) else { return false };
                        Found::Peers(instance_addresses::of_job(state, job))
                    }
                    Input::Overlay => {
                        let key =
                            self.node.key().derive_from_first("orch overlay networks, version 1");
                        Found::Overlay(state.overlay_of(attempt, &key))
                    }
                    Input::Devices(kind) => {
                        let Some(job) = state.job(&attempt.job) else { return false };
                        Found::Devices(orch_core::state::job_devices::of_job(state, job, kind))
                    }
                    Input::Service(name) => {
                        let listed = renewals::instances_for(state, attempt, name, now).into_iter();
                        depends_on_time =
                            listed.as_slice().iter().any(|it| !it.attempt.is_healthy());
                        Found::Service(
                            listed.take(MAX_LISTED).map(|it| it.described(state, false)).collect(),
                        )
                    }
                    Input::Registered(name) => {
                        let listed = services::registered(state, namespace, name).into_iter();
                        let described = listed.take(MAX_LISTED).map(|it| {
                            let is_unhealthy = !it.attempt.is_healthy();
                            it.described(state, is_unhealthy)
                        });
                        Found::Service(described.collect())
                    }
                    Input::RegisteredServices => Found::Services(services::names_where(
                        state,
                        namespace,
                        Attempt::is_staying,
                    )),
                    Input::Host(name) => {
                        let host = state.host(name).filter(|it| !it.removed);
                        Found::Hosts(
                            host.into_iter().map(|it| services::host_listing(it)).collect(),
                        )
                    }
                    Input::Hosts => Found::Hosts(
                        state.listed_hosts().map(|it| services::host_listing(it)).collect(),
                    ),
                    Input::SecretNames(_) if self.has_same_secrets => {
                        self.told.insert(watch, told);
                        return false;
                    }
                    Input::SecretNames(prefix) => {
                        let all = state.secrets_under(namespace, prefix);
                        let all: Vec<&Name> =
                            all.filter(|it| !credentials::is_extracted(it)).collect();
                        let same = Told::Secret(Hash::of(format!("{all:?}").as_bytes()));
                        if told != same {
                            let readable = readable(state, attempt);
                            let own = all
                                .into_iter()
                                .filter(|name| readable.iter().any(|it| it.allows(name)));
                            self.tell(watch.clone(), Found::Names(own.cloned().collect())).await;
                        }
                        self.told.insert(watch, same);
                        return false;
                    }
                    Input::Vault(task) | Input::Identity(task, _) => {
                        let name =
                            if let Input::Identity(_, name) = input { Some(name) } else { None };
                        match self.node.signer.draft((state, attempt), task, name, now) {
                            // Only an answer that is asked for again could differ.
                            Err(found) => {
                                self.tell(watch, found).await;
                                return false;
                            }
                            Ok(unsigned) => {
                                let replaced = unsigned
                                    .replaced
                                    .map(|at| Instant::now() + at.since(now).into());
                                self.next_token = self.next_token.into_iter().chain(replaced).min();
                                let same = Told::Secret(unsigned.hash());
                                if told != same {
                                    self.tell(watch.clone(), self.node.signer.sign(unsigned)).await;
                                }
                                self.told.insert(watch, same);
                                return false;
                            }
                        }
                    }
                    Input::Services => Found::Services(services::names(state, namespace)),
                    Input::Secret(name)
                        if told == Told::Nothing && !may_read(state, attempt, name) =>
                    {
                        let why = "the job does not name it; add it to the template's `secrets`";
                        self.tell(watch, Found::Unavailable(why.into())).await;
                        return false;
                    }
                    Input::Secret(name) => {
                        match state.secret(namespace, name).map(|it| &it.current) {
                            None => Found::Secret(None),
                            Some(secret) if told == Told::Secret(secret.stored_as) => {
                                self.told.insert(watch, told);
                                return false;
                            }
                            Some(secret) => match self.node.secrets.get(secret).await {
                                Err(refusal) => Found::Unavailable(refusal.message),
                                Ok(value) => {
                                    self.told.insert(watch.clone(), Told::Secret(secret.stored_as));
                                    self.tell(watch, Found::Secret(Some(value))).await;
                                    return false;
                                }
                            },
                        }
                    }
                }
            }
        };
        if !matches!(&told, Told::Found(same) if *same == found) {
            self.tell(watch.clone(), found.clone()).await;
        }
        let must_retry = depends_on_time || matches!(found, Found::Unavailable(_));
        // An attempt keeps its volumes to its end.
        let is_final = matches!(&found, Found::Claim { folders: Some(folders), .. }
            if folders.iter().all(|(_, folder)| folder.is_some()));
        if !is_final {
            self.told.insert(watch, Told::Found(found));
        }
        must_retry
    }

    /// True if some have to be told again, since their secrets could not be read.
    async fn tell_of_named_volumes(&mut self, state: &State) -> bool {
        let earlier = std::mem::replace(&mut self.named_volumes, state.volumes().clone());
        for duties in
            super::storage::changed_duties(self.node, self.host, (state, &earlier), &self.untold)
                .await
        {
            match duties.secrets {
                Ok(_) => self.untold.remove(&duties.key),
                Err(_) => self.untold.insert(duties.key.clone()),
            };
            self.send(ToAgent::NamedVolume(Box::new(duties))).await;
        }
        !self.untold.is_empty()
    }

    async fn tell_of_volumes(&mut self, state: &State) {
        if state.format() < FormatVersion::SECOND {
            return;
        }
        let earlier = self.volumes.replace(state.volumes().clone());
        let is_first = earlier.is_none();
        let update = state.volumes().update_for(self.host, &earlier.unwrap_or_default());
        if is_first || update != VolumeUpdate::default() {
            self.send(ToAgent::Volumes(update)).await;
        }
    }

    async fn tell(&self, watch: Watch, found: Found) {
        self.send(ToAgent::Found { watch, found }).await;
    }

    /// Answers may fill half the queue, so that they cannot cost the agent its session.
    async fn send(&self, message: ToAgent) {
        let room = self.to_agent.max_capacity() / 2;
        while self.to_agent.capacity() < room && !self.to_agent.is_closed() {
            sleep(LOOK_EVERY / 10).await;
        }
        let _ = self.to_agent.send(message).await;
    }
}

/// Every server gives the same, and another for each job.
fn gang_key(node: &Node, job: &Job) -> Plaintext {
    let key = node.key().derive("orch gang keys, version 1");
    let whose = format!("{}\n{}\n{}", job.key.namespace, job.key.name, job.id);
    Plaintext(Hash::of(&[&key[..], whose.as_bytes()].concat()).to_string().into())
}

fn claim(state: &State, attempt: &Attempt) -> Found {
    let (id, generation) = (state.volume_claim(&attempt.job).map(|it| it.id), state.generation());
    let folders = (state.format() >= FormatVersion::SECOND).then(|| state.folders_for(attempt));
    match folders.transpose() {
        Ok(folders) => Found::Claim { id, generation, folders },
        Err(Halt::Waiting(why)) => Found::Unavailable(why),
        Err(failure) => Found::Refused(failure.to_string()),
    }
}

/// By the attempt's own version, and by that of its preflight.
fn readable(state: &State, attempt: &Attempt) -> Vec<ReadableSecrets> {
    let versions = [attempt.version].into_iter().chain(attempt.preflight);
    let groups = versions
        .filter_map(|it| state.job(&attempt.job)?.version(it)?.spec.groups.get(&attempt.group));
    groups.map(|group| group.readable_secrets()).collect()
}

fn may_read(state: &State, attempt: &Attempt, secret: &Name) -> bool {
    readable(state, attempt).iter().any(|it| it.allows(secret))
}
