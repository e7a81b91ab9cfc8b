//! Runs the host's network tools in a network namespace.

use std::{fs::File, io, os::fd::AsFd, process::Stdio};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::Value;
use tokio::{io::AsyncWriteExt, process::Command};

const PROGRAMS_IN: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Clone, Copy)]
pub(super) enum Netns<'a> {
    /// The agent's own.
    Host,
    At(&'a str),
    /// A new one, which ends with the program.
    Empty,
}

impl<'a> Netns<'a> {
    /// That of a container, from the engine's description of it.
    pub(super) fn path_of(container: &'a Value) -> &'a str {
        container["NetworkSettings"]["SandboxKey"].as_str().unwrap_or_default()
    }

    /// What the program printed, if it succeeded. No word may hold a space.
    pub(super) async fn run(self, words: &str, input: &str) -> io::Result<String> {
        let mut words = words.split(' ');
        let program = words.next().unwrap_or_default();
        let mut command = Command::new(program);
        command.args(words).env("PATH", PROGRAMS_IN).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let file = if let Netns::At(path) = self { Some(File::open(path)?) } else { None };
        let is_new = matches!(self, Netns::Empty);
        let enter = move || match &file {
            Some(file) => {
                Ok(move_into_link_name_space(file.as_fd(), Some(LinkNameSpaceType::Network))?)
            }
            // SAFETY: a network namespace holds nothing that this process relies on.
            None if is_new && unsafe { libc::unshare(libc::CLONE_NEWNET) } != 0 => {
                Err(io::Error::last_os_error())
            }
            None => Ok(()),
        };
        // SAFETY: it makes one system call, and allocates nothing.
        let child = unsafe { command.pre_exec(enter) }.spawn();
        let mut child = child.map_err(|it| io::Error::other(format!("{program}: {it}")))?;
        if let Some(mut pipe) = child.stdin.take() {
            // A program that stops reading says why.
            let _ = pipe.write_all(input.as_bytes()).await;
        }
        let output = child.wait_with_output().await?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        match output.status.success() {
            true => Ok(text(&output.stdout)),
            false => Err(io::Error::other(format!("{program}: {}", text(&output.stderr)))),
        }
    }

    /// The list that one of iproute2's programs prints with `-json`.
    pub(super) async fn list(self, words: &str) -> io::Result<Vec<Value>> {
        Ok(serde_json::from_str(&self.run(words, "").await?)?)
    }
}
