//! Each kind of file in an agent's folder meets each kind of damage, under running and finished work.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use orch_harness::{
    Daemon, ListeningServer, Machine, Sandbox, files_under, is_running, kill, parent_of, wait_for,
    wait_until,
};

use crate::{AWAIT_GO, script_job};

const HOST: &str = "host";

#[derive(Clone, Copy, Debug)]
enum Damage {
    Remove,
    Empty,
    Halve,
    FlipBit,
    /// What it held before the running tasks started.
    OlderCopy,
}

impl Damage {
    const ALL: [Damage; 5] =
        [Damage::Remove, Damage::Empty, Damage::Halve, Damage::FlipBit, Damage::OlderCopy];

    fn strike(self, file: &Path, older: Option<&Vec<u8>>) {
        let mut bytes = fs::read(file).unwrap();
        let middle = bytes.len() / 2;
        match (self, older) {
            (Damage::Remove, _) | (Damage::OlderCopy, None) => {
                return fs::remove_file(file).unwrap();
            }
            (Damage::Empty, _) => bytes.clear(),
            (Damage::Halve, _) => bytes.truncate(middle),
            (Damage::FlipBit, _) => bytes.get_mut(middle).into_iter().for_each(|byte| *byte ^= 1),
            (Damage::OlderCopy, Some(older)) => bytes.clone_from(older),
        }
        fs::write(file, bytes).unwrap();
    }
}

struct Site {
    // Dropped first, so that it starts nothing while the sandbox is cleared.
    agent: Daemon,
    server: ListeningServer,
    rounds: u32,
}

impl Site {
    fn new() -> Site {
        let server = ListeningServer::start();
        server.join(HOST).terminate();
        server.set_secret("word", "sesame");
        // From here on it has only its folder to tell it who it is.
        let args = ["agent", "--server", &server.url(), "--no-docker", "--cpu", "16"];
        let mut agent = Daemon::new(&server.sandbox.cli(HOST), &args);
        agent.spawn();
        assert_eq!(server.ok(&["run", "--", "echo", "first"]), "first\n");
        Site { agent, server, rounds: 0 }
    }

    fn folder(&self) -> PathBuf {
        self.server.sandbox.root().join(HOST).join("agent")
    }

    fn copy(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let read = |path: PathBuf| Some((path.clone(), fs::read(path).ok()?));
        files_under(&self.folder()).into_iter().filter_map(read).collect()
    }

    /// Damages the files with this name under a service that may have one copy, and under batch
    /// work. `finishes` has that work end while the agent is away.
    fn stays_whole(&mut self, name: &str, damage: Damage, finishes: bool) {
        self.rounds += 1;
        let (server, older) = (&self.server, self.copy());
        let (db, work) = (format!("db{}", self.rounds), format!("work{}", self.rounds));
        let script = |job: &str, rest: &str| format!("echo $$ >>$S/{job}; echo up; {rest}");
        let more = "when_cut_off: stop\nenv: {W: '${secret.word}'}";
        server.submit(&script_job(&db, "service", &script(&db, "exec sleep 900"), more));
        server.submit(&script_job(&work, "batch", &script(&work, AWAIT_GO), ""));
        let [db_pid, work_pid] = [&db, &work].map(|job| server.wait_for_pids(job, 1)[0]);
        let supervisor = parent_of(work_pid).unwrap();

        self.agent.kill();
        if finishes {
            server.sandbox.write("go", "");
            wait_until("the work to end", || !is_running(supervisor));
        }
        let mut files = files_under(&self.folder());
        files.retain(|file| file.ends_with(name));
        assert!(!files.is_empty(), "there is no {name}");
        files.iter().for_each(|file| damage.strike(file, older.get(file)));
        self.agent.spawn();

        eprintln!("{name}: {damage:?}");
        wait_for("the service to be adopted", || {
            let answer = server.run(&["exec", &db, "--", "true"]);
            if answer.code == 0 { Ok(()) } else { Err(answer) }
        });
        server.sandbox.write("go", "");
        assert_eq!(server.wait_for_end(&work)["phase"], "completed");
        assert!(is_running(db_pid));
        server.stop_job(&db);
        assert!(!is_running(db_pid));
        assert_eq!([&db, &work].map(|job| server.sandbox.lines(job).len()), [1, 1]);
        fs::remove_file(server.sandbox.root().join("go")).unwrap();
    }

    /// Starts an agent, which must say `text`.
    fn refuses(&self, text: &str) {
        let args = ["agent", "--server", &self.server.url(), "--no-docker"];
        let agent = self.server.sandbox.cli(HOST).spawn(&args);
        wait_for(text, || {
            Some(agent.stderr()).filter(|it| it.contains(text)).ok_or(agent.stderr())
        });
    }
}

fn stays_whole(names: &[&str], finishes: bool) {
    let mut site = Site::new();
    for name in names {
        Damage::ALL.into_iter().for_each(|damage| site.stays_whole(name, damage, finishes));
    }
}

#[test]
fn damage_to_the_claims_or_the_past_disturbs_no_task_and_repeats_no_work() {
    stays_whole(&["claims", "past"], true);
}

#[test]
fn damage_to_the_name_or_the_lock_disturbs_no_task_and_repeats_no_work() {
    stays_whole(&["name", "name.copy", "lock"], true);
}

#[test]
fn damage_to_the_files_of_running_tasks_disturbs_none() {
    stays_whole(&["0.run.0", "lease"], false);
}

#[test]
fn a_task_whose_notes_of_its_secrets_are_damaged_still_follows_them() {
    let mut site = Site::new();
    let script = "echo $W >$S/word; exec sleep 900";
    site.server.submit(&script_job("web", "service", script, "env: {W: '${secret.word}'}"));
    let mut word = String::from("sesame");
    for damage in Damage::ALL {
        wait_until(&word, || site.server.sandbox.lines("word") == [word.as_str()]);
        site.agent.kill();
        let mut files = files_under(&site.folder());
        files.retain(|file| file.ends_with("0.given"));
        damage.strike(&files[0], None);
        word = format!("{damage:?}");
        site.server.set_secret("word", &word);
        site.agent.spawn();
    }
    wait_until(&word, || site.server.sandbox.lines("word") == [word.as_str()]);
}

#[test]
fn a_failure_whose_run_file_is_damaged_is_neither_a_success_nor_begun_again_unseen() {
    let mut site = Site::new();
    for (round, damage) in Damage::ALL.into_iter().enumerate() {
        let (server, job) = (&site.server, format!("work{round}"));
        let script = format!("pwd >>$S/{job}; {AWAIT_GO}; exit 3");
        server.submit(&script_job(&job, "batch", &script, ""));
        let supervisor = parent_of(server.wait_for_pids(&job, 1)[0]).unwrap();
        server.sandbox.wait_for_lines(&job, 1);
        let folder = server.sandbox.lines(&job).remove(0);
        let file = PathBuf::from(format!("{folder}.run.0"));
        let older = fs::read(&file).unwrap();
        site.agent.kill();
        server.sandbox.write("go", "");
        wait_until("the work to end", || !is_running(supervisor));
        damage.strike(&file, Some(&older));
        site.agent.spawn();

        assert_eq!(server.wait_for_end(&job)["phase"], "failed", "{damage:?}");
        let starts = server.sandbox.lines(&job);
        assert_eq!(starts.iter().filter(|it| **it == folder).count(), 1, "{damage:?}");
        fs::remove_file(server.sandbox.root().join("go")).unwrap();
    }
}

#[test]
fn a_damaged_credential_or_the_loss_of_both_names_is_refused_with_the_way_back() {
    let mut site = Site::new();
    site.server.submit(&script_job("web", "service", "exec sleep 900", ""));
    let pids = site.server.wait_for_pids("web", 1);
    site.agent.kill();
    let (credential, whole) = (site.folder().join("credential.json"), site.copy());
    for damage in Damage::ALL {
        damage.strike(&credential, None);
        site.refuses("token");
        fs::write(&credential, &whole[&credential]).unwrap();
    }
    for file in [site.folder().join("name"), site.folder().join("name.copy"), credential] {
        fs::remove_file(file).unwrap();
    }
    site.refuses("start it once with --name");

    site.server.ok(&["token", "revoke", "--host", HOST]);
    site.agent = site.server.join(HOST);
    wait_until("its adoption", || site.server.run(&["exec", "web", "--", "true"]).code == 0);
    assert_eq!(site.server.wait_for_pids("web", 1), pids);
}

#[test]
fn an_agent_that_has_lost_all_of_its_files_still_finds_its_tasks() {
    let mut machine = Machine::up_in(Sandbox::default(), &["--name", HOST]);
    for job in ["kept", "orphaned"] {
        let script = format!("echo $$ >>$S/{job}; exec sleep 900");
        machine.submit(&script_job(job, "service", &script, ""));
    }
    let [kept, orphaned] = ["kept", "orphaned"].map(|job| machine.wait_for_pids(job, 1)[0]);
    machine.daemon.kill();
    // Only its cgroup is left to find this one by.
    let has_cgroups = rustix::process::geteuid().is_root();
    if has_cgroups {
        kill(parent_of(orphaned).unwrap());
    }
    fs::remove_dir_all(machine.data_dir().join("agent")).unwrap();
    machine.start();

    if has_cgroups {
        machine.sandbox.wait_for_lines("orphaned", 2);
        assert!(!is_running(orphaned));
    }
    assert_eq!(machine.run(&["run", "--", "true"]).code, 0);
    assert_eq!(machine.wait_for_pids("kept", 1), [kept]);
    assert!(is_running(kept));
    machine.stop_job("kept");
    assert!(!is_running(kept));
    assert_eq!(machine.sandbox.lines("kept").len(), 1);
}
