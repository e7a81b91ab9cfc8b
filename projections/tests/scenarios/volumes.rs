use std::sync::Arc;

use orch_core::{model::volume::*, *};

use crate::cluster::{Cluster, host_info, job, name, status};

const DB: &str = "name: db, volumes: {data: instance}, mounts: ['data:data']";
const RENAMED: &str = "name: db, volumes: {files: instance}, mounts: ['files:data']";

/// Does for an instance what its host would before it starts, and gives its host and folder.
fn prepare(cluster: &mut Cluster, index: u32) -> (Name, VolumeFolder) {
    let attempt = cluster.attempt("db", index);
    if let (_, Some(folder)) = cluster.state().folders_for(&attempt).unwrap().remove(0) {
        return (attempt.host.clone(), folder);
    }
    let spec = &cluster.state().job(&attempt.job).unwrap().version(attempt.version).unwrap().spec;
    let name = VolumeName::of_group(spec, &attempt.group).pop_first().unwrap();
    let index = name.group.as_ref().map_or(0, |_| index);
    let folder = VolumeFolder::new(attempt.id, &name, index);
    let label = VolumeLabel { name, index, renames: 0 };
    cluster.report(&attempt.host, Report::Volume(VolumeReport::Found(folder.clone(), label)));
    (attempt.host.clone(), folder)
}

fn running(fields: &str) -> (Cluster, (Name, VolumeFolder)) {
    let mut cluster = Cluster::of(&[("a", 4), ("b", 4)]);
    cluster.submit(fields);
    let place = prepare(&mut cluster, 0);
    (cluster, place)
}

fn order(cluster: &mut Cluster, order: VolumeOrder) -> Result<Outcome, String> {
    let command = Command::OrderVolume { namespace: Name::DEFAULT, order };
    cluster.request(None, command).map_err(|refusal| refusal.message)
}

fn delete(cluster: &mut Cluster, volume: &str) -> Result<Outcome, String> {
    order(cluster, VolumeOrder::Delete { volume: volume.into() })
}

fn rename(cluster: &mut Cluster, volume: &str, to: &str) -> Result<Outcome, String> {
    order(cluster, VolumeOrder::Rename { volume: volume.into(), to: to.into(), index: None })
}

#[track_caller]
fn assert_refused(cluster: &mut Cluster, fields: &str, why: &str) {
    let said = cluster.try_submit(fields).unwrap_err().message;
    assert!(said.contains(why), "{said}");
}

fn other_than(host: &Name) -> &'static str {
    if *host == name("a") { "b" } else { "a" }
}

#[test]
fn a_job_comes_back_to_its_volume_after_a_purge_and_after_retirement() {
    for retires in [false, true] {
        let (mut cluster, place) = running(DB);
        cluster.settings.max_finished_jobs = 0;
        if retires {
            cluster.fail_over();
        }
        cluster.command(Command::StopJob { job: job("db"), purge: !retires });
        cluster.pass_seconds(1);
        assert!(cluster.state().job(&job("db")).is_none());
        assert_refused(&mut cluster, RENAMED, "the data in db/db/data is left unused");

        cluster.command(Command::CordonHost { host: place.0.clone(), cordoned: true });
        cluster.submit(DB);
        assert_eq!(cluster.state().attempts().count(), 0);
        cluster.command(Command::CordonHost { host: place.0.clone(), cordoned: false });
        assert_eq!(prepare(&mut cluster, 0), place);
    }
}

#[test]
fn every_way_to_an_empty_volume_is_refused_until_it_is_created() {
    let in_group = "name: db, groups: {main: {volumes: {data: instance}, \
                    tasks: {t: {command: [x], mounts: ['data:data']}}}}";
    let moved =
        "name: db, volumes: {data: instance, new: instance}, mounts: ['new:data', 'data:old']";
    for (changed, new) in [
        (RENAMED, "db/db/files"),
        (in_group, "db/main/data"),
        ("name: db, volumes: {data: job}, mounts: ['data:data']", "db/data"),
        (moved, "db/db/new"),
    ] {
        let (mut cluster, _) = running(DB);
        assert_refused(&mut cluster, changed, &format!("`orch volume create {new}`"));
        order(&mut cluster, VolumeOrder::Create { name: new.into() }).unwrap();
        cluster.submit(changed);
        assert_eq!(cluster.state().volumes().all().count(), 1);
    }
}

#[test]
fn more_instances_and_a_further_volume_need_no_consent_but_a_detour_does() {
    let (mut cluster, _) = running(DB);
    cluster.submit(&format!("{DB}, count: 2"));
    cluster
        .submit("name: db, volumes: {data: instance, wal: job}, mounts: ['data:data', 'wal:wal']");
    cluster.submit("name: db");
    assert_refused(&mut cluster, RENAMED, "`orch volume rename db/db/data db/db/files`");
}

#[test]
fn a_host_volume_is_not_swapped_for_an_empty_one() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.submit("name: db, volumes: {data: {path: /srv/db}}, mounts: ['data:data']");
    assert_refused(&mut cluster, DB, "where the task has had the host's /srv/db");
}

#[test]
fn a_system_jobs_data_is_not_left_behind_by_its_number() {
    let mut cluster = Cluster::of(&[("a", 4), ("b", 4)]);
    cluster.submit(&format!("{DB}, kind: system"));
    let place = prepare(&mut cluster, 1);
    cluster.stop("db");
    assert_refused(&mut cluster, DB, "db/db/data --index 0`");
    let (volume, to) = (place.1.id_on(&place.0), "db/db/data".into());
    order(&mut cluster, VolumeOrder::Rename { volume, to, index: Some(0) }).unwrap();
    cluster.submit(DB);
    assert_eq!(prepare(&mut cluster, 0), place);
}

#[test]
fn a_renamed_volume_takes_its_data_along_and_a_revert_does_not_leave_it() {
    let (mut cluster, place) = running(DB);
    assert!(rename(&mut cluster, "db/db/data", "db/db/files").unwrap_err().contains("in use"));
    cluster.stop("db");
    rename(&mut cluster, "db/db/data", "db/db/files").unwrap();
    cluster.submit(RENAMED);
    assert_eq!(prepare(&mut cluster, 0), place);
    let order = JobOrder::Revert { version: Some(1) };
    let revert = Command::OrderJob { job: job("db"), order, unprivileged: false };
    assert!(cluster.request(None, revert).unwrap_err().message.contains("new, empty volume"));
}

#[test]
fn a_volume_in_use_is_not_deleted_and_one_on_a_lost_host_can_be_given_up() {
    let (mut cluster, (home, folder)) = running(DB);
    assert!(delete(&mut cluster, "db/db/data").unwrap_err().contains("in use"));
    let order = VolumeOrder::Delete { volume: folder.id_on(&home) };
    let foreign = cluster.request(None, Command::OrderVolume { namespace: name("other"), order });
    assert_eq!(foreign.unwrap_err().kind, RefusalKind::NotFound);

    cluster.silent.insert(home.clone());
    cluster.pass_seconds(120);
    assert!(cluster.state().attempts().all(|it| !it.is_live()));
    delete(&mut cluster, "db/db/data").unwrap();
    cluster.pass_seconds(1);
    assert_eq!(*prepare(&mut cluster, 0).0, *other_than(&home));
    assert_eq!(cluster.state().volumes().get(&home, &folder).unwrap().stage, VolumeStage::Deleting);
}

#[test]
fn a_host_cannot_delete_a_volume_and_a_missing_one_stays_its_instances() {
    let (mut cluster, (home, folder)) = running(DB);
    cluster.skip();
    for report in [VolumeReport::Deleted, VolumeReport::Missing, VolumeReport::Missing] {
        cluster.report(&home, Report::Volume(report(folder.clone())));
    }
    cluster.expect("volume_missed db");
    assert_eq!(prepare(&mut cluster, 0), (home.clone(), folder.clone()));
    delete(&mut cluster, "db/db/data").unwrap();
    cluster.pass_seconds(1);
    assert_ne!(prepare(&mut cluster, 0).1, folder);
}

#[test]
fn a_lost_attempt_is_not_taken_back_onto_a_volume_that_was_given_up() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.submit(DB);
    prepare(&mut cluster, 0);
    let lost = cluster.attempt("db", 0);
    cluster.silent.insert(name("a"));
    cluster.pass_seconds(120);
    delete(&mut cluster, "db/db/data").unwrap();
    cluster.rejoin("a", host_info(4, &[]), vec![(lost.id, lost.status.clone())]);
    assert_ne!(cluster.attempt("db", 0).id, lost.id);
}

#[test]
fn an_attempt_that_was_placed_before_its_data_was_heard_of_does_not_start() {
    let mut cluster = Cluster::of(&[("a", 4), ("b", 4)]);
    cluster.submit(DB);
    let (attempt, name) =
        (cluster.attempt("db", 0), VolumeName::parse(&Name::DEFAULT, "db/db/data"));
    let (home, name) = (other_than(&attempt.host), name.unwrap());
    let folder = VolumeFolder::new("0000000a-7".parse().unwrap(), &name, 0);
    let found = VolumeReport::Found(folder, VolumeLabel { name, index: 0, renames: 0 });
    cluster.report(home, Report::Volume(found));
    let why = gotemplate::Halt::Failed(format!("db/db/data is on host {home}"));
    assert_eq!(cluster.state().folders_for(&attempt), Err(why));
    cluster.exit("db", 0, 1);
    cluster.pass_seconds(60);
    assert_eq!(*cluster.attempt("db", 0).host, *home);
}

#[test]
fn format_1_keeps_its_volumes_and_lists_them_once_it_rises() {
    let mut cluster = Cluster::at_format_1(&[]);
    let old = HostInfo { understands: FormatVersion::FIRST, ..host_info(4, &[]) };
    cluster.command(Command::JoinHost { host: name("a"), info: Arc::new(old), attempts: vec![] });
    cluster.submit(DB);
    let first = cluster.attempt("db", 0).id;
    let task = TaskStatus { state: InstanceState::Running, pid: Some(7), ..TaskStatus::default() };
    cluster.set_status(
        "db",
        0,
        AttemptStatus { tasks: vec![task], ..status(InstanceState::Running, None) },
    );
    assert_refused(&mut cluster, RENAMED, "new, empty volume");
    assert!(cluster.request(None, Command::StopJob { job: job("db"), purge: true }).is_err());
    assert!(delete(&mut cluster, "db/db/data").unwrap_err().contains("upgraded"));

    // The host is lost before it is upgraded.
    cluster.settings.understands = FormatVersion::SECOND;
    cluster.fail_over();
    cluster.silent.insert(name("a"));
    cluster.join("b", host_info(4, &[]));
    cluster.pass_seconds(700);
    let listed: Vec<_> = cluster.state().volumes().all().cloned().collect();
    assert_eq!(listed.len(), 1);
    assert_eq!((&listed[0].host, listed[0].folder.maker()), (&name("a"), Some(first)));
    assert_eq!(cluster.attempt("db", 0).id, first);
    delete(&mut cluster, "db/db/data").unwrap();
    cluster.pass_seconds(1);
    assert_eq!(cluster.attempt("db", 0).host, name("b"));
}

#[test]
fn an_instance_does_not_choose_between_two_volumes_of_its_number() {
    let mut cluster = Cluster::of(&[("a", 4), ("b", 4)]);
    cluster.submit(&format!("{DB}, host: b"));
    let place = prepare(&mut cluster, 0);
    cluster.stop("db");
    cluster.submit(&format!("{DB}, kind: system"));
    let (host, folder) = prepare(&mut cluster, 0);
    cluster.stop("db");
    assert_refused(&mut cluster, DB, "could start on any of");
    delete(&mut cluster, &folder.id_on(&host)).unwrap();
    cluster.submit(DB);
    assert_eq!(prepare(&mut cluster, 0), place);
}

#[test]
fn a_path_that_has_had_data_is_known_by_any_spelling_and_in_a_renamed_group() {
    for path in ["data", "data/", "./data", "/data", "${task.dir}/data"] {
        let both = format!(
            "volumes: {{data: instance, new: instance}}, mounts: ['new:{path}', 'data:old']"
        );
        assert_refused(&mut running(DB).0, &format!("name: db, {both}"), "where the task has had");
    }
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.submit("name: db, volumes: {data: {path: /srv}}, mounts: ['data:data']");
    let main = "{command: [x], volumes: {data: instance}, mounts: ['data:data']}";
    assert_refused(&mut cluster, &format!("name: db, groups: {{main: {main}}}"), "the host's /srv");
}

#[test]
fn an_instance_is_not_moved_away_from_a_volume_that_its_host_has_yet_to_tell_of() {
    let mut cluster = Cluster::of(&[("a", 4), ("b", 4)]);
    cluster.submit(DB);
    let first = cluster.attempt("db", 0);
    cluster.command(Command::MoveAttempts { attempts: vec![first.id] });
    assert!(cluster.state().attempts().all(|attempt| attempt.host == first.host));
}
