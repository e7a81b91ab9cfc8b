//! What a job still means once it has left the live state.

use orch_core::{Command, JobPhase, JobRemembered, RefusalKind};
use orch_projections::Settings;

use crate::cluster::{Cluster, job, spec};

const MIGRATE: &str = "name: migrate, kind: batch";
const APP: &str = "name: app, kind: batch, depends_on: migrate";

/// Every job retires as soon as it has finished.
fn retired_with(code: i32) -> Cluster {
    let settings = Settings { max_finished_jobs: 0, max_retired_jobs: 4, ..Settings::default() };
    let mut cluster = Cluster::with_settings(settings, &[("a", 4)]);
    cluster.submit(MIGRATE);
    cluster.finish("migrate", code);
    cluster.fail_over();
    assert_eq!(cluster.state().jobs().len(), 0);
    cluster
}

#[test]
fn what_depends_on_it_starts_or_fails() {
    assert_eq!(retired_with(0).together(&[APP], false), "+app/0");
    let mut cluster = retired_with(1);
    assert_eq!(cluster.together(&[APP], false), "");
    assert_eq!(cluster.state().retired().get(&job("app")).unwrap().phase, JobPhase::Failed);
}

#[test]
fn it_runs_again_when_a_live_job_would() {
    let (changed, harmless) =
        (format!("{MIGRATE}, env: {{A: b}}"), format!("{MIGRATE}, priority: 9"));
    for (code, file, again, moves, version) in [
        (0, MIGRATE, false, "", 1),
        (0, &harmless, false, "", 2),
        (0, MIGRATE, true, "+migrate/0", 2),
        (0, &changed, false, "+migrate/0", 2),
        (1, MIGRATE, false, "+migrate/0", 2),
    ] {
        let mut cluster = retired_with(code);
        assert_eq!(cluster.together(&[file], again), moves, "{file}");
        assert_eq!(cluster.state().version_of(&job("migrate")), version, "{file}");
    }
}

#[test]
fn a_retired_stage_runs_again_only_after_a_new_result() {
    let mut cluster = retired_with(0);
    cluster.submit(APP);
    cluster.finish("app", 0);
    assert_eq!(cluster.together(&[APP, MIGRATE], false), "");
    assert_eq!(cluster.together(&[APP, &format!("{MIGRATE}, env: {{A: b}}")], false), "+migrate/0");
    assert_eq!(cluster.finish("migrate", 0), "+app/0");
}

#[test]
fn it_keeps_its_version_until_it_is_purged() {
    let mut cluster = retired_with(0);
    let at = |version| {
        let (spec, if_version) = (spec(MIGRATE), Some(version));
        Command::SubmitJob {
            spec,
            again: false,
            if_version,
            if_finished: false,
            after: vec![],
            uncounted: Vec::new(),
            screened: false,
        }
    };
    assert_eq!(cluster.request(None, at(0)).unwrap_err().kind, RefusalKind::Conflict);
    assert_eq!(cluster.command(at(1)).seq, None);
    let record = cluster.state().retired().get(&job("migrate")).unwrap().clone();
    let (jobs, as_of) =
        (vec![JobRemembered { job: job("migrate"), record }], cluster.state().next_seq());
    cluster.command(Command::PurgeRetiredJob { job: job("migrate") });
    let late = cluster.request(None, Command::RememberJobs { jobs, as_of });
    assert_eq!(late.unwrap_err().kind, RefusalKind::Unavailable);
    assert_eq!(cluster.moves_of(|it| it.command(at(0))), "+migrate/0");
}

#[test]
fn the_oldest_records_leave_the_state_and_a_server_can_bring_one_back() {
    let mut cluster = retired_with(0);
    let record = cluster.state().retired().get(&job("migrate")).unwrap().clone();
    for number in 0..4 {
        cluster.submit(&format!("name: other{number}, kind: batch, count: 0"));
    }
    assert_eq!(cluster.state().retired().records().len(), 3);
    assert_eq!(cluster.together(&[APP], false), "");
    let (jobs, as_of) =
        (vec![JobRemembered { job: job("migrate"), record }], cluster.state().next_seq());
    assert_eq!(cluster.moves_of(|it| it.command(Command::RememberJobs { jobs, as_of })), "+app/0");
}

#[test]
fn a_change_that_alters_no_result_runs_only_what_has_not_succeeded() {
    let sweep = |more: &str| format!("name: sweep, kind: batch, {more}");
    let mut cluster = retired_with(0);
    cluster.submit(&sweep("count: 3"));
    [0, 1, 0].into_iter().zip(0..).for_each(|(code, index)| cluster.exit("sweep", index, code));
    assert_eq!(cluster.together(&[&sweep("count: 4, time_limit: 1h")], false), "+sweep/1 +sweep/3");
    assert_eq!(cluster.moves_of(Cluster::fail_over), "");
    [1, 3].into_iter().for_each(|index| cluster.exit("sweep", index, 0));
    let record = cluster.state().retired().get(&job("sweep")).unwrap();
    assert_eq!((record.phase, record.groups[0].succeeded), (JobPhase::Completed, 4));

    assert_eq!(cluster.together(&[&sweep("count: 2")], false), "");
    assert_eq!(cluster.together(&[&sweep("count: 5")], false), "+sweep/4");
    let moves = cluster.together(&[&sweep("count: 5, command: [new]")], false);
    assert_eq!(moves.matches('+').count(), 5, "{moves}");
}

#[test]
fn a_group_that_built_on_fewer_results_runs_again() {
    let etl = |count: u32| {
        format!(
            "name: etl, kind: batch, groups: {{map: {{count: {count}, command: [x]}}, \
             sum: {{depends_on: map, command: [x]}}}}"
        )
    };
    let mut cluster = retired_with(0);
    cluster.submit(&etl(1));
    ["map", "sum"].into_iter().for_each(|group| cluster.succeed_in(group, 0));
    assert_eq!(cluster.together(&[&etl(2)], false), "+map/1");
    assert_eq!(cluster.moves_of(|it| it.succeed_in("map", 1)), "+sum/0");
}
