//! Each file of a server's data folder, harmed in each way. The outcome is the whole state, or a
//! refusal that names the way back. Where that way is a repair, it is followed.

use std::{
    fs,
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
};

use orch_e2e::frozen::copy_files;
use orch_harness::{
    Cli, Daemon, Output, Process, Sandbox, files_ending_in, files_under, wait_for, wait_until,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::flip_a_bit;
use crate::{column, oversized_job};

#[derive(Clone, Copy, Debug)]
enum Harm {
    Remove,
    Empty,
    Halve,
    Flip,
    Older,
}

/// A folder `used` with every kind of file, and `older`, which is a copy of it from earlier on.
struct Folders {
    sandbox: Sandbox,
    whole: Value,
}

/// What users have put in, as the running server shows it.
fn contents(cli: &Cli) -> Value {
    let jobs = cli.json(&["status"])["jobs"].take();
    json!({
        "jobs": [column(&jobs, "name"), column(&jobs, "phase")],
        "tokens": cli.json(&["token", "list"]),
        "secrets": cli.json(&["secret", "list"]),
    })
}

impl Folders {
    fn new() -> Self {
        let sandbox = Sandbox::default();
        let cli = sandbox.cli("used");
        let mut daemon = Daemon::new(&cli, &["server"]);
        let mut life = |work: &dyn Fn(), end: fn(&mut Daemon)| {
            daemon.start(0);
            work();
            end(&mut daemon);
        };
        let archive = |job| {
            cli.submit(&oversized_job(job));
            cli.ok(&["store", "compact"]);
        };
        let beginning = || {
            cli.token("admin", &["--name", "leaked"]);
            cli.set_secret("word", "old");
            cli.submit(&oversized_job("first"));
        };
        life(&beginning, Daemon::terminate);
        life(&|| ["in-a-gap", "second", "third"].into_iter().for_each(archive), Daemon::terminate);
        // A repair leaves a gap, and a restore a mark.
        fs::remove_file(&files_ending_in(&cli.data_dir().join("log"), "archive")[1]).unwrap();
        fs::remove_dir_all(cli.json(&["store", "repair"])["aside"].as_str().unwrap()).unwrap();
        cli.ok(&["store", "backup", "backup"]);
        cli.ok(&["store", "restore", "backup", "--overwrite"]);
        life(&|| archive("fourth"), Daemon::terminate);
        life(&|| cli.submit(&oversized_job("in-a-table")), Daemon::terminate);
        copy_files(cli.data_dir(), &sandbox.root().join("older")).unwrap();
        let replace_secret = || {
            cli.set_secret("word", "new");
            let values = || files_under(&cli.data_dir().join("secrets")).len();
            wait_until("the old value to go", || values() == 1);
        };
        life(&replace_secret, Daemon::terminate);

        daemon.start(0);
        cli.stop_job("first");
        cli.submit(&oversized_job("last"));
        cli.ok(&["token", "revoke", "leaked"]);
        let whole = contents(&cli);
        daemon.kill();
        for entry in fs::read_dir(cli.data_dir()).unwrap().map(|entry| entry.unwrap()) {
            if entry.file_name().to_string_lossy().starts_with("replaced-") {
                fs::remove_dir_all(entry.path()).unwrap();
            }
        }
        fs::write(cli.data_dir().join("log/RESERVE"), "kept short, to be copied quickly").unwrap();
        Folders { sandbox, whole }
    }

    /// Relative to the folder.
    fn files(&self, folder: &str) -> Vec<PathBuf> {
        let folder = self.sandbox.root().join(folder);
        let files = files_under(&folder).into_iter().filter(|path| path.is_file());
        files.map(|path| path.strip_prefix(&folder).unwrap().to_owned()).collect()
    }

    /// The oldest and the newest of each kind.
    fn samples(&self) -> Vec<PathBuf> {
        let mut files = self.files("used");
        files.sort_by_key(|path| kind(path));
        let kinds = files.chunk_by(|a, b| kind(a) == kind(b));
        let mut samples: Vec<_> =
            kinds.flat_map(|all| [all[0].clone(), all[all.len() - 1].clone()]).collect();
        samples.dedup();
        samples
    }

    /// Of a file that never changes, that is an earlier one of its kind.
    fn older_copy(&self, name: &Path) -> Option<Vec<u8>> {
        let read = |folder, name: &Path| fs::read(self.sandbox.root().join(folder).join(name));
        let present = read("used", name).unwrap();
        let of_its_kind = self.files("older").into_iter().filter(|it| kind(it) == kind(name));
        let mut copies = of_its_kind.rev().map(|it| read("older", &it).unwrap());
        copies.find(|copy| *copy != present)
    }

    fn try_all(&self, harm: Harm) {
        let samples = self.samples();
        let kinds: Vec<_> = samples.iter().map(|path| kind(path)).collect();
        for expected in [
            "cluster.key",
            "identity",
            "secrets/",
            "log/ACKNOWLEDGED",
            "log/RESTORED",
            "log/CURRENT",
            "log/MANIFEST-",
            "log/.sst",
            "log/.log",
            "log/snapshots/.snapshot",
            "log/archives/.snapshot",
            "log/archives/-.archive",
            "log/archives/-.gap",
        ] {
            assert!(kinds.iter().any(|kind| kind == expected), "no {expected} in {kinds:?}");
        }
        let mut failed = Vec::new();
        for (number, name) in samples.iter().enumerate() {
            let cli = self.sandbox.cli(&format!("case-{number}"));
            copy_files(&self.sandbox.root().join("used"), cli.data_dir()).unwrap();
            let path = cli.data_dir().join(name);
            let bytes = fs::read(&path).unwrap();
            match harm {
                Harm::Remove => fs::remove_file(&path).unwrap(),
                Harm::Empty => fs::write(&path, "").unwrap(),
                Harm::Halve => fs::write(&path, &bytes[..bytes.len() / 2]).unwrap(),
                Harm::Flip => flip_a_bit(&path),
                Harm::Older => match self.older_copy(name) {
                    Some(older) => fs::write(&path, older).unwrap(),
                    None => continue,
                },
            }
            println!("{harm:?} {}", name.display());
            // One failure is not to hide the others.
            if catch_unwind(AssertUnwindSafe(|| self.check(&cli, name))).is_err() {
                failed.push(name);
            }
            fs::remove_dir_all(cli.data_dir()).unwrap();
        }
        assert!(failed.is_empty(), "{failed:?}");
    }

    fn check(&self, cli: &Cli, name: &Path) {
        let way_back = match name.iter().next().and_then(|part| part.to_str()) {
            Some("cluster.key") => "Put back the right key",
            Some("secrets") => "orch secret set",
            _ => "orch store repair",
        };
        let verified = cli.run(&["store", "verify"]);
        let is_sound = verified.code == 0;
        if !is_sound {
            verified.exits(1).says(way_back);
        }
        match start(cli) {
            Ok(server) => {
                assert_eq!(contents(cli), self.whole);
                let backup = cli.data_dir().join("backup");
                let backed_up = cli.run(&["store", "backup", backup.to_str().unwrap()]);
                if backed_up.code != 0 {
                    assert!(!is_sound, "verify passed, and then {backed_up}");
                    let is_secret = name.starts_with("secrets");
                    backed_up.exits(1).says(if is_secret { "set it again" } else { way_back });
                }
                stop(server);
            }
            Err(refusal) => {
                assert!(!is_sound, "verify passed, and then {refusal}");
                refusal.exits(1).says(way_back);
            }
        }
        if name.starts_with("log") && !is_sound {
            self.check_repair(cli, name);
        } else {
            assert_eq!(is_sound, way_back == "orch store repair");
        }
    }

    fn check_repair(&self, cli: &Cli, name: &Path) {
        let repair = cli.json(&["store", "repair"]);
        let server = start(cli).unwrap_or_else(|refusal| panic!("after {repair}: {refusal}"));
        if repair["lost_end"] == true {
            // Nothing else has the records since the last snapshot.
            assert_eq!(kind(name), "log/.log", "{repair}");
            let then =
                self.sandbox.cli("used").json(&["replay", "--to", &repair["seq"].to_string()]);
            assert_eq!(repair["digest"], then["digest"]);
            assert_eq!(contents(cli)["tokens"], self.whole["tokens"]);
        } else {
            assert_eq!(contents(cli), self.whole, "{repair}");
        }
        cli.submit(&oversized_job("after"));
        cli.ok(&["store", "backup", cli.data_dir().join("after").to_str().unwrap()]);
        stop(server);
        cli.ok(&["store", "verify"]);
    }
}

/// Its path without the parts that count or are random.
fn kind(path: &Path) -> String {
    match path.starts_with("secrets") {
        true => "secrets/".into(),
        false => path.to_str().unwrap().replace(|it: char| it.is_ascii_digit(), ""),
    }
}

fn start(cli: &Cli) -> Result<Process, Output> {
    let mut server = cli.spawn(&["server"]);
    let refusal = wait_for("the server to answer or exit", || match server.output() {
        None => cli.status().map(|_| None),
        refusal => Ok(refusal),
    });
    refusal.map_or(Ok(server), Err)
}

fn stop(mut server: Process) {
    server.signal(Signal::TERM);
    server.finish().exits(0);
}

#[test]
fn removed() {
    Folders::new().try_all(Harm::Remove);
}

#[test]
fn emptied() {
    Folders::new().try_all(Harm::Empty);
}

#[test]
fn halved() {
    Folders::new().try_all(Harm::Halve);
}

#[test]
fn with_a_flipped_bit() {
    Folders::new().try_all(Harm::Flip);
}

#[test]
fn swapped_for_an_older_copy() {
    Folders::new().try_all(Harm::Older);
}
