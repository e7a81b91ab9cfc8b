//! A retired job's status and its record in the state, each from the other.

use orch_core::{GroupRecord, InstanceState, JobKey, JobRecord};

use crate::{Counts, JobDetail, JobSummary};

impl JobDetail {
    /// For a finished job, with the instances that were placed.
    pub fn record(&self) -> JobRecord {
        let groups = self.groups.iter().map(|(name, group)| {
            let own = self.instances.iter().filter(|it| it.group == *name && !it.outdated);
            let those = |state| own.clone().filter(|it| it.state == state).count() as u32;
            let (succeeded, failed) =
                (those(InstanceState::Succeeded), those(InstanceState::Failed));
            GroupRecord { count: group.count, succeeded, failed, indexes: Default::default() }
        });
        let placed = self.instances.iter().filter_map(|instance| Some(instance.attempt?.seq));
        JobRecord {
            version: self.summary.version,
            spec_hash: self.spec_hash,
            kind: self.summary.kind,
            phase: self.summary.phase,
            phase_seq: self.phase_seq,
            phase_time: self.summary.since,
            begun_seq: placed.min().or(Some(self.phase_seq)),
            work_hash: None,
            enough: None,
            groups: groups.collect(),
        }
    }

    /// `kept` is the job's last status, if that is still there. The record may be of a later version.
    pub fn of_record(key: &JobKey, record: &JobRecord, kept: Option<JobDetail>) -> Self {
        let sum = |field: fn(&GroupRecord) -> u32| record.groups.iter().map(field).sum::<u32>();
        let counts = Counts {
            wanted: sum(|group| group.count).into(),
            running: 0,
            healthy: 0,
            succeeded: sum(|group| group.succeeded),
            failed: sum(|group| group.failed),
        };
        if let Some(mut kept) = kept.filter(|kept| kept.phase_seq == record.phase_seq) {
            if kept.summary.version != record.version {
                (kept.summary.version, kept.summary.counts) = (record.version, counts);
                kept.spec_hash = record.spec_hash;
            }
            return kept;
        }
        let summary = JobSummary {
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            kind: record.kind,
            labels: Default::default(),
            is_template: false,
            queue: crate::default_queue(),
            priority: crate::default_priority(),
            phase: record.phase,
            version: record.version,
            run_seq: record.begun_seq.unwrap_or(record.phase_seq),
            since: record.phase_time,
            message: Some("it has retired, and its events are no longer kept".into()),
            blocked: false,
            changed_seq: record.phase_seq,
            counts,
            retries: 0,
            rollout: None,
            runs: None,
        };
        JobDetail {
            first_seq: summary.run_seq,
            summary,
            spec_hash: record.spec_hash,
            phase_seq: record.phase_seq,
            groups: Default::default(),
            total: 0,
            matching: None,
            instances: Vec::new(),
            failures: Vec::new(),
            template: None,
        }
    }
}
