//! Keeps one task's token and secrets current.
//!
//! A failure takes nothing away: the task keeps what it has, and the keeper tries again, less often
//! each time.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use orch_core::{
    Millis, Timestamp,
    gotemplate::VaultQuery,
    protocol::subscription::{TaskOf, VaultLogin},
};
use tokio::{sync::watch, time::sleep};

use super::{
    Answer, Session, Token,
    client::{Client, Failure},
    lease::{Lease, is_leased},
};
use crate::{
    host::fingerprint::{date, now, random},
    prepare::known::Known,
};

const FIRST_RETRY: Millis = Millis(250);
const LAST_RETRY: Millis = Millis::seconds(30);
/// A sleep does not count the time for which its host is suspended, and a lease does.
const LONGEST_SLEEP: Millis = Millis::seconds(60);

pub(super) struct Keeper {
    task: TaskOf,
    may_expire: bool,
    known: watch::Sender<Arc<Known>>,
    session: Session,
    /// For what has failed: when it is tried again, and the wait before that.
    retries: BTreeMap<Option<VaultQuery>, (Timestamp, Millis)>,
    client: Option<Client>,
}

impl Keeper {
    pub(super) fn new(
        task: TaskOf,
        may_expire: bool,
        known: watch::Sender<Arc<Known>>,
        session: Session,
    ) -> Self {
        Keeper { task, may_expire, known, session, retries: BTreeMap::new(), client: None }
    }

    /// Runs until it is dropped.
    pub(super) async fn run(mut self, mut asked: watch::Receiver<BTreeSet<VaultQuery>>) {
        let (mut changes, mut last_login) = (self.known.subscribe(), None);
        loop {
            let login = changes.borrow_and_update().login_of(&self.task).cloned();
            let wanted = asked.borrow_and_update().clone();
            let is_wanted =
                |query: &Option<VaultQuery>| query.as_ref().is_none_or(|it| wanted.contains(it));
            self.session.answers.retain(|query, _| wanted.contains(query));
            self.session.problems.retain(|query, _| is_wanted(query));
            self.retries.retain(|query, _| is_wanted(query));
            let mut wait = LONGEST_SLEEP;
            if let Some(login) = &login {
                if last_login.replace(login.clone()).as_ref() != Some(login) {
                    self.retries.remove(&None);
                }
                self.tend(login, &wanted).await;
                let reads = wanted.iter().filter(|_| self.session.token.is_some()).map(Some);
                let next = reads.chain([None]).map(|query| self.due(query)).min();
                wait = next.map_or(wait, |next| wait.min(next.since(now())));
            }
            // A new token and the secrets that come with it are one change to the task.
            self.known.send_if_modified(|known| {
                let is_new = known.sessions.get(&self.task) != Some(&self.session);
                if is_new {
                    Arc::make_mut(known).sessions.insert(self.task.clone(), self.session.clone());
                }
                is_new
            });
            tokio::select! {
                Ok(()) = changes.changed() => {}
                Ok(()) = asked.changed() => {}
                () = sleep(wait.into()) => {}
            }
        }
    }

    /// Of the token, without a query.
    fn due(&self, query: Option<&VaultQuery>) -> Timestamp {
        let lease = match query {
            None => self.session.token.as_ref().map(|token| token.lease),
            Some(query) => self.session.answers.get(query).map(|answer| answer.lease),
        };
        let retry = self.retries.get(&query.cloned()).map(|(at, _)| *at);
        retry.or(lease.map(|lease| lease.due)).unwrap_or_default()
    }

    async fn tend(&mut self, login: &VaultLogin, wanted: &BTreeSet<VaultQuery>) {
        let kept = self.client.take().filter(|client| client.server == login.server);
        let mut client = match kept.map_or_else(|| Client::new(&login.server), Ok) {
            Ok(client) => client,
            Err(failure) => {
                let all = wanted.iter().map(Some).chain([None]);
                return all.for_each(|query| self.note(query, Some(&failure)));
            }
        };
        if self.due(None) <= now() {
            let failure = self.tend_token(&client, login).await.err();
            self.note(None, failure.as_ref());
        }
        for query in wanted {
            let Some(token) = self.session.token.as_ref().map(|it| it.value.clone()) else { break };
            if self.due(Some(query)) > now() {
                continue;
            }
            let failure = self.tend_answer(&mut client, &token, query).await.err();
            self.note(Some(query), failure.as_ref());
            match (failure, &mut self.session.token) {
                // The token must not wait behind many calls that time out.
                (Some(Failure::Unavailable(_)), _) => break,
                // It may have been revoked, which a renewal will tell.
                (Some(Failure::Refused(_)), Some(token))
                    if token.lease.is_renewable && !self.may_expire =>
                {
                    token.lease.due = now();
                }
                _ => {}
            }
        }
        self.client = Some(client);
    }

    fn note(&mut self, query: Option<&VaultQuery>, failure: Option<&Failure>) {
        let query = query.cloned();
        let last = self.retries.remove(&query);
        self.session.problems.remove(&query);
        if let Some(failure) = failure {
            let wait = last.map_or(FIRST_RETRY, |(_, wait)| Millis(2 * wait.0).min(LAST_RETRY));
            self.retries.insert(query.clone(), (now() + wait, wait));
            self.session.problems.insert(query, failure.to_string());
        }
    }

    async fn tend_token(&mut self, client: &Client, login: &VaultLogin) -> Result<(), Failure> {
        if let Some(Token { server, value, lease }) = &mut self.session.token {
            if lease.is_renewable {
                let asked = now();
                match client.renew_token(value, lease.seconds).await {
                    Ok(granted) => {
                        server.clone_from(&client.server);
                        lease.renewed(granted, asked);
                    }
                    Err(failure @ Failure::Unavailable(_)) => return Err(failure),
                    Err(_) => lease.give_up(asked),
                }
            }
            if lease.is_renewable || lease.due > now() {
                return Ok(());
            }
        }
        let asked = now();
        let auth = client.log_in(&String::from_utf8_lossy(&login.jwt.0)).await?;
        let value = auth["client_token"].as_str().filter(|token| !token.is_empty());
        let value = value.ok_or(Failure::Refused("Vault's answer has no token".into()))?.into();
        let lease = Lease::of_token(&auth, self.may_expire, asked, random());
        // The task needs the old one until it has been told, so that is left to expire.
        self.session.token = Some(Token { server: client.server.clone(), value, lease });
        let leased = self.session.answers.values_mut().filter(|answer| is_leased(&answer.body));
        leased.for_each(|answer| answer.lease.give_up(asked));
        self.retries.clear();
        Ok(())
    }

    async fn tend_answer(
        &mut self,
        client: &mut Client,
        token: &str,
        query: &VaultQuery,
    ) -> Result<(), Failure> {
        if let Some(Answer { body, lease }) = self.session.answers.get_mut(query) {
            if lease.is_renewable {
                let asked = now();
                match client.renew(token, body, lease.seconds).await {
                    Ok(granted) => lease.renewed(granted, asked),
                    // An engine that cannot renew fails as if it were down.
                    Err(failure @ Failure::Unavailable(_)) if lease.has_time(now()) => {
                        return Err(failure);
                    }
                    Err(_) => lease.give_up(asked),
                }
            }
            if lease.is_renewable || lease.due > now() {
                return Ok(());
            }
        }
        let asked = now();
        let body = client.ask(token, query).await?;
        let lease = Lease::of_secret(&body, asked, date(), random());
        self.session.answers.insert(query.clone(), Answer { body: Arc::new(body), lease });
        Ok(())
    }
}
