//! Remembers decisions that depend only on the classes of the two ends and on the port.
//!
//! The replicas of a workload share a class, so one entry serves every connection between two
//! workloads. A decision that read an address, or that went through a Service or a rule with
//! conditions on requests, is not kept. An entry holds for one snapshot only. The index is keyed
//! with a secret, so a peer cannot choose whose entries its own replace.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};
use std::hint::select_unpredictable;

use arrayvec::ArrayVec;
use prefetch_index::prefetch_index;

use crate::tables::ports;
use crate::{Cause, Connection, Decision, FinalAction, RuleId, Snapshot};

/// How many connections are looked up together.
const CHUNK: usize = 32;

/// The two classes, then the generation with the port and the family. No generation is zero.
type Key = [u64; 2];

#[derive(Clone, Copy, Default)]
struct Entry {
    key: Key,
    outcome: Outcome,
}

/// Two entries, the newer first.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Set([Entry; 2]);

/// A decision, and the entries that decided its stages.
#[derive(Clone, Copy, Default)]
struct Outcome {
    /// The deciding entry's id, shifted left by two, and the action's position in [`ACTIONS`].
    decision: u32,
    /// A bit for each id below 32. The stages' defaults have the lowest ids.
    low_ids: u32,
    /// The other ids, except the deciding entry's. Zero marks a free place.
    other_ids: [u32; 2],
}

const ACTIONS: [FinalAction; 4] = [
    FinalAction::Allow,
    FinalAction::Deny,
    FinalAction::Reject,
    FinalAction::Inspect,
];

impl Outcome {
    #[inline(always)]
    fn replay(&self, mut on_rule: impl FnMut(RuleId)) -> Decision {
        let mut low_ids = self.low_ids;
        while low_ids != 0 {
            on_rule(RuleId(low_ids.trailing_zeros()));
            low_ids &= low_ids - 1;
        }
        let others = self.other_ids.into_iter().take_while(|&id| id != 0);
        others.for_each(|id| on_rule(RuleId(id)));
        let rule = RuleId(self.decision >> 2);
        if rule.0 >= u32::BITS {
            on_rule(rule);
        }
        Decision::by(rule, ACTIONS[self.decision as usize % 4])
    }
}

/// The entries that one lookup has reported so far.
#[derive(Clone, Copy, Default)]
struct Reported {
    low_ids: u32,
    other_ids: [u32; 3],
    others: usize,
}

impl Reported {
    #[inline(always)]
    fn with(mut self, RuleId(id): RuleId) -> Self {
        if id < u32::BITS {
            self.low_ids |= 1 << id;
        } else {
            self.other_ids[self.others.min(2)] = id;
            self.others += 1;
        }
        self
    }

    /// `None` if too many rules took part.
    fn outcome(mut self, decision: Decision) -> Option<Outcome> {
        let Cause::Rule(RuleId(id)) = decision.cause else {
            return None;
        };
        // The rule that decides is the last one reported.
        if id >= u32::BITS {
            self.others = self.others.checked_sub(1)?;
            let last = self.other_ids.get_mut(self.others)?;
            (std::mem::take(last) == id).then_some(())?;
        }
        let action = ACTIONS.iter().position(|it| *it == decision.action)?;
        (self.others <= 2).then_some(Outcome {
            decision: id << 2 | action as u32,
            low_ids: self.low_ids,
            other_ids: [self.other_ids[0], self.other_ids[1]],
        })
    }
}

/// One worker's cache. All calls must pass snapshots from the same compiler.
pub struct DecisionCache {
    sets: Box<[Set]>,
    secret: [u64; 2],
}

impl DecisionCache {
    /// The most decisions that a cache holds. They take one MiB.
    pub const MAX_ENTRIES: usize = 1 << 15;

    pub fn new(entries: usize) -> Self {
        let random = RandomState::new();
        Self {
            sets: vec![Set::default(); entries.clamp(2, Self::MAX_ENTRIES) / 2].into(),
            secret: [0, 1].map(|word| random.hash_one(word)),
        }
    }

    /// Gives the results of [`Snapshot::judge_all`], but in any order.
    #[inline]
    pub fn judge_all(
        &mut self,
        snapshot: &Snapshot,
        connections: &[Connection],
        mut on_rule: impl FnMut(usize, RuleId),
        mut on_decision: impl FnMut(usize, Decision),
    ) {
        for (start, chunk) in (0..).step_by(CHUNK).zip(connections.chunks(CHUNK)) {
            let mut sets = [0; CHUNK];
            for (connection, set) in chunk.iter().zip(&mut sets) {
                *set = self.set_of(key(snapshot, connection));
                prefetch_index(&self.sets, *set);
            }
            let mut missed = ArrayVec::<_, CHUNK>::new();
            for (at, (connection, set)) in (start..).zip(chunk.iter().zip(sets)) {
                let (key, Set([newer, older])) = (key(snapshot, connection), &self.sets[set]);
                let entry = select_unpredictable(newer.key == key, newer, older);
                match entry.key == key && snapshot.is_decided_by_tables(connection) {
                    true => on_decision(at, entry.outcome.replay(|id| on_rule(at, id))),
                    false => missed.push(at),
                }
            }
            if !missed.is_empty() {
                self.fill(
                    snapshot,
                    connections,
                    &missed,
                    &mut on_rule,
                    &mut on_decision,
                );
            }
        }
    }

    /// Judges the connections at the positions `missed`, and keeps the decisions that it can.
    #[inline(never)]
    fn fill(
        &mut self,
        snapshot: &Snapshot,
        connections: &[Connection],
        missed: &[usize],
        on_rule: &mut impl FnMut(usize, RuleId),
        on_decision: &mut impl FnMut(usize, Decision),
    ) {
        let mut copies = ArrayVec::<_, CHUNK>::new();
        let asked = if missed.len() == connections.len() {
            connections
        } else {
            copies.extend(missed.iter().map(|&at| connections[at]));
            &copies
        };
        let reported = Cell::new(Reported::default());
        let on_rule = |at: usize, id| {
            reported.set(reported.get().with(id));
            on_rule(missed[at], id);
        };
        snapshot.judge_batches(asked, on_rule, |at, decision, is_by_class| {
            let reported = reported.take();
            if is_by_class && let Some(outcome) = reported.outcome(decision) {
                self.insert(key(snapshot, &asked[at]), outcome);
            }
            on_decision(missed[at], decision);
        });
    }

    fn insert(&mut self, key: Key, outcome: Outcome) {
        let Set([newer, older]) = &mut self.sets[self.set_of(key)];
        // A chunk may miss the same key more than once.
        if newer.key != key {
            *older = std::mem::replace(newer, Entry { key, outcome });
        }
    }

    #[inline(always)]
    fn set_of(&self, [classes, rest]: Key) -> usize {
        let multiply = |one: u64, other: u64| u128::from(one) * u128::from(other);
        let product = multiply(classes ^ self.secret[0], rest ^ self.secret[1]);
        let hash = (product as u64 ^ (product >> 64) as u64).wrapping_mul(self.secret[0] | 1);
        (multiply(hash, self.sets.len() as u64) >> 64) as usize
    }
}

#[inline(always)]
fn key(snapshot: &Snapshot, connection: &Connection) -> Key {
    let (source, destination) = (&connection.source, &connection.destination);
    let pair = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
    let port = ports::numbered(connection.port) | u32::from(source.is_v6) << 31;
    [
        pair(source.class.0, destination.class.0),
        pair(snapshot.generation(), port),
    ]
}
