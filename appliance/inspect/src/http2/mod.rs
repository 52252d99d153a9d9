//! HTTP/2 in the clear (RFC 9113), and its header compression (RFC 7541).
//!
//! The HPACK crates allocate for each header and keep their tables on the heap, so the decoder is
//! written here.

mod fields;
mod frames;
mod hpack;
mod huffman;
mod table;

pub use frames::Frames;
pub use hpack::Decoder;
