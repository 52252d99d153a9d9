//! Closes the host's own services to the packets that come in by a routed port.
//!
//! The filter is nftables, at the input hook. There the kernel has reassembled fragments, skipped
//! IPv6 extension headers and recognised replies, and it keeps that state while picket restarts.
//! An XDP or traffic control program would have to do all of this itself.
//!
//! Each port has two tables with the same rules, and a packet must pass both:
//!
//! - `picket-host-NAME` outlives the process. `nft flush ruleset` removes it, and a running picket
//!   then puts it back.
//! - `picket-live-NAME` is owned by the port's lock, so nothing else can change it, and it lasts as
//!   long as the lock. It runs first, and counts the drops.
//!
//! They also let the kernel forward nothing from or to the port, or only to and from the other ports
//! while it [fails open](crate::bypass).
//!
//! The two are replaced in separate transactions, so one of them is always complete.

mod rules;
mod tables;

pub use self::rules::{DROP_PROTOCOLS, HostService, MAX_HOST_SERVICES};
pub use self::tables::{HostFilter, check_kernel, exists, install_by_name, remove};
