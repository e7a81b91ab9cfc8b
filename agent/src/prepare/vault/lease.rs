//! When a token or a secret is to be renewed, or got anew. Times count from the host's boot.

use orch_core::{Millis, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// For a secret that does not say how long it holds, as in KV 2.
const USUAL_SECONDS: u64 = 300;
/// Over a hundred years.
const MAX_SECONDS: u64 = u32::MAX as u64;
/// Of a lease, for tasks to take up the next one before it ends.
const GRACE_PERCENT: u64 = 20;
const NEVER: Timestamp = Timestamp(1 << 45);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Lease {
    /// As first granted.
    pub(super) seconds: u64,
    /// If not, what is due is to get a new one.
    pub(super) is_renewable: bool,
    pub(super) due: Timestamp,
    ends: Timestamp,
}

fn share(seconds: u64, percent: u64) -> Millis {
    Millis(seconds.clamp(1, MAX_SECONDS) * 10 * percent)
}

impl Lease {
    /// `luck` is any number, and keeps a group's instances from all asking at once.
    fn new(seconds: u64, is_renewable: bool, now: Timestamp, luck: u32) -> Lease {
        let percent = if is_renewable { 45 } else { 85 } + u64::from(luck % 10);
        Lease {
            seconds,
            is_renewable,
            due: now + share(seconds, percent),
            ends: now + share(seconds, 100),
        }
    }

    /// One that is not renewed is not replaced either.
    pub(super) fn of_token(auth: &Value, may_expire: bool, now: Timestamp, luck: u32) -> Lease {
        let seconds = auth["lease_duration"].as_u64().unwrap_or(0);
        let lease = Lease::new(seconds, auth["renewable"] == true, now, luck);
        let is_kept = lease.is_renewable && seconds > 0 && !may_expire;
        Lease { due: if is_kept { lease.due } else { NEVER }, ..lease }
    }

    /// `date` is the time on the calendar, by which a certificate expires.
    pub(super) fn of_secret(body: &Value, now: Timestamp, date: Timestamp, luck: u32) -> Lease {
        let (data, terms) =
            (&body["data"], if body["auth"].is_object() { &body["auth"] } else { body });
        let has = |field: &str| !data[field].is_null() && !is_leased(body);
        if let Some(left) =
            data["ttl"].as_u64().filter(|_| has("rotation_period") || has("rotation_schedule"))
        {
            // Vault changes a static role's password at that moment, and no sooner.
            let lease = Lease::new(left.saturating_add(1), false, now, luck);
            return Lease { due: lease.ends, ..lease };
        }
        let expires = data["expiration"].as_u64().filter(|_| has("certificate"));
        let seconds = (expires.map(|at| at.saturating_sub(date.0 / 1000)))
            .or(data["secret_id_ttl"].as_u64().filter(|_| has("secret_id")))
            .or(terms["lease_duration"].as_u64());
        let seconds = seconds.filter(|seconds| *seconds > 0).unwrap_or(USUAL_SECONDS);
        Lease::new(seconds, terms["renewable"] == true && is_leased(body), now, luck)
    }

    /// Once Vault grants little, the end is near.
    pub(super) fn renewed(&mut self, granted: u64, now: Timestamp) {
        let (left, grace) = (share(granted, 100), share(self.seconds, GRACE_PERCENT));
        self.is_renewable = granted > 1 && left.0 > 2 * grace.0;
        let wait =
            if self.is_renewable { left.0 / 2 } else { left.0.saturating_sub(grace.0.max(1000)) };
        (self.due, self.ends) = (now + Millis(wait), now + left);
    }

    /// Whether more of it is left than a change needs.
    pub(super) fn has_time(&self, now: Timestamp) -> bool {
        now + share(self.seconds, GRACE_PERCENT) < self.ends
    }

    pub(super) fn give_up(&mut self, now: Timestamp) {
        (self.is_renewable, self.due) = (false, now);
    }
}

/// Such a secret ends with the token that has read it.
pub(super) fn is_leased(body: &Value) -> bool {
    body["auth"].is_object() || body["lease_id"].as_str().is_some_and(|id| !id.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_of_secret_is_due_before_it_ends() {
        let due = |body| {
            let lease = Lease::of_secret(&body, Timestamp(0), Timestamp(1_000_000), 5);
            (lease.due.0 / 1000, lease.is_renewable)
        };
        assert_eq!(due(json!({"lease_duration": 0, "data": {"data": {}}})), (270, false));
        assert_eq!(
            due(json!({"lease_duration": 100, "lease_id": "a", "renewable": true})),
            (50, true)
        );
        assert_eq!(due(json!({"data": {"certificate": "c", "expiration": 1100}})), (90, false));
        assert_eq!(due(json!({"data": {"rotation_period": 600, "ttl": 40}})), (41, false));
    }

    #[test]
    fn a_lease_with_a_greatest_age_is_replaced_with_time_to_spare() {
        for (seconds, most) in [(4, 9), (60, 60), (60, 200), (3600, 86_400)] {
            let mut lease = Lease::new(seconds, true, Timestamp(0), 0);
            while lease.is_renewable {
                lease.renewed(seconds.min(most - lease.due.0.div_ceil(1000)), lease.due);
            }
            let spare = most * 1000 - lease.due.0;
            assert!(
                (seconds * 150..=seconds * 500).contains(&spare),
                "{seconds} of {most}: {spare}"
            );
        }
    }
}
