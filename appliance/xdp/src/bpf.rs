//! The `bpf` system call: maps, and programs made of [`Instruction`]s.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use crate::assembler::Instruction;
use crate::sys;

const BPF_MAP_CREATE: u32 = 0;
const BPF_MAP_UPDATE_ELEM: u32 = 2;
const BPF_MAP_DELETE_ELEM: u32 = 3;
const BPF_PROG_LOAD: u32 = 5;
const BPF_OBJ_GET_INFO_BY_FD: u32 = 15;
const BPF_F_XDP_HAS_FRAGS: u32 = 1 << 5;

/// What `bpftool` and `ip link` show for the programs and their maps.
const NAME: [u8; 16] = *b"picket\0\0\0\0\0\0\0\0\0\0";

// The leading fields of `union bpf_attr` for each command. Padding is explicit, so that it is zero.

#[repr(C)]
#[derive(Default)]
struct MapCreate {
    map_type: u32,
    key_size: u32,
    value_size: u32,
    max_entries: u32,
    unused: [u32; 3],
    name: [u8; 16],
}

#[repr(C)]
#[derive(Default)]
struct MapUpdate {
    map: u32,
    unused: u32,
    key: u64,
    value: u64,
    flags: u64,
}

#[repr(C)]
#[derive(Default)]
struct ProgramLoad {
    program_type: u32,
    instruction_count: u32,
    instructions: u64,
    license: u64,
    unused: [u32; 5],
    flags: u32,
    name: [u8; 16],
    offload_interface: u32,
    attach_type: u32,
}

#[repr(C)]
struct GetInfo {
    fd: u32,
    len: u32,
    info: u64,
}

/// # Safety
///
/// `attributes` must be the structure for `command`, and its addresses valid for that command.
unsafe fn bpf<T>(command: u32, mut attributes: T) -> io::Result<RawFd> {
    // SAFETY: the caller guarantees that `attributes` suits `command`.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut attributes, size_of::<T>()) };
    sys::check(result as RawFd)
}

#[derive(Clone, Copy)]
pub enum MapType {
    Hash = 1,
    Sockets = 17,
}

/// A map from keys of `KEY` bytes to `u32` values.
pub struct Map<const KEY: usize>(OwnedFd);

impl<const KEY: usize> Map<KEY> {
    pub fn new(map_type: MapType, max_entries: u32) -> io::Result<Self> {
        let create = MapCreate {
            map_type: map_type as u32,
            key_size: KEY as u32,
            value_size: 4,
            max_entries,
            name: NAME,
            ..MapCreate::default()
        };
        // SAFETY: the structure holds no address, and the result is a new descriptor.
        Ok(Self(unsafe {
            OwnedFd::from_raw_fd(bpf(BPF_MAP_CREATE, create)?)
        }))
    }

    pub fn insert(&self, key: [u8; KEY], value: u32) -> io::Result<()> {
        let update = MapUpdate {
            map: self.as_raw_fd() as u32,
            key: key.as_ptr() as u64,
            value: &raw const value as u64,
            ..MapUpdate::default()
        };
        // SAFETY: key and value have the sizes that the map was made with, and outlive the call.
        unsafe { bpf(BPF_MAP_UPDATE_ELEM, update) }.map(drop)
    }

    pub fn remove(&self, key: [u8; KEY]) -> io::Result<()> {
        let delete = MapUpdate {
            map: self.as_raw_fd() as u32,
            key: key.as_ptr() as u64,
            ..MapUpdate::default()
        };
        // SAFETY: the key has the size that the map was made with, and outlives the call.
        unsafe { bpf(BPF_MAP_DELETE_ELEM, delete) }.map(drop)
    }
}

impl<const KEY: usize> AsRawFd for Map<KEY> {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// Loads an XDP program that accepts frames of several buffers. Linux before 5.18 refuses it.
pub fn load_xdp(instructions: &[Instruction]) -> io::Result<OwnedFd> {
    const PROGRAM_TYPE: u32 = 6;
    const ATTACH_TYPE: u32 = 37;
    load(instructions, PROGRAM_TYPE, ATTACH_TYPE, BPF_F_XDP_HAS_FRAGS)
}

/// Loads a traffic control filter.
pub fn load_classifier(instructions: &[Instruction]) -> io::Result<OwnedFd> {
    const PROGRAM_TYPE: u32 = 3;
    load(instructions, PROGRAM_TYPE, 0, 0)
}

fn load(
    instructions: &[Instruction],
    program_type: u32,
    attach_type: u32,
    flags: u32,
) -> io::Result<OwnedFd> {
    let load = ProgramLoad {
        program_type,
        instruction_count: instructions.len() as u32,
        instructions: instructions.as_ptr() as u64,
        license: c"Apache-2.0".as_ptr() as u64,
        flags,
        name: NAME,
        attach_type,
        ..ProgramLoad::default()
    };
    // SAFETY: the instructions and the licence outlive the call, and the result is a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(bpf(BPF_PROG_LOAD, load)?) })
}

/// The kernel's id for a program.
pub fn program_id(program: &OwnedFd) -> io::Result<u32> {
    let mut type_and_id = [0_u32; 2];
    let get = GetInfo {
        fd: program.as_raw_fd() as u32,
        len: size_of_val(&type_and_id) as u32,
        info: type_and_id.as_mut_ptr() as u64,
    };
    // SAFETY: the kernel writes at most `len` bytes of `bpf_prog_info`.
    unsafe { bpf(BPF_OBJ_GET_INFO_BY_FD, get) }?;
    Ok(type_and_id[1])
}
