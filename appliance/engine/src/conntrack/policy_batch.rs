//! Judges several flows in one call. A policy lookup is a chain of cache misses, and a batch
//! overlaps the misses of its lookups.

use picket_policy::{Cause, Connection, Decision, DecisionCache, FinalAction, RuleId, Snapshot};

use super::admission::{self, Admission};
use crate::wire::{End, Key};
use crate::{DropReason, Settings, memory};

/// The results of the last batch, indexed by position in it.
pub struct PolicyBatch {
    connections: [Connection; Self::CAPACITY],
    /// Policy's decision, or the address error that overrides it.
    decisions: [Result<Decision, DropReason>; Self::CAPACITY],
}

impl PolicyBatch {
    pub const CAPACITY: usize = 32;

    pub fn new() -> Self {
        Self {
            connections: Default::default(),
            decisions: [Err(DropReason::Policy); _],
        }
    }

    /// Prefetches the memory that judging `key` reads first.
    #[inline(always)]
    pub fn prefetch(key: &Key, snapshot: &Snapshot) {
        for end in [End(false), End(true)] {
            // The lookup often probes the next slot or two.
            let start = key.with_address(end, |it| snapshot.prefetch_hint(it));
            memory::prefetch(start);
            memory::prefetch(start.wrapping_add(64));
        }
    }

    /// Judges up to [`Self::CAPACITY`] flows, each a key and its opener, as [`Admission::of`] would.
    #[inline(never)]
    pub fn judge<'k>(
        &mut self,
        flows: impl Iterator<Item = (&'k Key, End)>,
        (snapshot, cache): (&Snapshot, &mut DecisionCache),
        settings: &Settings,
        mut on_rule: impl FnMut(RuleId),
    ) {
        let (mut errors, mut len) = ([None; Self::CAPACITY], 0);
        for (connection, (key, opener)) in self.connections.iter_mut().zip(flows) {
            admission::locate_connection(key, opener, snapshot, connection);
            errors[len] = admission::address_error(key, opener, connection, settings);
            len += 1;
        }
        let on_rule = |at: usize, rule| {
            if errors[at].is_none() {
                on_rule(rule);
            }
        };
        cache.judge_all(
            snapshot,
            &self.connections[..len],
            on_rule,
            |at, decision| {
                self.decisions[at] = errors[at].map_or(Ok(decision), Err);
            },
        );
    }

    pub fn may_be_service(&self, at: usize, snapshot: &Snapshot) -> bool {
        snapshot.may_be_service(&self.connections[at].destination)
    }

    /// The admission of a flow that a rule allows without inspection.
    #[inline(always)]
    pub fn allowed(&self, at: usize, settings: &Settings) -> Option<Admission> {
        match self.decisions[at] {
            allowed @ Ok(Decision {
                action: FinalAction::Allow,
                cause: Cause::Rule(_),
            }) => Some(Admission::new(&self.connections[at], allowed, settings)),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn admission(&self, at: usize, settings: &Settings) -> Admission {
        Admission::new(&self.connections[at], self.decisions[at], settings)
    }
}
