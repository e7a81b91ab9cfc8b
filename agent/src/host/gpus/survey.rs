//! Asks NVIDIA's driver what GPUs there are, and then watches them for failures.
//!
//! A call to a broken GPU can hang, so all calls are made on a thread of their own.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, Weak, mpsc},
    thread,
    time::Duration,
};

use orch_core::{Name, model::gpu};
use serde::{Deserialize, Serialize};

use super::nvml::{Device, Error, Nvml, Peer};

/// Without persistence mode, the driver takes seconds to wake each GPU.
const PATIENCE: Duration = Duration::from_secs(60);
const CHECK_EVERY: Duration = Duration::from_secs(2);
/// Those after which a GPU needs a reset. Most others are a program's own fault.
const FATAL_XIDS: [(u64, &str); 9] = [
    (48, "a double-bit error in its memory"),
    (62, "its microcontroller has halted"),
    (64, "it could not remap a bad row of memory"),
    (74, "an NVLink error"),
    (79, "it has fallen off the bus"),
    (95, "an uncontained error in its memory"),
    (119, "its system processor does not answer"),
    (120, "an error in its system processor"),
    (140, "an unrecovered error in its memory"),
];

/// A GPU, or a MIG slice of one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Gpu {
    /// Its index, if it is too broken to tell its UUID.
    pub uuid: Name,
    /// A slice has its parent's.
    pub index: u32,
    /// That of its device file, which a slice lacks.
    pub minor: Option<u32>,
    pub is_slice: bool,
    pub kind: Name,
    pub attributes: BTreeMap<String, String>,
}

/// Why each has failed, by index.
pub(super) type Failures = Arc<Mutex<BTreeMap<u32, String>>>;

/// Empty without the driver. The watch ends when `failures` is dropped.
pub(super) fn start(failures: &Failures) -> Result<Vec<Gpu>, String> {
    let (failures, (tell, told)) = (Arc::downgrade(failures), mpsc::channel());
    let work = move || {
        let Some(nvml) = Nvml::load() else { return drop(tell.send(Ok(Vec::new()))) };
        let count = match nvml.init().and_then(|()| nvml.count()) {
            Ok(count) => count,
            Err(error) => return drop(tell.send(Err(nvml.explain(error)))),
        };
        let devices: Vec<_> = (0..count).map(|index| nvml.device(index)).collect();
        let watch = Watch { nvml, devices: &devices, failures };
        watch.check();
        let _ = tell.send(Ok((0..count).flat_map(|index| watch.describe(index)).collect()));
        watch.run();
    };
    thread::Builder::new().name("gpus".into()).spawn(work).map_err(|it| it.to_string())?;
    told.recv_timeout(PATIENCE).map_err(|_| "the driver does not answer".to_owned())?
}

struct Watch<'a> {
    nvml: Nvml,
    /// By index.
    devices: &'a [Result<Device, Error>],
    failures: Weak<Mutex<BTreeMap<u32, String>>>,
}

impl Watch<'_> {
    /// The GPU, or its slices.
    fn describe(&self, index: u32) -> Vec<Gpu> {
        let (nvml, device) = (self.nvml, self.devices[index as usize]);
        // It is another container's.
        if matches!(device, Err(Error::NO_PERMISSION | Error::BLOCKED)) {
            return Vec::new();
        }
        let of = |own: Result<Device, Error>| {
            let uuid = own.and_then(|it| nvml.uuid(it)).ok().and_then(|it| Name::new(&it).ok());
            let mib =
                own.and_then(|it| nvml.memory_bytes(it)).map(|bytes| (bytes >> 20).to_string());
            let attributes = [
                (gpu::MODEL, own.and_then(|it| nvml.name(it)).ok()),
                (gpu::MEMORY_MIB, mib.ok()),
                (
                    gpu::NUMA_NODE,
                    device.ok().and_then(|it| nvml.numa_node(it)).map(|it| it.to_string()),
                ),
                ("compute_capability", device.and_then(|it| nvml.compute_capability(it)).ok()),
                ("driver_version", nvml.driver_version().ok()),
                ("vendor", Some("nvidia".into())),
            ];
            let known =
                attributes.into_iter().filter_map(|(name, it)| Some((name.to_owned(), it?)));
            Gpu {
                uuid: uuid
                    .unwrap_or_else(|| Name::new(&index.to_string()).expect("digits are a name")),
                index,
                minor: None,
                is_slice: false,
                kind: Name::GPU,
                attributes: known.collect(),
            }
        };
        if let Some(slices) = device.ok().and_then(|it| nvml.slices(it)) {
            let as_slice = |it: Gpu| {
                // As in `NVIDIA A100-SXM4-40GB MIG 1g.5gb`.
                let (_, profile) = it.attributes.get(gpu::MODEL)?.rsplit_once("MIG ")?;
                let kind = Name::new(&format!("{}{profile}", gpu::MIG_KIND_PREFIX)).ok()?;
                Some(Gpu { kind, is_slice: true, ..it })
            };
            return slices.into_iter().map(|it| of(Ok(it))).filter_map(as_slice).collect();
        }
        let mut whole = Gpu { minor: device.and_then(|it| nvml.minor(it)).ok(), ..of(device) };
        whole.attributes.insert(gpu::INDEX.into(), index.to_string());
        whole.attributes.extend(device.ok().map(|it| (gpu::LINKS.into(), self.links(it))));
        vec![whole]
    }

    fn links(&self, from: Device) -> String {
        let (nvml, own) = (self.nvml, self.nvml.nvlinks(from));
        let count = |links: &[Peer], peer| links.iter().filter(|it| **it == peer).count();
        let link = |to: &Result<Device, Error>| {
            let Ok(to) = *to else { return "SYS".into() };
            let direct = nvml.place(to).map_or(0, |place| count(&own, Peer::At(place)));
            let switched = count(&own, Peer::Switch).min(count(&nvml.nvlinks(to), Peer::Switch));
            match direct + switched {
                _ if to == from => "X".into(),
                0 => nvml.way(from, to).into(),
                links => format!("NV{links}"),
            }
        };
        Vec::<String>::from_iter(self.devices.iter().map(link)).join(",")
    }

    fn fail(&self, index: usize, why: String) {
        let Some(failures) = self.failures.upgrade() else { return };
        let mut failures = failures.lock().unwrap_or_else(|it| it.into_inner());
        failures.entry(index as u32).or_insert_with(|| {
            tracing::warn!("GPU {index} has failed, and is kept out of use: {why}");
            why
        });
    }

    fn check(&self) {
        for (index, device) in self.devices.iter().enumerate() {
            let remapped = device.and_then(|it| self.nvml.failed_to_remap(it));
            match (*device, device.and_then(|it| self.nvml.memory_bytes(it)), remapped) {
                (Err(Error::NO_PERMISSION | Error::BLOCKED), ..) => {}
                (Err(error), ..)
                | (_, Err(error @ (Error::GPU_IS_LOST | Error::RESET_REQUIRED)), _) => {
                    self.fail(index, self.nvml.explain(error));
                }
                (.., Ok(true)) => self.fail(index, "it could not remap a bad row of memory".into()),
                _ => {}
            }
        }
    }

    fn run(&self) {
        let events = self.nvml.watch(self.devices.iter().flatten().copied());
        while self.failures.strong_count() > 0 {
            match events.and_then(|set| self.nvml.next_xid(set, CHECK_EVERY)) {
                Ok((device, xid)) => {
                    let index = self.devices.iter().position(|it| *it == Ok(device));
                    if let Some((index, (_, why))) =
                        index.zip(FATAL_XIDS.iter().find(|it| it.0 == xid))
                    {
                        self.fail(index, format!("Xid {xid}: {why}"));
                    }
                }
                Err(Error::TIMEOUT) if events.is_ok() => {}
                Err(_) => thread::sleep(CHECK_EVERY),
            }
            self.check();
        }
    }
}
