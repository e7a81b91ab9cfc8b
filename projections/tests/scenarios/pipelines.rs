//! Jobs that are submitted together.

use orch_core::{Actor, Command, JobPhase, Refusal, Request, RolloutState};
use orch_projections::{Settings, rehearse};

use crate::cluster::{Cluster, job, spec};

const LOAD: &str = "name: load, kind: batch";
const NEW_LOAD: &str = "name: load, kind: batch, command: [new]";
const SUM: &str = "name: sum, kind: batch, depends_on: load";
const MAIL: &str = "name: mail, kind: batch, depends_on: sum";

impl Cluster {
    fn try_together(&mut self, jobs: &[&str], again: bool) -> Result<(), Refusal> {
        let request =
            |fields: &&str| Request::new(Actor::user("test"), Command::submit(spec(fields), again));
        let requests: Vec<_> = jobs.iter().map(request).collect();
        for turn in rehearse(self.state(), &Settings::default(), &requests)? {
            let (spec, after) = (spec(jobs[turn.position]), turn.after);
            self.command(Command::SubmitJob {
                uncounted: Vec::new(),
                screened: false,
                spec,
                again,
                if_version: None,
                if_finished: false,
                after,
            });
        }
        Ok(())
    }

    pub(crate) fn together(&mut self, jobs: &[&str], again: bool) -> String {
        self.moves_of(|cluster| cluster.try_together(jobs, again).unwrap())
    }

    pub(crate) fn finish(&mut self, job: &str, code: i32) -> String {
        self.moves_of(|cluster| cluster.exit(job, 0, code))
    }
}

fn completed() -> Cluster {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.together(&[MAIL, SUM, LOAD], false);
    ["load", "sum", "mail"].into_iter().for_each(|job| cluster.exit(job, 0, 0));
    cluster
}

#[test]
fn each_stage_waits_for_the_new_run_of_the_one_before() {
    for (load, again) in [(LOAD, true), (NEW_LOAD, false)] {
        for jobs in [[MAIL, SUM, load], [load, SUM, MAIL], [SUM, load, MAIL]] {
            let mut cluster = completed();
            assert_eq!(cluster.together(&jobs, again), "+load/0");
            cluster.fail_over();
            assert_eq!(cluster.finish("load", 0), "+sum/0");
            assert_eq!(cluster.finish("sum", 0), "+mail/0");
            cluster.finish("mail", 0);
            assert_eq!(cluster.together(&jobs, false), "");
        }
    }
}

#[test]
fn only_what_comes_after_a_new_result_runs_again() {
    let mut cluster = completed();
    assert_eq!(cluster.together(&[MAIL, SUM, &format!("{LOAD}, priority: 9")], false), "");
    assert_eq!(cluster.together(&[MAIL, &format!("{SUM}, command: [new]"), LOAD], false), "+sum/0");
    assert_eq!(cluster.finish("sum", 0), "+mail/0");
}

#[test]
fn a_submission_that_was_cut_short_is_made_good_by_the_next() {
    let mut cluster = completed();
    cluster.submit(NEW_LOAD);
    assert_eq!(cluster.finish("load", 0), "");
    assert_eq!(cluster.submit(SUM).seq, None);
    assert_eq!(cluster.together(&[SUM, NEW_LOAD], false), "+sum/0");
}

#[test]
fn the_last_failure_of_a_dependency_is_not_held_against_the_new_run() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.together(&[SUM, LOAD], false);
    cluster.finish("load", 1);
    assert_eq!(cluster.phase_of("sum"), JobPhase::Failed);
    assert_eq!(cluster.together(&[SUM, LOAD], false), "+load/0");
    assert_eq!(cluster.finish("load", 0), "+sum/0");
}

#[test]
fn a_stage_that_runs_on_the_old_result_is_stopped_and_waits() {
    for sum in [SUM.into(), format!("{SUM}, command: [new]"), format!("{SUM}, priority: 9")] {
        let mut cluster = Cluster::of(&[("a", 4)]);
        cluster.together(&[SUM, LOAD], false);
        cluster.finish("load", 0);
        assert_eq!(cluster.together(&[&sum, NEW_LOAD], false), "+load/0 -sum/0");
        assert_eq!(cluster.finish("load", 0), "+sum/0");
    }
}

#[test]
fn a_stage_that_waits_for_room_waits_again_for_a_dependency_that_is_run_anew() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    cluster.together(&[&format!("{SUM}, resources: {{cpu: 2}}"), LOAD], false);
    cluster.finish("load", 0);
    cluster.submit(NEW_LOAD);
    assert_eq!(cluster.moves_of(|it| it.join("b", crate::cluster::host_info(4, &[]))), "");
    assert_eq!(cluster.finish("load", 0), "+sum/0");
}

#[test]
fn results_from_two_runs_of_a_dependency_are_not_mixed() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.together(&[&format!("{SUM}, count: 2"), LOAD], false);
    cluster.finish("load", 0);
    [0, 1].into_iter().for_each(|index| cluster.exit("sum", index, index as i32));
    cluster.submit(NEW_LOAD);
    cluster.finish("load", 0);
    let more_time = format!("{SUM}, count: 2, time_limit: 1h");
    assert_eq!(cluster.moves_of(|it| it.submit(&more_time)), "+sum/0 +sum/1");
}

#[test]
fn edges_can_be_reversed_and_a_cycle_is_refused_whole() {
    let mut cluster = Cluster::of(&[]);
    cluster.together(&[MAIL, SUM, LOAD], false);
    let (before, other) = (cluster.log.len(), "name: other, kind: batch");
    let refusal = cluster.try_together(&[other, &format!("{LOAD}, depends_on: mail")], false);
    assert!(refusal.unwrap_err().message.ends_with("load → mail → sum → load"));
    let refusal = cluster.try_together(&[other, &format!("{LOAD}, queue: none")], false);
    assert!(refusal.unwrap_err().message.starts_with("load: "));
    assert_eq!(cluster.log.len(), before);

    cluster.together(&[&format!("{LOAD}, depends_on: mail"), "name: sum, kind: batch"], false);
    assert_eq!(cluster.moves_of(|it| it.join("a", crate::cluster::host_info(4, &[]))), "+sum/0");
    assert_eq!(cluster.finish("sum", 0), "+mail/0");
    assert_eq!(cluster.finish("mail", 0), "+load/0");
}

#[test]
fn a_job_waits_for_the_update_of_a_service_and_fails_with_it() {
    for (program, phase) in [("new", JobPhase::Running), ("sick", JobPhase::Failed)] {
        let mut cluster = Cluster::of(&[("a", 4)]);
        let db = |program| {
            format!("name: db, count: 2, command: [{program}], update: {{healthy_deadline: 5s}}")
        };
        cluster.submit(&db("old"));
        let moves =
            cluster.together(&["name: fill, kind: batch, depends_on: db", &db(program)], false);
        assert_eq!(moves, "-db/0 +db/0");
        cluster.pass_seconds(1);
        assert_eq!(cluster.phase_of("fill"), JobPhase::Pending);
        cluster.pass_seconds(10);
        assert_eq!(cluster.phase_of("fill"), phase);
    }
}

#[test]
fn a_services_update_waits_for_its_migration_and_the_old_version_serves_meanwhile() {
    for code in [0, 1] {
        let mut cluster = Cluster::of(&[("a", 4)]);
        let web = |program| format!("name: web, depends_on: load, command: [{program}]");
        cluster.together(&[&web("old"), LOAD], false);
        cluster.finish("load", 0);
        assert_eq!(cluster.together(&[&web("new"), NEW_LOAD], false), "+load/0");
        cluster.fail_over();
        cluster.exit("web", 0, 1);
        cluster.pass_seconds(5);
        assert!(cluster.attempt("web", 0).is_healthy() && cluster.attempt("web", 0).version == 1);
        assert_eq!(cluster.finish("load", code), if code == 0 { "-web/0 +web/0" } else { "" });
        cluster.pass_seconds(2);
        let rollout = cluster.state().job(&job("web")).unwrap().rollout().unwrap();
        assert_eq!(
            (rollout.state, rollout.reverts.is_some()),
            (RolloutState::Succeeded, code != 0)
        );
    }
}

#[test]
fn at_format_1_a_finished_stage_waits_and_one_that_runs_is_refused() {
    let mut cluster = Cluster::at_format_1(&[("a", 4)]);
    cluster.together(&[SUM, LOAD], false);
    cluster.finish("load", 0);
    let refusal = cluster.try_together(&[SUM, NEW_LOAD], false).unwrap_err();
    assert!(refusal.message.contains("stop it first"), "{refusal}");
    cluster.finish("sum", 0);
    assert_eq!(cluster.together(&[SUM, NEW_LOAD], false), "+load/0");
    assert_eq!(cluster.finish("load", 0), "+sum/0");
}

#[test]
fn a_stage_waits_for_a_new_run_that_lies_behind_a_service() {
    let (db, report) = ("name: db, depends_on: load", "name: report, kind: batch, depends_on: db");
    for (code, moves, phase) in [(0, "+report/0", JobPhase::Running), (1, "", JobPhase::Failed)] {
        let mut cluster = Cluster::of(&[("a", 4)]);
        cluster.together(&[LOAD, db, report], false);
        ["load", "report"].into_iter().for_each(|job| cluster.exit(job, 0, 0));
        let changed = format!("{report}, command: [new]");
        assert_eq!(cluster.together(&[&changed, db, NEW_LOAD], false), "+load/0");
        assert_eq!((&*cluster.finish("load", code), cluster.phase_of("report")), (moves, phase));
    }
}

#[test]
fn nothing_waits_for_a_template_to_complete() {
    let nightly = format!("{LOAD}, schedule: '@daily'");
    let mut cluster = Cluster::of(&[("a", 4)]);
    let said = cluster.try_together(&[SUM, &nightly], false).unwrap_err().message;
    assert!(said.contains("never completes"), "{said}");
    cluster.submit(SUM);
    cluster.submit(&nightly);
    assert_eq!(cluster.phase_of("sum"), JobPhase::Failed);
}
