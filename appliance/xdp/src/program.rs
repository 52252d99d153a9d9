//! The XDP program: hand each frame to its queue's socket, or drop it if there is none.
//!
//! The kernel takes a socket out of the map when it closes, however its process ends. So a program
//! that outlives picket drops everything, and so does one that has not been given sockets yet.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use crate::sys;

const BPF_MAP_CREATE: u32 = 0;
const BPF_MAP_UPDATE_ELEM: u32 = 2;
const BPF_PROG_LOAD: u32 = 5;
const BPF_OBJ_GET_INFO_BY_FD: u32 = 15;
const BPF_MAP_TYPE_XSKMAP: u32 = 17;
const BPF_PROG_TYPE_XDP: u32 = 6;
const BPF_XDP: u32 = 37;
const BPF_F_XDP_HAS_FRAGS: u32 = 1 << 5;

/// What `bpftool` and `ip link` show for the program and its map.
const NAME: [u8; 16] = *b"picket\0\0\0\0\0\0\0\0\0\0";

#[repr(C)]
struct Instruction {
    opcode: u8,
    registers: u8,
    offset: i16,
    immediate: i32,
}

const fn instruction(opcode: u8, to: u8, from: u8, offset: i16, immediate: i32) -> Instruction {
    let registers = if cfg!(target_endian = "little") {
        from << 4 | to
    } else {
        to << 4 | from
    };
    Instruction {
        opcode,
        registers,
        offset,
        immediate,
    }
}

/// `return bpf_redirect_map(&sockets, context->rx_queue_index, XDP_DROP);` (RFC 9669).
fn assemble(sockets: RawFd) -> [Instruction; 6] {
    const LOAD_WORD: u8 = 0x61;
    const LOAD_WIDE_IMMEDIATE: u8 = 0x18;
    const MOVE_IMMEDIATE: u8 = 0xb7;
    const CALL: u8 = 0x85;
    const EXIT: u8 = 0x95;
    const IMMEDIATE_IS_MAP: u8 = 1;
    const RX_QUEUE_INDEX: i16 = 16;
    const XDP_DROP: i32 = 1;
    const REDIRECT_MAP: i32 = 51;
    [
        instruction(LOAD_WORD, 2, 1, RX_QUEUE_INDEX, 0),
        instruction(LOAD_WIDE_IMMEDIATE, 1, IMMEDIATE_IS_MAP, 0, sockets),
        instruction(0, 0, 0, 0, 0), // the wide immediate's upper half
        instruction(MOVE_IMMEDIATE, 3, 0, 0, XDP_DROP),
        instruction(CALL, 0, 0, 0, REDIRECT_MAP),
        instruction(EXIT, 0, 0, 0, 0),
    ]
}

// The leading fields of `union bpf_attr` for each command, with no padding left implicit.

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
    // SAFETY: the caller's promise.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut attributes, size_of::<T>()) };
    sys::check(result as RawFd)
}

pub struct Program {
    program: OwnedFd,
    sockets: OwnedFd,
    /// The kernel's number for it, which an interface reports once it is attached.
    pub id: u32,
}

impl Program {
    pub fn load(queues: u32) -> io::Result<Self> {
        let create = MapCreate {
            map_type: BPF_MAP_TYPE_XSKMAP,
            key_size: 4,
            value_size: 4,
            max_entries: queues,
            name: NAME,
            ..MapCreate::default()
        };
        // SAFETY: the structure holds no address, and the result is a new descriptor.
        let sockets = unsafe { OwnedFd::from_raw_fd(bpf(BPF_MAP_CREATE, create)?) };
        // Kernels before 5.18 know no frames of several buffers, and refuse the flag.
        let program = load(&sockets, BPF_F_XDP_HAS_FRAGS).or_else(|_| load(&sockets, 0))?;

        let mut type_and_id = [0_u32; 2];
        let get = GetInfo {
            fd: program.as_raw_fd() as u32,
            len: size_of_val(&type_and_id) as u32,
            info: type_and_id.as_mut_ptr() as u64,
        };
        // SAFETY: the kernel writes at most `len` bytes of `bpf_prog_info`.
        unsafe { bpf(BPF_OBJ_GET_INFO_BY_FD, get) }?;
        Ok(Self {
            program,
            sockets,
            id: type_and_id[1],
        })
    }

    pub fn deliver(&self, queue: u32, socket: BorrowedFd<'_>) -> io::Result<()> {
        let socket = socket.as_raw_fd();
        let update = MapUpdate {
            map: self.sockets.as_raw_fd() as u32,
            key: &raw const queue as u64,
            value: &raw const socket as u64,
            ..MapUpdate::default()
        };
        // SAFETY: key and value are four bytes each, as the map was made, and outlive the call.
        unsafe { bpf(BPF_MAP_UPDATE_ELEM, update) }.map(drop)
    }
}

impl AsRawFd for Program {
    fn as_raw_fd(&self) -> RawFd {
        self.program.as_raw_fd()
    }
}

fn load(sockets: &OwnedFd, flags: u32) -> io::Result<OwnedFd> {
    let instructions = assemble(sockets.as_raw_fd());
    let load = ProgramLoad {
        program_type: BPF_PROG_TYPE_XDP,
        instruction_count: instructions.len() as u32,
        instructions: instructions.as_ptr() as u64,
        license: c"Apache-2.0".as_ptr() as u64,
        flags,
        name: NAME,
        attach_type: BPF_XDP,
        ..ProgramLoad::default()
    };
    // SAFETY: the instructions and the licence outlive the call, and the result is a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(bpf(BPF_PROG_LOAD, load)?) })
}
