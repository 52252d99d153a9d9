//! The record on disk, in a redb database.
//!
//! A database trusts its file, and may panic or exhaust its stack on one that changes under it. The
//! daemon aborts on a panic, so it never opens the file. A child process does, which the daemon
//! starts again whenever it ends. The child ends when the daemon does, and after any error.

mod budget;
mod client;
mod database;
mod events;
mod file;
mod protocol;
mod rows;
mod series;
mod server;

pub use self::client::Client;
pub use self::protocol::{Batch, Limits, LostEvents, StoredEvent, micros};
pub use self::server::serve;

#[cfg(test)]
mod tests;
