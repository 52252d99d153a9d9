//! AF_XDP sockets, their shared memory, and the XDP program on each port.
//!
//! Setting up, on any thread: [`Port::claim`] an interface and [`Port::attach`] it, so that an XDP
//! program drops all it receives. Make one [`Umem`], [`bind`] a [`Socket`] to every queue, and
//! [`Port::deliver_to`] each of them.
//!
//! Moving frames, on a worker: [`Socket::refill`] from the worker's [`Pool`], [`Socket::receive`],
//! [`Socket::send`], [`Socket::flush`], and [`Sleeper::sleep`] when there is nothing to do. None
//! of these locks or allocates.
//!
//! Everything acts on the calling thread's network namespace.

#![allow(unsafe_code, reason = "this crate is the system boundary")]

mod assembler;
mod bind;
mod bpf;
mod bypass;
mod doorbell;
mod drivers;
mod error;
mod filter;
mod frame;
mod guard;
mod host_filter;
mod interface;
mod linger;
mod lock;
mod locked;
mod mark;
mod mtu;
mod own_addresses;
mod pool;
mod port;
mod probe;
mod program;
mod ring;
mod socket;
mod stacked;
mod stopped;
mod sys;
mod umem;
mod vlans;

pub use bind::{BindOptions, Bound, bind, check_mtu};
pub use doorbell::{Doorbell, Sleeper};
pub use drivers::{DRIVERS, Driver, Evidence, Support};
pub use error::Error;
pub use frame::Frame;
pub use host_filter::{DROP_PROTOCOLS, HostService, MAX_HOST_SERVICES};
pub use interface::Interface;
pub use linger::Linger;
pub use locked::Bypass;
pub use mtu::MAX_MTU;
pub use own_addresses::OwnAddresses;
pub use pool::Pool;
pub use port::{
    Detached, Port, attached_mode, check_tags, detach, detach_missing, harmful_offloads, is_marked,
    try_kernel, was_routed_port, withdraw,
};
pub use probe::{Probe, SocketDrops, TransmitProgress};
pub use socket::{RingSizes, Socket};
pub use stacked::Stacked;
pub use stopped::{
    close_bypass, fails_open, guard_missing, guard_routed, guard_wire, left_open, may_fail_open,
};
pub use umem::{Umem, UmemSize};
