//! A matching rule, and which of two comes first.

use picket_model::Action;

use crate::RuleId;

/// A rule's id with its action, or nothing. An isolation is a rule that denies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Hit(pub(super) u32);

impl Hit {
    pub const NONE: Self = Self(u32::MAX);

    pub fn new(id: RuleId, action: Action) -> Self {
        Self(id.0 << 2 | action as u32)
    }

    #[inline]
    pub fn id(self) -> RuleId {
        RuleId(self.0 >> 2)
    }

    /// Compares numbers: a match on the action would be a jump that cannot be predicted. With no
    /// rule, as with one that passes, the next tier is tried.
    #[inline(always)]
    pub fn is(self, action: Action) -> bool {
        const { assert!(Action::ALL.len() == 4 && Action::Pass as u32 == Self::NONE.0 & 3) };
        self.0 & 3 == action as u32
    }

    /// The one that is written first. `ranks` is indexed by rule id, and is kept apart from the
    /// tables so that inserting a rule leaves the other tables valid.
    #[inline]
    pub fn earlier(self, other: Self, ranks: &[u32]) -> Self {
        if self == Self::NONE {
            return other;
        }
        let rank = |hit: Self| ranks[hit.id().0 as usize];
        if other != Self::NONE && rank(other) < rank(self) {
            return other;
        }
        self
    }
}
