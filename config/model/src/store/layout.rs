//! The file names and the index of an exported folder.

use serde::Deserialize;

use crate::digest::{DIGEST_LEN, digest};
use crate::{LiveCluster, Name, Version};

pub const INDEX: &str = "index.toml";

/// The last line of every exported file.
pub(super) const TRAILER: &str = "# end of file\n";

/// The most files in one export. At about 400 entries a file, this allows four million entries.
pub(super) const MAX_FILES: usize = 10_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Index {
    #[serde(rename = "version")]
    _version: Version,
    pub revision: Name,
    pub files: Vec<Name>,
    #[serde(default)]
    pub live: Vec<LiveCluster>,
}

pub(super) fn revision_of(files: &[Name]) -> Name {
    digest(&files.join("\n"))
}

/// The digest in the name of an exported file, `TITLE.DIGEST.toml`.
pub(super) fn digest_in(file_name: &str) -> Option<&str> {
    let (title, digest) = file_name.strip_suffix(".toml")?.rsplit_once('.')?;
    let is_digest = digest.len() == DIGEST_LEN && digest.bytes().all(|b| b.is_ascii_hexdigit());
    (is_digest && !title.contains('/')).then_some(digest)
}

/// Whether `text` matches the digest in `file_name`.
pub(super) fn is_intact(file_name: &str, text: &str) -> bool {
    digest_in(file_name) == Some(&digest(text))
}
