//! The numbers by which the tables refer to conditions and tiers.

/// Identifies a distinct condition: a selector without its address ranges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ConditionId(pub u32);

impl ConditionId {
    /// The empty condition. Every address meets it, so no class lists it.
    pub const NONE: Self = Self(u32::MAX - 1);

    /// `needs_pod` says that only pods can meet the condition.
    pub fn new(number: u32, needs_pod: bool) -> Self {
        Self(number << 1 | u32::from(needs_pod))
    }

    pub fn number(self) -> u32 {
        self.0 >> 1
    }

    pub fn needs_pod(self) -> bool {
        self.0 & 1 == 1
    }
}

/// A tier, ordered as tiers are tried. The alignment lets it be copied as one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(align(4))]
pub(crate) struct TierId {
    pub stage: u16,
    pub tier: u16,
}
