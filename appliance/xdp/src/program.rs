//! The XDP programs, which redirect each frame to the socket of its receive queue.
//!
//! The kernel removes a socket from the map when it closes, however its process ends. A wire's
//! program then drops every frame. A routed port's program passes untagged IP to the host, because
//! the host may have gained addresses since. The [guards](crate::guard) stop the host from
//! forwarding it, and the [host filter](crate::host_filter) keeps it from the host's services.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;

use crate::OwnAddresses;
use crate::assembler::Condition::{Equal, NotEqual};
use crate::assembler::Register::{R0, R1, R2, R3, R4, R6, R10};
use crate::assembler::{Assembler, Width};
use crate::bpf::{self, Map, MapType};

const XDP_DROP: i32 = 1;
const XDP_PASS: i32 = 2;

const MAP_LOOKUP_ELEM: i32 = 1;
const REDIRECT_MAP: i32 = 51;
const XDP_LOAD_BYTES: i32 = 189;

/// Where on the stack a frame's bytes are copied to.
const SCRATCH: i16 = -16;

#[derive(PartialEq)]
enum Label {
    Ipv4,
    Ipv6,
    Host,
    Truncated,
}

type Code = Assembler<Label>;

pub struct Program {
    program: OwnedFd,
    sockets: Map<4>,
    /// `None` for a wire.
    pub own_addresses: Option<Arc<OwnAddresses>>,
    /// The kernel's id for the program, which an interface reports once it is attached.
    pub id: u32,
}

impl Program {
    pub fn for_wire(queues: u32) -> io::Result<Self> {
        Self::load(queues, None)
    }

    pub fn for_router(queues: u32) -> io::Result<Self> {
        Self::load(queues, Some(OwnAddresses::new()?))
    }

    fn load(queues: u32, own: Option<OwnAddresses>) -> io::Result<Self> {
        let sockets = Map::new(MapType::Sockets, queues)?;
        let mut code = Code::new();
        code.copy(R6, R1);
        match &own {
            Some(own) => classify(&mut code, &sockets, own),
            None => redirect(&mut code, &sockets, XDP_DROP),
        }
        let program = bpf::load_xdp(code.finish())?;
        Ok(Self {
            id: bpf::program_id(&program)?,
            program,
            sockets,
            own_addresses: own.map(Arc::new),
        })
    }

    /// Redirects the frames of `queue` to `socket` from now on.
    pub fn deliver(&self, queue: u32, socket: BorrowedFd<'_>) -> io::Result<()> {
        self.sockets
            .insert(queue.to_ne_bytes(), socket.as_raw_fd() as u32)
    }
}

impl AsRawFd for Program {
    fn as_raw_fd(&self) -> RawFd {
        self.program.as_raw_fd()
    }
}

/// `return bpf_redirect_map(&sockets, context->rx_queue_index, if_no_socket);`
fn redirect(code: &mut Code, sockets: &Map<4>, if_no_socket: i32) {
    const RX_QUEUE_INDEX: i16 = 16;
    code.load(Width::Word, R2, R6, RX_QUEUE_INDEX)
        .load_map(R1, sockets)
        .set(R3, if_no_socket)
        .call(REDIRECT_MAP)
        .exit();
}

/// Passes ARP, LLDP, multicast, broadcast and IP for its own addresses to the host, and redirects
/// every other frame to a socket.
fn classify(code: &mut Code, sockets: &Map<4>, own: &OwnAddresses) {
    const LLDP: i32 = 0x88cc;
    let network_order = |ether_type: i32| i32::from((ether_type as u16).to_be());
    // Without CAP_PERFMON, the verifier refuses uninitialised stack as a helper's output buffer.
    code.clear(R10, SCRATCH).clear(R10, SCRATCH + 8);
    load_bytes(code, 0, 14);
    code.load(Width::Half, R2, R10, SCRATCH + 12)
        .jump_if(R2, Equal, network_order(libc::ETH_P_IP), Label::Ipv4)
        .jump_if(R2, Equal, network_order(libc::ETH_P_IPV6), Label::Ipv6)
        .jump_if(R2, Equal, network_order(libc::ETH_P_ARP), Label::Host)
        .jump_if(R2, Equal, network_order(LLDP), Label::Host);
    // A worker drops these too, and counts them.
    redirect(code, sockets, XDP_DROP);
    classify_ip(code.label(Label::Ipv4), 30, &own.v4, sockets);
    classify_ip(code.label(Label::Ipv6), 38, &own.v6, sockets);
    code.label(Label::Host).set(R0, XDP_PASS).exit();
    redirect(code.label(Label::Truncated), sockets, XDP_DROP);
}

fn classify_ip<const N: usize>(
    code: &mut Code,
    destination_at: i32,
    own: &Map<N>,
    sockets: &Map<4>,
) {
    const GROUP_BIT: i32 = 1;
    code.load(Width::Byte, R2, R10, SCRATCH)
        .mask(R2, GROUP_BIT)
        .jump_if(R2, NotEqual, 0, Label::Host);
    load_bytes(code, destination_at, N as i32);
    code.load_map(R1, own)
        .copy(R2, R10)
        .add(R2, SCRATCH.into())
        .call(MAP_LOOKUP_ELEM)
        .jump_if(R0, NotEqual, 0, Label::Host);
    redirect(code, sockets, XDP_PASS);
}

/// Copies part of the frame to the stack. Reading it in place needs a comparison of pointers, which
/// older kernels allow only with CAP_PERFMON.
fn load_bytes(code: &mut Code, offset: i32, len: i32) {
    code.copy(R1, R6)
        .set(R2, offset)
        .copy(R3, R10)
        .add(R3, SCRATCH.into())
        .set(R4, len)
        .call(XDP_LOAD_BYTES)
        .jump_if(R0, NotEqual, 0, Label::Truncated);
}
