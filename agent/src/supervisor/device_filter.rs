//! Closes device files to a cgroup: with a BPF program in v2, and with a list in v1.

use std::{
    fs::File,
    io,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
};

use orch_reconciler::gpus::DeviceFile;

use super::{
    cgroup::{Cgroup, CgroupVersion},
    limits::{self, Controller},
    syscalls::checked,
};

// From the kernel's `include/uapi/linux/bpf.h`.
const BPF_PROG_LOAD: i32 = 5;
const BPF_PROG_ATTACH: i32 = 8;
const BPF_PROG_TYPE_CGROUP_DEVICE: u32 = 15;
const BPF_CGROUP_DEVICE: u32 = 6;
const BPF_F_ALLOW_MULTI: u32 = 2;
const BPF_DEVCG_DEV_CHAR: u32 = 2;

/// It holds for as long as the cgroups exist.
pub(super) fn deny(files: &[DeviceFile], cgroups: &[Cgroup]) -> io::Result<()> {
    if let Some(cgroup) = limits::with(Controller::Devices, cgroups) {
        let deny = |it: &DeviceFile| {
            cgroup.set("devices.deny", &format!("c {}:{} rwm", it.major, it.minor))
        };
        return files.iter().try_for_each(deny);
    }
    let cgroup = cgroups.iter().find(|cgroup| cgroup.version == CgroupVersion::V2);
    let cgroup = cgroup.ok_or_else(|| io::Error::other("the agent may make no cgroup for it"))?;
    let (cgroup, program) = (File::open(cgroup.path())?, load(&program(files))?);
    let [target, program] = [cgroup.as_raw_fd(), program.as_raw_fd()].map(i32::cast_unsigned);
    bpf(BPF_PROG_ATTACH, &[target, program, BPF_CGROUP_DEVICE, BPF_F_ALLOW_MULTI]).map(drop)
}

/// An operation, its two registers, an offset and a number.
#[repr(C)]
struct Instruction(u8, u8, i16, u32);

/// Register 1 points at three words: the kind of device and access, the major and the minor.
fn program(files: &[DeviceFile]) -> Vec<Instruction> {
    let read_word = |to: u8, offset| Instruction(0x61, to | 1 << 4, offset, 0);
    let skip_unless = |register, value, count| Instruction(0x55, register, count, value);
    let answer = |allows| [Instruction(0xb7, 0, 0, allows), Instruction(0x95, 0, 0, 0)];
    let keep_kind = Instruction(0x57, 2, 0, 0xffff);
    let mut program = vec![read_word(2, 0), keep_kind, read_word(3, 4), read_word(4, 8)];
    for file in files {
        program.push(skip_unless(2, BPF_DEVCG_DEV_CHAR, 4));
        program.extend([skip_unless(3, file.major, 3), skip_unless(4, file.minor, 2)]);
        program.extend(answer(0));
    }
    program.extend(answer(1));
    program
}

fn load(program: &[Instruction]) -> io::Result<OwnedFd> {
    /// The program's type, its length, and the addresses of its instructions and its licence.
    #[repr(C)]
    struct Load(u32, u32, u64, u64);
    let (instructions, licence) = (program.as_ptr() as u64, c"Apache-2.0".as_ptr() as u64);
    let load = Load(BPF_PROG_TYPE_CGROUP_DEVICE, program.len() as u32, instructions, licence);
    // SAFETY: a new descriptor has no other owner.
    Ok(unsafe { OwnedFd::from_raw_fd(bpf(BPF_PROG_LOAD, &load)?) })
}

fn bpf<T>(command: i32, attributes: &T) -> io::Result<i32> {
    // SAFETY: the kernel only reads the attributes, and takes those that are left out for 0.
    Ok(checked(unsafe { libc::syscall(libc::SYS_bpf, command, attributes, size_of::<T>()) })?
        as i32)
}
