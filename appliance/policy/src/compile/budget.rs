//! Charges the compiler's work to the clusters that cause it.

use hashbrown::HashMap;
use picket_model::text::Plain;
use picket_model::{Name, Policy};

use crate::requests::PatternsTooLarge;
use crate::{ClusterId, Limits};

/// The cluster that a rule belongs to. See [`picket_model::RuleOwners`].
pub(super) type Owner = Option<ClusterId>;

/// A limit that was reached.
pub(super) struct Excess {
    pub owner: Owner,
    /// The other cluster whose endpoints the owner's rules were being matched against.
    pub peer: Option<ClusterId>,
    pub cause: String,
}

impl Excess {
    pub fn patterns(error: PatternsTooLarge, policy: &Policy, limits: &Limits) -> Self {
        let cause = format!(
            "with {}, the regular expressions need more than {} states, the limit: use fewer or \
             smaller ones",
            Plain(error.origin),
            limits.pattern_states
        );
        Self {
            owner: error.owner.map(|name| ClusterId::declared(policy, name)),
            peer: None,
            cause,
        }
    }

    pub fn pairs(owner: Owner, origin: &Name, limits: &Limits) -> Self {
        let cause = format!(
            "with {}, the rules combine into more than {} pairs of selectors and ports, the \
             limit: shorten their lists",
            Plain(origin),
            limits.pairs
        );
        Self {
            owner,
            peer: None,
            cause,
        }
    }
}

/// The steps that each owner has spent on the endpoints of each cluster.
#[derive(Default)]
pub(super) struct Ledger(HashMap<(Owner, Option<ClusterId>), usize>);

impl Ledger {
    /// The account for matching the rules of `owner` against what is located in `cluster`.
    pub fn account(
        &mut self,
        owner: Owner,
        cluster: Option<ClusterId>,
        limits: &Limits,
    ) -> Account<'_> {
        let peer = cluster.filter(|_| cluster != owner);
        let spent = self.0.entry((owner, peer)).or_default();
        Account {
            owner,
            peer,
            spent,
            limit: limits.steps,
        }
    }
}

pub(super) struct Account<'a> {
    owner: Owner,
    peer: Option<ClusterId>,
    spent: &'a mut usize,
    limit: usize,
}

impl Account<'_> {
    /// Call this before doing the work, where its size is known in advance.
    pub fn spend(&mut self, steps: usize) -> Result<(), Excess> {
        *self.spent = self.spent.saturating_add(steps);
        if *self.spent <= self.limit {
            return Ok(());
        }
        let cause = format!(
            "matching selectors against pods takes more than {} steps, the limit: use fewer \
             different selectors that match the same pods",
            self.limit
        );
        Err(Excess {
            owner: self.owner,
            peer: self.peer,
            cause,
        })
    }
}
