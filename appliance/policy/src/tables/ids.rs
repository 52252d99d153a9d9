//! The numbers by which the tables refer to conditions and tiers.

/// Identifies a distinct condition: a selector without its address ranges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ConditionId(pub u32);

impl ConditionId {
    /// The empty condition. Every address meets it, so no class lists it.
    pub const NONE: Self = Self(u32::MAX);
}

/// A tier, ordered as tiers are tried. The alignment lets it be copied as one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(align(4))]
pub(crate) struct TierId {
    pub stage: u16,
    pub tier: u16,
}
