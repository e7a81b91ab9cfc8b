//! Makes the fixtures of the newest format from `tests/fixtures/source/`.

use std::{env, fs, os::unix::process::CommandExt, path::Path, process::Command};

use anyhow::{Context, Result, bail, ensure};
use orch_core::{Actor, Event, FormatRaised, FormatVersion};
use orch_harness::{Sandbox, files_under};
use orch_record::{Fold, StoredRecord};

use super::{FUTURE_FORMAT, copy_files, fixtures, folder_of, recording, records_in, story::Story};

const BOOT_ID_FILE: &str = "/proc/sys/kernel/random/boot_id";
const BOOT_ID: &str = "00000000-0000-4000-8000-000000000001";
/// RocksDB's diary and locks, and the disk space that a server sets aside.
/// An agent's receipt is for the recorded log, which is not kept.
const NOT_FROZEN: [&str; 5] = ["LOG", "LOCK", "RESERVE", "lock", "receipt"];

/// Says what it wrote.
pub fn freeze(overwrite: bool) -> Result<String> {
    let format = FormatVersion::NEWEST;
    let target = folder_of(format);
    ensure!(
        overwrite || !target.exists(),
        "format {format} has fixtures in {}; if no release has that format yet, add --overwrite",
        target.display()
    );
    become_anonymous()?;
    let (source, sandbox) = (fixtures().join("source"), Sandbox::default());
    let (made, server) = (sandbox.root().join("made"), sandbox.cli("made/server"));
    let recorded = recording::record(&source, &made)?;
    Story::new(&source, &server, &recorded)?.tell(&fs::read_to_string(source.join("story"))?)?;
    server.ok(&["store", "backup", "made/backup"]);
    let events = server.ok(&["tail", "events", "--from", "0", "--no-follow", "--json"]);
    fs::write(made.join("events.jsonl"), &events)?;
    write_digests_and_future(&made)?;
    tidy(&made)?;
    if target.exists() {
        fs::remove_dir_all(&target)?;
    }
    copy_files(&made, &target)?;
    Ok(format!("froze {} events in {}", events.lines().count(), target.display()))
}

/// RocksDB's tables hold the machine's name, and an agent's files its boot ID and cgroups. So this
/// program starts again in namespaces of its own, where those are made up or hidden.
fn become_anonymous() -> Result<()> {
    if fs::read_to_string(BOOT_ID_FILE)?.trim() == BOOT_ID {
        return Ok(());
    }
    let script = format!(
        "hostname nameless; boot=$(mktemp); echo {BOOT_ID} >\"$boot\"; \
         mount --bind \"$boot\" {BOOT_ID_FILE}; rm \"$boot\"; \
         mount -t tmpfs -o ro none /sys/fs/cgroup; exec \"$@\""
    );
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-root-user", "--uts", "--mount", "sh", "-ec", &script, "sh"]);
    Err(unshare.arg(env::current_exe()?).args(env::args_os().skip(1)).exec())
        .context("cannot run unshare")
}

fn write_digests_and_future(made: &Path) -> Result<()> {
    let (mut fold, mut digests) = (Fold::default(), String::new());
    for record in records_in(&made.join("server"))? {
        fold.push(&record)?;
        digests += &format!("{} {}\n", fold.head.next_seq - 1, fold.state.digest());
    }
    fs::write(made.join("digests"), digests)?;
    let fact = FormatRaised { version: FUTURE_FORMAT };
    let event = Event::new(Actor::LEADER, fact);
    let record = StoredRecord::seal(&fold.head, fold.head.epoch, fold.head.time, &[event])?;
    Ok(fs::write(made.join("format_raised.record"), record.bytes())?)
}

/// Drops what is no part of the format, and refuses a file that tells where it was made.
fn tidy(made: &Path) -> Result<()> {
    let telltales = ["orch-test-", env!("CARGO_MANIFEST_DIR"), "user:root"];
    for file in files_under(made).into_iter().filter(|it| it.is_file()) {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        if NOT_FROZEN.contains(&&*name) || name.starts_with("LOG.old") {
            fs::remove_file(&file)?;
            continue;
        }
        let bytes = fs::read(&file)?;
        let text = String::from_utf8_lossy(&bytes);
        if let Some(telltale) = telltales.iter().find(|it| text.contains(*it)) {
            bail!("{} holds {telltale:?}, which is this machine's", file.display());
        }
    }
    Ok(())
}
