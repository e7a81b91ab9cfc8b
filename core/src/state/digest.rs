//! The digest: one hash that two folds agree on exactly when they reached the same state.
//!
//! It hashes a view spelled out here, without indexes, and not `State` as it happens to serialize.
//! A later field must enter the view only when it differs from its default, under a tag of its own,
//! so that old logs keep their digests.

use std::io::BufWriter;

use serde::Serialize;

use crate::{
    FormatVersion, Hash, State,
    state::{Attempt, Host, Inventory, Job},
};

const VIEW: &str = "orch state, view 1";

struct View(BufWriter<blake3::Hasher>);

impl View {
    fn put(&mut self, tag: &str, fields: impl Serialize) {
        rmp_serde::encode::write_named(&mut self.0, &(tag, fields)).expect("hashing cannot fail");
    }

    fn put_job(&mut self, job: &Job) {
        let phase = (job.phase, job.phase_seq, job.phase_time, &job.message);
        self.put("job", (&job.key, job.id, phase, job.purge, &job.blocked));
        let life = &job.life;
        self.put(
            "life",
            (life.retries, life.failing, life.released, life.resumed_seq, &life.blocked_since),
        );
        if !life.after.is_empty() {
            self.put("after", &life.after);
        }
        if !life.scaled.is_empty() {
            self.put("scaled", &life.scaled);
        }
        if !life.scaling.is_empty() {
            self.put("scaling", &life.scaling);
        }
        if let Some(results) = &life.retired_results {
            self.put("retired results", results);
        }
        self.put("delayed", &life.delayed);
        self.put(
            "rollout",
            life.rollout.as_ref().map(|record| (&record.rollout, record.seq, record.time)),
        );
        for version in &job.versions {
            self.put("version", (version.number, version.spec_hash, version.seq, version.time));
            if let Some(rollout) = &version.rollout {
                self.put("its rollout", rollout);
            }
        }
    }

    fn put_host(&mut self, host: &Host) {
        let state = (host.state, host.state_seq, host.state_time);
        self.put("host", (&host.name, host.ordinal, &host.info, state, &host.obstacles));
        self.put(
            "marks",
            (&host.marks, host.cordoned, host.drain.map(|drain| (drain.seq, drain.deadline))),
        );
        if host.removed {
            self.put("removed", ());
        }
    }

    fn put_attempt(&mut self, attempt: &Attempt) {
        let instance = (&attempt.job, attempt.version, &attempt.group, attempt.index);
        self.put(
            "attempt",
            (attempt.id, instance, &attempt.host, &attempt.ports, attempt.failures),
        );
        self.put("devices", &attempt.devices);
        if let Some(address) = attempt.address {
            self.put("address", address);
        }
        if let Some(version) = attempt.preflight {
            self.put("preflight", version);
        }
        if let Some(seq) = attempt.renewal_seq {
            self.put("renewal", seq);
        }
        self.put(
            "course",
            (attempt.discarded, attempt.moving, attempt.placed_time, attempt.health_time),
        );
        let updated = (attempt.revision, attempt.updated_seq, attempt.updated_time);
        self.put("status", (&attempt.status, attempt.eviction, updated));
    }

    fn put_inventory(&mut self, it: &Inventory) {
        if it.declared.is_none() {
            return;
        }
        self.put("inventory", (&it.declared, &it.applied, it.configured_seq, it.disabled));
        let problems = (&it.source_problem, &it.pass_problem);
        self.put("reading", (it.read_seq, it.read_for, problems, it.changed_seq, it.passed_time));
        it.machines().for_each(|machine| self.put("machine", machine));
        it.staged().for_each(|part| self.put("staged", part));
        if it.hold.is_some() || it.accepted.is_some() || !it.removals.is_empty() {
            self.put("brake", (&it.hold, it.accepted, &it.removals));
        }
        for member in it.members() {
            self.put("member", (&member.machine, member.control_plane, member.taint));
        }
        it.enrolments.iter().for_each(|enrolment| self.put("enrolment", enrolment));
        it.provisions().for_each(|provision| self.put("provision", provision));
    }
}

impl State {
    pub fn digest(&self) -> Hash {
        let mut view = View(BufWriter::new(blake3::Hasher::new()));
        view.put(VIEW, (self.next_seq, self.time, self.generation, self.epoch, &self.leader));
        if self.format != FormatVersion::FIRST {
            view.put("format", self.format);
        }
        if !self.set_backs.is_empty() {
            view.put("set backs", &self.set_backs);
        }
        if let Some(rewind) = self.rewind() {
            view.put("rewind", rewind);
        }
        for server in self.servers() {
            view.put("server", server);
        }
        self.members().for_each(|member| view.put("cluster member", member));
        self.jobs().for_each(|job| view.put_job(job));
        self.retired.records.iter().for_each(|record| view.put("retired", record));
        if self.retired.forgotten_before > 0 {
            view.put("forgotten", self.retired.forgotten_before);
        }
        self.item_lists().for_each(|list| view.put("items", list));
        self.hosts().for_each(|host| view.put_host(host));
        for offer in self.offers() {
            view.put("offer", (offer.id, &offer.job, offer.version, offer.deadline));
            view.put("invitations", (&offer.invitations, &offer.answers));
        }
        self.attempts().for_each(|attempt| view.put_attempt(attempt));
        for token in self.access.tokens() {
            let times = (token.created, token.expires);
            view.put("token", (&token.name, token.secret_hash, &token.grant, times));
            if token.lapsed {
                view.put("lapsed", ());
            }
        }
        for (host, credential) in &self.access.hosts {
            view.put("credential", (host, credential.map(|held| (held.secret_hash, held.created))));
        }
        self.access.exchange_keys().for_each(|key| view.put("exchange key", key));
        self.access.last_rotation.iter().for_each(|rotated| view.put("rotation", rotated));
        for (name, queue) in &self.queues {
            view.put("queue", (name, queue));
        }
        self.past_use.iter().for_each(|queue| view.put("past use", queue));
        self.namespaces.iter().for_each(|grants| view.put("namespace", grants));
        for secret in self.secrets() {
            view.put("secret", (&secret.current, secret.updated));
        }
        for claim in &self.claims {
            view.put("claim", claim);
        }
        self.volumes.all().for_each(|volume| view.put("volume", volume));
        self.volumes.created().iter().for_each(|created| view.put("created volume", created));
        self.volumes.all_named().for_each(|volume| view.put("named volume", volume));
        self.volumes.disks.iter().for_each(|disks| view.put("sticky disks", disks));
        for (key, template) in self.runs.templates() {
            view.put("template", (key, template.ticked_until, &template.waiting));
        }
        for watch in self.watches.all() {
            let progress = (watch.stage, watch.deadline, &watch.outbox, watch.missed);
            view.put("watch", (watch.id, &watch.key, &watch.spec, progress, &watch.failure));
        }
        view.put_inventory(&self.inventory);
        for (key, request) in &self.requests {
            view.put("request", (key, request.seq, request.fingerprint));
        }
        Hash(view.0.into_inner().expect("hashing cannot fail").finalize().into())
    }
}
