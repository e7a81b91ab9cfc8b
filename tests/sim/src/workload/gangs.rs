//! A gang that loses a member for good, which random faults seldom bring about.

use std::sync::Arc;

use orch_core::{
    Command, HostMarks, Millis,
    spec::{Distinct, HOST_NAME, JobKind, JobSpec, Taint, TaintEffect},
};

use crate::{Checked, World, names::name};

impl World {
    pub(crate) fn break_a_gang(&mut self) -> Checked {
        let mut spec = JobSpec::of_one_task(name("main"), JobKind::Service, vec!["serve".into()]);
        for group in spec.groups.values_mut() {
            (group.count, group.min_available) = (2, 2);
            let apart = Distinct { attribute: HOST_NAME.into(), limit: 1, whole_job: false };
            group.rules.distinct.push(apart);
        }
        let spec = Arc::new(JobSpec { name: name("ring"), ..spec });
        self.clients.send(Command::submit(spec.clone(), false), &mut self.time);
        self.run_for(Millis::seconds(10))?;
        let state = self.servers.store.state();
        let kept = state.attempts().find(|it| it.job == spec.key()).map(|it| &it.host);
        for host in self.hosts.iter().filter(|host| kept.is_some_and(|kept| *kept != host.name)) {
            let taint =
                Taint { key: name("odd"), value: String::new(), effect: TaintEffect::NoExecute };
            let add = HostMarks { taints: [taint].into(), ..HostMarks::default() };
            let (host, remove_labels, remove_taints) = (host.name.clone(), Vec::new(), Vec::new());
            self.clients.send(
                Command::MarkHost { host, add, remove_labels, remove_taints },
                &mut self.time,
            );
        }
        Ok(())
    }
}
