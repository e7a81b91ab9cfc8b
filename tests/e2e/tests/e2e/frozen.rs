//! This release opens what every version of the format has stored.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use orch_core::{Fact, FormatVersion};
use orch_e2e::frozen::{FUTURE_FORMAT, HOST, SECRET, copy_files, folder_of, records_in};
use orch_harness::{Cli, Daemon, ListeningServer, Sandbox, files_ending_in};
use orch_log::{RocksLog, decode_snapshot};
use orch_record::{Fold, StoredRecord};
use serde_json::Value;

use crate::script_job;

const ADVICE: &str = "\
Users have stored this, so change the code and not the fixtures. Rename and remove nothing that is
stored, and keep what `apply` does with it. Give a new field `#[serde(default, skip_serializing_if =
\"is_default\")]`, and put it in the digest only when it is set. A new kind of event needs a new format
version, with fixtures of its own. See docs/internals/changing-the-format.md.";

/// A copy of one format's fixtures, at the root of a sandbox.
struct Frozen {
    sandbox: Sandbox,
    server: Cli,
    /// After each record: its last `seq`, and the digest.
    digests: Vec<(u64, String)>,
}

fn each_format() -> impl Iterator<Item = Frozen> {
    (FormatVersion::FIRST.0..=FormatVersion::NEWEST.0).map(|number| {
        let (folder, sandbox) = (folder_of(FormatVersion(number)), Sandbox::default());
        assert!(
            folder.is_dir(),
            "format {number} has no fixtures; the program `freeze` makes them"
        );
        copy_files(&folder, sandbox.root()).unwrap();
        let digests = sandbox.lines("digests").into_iter().map(|line| {
            let (seq, digest) = line.split_once(' ').unwrap();
            (seq.parse().unwrap(), digest.to_owned())
        });
        Frozen { server: sandbox.cli("server"), digests: digests.collect(), sandbox }
    })
}

impl Frozen {
    fn path(&self, name: &str) -> PathBuf {
        self.sandbox.root().join(name)
    }

    fn end(&self) -> (u64, &str) {
        self.digests.last().map(|(seq, digest)| (*seq, digest.as_str())).unwrap()
    }

    fn files_ending_in(&self, extension: &str) -> Vec<PathBuf> {
        let files = files_ending_in(self.server.data_dir(), extension);
        assert!(!files.is_empty(), "the fixtures have no {extension}");
        files
    }

    /// Starts a server, which must get to the frozen state through a snapshot of this many events.
    fn serve_from_snapshot(&self, saved: u64, oldest: u64) {
        let ((last, digest), server) = (self.end(), &self.server);
        let mut daemon = Daemon::new(server, &["server"]);
        daemon.start(0);
        let folded = format!("folded {} events, {saved} of them from a snapshot", last + 1);
        assert!(daemon.log().contains(&folded), "{}\n{ADVICE}", daemon.log());
        let replay = |to: &str| server.json(&["replay", "--from", &oldest.to_string(), "--to", to]);
        assert_eq!(replay(&last.to_string())["digest"], digest, "{ADVICE}");
        let live = server.json(&["status", "--digest"]);
        assert_eq!(replay(&live["seq"].to_string())["digest"], live["digest"], "{ADVICE}");
        // It retired before the snapshot, so only the frozen index has it.
        assert_eq!(server.job("retired")["phase"], "completed", "{ADVICE}");
        daemon.terminate();
    }
}

fn snapshot_in(file: &Path) -> Fold {
    let read = decode_snapshot(&fs::read(file).unwrap());
    read.unwrap_or_else(|why| panic!("{}: {why}\n{ADVICE}", file.display()))
}

/// Whether `now` has all that `then` had. An object may have gained fields.
fn keeps(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(name, then)| now.get(name).is_some_and(|now| keeps(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| keeps(now, then))
        }
        _ => now == then,
    }
}

#[test]
fn every_kind_of_event_is_frozen_and_keeps_its_bytes_hashes_and_digest() {
    // No release can fold the frozen one, which has a test of its own.
    let mut kinds = BTreeSet::from(["format_raised"]);
    for frozen in each_format() {
        let (records, mut fold) = (records_in(frozen.server.data_dir()).unwrap(), Fold::default());
        assert_eq!(records.len(), frozen.digests.len());
        for (stored, (seq, digest)) in records.iter().zip(&frozen.digests) {
            let before = fold.head;
            let record = fold.push(stored).unwrap_or_else(|error| panic!("{error}\n{ADVICE}"));
            for event in &record.events {
                kinds.insert(event.fact.kind());
                if let Fact::JobSubmitted(it) = &event.fact
                    && let Some(spec) = &it.spec
                {
                    assert_eq!(
                        spec.hash(),
                        it.spec_hash,
                        "{}'s spec hash moved.\n{ADVICE}",
                        it.job
                    );
                }
            }
            let held: Vec<_> = record.events.iter().map(|event| event.fact.kind()).collect();
            let place = format!("at seq {seq}, after {}.\n{ADVICE}", held.join(", "));
            let again = StoredRecord::seal(&before, record.epoch, record.time, &record.events);
            assert!(again.unwrap() == *stored, "events are now encoded otherwise {place}");
            assert_eq!(fold.state.digest().to_string(), *digest, "the digest moved {place}");
        }
    }
    let missing: Vec<_> = Fact::KINDS.iter().filter(|kind| !kinds.contains(*kind)).collect();
    assert!(missing.is_empty(), "no fixture has {missing:?}.\n{ADVICE}");
}

#[test]
fn a_frozen_folder_replays_across_its_archive_and_a_server_starts_from_its_snapshot() {
    for frozen in each_format() {
        let ((_, digest), server) = (frozen.end(), &frozen.server);
        assert_eq!(server.json(&["replay", "--from", "0"])["digest"], digest, "{ADVICE}");
        let saved = snapshot_in(&frozen.files_ending_in("snapshot").pop().unwrap()).head.next_seq;
        let verified = server.json(&["store", "verify"]);
        assert_eq!(verified["digest"], digest, "{ADVICE}");
        assert_eq!(verified["snapshot_seq"], saved - 1, "{ADVICE}");

        let (events, lines) = (server.events(&[]), frozen.sandbox.lines("events.jsonl"));
        assert_eq!(events.len(), lines.len());
        for (now, then) in events.iter().zip(lines) {
            let is_kept = keeps(now, &serde_json::from_str(&then).unwrap());
            assert!(is_kept, "programs read\n{then}\nwhich is now\n{now}\n{ADVICE}");
        }
        frozen.serve_from_snapshot(saved, 0);
    }
}

#[test]
fn without_its_archive_a_frozen_snapshot_is_the_only_way_to_the_state() {
    for frozen in each_format() {
        frozen.files_ending_in("archive").iter().for_each(|file| fs::remove_file(file).unwrap());
        fs::remove_dir_all(frozen.path("server/log/snapshots")).unwrap();
        let saved = snapshot_in(&frozen.files_ending_in("snapshot")[0]).head.next_seq;
        let missing = format!("from seq 0 to {}", saved - 1);
        frozen.server.run(&["replay", "--from", "0"]).exits(1).says(&missing);
        assert_eq!(frozen.server.json(&["store", "verify"])["digest"], frozen.end().1, "{ADVICE}");
        frozen.serve_from_snapshot(saved, saved);
    }
}

#[test]
fn a_log_that_goes_on_in_a_later_format_is_refused_by_its_number() {
    for frozen in each_format() {
        let bytes = fs::read(frozen.path("format_raised.record")).unwrap();
        let record = StoredRecord::from_bytes(bytes.into()).unwrap();
        RocksLog::open(frozen.server.data_dir()).unwrap().append_blocking(&record).unwrap();
        let (last, digest) = frozen.end();
        let refusal = format!(
            "seq {} was written by a newer orch (it starts format {FUTURE_FORMAT}",
            last + 1
        );
        let commands: [&[&str]; 3] = [&["server"], &["replay"], &["store", "verify"]];
        for args in commands {
            frozen.server.run(args).exits(1).says(&refusal);
        }
        assert_eq!(frozen.server.json(&["replay", "--to", &last.to_string()])["digest"], digest);
    }
}

#[test]
fn a_frozen_backup_is_restored_and_a_frozen_agent_tells_it_what_it_ran() {
    for frozen in each_format() {
        fs::rename(frozen.path("server"), frozen.path("former")).unwrap();
        let restore = ["store", "restore", "backup", "--cluster-key", "former/cluster.key"];
        assert_eq!(frozen.server.json(&restore)["digest"], frozen.end().1, "{ADVICE}");
        copy_files(&frozen.path("agent"), &frozen.path("host/agent")).unwrap();

        // The agent is given no name and no token: both are in its folder.
        let server = ListeningServer::start_in(frozen.sandbox, &["server"]);
        let args = ["agent", "--server", &server.url(), "--no-docker", "--cpu", "16"];
        let mut agent = Daemon::new(&server.sandbox.cli("host"), &args);
        agent.spawn();
        server.wait_for_host(HOST, "ready");
        server.submit(&script_job(
            "reads",
            "batch",
            "echo $W >$S/word",
            "env: {W: '${secret.word}'}",
        ));
        assert_eq!(server.sandbox.wait_for_lines("word", 1), [SECRET]);

        // One is among the past attempts. The other has a claim, and its end in a run file.
        for (job, output) in [("finished", "out\n"), ("unreported", "started\nended\n")] {
            server.wait_for_phase(job, "completed");
            assert_eq!(server.ok(&["logs", job]), output, "{ADVICE}");
            let placed = server.events(&["--kind", "job_scheduled", "--job", job]);
            assert_eq!(placed.len(), 1, "{job} ran again.\n{ADVICE}");
            let folder = format!("agent/tasks/{}", placed[0]["attempt"].as_str().unwrap());
            assert!(server.sandbox.root().join(folder).is_dir(), "{job} is not the frozen attempt");
        }
        agent.terminate();
    }
}
