//! A matching rule, packed with its action.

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

    /// A number that is equal for equal actions.
    #[inline(always)]
    pub fn action_code(self) -> u32 {
        self.0 & 3
    }

    /// Tests the action without a `match`, which would be an unpredictable jump. [`Self::NONE`]
    /// counts as `pass`, since both lead to the next tier.
    #[inline(always)]
    pub fn is(self, action: Action) -> bool {
        const { assert!(Action::ALL.len() == 4 && Action::Pass as u32 == Self::NONE.0 & 3) };
        self.0 & 3 == action as u32
    }

    /// The hit with higher precedence. `ranks` is indexed by rule id. It is stored apart from the
    /// tables, so that inserting a rule leaves the other tables valid.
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
