//! Access to the workers' flow tables from other threads.
//!
//! Each worker's mailbox has three wait-free rings: requests in, replies out, and changed slots
//! out. Callers take turns on the first two through [`FlowTables`]. The saver reads the third and
//! keeps the file of saved flows current. It also passes the changes to the [`ChangeTap`].

mod channels;
mod file;
mod restore;
mod saver;
mod sides;
mod tables;
mod tap;
mod tombstones;

pub use self::channels::FlowChannels;
pub use self::file::CELL as SAVED_FLOW_BYTES;
pub use self::restore::start_restoring;
pub use self::sides::SideMap;
pub use self::tables::{Cursor, FlowTables, WorkersStopped};
pub use self::tap::{ChangeTap, Overflow, TapReader};
pub use self::tombstones::TombstoneFile;
