//! AF_XDP and the settings of network interfaces: picket's boundary with the kernel.
//!
//! Setting up, on any thread: [`Port::claim`] an interface and [`Port::attach`] it, so that an XDP
//! program drops all it receives. Make one [`Umem`], [`bind`] a [`Socket`] to every queue, and
//! [`Port::deliver_to`] each of them.
//!
//! Moving frames, on a worker: [`Socket::refill`] from the worker's [`Pool`], [`Socket::receive`],
//! [`Socket::send`], [`Socket::flush`], and [`Sleeper::sleep`] when there is nothing to do. None
//! of these locks or allocates.
//!
//! Everything acts on the calling thread's network namespace, through sockets alone: sysfs shows
//! the namespace that mounted it, which after `setns` is another.

#![allow(unsafe_code, reason = "this crate is the system boundary")]

mod assembler;
mod bind;
mod bpf;
mod doorbell;
mod error;
mod frame;
mod guard;
mod interface;
mod lock;
mod mark;
mod own;
mod pool;
mod port;
mod program;
mod ring;
mod socket;
mod sys;
mod umem;

pub use bind::{BindOptions, Bound, bind};
pub use doorbell::{Doorbell, Sleeper};
pub use error::Error;
pub use frame::Frame;
pub use interface::Interface;
pub use own::OwnAddresses;
pub use pool::Pool;
pub use port::{Detached, Port, active_offloads, attached_mode, detach, try_kernel, withdraw};
pub use socket::{KernelCounters, Probe, Socket};
pub use umem::{MAX_MTU, MAX_SINGLE_BUFFER_MTU, Umem};
