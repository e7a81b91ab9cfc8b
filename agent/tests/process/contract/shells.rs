//! A task that is a line for the shell, and so more than its first process.

use std::fs;

use orch_agent::{drivers::Driver, supervisor::Reload};
use orch_core::spec::{Limits, Signal};
use orch_reconciler::run::{Launch, RunEnd, RunId};

use super::{Fixture, cases::Case, host::Host};
use crate::fixture::{RUN, exited};

/// It takes a moment to save, and says so on standard output.
const APP: &str = "trap 'sleep 0.2; echo saved; exit 3' TERM INT QUIT WINCH
trap 'echo reloaded' HUP
echo ready
while [ -e $DIR/held ]; do sleep 0.05; done";

pub(super) const HANGUP: Reload = Reload { signal: Signal::Hup, is_batch: false };

pub(super) fn all<F: Fixture>() -> Vec<Case<F>> {
    vec![
        ("a_program_behind_a_shell_is_reloaded_and_gets_its_grace", reload_and_grace::<F>),
        ("a_stop_behind_a_shell_is_prompt_and_starts_nothing_more", prompt_stop::<F>),
        ("a_reload_ends_no_program_of_a_batch_pipeline", unhandled_reload::<F>),
        ("a_kill_for_memory_anywhere_ends_the_task_as_such", memory_kill::<F>),
    ]
}

/// Starts the line as the task's next run, and gives how much output there was before.
fn start<F: Fixture>(host: &mut Host<F>, id: RunId, line: &str, stop_signal: Signal) -> usize {
    let before = host.stdout().len();
    host.start(Launch { stop_signal, ..host.command(id, &["/bin/sh", "-c", line]) });
    await_last_line(host, before, "ready");
    before
}

fn await_last_line<F: Fixture>(host: &Host<F>, from: usize, line: &str) {
    crate::fixture::wait_until(line, || host.stdout()[from..].ends_with(&format!("{line}\n")));
}

fn reload_and_grace<F: Fixture>(mut host: Host<F>) {
    fs::write(host.folder().join("app"), APP).unwrap();
    let lines = [
        ("APP", Signal::Term, 3),
        ("cd / && APP && echo next", Signal::Int, 3),
        ("APP | cat", Signal::Term, 0),
        ("while :; do APP; done", Signal::Quit, 3),
        ("(APP; echo next) | cat; echo next", Signal::Term, 0),
        ("APP; echo next", Signal::Winch, 3),
        ("sleep 900 & APP & wait", Signal::Term, 3),
        ("trap : HUP; APP; echo please wait", Signal::Term, 3),
    ];
    for ((line, stop_signal, code), run) in lines.into_iter().zip(0..) {
        let id = RunId { run, ..RUN };
        let from = start(&mut host, id, &line.replace("APP", "sh $DIR/app"), stop_signal);
        host.ask(async |drivers| drivers.signal(id, HANGUP).await).unwrap();
        await_last_line(&host, from, "reloaded");
        host.drivers().stop(id);
        assert_eq!(host.ended(), exited(code), "{line}");
        assert_eq!(&host.stdout()[from..], "ready\nreloaded\nsaved\n", "{line}");
    }

    // This wrapper dies of the stop signal, while its program still needs the pipe.
    fs::write(host.folder().join("wrapper"), "sh $DIR/app; echo next").unwrap();
    let id = RunId { run: lines.len() as u32, ..RUN };
    let from = start(&mut host, id, "sh $DIR/wrapper | cat", Signal::Term);
    host.drivers().stop(id);
    assert_eq!(host.ended(), exited(0));
    assert_eq!(&host.stdout()[from..], "ready\nsaved\n");
}

fn unhandled_reload<F: Fixture>(mut host: Host<F>) {
    start(&mut host, RUN, "echo ready; sleep 900 | sleep 900; echo next", Signal::Term);
    let reload = Reload { is_batch: true, ..HANGUP };
    let refusal = host.ask(async |drivers| drivers.signal(RUN, reload).await).unwrap_err();
    assert!(refusal.to_string().contains("handles SIGHUP"), "{refusal}");
    host.drivers().stop(RUN);
    assert_eq!((host.ended(), &*host.stdout()), (exited(143), "ready\n"));
}

/// The kill timeout is an hour.
fn prompt_stop<F: Fixture>(mut host: Host<F>) {
    let lines = [
        ("echo ready; sleep 900 | sleep 900; echo next", Signal::Term, 143),
        ("echo ready; while :; do :; done", Signal::Usr1, 138),
        ("sleep 900 & sleep 0.1; echo ready; wait; echo next", Signal::Int, 143),
    ];
    for ((line, stop_signal, code), run) in lines.into_iter().zip(0..) {
        let id = RunId { run, ..RUN };
        let from = start(&mut host, id, line, stop_signal);
        host.drivers().stop(id);
        assert_eq!(host.ended(), exited(code), "{line}");
        assert_eq!(&host.stdout()[from..], "ready\n", "{line}");
    }
}

fn memory_kill<F: Fixture>(mut host: Host<F>) {
    if !rustix::process::geteuid().is_root() {
        return;
    }
    let limits = Limits { memory_bytes: Some(16 << 20), ..Limits::default() };
    // It is killed in the task's first moments, before an engine listens for that.
    let hog = "dd if=/dev/zero of=/dev/null bs=100M count=1";
    for (line, run) in [format!("{hog} | wc -l"), format!("{hog}; sleep 900; true")].iter().zip(0..)
    {
        let launch = host.command(RunId { run, ..RUN }, &["/bin/sh", "-c", line]);
        let end = host.run(Launch { limits, ..launch });
        assert!(matches!(end, RunEnd::OutOfMemory { limit, .. } if limit == 16 << 20), "{end:?}");
    }
}
