//! The generator's decisions.

use orch_core::{model::inventory::MachineState::*, *};

use super::*;

const SIX: &str = "a1 a2 b1 b2 c1 c2";

#[test]
fn the_first_members_are_spread_over_racks() {
    let mut site = Site::of(SIX);
    site.apply([3, 2, 0]);
    let expected = "a1=control_plane b1=control_plane c1=control_plane a2=worker b2=worker";
    assert_eq!(site.decisions(), format!("generate: {expected}"));
    assert_eq!(site.inventory().unused().count(), 1);
}

#[test]
fn a_long_life_is_preferred_and_a_rack_with_fewer_peers_more_so() {
    let mut site = Site::of("a1 a2 a3 b1");
    for (serial, days) in [("a1", 300), ("a2", 1100), ("a3", 600), ("b1", 10)] {
        let date = site.cluster.now + Millis::seconds(days * 86_400);
        site.machines.get_mut(serial).unwrap().retire_date = Some(date);
    }
    site.apply([2, 1, 0]);
    assert_eq!(site.decisions(), "generate: a2=control_plane b1=control_plane a3=worker");
}

#[test]
fn roles_are_filled_by_weight_until_one_runs_out() {
    let mut site = Site::of("a1 a2 a3 a4 a5 a6 b1:ss b2:ss c1:gpu");
    site.template = "{nodes: [{control_plane: true}, {labels: {cke.cybozu.com/role: ss}},
        {labels: {cke.cybozu.com/role: cs, cke.cybozu.com/weight: 2}}]}";
    site.apply([1, 3, 0]);
    assert_eq!(site.decisions(), "generate: a1=control_plane a2=worker a3=worker b1=worker");
    site.apply([1, 7, 0]);
    assert_eq!(site.decisions(), "add_worker: a4=worker a5=worker a6=worker b2=worker");
}

#[test]
fn missing_machines_are_removed_unless_the_majority_would_go() {
    let mut site = Site::settled("a1 a2 a3 b1 b2 c1 c2 c3", [3, 1, 0]);
    site.lose("a2 c1");
    assert_eq!(
        site.decisions(),
        "remove_missing: c1=removed c2=control_plane a2=removed a3=worker"
    );
    site.lose("a1 b1");
    assert_eq!(site.decisions(), "");
    site.expect_problem("would lose its majority: a1, b1 are missing");
}

#[test]
fn the_control_plane_grows_from_unused_machines_and_then_from_surplus_workers() {
    let mut site = Site::settled("a1 a2 b1 c1", [1, 2, 0]);
    site.apply([3, 1, 0]);
    assert_eq!(site.decisions(), "add_control_plane: b1=control_plane c1=control_plane");
}

#[test]
fn surplus_control_planes_become_workers_while_there_is_room() {
    let mut site = Site::settled(SIX, [3, 1, 2]);
    site.set("a1", Updating);
    site.apply([1, 1, 2]);
    assert_eq!(site.decisions(), "demote_control_plane: c1=removed a1=worker");
}

#[test]
fn failed_control_planes_are_replaced_one_at_a_time() {
    let mut site = Site::settled(SIX, [3, 1, 0]);
    site.machines.get_mut("b1").unwrap().state = Unhealthy;
    site.set("c1", Unreachable);
    assert_eq!(
        site.decisions(),
        "replace_control_plane: b1=worker b2=control_plane c1=control_plane(unreachable)\n\
         replace_control_plane: c1=worker(unreachable) c2=control_plane"
    );
}

#[test]
fn a_foreign_taint_unfits_a_control_plane_and_a_lone_one_stays() {
    let mut site = Site::settled("a1 a2 b1 b2", [2, 1, 1]);
    site.start_agent("a1");
    let add = HostMarks { taints: ["repair".parse().unwrap()].into(), ..HostMarks::default() };
    let (remove_labels, remove_taints) = Default::default();
    site.cluster.command(Command::MarkHost { host: name("a1"), add, remove_labels, remove_taints });
    site.poll();
    assert_eq!(site.decisions(), "replace_control_plane: a1=worker a2=control_plane");

    let mut site = Site::settled(SIX, [1, 1, 0]);
    site.set("a1", Unhealthy);
    assert_eq!(site.decisions(), "");
}

#[test]
fn workers_are_added_until_enough_are_healthy_within_the_maximum() {
    let mut site = Site::settled(SIX, [1, 2, 3]);
    site.set("a2", Unhealthy);
    assert_eq!(site.decisions(), "add_worker: c1=worker");
    site.set("b1", Unhealthy);
    assert_eq!(site.decisions(), "");
    site.expect_problem("maximum_workers allows no more");
}

#[test]
fn a_retired_worker_leaves_after_the_wait_which_no_reading_or_election_restarts() {
    let mut site = Site::settled(SIX, [1, 1, 1]);
    site.set("a2", Retired);
    assert_eq!(site.decisions(), "taint: a2=worker(retired)");
    site.cluster.pass_seconds(290);
    site.cluster.fail_over();
    site.cluster.skip();
    site.set("a2", Retired);
    site.cluster.expect("");
    site.cluster.pass_seconds(10);
    assert_eq!(site.decisions(), "remove_retired: a2=removed b1=worker");
}

#[test]
fn taints_follow_states_even_when_the_constraints_cannot_be_met() {
    let mut site = Site::of("a1 a2:ss b1");
    site.template = "{nodes: [{control_plane: true, labels: {cke.cybozu.com/role: cs}}, {}]}";
    site.apply([2, 1, 0]);
    site.decisions();
    site.set("a1", Unreachable);
    assert_eq!(site.decisions(), "taint: a1=control_plane(unreachable)");
    site.expect_problem("control plane a1 is unreachable, but the control plane needs 2");
    site.set("a1", Healthy);
    assert_eq!(site.decisions(), "taint: a1=control_plane");
    assert_eq!(site.inventory().problem(), None);
    site.apply([2, 5, 0]);
    assert_eq!(site.decisions(), "");
    site.expect_problem("minimum_workers is 5");
}

#[test]
fn a_new_template_regenerates_the_same_members() {
    let mut site = Site::settled(SIX, [1, 1, 0]);
    site.start_agent("a2");
    site.template = "{nodes: [{control_plane: true}, {labels: {tier: gold}}]}";
    site.apply([1, 1, 0]);
    assert_eq!((&*site.decisions(), site.inventory().applied_revision()), ("regenerate:", 2));
    assert_eq!(site.cluster.state().host("a2").unwrap().attribute("tier"), Some("gold"));
}

#[test]
fn a_burst_causes_one_pass_and_a_disabled_inventory_none() {
    let mut site = Site::settled(SIX, [1, 1, 0]);
    for least in [2, 4, 3] {
        site.configure([1, least, 0]);
        site.read();
    }
    site.poll();
    assert_eq!(site.decisions(), "add_worker: b1=worker c1=worker");
    site.tell(InventoryCommand::Enable(false));
    site.apply([1, 4, 0]);
    assert_eq!(site.decisions(), "");
    site.tell(InventoryCommand::Enable(true));
    site.poll();
    assert_eq!(site.decisions(), "add_worker: b2=worker");
}

#[test]
fn no_pass_sees_part_of_a_large_reading() {
    let serials: Vec<_> = (0..10_000).map(|number| format!("a{number:040}")).collect();
    let mut site = Site::of(&serials.join(" "));
    site.configure([3, 4500, 0]);
    let (parts, start) = (site.parts(), site.inventory().read_seq);
    assert!(parts.len() > 2);
    let first = site.observe(parts[0].clone(), start);
    site.cluster.fail_over();
    site.cluster.pass_seconds(5);
    assert_eq!((&*site.decisions(), site.inventory().machines().len()), ("", 0));

    site.poll();
    assert_eq!(
        (site.inventory().machines().len(), site.inventory().members().len()),
        (10_000, 4503)
    );
    let late = InventoryCommand::Observe(MachinesChanged { follows: first, ..parts[1].clone() });
    let refusal = site.cluster.request(None, Command::Inventory(late)).unwrap_err();
    assert_eq!(refusal.kind, RefusalKind::Conflict);
}
