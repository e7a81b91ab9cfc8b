//! Random inventories that change at random.

use std::collections::BTreeSet;

use fastrand::Rng;
use orch_projections::controllers::membership::{pass, plan};

use super::*;

const SEEDS: u64 = 150;
const CHANGES: usize = 12;
const TWO_ROLES: &str = "{nodes: [{control_plane: true, labels: {cke.cybozu.com/role: cs}},
    {labels: {cke.cybozu.com/role: cs, cke.cybozu.com/weight: 3}},
    {labels: {cke.cybozu.com/role: ss}}]}";

fn constraints(rng: &mut Rng) -> [u32; 3] {
    let least = rng.u32(0..7);
    [rng.u32(1..6), least, if rng.bool() { 0 } else { least + rng.u32(0..3) }]
}

fn seated(state: &State, control_plane: bool) -> BTreeSet<Name> {
    let members = state.inventory().members().filter(|it| it.control_plane == control_plane);
    members.map(|member| member.machine.serial.clone()).collect()
}

/// Calls `check` after each change, with the state from before its passes.
fn explore(mut check: impl FnMut(u64, &State, &mut Site)) {
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let words = (0..rng.usize(CHANGES + 2..30)).map(|number| {
            format!("{}{number}:{}", rng.char('a'..='d'), ["cs", "cs", "ss"][rng.usize(..3)])
        });
        let mut site = Site::of(&words.collect::<Vec<_>>().join(" "));
        site.template = [ANY_ROLE, TWO_ROLES][rng.usize(..2)];
        site.settings = "retired_wait: 2s\nremoval_grace: 0s";
        site.configure(constraints(&mut rng));
        for _ in 0..CHANGES {
            let serial = rng.choice(site.machines.keys()).unwrap().clone();
            match rng.u8(..8) {
                0 => site.configure(constraints(&mut rng)),
                1 => drop(site.machines.remove(&serial)),
                2 => site.cluster.fail_over(),
                _ => {
                    let machine = site.machines.get_mut(&serial).unwrap();
                    machine.state = rng.choice(MachineState::WORDS).unwrap().parse().unwrap();
                    let is_retired = machine.state == MachineState::Retired;
                    machine.retired_since = is_retired.then_some(site.cluster.now);
                }
            }
            site.read();
            let before = site.cluster.state().clone();
            site.cluster.pass_seconds(1);
            check(seed, &before, &mut site);
        }
    }
}

#[test]
fn the_constraints_hold_or_the_cause_is_shown() {
    let mut reached = BTreeSet::new();
    explore(|seed, before, site| {
        let decisions = site.decisions();
        reached.extend(decisions.lines().map(|line| line.split(':').next().unwrap().to_owned()));
        let (state, inventory) = (site.cluster.state(), site.inventory());
        let wanted = inventory.config().unwrap().constraints;
        let (control_plane, workers) = (seated(state, true), seated(state, false));
        let most = if wanted.maximum_workers == 0 { u32::MAX } else { wanted.maximum_workers };
        assert!(workers.len() <= seated(before, false).len().max(most as usize), "seed {seed}");
        for member in inventory.members() {
            let was = before.inventory().member(&member.machine.serial);
            if was.is_none_or(|was| member.control_plane && !was.control_plane) {
                assert_eq!(member.machine.state, MachineState::Healthy, "seed {seed}");
            }
        }
        let is_healthy = |serial: &&Name| {
            inventory.machine(serial).is_some_and(|it| it.state == MachineState::Healthy)
        };
        let had = seated(before, true).iter().filter(is_healthy).count();
        let has = control_plane.iter().filter(is_healthy).count();
        assert!(has >= had.min(wanted.control_plane_count as usize), "seed {seed}");
        if inventory.problem().is_none() {
            assert_eq!(control_plane.len() as u32, wanted.control_plane_count, "seed {seed}");
            let healthy = workers.iter().filter(is_healthy).count() as u32;
            assert!(healthy >= wanted.minimum_workers && workers.len() as u32 <= most, "{seed}");
            assert!(inventory.members().all(|it| site.machines.contains_key(&it.machine.serial)));
        }
    });
    assert_eq!(reached.len(), 8, "generate and the seven updates, but {reached:?}");
}

#[test]
fn passes_reach_a_fixed_point_which_a_plan_foretells() {
    explore(|seed, before, site| {
        let (state, now) = (site.cluster.state(), site.cluster.now);
        assert_eq!(pass(state, now).unwrap().decision, None, "seed {seed}");
        assert_eq!(site.parts(), [], "seed {seed}");
        // Time alone removes a retired worker.
        if before.inventory().machines().all(|machine| machine.retired_since.is_none()) {
            let mut machines: Vec<_> = before.inventory().machines().cloned().collect();
            machines.reverse();
            let config = before.inventory().config().unwrap().clone();
            let planned = plan(before, config, &machines, None, now).unwrap().state;
            assert!(planned.inventory().members().eq(state.inventory().members()), "seed {seed}");
        }
    });
}

#[test]
fn a_source_that_comes_and_goes_in_part_never_loses_a_member_early_or_fast() {
    let (grace, mut removed) = (Millis::seconds(20), 0);
    for seed in 0..30 {
        let mut rng = Rng::with_seed(seed);
        let words: Vec<_> = (0..12).map(|at| format!("{}{at}", rng.char('a'..='d'))).collect();
        let mut site = Site::of(&words.join(" "));
        site.settings = "removal_grace: 20s";
        site.apply([3, 9, 0]);
        let whole = site.machines.clone();
        let mut seen: BTreeMap<_, _> =
            whole.keys().map(|serial| (serial.clone(), site.cluster.now)).collect();
        let mut last_removal = Timestamp(0);
        for _ in 0..120 {
            match rng.u8(..60) {
                0 | 1 => {
                    site.machines = whole.clone().into_iter().take(rng.usize(1..=12)).collect()
                }
                2 => site.configure([rng.u32(1..6), rng.u32(0..3), 0]),
                3 => site.cluster.fail_over(),
                _ => {}
            }
            seen.extend(site.machines.keys().map(|serial| (serial.clone(), site.cluster.now)));
            let (workers, now) = (seated(site.cluster.state(), false), site.cluster.now);
            site.poll();
            let gone: Vec<_> =
                workers.iter().filter(|it| site.inventory().member(it).is_none()).collect();
            assert!(
                gone.iter().all(|serial| now.since(seen[*serial]).0 >= grace.0 / 2),
                "seed {seed}"
            );
            if !gone.is_empty() {
                assert!(gone.len() == 1 && now.since(last_removal).0 >= 3000, "seed {seed}");
                (last_removal, removed) = (now, removed + 1);
            }
        }
    }
    assert!(removed > 0);
}
