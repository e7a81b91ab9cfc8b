//! What an operator does to a cluster, and sees of it.

use std::sync::Arc;

use orch_core::{Command, Dimension, Fact, HostMarks, QueueSpec, Report};

use crate::cluster::{Cluster, host_info, job, name, spec};

pub(crate) fn submission(fields: &str) -> Command {
    Command::submit(spec(fields), false)
}

pub(crate) fn cores(count: u64) -> orch_core::Amounts {
    [(Dimension::Cpu, count * 1000)].into_iter().collect()
}

impl Cluster {
    /// Hosts of 8 cores, each as its name and labels: `a rack=1 disk=ssd`.
    pub(crate) fn labelled(hosts: &[&str]) -> Self {
        let mut cluster = Cluster::of(&[]);
        for host in hosts {
            let mut words = host.split(' ');
            let host = words.next().unwrap();
            let labels: Vec<_> = words.map(|word| word.split_once('=').unwrap()).collect();
            cluster.join(host, host_info(8, &labels));
        }
        cluster.skip();
        cluster
    }

    pub(crate) fn label(&mut self, host: &str, key: &str, value: &str) {
        let labels = [(key.into(), value.into())].into();
        self.mark(host, HostMarks { labels, ..HostMarks::default() }, &[]);
    }

    pub(crate) fn taint(&mut self, host: &str, taint: &str) {
        let taints = [taint.parse().unwrap()].into();
        self.mark(host, HostMarks { taints, ..HostMarks::default() }, &[]);
    }

    pub(crate) fn untaint(&mut self, host: &str, key: &str) {
        self.mark(host, HostMarks::default(), &[key]);
    }

    fn mark(&mut self, host: &str, add: HostMarks, remove_taints: &[&str]) {
        let remove_taints = remove_taints.iter().map(|key| name(key)).collect();
        let host = name(host);
        self.command(Command::MarkHost { host, add, remove_labels: Vec::new(), remove_taints });
    }

    pub(crate) fn cordon(&mut self, host: &str, cordoned: bool) {
        self.command(Command::CordonHost { host: name(host), cordoned });
    }

    pub(crate) fn queue(&mut self, queue: &str, spec: QueueSpec) {
        self.command(Command::SetQueue { queue: name(queue), spec: Arc::new(spec) });
    }

    /// A job whose instances each need this many cores.
    pub(crate) fn run(&mut self, job: &str, cores: u64, fields: &str) {
        let comma = if fields.is_empty() { "" } else { ", " };
        self.submit(&format!("name: {job}, resources: {{cpu: {cores}}}{comma}{fields}"));
    }

    /// The hosts of the job's live attempts, sorted: `a a b`.
    pub(crate) fn hosts_of(&self, of: &str) -> String {
        let attempts = self.state().attempts_of_job(self.state().job(&job(of)).unwrap());
        let mut hosts: Vec<&str> =
            attempts.filter(|it| it.is_live()).map(|it| it.host.as_str()).collect();
        hosts.sort_unstable();
        hosts.join(" ")
    }

    pub(crate) fn live(&self, of: &str) -> u32 {
        self.state().job(&job(of)).unwrap().tally.live()
    }

    pub(crate) fn evictions(&self) -> usize {
        self.log.iter().filter(|event| matches!(event.fact, Fact::JobEvicted(_))).count()
    }

    /// For one instance of a job with one group.
    pub(crate) fn bid(&mut self, host: &str, of: &str, penalty: u16) {
        let (offer, group) = (self.open_offer(of), name(of));
        self.report(host, Report::Bid { offer, group, count: 1, ports: Vec::new(), penalty });
    }

    /// The hosts that were left to the scenario answer for themselves again.
    pub(crate) fn let_hosts_answer(&mut self) {
        self.manual.clear();
        self.settle();
    }
}
