//! The revisions of the rules that have been in force, in `state_dir/history`.
//!
//! The reload thread records a revision in memory, and the archive's thread writes it, so a rollback
//! works on a full disk too. [`retention`] decides what is dropped at the limits.

mod entry;
mod folder;
mod retention;
mod revisions;
mod writer;

pub use self::revisions::History;
pub use self::writer::save;
