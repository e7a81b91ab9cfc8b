//! A wide job beside an endless stream of small tasks, in whatever cluster the storm has left.

use std::sync::Arc;

use orch_core::{
    Command, Dimension, Millis, QueueSpec, Resources,
    spec::{Constraint, HOST_NAME, JobKind, JobSpec, Operator},
    state::Host,
};

use super::BATCH_PROGRAM;
use crate::{Checked, World, ensure, names::name};

/// Until its reservation binds, until the longest task has ended, and a little more.
const STARTS_WITHIN: Millis = Millis::seconds(30 + 20 + 10);
const TASK_BYTES: u64 = 1 << 20;

impl World {
    /// The cluster is at rest, so all that runs is there to stay.
    pub(crate) fn let_a_wide_job_wait(&mut self) -> Checked {
        let state = self.servers.store.state();
        let free = |host: &Host| {
            state.attempts_on(host).fold(host.info.capacity, |free, it| free - it.resources)
        };
        let open = state.hosts().filter(|host| {
            host.marks.taints.is_empty() && !host.cordoned && free(host).memory_bytes > 0
        });
        let Some((cpu, host)) = open.map(|it| (free(it).cpu_millis, it.name.clone())).max() else {
            return Ok(());
        };
        // What is left over is the other queues' share, however much they want.
        let width = cpu * 9 / 10;
        if width < 300 {
            return Ok(());
        }
        let (queue, is_capped) = (name("lab"), self.time.rng.bool());
        let cap = is_capped.then_some((Dimension::Cpu, width)).into_iter().collect();
        let spec = Arc::new(QueueSpec { weight: 100, cap, ..QueueSpec::default() });
        let job = |text, count, cpu_millis| {
            let mut spec =
                JobSpec::of_one_task(name("main"), JobKind::Batch, vec![BATCH_PROGRAM.into()]);
            (spec.name, spec.scheduling.queue) = (name(text), queue.clone());
            spec.scheduling.preempt = false;
            for group in spec.groups.values_mut() {
                let (attribute, value) = (HOST_NAME.into(), host.to_string());
                let there = Constraint { attribute, operator: Operator::Equal, value };
                group.rules.constraints.extend((!is_capped).then_some(there));
                group.count = count;
                let resources = Resources { cpu_millis, memory_bytes: TASK_BYTES, disk_bytes: 0 };
                group.tasks.values_mut().for_each(|task| task.resources = resources);
            }
            Arc::new(spec)
        };
        let (stream, wide) = (job("stream", 1000, width / 3), job("wide", 1, width));
        for command in [Command::SetQueue { queue, spec }, Command::submit(stream.clone(), false)] {
            self.clients.send(command, &mut self.time);
            self.run_for(Millis::seconds(2))?;
        }
        self.clients.send(Command::submit(wide.clone(), false), &mut self.time);
        self.run_for(STARTS_WITHIN)?;
        self.time.count("wide job");
        let state = self.servers.store.state();
        // Another queue may have taken its share of that room for good.
        let others =
            state.attempts().filter(|it| it.host == host && it.is_live() && it.job != stream.key());
        let capacity = state.host(&host).map_or(0, |it| it.info.capacity.cpu_millis);
        let could_fit = others.map(|it| it.resources.cpu_millis).sum::<u64>() + width <= capacity;
        ensure(
            !could_fit || state.job(&wide.key()).is_some_and(|it| it.tally.total() > 0),
            || "a wide job never gets its turn".into(),
        )?;
        for job in [stream.key(), wide.key()] {
            self.clients.send(Command::StopJob { job, purge: true }, &mut self.time);
        }
        Ok(())
    }
}
