//! The hosts for a trace. A column that is not known gives labels.

use std::{collections::BTreeSet, sync::Arc};

use orch_core::{HostInfo, Name, Resources, model::gpu};

use super::{
    cells,
    table::{
        COUNT, CPU, CPU_MILLIS, Column, GPU, GPU_MODEL, MEMORY, MEMORY_GIB, MEMORY_MIB, Row, SIZES,
        Table,
    },
};
use crate::{problem::quoted, read::table::plain};

const NAME: Column = &["name", "host", "hostname", "node", "sn"];
const MAX_HOSTS: u64 = 100_000;
const MAX_GPUS: u64 = 256;
/// For a host whose memory is not given. All hosts' together must not overflow.
const AMPLE_MEMORY: u64 = 1 << 46;

pub fn read_trace_hosts(bytes: &[u8]) -> Result<Vec<(Name, Arc<HostInfo>)>, String> {
    let text = super::decode(bytes)?;
    let table = Table::find(&text, &[CPU, CPU_MILLIS], &[&SIZES[..], &[NAME]].concat())?;
    let table = table.ok_or("it is not a CSV whose header names a `cpu`")?;
    // As a label, it would leave the hosts with all the memory that they could want.
    let is_meant = |name: &&str| {
        let name = plain(name);
        (name.contains("mem") && !name.contains("gpu")) || strsim::osa_distance(&name, "memory") < 2
    };
    if let Some(name) = table.others().map(|it| it.1).find(is_meant)
        && ![MEMORY, MEMORY_MIB, MEMORY_GIB].into_iter().any(|it| table.has(it))
    {
        let fix = "call it `memory` and give units, or `memory_mib` or `memory_gib`";
        return Err(format!("is the column {} the hosts' memory? {fix}", quoted(name)));
    }
    let (mut hosts, mut names) = (Vec::new(), BTreeSet::new());
    table.for_each(|row| {
        let mut info = size(row)?;
        let labels = table.others().filter_map(|(at, key)| Some((key.into(), row.at(at)?.into())));
        info.labels.extend(labels);
        let (info, count) = (Arc::new(info), row.get(COUNT, cells::whole)?.unwrap_or(1));
        if count > MAX_HOSTS - hosts.len() as u64 {
            return Err(format!("there can be at most {MAX_HOSTS} hosts"));
        }
        let given = row.get(NAME, cells::name)?;
        for number in 1..=count {
            let name = match &given {
                Some(name) if count == 1 => name.clone(),
                Some(name) => cells::name(&format!("{name}-{number}"))?,
                None => cells::name(&format!("host-{}", hosts.len() + 1))?,
            };
            if !names.insert(name.clone()) {
                return Err(format!("the host {} comes twice", quoted(&name)));
            }
            hosts.push((name, info.clone()));
        }
        Ok(())
    })?;
    if hosts.is_empty() { Err("it has no host".into()) } else { Ok(hosts) }
}

fn size(row: &Row) -> Result<HostInfo, String> {
    let capacity = Resources {
        cpu_millis: row.cpu_millis()?.ok_or("it has no `cpu`")?,
        memory_bytes: row.memory_bytes()?.unwrap_or(AMPLE_MEMORY),
        disk_bytes: 0,
    };
    let mut info = HostInfo { capacity, ..HostInfo::default() };
    match row.get(GPU, cells::whole)?.unwrap_or(0) {
        0 => {}
        count @ 1..=MAX_GPUS => {
            let ids = (0..count).map(|id| cells::name(&id.to_string()));
            info.devices.insert(Name::GPU, ids.collect::<Result<_, _>>()?);
        }
        _ => return Err(format!("a host can have at most {MAX_GPUS} GPUs")),
    }
    let model = row.get(GPU_MODEL, |it| Ok(it.to_owned()))?;
    info.labels.extend(model.map(|it| (format!("gpu.{}", gpu::MODEL), it)));
    Ok(info)
}
