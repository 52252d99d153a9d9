//! The digest that names revisions and exported files.

use crate::Name;

/// Hexadecimal digits kept of a digest: 96 bits.
pub(crate) const DIGEST_LEN: usize = 24;

/// The digest of a text. LF and CRLF line endings give the same result.
pub(crate) fn digest(text: &str) -> Name {
    let hash = blake3::hash(text.replace("\r\n", "\n").as_bytes());
    hash.to_hex()[..DIGEST_LEN].into()
}
