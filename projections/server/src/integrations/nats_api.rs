//! Answers commands that come over NATS. Each becomes a request to the HTTP API's own router, so
//! tokens, rights and idempotency cannot differ.

use std::{sync::Arc, time::Duration};

use async_nats::{Client, HeaderMap, Message};
use axum::{
    Router,
    body::{Body, to_bytes},
    http::{Method, Request, StatusCode},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use orch_core::{Refusal, RefusalKind, format_bytes};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use tokio::{sync::Semaphore, task::JoinSet, time::timeout};

use crate::{
    http::{
        self,
        extract::{Answer, ApiError, invalid},
    },
    runtime::{node::Node, refusals::unavailable},
};

const SUBJECTS: [&str; 2] = ["orch.commands.>", "orch.queries.>"];
/// One of a cluster's servers gets each request.
const QUEUE_GROUP: &str = "orch";
const QUERY_HEADER: &str = "orch-query";
const STATUS_HEADER: &str = "Orch-Status";
const MAX_REQUESTS_AT_ONCE: usize = 256;
const PATIENCE: Duration = Duration::from_secs(60);
const ROOM_FOR_HEADERS: usize = 256;
const IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// Runs until it is dropped, or its connection is closed for good.
pub(crate) async fn serve(node: Arc<Node>, client: Client) {
    let mut subscriptions = Vec::new();
    for subject in SUBJECTS {
        match client.queue_subscribe(subject, QUEUE_GROUP.into()).await {
            Ok(subscription) => subscriptions.push(subscription),
            Err(error) => return tracing::warn!("cannot take commands over NATS: {error}"),
        }
    }
    let (mut messages, routes) = (stream::select_all(subscriptions), http::routes(node));
    let (turns, mut answering) = (Arc::new(Semaphore::new(MAX_REQUESTS_AT_ONCE)), JoinSet::new());
    while let Some(message) = messages.next().await {
        while answering.try_join_next().is_some() {}
        if message.reply.as_deref().is_some_and(|subject| !is_inbox(subject)) {
            continue;
        }
        let Ok(turn) = turns.clone().try_acquire_owned() else {
            let busy = ApiError(unavailable("too many requests over NATS wait; try again"));
            reply(&client, &message, busy.into_response()).await;
            continue;
        };
        let (client, routes) = (client.clone(), routes.clone());
        answering.spawn(async move {
            let response = answer(routes, &message).await.into_response();
            reply(&client, &message, response).await;
            drop(turn);
        });
    }
}

/// NATS does not check a reply subject against the sender's permissions, so any other would let it
/// publish with the server's. `_R_` is what NATS makes of an inbox in another account.
fn is_inbox(subject: &str) -> bool {
    subject.starts_with("_INBOX") || subject.starts_with("_R_.")
}

async fn answer(routes: Router, message: &Message) -> Answer<Response> {
    let (method, mut target) = route_of(&message.subject)?;
    let mut request = Request::builder().method(method);
    for (name, values) in message.headers.iter().flat_map(HeaderMap::iter) {
        let name = name.to_string();
        for value in values.iter().map(|value| value.as_str()) {
            match name.eq_ignore_ascii_case(QUERY_HEADER) {
                true => target = format!("{target}?{value}"),
                false => request = request.header(name.as_str(), value),
            }
        }
    }
    let request = request.uri(target).body(Body::from(message.payload.clone()));
    let request = request.map_err(|error| invalid(format!("bad header: {error}")))?;
    let routes = TowerToHyperService::new(routes);
    let late = |_| unavailable("there is no answer yet; try again with the same idempotency key");
    let response = routes.call(request);
    let Ok(response) = timeout(PATIENCE, response).await.map_err(late)?;
    Ok(response)
}

/// Others may be able to read an inbox, so only those reads are answered that tell no more than
/// the events do.
fn route_of(subject: &str) -> Result<(Method, String), Refusal> {
    let tokens = Vec::from_iter(subject.split('.').skip(1));
    let method = match tokens[..] {
        ["commands", ..] => Method::POST,
        ["queries", "snapshot"] | ["queries", "jobs", _, "definition"] => Method::GET,
        _ => {
            let known = "orch.queries.snapshot and orch.queries.jobs.NAME.definition";
            return Err(Refusal::new(RefusalKind::NotFound, format!("the queries are {known}")));
        }
    };
    let segments = tokens[1..].iter().map(|token| {
        format!("/{}", percent_encode(&Vec::from_iter(percent_decode_str(token)), IN_PATHS))
    });
    Ok((method, format!("/v1{}", String::from_iter(segments))))
}

async fn reply(client: &Client, message: &Message, response: Response) {
    let Some(inbox) = message.reply.clone() else { return };
    let (status, body) =
        whole(response, client.max_payload().saturating_sub(ROOM_FOR_HEADERS)).await;
    let mut headers = HeaderMap::new();
    headers.insert(STATUS_HEADER, status.as_str());
    let _the_sender_tries_again = client.publish_with_headers(inbox, headers, body).await;
}

async fn whole(response: Response, max_bytes: usize) -> (StatusCode, Bytes) {
    let status = response.status();
    if let Ok(Ok(body)) = timeout(PATIENCE, to_bytes(response.into_body(), max_bytes)).await {
        return (status, body);
    }
    let most = format_bytes(max_bytes as u64);
    let refusal = invalid(format!("NATS carries an answer of up to {most}; ask over HTTP"));
    let (head, body) = refusal.into_response().into_parts();
    (head.status, to_bytes(body, usize::MAX).await.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_in_a_subject_stays_one_segment_of_the_path() {
        for (subject, path) in [
            ("orch.commands.jobs", "/v1/jobs"),
            ("orch.commands.named-volumes.a%2Eb.delete", "/v1/named-volumes/a%2Eb/delete"),
            ("orch.commands.jobs.a/b?c#ü.stop", "/v1/jobs/a%2Fb%3Fc%23%C3%BC/stop"),
        ] {
            assert_eq!(route_of(subject), Ok((Method::POST, path.into())));
        }
        assert!(route_of("orch.queries.store.secrets").is_err());
    }
}
