//! What a pass over the inventory costs as it grows. It runs in this process, and counts processor
//! time.

use std::{hint::black_box, net::Ipv4Addr, path::Path, sync::Arc};

use anyhow::{Context, Result, anyhow, ensure};
use orch_core::{State, Timestamp};
use orch_projections::controllers::membership::{admitted, difference, pass, plan};
use serde_json::{Map, Value, json};

use crate::figure::processor_time;

const SIZES: [u32; 2] = [1000, 10_000];
const ROUNDS_A_TURN: u32 = 2;
const MAX_RATIO: f64 = 15.0;
const MACHINES_IN_A_RACK: u32 = 28;
const NOW: Timestamp = Timestamp(1_800_000_000_000);
/// A pass seats at most 2,000 members, so this takes more passes over the larger inventory, and is
/// not held to the ratio.
const FILL: &str = "filling an empty cluster";
const PASSES: [&str; 3] = [FILL, "quiet pass", "pass that replaces a worker"];

#[derive(clap::Args)]
pub(crate) struct Sizes {
    /// The cheapest round counts.
    #[arg(long, default_value = "10", value_parser = clap::value_parser!(u32).range(1..))]
    turns: u32,
}

pub(crate) fn measure(sizes: &Sizes) -> Result<Value> {
    // The sizes take turns, since a machine's speed can drift during the run.
    let mut cheapest = [[f64::MAX; 3]; 2];
    for _ in 0..sizes.turns {
        for (costs, machines) in cheapest.iter_mut().zip(SIZES) {
            let found = costs_ms(machines, ROUNDS_A_TURN)?;
            costs.iter_mut().zip(found).for_each(|(cost, found)| *cost = cost.min(found));
        }
    }
    let [small, large] = cheapest;
    let mut figures = Map::new();
    for (what, (small, large)) in PASSES.iter().zip(small.into_iter().zip(large)) {
        let ratio = large / small;
        ensure!(
            ratio <= MAX_RATIO || *what == FILL,
            "the {what} costs {ratio:.1} times as much, over {MAX_RATIO}"
        );
        figures.insert(format!("{what}, {} machines, ms", SIZES[0]), small.into());
        figures.insert(format!("{what}, {} machines, ms", SIZES[1]), large.into());
        figures.insert(format!("{what}, ratio"), ratio.into());
    }
    Ok(figures.into())
}

/// A pass is all that follows sabakan's answer: parsing, filters, the difference and the generator.
fn costs_ms(count: u32, rounds: u32) -> Result<[f64; 3]> {
    let file = format!(
        "source: {{sabakan: http://localhost}}
constraints: {{control_plane_count: 5, minimum_workers: {}}}
template:
  nodes:
  - control_plane: true
  - labels: {{cke.cybozu.com/role: compute, cke.cybozu.com/weight: 2}}
  - labels: {{cke.cybozu.com/role: storage}}",
        count * 8 / 10
    );
    let config = orch_jobfile::read_inventory("", file.as_bytes(), Path::new(""), |_| Ok(vec![]));
    let config = Arc::new(config?);
    let read = |reply: &[u8]| {
        let machines = orch_jobfile::read_reply(reply, &config, NOW);
        machines.and_then(|all| admitted(&config, all.machines, NOW)).map_err(|why| anyhow!(why))
    };
    let healthy = reply(count, None);
    let settled = plan(&State::default(), config.clone(), &read(&healthy)?, None, NOW)?.state;
    let worker = settled.inventory().members().find(|member| !member.control_plane);
    let failed = reply(count, Some(&worker.context("there is no worker")?.machine.serial));

    let decided = |state: &State, reply: &[u8]| -> Result<usize> {
        Ok(plan(state, config.clone(), &read(reply)?, None, NOW)?.decisions.len())
    };
    let first = cheapest_ms(rounds, || Ok(decided(&State::default(), &healthy)? > 0))?;
    let quiet = cheapest_ms(rounds, || {
        let parts = difference(settled.inventory(), &read(&healthy)?);
        Ok(parts.is_empty() && pass(&settled, NOW).is_some_and(|it| it.decision.is_none()))
    })?;
    Ok([first, quiet, cheapest_ms(rounds, || Ok(decided(&settled, &failed)? == 1))?])
}

fn cheapest_ms(rounds: u32, went_as_meant: impl Fn() -> Result<bool>) -> Result<f64> {
    let mut cheapest = f64::MAX;
    for _ in 0..rounds {
        let start = processor_time();
        ensure!(black_box(went_as_meant()?), "a pass did not decide what it should");
        cheapest = cheapest.min((processor_time() - start).as_secs_f64() * 1000.0);
    }
    Ok(cheapest)
}

fn reply(count: u32, unreachable: Option<&str>) -> Vec<u8> {
    let machine = |number: u32| {
        let serial = format!("{:08x}", number.wrapping_mul(2_654_435_761));
        let state = if unreachable == Some(&serial) { "UNREACHABLE" } else { "HEALTHY" };
        json!({
            "spec": {
                "serial": serial,
                "labels": [{"name": "datacenter", "value": "dc1"}],
                "rack": number / MACHINES_IN_A_RACK,
                "indexInRack": number % MACHINES_IN_A_RACK,
                "role": if number.is_multiple_of(3) { "storage" } else { "compute" },
                "ipv4": [Ipv4Addr::from(0x0a00_0000 + number)],
                "registerDate": "2025-01-01T00:00:00Z",
                "retireDate": format!("{}-01-01T00:00:00Z", 2027 + number % 5),
            },
            "status": {"state": state, "duration": 86_400.5},
        })
    };
    let machines: Vec<Value> = (0..count).map(machine).collect();
    json!({"data": {"searchMachines": machines}}).to_string().into_bytes()
}
