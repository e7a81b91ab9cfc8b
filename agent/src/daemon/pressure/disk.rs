//! Holds tasks to their disk limits, and keeps room on a disk that the log may share.
//!
//! No file system has quotas that need no set-up, so use is measured. A quick writer can get ahead
//! of that. Its folders are then deleted, and if its data has to stay, a reserve is given up.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use orch_core::{AttemptId, format_bytes};
use rustix::fs::{FallocateFlags, fallocate};
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep, timeout},
};

use super::{
    MAX_PAUSE, MIN_PAUSE, Overrun, REST_FACTOR, Shared, Tenant,
    disk_use::{self, BYTES_AN_INODE, DiskUse, Meter},
    pause_for,
};
use crate::{
    daemon::folders::{Retention, folder_of},
    drivers::Driver,
    host::disk::{Disk, walk},
    lock,
    prepare::claimed_volumes,
};

const MAX_RESERVE_BYTES: u64 = 16 << 20;
/// An attempt that is over by less than this, or than a fiftieth of a small disk, fills no disk.
const MIN_EXCESS_BYTES: u64 = 16 << 20;
const DRIVER_PATIENCE: Duration = Duration::from_secs(5);

struct Watch {
    shared: Arc<Shared>,
    dir: PathBuf,
    retention: Arc<Mutex<Retention>>,
    /// What each attempt had when it was first measured in this shortage.
    at_first: BTreeMap<AttemptId, DiskUse>,
    /// Killed, and their folders are yet to be deleted. With their numbers of tasks.
    evicted: BTreeMap<AttemptId, u32>,
    has_reserve: bool,
}

pub(super) async fn watch(shared: Arc<Shared>, dir: PathBuf, retention: Arc<Mutex<Retention>>) {
    let (at_first, evicted) = Default::default();
    let mut watch = Watch { shared, dir, retention, at_first, evicted, has_reserve: false };
    let (mut limits_due, mut shortage_due) = (Instant::now(), Instant::now());
    loop {
        watch.shared.until_occupied().await;
        // The pause comes first, so that a task which has come and gone is seen too.
        let spare = Disk::of(&watch.dir).map(|it| it.free_bytes.saturating_sub(it.left_by_tasks()));
        sleep(spare.map_or(MAX_PAUSE, pause_for)).await;
        watch.clear_evicted().await;
        let (began, Some(disk)) = (Instant::now(), Disk::of(&watch.dir)) else { continue };
        if began >= limits_due || (lacking(disk) > 0 && watch.at_first.is_empty()) {
            watch.hold_to_limits().await;
            limits_due = Instant::now() + (began.elapsed() * REST_FACTOR).max(MAX_PAUSE / 2);
        }
        if lacking(disk) == 0 {
            watch.at_first.clear();
            watch.keep_reserve(disk).await;
        } else if began >= shortage_due || watch.shared.tenants().is_empty() {
            let rest = match watch.make_room().await {
                true => Duration::ZERO,
                false => (began.elapsed() * REST_FACTOR).max(MAX_PAUSE / 4),
            };
            shortage_due = Instant::now() + rest;
        }
    }
}

fn lacking(disk: Disk) -> u64 {
    disk.left_by_tasks().saturating_sub(disk.free_bytes).max(disk.lacking_inodes * BYTES_AN_INODE)
}

impl Watch {
    async fn hold_to_limits(&mut self) {
        let mut tenants = self.shared.tenants();
        tenants
            .retain(|it| it.claim.group().tasks.values().any(|it| it.limits.disk_bytes.is_some()));
        for (tenant, used) in self.measure(tenants, None).await {
            if let Some(message) = past_limit(&tenant, &used) {
                self.evict(&tenant, message).await;
            }
        }
    }

    /// Says whether to look again at once.
    async fn make_room(&mut self) -> bool {
        let Some(disk) = Disk::of(&self.dir).filter(|disk| lacking(*disk) > 0) else { return true };
        let (measured, mut is_new) = (self.measure(self.shared.tenants(), Some(disk)).await, false);
        for (tenant, used) in &measured {
            is_new |= self.at_first.is_empty();
            self.at_first.entry(tenant.claim.id()).or_insert_with(|| used.clone());
        }
        // Only a second look shows who is writing.
        if is_new {
            return true;
        }
        let standings = measured.iter().map(|(tenant, now)| Standing {
            request: tenant.claim.group().resources().disk_bytes,
            at_first: &self.at_first[&tenant.claim.id()],
            now,
        });
        let victim = victim(standings, disk).map(|(position, _)| &measured[position]);
        let Some((tenant, used)) = victim else {
            self.release_reserve().await;
            return false;
        };
        if self.old_output_gives_way(&measured, disk).await {
            return true;
        }
        let asked = match tenant.claim.group().resources().disk_bytes {
            0 => "and it asked for no `disk`".into(),
            bytes => format!("of {}", format_bytes(bytes)),
        };
        let message = match disk.has_inodes() {
            true => format!(
                "its host ran out of disk, and it was furthest over its request, with {} {asked}",
                format_bytes(used.total())
            ),
            false => "its host's disk ran out of inodes, and it had the most files".into(),
        };
        self.evict(tenant, message).await;
        self.release_reserve().await;
        true
    }

    async fn old_output_gives_way(&self, running: &[(Tenant, DiskUse)], disk: Disk) -> bool {
        let claimed =
            running.iter().map(|(it, _)| folder_of(&it.claim.spec, &it.claim.progress.placement));
        let (claimed, retention): (Vec<_>, _) = (claimed.collect(), self.retention.clone());
        let taken = disk.left_by_tasks() - disk.floor();
        let _ = spawn_blocking(move || lock(&retention).give_way(&claimed, taken)).await;
        Disk::of(&self.dir).is_some_and(|disk| lacking(disk) == 0)
    }

    /// With a disk that is short, all that the attempts have is measured.
    async fn measure(&self, tenants: Vec<Tenant>, short: Option<Disk>) -> Vec<(Tenant, DiskUse)> {
        if tenants.is_empty() {
            return Vec::new();
        }
        let mut layers = vec![BTreeMap::new(); tenants.len()];
        for (tenant, layers) in tenants.iter().zip(&mut layers) {
            for run in tenant.runs.keys() {
                let bytes = timeout(DRIVER_PATIENCE, self.shared.drivers.layer_bytes(*run)).await;
                layers.insert(run.task, bytes.unwrap_or(0));
            }
        }
        let (processes, dir) = (self.shared.drivers.processes().clone(), self.dir.clone());
        let measured = spawn_blocking(move || {
            let volumes = short.map(|_| claimed_volumes(&dir));
            let counts_files = short.is_some_and(|disk| !disk.has_inodes());
            let has_teams = tenants.iter().any(|it| it.claim.namespace_user().is_some());
            let temporary = short.filter(|_| has_teams).map(|_| disk_use::temporary_files(&dir));
            let (volumes, temporary) = (volumes.as_deref(), temporary.unwrap_or_default());
            let meter = Meter { processes: &processes, volumes, temporary, counts_files };
            let uses: Vec<_> =
                tenants.iter().zip(&layers).map(|(it, layers)| meter.measure(it, layers)).collect();
            tenants.into_iter().zip(uses).collect()
        });
        measured.await.unwrap_or_default()
    }

    async fn evict(&mut self, tenant: &Tenant, message: String) {
        let (attempt, tasks) = (tenant.claim.id(), tenant.claim.group().tasks.len() as u32);
        // It may have ended by itself while it was measured, and its result then stands.
        if lock(&self.shared.tenants).contains_key(&attempt) {
            self.shared.evict(Overrun { attempt, reason: None, message }).await;
        }
        self.evicted.insert(attempt, tasks);
        self.clear_evicted().await;
    }

    async fn clear_evicted(&mut self) {
        let is_gone = |id: &AttemptId, _: &mut u32| !lock(&self.shared.tenants).contains_key(id);
        for (attempt, tasks) in Vec::from_iter(self.evicted.extract_if(.., is_gone)) {
            let processes = self.shared.drivers.processes().clone();
            let _ = spawn_blocking(move || disk_use::clear(&processes, attempt, tasks)).await;
        }
    }

    fn reserve(&self) -> PathBuf {
        self.dir.join("reserve")
    }

    async fn keep_reserve(&mut self, disk: Disk) {
        let (path, bytes) = (self.reserve(), disk.floor().min(MAX_RESERVE_BYTES));
        if !self.has_reserve && disk.free_bytes >= 2 * disk.left_by_tasks() + bytes {
            self.has_reserve = true;
            let take = move || {
                File::create(path).map(|it| fallocate(it, FallocateFlags::empty(), 0, bytes))
            };
            let _not_every_file_system_can = spawn_blocking(take).await;
        }
    }

    /// Only for a disk that tasks have filled: anything else would take the reserve too.
    async fn release_reserve(&mut self) {
        let is_full = |disk: &Disk| disk.free_bytes < disk.floor() / 2;
        let (dir, path) = (self.dir.clone(), self.reserve());
        let Some(disk) = Disk::of(&dir).filter(is_full).filter(|_| path.exists()) else { return };
        let release = spawn_blocking(move || {
            let mut held = 0;
            walk(&dir, |file| {
                held += std::os::unix::fs::MetadataExt::blocks(file) * 512;
                held < disk.bytes / 4
            });
            held >= disk.bytes / 4 && fs::remove_file(path).is_ok()
        });
        self.has_reserve &= !release.await.unwrap_or(false);
        sleep(MIN_PAUSE).await;
    }
}

fn past_limit(tenant: &Tenant, used: &DiskUse) -> Option<String> {
    let tasks = tenant.claim.group().tasks.iter();
    let each = tasks.clone().zip(&used.of_tasks);
    let mut each =
        each.map(|((name, it), used)| (format!("task {name}"), *used, it.limits.disk_bytes));
    let of_all = tasks.map(|(_, task)| task.limits.disk_bytes).sum();
    let is_past =
        |(_, used, limit): &(String, u64, Option<u64>)| limit.is_some_and(|it| *used > it);
    let (who, used, limit) =
        each.find(is_past).or(Some(("it".into(), used.scratch(), of_all)).filter(is_past))?;
    let [used, limit] = [used, limit?].map(format_bytes);
    Some(format!("{who} went past its disk limit, with {used} of {limit}"))
}

#[derive(Clone, Copy)]
struct Standing<'a> {
    request: u64,
    at_first: &'a DiskUse,
    now: &'a DiskUse,
}

/// The position of the attempt that is furthest over its request, and by how much. Only those count
/// that are still writing, or whose going would make room.
fn victim<'a>(all: impl Iterator<Item = Standing<'a>> + Clone, disk: Disk) -> Option<(usize, u64)> {
    let least = MIN_EXCESS_BYTES.min(disk.bytes / 50);
    let growth = |it: Standing| it.now.total().saturating_sub(it.at_first.total());
    let growths = all.clone().map(growth).filter(|bytes| *bytes > 0);
    let (grown, growing) = (growths.clone().sum::<u64>(), growths.count() as u64);
    // Until it shows who is filling the disk, only the log's own need is reason to kill.
    let must_act = grown >= least || disk.free_bytes < disk.floor() / 2;
    let excess = |standing @ Standing { request, now, .. }| {
        let is_filling = grown >= least && growth(standing) >= least.min(grown / growing);
        // A volume that has long been large is not what fills the disk now.
        let counted = if is_filling { now.total() } else { now.scratch() };
        let matters = must_act && (is_filling || now.scratch() >= lacking(disk));
        counted.checked_sub(request).filter(|excess| matters && *excess >= least)
    };
    // On a disk that is quite full nothing can grow, and whoever holds much of it has filled it.
    let holding = |Standing { request, now, .. }| {
        let is_full = disk.free_bytes < disk.floor() / 8;
        now.lasting.checked_sub(request).filter(|excess| is_full && *excess >= disk.bytes / 4)
    };
    let furthest = |by: &dyn Fn(Standing<'a>) -> Option<u64>| {
        all.clone().enumerate().filter_map(|(at, it)| Some((at, by(it)?))).max_by_key(|it| it.1)
    };
    furthest(&excess).or_else(|| furthest(&holding))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each is in MiB: a request, then scratch and lasting at first, then the same now. Tasks give
    /// way with under 62 MiB free.
    fn chosen(free: u64, all: &[[u64; 5]]) -> Option<usize> {
        let used = |scratch: u64, lasting: u64| DiskUse {
            of_tasks: vec![scratch << 20],
            of_instance: 0,
            lasting: lasting << 20,
        };
        let all = Vec::from_iter(
            all.iter().map(|it| (it[0] << 20, used(it[1], it[2]), used(it[3], it[4]))),
        );
        let all = all.iter().map(|(request, at_first, now)| Standing {
            request: *request,
            at_first,
            now,
        });
        let disk = Disk { bytes: 1000 << 20, free_bytes: free << 20, lacking_inodes: 0 };
        victim(all, disk).map(|(position, _)| position)
    }

    #[test]
    fn the_attempt_that_is_furthest_over_its_request_goes_and_not_the_largest() {
        assert_eq!(chosen(50, &[[500, 520, 0, 540, 0], [0, 90, 0, 90, 0]]), Some(1));
        assert_eq!(chosen(50, &[[500, 400, 0, 490, 0], [0, 1, 0, 2, 0]]), None);
    }

    #[test]
    fn nobody_is_killed_for_nothing() {
        assert_eq!(chosen(10, &[[0, 30, 0, 30, 0]]), None);
        assert_eq!(chosen(50, &[[0, 0, 600, 0, 601]]), None);
        assert_eq!(chosen(55, &[[0, 20, 0, 21, 0]]), None);
    }

    #[test]
    fn a_small_service_outlasts_another_jobs_growing_volume() {
        assert_eq!(chosen(55, &[[0, 20, 0, 21, 0], [0, 0, 800, 0, 800]]), None);
        assert_eq!(chosen(39, &[[0, 30, 0, 31, 0], [0, 0, 800, 0, 816]]), Some(1));
    }

    #[test]
    fn a_volume_counts_while_it_grows_or_once_the_disk_is_quite_full() {
        assert_eq!(chosen(20, &[[0, 0, 600, 0, 601], [0, 0, 100, 0, 130]]), Some(1));
        assert_eq!(chosen(0, &[[0, 0, 100, 0, 100], [0, 0, 800, 0, 800]]), Some(1));
    }
}
