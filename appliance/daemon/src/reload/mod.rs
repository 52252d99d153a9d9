//! Keeps the workers' policy current with the one on disk.
//!
//! All of this runs on the reload thread. A worker only swaps its reference to a snapshot, and
//! never frees one: a replaced snapshot is kept until no worker uses it. If a new policy fails in
//! any way, the last good one stays in force. After a rollback, the policy on disk supplies only
//! the inventory, and the rules of the clusters that are not held.

mod archive;
mod history;
mod hold;
mod load;
mod open_writers;
mod reloader;
mod report;
mod source;
mod state_dir;
mod state_writer;
mod watch;

pub use self::archive::Archive;
pub use self::reloader::Reloader;
pub use self::report::log_mode;
