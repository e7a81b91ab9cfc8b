//! Reaching into one task.

use std::{io, time::Duration};

use http::{Method, Response, header};
use http_body_util::Full;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use orch_core::{
    Name,
    ask::{Exec, ExecOutput},
};
use tokio::{
    io::{ReadHalf, WriteHalf},
    time::timeout,
};

use super::{Client, job_path, json, with_query};
use crate::{
    ClientError,
    api::{
        EXEC_PROTOCOL, ExecQuery, FromExec, MAX_EXEC_MESSAGE_BYTES, OutputOffset, OutputStartQuery,
        ToExec,
    },
    frames,
};

/// Longer than a server waits for a host.
const SILENCE: Duration = Duration::from_secs(60);

/// Dropping both this and the [`ExecWriter`] kills the command.
pub struct ExecReader(ReadHalf<TokioIo<Upgraded>>);
pub struct ExecWriter(WriteHalf<TokioIo<Upgraded>>);

impl Client {
    pub async fn output_start(
        &self,
        job: &Name,
        query: &OutputStartQuery,
    ) -> Result<u64, ClientError> {
        let body = self.get(&job_path(job, "/output/start"), query).await?.1;
        Ok(json::<OutputOffset>(body).await?.offset)
    }

    /// The command is sent once the connection stands, so no retry can run it twice.
    pub async fn exec(
        &self,
        job: &Name,
        query: &ExecQuery,
        exec: Exec,
    ) -> Result<(ExecWriter, ExecReader), ClientError> {
        let request = self
            .request(Method::GET, with_query(&job_path(job, "/exec"), query))
            .header(header::CONNECTION, "upgrade")
            .header(header::UPGRADE, EXEC_PROTOCOL)
            .body(Full::default());
        let (head, _) = self.send_to_any(&request.expect("names are encoded")).await?;
        let upgraded = hyper::upgrade::on(Response::from_parts(head, ())).await;
        let (reader, writer) =
            tokio::io::split(TokioIo::new(upgraded.map_err(ClientError::broken)?));
        let mut writer = ExecWriter(writer);
        writer.send(&ToExec::Start(exec)).await?;
        Ok((writer, ExecReader(reader)))
    }
}

impl ExecWriter {
    pub async fn send(&mut self, message: &ToExec) -> Result<(), ClientError> {
        frames::write(&mut self.0, message).await.map_err(broken)
    }
}

impl ExecReader {
    /// The last is the exit code.
    pub async fn next(&mut self) -> Result<ExecOutput, ClientError> {
        loop {
            let read = timeout(SILENCE, frames::read(&mut self.0, MAX_EXEC_MESSAGE_BYTES)).await;
            match read.map_err(|_| ClientError::Silent(SILENCE))?.map_err(broken)? {
                FromExec::Output(output) => return Ok(output),
                FromExec::Failed(refusal) => return Err(refusal.into()),
                FromExec::Quiet => {}
            }
        }
    }
}

fn broken(error: io::Error) -> ClientError {
    ClientError::Broken(error.to_string())
}
