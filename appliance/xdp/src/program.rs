//! The XDP programs, which redirect each frame to the socket of its receive queue.
//!
//! The kernel removes a socket from the map when it closes, however its process ends. A wire's
//! program then drops every frame, or passes it to the [bypass](crate::bypass). A routed port's
//! program passes IP to the host, because the host may have gained addresses since. The
//! [guards](crate::guard) stop the host from forwarding it, and the
//! [host filter](crate::host_filter) keeps it from the host's services.
//!
//! In routed mode one NIC may carry several ports, each with a VLAN tag or with none. Its other
//! traffic is the host's.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;

use picket_netdev::VlanTag;

use crate::OwnAddresses;
use crate::assembler::Condition::{Equal, NotEqual};
use crate::assembler::Register::{R0, R1, R2, R3, R4, R6, R10};
use crate::assembler::{Assembler, Width};
use crate::bpf::{self, Map, MapType};
use crate::vlans::Vlans;

const XDP_DROP: i32 = 1;
const XDP_PASS: i32 = 2;

const MAP_LOOKUP_ELEM: i32 = 1;
const REDIRECT_MAP: i32 = 51;
const XDP_LOAD_BYTES: i32 = 189;

/// Where on the stack a frame's bytes are copied to.
const SCRATCH: i16 = -24;

#[derive(PartialEq)]
enum Label {
    Ipv4,
    Ipv6,
    Tagged,
    UnknownVlan,
    Host,
    Truncated,
}

type Code = Assembler<Label>;

pub struct Program {
    program: OwnedFd,
    sockets: Map<4>,
    /// A wire's program passes the frames that it has no socket for.
    is_passing: bool,
    /// `None` for a wire.
    pub own_addresses: Option<Arc<OwnAddresses>>,
    /// `None` for a wire.
    pub vlans: Option<Vlans>,
    /// The kernel's id for the program, which an interface reports once it is attached.
    pub id: u32,
}

impl Program {
    pub fn for_wire(queues: u32) -> io::Result<Self> {
        Self::load(queues, None)
    }

    /// `ports` has the tag of each port on the NIC, or `None` for its untagged traffic.
    pub fn for_router(queues: u32, ports: &[Option<VlanTag>]) -> io::Result<Self> {
        Self::load(queues, Some((OwnAddresses::new()?, Vlans::new(ports)?)))
    }

    fn load(queues: u32, routed: Option<(OwnAddresses, Vlans)>) -> io::Result<Self> {
        let sockets = Map::new(MapType::Sockets, queues)?;
        let mut code = Code::new();
        code.copy(R6, R1);
        match &routed {
            Some((own, vlans)) => classify(&mut code, &sockets, own, vlans),
            None => redirect(&mut code, &sockets, XDP_DROP),
        }
        let program = bpf::load_xdp(code.finish())?;
        let (own, vlans) = routed.unzip();
        Ok(Self {
            id: bpf::program_id(&program)?,
            program,
            sockets,
            is_passing: false,
            own_addresses: own.map(Arc::new),
            vlans,
        })
    }

    /// Loads a wire's program again, with the same sockets, if it does not yet do as `is_passing`
    /// says. The caller must attach the new one.
    pub fn set_passing(&mut self, is_passing: bool) -> io::Result<()> {
        if is_passing != self.is_passing {
            let mut code = Code::new();
            let if_no_socket = if is_passing { XDP_PASS } else { XDP_DROP };
            redirect(code.copy(R6, R1), &self.sockets, if_no_socket);
            let program = bpf::load_xdp(code.finish())?;
            self.id = bpf::program_id(&program)?;
            (self.program, self.is_passing) = (program, is_passing);
        }
        Ok(())
    }

    /// Redirects the frames of `queue` to no socket from now on.
    pub fn stop_delivering(&self, queue: u32) -> io::Result<()> {
        self.sockets.remove(queue.to_ne_bytes())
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

fn network_order(ether_type: i32) -> i32 {
    i32::from((ether_type as u16).to_be())
}

/// Finds the port that a frame belongs to. LACP, and what belongs to none, is passed to the host.
fn classify(code: &mut Code, sockets: &Map<4>, own: &OwnAddresses, vlans: &Vlans) {
    const SLOW_PROTOCOLS: i32 = 0x8809;
    // Without CAP_PERFMON, the verifier refuses uninitialised stack as a helper's output buffer.
    for at in (SCRATCH..0).step_by(8) {
        code.clear(R10, at);
    }
    load_bytes(code, 0, 14);
    code.load(Width::Half, R2, R10, SCRATCH + 12);
    for protocol in [VlanTag::DOT1Q, VlanTag::DOT1AD] {
        code.jump_if(R2, Equal, network_order(protocol.into()), Label::Tagged);
    }
    if vlans.has_untagged_port() {
        code.jump_if(R2, Equal, network_order(SLOW_PROTOCOLS), Label::Host);
        classify_on_port(code, 14, sockets, own);
    } else {
        code.set(R0, XDP_PASS).exit();
    }

    let without_priority = VlanTag {
        protocol: u16::MAX,
        id: VlanTag::ID_MASK,
    };
    load_bytes(code.label(Label::Tagged), 0, 18);
    code.load(Width::Word, R2, R10, SCRATCH + 12)
        .mask(R2, i32::from_ne_bytes(without_priority.to_bytes()))
        .store_word(R10, SCRATCH + 12, R2);
    look_up(code, &vlans.map, SCRATCH + 12);
    code.jump_if(R0, Equal, 0, Label::UnknownVlan)
        .load(Width::Word, R2, R0, 0)
        .jump_if(R2, NotEqual, Vlans::PORT.into(), Label::Host)
        .load(Width::Half, R2, R10, SCRATCH + 16);
    classify_on_port(code, 18, sockets, own);

    // A worker drops these, and counts them. While none runs, the host may have gained the VLAN.
    redirect(code.label(Label::UnknownVlan), sockets, XDP_PASS);
    code.label(Label::Host).set(R0, XDP_PASS).exit();
    redirect(code.label(Label::Truncated), sockets, XDP_DROP);
}

/// Passes ARP, LLDP, multicast, broadcast and IP for its own addresses to the host, and redirects
/// every other frame to a socket. `R2` holds the type of the payload, which starts at `payload`.
fn classify_on_port(code: &mut Code, payload: i32, sockets: &Map<4>, own: &OwnAddresses) {
    const LLDP: i32 = 0x88cc;
    code.jump_if(R2, Equal, network_order(libc::ETH_P_IP), Label::Ipv4)
        .jump_if(R2, Equal, network_order(libc::ETH_P_IPV6), Label::Ipv6)
        .jump_if(R2, Equal, network_order(libc::ETH_P_ARP), Label::Host)
        .jump_if(R2, Equal, network_order(LLDP), Label::Host);
    // A worker drops these too, and counts them.
    redirect(code, sockets, XDP_DROP);
    classify_ip(code.label(Label::Ipv4), payload + 16, &own.v4, sockets);
    classify_ip(code.label(Label::Ipv6), payload + 24, &own.v6, sockets);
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
    look_up(code, own, SCRATCH);
    code.jump_if(R0, NotEqual, 0, Label::Host);
    redirect(code, sockets, XDP_PASS);
}

/// Points `R0` to the value for the key at `key_at` on the stack, or sets it to zero.
fn look_up<const N: usize>(code: &mut Code, map: &Map<N>, key_at: i16) {
    code.load_map(R1, map)
        .copy(R2, R10)
        .add(R2, key_at.into())
        .call(MAP_LOOKUP_ELEM);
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
