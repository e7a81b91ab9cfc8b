//! A log that went back and grew again before a host told of the history that it lost.

use orch_core::{
    AttemptId, Command, Generation, InstanceState, JobPhase, Seq,
    protocol::{feed::Placement, restore_sync::Recollection},
};

use crate::cluster::{Cluster, job, name, spec, status};

/// The first instance of a job, placed at this `seq` of the lost history.
fn ran(fields: &str, seq: Seq, state: InstanceState) -> Recollection {
    let spec = spec(fields);
    let placement = Placement {
        address: None,
        attempt: AttemptId { seq, generation: Generation(1) },
        spec_hash: spec.hash(),
        group: spec.groups.keys().next().unwrap().clone(),
        index: 0,
        ports: Default::default(),
        devices: vec![],
        item: vec![],
    };
    Recollection { spec, attempts: vec![(placement, status(state, None))] }
}

fn turn(cluster: &mut Cluster) {
    cluster.command(Command::BeginGeneration { after: Generation(1), generation: Generation(7) });
}

fn tell(cluster: &mut Cluster, host: &str, lost_from: Option<Seq>, page: Vec<Recollection>) {
    for page in [page.clone(), page, vec![]] {
        cluster.command(Command::Recall { host: name(host), page, lost_from });
    }
}

#[test]
fn two_witnesses_begin_one_generation_and_nothing_is_placed_until_all_hosts_have_told() {
    let mut cluster = Cluster::of(&[("a", 4), ("b", 4)]);
    turn(&mut cluster);
    let epoch = cluster.state().epoch();
    turn(&mut cluster);
    assert_eq!((cluster.state().generation(), cluster.state().epoch()), (Generation(7), epoch));
    cluster.submit("name: web");
    tell(&mut cluster, "a", None, vec![]);
    assert_eq!(cluster.state().attempts().len(), 0);
    tell(&mut cluster, "b", None, vec![]);
    assert_eq!(cluster.attempt("web", 0).id.generation, Generation(7));
}

#[test]
fn an_id_that_was_given_twice_never_lends_one_attempt_the_others_result() {
    for teller in ["a", "b"] {
        let mut cluster = Cluster::of(&[("a", 4), ("b", 4)]);
        let fork = Some(cluster.state().next_seq());
        let on_b = "kind: batch, constraints: ['host.name = b']";
        for job in ["first", "second"] {
            cluster.submit(&format!("name: {job}, {on_b}"));
        }
        let [first, second] = ["first", "second"].map(|job| cluster.attempt(job, 0).id);
        turn(&mut cluster);
        let page = vec![
            ran("name: done, kind: batch", first.seq, InstanceState::Succeeded),
            ran("name: web, kind: service", second.seq, InstanceState::Running),
        ];
        tell(&mut cluster, teller, fork, page);
        tell(&mut cluster, if teller == "a" { "b" } else { "a" }, None, vec![]);
        cluster.pass_seconds(60);

        let phase = |of| cluster.state().job(&job(of)).unwrap().phase;
        assert_eq!(phase("done"), JobPhase::Completed);
        assert_eq!(["first", "second", "web"].map(phase), [JobPhase::Running; 3]);
        assert_eq!(cluster.attempt("web", 0).id.generation, Generation(7));
        assert_eq!(cluster.attempt("first", 0).id == first, teller == "a");
    }
}

#[test]
fn what_the_log_decided_after_it_went_back_outranks_what_a_host_remembers() {
    let mut cluster = Cluster::of(&[("a", 4), ("b", 4)]);
    let fork = cluster.state().next_seq();
    let (web, stopped) = ("name: web, kind: service", "name: stopped, kind: service");
    cluster.submit(web);
    cluster.submit(stopped);
    cluster.stop("stopped");
    let placed = cluster.attempt("web", 0).id;
    turn(&mut cluster);
    // No attempt of this log has these IDs: those events are submissions and offers.
    let page = [(web, 0), (stopped, 1), ("name: lost, kind: service", 2)];
    let page = page.map(|(fields, after)| ran(fields, fork + after, InstanceState::Running));
    tell(&mut cluster, "a", Some(fork), page.into());
    tell(&mut cluster, "b", None, vec![]);

    assert_eq!(cluster.attempt("web", 0).id, placed);
    assert_eq!(cluster.state().job(&job("stopped")).unwrap().phase, JobPhase::Stopped);
    assert_eq!(cluster.attempt("lost", 0).id.seq, fork + 2);
}

#[test]
fn a_task_is_taken_in_though_its_queue_is_lost_and_its_predecessor_has_yet_to_be_heard_of() {
    let mut cluster = Cluster::of(&[("a", 4), ("b", 4)]);
    let web = "name: web, kind: service";
    cluster.submit(web);
    let (earlier, end) = (cluster.attempt("web", 0).clone(), cluster.state().next_seq());
    turn(&mut cluster);
    let page = [(web, 0), ("name: night, kind: service, queue: night", 1)];
    let page = page.map(|(fields, after)| ran(fields, end + after, InstanceState::Running));
    tell(&mut cluster, if earlier.host == name("a") { "b" } else { "a" }, None, page.into());

    assert_eq!(["web", "night"].map(|job| cluster.attempt(job, 0).id.seq), [end, end + 1]);
    assert!(cluster.state().attempt(earlier.id).is_none_or(|it| !it.is_staying()));
}

#[test]
fn a_system_jobs_instance_takes_the_number_that_its_host_has_now() {
    let mut cluster = Cluster::of(&[("a", 4), ("b", 4)]);
    turn(&mut cluster);
    let lost = ran("name: each, kind: system", 900, InstanceState::Running);
    let id = lost.attempts[0].0.attempt;
    tell(&mut cluster, "b", None, vec![lost]);
    tell(&mut cluster, "a", None, vec![]);
    assert_eq!((cluster.attempt("each", 1).id, cluster.live("each")), (id, 2));
    assert_eq!(cluster.attempt("each", 0).host, name("a"));
}
