//! Policies on disk.
//!
//! An export is `index.toml` and the files that it lists, each named after a digest of its text.
//! A writer adds the new files, renames the index into place and then removes the old files. So
//! the folder holds one whole revision at every moment, a file that was cut short or comes from
//! another revision cannot pass for the listed one, and a reader can skip every file whose name
//! it has seen.

mod mirror;
mod parcel;
mod read;
mod split;
mod write;

use serde::Deserialize;

pub use mirror::Mirror;
pub use parcel::{Listing, install};
pub use read::Reader;
pub use write::{Writer, replace_file};

use crate::{Name, Version};

pub const INDEX: &str = "index.toml";

/// The last line of every exported file.
const TRAILER: &str = "# end of file\n";

/// Hexadecimal digits kept of a digest: 96 bits.
const DIGEST_LEN: usize = 24;

/// At about 400 entries a file, this is room for four million.
const MAX_FILES: usize = 10_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Index {
    #[serde(rename = "version")]
    _version: Version,
    revision: Name,
    files: Vec<Name>,
}

/// Identifies a text, whatever its line endings.
pub(crate) fn digest(text: &str) -> Name {
    let hash = blake3::hash(text.replace("\r\n", "\n").as_bytes());
    hash.to_hex()[..DIGEST_LEN].into()
}

fn revision_of(files: &[Name]) -> Name {
    digest(&files.join("\n"))
}

/// The digest in the name of an exported file, `TITLE.DIGEST.toml`.
fn digest_in(file_name: &str) -> Option<&str> {
    let (title, digest) = file_name.strip_suffix(".toml")?.rsplit_once('.')?;
    let is_digest = digest.len() == DIGEST_LEN && digest.bytes().all(|b| b.is_ascii_hexdigit());
    (is_digest && !title.contains('/')).then_some(digest)
}

/// Whether `text` is what the exported file of this name was written with.
fn is_intact(file_name: &str, text: &str) -> bool {
    digest_in(file_name) == Some(&digest(text))
}
