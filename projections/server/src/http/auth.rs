//! Stands before every handler: finds out who calls, checks that they may, and ends what they have
//! open once their token no longer holds.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
};

use axum::{
    body::{Body, HttpBody},
    extract::{Request, State},
    http::{HeaderMap, Method, header},
    middleware::Next,
    response::Response,
};
use futures_util::{StreamExt, stream};
use orch_client::Token;
use orch_core::{Hash, Refusal, RefusalKind, state::Holder};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{
    Origin,
    access::{Callers, Identity, Needs, Scope},
    extract::{Answer, Named},
    pools, premise,
};
use crate::runtime::{clock, node::Node, refusals::unavailable, witnesses};

/// How `{"` is encoded.
const JWT_START: &str = "eyJ";
/// Longer than any blocking query. Then the task has to show its identity again.
const TASKS_REQUEST_LASTS: std::time::Duration = std::time::Duration::from_secs(900);

pub(crate) struct Gate {
    node: Arc<Node>,
    /// For each secret that has been shown here and is not revoked.
    in_use: Mutex<HashMap<Hash, CancellationToken>>,
}

/// Whether this server had caught up with its leader when the request came.
#[derive(Clone, Copy)]
pub(crate) struct IsCurrent(pub bool);

pub(crate) fn out_of_touch() -> Refusal {
    unavailable("this server cannot reach a leader just now")
}

/// How long a caller's rights last.
#[derive(Clone, Default)]
pub(crate) struct Validity {
    revoked: CancellationToken,
    expires: Option<Instant>,
}

impl Validity {
    pub(crate) async fn ended(self) -> Refusal {
        let expiry = async {
            match self.expires {
                Some(expires) => sleep_until(expires).await,
                None => std::future::pending().await,
            }
        };
        match self.revoked.run_until_cancelled(expiry).await {
            Some(()) => unauthenticated("the token has expired"),
            None => unauthenticated("the token or credential has been revoked"),
        }
    }
}

impl Gate {
    pub(crate) fn new(node: Arc<Node>) -> Arc<Gate> {
        let commits = node.commits();
        let gate = Arc::new(Gate { node, in_use: Mutex::default() });
        tokio::spawn(end_what_is_revoked(Arc::downgrade(&gate), commits));
        gate
    }

    fn in_use(&self) -> MutexGuard<'_, HashMap<Hash, CancellationToken>> {
        self.in_use.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn identify(&self, request: &mut Request) -> Result<(Identity, Validity), Refusal> {
        if let Some(jwt) = presented(request.headers())?.filter(|it| it.starts_with(JWT_START)) {
            let jwt = jwt.to_owned();
            return self.identify_task(&jwt, request).await;
        }
        let secret_hash = bearer(request.headers())?.map(|token| token.secret_hash());
        let owner = match request.extensions().get() {
            _ if secret_hash.is_some() => None,
            // Once the socket is forwarded to a port, any web site can make a browser send to it.
            Some(Origin::Socket(_)) if request.headers().contains_key(header::ORIGIN) => {
                return Err(unauthenticated("a web page needs a token, or `orch ui`"));
            }
            Some(Origin::Socket(actor)) => Some(Identity::Owner(actor.clone())),
            _ => return Err(unauthenticated("give a token, as `Authorization: Bearer TOKEN`")),
        };
        let look_up = || match &owner {
            Some(owner) => Some(Ok((owner.clone(), Validity::default()))),
            None => self.look_up(secret_hash?),
        };
        if request.method() == Method::POST
            && let Some(known) = look_up()
        {
            return known;
        }
        // What was written through another server is seen here, a new token included.
        let is_current = self.node.catch_up_for_read().await;
        request.extensions_mut().insert(IsCurrent(is_current));
        if let Some(known) = look_up() {
            return known;
        }
        let receipt =
            request.uri().query().and_then(|it| it.strip_prefix("receipt=")?.parse().ok());
        if let Some(receipt) = receipt {
            witnesses::hear_stranger(&self.node, receipt, is_current).await;
        }
        let unknown = "the token has been revoked, or was not made by this cluster";
        let is_sure = is_current && *self.node.has_caught_up.borrow();
        Err(if is_sure { unauthenticated(unknown) } else { out_of_touch() })
    }

    async fn identify_task(
        &self,
        jwt: &str,
        request: &mut Request,
    ) -> Result<(Identity, Validity), Refusal> {
        let is_current = self.node.catch_up_for_read().await;
        request.extensions_mut().insert(IsCurrent(is_current));
        let state = &self.node.committed().state;
        let token =
            self.node.signer.as_token(state, jwt, clock::now_in(state)).ok_or_else(|| {
                match is_current {
                    true => {
                        unauthenticated("the JWT is not a running task's identity for this API")
                    }
                    false => out_of_touch(),
                }
            })?;
        let validity =
            Validity { expires: Some(Instant::now() + TASKS_REQUEST_LASTS), ..Validity::default() };
        Ok((Identity::Bearer(Holder::Token(token.into())), validity))
    }

    fn look_up(&self, secret_hash: Hash) -> Option<Result<(Identity, Validity), Refusal>> {
        if !*self.node.has_caught_up.borrow() {
            return None;
        }
        // The state is read under the lock, so a revocation comes before this or finds its entry.
        let mut in_use = self.in_use();
        let state = &self.node.committed().state;
        let holder = state.access().holder(&secret_hash)?.clone();
        let mut expires = None;
        if let Holder::Token(token) = &holder
            && let Some(end) = token.expires
        {
            let now = clock::now_in(state);
            if token.has_expired(now) {
                let message = format!("the token {} expired at {end}", token.name);
                return Some(Err(unauthenticated(message)));
            }
            expires = Some(Instant::now() + end.since(now).into());
        }
        let revoked = in_use.entry(secret_hash).or_default().clone();
        Some(Ok((Identity::Bearer(holder), Validity { revoked, expires })))
    }
}

async fn end_what_is_revoked(
    gate: Weak<Gate>,
    mut commits: tokio::sync::watch::Receiver<Arc<orch_record::Fold>>,
) {
    let mut seen = 0;
    while commits.wait_for(|fold| fold.state.access().revocations() != seen).await.is_ok() {
        let Some(gate) = gate.upgrade() else { return };
        let mut in_use = gate.in_use();
        let state = &gate.node.committed().state;
        seen = state.access().revocations();
        for (_, revoked) in in_use.extract_if(|hash, _| state.access().holder(hash).is_none()) {
            revoked.cancel();
        }
    }
}

fn bearer(headers: &HeaderMap) -> Result<Option<Token>, Refusal> {
    let parse = |token: &str| token.parse().map_err(|error| unauthenticated(format!("{error}")));
    presented(headers)?.map(parse).transpose()
}

fn presented(headers: &HeaderMap) -> Result<Option<&str>, Refusal> {
    let Some(value) = headers.get(header::AUTHORIZATION) else {
        // Where Nomad's clients put it.
        return Ok(headers.get("x-nomad-token").map(|token| token.to_str().unwrap_or_default()));
    };
    match value.to_str().ok().and_then(|value| value.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(Some(token)),
        _ => Err(unauthenticated("write the header as `Authorization: Bearer TOKEN`")),
    }
}

fn unauthenticated(message: impl Into<String>) -> Refusal {
    Refusal::new(RefusalKind::Unauthenticated, message)
}

/// Before any route is looked for, so that a stranger learns nothing.
pub(crate) async fn authenticate(
    State(gate): State<Arc<Gate>>,
    mut request: Request,
    next: Next,
) -> Answer<Response> {
    let (identity, validity) = gate.identify(&mut request).await?;
    if request.method() == Method::POST {
        let premise = premise::read(request.headers())?;
        premise::check(&gate.node, &identity, premise).await?;
        request.extensions_mut().insert(premise);
    }
    let is_owner = matches!(identity, Identity::Owner(_));
    request.extensions_mut().insert(identity);
    request.extensions_mut().insert(validity.clone());
    // A command that was let in is answered, even if it revokes its own token.
    if is_owner || !request.method().is_safe() {
        return Ok(next.run(request).await);
    }
    let response = tokio::select! {
        response = next.run(request) => response,
        refusal = validity.clone().ended() => return Err(refusal.into()),
    };
    Ok(response.map(|body| cut_off(body, validity)))
}

/// The stream ends with an error, so that it cannot pass for complete.
fn cut_off(body: Body, validity: Validity) -> Body {
    if body.size_hint().exact().is_some() {
        return body;
    }
    let open = (body.into_data_stream(), Box::pin(validity.ended()));
    Body::from_stream(stream::unfold(Some(open), async |open| {
        let (mut chunks, mut ended) = open?;
        tokio::select! {
            biased;
            refusal = &mut ended => Some((Err(io::Error::other(refusal)), None)),
            chunk = chunks.next() => Some((chunk?.map_err(io::Error::other), Some((chunks, ended)))),
        }
    }))
}

pub(crate) async fn authorize(
    State((callers, needs)): State<(Callers, Needs)>,
    identity: Identity,
    named: Answer<Named>,
    mut request: Request,
    next: Next,
) -> Answer<Response> {
    if !identity.is_among(callers) {
        let route = format!("call {} {}", request.method(), request.uri().path());
        return Err(identity.may_not(&route).into());
    }
    let named = if needs.scope == Scope::NamedJob { Some(named?.0) } else { None };
    identity.check_needs(needs, named.as_ref())?;
    if matches!(callers, Callers::NamespaceReaders | Callers::Deployers) {
        identity.hold_to_namespace(request.uri_mut())?;
    }
    Ok(pools::on_behalf_of(identity.namespace().cloned(), next.run(request)).await)
}
