//! A task's output, and the frames in which Nomad sends that and files.

use std::{io, sync::Arc, time::Duration};

use axum::{
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use orch_core::{
    Blob, Millis, Name, Refusal,
    protocol::{
        query::{FileQuestion, OutputStart, Question, Reply},
        session::{OutputChunk, OutputRead, OutputStream},
    },
};
use serde_json::json;
use tokio::time::sleep;

use super::{allocations::Target, call::Call};
use crate::{
    http::extract::{Answer, invalid},
    runtime::{node::Node, refusals::unavailable},
};

/// How long a follower goes without a frame.
const HEARTBEAT_EVERY: Millis = Millis::seconds(5);
const LOOK_AT_FILE_EVERY: Duration = Duration::from_millis(250);

/// Bytes that a host has.
#[derive(Clone)]
pub(super) enum Content {
    Output(OutputStart),
    File(FileQuestion),
}

pub(super) struct Reader {
    pub node: Arc<Node>,
    pub host: Name,
    pub content: Content,
    pub offset: u64,
    /// None for all that there is, or will be.
    pub limit: Option<u64>,
    pub follows: bool,
}

impl Content {
    pub(super) fn output(target: &Target, task: &str, stream: OutputStream) -> Answer<Self> {
        let (attempt, task) = (target.own.attempt, target.task(task)?);
        Ok(Content::Output(OutputStart { attempt, task, stream, tail: Some(0), since: None }))
    }

    pub(super) async fn size(&self, node: &Node, host: &Name) -> Result<u64, Refusal> {
        let question = match self.clone() {
            Content::Output(end) => Question::OutputStart(end),
            Content::File(file) => Question::File(file),
        };
        match node.ask_host(host, question).await? {
            Reply::Offset(end) => Ok(end),
            Reply::File(info, _) => Ok(info.bytes),
            _ => Err(unfitting(host)),
        }
    }
}

pub(super) fn unfitting(host: &Name) -> Refusal {
    unavailable(format!("the reply of host {host} does not fit the question"))
}

impl Reader {
    /// From the call's `origin` and `offset`.
    pub(super) async fn of(call: &Call, host: Name, content: Content) -> Answer<Self> {
        let mut offset = call.number("offset")?.unwrap_or(0);
        match call.param("origin").unwrap_or("start") {
            "start" => {}
            "end" => offset = content.size(&call.node, &host).await?.saturating_sub(offset),
            _ => return Err(invalid("origin must be start or end")),
        }
        Ok(Reader { node: call.node.clone(), host, content, offset, limit: None, follows: false })
    }

    /// Empty if there is nothing new, and none at the end.
    async fn next(&mut self, waits: bool) -> Result<Option<Bytes>, Refusal> {
        let offset = self.offset;
        let mut chunk = match self.content.clone() {
            _ if self.limit == Some(0) => return Ok(None),
            Content::Output(OutputStart { attempt, task, stream, .. }) => {
                let wait = if waits { HEARTBEAT_EVERY } else { Millis(0) };
                let read = OutputRead { attempt, task, stream, offset, wait };
                self.node.read_output(&self.host, read).await?
            }
            Content::File(file) => {
                let question = Question::File(FileQuestion { offset: Some(offset), ..file });
                let Reply::Bytes(bytes) = self.node.ask_host(&self.host, question).await? else {
                    return Err(unfitting(&self.host));
                };
                if waits && bytes.is_empty() {
                    sleep(LOOK_AT_FILE_EVERY).await;
                }
                OutputChunk { offset, bytes, ..OutputChunk::default() }
            }
        };
        if let Some(limit) = &mut self.limit {
            chunk.bytes.truncate(usize::try_from(*limit).unwrap_or(usize::MAX));
            *limit -= chunk.bytes.len() as u64;
        }
        self.offset = chunk.offset + chunk.bytes.len() as u64;
        let is_over = chunk.bytes.is_empty() && (chunk.ended || !self.follows);
        Ok((!is_over).then_some(chunk.bytes))
    }

    /// In frames that name this file, or else plain. A later failure breaks the connection, so that
    /// the client cannot take a part for the whole.
    pub(super) async fn sent(mut self, file: Option<String>) -> Answer<Response> {
        let first = self.next(false).await?;
        let first = first.map(|bytes| Ok((self.offset, bytes)));
        let rest = stream::try_unfold(first.as_ref().map(|_| self), async |reader| {
            let Some(mut reader) = reader else { return Ok(None) };
            let bytes = reader.next(reader.follows).await.map_err(io::Error::other)?;
            io::Result::Ok(bytes.map(|bytes| ((reader.offset, bytes), Some(reader))))
        });
        let kind = if file.is_some() { "application/json" } else { "text/plain; charset=utf-8" };
        let frames = stream::iter(first).chain(rest).map(move |chunk| {
            let (offset, bytes) = chunk?;
            io::Result::Ok(match &file {
                None => bytes,
                Some(_) if bytes.is_empty() => "{}".into(),
                Some(file) => {
                    json!({"Data": Blob(bytes), "File": file, "Offset": offset}).to_string().into()
                }
            })
        });
        let headers = [(header::CONTENT_TYPE, kind), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
        Ok((headers, Body::from_stream(frames)).into_response())
    }
}

pub(super) async fn logs(call: Call) -> Answer<Response> {
    let task = call.param("task").ok_or_else(|| invalid("must provide task name"))?;
    let stream = call.param("type").and_then(|it| it.parse::<OutputStream>().ok());
    let stream = stream.ok_or_else(|| invalid("must provide log type (stdout/stderr)"))?;
    let target = Target::of(&call).await?;
    let content = Content::output(&target, task, stream)?;
    let reader = Reader::of(&call, target.own.host, content).await?;
    let file = (!call.flag("plain")?).then(|| format!("alloc/logs/{task}.{stream}.0"));
    Reader { follows: call.flag("follow")?, ..reader }.sent(file).await
}
