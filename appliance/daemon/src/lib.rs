//! The running firewall. `docs/dataplane.md` describes it.
//!
//! Frames are forwarded by workers, each pinned to a core. A worker takes no lock, allocates
//! nothing and formats no text. The thread that calls [`run`] reloads the policy. Other threads
//! watch the links, save flows, dispatch events, and serve metrics and the control socket.
//!
//! Each group of modules below uses only itself and the groups before it.

// Basics.
mod clock;
mod config;
mod cores;
mod error;
mod host_services;
mod lock;
mod notify;
mod requests;
mod salvage;
mod unjudged_vlans;

// The state and messages that threads share.
mod shared;

// The packet loop.
mod dataplane;

// The threads that support the workers.
mod events;
mod flows;
mod links;
mod pair;
mod ports;
mod reload;

// What operators see.
pub mod doctor;
mod listener;
mod metrics;
mod server;
mod state;

// Entry points.
mod detach;
mod guard;
mod run;

pub use config::Config;
pub use detach::{detach, withdraw};
pub use error::Error;
pub use guard::{Guarded, guard};
pub use picket_xdp::Detached;
pub use ports::{interfaces_of, passes_in_kernel, with_members};
pub use requests::Requests;
pub use run::run;
pub use salvage::{Salvaged, salvage};
pub use state::STARTING;
