//! The string type for names and labels.

/// A name or label. Up to 24 bytes are stored inline, without an allocation.
pub type Name = compact_str::CompactString;
