//! Runs more than one box: a fleet with one exporter, and active and standby pairs. See
//! `docs/fleet.md` and `docs/failover.md`.
//!
//! NATS carries and stores messages, and keepalived elects the active box. NATS is trusted only to
//! keep messages private: revisions are signed, and a pair's messages are authenticated. This code
//! needs no privileges. If it fails, the daemon keeps enforcing the policy that it has.

mod blocks;
mod config;
mod connection;
mod lock;
mod metrics;
mod pair;
mod revision;
mod roster;
mod sync;

pub use blocks::FleetBlocks;
pub use config::Config;
pub use revision::{PublishHandle, Publisher};
pub use roster::Roster;
pub use sync::sync;
