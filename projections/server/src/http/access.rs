//! What each kind of caller may do. Whatever is not allowed here is forbidden.

use std::sync::Arc;

use axum::http::Uri;
use orch_core::{
    Actor, Command, Fact, JobKey, Name, Refusal, RefusalKind, WatchAction, WatchSpec,
    spec::JobSpec,
    state::{Grant, Holder, TokenAction, TokenRole},
};

/// Who may call a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Callers {
    /// Any valid token or credential.
    Everyone,
    /// Admin, deploy and read tokens. The answer holds nothing of any namespace.
    Readers,
    /// The same. The handler must show only the namespace in the query, if there is one; for a
    /// token that is held to one, there always is.
    NamespaceReaders,
    /// Admin tokens, and read tokens that are held to no namespace.
    LogReaders,
    /// Admin and deploy tokens, with the query held as for [`Callers::NamespaceReaders`].
    Deployers,
    Admins,
    /// Agent and admin tokens.
    Joiners,
    /// Server and admin tokens.
    NewServers,
    /// Hosts' own credentials.
    Hosts,
}

/// What a narrowed token must have kept, to call a route.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Needs {
    /// None for a route that only shows jobs and hosts.
    pub action: Option<TokenAction>,
    pub scope: Scope,
}

/// What a route reaches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Scope {
    /// No job, so that any token may call it whose role may.
    Nothing,
    /// The job in its path.
    NamedJob,
    /// Only the token's jobs: the handler sees to that.
    OwnJobs,
    #[default]
    AllJobs,
    /// The log as it is stored, from which nothing can be hidden.
    RawLog,
}

#[derive(Clone, Debug)]
pub(crate) enum Identity {
    /// Whoever may write to the socket.
    Owner(Actor),
    Bearer(Holder),
}

impl Identity {
    pub(crate) fn actor(&self) -> Actor {
        match self {
            Identity::Owner(actor) => actor.clone(),
            Identity::Bearer(Holder::Token(token)) => Actor::token(&token.name),
            Identity::Bearer(Holder::Host(host)) => Actor::host(host),
        }
    }

    /// None for a host.
    fn grant(&self) -> Option<&Grant> {
        const ALL: &Grant = &Grant::of(TokenRole::Admin);
        match self {
            Identity::Owner(_) => Some(ALL),
            Identity::Bearer(Holder::Token(token)) => Some(&token.grant),
            Identity::Bearer(Holder::Host(_)) => None,
        }
    }

    pub(crate) fn is_among(&self, callers: Callers) -> bool {
        use TokenRole::*;
        let Some(Grant { role, namespace, .. }) = self.grant() else {
            return matches!(callers, Callers::Everyone | Callers::Hosts);
        };
        match callers {
            Callers::Everyone => true,
            Callers::Readers | Callers::NamespaceReaders => matches!(role, Admin | Deploy | Read),
            Callers::LogReaders => matches!(role, Admin | Read) && namespace.is_none(),
            Callers::Deployers => matches!(role, Admin | Deploy),
            Callers::Admins => *role == Admin,
            Callers::Joiners => matches!(role, Admin | Agent),
            Callers::NewServers => matches!(role, Admin | Server),
            Callers::Hosts => false,
        }
    }

    /// `named` is the `{name}` in the route's path.
    pub(crate) fn check_needs(&self, needs: Needs, named: Option<&Name>) -> Result<(), Refusal> {
        let Some(grant) = self.grant().filter(|_| needs.scope != Scope::Nothing) else {
            return Ok(());
        };
        let is_given = needs.action.is_some_and(|action| grant.actions.contains(&action));
        match (needs.action, needs.scope, named) {
            (Some(action), ..) if !grant.allows(action) => {
                Err(self.may_not(&format!("do this without the action {action}")))
            }
            (None, ..) if !grant.sees_jobs() => Err(self.may_not("see jobs and hosts")),
            (_, Scope::RawLog, _) if grant.is_narrowed() || !grant.sees_env() => {
                Err(self.may_not("read raw records; that takes --show-env, and no narrowing"))
            }
            (_, Scope::NamedJob, Some(job)) => self.check_job(job),
            // Secrets belong to no job, so such a token has them only if it was given them.
            (Some(TokenAction::Secrets), ..) if is_given => Ok(()),
            (_, Scope::AllJobs, _) if !grant.jobs.is_empty() => {
                Err(self.may_not("do what may reach other jobs"))
            }
            _ => Ok(()),
        }
    }

    fn check_job(&self, job: &Name) -> Result<(), Refusal> {
        match self.job_filter()(job) {
            true => Ok(()),
            false => Err(self.may_not(&format!("reach the job {job}"))),
        }
    }

    /// Says by a job's name whether the caller reaches it.
    pub(crate) fn job_filter(&self) -> impl Fn(&str) -> bool + use<> {
        let filter = self.grant().map(Grant::job_filter);
        move |job| filter.as_ref().is_some_and(|reaches| reaches(job))
    }

    /// Says whether the caller reaches a job, and the job is in the namespace that a query names.
    pub(crate) fn sight(&self, only: Option<Name>) -> impl Fn(&JobKey) -> bool + use<> {
        let reaches = self.job_filter();
        move |job| only.as_ref().is_none_or(|only| job.namespace == *only) && reaches(&job.name)
    }

    /// Says whether the caller may see an event.
    pub(crate) fn event_filter(&self) -> impl Fn(&Fact) -> bool + use<> {
        let sees = self.sight(self.namespace().cloned());
        let sees_others = self.namespace().is_none() && !self.is_held_to_jobs();
        move |fact| fact.job().map_or(sees_others, &sees)
    }

    pub(crate) fn is_held_to_jobs(&self) -> bool {
        self.grant().is_some_and(|grant| !grant.jobs.is_empty())
    }

    /// Makes a spec what the caller may see of it.
    pub(crate) fn conceal(&self, spec: &mut Arc<JobSpec>) {
        if !self.sees_env() {
            Arc::make_mut(spec).hide_values();
        }
    }

    /// The same for an event.
    pub(crate) fn conceal_in(&self, fact: &mut Fact) {
        if let Fact::JobSubmitted(submitted) = fact {
            submitted.spec.iter_mut().for_each(|spec| self.conceal(spec));
        } else if let Fact::JobItemsStored(stored) = fact {
            let sees = self.sight(self.namespace().cloned());
            stored.forget.retain(|(job, _)| sees(job));
            if !self.sees_env() {
                stored.page.values = Default::default();
            }
        }
    }

    /// A sweep's items count as part of it.
    pub(crate) fn sees_env(&self) -> bool {
        self.grant().is_some_and(Grant::sees_env)
    }

    /// Whether the caller's own tasks could run as root.
    pub(crate) fn is_admin(&self) -> bool {
        self.grant().is_some_and(|grant| grant.role == TokenRole::Admin)
    }

    /// Those of the namespaces that it reaches.
    pub(crate) fn may_read_secrets(&self) -> bool {
        self.grant().is_some_and(|grant| grant.role == TokenRole::Admin || grant.show_secrets)
    }

    pub(crate) fn may_run_privileged(&self) -> bool {
        self.grant().is_some_and(|grant| grant.role == TokenRole::Admin || grant.privileged)
    }

    pub(crate) fn may_not(&self, what: &str) -> Refusal {
        let who = self.grant().map_or("a host's credential".into(), |grant| {
            let narrowed = if grant.is_narrowed() { "narrowed " } else { "" };
            let within = grant.namespace.as_ref().map(|it| format!(" in the namespace {it}"));
            format!("a {narrowed}token of the role {}{}", grant.role, within.unwrap_or_default())
        });
        Refusal::new(RefusalKind::Forbidden, format!("{who} may not {what}"))
    }

    pub(crate) fn namespace(&self) -> Option<&Name> {
        self.grant()?.namespace.as_ref()
    }

    pub(crate) fn check_namespace(&self, wanted: &str) -> Result<(), Refusal> {
        match self.namespace() {
            Some(own) if **own != *wanted => {
                Err(self.may_not(&format!("reach the namespace {wanted}")))
            }
            _ => Ok(()),
        }
    }

    /// Refuses a query that names another namespace, and gives the token's own to one that names none.
    pub(crate) fn hold_to_namespace(&self, uri: &mut Uri) -> Result<(), Refusal> {
        let Some(own) = self.namespace() else { return Ok(()) };
        let invalid = |_| Refusal::new(RefusalKind::Invalid, "the query cannot be read");
        let mut query: Vec<(String, String)> =
            serde_urlencoded::from_str(uri.query().unwrap_or_default()).map_err(invalid)?;
        for (_, wanted) in query.extract_if(.., |(name, _)| name == "namespace") {
            self.check_namespace(&wanted)?;
        }
        query.push(("namespace".into(), own.to_string()));
        let query = serde_urlencoded::to_string(query).expect("pairs of text always encode");
        let too_long = |_| Refusal::new(RefusalKind::Invalid, "the query is too long");
        *uri = format!("{}?{query}", uri.path()).parse().map_err(too_long)?;
        Ok(())
    }

    /// A deploy token's watch sees its namespace alone, and only dispatches.
    fn confine_watch(
        &self,
        spec: &mut WatchSpec,
        namespace: &Name,
        privileged: bool,
    ) -> Result<(), Refusal> {
        self.check_namespace(spec.filter.namespace.get_or_insert_with(|| namespace.clone()))?;
        for action in spec.on_match.iter_mut().chain(&mut spec.on_expiry) {
            match action {
                WatchAction::Webhook { .. } => return Err(self.may_not("add a webhook")),
                WatchAction::Dispatch { input, .. } => input.unprivileged |= !privileged,
            }
        }
        Ok(())
    }

    /// The command as this caller may give it. It is checked apart from the route, so a new command
    /// is for admins alone until it is named here.
    pub(crate) fn permit(&self, mut command: Command) -> Result<Command, Refusal> {
        match (self.grant().map(|grant| (grant.role, grant.privileged)), &mut command) {
            (Some((TokenRole::Admin, _)), _) => {}
            (Some((TokenRole::Agent, _)), Command::AdmitHost { .. }) => {}
            (Some((TokenRole::Server, _)), Command::AdmitServer { .. }) => {}
            (Some((TokenRole::Deploy, privileged)), Command::SubmitJob { spec, .. }) => {
                self.check_namespace(&spec.namespace)?;
                self.check_job(&spec.name)?;
                if self.is_held_to_jobs() && !spec.scheduling.replaces.is_empty() {
                    return Err(self.may_not("submit a job that replaces others"));
                }
                Arc::make_mut(spec).unprivileged |= !privileged;
            }
            (
                Some((TokenRole::Deploy, _)),
                Command::StopJob { job, .. }
                | Command::PurgeRetiredJob { job }
                | Command::StoreItems { job, .. },
            ) => self.check_namespace(&job.namespace)?,
            (Some((TokenRole::Deploy, privileged)), Command::RetryRetiredJob { spec }) => {
                self.check_namespace(&spec.namespace)?;
                if !(privileged || spec.unprivileged) {
                    return Err(self.may_not(&format!("retry {}, a privileged job", spec.key())));
                }
            }
            // These reach hosts' paths, other machines, and storage that namespaces share.
            (Some((TokenRole::Deploy, false)), Command::OrderVolume { order, .. })
                if order.is_about_a_named_volume() =>
            {
                return Err(self.may_not("create, delete or detach a named volume"));
            }
            (
                Some((TokenRole::Deploy, _)),
                Command::SetSecret(orch_core::SecretSet { namespace, .. })
                | Command::DeleteSecret { namespace, .. }
                | Command::OrderVolume { namespace, .. },
            ) => self.check_namespace(namespace)?,
            (Some((TokenRole::Deploy, privileged)), Command::DispatchJob { job, input }) => {
                self.check_namespace(&job.namespace)?;
                input.unprivileged |= !privileged;
            }
            (
                Some((TokenRole::Deploy, privileged)),
                Command::OrderJob { job, unprivileged, .. },
            ) => {
                self.check_namespace(&job.namespace)?;
                *unprivileged |= !privileged;
            }
            (Some((TokenRole::Deploy, privileged)), Command::AddWatch { watch, spec }) => {
                self.check_namespace(&watch.namespace)?;
                self.confine_watch(Arc::make_mut(spec), &watch.namespace, privileged)?;
            }
            (Some((TokenRole::Deploy, _)), Command::RemoveWatch { watch, even_a_webhook }) => {
                self.check_namespace(&watch.namespace)?;
                *even_a_webhook = false;
            }
            _ => return Err(self.may_not("give this command")),
        }
        Ok(command)
    }
}
