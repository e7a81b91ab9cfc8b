use std::sync::Arc;

use orch_core::{
    model::{named_volume::*, volume::*},
    protocol::{
        feed::Placement,
        restore_sync::Recollection,
        storage::{Chore, ChoreResult, StorageReport},
    },
    spec::{AccessMode, NfsExport},
    *,
};

use crate::cluster::{Cluster, host_info, job, name, spec, status};

const DB: &str = "name: db, volumes: {data: named}, mounts: ['data:data']";

/// Each host has the plugin `p` with its own name for a zone, and NFS.
fn info(host: &str) -> HostInfo {
    let said = [
        ("csi.p.node", host),
        ("csi.p.controller", "true"),
        ("csi.p.topology.zone", host),
        (NFS_ATTRIBUTE, "true"),
    ];
    HostInfo {
        attributes: said.map(|(key, value)| (key.into(), value.into())).into(),
        ..host_info(4, &[])
    }
}

fn cluster() -> Cluster {
    let mut cluster = Cluster::of(&[]);
    ["a", "b", "c"].into_iter().for_each(|host| cluster.join(host, info(host)));
    cluster
}

fn order(cluster: &mut Cluster, order: VolumeOrder) -> Result<Outcome, String> {
    cluster
        .request(None, Command::OrderVolume { namespace: Name::DEFAULT, order })
        .map_err(|it| it.message)
}

fn set(
    cluster: &mut Cluster,
    volume: &str,
    storage: Storage,
    access: AccessMode,
) -> Result<Outcome, String> {
    let spec =
        Arc::new(VolumeSpec { storage, capabilities: vec![Capability { access, block: false }] });
    order(cluster, VolumeOrder::Set { name: name(volume), spec, constraints: Vec::new() })
}

fn csi(origin: CsiOrigin) -> Storage {
    let (parameters, context, fs_type, required_topology, secret) = Default::default();
    Storage::Csi(Box::new(CsiVolume {
        plugin: name("p"),
        origin,
        parameters,
        context,
        fs_type,
        required_topology,
        secret,
    }))
}

fn new_storage(volume: &str) -> Storage {
    csi(CsiOrigin::New(NewStorage { name: volume.into(), ..NewStorage::default() }))
}

fn create(cluster: &mut Cluster, volume: &str, made: Provisioned) {
    set(cluster, volume, new_storage(volume), AccessMode::SingleNodeWriter).unwrap();
    let (key, own) = (volume_of(cluster, volume).key.clone(), volume_of(cluster, volume));
    let made =
        ChoreResult::Provisioned(Box::new(Provisioned { external_id: volume.into(), ..made }));
    let report = VolumeReport::Named(key, StorageReport::Chore(own.seq, Ok(made)));
    cluster.report(own.status.worker.as_ref().unwrap(), Report::Volume(report));
}

fn volume_of(cluster: &Cluster, volume: &str) -> Arc<state::NamedVolume> {
    cluster.state().volumes().by_name(&Name::DEFAULT, &name(volume)).unwrap().clone()
}

/// Does one round of what the hosts that answer are to do.
fn work(cluster: &mut Cluster) {
    let volume = volume_of(cluster, "data");
    let chores =
        volume.chores(cluster.state().generation()).into_iter().filter_map(|(seq, chore)| {
            let is_attach = matches!(chore, Chore::Attach { .. });
            let result =
                if is_attach { ChoreResult::Attached(TextMap::new()) } else { ChoreResult::Done };
            Some((volume.status.worker.clone()?, StorageReport::Chore(seq, Ok(result))))
        });
    let unmounts =
        volume.uses().map(|(id, held)| (held.host.clone(), StorageReport::Unmounted(id)));
    for (host, report) in Vec::from_iter(chores.chain(unmounts)) {
        if !cluster.silent.contains(&host) {
            cluster.report(&host, Report::Volume(VolumeReport::Named(volume.key.clone(), report)));
        }
    }
}

fn stages(cluster: &Cluster) -> Vec<&'static str> {
    volume_of(cluster, "data").uses().map(|(_, held)| held.stage.as_str()).collect()
}

#[track_caller]
fn assert_waits(cluster: &Cluster, of: &str, why: &str) {
    let blocked = &cluster.state().job(&job(of)).unwrap().blocked;
    assert!(blocked.values().any(|it| it.contains(why)), "{blocked:?}");
}

fn running(attaches: bool) -> (Cluster, Arc<state::Attempt>) {
    let mut cluster = cluster();
    create(&mut cluster, "data", Provisioned { attaches, ..Provisioned::default() });
    cluster.submit(DB);
    work(&mut cluster);
    assert_eq!(stages(&cluster), ["granted"]);
    let attempt = cluster.attempt("db", 0);
    (cluster, attempt)
}

fn lose(cluster: &mut Cluster, host: &Name) {
    cluster.silent.insert(host.clone());
    cluster.pass_seconds(30);
}

fn come_back(cluster: &mut Cluster, old: &state::Attempt) {
    cluster.rejoin(
        &old.host,
        info(&old.host),
        vec![(old.id, status(InstanceState::Running, None))],
    );
}

#[test]
fn a_second_job_gets_a_single_writers_volume_only_once_it_is_unmounted_and_detached() {
    let (mut cluster, _) = running(true);
    cluster.submit(&DB.replace("db", "other"));
    assert_waits(&cluster, "other", "db has it on");
    cluster.stop("db");
    for expected in
        [&["unmounting", "waiting"][..], &["detaching", "waiting"], &["attaching"], &["granted"]]
    {
        assert_eq!(stages(&cluster), expected);
        work(&mut cluster);
    }
}

#[test]
fn a_lost_writer_is_detached_for_its_replacement_and_is_not_taken_back() {
    let (mut cluster, old) = running(true);
    lose(&mut cluster, &old.host);
    assert_eq!(stages(&cluster), ["detaching", "waiting"]);
    (0..2).for_each(|_| work(&mut cluster));
    come_back(&mut cluster, &old);
    assert_eq!(stages(&cluster), ["granted"]);
    assert_ne!(cluster.attempt("db", 0).host, old.host);
}

#[test]
fn a_lost_writer_is_left_alone_while_no_replacement_has_a_place() {
    let (mut cluster, old) = running(true);
    for host in ["a", "b", "c"].map(name).into_iter().filter(|it| *it != old.host) {
        cluster.command(Command::CordonHost { host, cordoned: true });
    }
    lose(&mut cluster, &old.host);
    come_back(&mut cluster, &old);
    assert_eq!(stages(&cluster), ["granted"]);
    assert!(cluster.state().attempt(old.id).unwrap().is_live());
}

#[test]
fn a_writer_that_cannot_be_fenced_keeps_its_volume_until_an_operator_vouches() {
    let (mut cluster, old) = running(false);
    let detach = || VolumeOrder::Detach { name: name("data"), host: old.host.clone() };
    assert!(order(&mut cluster, detach()).unwrap_err().contains("stop it first"));
    lose(&mut cluster, &old.host);
    assert_waits(&cluster, "db", "may still write to it");
    let removal = cluster.request(None, Command::RemoveHost { host: old.host.clone() });
    assert!(removal.unwrap_err().message.contains("it has the volume data"));
    order(&mut cluster, detach()).unwrap();
    assert_eq!(stages(&cluster), ["granted"]);
    assert_ne!(cluster.attempt("db", 0).host, old.host);
}

#[test]
fn a_lease_fences_the_writer_of_an_nfs_export() {
    for (cut_off, moves) in [("stop", true), ("keep_running", false)] {
        let mut cluster = cluster();
        let export = Storage::Nfs(NfsExport::parse("filer:/data").unwrap());
        set(&mut cluster, "data", export, AccessMode::SingleNodeWriter).unwrap();
        cluster.submit(&format!("{DB}, when_cut_off: {cut_off}"));
        let old = cluster.attempt("db", 0);
        lose(&mut cluster, &old.host);
        assert_eq!(cluster.attempt("db", 0).host != old.host, moves);
        assert_eq!(stages(&cluster), ["granted"]);
    }
}

#[test]
fn each_instance_goes_where_its_own_volume_can_be_reached_and_a_lacking_one_holds_up_no_other() {
    let mut cluster = cluster();
    let zone = |zone: &str| Provisioned {
        topology: vec![[("Zone".into(), zone.into())].into()],
        ..Provisioned::default()
    };
    create(&mut cluster, "data[1]", zone("c"));
    create(&mut cluster, "data[2]", zone("a"));
    cluster.submit("name: db, count: 3, volumes: {data: {named: data, per_instance: true}}, mounts: ['data:data']");
    assert_waits(&cluster, "db", "data[0] (it does not exist");
    create(&mut cluster, "data[0]", zone("b"));
    assert_eq!(
        [0, 1, 2].map(|it| cluster.attempt("db", it).host.clone()),
        ["b", "c", "a"].map(name)
    );
}

#[test]
fn a_draining_host_keeps_its_plugin_until_the_volume_is_unmounted() {
    let (mut cluster, old) = running(false);
    cluster.submit("name: plugin, kind: system, csi_plugin: {id: p}");
    cluster.command(Command::DrainHost { host: old.host.clone(), within: Millis::seconds(5) });
    cluster.pass_seconds(10);
    let left = |cluster: &Cluster| cluster.state().host(&old.host).unwrap().live_attempts();
    assert_eq!((stages(&cluster), left(&cluster)), (vec!["unmounting", "waiting"], 1));
    work(&mut cluster);
    assert_eq!((stages(&cluster), left(&cluster)), (vec!["granted"], 0));
}

#[test]
fn storage_gets_no_second_name_and_a_deletion_does_not_outlast_a_restore() {
    let mut cluster = cluster();
    create(&mut cluster, "data", Provisioned::default());
    for twin in [new_storage("data"), csi(CsiOrigin::Existing("data".into()))] {
        let refused = set(&mut cluster, "twin", twin, AccessMode::SingleNodeWriter).unwrap_err();
        assert!(refused.contains("has this storage already"), "{refused}");
    }
    order(&mut cluster, VolumeOrder::Remove { name: name("data"), keep_data: false }).unwrap();
    assert_eq!(volume_of(&cluster, "data").status.stage, NamedStage::Deleting);
    cluster.command(Command::BeginGeneration { after: Generation(1), generation: Generation(7) });
    let volume = volume_of(&cluster, "data");
    assert_eq!(
        (volume.status.stage, volume.chores(Generation(7))),
        (NamedStage::Ready, Vec::new())
    );
}

#[test]
fn sticky_instances_go_back_to_their_own_hosts() {
    let mut cluster = cluster();
    let hosts = |cluster: &Cluster| [0, 1, 2].map(|it| cluster.attempt("db", it).host.clone());
    let db = "name: db, count: 3, sticky_disk: stay, resources: {cpu: 1}";
    cluster.submit(db);
    let before = hosts(&cluster);
    cluster.stop("db");
    // By packing alone, this one's host would now be the best for all.
    cluster.submit("name: filler, resources: {cpu: 1}");
    cluster.submit(&format!("{db}, command: [newer]"));
    assert_eq!(hosts(&cluster), before);
}

#[test]
fn a_restored_log_does_not_detach_a_volume_from_under_an_attempt_that_it_had_forgotten() {
    for rounds_before_the_backup in [0, 1] {
        let (mut cluster, old) = running(true);
        cluster.stop("db");
        (0..rounds_before_the_backup).for_each(|_| work(&mut cluster));
        cluster
            .command(Command::BeginGeneration { after: Generation(1), generation: Generation(7) });
        if rounds_before_the_backup == 1 {
            assert_eq!(volume_of(&cluster, "data").status.worker, None);
        }
        let (spec, attempt) = (spec(DB), AttemptId { seq: 1000, ..old.id });
        let (ports, devices) = Default::default();
        let placement = Placement {
            address: None,
            attempt,
            spec_hash: spec.hash(),
            group: name("db"),
            index: 0,
            ports,
            devices,
            item: vec![],
        };
        let ran = Recollection {
            spec,
            attempts: vec![(placement, status(InstanceState::Running, None))],
        };
        for page in [vec![ran], vec![]] {
            cluster.command(Command::Recall { host: old.host.clone(), page, lost_from: None });
        }
        for _ in 0..3 {
            assert!(!stages(&cluster).contains(&"detaching"));
            work(&mut cluster);
        }
        assert_eq!(stages(&cluster), ["granted"]);
    }
}

#[test]
fn a_volume_that_a_replacement_is_to_have_is_kept_for_it() {
    let mut cluster = cluster();
    cluster.submit("name: db");
    cluster.pass_seconds(20);
    create(&mut cluster, "data", Provisioned::default());
    cluster.manual.insert(cluster.attempt("db", 0).host.clone());
    cluster.submit(DB);
    assert!(cluster.attempt("db", 0).eviction.is_some());
    cluster.submit(&DB.replace("db", "other"));
    assert_waits(&cluster, "other", "db has it on");
    cluster.let_hosts_answer();
    assert_eq!((cluster.live("db"), cluster.attempt("db", 0).version), (1, 2));
    assert_eq!(cluster.live("other"), 0);
}
