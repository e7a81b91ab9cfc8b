//! What each kind of caller may do. Whatever is not allowed here is forbidden.

use std::sync::Arc;

use axum::http::Uri;
use orch_core::{
    Actor, Command, Name, Refusal, RefusalKind, WatchAction, WatchSpec,
    state::{Grant, Holder, TokenRole},
};

/// Who may call a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Callers {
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
    /// Hosts' own credentials.
    Hosts,
}

#[derive(Clone, Debug)]
pub(super) enum Identity {
    /// Whoever may write to the socket.
    Owner(Actor),
    Bearer(Holder),
}

impl Identity {
    pub(super) fn actor(&self) -> Actor {
        match self {
            Identity::Owner(actor) => actor.clone(),
            Identity::Bearer(Holder::Token(token)) => Actor::token(&token.name),
            Identity::Bearer(Holder::Host(host)) => Actor::host(host),
        }
    }

    /// None for a host.
    fn grant(&self) -> Option<&Grant> {
        const ALL: &Grant = &Grant { role: TokenRole::Admin, namespace: None, privileged: false };
        match self {
            Identity::Owner(_) => Some(ALL),
            Identity::Bearer(Holder::Token(token)) => Some(&token.grant),
            Identity::Bearer(Holder::Host(_)) => None,
        }
    }

    pub(super) fn is_among(&self, callers: Callers) -> bool {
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
            Callers::Hosts => false,
        }
    }

    /// Whether the caller's own tasks could run as root.
    pub(super) fn may_run_privileged(&self) -> bool {
        self.grant().is_some_and(|grant| grant.role == TokenRole::Admin || grant.privileged)
    }

    pub(super) fn may_not(&self, what: &str) -> Refusal {
        let who = match self.grant() {
            Some(Grant { role, namespace: Some(namespace), .. }) => {
                format!("a token of the role {role} in the namespace {namespace}")
            }
            Some(Grant { role, .. }) => format!("a token of the role {role}"),
            None => "a host's credential".into(),
        };
        Refusal::new(RefusalKind::Forbidden, format!("{who} may not {what}"))
    }

    fn namespace(&self) -> Option<&Name> {
        self.grant()?.namespace.as_ref()
    }

    fn check_namespace(&self, wanted: &str) -> Result<(), Refusal> {
        match self.namespace() {
            Some(own) if **own != *wanted => {
                Err(self.may_not(&format!("reach the namespace {wanted}")))
            }
            _ => Ok(()),
        }
    }

    /// Refuses a query that names another namespace, and gives the token's own to one that names none.
    pub(super) fn hold_to_namespace(&self, uri: &mut Uri) -> Result<(), Refusal> {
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
    pub(super) fn permit(&self, mut command: Command) -> Result<Command, Refusal> {
        match (self.grant().map(|grant| (grant.role, grant.privileged)), &mut command) {
            (Some((TokenRole::Admin, _)), _) => {}
            (Some((TokenRole::Agent, _)), Command::AdmitHost { .. }) => {}
            (Some((TokenRole::Deploy, privileged)), Command::SubmitJob { spec, .. }) => {
                self.check_namespace(&spec.namespace)?;
                Arc::make_mut(spec).unprivileged |= !privileged;
            }
            (
                Some((TokenRole::Deploy, _)),
                Command::StopJob { job, .. } | Command::PurgeRetiredJob { job },
            ) => self.check_namespace(&job.namespace)?,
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
