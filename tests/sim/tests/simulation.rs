//! Each run checks safety at every step and convergence at its end, and that both replay from 0 and
//! a snapshot plus its suffix give the live state.

use orch_core::{EvictionReason, Fact, InstanceState, JobPhase, RolloutState};
use orch_sim::{simulate, simulate_many};

const SEEDS: u64 = 100;

#[test]
fn the_cluster_stays_safe_converges_and_replays_under_faults() {
    let mut failures = Vec::new();
    let counts = simulate_many(0..SEEDS, |seed, problem| failures.push((seed, problem)));
    assert!(failures.is_empty(), "`simulate --seed SEED` has the transcripts of {failures:#?}");
    let lists = [
        Fact::KINDS,
        InstanceState::WORDS,
        JobPhase::WORDS,
        EvictionReason::WORDS,
        RolloutState::WORDS,
    ];
    let words = lists.into_iter().flatten().chain(&[
        "revert",
        "overrun",
        "preflight",
        "wide job",
        "loss found",
        "retired results",
        "changed time limit",
        "start on a volume",
        "start on a named volume",
        "fenced writer",
        "fenced append",
        "full record",
        "killed at the lease's end",
    ]);
    let missed: Vec<_> = words.filter(|word| !counts.contains_key(*word)).collect();
    assert!(missed.is_empty(), "no run reached {missed:?}");
}

#[test]
fn a_seed_reproduces_its_run() {
    for seed in 0..5 {
        let (first, second) = (simulate(seed, true), simulate(seed, true));
        assert_eq!(first.transcript, second.transcript);
        assert_eq!(first.result.unwrap(), second.result.unwrap());
    }
    assert_ne!(simulate(0, false).result, simulate(1, false).result);
}
