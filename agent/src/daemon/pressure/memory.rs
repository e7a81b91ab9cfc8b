//! The kernel judges one process at a time, and would spare a task that is made of many. So the
//! agent acts just before it.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use orch_core::{EndReason, format_bytes};
use tokio::time::{Instant, sleep, timeout};

use super::{MAX_PAUSE, Overrun, REST_FACTOR, Shared, Tenant, pause_for};
use crate::{drivers::Driver, supervisor::Memory};

const MAX_FLOOR_BYTES: u64 = 256 << 20;
const DRIVER_PATIENCE: Duration = Duration::from_secs(2);

pub(super) async fn watch(shared: Arc<Shared>) {
    loop {
        shared.until_occupied().await;
        let Some(Memory { total, available }) = shared.drivers.processes().memory() else { return };
        let (floor, began) = ((total / 20).min(MAX_FLOOR_BYTES), Instant::now());
        if available >= floor {
            sleep(pause_for(available - floor)).await;
            continue;
        }
        let tenants = shared.tenants();
        let uses = join_all(tenants.iter().map(|tenant| in_use(&shared, tenant))).await;
        let over = |(tenant, used): &(&Tenant, u64)| used.saturating_sub(request(tenant));
        // A task that is over by little is not what the host is short of.
        match tenants.iter().zip(uses).max_by_key(over).filter(|it| over(it) > floor / 2) {
            Some((tenant, used)) => {
                let [used, asked] = [used, request(tenant)].map(format_bytes);
                let message = format!(
                    "its host ran out of memory, and it was furthest over its request, with {used} \
                     of {asked}"
                );
                let (attempt, reason) = (tenant.claim.id(), Some(EndReason::OutOfMemory));
                shared.evict(Overrun { attempt, reason, message }).await;
            }
            None => sleep((began.elapsed() * REST_FACTOR).max(MAX_PAUSE / 10)).await,
        }
    }
}

fn request(tenant: &Tenant) -> u64 {
    tenant.claim.group().resources().memory_bytes
}

async fn in_use(shared: &Shared, tenant: &Tenant) -> u64 {
    let runs = tenant.runs.keys().map(|run| timeout(DRIVER_PATIENCE, shared.drivers.usage(*run)));
    join_all(runs).await.into_iter().flatten().flatten().map(|usage| usage.memory_bytes).sum()
}
