//! What a run uses while it goes on, and has used by its end.

use std::{fs::File, mem::MaybeUninit};

use orch_reconciler::run::{Measures, RunEnd, RunId};

use super::{
    Processes, Running, Usage,
    cgroup::{Cgroup, CgroupVersion},
    limits::{self, Controller},
    memory_kills::MemoryCgroup,
    procfs, run_file,
};
use crate::host::fingerprint;

impl Processes {
    /// Blocks.
    pub(crate) fn measure(&self, id: RunId) -> Option<Usage> {
        let Running { supervisor, cgroups, .. } = self.running(id).ok()?;
        let throttled_micros = limits::with(Controller::Cpu, &cgroups).and_then(throttled_micros);
        let counted = (limits::cpu_micros(&cgroups), limits::memory_in_use(&cgroups));
        if let (Some(cpu_micros), Some(memory_bytes)) = counted {
            return Some(Usage { cpu_micros, memory_bytes, throttled_micros });
        }
        let summed = procfs::usage_below(supervisor.pid()?)?;
        Some(Usage {
            cpu_micros: counted.0.unwrap_or(summed.cpu_micros),
            memory_bytes: counted.1.unwrap_or(summed.memory_bytes),
            throttled_micros,
        })
    }

    /// What the run's supervisor has noted.
    pub(crate) fn noted_measures(&self, id: RunId) -> Option<Measures> {
        let file = File::open(self.0.run_file(id)).ok()?;
        let record = run_file::last_record(&file).ok()?.filter(|it| it.run == id.run)?;
        Some(Measures { started_at: record.begun.and_then(|it| it.at), ..record.measures })
    }
}

/// For a supervisor that has reaped the whole tree, and still has its cgroups.
pub(super) fn of_ended_run(cgroups: &[Cgroup], end: Option<&RunEnd>) -> Measures {
    let memory = limits::with(Controller::Memory, cgroups).cloned().map(MemoryCgroup);
    let reaped = reaped_usage();
    let micros = |time: libc::timeval| time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64;
    let summed = reaped.map(|it| micros(it.ru_utime) + micros(it.ru_stime));
    let largest = reaped.map(|it| it.ru_maxrss as u64 * 1024);
    Measures {
        started_at: None,
        ended_at: Some(fingerprint::date()),
        cpu_time_ms: limits::cpu_micros(cgroups).or(summed).map(|it| it / 1000),
        peak_memory_bytes: memory.and_then(|it| it.peak()).filter(|it| *it > 0).or(largest),
        exit_code: end.and_then(RunEnd::exit_code),
    }
}

fn reaped_usage() -> Option<libc::rusage> {
    let mut usage = MaybeUninit::uninit();
    // SAFETY: the call fills the whole value when it succeeds.
    unsafe {
        (libc::getrusage(libc::RUSAGE_CHILDREN, usage.as_mut_ptr()) == 0)
            .then(|| usage.assume_init())
    }
}

/// That of a process's cgroup, if its path holds `name`, so that it is not a wider one.
pub(crate) fn throttled_micros_of(pid: u32, name: &str) -> Option<u64> {
    throttled_micros(&Cgroup::of_process(pid, Controller::Cpu, name)?)
}

fn throttled_micros(cgroup: &Cgroup) -> Option<u64> {
    match cgroup.version {
        CgroupVersion::V2 => cgroup.number("cpu.stat", "throttled_usec "),
        CgroupVersion::V1 => Some(cgroup.number("cpu.stat", "throttled_time ")? / 1000),
    }
}

impl MemoryCgroup {
    /// Brings the measures up to date for as long as the cgroup is there.
    pub(crate) fn sample(&self, measures: &mut Measures) {
        let cpu_time_ms = self.cpu_micros().map(|it| it / 1000);
        measures.cpu_time_ms = measures.cpu_time_ms.max(cpu_time_ms);
        let peak = self.peak().filter(|it| *it > 0);
        measures.peak_memory_bytes = measures.peak_memory_bytes.max(peak);
    }

    fn cpu_micros(&self) -> Option<u64> {
        if self.0.version == CgroupVersion::V2 {
            return self.0.number("cpu.stat", "usage_usec ");
        }
        // Docker and systemd give a cgroup the same place in each tree.
        let path = self.0.path().to_str()?.replacen("/memory/", "/cpuacct/", 1).into();
        Some(Cgroup { path, ..self.0.clone() }.number("cpuacct.usage", "")? / 1000)
    }
}
