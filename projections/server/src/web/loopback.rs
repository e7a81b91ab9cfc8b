//! Shows the page on a loopback port, and asks for it with a client's rights: to read, and for
//! changes only if those were allowed.
//!
//! Every local user can connect to such a port, and every web site can make a browser do so. So
//! data takes a key, which a page gets for the secret in a link, and each link works once. The key
//! travels in a header, since a cookie would go to the machine's other ports too. Checking `Host`
//! stops a site that has pointed its own name at loopback, and checking `Origin` stops the others.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, Uri, header},
    middleware::{Next, from_fn, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use futures_util::stream;
use orch_api::{Accepted, ENDED_HEADER, JobQuery, OFFSET_HEADER, SEQ_HEADER};
use orch_client::{Client, ClientError};
use orch_core::{Hash, Refusal, RefusalKind};
use tokio::{net::TcpListener, sync::watch, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    http::{
        Origin,
        extract::{Answer, ApiError, Params},
        no_route,
        places::Places,
        serve_connection,
    },
    runtime::refusals::unavailable,
    security::random,
};

const MAX_CONNECTIONS: usize = 256;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
/// All that the page reads. Nothing else is passed on, whatever the client's rights.
const READS: [&str; 18] = [
    "/v1/status",
    "/v1/overview",
    "/v1/overview/jobs",
    "/v1/overview/services",
    "/v1/hosts",
    "/v1/hosts/{name}",
    "/v1/hosts/{name}/drain",
    "/v1/why",
    "/v1/events",
    "/v1/queues",
    "/v1/sql",
    "/v1/jobs/{name}",
    "/v1/jobs/{name}/why",
    "/v1/jobs/{name}/history",
    "/v1/jobs/{name}/definition",
    "/v1/jobs/{name}/attempts",
    "/v1/jobs/{name}/output",
    "/v1/jobs/{name}/output/start",
];
/// All that it can change. None of them brings new code to run, or deletes anything.
const CHANGES: [&str; 5] = [
    "/v1/jobs/{name}/stop",
    "/v1/jobs/{name}/order",
    "/v1/hosts/{name}/cordon",
    "/v1/hosts/{name}/uncordon",
    "/v1/hosts/{name}/drain",
];
/// Tells the page that it may change nothing, whatever the server says of the client's rights.
const READ_ONLY_HEADER: &str = "orch-read-only";
const PASSED_HEADERS: [&str; 4] = ["content-type", SEQ_HEADER, OFFSET_HEADER, ENDED_HEADER];

/// What `orch ui` runs.
pub struct LoopbackPage {
    listener: TcpListener,
    door: Arc<Door>,
}

struct Door {
    client: Client,
    address: SocketAddr,
    /// Of the one link that works.
    secret: watch::Sender<String>,
    key: String,
    allows_changes: bool,
}

impl LoopbackPage {
    /// With port 0, the system chooses one.
    pub async fn bind(client: Client, port: u16, allows_changes: bool) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        let (address, secret) = (listener.local_addr()?, watch::Sender::new(new_secret()));
        let door = Arc::new(Door { client, address, secret, key: new_secret(), allows_changes });
        Ok(LoopbackPage { listener, door })
    }

    /// Serves until `close`. `show` is given the first link, and the next whenever one is used.
    pub async fn serve<E>(
        self,
        close: CancellationToken,
        mut show: impl FnMut(&str) -> Result<(), E>,
    ) -> Result<(), E> {
        let (routes, places) = (routes(&self.door), Places::new(MAX_CONNECTIONS, MAX_CONNECTIONS));
        let mut secrets = self.door.secret.subscribe();
        secrets.mark_changed();
        loop {
            tokio::select! {
                () = close.cancelled() => return Ok(()),
                _ = secrets.changed() => {
                    // A browser sends what follows the `#` to no server.
                    let secret = secrets.borrow_and_update().clone();
                    show(&format!("http://{}/#secret={secret}", self.door.address))?;
                }
                accepted = self.listener.accept() => match accepted {
                    Ok((stream, peer)) => {
                        let Ok(place) = places.take(peer.ip()) else { continue };
                        let _already_closed = stream.set_nodelay(true);
                        let origin = Origin::Network { _place: Arc::new(place) };
                        serve_connection(stream, routes.clone(), origin, close.clone());
                    }
                    Err(error) => {
                        tracing::warn!("cannot accept a connection: {error}");
                        sleep(ACCEPT_RETRY_DELAY).await;
                    }
                },
            }
        }
    }
}

fn routes(door: &Arc<Door>) -> Router {
    let reads = READS.iter().fold(Router::new(), |router, path| router.route(path, get(read)));
    CHANGES
        .iter()
        .fold(reads, |router, path| router.route(path, post(change)))
        .route("/ui/session", post(redeem))
        .fallback(no_route)
        .method_not_allowed_fallback(no_route)
        .layer(from_fn(super::serve))
        .layer(from_fn_with_state(door.clone(), guard))
        .with_state(door.clone())
}

async fn guard(State(door): State<Arc<Door>>, request: Request, next: Next) -> Response {
    let mut response = if is_own(request.headers(), door.address.port()) {
        next.run(request).await
    } else {
        let message = format!("only the page at http://{} may ask here", door.address);
        ApiError(Refusal::new(RefusalKind::Forbidden, message)).into_response()
    };
    let is_refused = response.status().is_client_error();
    let headers = response.headers_mut();
    // The page would ask for a token, and none is taken here.
    headers.remove(header::WWW_AUTHENTICATE);
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    if is_refused {
        headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

fn is_own(headers: &HeaderMap, port: u16) -> bool {
    let Some(host) = headers.get(header::HOST).and_then(|host| host.to_str().ok()) else {
        return false;
    };
    let (name, named_port) = host.split_once(':').unwrap_or((host, "80"));
    matches!(name, "127.0.0.1" | "localhost")
        && named_port.parse() == Ok(port)
        && headers.get(header::ORIGIN).is_none_or(|origin| *origin == format!("http://{host}"))
}

/// Hashes are compared in constant time.
fn shows(headers: &HeaderMap, secret: &str) -> bool {
    let expected = blake3::hash(format!("Bearer {secret}").as_bytes());
    headers
        .get(header::AUTHORIZATION)
        .is_some_and(|shown| blake3::hash(shown.as_bytes()) == expected)
}

async fn redeem(State(door): State<Arc<Door>>, headers: HeaderMap) -> Answer<String> {
    let is_redeemed = door.secret.send_if_modified(|secret| {
        let is_right = shows(&headers, secret);
        if is_right {
            *secret = new_secret();
        }
        is_right
    });
    if !is_redeemed {
        return Err(unauthenticated("this link has been used, or is from another `orch ui`"));
    }
    Ok(door.key.clone())
}

/// The path and query of a request that shows the key.
fn admit<'a>(door: &Door, uri: &'a Uri, headers: &HeaderMap) -> Answer<&'a str> {
    if !shows(headers, &door.key) {
        return Err(unauthenticated("this browser has not been let in"));
    }
    Ok(uri.path_and_query().map_or("/", |target| target.as_str()))
}

async fn change(
    State(door): State<Arc<Door>>,
    uri: Uri,
    headers: HeaderMap,
    query: Answer<Params<JobQuery>>,
    body: Bytes,
) -> Answer<Json<Accepted>> {
    let target = admit(&door, &uri, &headers)?;
    if !door.allows_changes {
        let message = "this page only reads; `orch ui --allow-changes` opens one that may do more";
        return Err(Refusal::new(RefusalKind::Forbidden, message).into());
    }
    // A namespace is all that it may name, so a stop cannot purge.
    query?;
    Ok(Json(door.client.post_raw(target, body).await.map_err(refusal)?))
}

async fn read(State(door): State<Arc<Door>>, uri: Uri, headers: HeaderMap) -> Answer<Response> {
    let reply = door.client.read_raw(admit(&door, &uri, &headers)?).await.map_err(refusal)?;
    let mut passed = HeaderMap::new();
    if !door.allows_changes {
        passed.insert(READ_ONLY_HEADER, HeaderValue::from_static("true"));
    }
    for name in PASSED_HEADERS {
        if let Some(value) = reply.headers.get(name) {
            passed.insert(name, value.clone());
        }
    }
    let chunks = stream::try_unfold(reply, |mut reply| async move {
        Ok::<_, ClientError>(reply.chunk().await?.map(|chunk| (chunk, reply)))
    });
    Ok((passed, Body::from_stream(chunks)).into_response())
}

fn refusal(error: ClientError) -> Refusal {
    match error {
        ClientError::Refused(refusal) => refusal,
        failure => unavailable(failure.to_string()),
    }
}

fn unauthenticated(message: &str) -> ApiError {
    Refusal::new(RefusalKind::Unauthenticated, message).into()
}

fn new_secret() -> String {
    Hash(random::bytes()).to_string()
}
