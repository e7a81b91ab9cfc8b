//! The parts of tests/differential that need no running orch: that its cases ask about all that orch
//! accepts, and the times of launches.
#![allow(clippy::disallowed_methods, reason = "the test has I/O, and the reader has none")]

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use orch_core::{Timestamp, gotemplate, spec::nomad_host};
use orch_jobfile::{Options, nomad_fields_of, nomad_function_names};

/// Ends a line within a probe.
const NEWLINE: &str = " ; ";

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/differential").join(name)
}

fn text(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap()
}

fn answers(case: &str) -> BTreeMap<String, String> {
    serde_json::from_str(&text(&format!("answers/{case}.json"))).unwrap()
}

/// Those that Nomad has been asked, and has answered without a failure.
fn probes(case: &str) -> Vec<String> {
    answers(case).into_iter().filter(|(_, it)| it != "(fails)").map(|(probe, _)| probe).collect()
}

fn framed(frame: &str, probe: &str) -> String {
    let probe = probe.trim_start_matches("! ").replace(NEWLINE, "\n");
    text(&format!("jobs/{frame}.frame")).replace("@JOB@", "j").replace("@PROBES@", &probe)
}

fn jobs() -> Vec<String> {
    let files = fs::read_dir(path("jobs")).unwrap().map(|entry| entry.unwrap().path());
    let files = files.filter(|file| file.extension().is_some_and(|it| it == "nomad"));
    let mut jobs: Vec<_> = files.map(|file| fs::read_to_string(file).unwrap()).collect();
    let constraint = |probe| format!("group \"g\" {{ ; constraint {{ ; {probe} ; }} ; }}");
    jobs.extend(probes("constraints").into_iter().map(|it| framed("constraint", &constraint(it))));
    jobs.extend(probes("placements").iter().map(|it| framed("placement", it)));
    jobs.extend(probes("launches").iter().map(|it| framed("launch", it)));
    jobs
}

/// All that orch accepts, and whether a case asks about it.
fn accepted() -> BTreeMap<String, bool> {
    let include = |name: &str| fs::read(path("jobs").join(name));
    let given = ["image", "scratch", "downloads", "release"];
    let environment = given.map(|name| (format!("NOMAD_VAR_{name}"), "http://x".into())).into();
    let options = Options { include: Some(&include), environment, ..Options::default() };
    let (mut all, jobs) = (BTreeMap::<String, bool>::new(), jobs());
    for (field, is_used) in jobs.iter().flat_map(|job| nomad_fields_of(job, &options)) {
        *all.entry(field).or_default() |= is_used;
    }
    let mut add = |kind: &str, names: Vec<&str>, texts: Vec<String>| {
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
        let words: BTreeSet<_> = texts.iter().flat_map(|it| it.split(|c| !is_in_name(c))).collect();
        let is_used =
            |name| words.iter().any(|it| *it == name || it.split('.').next() == Some(name));
        all.extend(names.into_iter().map(|name| (format!("{kind} {name}"), is_used(name))));
    };
    let actions = jobs.iter().flat_map(|job| job.split("{{").skip(1));
    let actions = actions.filter_map(|it| Some(it.split_once("}}")?.0.to_owned()));
    let templates = [probes("templates"), probes("secrets"), actions.collect()].concat();
    add("template", gotemplate::function_names().collect(), templates);
    add("hcl", nomad_function_names().collect(), probes("expressions"));
    let of_hosts = nomad_host::ATTRIBUTES.iter().map(|(name, _)| *name).collect();
    add("host", of_hosts, [probes("constraints"), probes("variables")].concat());
    all
}

#[test]
fn the_cases_ask_about_every_field_variable_and_function_that_orch_accepts() {
    let (table, accepted) = (text("uncompared.tsv"), accepted());
    let rows = table.lines().skip(1).map(|row| row.split_once('\t').expect("names, then why"));
    let excused: BTreeSet<&str> = rows.flat_map(|(names, _)| names.split(", ")).collect();
    let unasked = accepted.iter().filter(|(_, is_used)| !**is_used).map(|(name, _)| name.as_str());
    let unasked: BTreeSet<&str> = unasked.collect();
    let [lacking, stale] = [&unasked - &excused, &excused - &unasked].map(Vec::from_iter);
    assert!(
        lacking.is_empty() && stale.is_empty(),
        "Use these in a case of tests/differential, and run `ops/differential record CASE`: {}\n\
         Take these out of uncompared.tsv: {}",
        lacking.join(", "),
        stale.join(", ")
    );
    println!("{} accepted, {} not compared", accepted.len(), excused.len());
}

/// orch may refuse what Nomad refuses or never launches, and warns if it launches that.
#[test]
fn a_periodic_job_launches_when_nomad_would() {
    let mut wrong = Vec::new();
    for (probe, answer) in answers("launches") {
        let file = framed("launch", &probe);
        let read = orch_jobfile::read_with("j", file.as_bytes(), &Options::default());
        let times = answer.split_once(' ').filter(|(_, launch)| !launch.starts_with("0001"));
        let times =
            times.map(|both| <[_; 2]>::from(both).map(|it| it.parse::<Timestamp>().unwrap()));
        match (read, times) {
            (Ok(read), Some([asked, launch])) => {
                let own = read.jobs[0].schedule.as_ref().unwrap().calendar().unwrap().next(asked);
                if own != Some(launch) && read.warnings.is_empty() {
                    wrong.push(format!("{probe}: {launch}, and not {}", own.unwrap_or_default()));
                }
            }
            (Ok(read), None) if read.warnings.is_empty() => wrong.push(format!("{probe}: never")),
            (Err(problems), Some(_)) => wrong.push(problems.to_string()),
            _ => {}
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
