#![allow(clippy::disallowed_types, reason = "the test runs what the reader wrote")]

use std::{io, process::Command};

use orch_core::spec::{GroupSpec, JobKind, JobSpec, TaskSpec};
use orch_jobfile::{Contents, Options, UnitGoal, read_with, to_native};
use proptest::{collection::vec, prelude::*, sample};

use crate::properties::seeded;

const IDLE: &str = "[Service]\nExecStart=/bin/sleep 9\n";

fn read(name: &str, text: &str, options: &Options) -> Contents {
    read_with(name, text.as_bytes(), options).unwrap_or_else(|problems| panic!("{problems}"))
}

fn unit(name: &str, text: &str) -> JobSpec {
    read(name, text, &Options::default()).jobs.remove(0)
}

fn group(job: &JobSpec) -> &GroupSpec {
    &job.groups[&job.name]
}

fn task(job: &JobSpec) -> &TaskSpec {
    &group(job).tasks[&job.name]
}

fn constraints(job: &JobSpec) -> Vec<String> {
    group(job).rules.constraints.iter().map(ToString::to_string).collect()
}

fn placed(options: &str) -> JobSpec {
    unit("units/web@eu.service", &format!("{IDLE}[X-Fleet]\n{options}"))
}

#[test]
fn every_option_places_the_unit_in_its_old_spelling_too() {
    let new = placed(
        "MachineOf=db@%i.service\nConflicts=%p@*.service %N-b\nMachineMetadata=\"a=2\" \"b=%i\"\nMachineMetadata=a=1 ram>=8",
    );
    let old = placed(
        "X-ConditionMachineOf=db@%i.service\nX-Conflicts=%p@*.service %N-b\nX-ConditionMachineMetadata=a=1 a=2 b=eu ram>=8",
    );
    assert_eq!(new, old);
    assert_eq!(new.name.as_str(), "web@eu.service");
    assert_eq!(new.scheduling.run_with[0].as_str(), "db@eu.service");
    assert_eq!(new.scheduling.conflicts, ["web@*.service", "web@eu-b"]);
    assert_eq!(constraints(&new), ["label.a in 1,2", "label.b = eu", "label.ram >= 8"]);
    assert_eq!(placed("Replaces=old-%n").scheduling.replaces, ["old-web@eu.service"]);
    assert_eq!(placed("Global=no\nGlobal=Yes").kind, JobKind::System);
    assert_eq!(placed("Global=1\nGlobal=false\nMachineID=a").kind, JobKind::Service);
    assert_eq!(
        constraints(&placed("X-ConditionMachineBootID=a\nMachineID=%i")),
        ["host.name = eu"]
    );
    assert_eq!(
        constraints(&placed("X-ConditionMachineID=0123ABCD")),
        ["host.machine_id regexp ^0123abcd"]
    );
}

#[test]
fn all_that_is_wrong_comes_in_one_pass_with_its_line() {
    let text = "[Service]\nExecStart=/bin/a \"b\nRestart=alway\nstray\n[X-Fleet]\nConflict=a\nGlobal=true\nMachineOf=b\nMachineMetadata=a=%H\n[Timer]";
    let wanted = [
        "2:1: a quote is opened",
        "3:1: Restart cannot be `alway`; did you mean `always`?",
        "4:1: expected `Key=value`",
        "6:1: unknown option `Conflict`; did you mean `Conflicts`?",
        "8:1: `Global` cannot be used with `MachineOf`",
        "9:1: `%H` is not known",
        "10:1: a service has no section `Timer`",
    ];
    let found = crate::problems(text);
    assert_eq!(found.len(), wanted.len(), "{found:#?}");
    assert!(
        found.iter().zip(wanted).all(|(found, wanted)| found.starts_with(wanted)),
        "{found:#?}"
    );
    assert!(crate::problems("[Unit]\nAfter=a")[0].contains("needs ExecStart="));
    assert!(crate::problems("[Mount]\nWhat=a")[0].contains("`.mount` unit is not supported"));
}

#[test]
fn comments_spaces_and_the_files_ending_change_nothing() {
    let clean = unit("a.service", "[Service]\nExecStart=/bin/echo a \\\n  b\n");
    let untidy = "# A\n\n[Service] \n ExecStart = /bin/echo a \\ \n; B\n  b  ";
    assert_eq!(unit("a.service.txt", untidy), clean);
    assert_eq!(task(&clean).command, ["/bin/echo", "a", "b"]);
    assert_ne!(unit("<stdin>", IDLE).name, unit("<stdin>", untidy).name);
}

#[test]
fn a_unit_is_submitted_loaded_or_started_and_a_template_is_only_submitted() {
    let state = |name: &str, goal| {
        let options = Options { unit_goal: goal, ..Options::default() };
        let job = read(name, &format!("{IDLE}[X-Fleet]\nMachineID=%i"), &options).jobs.remove(0);
        (group(&job).count, group(&job).hold)
    };
    let goals = [UnitGoal::Submitted, UnitGoal::Loaded, UnitGoal::Started];
    assert_eq!(goals.map(|goal| state("a@1.service", goal)), [(0, false), (1, true), (1, false)]);
    assert_eq!(goals.map(|goal| state("a@.service", goal)), [(0, false); 3]);
}

#[test]
fn a_timer_brings_its_service_and_goes_where_that_would() {
    let include = |name: &str| match name {
        "dump@.service" => Ok(format!("{IDLE}[X-Fleet]\nMachineOf=db@%i.service").into()),
        _ => Err(io::ErrorKind::NotFound.into()),
    };
    let options = Options { include: Some(&include), ..Options::default() };
    let timer = "[Timer]\nOnCalendar=daily\n[X-Fleet]\nMachineOf=%N.service";
    let job = read("dump@2.timer", timer, &options).jobs.remove(0);
    assert_eq!(task(&job).unit.as_ref().unwrap().companions["dump@2.service"], IDLE);
    assert_eq!(job.scheduling.run_with, ["db@2.service".parse().unwrap()]);
    let warnings = read("other.timer", timer, &options).warnings;
    assert!(warnings.iter().any(|it| it.message.contains("the host must have it")));
}

#[test]
fn a_directive_that_a_process_cannot_honour_needs_systemd() {
    for lines in [
        "Type=forking",
        "PrivateTmp=yes",
        "ExecStop=+/bin/a",
        "ExecStop=/bin/a %t",
        "[Unit]\nRequires=docker.service",
    ] {
        assert!(task(&unit("a.service", &format!("{IDLE}{lines}"))).command.is_empty(), "{lines}");
    }
}

#[test]
fn the_stand_in_runs_commands_in_order_with_systemds_words_and_variables() {
    let text = r#"[Service]
Environment="TWO=a  b" STAR=*
EnvironmentFile=-/nowhere/at/all
ExecStartPre=-/bin/false
ExecStartPre=/usr/bin/printf <%%s> $TWO ${TWO} $STAR x$TWO $$TWO "it's" %i \; ; /bin/echo
ExecStart=/bin/sh -c 'echo "main\x21"; exit 3'
ExecStop=/bin/echo stop
ExecStopPost=/bin/echo last
"#;
    let command = task(&unit("a@7.service", text)).command.clone();
    let output = Command::new(&command[0]).args(&command[1..]).output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert_eq!(printed, "<a><b><a  b><*><x$TWO><$TWO><it's><7><;>\nmain!\nstop\nlast\n");
    assert_eq!(output.status.code(), Some(3));
}

/// The stand-in's exit code and output.
fn stand_in(lines: &str, input: &str) -> (i32, String) {
    let command = task(&unit("a.service", &format!("[Service]\n{lines}"))).command.clone();
    let mut piped = Command::new("sh");
    piped.args(["-c", r#"printf %s "$0" | "$@""#, input]).args(command);
    let output = piped.output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}

#[test]
fn the_stand_in_fails_if_any_command_does_or_a_one_shot_is_cut_short() {
    for (lines, code) in [
        ("ExecStop=/bin/true\nExecStopPost=/bin/true", 0),
        ("ExecStop=-/bin/false\nExecStopPost=-/bin/false", 0),
        ("ExecStop=/bin/sh -c 'exit 4'\nExecStopPost=/bin/sh -c 'exit 5'", 4),
        ("ExecStopPost=/bin/sh -c 'exit 5'", 5),
        ("ExecStartPost=/bin/sh -c 'kill $$PPID'\nExecStartPost=/bin/true", 143),
    ] {
        let lines = format!("Type=oneshot\nExecStart=/bin/true\n{lines}");
        assert_eq!(stand_in(&lines, "").0, code, "{lines}");
    }
}

#[test]
fn the_stand_in_gives_a_value_of_an_environment_file_whole_or_does_not_start() {
    let read = |file| stand_in("EnvironmentFile=-/dev/stdin\nExecStart=/usr/bin/printenv A", file);
    for (file, value) in [
        ("# A=\"\n; A='\nA=it's # \"so\"", "it's # \"so\"\n"),
        (" A = \" b \" \r\nexport A=c\r\n", " b \n"),
        (r#"A='{"b": "\n"}'"#, "{\"b\": \"\\n\"}\n"),
        ("A=", "\n"),
    ] {
        assert_eq!(read(file), (0, value.into()), "{file}");
    }
    for file in ["B=\"b\nA=c\n\"", "B=b\\\nA=c", r#"A="b\"c""#, "A='b' 'c'", "A=\"b\" # c", "A='"] {
        assert_eq!(read(file), (1, String::new()), "{file}");
    }
}

const PIECES: [&str; 30] = [
    "\n",
    "\n",
    "\\",
    "\"",
    "'",
    " ",
    "%",
    "%i",
    "$",
    "${A}",
    ";",
    "-",
    "é",
    "\\x4",
    "=",
    "[",
    "#",
    "\t",
    "a",
    "\nExecStop=",
    "\nExecStartPre=",
    "\nEnvironment=",
    "\nUser=",
    "\nType=oneshot",
    "\nRestart=always",
    "\nRestartSec=",
    "\n[X-Fleet]",
    "\nConflicts=",
    "\nMachineMetadata=a",
    "\nGlobal=1",
];

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn any_unit_is_refused_or_gives_a_job_that_converts(pieces in vec(sample::select(&PIECES[..]), 0..10)) {
        let text = format!("[Service]\nExecStart=/bin/a {}", pieces.concat());
        for job in orch_jobfile::read("a@1.service", text.as_bytes()).unwrap_or_default() {
            prop_assert_eq!(to_native(&job).err(), None);
        }
    }
}
