//! The digest: one hash that two folds agree on exactly when they reached the same state.
//!
//! It hashes a view spelled out here, without indexes, and not `State` as it happens to serialize.
//! A later field must enter the view only when it differs from its default, under a tag of its own,
//! so that old logs keep their digests.

use std::io::BufWriter;

use serde::Serialize;

use crate::{FormatVersion, Hash, State};

const VIEW: &str = "orch state, view 1";

struct View(BufWriter<blake3::Hasher>);

impl View {
    fn put(&mut self, tag: &str, fields: impl Serialize) {
        rmp_serde::encode::write_named(&mut self.0, &(tag, fields)).expect("hashing cannot fail");
    }
}

impl State {
    pub fn digest(&self) -> Hash {
        let mut view = View(BufWriter::new(blake3::Hasher::new()));
        view.put(VIEW, (self.next_seq, self.time, self.generation, self.epoch, &self.leader));
        if self.format != FormatVersion::FIRST {
            view.put("format", self.format);
        }
        for server in self.servers() {
            view.put("server", server);
        }
        for job in self.jobs() {
            let phase = (job.phase, job.phase_seq, job.phase_time, &job.message);
            view.put("job", (&job.key, job.id, phase, job.purge, &job.blocked));
            for version in &job.versions {
                view.put("version", (version.number, version.spec_hash, version.seq, version.time));
            }
        }
        for host in self.hosts() {
            let state = (host.state, host.state_seq, host.state_time);
            view.put("host", (&host.name, host.ordinal, &host.info, state, &host.obstacles));
            view.put("marks", (&host.marks, host.cordoned));
        }
        for offer in self.offers() {
            view.put("offer", (offer.id, &offer.job, offer.version, offer.deadline));
            view.put("invitations", (&offer.invitations, &offer.answers));
        }
        for attempt in self.attempts() {
            let instance = (&attempt.job, attempt.version, &attempt.group, attempt.index);
            view.put(
                "attempt",
                (attempt.id, instance, &attempt.host, &attempt.ports, attempt.failures),
            );
            view.put("devices", &attempt.devices);
            let updated = (attempt.revision, attempt.updated_seq, attempt.updated_time);
            view.put("status", (&attempt.status, attempt.eviction, updated));
        }
        for token in self.access.tokens() {
            let times = (token.created, token.expires);
            view.put("token", (&token.name, token.secret_hash, &token.grant, times));
        }
        for (host, credential) in &self.access.hosts {
            view.put("credential", (host, credential.map(|held| (held.secret_hash, held.created))));
        }
        for (name, queue) in &self.queues {
            view.put("queue", (name, queue));
        }
        for (key, request) in &self.requests {
            view.put("request", (key, request.seq, request.fingerprint));
        }
        Hash(view.0.into_inner().expect("hashing cannot fail").finalize().into())
    }
}
