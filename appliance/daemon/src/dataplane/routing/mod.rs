//! Routed mode. See `docs/routed.md`.
//!
//! The kernel maintains the routes and the neighbours. Two threads copy them into immutable
//! snapshots, one thread for each, so that a large routing table never delays a neighbour. Each
//! worker's [`Router`] reads the snapshots without a lock, and never frees one.

mod datagram;
mod follow;
mod icmp;
mod neighbour_queue;
mod neighbours;
mod port;
mod router;
mod state;
mod table;

pub use self::datagram::fragment;
pub use self::icmp::MAX_ICMP_ERROR;
pub use self::router::{RouteError, Routed, Router};
pub use self::state::Routing;
