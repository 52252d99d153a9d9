//! More than one box. `docs/fleet.md` and `docs/failover.md` describe it.
//!
//! NATS carries and stores, and keepalived elects. NATS is trusted to keep what it carries private,
//! and for little else: revisions are signed, and what the boxes of a pair say is sealed. Nothing here
//! has a capability, and when any of it fails the daemon goes on with what it has.

mod bus;
mod config;
mod job;
mod lock;
mod metrics;
mod pair;
mod revision;
mod roster;
mod sync;

pub use config::Config;
pub use revision::Publisher;
pub use roster::Roster;
pub use sync::sync;
