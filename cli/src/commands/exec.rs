use std::io::{self, IsTerminal};

use anyhow::{Result, bail};
use clap::Args;
use orch_api::{ExecQuery, JobDetail, ToExec};
use orch_client::{ExecReader, ExecWriter};
use orch_core::{
    InstanceState, Name,
    protocol::{
        query::{self, ExecInput, ExecOutput},
        session::OutputStream,
    },
};
use serde_json::json;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
};

use crate::{
    exit::{Exit, usage},
    input::args::{Globals, JobArg},
    render::{self, PipeClosed, Stream, did_you_mean, keyboard},
};

const EXAMPLES: &str = "\
Examples:
  orch exec web -- sh                      A shell in the first running instance
  orch exec web --index 2 -- cat app.conf  One command in another
  orch exec db --task postgres -- psql < schema.sql

The command runs as the task's user, with its environment, files and network, and orch exits with
its exit code. It gets a terminal if standard input and output both are one.";

/// With --json, output is held until the end. What goes beyond this is dropped.
const MAX_HELD_BYTES: usize = 64 << 20;

/// Run a command inside a running task
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Exec {
    #[command(flatten)]
    job: JobArg,
    /// The group, if several run
    #[arg(long, value_name = "NAME")]
    group: Option<Name>,
    /// The instance [default: the first that runs]
    #[arg(long, value_name = "N")]
    index: Option<u32>,
    /// The task, if several run
    #[arg(long, value_name = "NAME")]
    task: Option<Name>,
    /// Give the command a terminal, even without one here
    #[arg(long, short)]
    tty: bool,
    /// Give it none
    #[arg(long, short = 'T', conflicts_with = "tty")]
    no_tty: bool,
    /// The program and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<String>,
}

impl Exec {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let (client, key) = self.job.resolve(globals).await?;
        let job = did_you_mean::or_hint(&client, &key, client.job(&key)).await?;
        let query = self.choose(&job)?;
        let is_at_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
        let has_terminal = self.tty || (is_at_terminal && !self.no_tty && !globals.json);
        let exec =
            query::Exec { command: self.command, terminal: has_terminal.then(keyboard::size) };
        let (writer, reader) = client.exec(&key.name, &query, exec).await?;

        // These are caught, so that the terminal is put back.
        let mut terminated = signal(SignalKind::terminate())?;
        let mut interrupted = signal(SignalKind::interrupt())?;
        let _raw =
            (has_terminal && io::stdin().is_terminal()).then(keyboard::Raw::new).transpose()?;
        let code = tokio::select! {
            code = show(reader, globals.json) => match code {
                // The command is killed with its work undone, and 0 would claim success.
                Err(error) if error.is::<PipeClosed>() => return Ok(Exit::PIPE_CLOSED),
                code => code?,
            },
            Err(error) = feed(writer, has_terminal) => return Err(error),
            _ = terminated.recv() => 128 + SignalKind::terminate().as_raw_value(),
            _ = interrupted.recv() => 128 + SignalKind::interrupt().as_raw_value(),
        };
        Ok(u8::try_from(code).map_or(Exit::FAILED, Exit))
    }

    fn choose(&self, job: &JobDetail) -> Result<ExecQuery> {
        let key = job.summary.key();
        let instances = job.instances.iter().filter(|it| {
            self.group.as_ref().is_none_or(|group| *group == it.group)
                && self.index.is_none_or(|index| index == it.index)
        });
        let tasks = instances.flat_map(|it| it.tasks.iter().map(move |task| (it, task)));
        let running: Vec<_> = tasks
            .filter(|(_, task)| task.state == InstanceState::Running)
            .filter(|(_, task)| self.task.as_ref().is_none_or(|name| *name == task.name))
            .collect();
        let first = running.iter().min_by_key(|(instance, _)| instance.evicted);
        let Some((attempt, (instance, task))) = first.and_then(|it| Some((it.0.attempt?, it)))
        else {
            let is_narrowed = self.group.is_some() || self.index.is_some() || self.task.is_some();
            let such = if is_narrowed { "such " } else { "" };
            bail!("no {such}task of {key} runs; see `orch status {}`", render::job_words(&key));
        };
        if let Some((other, _)) = running.iter().find(|(other, _)| other.group != instance.group) {
            let (one, other) = (&instance.group, &other.group);
            return Err(usage(format!("choose a --group of {key}, such as {one} or {other}")));
        }
        if let Some((_, other)) = running.iter().find(|(_, other)| other.name != task.name) {
            let (one, other) = (&task.name, &other.name);
            return Err(usage(format!("choose a --task of {key}, such as {one} or {other}")));
        }
        Ok(ExecQuery { namespace: key.namespace, attempt, task: task.name.clone() })
    }
}

/// Gives the exit code.
async fn show(mut reader: ExecReader, as_json: bool) -> Result<i32> {
    let (mut stdout, mut stderr, mut truncated) = (Vec::<u8>::new(), Vec::new(), false);
    loop {
        match reader.next().await? {
            ExecOutput::Bytes(stream, bytes) if as_json => {
                let held = if stream == OutputStream::Stdout { &mut stdout } else { &mut stderr };
                truncated |= held.len() + bytes.len() > MAX_HELD_BYTES;
                held.extend(bytes.iter().take(MAX_HELD_BYTES - held.len()));
            }
            ExecOutput::Bytes(OutputStream::Stdout, bytes) => Stream::Stdout.write(&bytes)?,
            ExecOutput::Bytes(OutputStream::Stderr, bytes) => Stream::Stderr.write(&bytes)?,
            ExecOutput::Exited { code } if as_json => {
                let [stdout, stderr] = [&stdout, &stderr].map(|it| String::from_utf8_lossy(it));
                render::print_json(&json!({
                    "exit_code": code, "stdout": stdout, "stderr": stderr, "truncated": truncated,
                }))?;
                if truncated && code == 0 {
                    bail!("the output is too long for --json, and was cut; run it without --json");
                }
                return Ok(code);
            }
            ExecOutput::Exited { code } => return Ok(code),
        }
    }
}

/// A broken connection ends it without an error, since the reading side knows more.
async fn feed(mut writer: ExecWriter, has_terminal: bool) -> Result<()> {
    let (sender, mut typed) = mpsc::channel(1);
    keyboard::read_into(sender);
    let mut resized = signal(SignalKind::window_change())?;
    loop {
        let input = tokio::select! {
            read = typed.recv() => match read {
                Some(read) => ExecInput::Bytes(read?.into()),
                None => break,
            },
            _ = resized.recv(), if has_terminal => ExecInput::Resize(keyboard::size()),
        };
        if writer.send(&ToExec::Input(input)).await.is_err() {
            return Ok(());
        }
    }
    let _ = writer.send(&ToExec::EndOfInput).await;
    Ok(())
}
