//! Reads and writes policies on disk.
//!
//! An export is `index.toml` and the files that it lists, each named after a digest of its text. A
//! writer adds the new files, renames the index into place, and then removes the old files. The
//! folder therefore holds one complete revision at every moment. The digests expose a file that is
//! truncated or from another revision, and let a reader skip the files that it has already parsed.

mod layout;
mod limits;
mod mirror;
mod read;
mod split;
mod transfer;
mod write;

pub use layout::INDEX;
pub use mirror::Mirror;
pub use read::Reader;
pub use transfer::{Listing, install};
pub use write::{Writer, replace_file};
