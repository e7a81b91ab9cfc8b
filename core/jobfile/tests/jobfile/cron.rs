//! An imported cron line ticks when it does at home.

use orch_core::{Timestamp, spec::JobSpec};
use orch_jobfile::Options;

use crate::job;

/// A Thursday.
const FROM: &str = "2026-12-31T06:40:10Z";

fn nomad(line: &str) -> String {
    let task = "task \"t\" {\n driver = \"exec\"\n config { command = \"x\" }\n}";
    format!("job \"j\" {{\n type = \"batch\"\n periodic {{ crons = [\"{line}\"] }}\n {task}\n}}")
}

fn assert_ticks(job: &JobSpec, expected: &str, line: &str) {
    let calendar = job.schedule.as_ref().unwrap().calendar().unwrap();
    let mut tick: Timestamp = FROM.parse().unwrap();
    for time in expected.split(' ') {
        tick = calendar.next(tick).unwrap();
        assert_eq!(tick, format!("{time}Z").parse().unwrap(), "{line}");
    }
}

#[test]
fn only_a_time_that_the_clocks_skip_gets_a_warning() {
    for (line, warnings) in [
        ("30 2 * * *", 1),
        ("0 30 2 1 * * *", 1),
        ("30 2 * * MON", 0),
        ("0 3 * * *", 0),
        ("@hourly", 0),
    ] {
        let zoned = nomad(line).replace("{ crons", "{\ntime_zone = \"Europe/Berlin\"\ncrons");
        let file = zoned.replace("\"] }", "\"]\n}");
        let read = orch_jobfile::read_with("j", file.as_bytes(), &Options::default()).unwrap();
        assert_eq!(read.warnings.len(), warnings, "{line}");
    }
}

#[test]
fn a_nomad_line_ticks_as_in_nomad() {
    for (line, ticks) in [
        ("30 2 * * *", "2027-01-01T02:30:00 2027-01-02T02:30:00"),
        ("0 0 * * * *", "2027-01-01T00:00:00 2027-01-02T00:00:00"),
        ("*/5 * * * * *", "2026-12-31T06:45:00 2026-12-31T06:50:00"),
        (" 0 */3\\t* * * * ", "2026-12-31T09:00:00 2026-12-31T12:00:00"),
        ("0 4 1 FEB ? 2030", "2030-02-01T04:00:00"),
        ("0 9 * * MON-FRI *", "2026-12-31T09:00:00 2027-01-01T09:00:00 2027-01-04T09:00:00"),
        ("*/20 * * * * * *", "2026-12-31T06:40:20 2026-12-31T06:40:40"),
        ("0 0 0 1 1 * */4", "2030-01-01T00:00:00 2034-01-01T00:00:00"),
        ("0 0 0 * * * * /bin/x", "2027-01-01T00:00:00"),
        ("0 ? * * * ?", "2026-12-31T07:00:00"),
        ("0 0 * February Monday", "2027-02-01T00:00:00 2027-02-08T00:00:00"),
        ("0 0 * * 1/2", "2027-01-01T00:00:00 2027-01-04T00:00:00"),
        ("0 0 * * 5-7", "2027-01-01T00:00:00 2027-01-02T00:00:00 2027-01-08T00:00:00"),
        ("0 0 * * 0-7", "2027-01-01T00:00:00 2027-01-02T00:00:00 2027-01-03T00:00:00"),
        ("0 0 1,* * 1", "2027-01-04T00:00:00"),
        ("0 0 L * * *", "2027-01-31T00:00:00 2027-02-28T00:00:00"),
        ("0 0 * * 5#2 *", "2027-01-08T00:00:00 2027-02-12T00:00:00"),
        ("@weekly", "2027-01-03T00:00:00"),
    ] {
        assert_ticks(&job(nomad(line)), ticks, line);
    }
}

#[test]
fn nomads_json_is_read_in_the_same_way() {
    let task = r#"{"Name": "t", "Driver": "exec", "Config": {"command": "x"}}"#;
    let file = format!(
        r#"{{"Job": {{"ID": "j", "Type": "batch", "Periodic": {{"Spec": "0 0 * * * *"}},
            "TaskGroups": [{{"Name": "g", "Tasks": [{task}]}}]}}}}"#
    );
    assert_ticks(&job(file), "2027-01-01T00:00:00 2027-01-02T00:00:00", "JSON");
}

#[test]
fn a_line_that_means_the_same_keeps_its_text_and_a_sunday_without_effect_is_warned_of() {
    for line in ["30  2 * * mon-fri", "0 0 ? * 0-7", "0 0 0 * * * *", "@daily"] {
        assert_eq!(job(nomad(line)).schedule.unwrap().cron, [line]);
    }
    let read =
        orch_jobfile::read_with("j", nomad("0 0 * * SAT-SUN").as_bytes(), &Options::default());
    let warnings = read.unwrap().warnings;
    assert!(warnings[0].to_string().contains("list Sunday on its own"), "{warnings:?}");
}

#[test]
fn six_fields_of_a_native_file_start_with_seconds() {
    let job = job("name: j\nkind: batch\ncommand: [x]\nschedule: '0 0 * * * *'");
    assert_ticks(&job, "2026-12-31T07:00:00 2026-12-31T08:00:00", "native");
}
