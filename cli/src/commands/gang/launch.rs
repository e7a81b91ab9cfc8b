//! Runs a launcher such as `mpirun` on rank 0, while every rank starts what that asks of it.

use std::{env, fs, os::unix::fs::PermissionsExt, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use futures_util::future::{select_all, try_join_all};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    net::{TcpListener, TcpStream},
    process::Command,
    signal::unix::{self, SignalKind},
    sync::mpsc,
    time::sleep,
};

use super::{
    HOST_PREFIX, remote,
    wire::{Message, Ranks, receive, send},
};
use crate::{
    exit::Exit,
    render::{self, shell_word},
};

const RETRY_AFTER: Duration = Duration::from_millis(100);
const SAY_AFTER_TRIES: u32 = 300;
/// The last three are warnings, and the others stop a task.
const SIGNALS: [Signal; 6] =
    [Signal::TERM, Signal::INT, Signal::QUIT, Signal::HUP, Signal::USR1, Signal::USR2];

pub(super) async fn run(ranks: Ranks, command: &[String]) -> Result<Exit> {
    let (mut signals, ranks) = (Signals::catch()?, Arc::new(ranks));
    let listener =
        match TcpListener::bind((ranks.addresses[ranks.own].0.as_str(), ranks.port)).await {
            // A container on a bridge does not have its host's address.
            Err(error) if error.kind() == std::io::ErrorKind::AddrNotAvailable => {
                TcpListener::bind((std::net::Ipv4Addr::UNSPECIFIED, ranks.port)).await
            }
            bound => bound,
        };
    let listener = listener.with_context(|| format!("cannot listen on port {}", ranks.port))?;
    let (to_main, mut holds) = mpsc::channel(1);
    tokio::spawn(listen(listener, ranks.clone(), to_main));
    let all_are_there = async {
        match ranks.own {
            0 => try_join_all((1..ranks.addresses.len()).map(|rank| hold(&ranks, rank))).await,
            _ => Ok(Vec::from_iter(holds.recv().await)),
        }
    };
    let mut held = tokio::select! {
        held = all_are_there => held?,
        signal = signals.next_stop() => return Ok(Exit(128 + signal.as_raw() as u8)),
    };
    if ranks.own > 0 {
        // A signal is for the launcher to pass on, so this rank stays until that has ended.
        return match receive(held.first_mut().context("it no longer listens")?).await {
            Ok(Message::Done) => Ok(Exit::DONE),
            _ => Err(anyhow!("rank 0 went away before its command had ended")),
        };
    }
    let exit = lead(&ranks, command, &mut signals).await;
    for stream in &mut held {
        let _one_that_has_gone_reports_that_itself = send(stream, &Message::Done).await;
    }
    exit
}

async fn listen(listener: TcpListener, ranks: Arc<Ranks>, holds: mpsc::Sender<TcpStream>) {
    loop {
        let Ok((mut stream, _)) = listener.accept().await else {
            sleep(RETRY_AFTER).await;
            continue;
        };
        let (ranks, holds) = (ranks.clone(), holds.clone());
        tokio::spawn(async move {
            match ranks.admit(&mut stream).await? {
                Some(command) => remote::serve(stream, &command).await,
                None => Ok(holds.try_send(stream)?),
            }
        });
    }
}

/// A rank may take any time to start, as when its host has an image to pull.
async fn hold(ranks: &Ranks, rank: usize) -> Result<TcpStream> {
    let mut tries = 0u32;
    loop {
        let reached = async {
            let mut stream = ranks.connect(rank).await?;
            ranks.ask(&mut stream, rank, None).await.map(|()| stream)
        };
        match reached.await {
            Ok(stream) => return Ok(stream),
            Err(why) if tries == SAY_AFTER_TRIES => {
                let (host, port) = &ranks.addresses[rank];
                render::note(format!(
                    "Still waiting for rank {rank} at {host}, port {port}: {why}"
                ));
            }
            Err(_) => {}
        }
        tries = tries.saturating_add(1);
        sleep(RETRY_AFTER).await;
    }
}

async fn lead(ranks: &Ranks, command: &[String], signals: &mut Signals) -> Result<Exit> {
    let mut launcher = Command::new(&command[0]);
    // In a group of its own, it gets each signal once.
    launcher.args(&command[1..]).envs(settings(ranks)?).process_group(0);
    let mut child = launcher.spawn().with_context(|| format!("cannot start {}", command[0]))?;
    let pid = child.id().and_then(|id| Pid::from_raw(id as i32)).context("it has no process")?;
    loop {
        tokio::select! {
            status = child.wait() => return Ok(remote::exit_of(status?)),
            signal = signals.next() => drop(kill_process(pid, signal)),
        }
    }
}

/// Each rank has a name of its own in the host file, or those on one host would be started in one task.
fn settings(ranks: &Ranks) -> Result<Vec<(&'static str, String)>> {
    let folder = PathBuf::from(env::var_os("ORCH_INSTANCE_DIR").context("it has no folder")?);
    let (hosts, rsh) = (folder.join("ranks"), folder.join("orch-rsh"));
    let names = (0..ranks.addresses.len()).map(|rank| format!("{HOST_PREFIX}{rank}\n"));
    let orch = shell_word(&env::current_exe()?.to_string_lossy());
    fs::write(&hosts, names.collect::<String>())
        .and_then(|()| fs::write(&rsh, format!("#!/bin/sh\nexec {orch} gang exec \"$@\"\n")))
        .and_then(|()| fs::set_permissions(&rsh, fs::Permissions::from_mode(0o755)))
        .with_context(|| format!("cannot write to {}", folder.display()))?;
    let [hosts, rsh] = [hosts, rsh].map(|path| path.to_string_lossy().into_owned());
    let defaults = [
        ("HYDRA_HOST_FILE", hosts.as_str()),
        ("HYDRA_LAUNCHER", "rsh"),
        ("HYDRA_LAUNCHER_EXEC", &rsh),
        // Rank 0's folders and GPUs are not those of the others.
        ("HYDRA_ENV", "none"),
    ];
    let defaults = defaults.into_iter().filter(|(name, _)| env::var_os(name).is_none());
    let all = defaults.chain([("ORCH_HOSTFILE", hosts.as_str()), ("ORCH_RSH", &rsh)]);
    Ok(all.map(|(name, value)| (name, value.to_owned())).collect())
}

struct Signals(Vec<unix::Signal>);

impl Signals {
    fn catch() -> std::io::Result<Self> {
        let all = SIGNALS.iter().map(|it| unix::signal(SignalKind::from_raw(it.as_raw())));
        all.collect::<Result<_, _>>().map(Signals)
    }

    async fn next(&mut self) -> Signal {
        SIGNALS[select_all(self.0.iter_mut().map(|it| Box::pin(it.recv()))).await.1]
    }

    async fn next_stop(&mut self) -> Signal {
        loop {
            let signal = self.next().await;
            if SIGNALS[..3].contains(&signal) {
                return signal;
            }
        }
    }
}
