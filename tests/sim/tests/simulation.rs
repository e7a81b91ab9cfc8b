//! Each run checks safety at every step and convergence at its end, and that both replay from 0 and
//! a snapshot plus its suffix give the live state.

use std::collections::BTreeMap;

use orch_api::StateSnapshot;
use orch_core::{AttemptId, EvictionReason, Fact, InstanceState, JobPhase, RolloutState};
use orch_harness::contract::misfits_in;
use orch_sim::{history, simulate, simulate_many};

const SEEDS: u64 = 100;

#[test]
fn the_cluster_stays_safe_converges_and_replays_under_faults() {
    let mut failures = Vec::new();
    let fits_the_schema = |records: &[_]| misfits_in(records).pop().map_or(Ok(()), Err);
    let counts =
        simulate_many(0..SEEDS, fits_the_schema, |seed, problem| failures.push((seed, problem)));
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
        "overlay address",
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

#[test]
fn copying_fields_gives_every_phase_and_state_after_each_record() {
    for seed in [0, 1, 2, 3, 6, 8] {
        let mut copied = BTreeMap::new();
        for batch in history(seed) {
            for event in batch.events.iter().map(|event| event.to_json(0, batch.time)) {
                let text = |field: &str| event[field].as_str().unwrap_or_default().to_owned();
                let (kind, job) = (text("kind"), format!("{}/{}", text("namespace"), text("job")));
                let has = |field| event.get(field).is_some();
                match kind.as_str() {
                    _ if has("phase") => copied.insert(job, text("phase")),
                    _ if has("state") && has("attempt") => {
                        copied.insert(text("attempt"), text("state"))
                    }
                    _ if has("state") && kind.starts_with("host_") => {
                        copied.insert(text("host"), text("state"))
                    }
                    "job_retired" | "job_purged" => copied.remove(&job),
                    "host_removed" => copied.remove(&text("host")),
                    _ => None,
                };
            }
            let StateSnapshot { seq, jobs, attempts, hosts, .. } =
                StateSnapshot::of(&batch.state, |_| true);
            let jobs =
                jobs.iter().map(|it| (format!("{}/{}", it.namespace, it.job), it.phase.as_str()));
            let attempts = attempts.iter().map(|it| (it.attempt.to_string(), it.state.as_str()));
            let hosts = hosts.iter().map(|it| (it.host.to_string(), it.state.as_str()));
            let real = BTreeMap::from_iter(jobs.chain(attempts).chain(hosts));
            for (key, word) in &copied {
                let has_left = key.parse::<AttemptId>().is_ok()
                    && word.parse().is_ok_and(InstanceState::has_ended);
                let is_right = real.get(key).map_or(has_left, |real| real == word);
                assert!(is_right, "seed {seed}, seq {seq:?}: {key} is not {word}");
            }
            copied.retain(|key, _| real.contains_key(key));
            assert_eq!(copied.len(), real.len(), "seed {seed}, seq {seq:?}: {real:?}");
        }
    }
}
