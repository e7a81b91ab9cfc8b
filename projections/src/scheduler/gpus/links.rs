//! Finds the GPUs that are best linked to each other.

use orch_core::{Name, model::gpu, state::Host};

/// Every set among this many is tried. That is 12,870 at most.
const MAX_COMPARED: usize = 16;

/// NVLinks count by their number, and any is better than the shortest way over PCIe.
fn worth(link: &str) -> i64 {
    let nvlinks = link.strip_prefix("NV").and_then(|count| count.parse::<u8>().ok());
    let pcie = ["SYS", "NODE", "PHB", "PXB", "PIX"].iter().position(|it| *it == link);
    nvlinks.map_or(pcie.unwrap_or(0) as i64, |count| 100 * i64::from(count))
}

/// The positions of `count` among `ids`. Of equally good sets, it is the one that takes the fewest
/// links from those that are left.
pub(super) fn best(host: &Host, ids: &[&Name], count: usize) -> Vec<usize> {
    let ids = &ids[..ids.len().min(MAX_COMPARED)];
    let own = |id: &Name, field| host.info.attributes.get(&gpu::attribute(id, field));
    let rows: Option<Vec<(usize, Vec<i64>)>> = ids
        .iter()
        .map(|id| {
            let links = own(id, gpu::LINKS)?.split(',').map(worth).collect();
            Some((own(id, gpu::INDEX)?.parse().ok()?, links))
        })
        .collect();
    let Some(rows) = rows.filter(|it| count < it.len()) else { return (0..count).collect() };
    let link = |from: usize, to: usize| rows[from].1.get(rows[to].0).copied().unwrap_or(0);
    let all: Vec<i64> = (0..ids.len()).map(|a| (0..ids.len()).map(|b| link(a, b)).sum()).collect();
    let members = |set: u32| (0..ids.len()).filter(move |at| set >> at & 1 == 1);
    let sets = (0..1_u32 << ids.len()).filter(|set| set.count_ones() as usize == count);
    let best = sets.min_by_key(|set| {
        let within: i64 = members(*set)
            .flat_map(|a| members(*set).map(move |b| (a, b)))
            .map(|(a, b)| link(a, b))
            .sum();
        (-within, members(*set).map(|at| all[at]).sum::<i64>())
    });
    members(best.unwrap_or(0)).collect()
}
