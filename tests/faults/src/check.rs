//! The checker. It believes JetStream's bytes and the tasks' own records, and not the servers.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use orch_core::{Fact, JobPhase, Seq};
use orch_harness::{Member, Start, Streams, Witness, wait_for};
use orch_record::{Fold, Record, StoredRecord};
use serde_json::Value;

use crate::{AT_MOST_ONE, INSTANCES, KEEP_RUNNING, load::Ledger};

const VIOLATIONS_SHOWN: usize = 10;

/// Prints each verdict, and returns the number of violations.
pub(crate) fn all(
    servers: &[Member],
    witness: &Witness,
    (read_log, events): (impl Fn() -> Result<Vec<Vec<u8>>>, &Streams),
    ledger: &Ledger,
) -> Result<usize> {
    let (views, stored) = wait_for("the cluster to come to rest", || {
        at_rest(servers, witness)?;
        let stored = read_log().map_err(|error| error.to_string())?;
        let last = StoredRecord::from_bytes(stored.last().unwrap().clone().into()).unwrap();
        let views = at_rest(servers, witness)?;
        let is_at_end = |view: &Value| view["seq"] == last.head().next_seq - 1;
        views.iter().all(is_at_end).then_some((views, stored)).ok_or("new records".to_owned())
    });
    let (fold, records) = fold(stored)?;
    let starts = witness.starts();
    let count = |kind| facts(&records).filter(|(_, fact)| fact.kind() == kind).count();
    println!(
        "{} events in {} records, {} elections, {} hosts lost; {} jobs acknowledged, {} \
         unconfirmed; {} starts, {} of them at-most-one",
        fold.head.next_seq,
        records.len(),
        count("leader_elected"),
        count("host_lost"),
        ledger.acknowledged.len(),
        ledger.unconfirmed,
        starts.len(),
        starts.iter().filter(|start| start.job == AT_MOST_ONE).count(),
    );
    let copies = [KEEP_RUNNING, AT_MOST_ONE].map(|job| witness.one_of_each(job, INSTANCES).err());
    let modelled = orch_harness::contract::read_model_disagreements(&servers[0].cli, None);
    let verdicts = [
        ("no acknowledged command lost or taken twice", commands(&records, ledger)),
        ("every job in the log ran and completed", completions(&records, &starts)),
        ("no attempt started twice, or unscheduled", attempts(&records, &starts)),
        ("never two copies of an at-most-one instance", witness.overlaps()),
        ("no write from a deposed leader", epochs(&records)),
        ("one digest on all servers, that of the stream", digests(&views, &fold)),
        ("one copy of each instance after healing", copies.into_iter().flatten().collect()),
        ("the events on NATS are the log's, without a gap", published(events, &records)),
        ("the manual's read model agrees with the status", modelled),
    ];
    for (claim, violations) in &verdicts {
        println!("{:<6} {claim}", if violations.is_empty() { "ok" } else { "FAILED" });
        violations.iter().take(VIOLATIONS_SHOWN).for_each(|violation| println!("  {violation}"));
    }
    Ok(verdicts.iter().map(|(_, violations)| violations.len()).sum())
}

pub(crate) fn lost_commands(stored: Vec<Vec<u8>>, ledger: &Ledger) -> Result<Vec<String>> {
    Ok(commands(&fold(stored)?.1, ledger))
}

fn fold(stored: Vec<Vec<u8>>) -> Result<(Fold, Vec<Record>)> {
    let mut fold = Fold::default();
    let push = |bytes: Vec<u8>| fold.push(&StoredRecord::from_bytes(bytes.into())?);
    let records = stored.into_iter().map(push).collect::<Result<Vec<_>, _>>()?;
    Ok((fold, records))
}

/// Each server's status, once it shows nothing more to do.
fn at_rest(servers: &[Member], witness: &Witness) -> Result<Vec<Value>, String> {
    witness.one_of_each(KEEP_RUNNING, INSTANCES)?;
    witness.one_of_each(AT_MOST_ONE, INSTANCES)?;
    let mut views = Vec::new();
    for server in servers {
        let output = server.cli.run(&["status", "--digest", "--json"]);
        let view = (output.code == 0).then(|| output.json()).ok_or_else(|| output.to_string())?;
        let jobs = view["jobs"].as_array().unwrap().iter();
        let mut busy = jobs.filter(|job| match job["kind"].as_str() {
            Some("batch") => job["phase"] != "completed" && job["phase"] != "failed",
            _ => job["counts"]["running"] != INSTANCES,
        });
        let away = view["hosts"].as_array().unwrap().iter().find(|host| host["state"] != "ready");
        if let Some(unsettled) = busy.next().or(away) {
            return Err(format!("{unsettled} on {}", server.name));
        }
        views.push(view);
    }
    Ok(views)
}

fn facts(records: &[Record]) -> impl Iterator<Item = (Seq, &Fact)> {
    (0..).zip(records.iter().flat_map(|record| &record.events).map(|event| &event.fact))
}

fn submissions(records: &[Record]) -> BTreeMap<&str, Vec<Seq>> {
    let mut seqs = BTreeMap::<_, Vec<_>>::new();
    for (seq, fact) in facts(records) {
        if let Fact::JobSubmitted(submitted) = fact {
            seqs.entry(submitted.job.name.as_str()).or_default().push(seq);
        }
    }
    seqs
}

fn commands(records: &[Record], ledger: &Ledger) -> Vec<String> {
    let logged = submissions(records);
    let mut violations = ledger.refused.clone();
    for (job, seq) in &ledger.acknowledged {
        let found = logged.get(job.as_str());
        if seq.is_none() || found.map(|seqs| seqs[0]) != *seq {
            violations.push(format!("{job} was acknowledged at {seq:?}, and is at {found:?}"));
        }
    }
    let repeated = logged.iter().filter(|(_, seqs)| seqs.len() > 1);
    violations.extend(repeated.map(|(job, seqs)| format!("{job} was submitted at {seqs:?}")));
    violations
}

fn completions(records: &[Record], starts: &[Start]) -> Vec<String> {
    let started: BTreeSet<_> = starts.iter().map(|start| start.job.as_str()).collect();
    let mut open = submissions(records);
    open.retain(|job, _| ![KEEP_RUNNING, AT_MOST_ONE].contains(job));
    for (_, fact) in facts(records) {
        if let Fact::JobPhaseChanged(change) = fact
            && change.phase == JobPhase::Completed
            && started.contains(change.job.name.as_str())
        {
            open.remove(change.job.name.as_str());
        }
    }
    open.keys().map(|job| format!("{job} did not; started: {}", started.contains(job))).collect()
}

fn attempts(records: &[Record], starts: &[Start]) -> Vec<String> {
    let mut unstarted = BTreeSet::new();
    for (_, fact) in facts(records) {
        if let Fact::JobScheduled(placed) = fact {
            unstarted.insert((placed.attempt.to_string(), placed.host.to_string()));
        }
    }
    let is_first = |start: &Start| unstarted.remove(&(start.attempt().into(), start.host.clone()));
    let firsts = starts.iter().map(is_first);
    starts.iter().zip(firsts).filter(|(_, first)| !first).map(|(s, _)| format!("{s:?}")).collect()
}

/// A record belongs to the epoch of the last election, and no two elections share one.
fn epochs(records: &[Record]) -> Vec<String> {
    let (mut elected, mut violations) = (None, Vec::new());
    for Record { number, epoch, events, .. } in records {
        if let Fact::LeaderElected(election) = &events[0].fact {
            if Some(election.epoch) <= elected {
                violations.push(format!("record {number} elects epoch {} again", election.epoch));
            }
            elected = Some(election.epoch);
        }
        if Some(*epoch) != elected {
            violations.push(format!("record {number} has epoch {epoch} in epoch {elected:?}"));
        }
    }
    violations
}

fn digests(views: &[Value], fold: &Fold) -> Vec<String> {
    let digest = fold.state.digest().to_string();
    let others = views.iter().filter(|view| view["digest"] != digest);
    others.map(|view| format!("a server has {}, and the stream {digest}", view["digest"])).collect()
}

fn published(subscriber: &Streams, records: &[Record]) -> Vec<String> {
    let events = records.iter().flat_map(|record| record.events.iter().map(|e| (e, record.time)));
    let logged: Vec<Value> =
        (0..).zip(events).map(|(seq, (event, time))| event.to_json(seq, time)).collect();
    let messages = wait_for("the last event to be published", || {
        let messages = subscriber.messages("ORCH_EVENTS")?;
        let parsed = messages.iter().map(|message| serde_json::from_slice(message));
        let parsed: Vec<Value> = parsed.collect::<Result<_, _>>()?;
        anyhow::ensure!(parsed.last() == logged.last(), "{:?}", parsed.last());
        Ok(parsed)
    });
    let mismatch = messages.iter().zip(&logged).find(|(message, event)| message != event);
    let surplus = (messages.len() != logged.len()).then(|| format!("{} messages", messages.len()));
    let mismatch = mismatch.map(|(message, event)| format!("{message} in place of {event}"));
    mismatch.into_iter().chain(surplus).collect()
}

#[cfg(test)]
mod tests {
    use orch_core::{Actor, Event, Hash, Timestamp};
    use serde_json::json;

    use super::*;

    fn record(epoch: u64, fact: Value) -> Record {
        let fact: Fact = serde_json::from_value(fact).unwrap();
        let events = vec![Event::new(Actor::LEADER, fact)];
        let (time, parent) = (Timestamp(0), Hash::default());
        Record { number: 0, epoch, first_seq: 0, time, parent, events }
    }

    fn election(epoch: u64) -> Record {
        record(epoch, json!({"leader_elected": {"server": "a", "epoch": epoch, "generation": 10}}))
    }

    fn placement(epoch: u64) -> Record {
        let job = json!({"namespace": "default", "name": "web"});
        let placed = json!({"job": job, "group": "web", "index": 0, "host": "a",
            "attempt": "0000000a-7", "version": 1});
        record(epoch, json!({"job_scheduled": placed}))
    }

    #[test]
    fn a_write_outside_its_leaders_term_is_noticed() {
        assert_eq!(epochs(&[election(1), placement(1), election(2), placement(2)]).len(), 0);
        assert_eq!(epochs(&[election(1), election(2), placement(1)]).len(), 1);
        assert_eq!(epochs(&[election(1), placement(2)]).len(), 1);
        assert_eq!(epochs(&[election(1), election(1)]).len(), 1);
    }

    #[test]
    fn a_second_start_or_one_on_another_host_is_noticed() {
        let folder = "/tasks/0000000a-7/0".into();
        let start = Start { job: "web".into(), index: 0, host: "a".into(), pid: 1, folder };
        let elsewhere = Start { host: "b".into(), ..start.clone() };
        assert_eq!(attempts(&[placement(1)], std::slice::from_ref(&start)).len(), 0);
        assert_eq!(attempts(&[placement(1)], &[start.clone(), start, elsewhere]).len(), 2);
    }

    #[test]
    fn an_acknowledged_job_that_the_log_lacks_is_noticed() {
        let ledger = Ledger { acknowledged: vec![("web".into(), Some(0))], ..Ledger::default() };
        assert_eq!(commands(&[election(1)], &ledger).len(), 1);
    }
}
