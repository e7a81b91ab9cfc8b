//! Takes a unit's measures, from systemd and from the unit's cgroup while that is there.

use orch_reconciler::run::{Measures, RunEnd};

use super::{files::saved_peak, manager::Properties, shim::Orders};
use crate::{drivers::measures, host::fingerprint, supervisor::MemoryCgroup};

#[derive(Default)]
pub(super) struct Meter {
    measures: Measures,
    cgroup: Option<MemoryCgroup>,
}

impl Meter {
    pub(super) fn started(&mut self, orders: &Orders) {
        if self.measures.started_at.is_none() {
            self.measures.started_at = Some(fingerprint::date());
            measures::write(orders.folder.path(), orders.run, self.measures);
        }
    }

    /// systemd keeps these two when the unit comes to rest, but has the peak only since version 255.
    pub(super) fn observe(&mut self, name: &str, unit: &Properties) {
        let Measures { cpu_time_ms, peak_memory_bytes: peak, .. } = &mut self.measures;
        *cpu_time_ms = (*cpu_time_ms).max(unit.number("CPUUsageNSec").map(|it| it / 1_000_000));
        *peak = (*peak).max(unit.number("MemoryPeak")).max(saved_peak(name));
        self.cgroup = MemoryCgroup::of_process(unit.main_pid(), name).or(self.cgroup.take());
        self.sample();
    }

    pub(super) fn sample(&mut self) {
        self.cgroup.iter().for_each(|cgroup| cgroup.sample(&mut self.measures));
    }

    pub(super) fn ended(&self, orders: &Orders, end: &RunEnd) {
        let ended_at = self.measures.started_at.map(|_| fingerprint::date());
        let whole = Measures { ended_at, exit_code: end.exit_code(), ..self.measures };
        measures::write(orders.folder.path(), orders.run, whole);
    }
}
