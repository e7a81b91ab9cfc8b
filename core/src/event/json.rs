//! The flat JSON form of an event, which `orch tail events` prints and subscribers read.

use serde_json::{Map, Value, json};

use crate::{Event, Fact, HostState, InstanceState, JobPhase, Seq, Standing, State, Timestamp};

impl Event {
    /// The fixed fields come first and are always there, null where they do not apply. The fact's
    /// own follow, with those of its `status` or `rollout` lifted to the top.
    pub fn to_json(&self, seq: Seq, time: Timestamp) -> Value {
        let job = self.fact.job();
        let mut flat = object(json!({
            "seq": seq,
            "time": time,
            "kind": self.fact.kind(),
            "cause": self.cause,
            "actor": self.actor,
            "namespace": job.map(|job| &job.namespace),
            "job": job.map(|job| &job.name),
            "host": self.fact.host(),
        }));
        for (name, value) in object(json!(self.fact)).into_values().flat_map(object) {
            match name.as_str() {
                "job" | "host" => {}
                "status" | "rollout" => flat.extend(object(value)),
                _ => drop(flat.insert(name, value)),
            }
        }
        match self.standing() {
            Some(Standing::Job(phase)) => flat.insert("phase".into(), json!(phase)),
            Some(Standing::Host(state)) => flat.insert("state".into(), json!(state)),
            Some(Standing::Attempt(state)) => flat.insert("state".into(), json!(state)),
            None => None,
        };
        Value::Object(flat)
    }

    /// The `phase` or `state` that the fact has no field for.
    fn standing(&self) -> Option<Standing> {
        self.leaves.or(match &self.fact {
            Fact::JobSubmitted(it) if it.version == 1 => Some(Standing::Job(JobPhase::Pending)),
            Fact::JobStopRequested(_) => Some(Standing::Job(JobPhase::Stopping)),
            Fact::JobStopped(_) => Some(Standing::Job(JobPhase::Stopped)),
            Fact::JobScheduled(_) => Some(Standing::Attempt(InstanceState::Pending)),
            Fact::HostLost(_) => Some(Standing::Host(HostState::Lost)),
            _ => None,
        })
    }
}

impl State {
    /// [`Event::leaves`], for the fact that was applied last.
    pub fn left_by(&self, fact: &Fact) -> Option<Standing> {
        match fact {
            Fact::JobSubmitted(it) => Some(Standing::Job(self.job(&it.job)?.phase)),
            Fact::HostJoined(_)
            | Fact::HostCordoned(_)
            | Fact::HostDrainStarted(_)
            | Fact::HostDrained(_) => {
                let host = self.hosts.get(fact.host()?).filter(|host| !host.removed)?;
                Some(Standing::Host(host.state))
            }
            _ => None,
        }
    }
}

fn object(value: Value) -> Map<String, Value> {
    match value {
        Value::Object(fields) => fields,
        _ => Map::new(),
    }
}

#[cfg(test)]
mod tests {
    use crate::*;

    #[test]
    fn a_bid_has_the_documented_shape() {
        let (web, host) = (Name::new("web").unwrap(), Name::new("a").unwrap());
        let job = JobKey { namespace: Name::DEFAULT, name: web.clone() };
        let fact = JobBid {
            job,
            offer: 11,
            host: host.clone(),
            group: web,
            count: 1,
            ports: vec![],
            penalty: 0,
        };
        let event = Event { cause: Some(11), ..Event::new(Actor::host(&host), fact) };
        assert_eq!(
            event.to_json(12, "2026-12-25T10:00:00.123Z".parse().unwrap()).to_string(),
            r#"{"seq":12,"time":"2026-12-25T10:00:00.123Z","kind":"job_bid","cause":11,"actor":"host:a","namespace":"default","job":"web","host":"a","offer":11,"group":"web","count":1}"#
        );
    }
}
