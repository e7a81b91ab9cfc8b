//! A job's attempts, and reaching into one of their tasks.

use std::{io, time::Duration};

use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use orch_api::{
    AttemptList, AttemptsQuery, EXEC_PROTOCOL, ExecQuery, FromExec, MAX_EXEC_MESSAGE_BYTES,
    OutputOffset, OutputStartQuery, ToExec,
};
use orch_core::{
    Name,
    protocol::query::{Exec, ExecOutput},
};
use tokio::{
    io::{ReadHalf, WriteHalf},
    time::timeout,
};

use super::{Client, job_path, with_query};
use crate::{ClientError, frames};

/// Longer than a server waits for a host.
const SILENCE: Duration = Duration::from_secs(60);

/// Dropping both this and the [`ExecWriter`] kills the command.
pub struct ExecReader(ReadHalf<TokioIo<Upgraded>>);
pub struct ExecWriter(WriteHalf<TokioIo<Upgraded>>);

impl Client {
    /// One page.
    pub async fn attempts(
        &self,
        job: &Name,
        query: &AttemptsQuery,
    ) -> Result<AttemptList, ClientError> {
        self.read(&job_path(job, "/attempts"), query).await
    }

    pub async fn output_start(
        &self,
        job: &Name,
        query: &OutputStartQuery,
    ) -> Result<u64, ClientError> {
        Ok(self.read::<OutputOffset>(&job_path(job, "/output/start"), query).await?.offset)
    }

    /// The command is sent once the connection stands, so no retry can run it twice.
    pub async fn exec(
        &self,
        job: &Name,
        query: &ExecQuery,
        exec: Exec,
    ) -> Result<(ExecWriter, ExecReader), ClientError> {
        let target = with_query(&job_path(job, "/exec"), query);
        let (stream, _) = self.upgrade(target, EXEC_PROTOCOL).await?;
        let (reader, writer) = tokio::io::split(stream);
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
