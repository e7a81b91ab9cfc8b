//! NVIDIA's management library, which comes with the driver and is loaded only if it is there.

use std::{
    ffi::{CStr, c_char, c_int, c_uint, c_ulong, c_void},
    ptr,
    time::Duration,
};

const LIBRARY: &CStr = c"libnvidia-ml.so.1";
/// Enough for a name, a UUID or a version.
const TEXT_BYTES: usize = 96;
const MAX_NVLINKS: c_uint = 36;
const XID_EVENTS: u64 = 8;
const SWITCH: c_uint = 2;

/// An `nvmlReturn_t` other than success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Error(pub c_int);

impl Error {
    pub(super) const NO_PERMISSION: Error = Error(4);
    pub(super) const TIMEOUT: Error = Error(10);
    const FUNCTION_NOT_FOUND: Error = Error(13);
    pub(super) const GPU_IS_LOST: Error = Error(15);
    pub(super) const RESET_REQUIRED: Error = Error(16);
    pub(super) const BLOCKED: Error = Error(17);
}

type Result<T> = std::result::Result<T, Error>;

/// It stays loaded, so its handles are good for as long as the process lives.
#[derive(Clone, Copy)]
pub(super) struct Nvml(*mut c_void);

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct Device(*mut c_void);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct EventSet(*mut c_void);

/// `nvmlPciInfo_t`
#[derive(Default)]
#[repr(C)]
struct PciInfo {
    _legacy_bus_id: [u8; 16],
    place: PciPlace,
    _ids: [c_uint; 2],
    _bus_id: [u8; 32],
}

/// Domain, bus and device.
pub(super) type PciPlace = [c_uint; 3];

/// `nvmlEventData_t`
#[repr(C)]
struct EventData {
    device: Device,
    kind: u64,
    xid: u64,
    _instances: [c_uint; 2],
}

/// Where an NVLink leads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Peer {
    Switch,
    At(PciPlace),
}

/// Calls a function by its name. The types must be those of `nvml.h`.
macro_rules! call {
    ($nvml:expr, $name:literal $(, $value:expr => $type:ty)*) => {
        $nvml.symbol($name).and_then(|symbol| {
            // SAFETY: the symbol is a function with this signature, and each pointer is to a live
            // value of the type that it writes, or a handle that the library gave.
            let code = unsafe {
                let function = std::mem::transmute::<*mut c_void, unsafe extern "C" fn($($type),*) -> c_int>(symbol);
                function($($value),*)
            };
            if code == 0 { Ok(()) } else { Err(Error(code)) }
        })
    };
}

fn text(fill: impl FnOnce(*mut c_char, c_uint) -> Result<()>) -> Result<String> {
    let mut bytes = [0_u8; TEXT_BYTES + 1];
    fill(bytes.as_mut_ptr().cast(), TEXT_BYTES as c_uint)?;
    Ok(CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy().trim().into())
}

fn value<T>(mut place: T, fill: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
    fill(&raw mut place).map(|()| place)
}

impl Nvml {
    /// None on a machine without NVIDIA's driver.
    pub(super) fn load() -> Option<Nvml> {
        // SAFETY: the name ends in a nul, and the library is made to be loaded in this way.
        let library = unsafe { libc::dlopen(LIBRARY.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL) };
        (!library.is_null()).then_some(Nvml(library))
    }

    fn symbol(self, name: &CStr) -> Result<*mut c_void> {
        // SAFETY: the library is never closed, and the name ends in a nul.
        let symbol = unsafe { libc::dlsym(self.0, name.as_ptr()) };
        if symbol.is_null() { Err(Error::FUNCTION_NOT_FOUND) } else { Ok(symbol) }
    }

    pub(super) fn explain(self, Error(code): Error) -> String {
        let words = self.symbol(c"nvmlErrorString").ok().and_then(|symbol| {
            // SAFETY: the function has this signature, and gives a static string.
            unsafe {
                let function = std::mem::transmute::<
                    *mut c_void,
                    unsafe extern "C" fn(c_int) -> *const c_char,
                >(symbol);
                function(code).as_ref().map(|it| CStr::from_ptr(it).to_string_lossy().into_owned())
            }
        });
        words.unwrap_or_else(|| format!("NVML error {code}"))
    }

    pub(super) fn init(self) -> Result<()> {
        call!(self, c"nvmlInit_v2")
    }

    pub(super) fn driver_version(self) -> Result<String> {
        text(
            |to, size| call!(self, c"nvmlSystemGetDriverVersion", to => *mut c_char, size => c_uint),
        )
    }

    pub(super) fn count(self) -> Result<c_uint> {
        value(0, |to| call!(self, c"nvmlDeviceGetCount_v2", to => *mut c_uint))
    }

    pub(super) fn device(self, index: c_uint) -> Result<Device> {
        value(
            Device(ptr::null_mut()),
            |to| call!(self, c"nvmlDeviceGetHandleByIndex_v2", index => c_uint, to => *mut Device),
        )
    }

    pub(super) fn name(self, of: Device) -> Result<String> {
        text(
            |to, size| call!(self, c"nvmlDeviceGetName", of => Device, to => *mut c_char, size => c_uint),
        )
    }

    pub(super) fn uuid(self, of: Device) -> Result<String> {
        text(
            |to, size| call!(self, c"nvmlDeviceGetUUID", of => Device, to => *mut c_char, size => c_uint),
        )
    }

    pub(super) fn memory_bytes(self, of: Device) -> Result<u64> {
        let memory = value(
            [0; 3],
            |to| call!(self, c"nvmlDeviceGetMemoryInfo", of => Device, to => *mut [u64; 3]),
        );
        memory.map(|[total, _free, _used]| total)
    }

    pub(super) fn minor(self, of: Device) -> Result<c_uint> {
        value(0, |to| call!(self, c"nvmlDeviceGetMinorNumber", of => Device, to => *mut c_uint))
    }

    pub(super) fn compute_capability(self, of: Device) -> Result<String> {
        let (mut major, mut minor) = (0, 0);
        call!(self, c"nvmlDeviceGetCudaComputeCapability",
            of => Device, &raw mut major => *mut c_int, &raw mut minor => *mut c_int)?;
        Ok(format!("{major}.{minor}"))
    }

    pub(super) fn place(self, of: Device) -> Result<PciPlace> {
        let info = value(
            PciInfo::default(),
            |to| call!(self, c"nvmlDeviceGetPciInfo_v3", of => Device, to => *mut PciInfo),
        );
        info.map(|it| it.place)
    }

    /// The first of those that are nearest.
    pub(super) fn numa_node(self, of: Device) -> Option<u32> {
        const WORDS: usize = 16;
        let nodes = value([0; WORDS], |to: *mut [c_ulong; WORDS]| {
            call!(self, c"nvmlDeviceGetMemoryAffinity",
                of => Device, WORDS as c_uint => c_uint, to.cast() => *mut c_ulong, 0 => c_uint)
        });
        let (at, word) = (0..).zip(nodes.ok()?).find(|(_, word)| *word != 0)?;
        Some(at * c_ulong::BITS + word.trailing_zeros())
    }

    /// The way over PCIe, as `nvidia-smi topo -m` calls it.
    pub(super) fn way(self, from: Device, to: Device) -> &'static str {
        let level = value(
            0,
            |level| call!(self, c"nvmlDeviceGetTopologyCommonAncestor", from => Device, to => Device, level => *mut c_uint),
        );
        match level {
            Ok(0 | 10) => "PIX",
            Ok(20) => "PXB",
            Ok(30) => "PHB",
            Ok(40) => "NODE",
            _ => "SYS",
        }
    }

    /// One for each NVLink that is active.
    pub(super) fn nvlinks(self, of: Device) -> Vec<Peer> {
        let peer = |link: c_uint| {
            let state = value(
                0,
                |to| call!(self, c"nvmlDeviceGetNvLinkState", of => Device, link => c_uint, to => *mut c_uint),
            );
            (state == Ok(1)).then_some(())?;
            let kind = value(
                0,
                |to| call!(self, c"nvmlDeviceGetNvLinkRemoteDeviceType", of => Device, link => c_uint, to => *mut c_uint),
            );
            if kind == Ok(SWITCH) {
                return Some(Peer::Switch);
            }
            let remote = value(
                PciInfo::default(),
                |to| call!(self, c"nvmlDeviceGetNvLinkRemotePciInfo_v2", of => Device, link => c_uint, to => *mut PciInfo),
            );
            remote.ok().map(|it| Peer::At(it.place))
        };
        (0..MAX_NVLINKS).filter_map(peer).collect()
    }

    /// None unless it is in MIG mode.
    pub(super) fn slices(self, of: Device) -> Option<Vec<Device>> {
        let (mut current, mut pending) = (0, 0);
        let mode = call!(self, c"nvmlDeviceGetMigMode",
            of => Device, &raw mut current => *mut c_uint, &raw mut pending => *mut c_uint);
        (mode.is_ok() && current == 1).then_some(())?;
        let most = value(
            0,
            |to| call!(self, c"nvmlDeviceGetMaxMigDeviceCount", of => Device, to => *mut c_uint),
        );
        let slice = |index: c_uint| {
            value(
                Device(ptr::null_mut()),
                |to| call!(self, c"nvmlDeviceGetMigDeviceHandleByIndex", of => Device, index => c_uint, to => *mut Device),
            )
        };
        Some((0..most.unwrap_or(0)).filter_map(|index| slice(index).ok()).collect())
    }

    /// Whether it has had a fault in its memory that it could not work around.
    pub(super) fn failed_to_remap(self, of: Device) -> Result<bool> {
        let (mut corrected, mut uncorrected, mut is_pending, mut has_failed) = (0, 0, 0, 0);
        call!(self, c"nvmlDeviceGetRemappedRows", of => Device,
            &raw mut corrected => *mut c_uint, &raw mut uncorrected => *mut c_uint,
            &raw mut is_pending => *mut c_uint, &raw mut has_failed => *mut c_uint)?;
        Ok(has_failed != 0)
    }

    /// Of the devices that can report Xid errors.
    pub(super) fn watch(self, devices: impl Iterator<Item = Device>) -> Result<EventSet> {
        let set = value(
            EventSet(ptr::null_mut()),
            |to| call!(self, c"nvmlEventSetCreate", to => *mut EventSet),
        )?;
        for device in devices {
            let _ = call!(self, c"nvmlDeviceRegisterEvents", device => Device, XID_EVENTS => u64, set => EventSet);
        }
        Ok(set)
    }

    pub(super) fn next_xid(self, set: EventSet, patience: Duration) -> Result<(Device, u64)> {
        let blank =
            EventData { device: Device(ptr::null_mut()), kind: 0, xid: 0, _instances: [0; 2] };
        let millis = patience.as_millis() as c_uint;
        let event = value(
            blank,
            |to| call!(self, c"nvmlEventSetWait_v2", set => EventSet, to => *mut EventData, millis => c_uint),
        )?;
        Ok((event.device, if event.kind == XID_EVENTS { event.xid } else { 0 }))
    }
}
