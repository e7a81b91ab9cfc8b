//! Each script traps the signals that it is to notice, since it may be its namespace's first process.

use std::{fs, path::PathBuf, sync::mpsc, thread, time::Duration};

use orch_agent::drivers::Driver;
use orch_core::{
    Millis,
    protocol::{
        query::{Exec, ExecInput, TerminalSize},
        session::OutputStream,
    },
    spec::{OutputLimits, Signal},
};
use orch_reconciler::run::{Launch, RunEnd, RunId};

use super::{
    Fixture,
    host::{AWAIT_RELEASE, Host},
    shells::HANGUP,
};
use crate::fixture::{RUN, all_pids, exited, is_running, wait_until};

pub(super) type Case<F> = (&'static str, fn(Host<F>));

pub(super) fn all<F: Fixture>() -> Vec<Case<F>> {
    macro_rules! cases {
        ($($case:ident),+ $(,)?) => { vec![$((stringify!($case), $case::<F> as fn(Host<F>))),+] };
    }
    cases![
        a_run_gives_its_output_and_exit_code_and_begins_once,
        a_missing_program_ends_with_127,
        output_rotates_and_keeps_its_end,
        signals_arrive_and_a_stop_sends_the_chosen_one,
        a_task_that_ignores_the_stop_is_killed,
        a_task_is_stopped_at_its_time_limit,
        a_running_task_is_adopted_with_its_output,
        an_exit_without_an_agent_keeps_its_code,
        a_lease_ends_without_an_agent,
        a_task_whose_records_are_gone_is_adopted_and_not_begun_again,
        a_failure_whose_records_are_gone_or_damaged_is_no_success,
        commands_run_beside_the_task_and_its_usage_is_known,
    ]
}

fn a_run_gives_its_output_and_exit_code_and_begins_once<F: Fixture>(mut host: Host<F>) {
    host.drivers().adopt(RUN);
    assert_eq!(host.ended(), RunEnd::NeverLaunched);
    let mut launch = host.shell("env | sed -n s,^WORDS=,,p; echo err >&2; exit 7");
    launch.env.insert("WORDS".into(), "a \"b\" $c".into());
    assert_eq!(host.run(launch.clone()), exited(7));
    assert_eq!(host.run(launch), exited(7));
    let next = host.command(RunId { run: 1, ..RUN }, &["/bin/echo", "again"]);
    assert_eq!(host.run(next), exited(0));
    assert_eq!(host.stdout(), "a \"b\" $c\nagain\n");
    assert_eq!(host.output(OutputStream::Stderr).1, "err\n");
}

fn a_missing_program_ends_with_127<F: Fixture>(mut host: Host<F>) {
    let end = host.run(host.command(RUN, &["/no/such-program"]));
    let RunEnd::StartFailed { code: 127, message } = end else { panic!("{end:?}") };
    assert!(message.contains("/no/such-program"), "{message}");
}

fn output_rotates_and_keeps_its_end<F: Fixture>(mut host: Host<F>) {
    let output = OutputLimits { max_file_bytes: 16 << 10, max_files: 3 };
    assert_eq!(host.run(Launch { output, ..host.shell("seq 50000") }), exited(0));
    let written: String = (1..=50_000).map(|number| format!("{number}\n")).collect();
    let (start, kept) = host.output(OutputStream::Stdout);
    assert!((16 << 10..=48 << 10).contains(&kept.len()), "{} bytes are kept", kept.len());
    assert!(kept == written[start as usize..]);
}

fn signals_arrive_and_a_stop_sends_the_chosen_one<F: Fixture>(mut host: Host<F>) {
    let traps = "trap 'echo hup' HUP; trap 'echo bye; exit 3' USR2";
    let launch = host.shell(&format!("{traps}; echo ready; {AWAIT_RELEASE}"));
    host.start(Launch { stop_signal: Signal::Usr2, ..launch });
    host.await_stdout("ready");
    host.ask(async |drivers| drivers.signal(RUN, HANGUP).await).unwrap();
    host.await_stdout("hup");
    host.drivers().stop(RUN);
    assert_eq!(host.ended(), exited(3));
    assert_eq!(host.stdout(), "ready\nhup\nbye\n");
    assert!(host.ask(async |drivers| drivers.signal(RUN, HANGUP).await).is_err());
}

fn stubborn<F: Fixture>(host: &Host<F>) -> Launch {
    let launch = host.shell(&format!("trap '' TERM; echo ready; {AWAIT_RELEASE}"));
    Launch { kill_timeout: Millis(100), ..launch }
}

fn a_task_that_ignores_the_stop_is_killed<F: Fixture>(mut host: Host<F>) {
    let pid = host.start(stubborn(&host));
    host.await_stdout("ready");
    host.drivers().stop(RUN);
    assert_eq!(host.ended(), exited(137));
    assert!(!is_running(pid));
}

fn a_task_is_stopped_at_its_time_limit<F: Fixture>(mut host: Host<F>) {
    let launch = Launch { time_limit: Some(Millis(500)), ..stubborn(&host) };
    assert_eq!(host.run(launch), RunEnd::TimedOut);
}

fn a_running_task_is_adopted_with_its_output<F: Fixture>(mut host: Host<F>) {
    let script = format!(
        "trap 'exit 5' TERM; echo before; {AWAIT_RELEASE}; echo during; rm $DIR/go; {AWAIT_RELEASE}"
    );
    let pid = host.start(host.shell(&script));
    host.end_agent();
    host.release();
    wait_until("it has written", || !host.folder().join("go").exists());
    host.start_agent();
    host.drivers().adopt(RUN);
    assert_eq!(host.started(), pid);
    host.drivers().stop(RUN);
    assert_eq!(host.ended(), exited(5));
    assert_eq!(host.stdout(), "before\nduring\n");
}

fn an_exit_without_an_agent_keeps_its_code<F: Fixture>(mut host: Host<F>) {
    let pid = host.start(host.shell(&format!("{AWAIT_RELEASE}; echo last; exit 42")));
    host.end_agent();
    host.release();
    wait_until("it has exited", || !is_running(pid));
    host.start_agent();
    host.drivers().adopt(RUN);
    assert_eq!(host.ended(), exited(42));
    assert_eq!(host.stdout(), "last\n");
}

/// The run file, and the notes of whichever shim it has.
fn records<F: Fixture>(host: &Host<F>) -> impl Iterator<Item = PathBuf> {
    let all = ["0.run.0", "0.container", "0.unit/notes"];
    all.map(|name| host.folder().with_file_name(name)).into_iter().filter(|path| path.exists())
}

fn a_task_whose_records_are_gone_is_adopted_and_not_begun_again<F: Fixture>(mut host: Host<F>) {
    let launch = host.shell(&format!("echo start; {AWAIT_RELEASE}; exit 42"));
    let pid = host.start(launch);
    host.end_agent();
    records(&host).for_each(|path| fs::remove_file(path).unwrap());
    host.start_agent();
    host.drivers().adopt(RUN);
    assert_eq!(host.started(), pid);
    host.release();
    assert_eq!(host.ended(), exited(42));
    assert_eq!(host.stdout(), "start\n");
}

fn a_failure_whose_records_are_gone_or_damaged_is_no_success<F: Fixture>(mut host: Host<F>) {
    assert_eq!(host.run(host.shell("exit 1")), exited(1));
    let Some(notes) = records(&host).nth(1) else { return };
    let flipped = fs::read_to_string(&notes).unwrap().replace(r#""code":1"#, r#""code":0"#);
    for text in [&flipped, ""] {
        fs::write(&notes, text).unwrap();
        host.drivers().adopt(RUN);
        assert_eq!(host.ended(), RunEnd::SupervisorDied);
    }
}

fn a_lease_ends_without_an_agent<F: Fixture>(mut host: Host<F>) {
    // Renewed, and never cut short: it takes an agent to tell a supervisor of an earlier end.
    let (processes, lease) = (host.drivers().processes().clone(), Duration::from_secs(4));
    processes.renew_lease(lease).unwrap();
    let (is_starting, started) = mpsc::channel::<()>();
    let renewals = thread::spawn(move || {
        while started.recv_timeout(lease / 40) == Err(mpsc::RecvTimeoutError::Timeout) {
            processes.renew_lease(lease).unwrap();
        }
    });
    let pid = host.start(Launch { leased: true, ..stubborn(&host) });
    drop(is_starting);
    renewals.join().unwrap();
    host.end_agent();
    wait_until("it has been killed", || !is_running(pid));
    host.start_agent();
    host.drivers().adopt(RUN);
    assert_eq!(host.ended(), RunEnd::LeaseEnded);
}

fn commands_run_beside_the_task_and_its_usage_is_known<F: Fixture>(mut host: Host<F>) {
    let busy = "seq 300000 | md5sum >/dev/null";
    let mut launch =
        host.shell(&format!("echo mine >$DIR/note; {busy}; echo ready; {AWAIT_RELEASE}"));
    let mark = host.folder().display().to_string();
    launch.env.insert("MARK".into(), mark.clone());
    host.start(launch);
    host.await_stdout("ready");
    let run = |script: &str, terminal, input: &'static str| {
        let command = ["/bin/sh", "-c", script].map(String::from).into();
        let execution = host.exec(Exec { command, terminal }).unwrap();
        let (code, bytes) = host.ask(async |_| {
            execution.input.send(ExecInput::Bytes(input.into())).await.unwrap();
            execution.finish(4096).await.unwrap()
        });
        (code, String::from_utf8(bytes).unwrap())
    };
    assert_eq!(run("cat $DIR/note -; exit 9", None, "typed"), (9, "mine\ntyped".into()));
    let terminal = Some(TerminalSize { rows: 31, columns: 97 });
    let (code, shown) = run("read line; test -t 1 && stty size", terminal, "\n");
    assert_eq!((code, shown.trim()), (0, "31 97"));

    let command = ["/bin/sh", "-c", "exec sleep 987"].map(String::from).into();
    let exec = Exec { command, terminal: None };
    let abandoned = host.exec(exec.clone()).unwrap();
    let is_it = |pid: &u32| {
        let holds = |file, text: &str| {
            fs::read_to_string(format!("/proc/{pid}/{file}")).is_ok_and(|it| it.contains(text))
        };
        holds("environ", &mark) && holds("cmdline", "sleep\x00987")
    };
    wait_until("the command runs", || all_pids().any(|pid| is_it(&pid)));
    drop(abandoned);
    wait_until("the command has been killed", || !all_pids().any(|pid| is_it(&pid)));
    // So is one that is abandoned while it starts. The next command gives it the time to.
    drop(host.exec(exec).unwrap());
    assert_eq!(run("read line", None, "\n").0, 0);
    wait_until("it has been killed too", || !all_pids().any(|pid| is_it(&pid)));

    let usage = host.ask(async |drivers| drivers.usage(RUN).await).unwrap();
    assert!(usage.cpu_micros > 0 && usage.memory_bytes > 0, "{usage:?}");
    host.release();
    assert_eq!(host.ended(), exited(0));
    assert_eq!(host.ask(async |drivers| drivers.usage(RUN).await), None);
    assert!(host.exec(Exec { command: vec!["true".into()], terminal: None }).is_err());
}
