//! A source that lacks machines.

use orch_core::model::inventory::MachineState::*;
use orch_projections::controllers::membership::{plan, waiting};

use super::*;

/// All six are members, and one worker would do.
fn six() -> Site {
    let mut site = Site::settled("a1 b1 c1 d1 e1 f1", [1, 5, 0]);
    site.apply([1, 1, 0]);
    site
}

impl Site {
    /// The decisions of so many seconds, with a reading in each.
    fn polled_for(&mut self, seconds: u64) -> String {
        (0..seconds).for_each(|_| self.poll());
        self.decisions()
    }
}

#[test]
fn half_a_list_changes_nothing_and_appends_nothing_more_until_it_is_whole_again() {
    let mut site = six();
    site.start_agent("b1");
    let (whole, before) = (site.machines.clone(), site.cluster.state().clone());
    let cut = site.machines.get_mut("b1").unwrap();
    (cut.rack, cut.state) = (9, Retiring);
    site.omit("c1 d1 e1 f1");
    site.cluster.skip();
    assert_eq!(site.polled_for(290), "");
    site.cluster.expect("");
    assert_eq!(site.cluster.state().host("b1"), before.host("b1"));

    site.machines = whole;
    assert_eq!((&*site.polled_for(20), waiting(site.cluster.state())), ("", None));
    assert!(site.inventory().members().eq(before.inventory().members()));
}

#[test]
fn after_the_grace_members_leave_one_a_minute_whoever_leads() {
    let mut site = six();
    let until = site.cluster.now + Millis::seconds(300);
    site.omit("d1 e1 f1");
    site.polled_for(100);
    site.cluster.fail_over();
    let (state, machines) = (site.cluster.state(), site.machines.values().cloned().map(Arc::new));
    let config = state.inventory().config().unwrap().clone();
    let plan = plan(state, config, &machines.collect::<Vec<_>>(), None, site.cluster.now).unwrap();
    assert_eq!((plan.waiting.clone(), plan.decisions[0].changes.len()), (waiting(state), 3));
    assert_eq!(plan.waiting.map(|it| (it.missing, it.until)), Some((3, until)));
    assert_eq!(site.polled_for(198), "");
    assert_eq!(site.polled_for(30), "remove_missing: d1=removed");
    site.cluster.fail_over();
    assert_eq!(site.polled_for(30), "");
    assert_eq!(site.polled_for(30), "remove_missing: e1=removed");
    site.tell(InventoryCommand::Accept { missing: Some(1) });
    assert_eq!(site.polled_for(1), "remove_missing: f1=removed");
}

#[test]
fn a_list_that_shrinks_a_row_at_a_time_is_no_way_around() {
    let mut site = six();
    for serial in ["f1", "e1", "d1", "c1"] {
        site.omit(serial);
        assert_eq!(site.polled_for(6), "");
    }
    assert_eq!(site.polled_for(290), "");

    let mut site = six();
    site.omit("f1");
    assert_eq!(site.polled_for(12), "remove_missing: f1=removed");
    site.omit("e1");
    assert_eq!(site.polled_for(290), "");
}

#[test]
fn a_wait_ends_neither_without_a_reading_nor_by_a_jump_of_the_clock_nor_across_a_fault() {
    let mut site = six();
    site.omit("e1 f1");
    site.cluster.go_without_a_leader(400 * 24 * 3600);
    assert_eq!(site.polled_for(290), "");
    site.cluster.pass_seconds(20);
    assert_eq!(site.decisions(), "");
    let (configured, problem) = (site.inventory().configured_seq, "it is empty".into());
    site.tell(InventoryCommand::ReportFailure { configured, problem });
    assert_eq!(site.polled_for(290), "");
    assert_eq!(site.polled_for(20), "remove_missing: e1=removed");
}

#[test]
fn accepting_names_its_number_and_holds_for_one_reading() {
    let mut site = six();
    site.omit("e1 f1");
    let accept = Command::Inventory(InventoryCommand::Accept { missing: Some(1) });
    let refusal = site.cluster.request(None, accept).unwrap_err();
    assert!(refusal.message.contains("is 2, not 1"), "{refusal}");
    site.tell(InventoryCommand::Accept { missing: Some(2) });
    assert_eq!(site.polled_for(1), "remove_missing: e1=removed f1=removed");
    site.omit("c1 d1");
    assert_eq!(site.polled_for(310), "remove_missing: c1=removed");
}

#[test]
fn machines_that_were_retiring_leave_at_once() {
    let mut site = six();
    ["e1", "f1"].into_iter().for_each(|serial| site.set(serial, Retiring));
    site.decisions();
    site.omit("e1 f1");
    assert_eq!(site.decisions(), "remove_missing: e1=removed f1=removed");
}

#[test]
fn a_machine_without_a_rack_is_chosen_last_and_gets_no_zone() {
    let mut site = Site::of("a1 a2 a3");
    site.machines.get_mut("a1").unwrap().rack_unknown = true;
    site.apply([1, 1, 0]);
    assert_eq!(site.decisions(), "generate: a2=control_plane a3=worker");
    site.apply([1, 2, 0]);
    site.start_agent("a1");
    let host = site.cluster.state().host("a1").unwrap();
    let labels = ["cke.cybozu.com/serial", "topology.kubernetes.io/zone"];
    assert_eq!(labels.map(|label| host.attribute(label)), [Some("a1"), None]);
}

#[test]
fn nobody_leaves_while_a_newer_reading_waits() {
    let mut site = Site::of("a0 b0 b1 b2 b3 b4");
    site.settings = "removal_grace: 20s";
    site.apply([1, 5, 0]);
    site.apply([1, 1, 0]);
    let whole = site.machines.clone();
    site.omit("b2 b3 b4");
    (0..21).for_each(|_| site.poll());
    assert_eq!(site.inventory().members().len(), 5);
    site.machines = whole;
    site.omit("b0 b1");
    (0..15).for_each(|_| site.poll());
    assert_eq!(site.inventory().members().len(), 5);
}
