//! Looks up many connections together.
//!
//! Large tables do not fit in cache, and a single lookup is a chain of dependent cache misses.
//! Advancing a whole batch one step at a time lets those misses overlap.

use std::slice;

use arrayvec::ArrayVec;
use prefetch_index::prefetch_index;

use super::decide::DecisionBuilder;
use super::tree::{Point, Probes, Tree};
use super::visitor::Visitor;
use super::{Hit, Tables, TierId};
use crate::locate::RangeIndex;
use crate::{Connection, Decision, RuleId};

/// The most candidate rules in a batch. Connections whose candidates do not fit are judged singly.
const CANDIDATES: usize = 512;

/// With this many classes or fewer, the tables stay in cache without prefetching.
const FEW_CLASSES: usize = 256;

pub(crate) struct Batch<'a> {
    tables: &'a Tables,
    /// Where each connection's candidates start, and then where the last one's end.
    starts: [u16; Batch::CONNECTIONS + 1],
    /// One bit for each connection that must be judged singly.
    unfinished: u64,
    /// For each connection, whether its candidates depend on its addresses.
    by_address: [bool; Batch::CONNECTIONS],
    /// The same, for the connection that is being walked.
    is_by_address: bool,
    candidates: ArrayVec<(TierId, Hit), CANDIDATES>,
    tier: TierId,
    is_full: bool,
    v4: Probes<'a, u32>,
    v6: Probes<'a, u128>,
}

impl<'a> Batch<'a> {
    pub const CONNECTIONS: usize = 64;

    #[inline(always)]
    pub fn new(tables: &'a Tables) -> Self {
        Self {
            tables,
            starts: [0; _],
            unfinished: 0,
            by_address: [false; _],
            is_by_address: false,
            candidates: ArrayVec::new(),
            tier: TierId { stage: 0, tier: 0 },
            is_full: false,
            v4: Probes::new(),
            v6: Probes::new(),
        }
    }

    /// Finds the candidates for at most [`Self::CONNECTIONS`].
    pub fn search(&mut self, ranges: &RangeIndex, connections: &[Connection]) {
        let tables = self.tables;
        if tables.classes.len() > FEW_CLASSES {
            prefetch_groups(tables, connections);
        }
        for (at, connection) in (0..Self::CONNECTIONS).zip(connections) {
            let is_walked = connection.is_direct() && !self.is_full;
            if is_walked {
                let ends = [&connection.source, &connection.destination];
                tables.walk(ranges, ends, connection.port, self);
            }
            if !is_walked || self.is_full {
                self.unfinished |= 1 << at;
            }
            self.by_address[at] = std::mem::take(&mut self.is_by_address);
            self.starts[at + 1] = self.candidates.len() as u16;
        }
        self.v4.finish(|at, hit| self.candidates[at].1 = hit);
        self.v6.finish(|at, hit| self.candidates[at].1 = hit);
    }

    /// The decision for the connection at `position`, unless it must be judged alone.
    #[inline(always)]
    pub fn decide(&self, position: usize, on_rule: impl FnMut(RuleId)) -> Option<Decision> {
        (self.unfinished >> position & 1 == 0).then_some(())?;
        let (start, end) = (self.starts[position], self.starts[position + 1]);
        let mut builder = DecisionBuilder::new(self.tables, on_rule);
        for &(tier, hit) in &self.candidates[start.into()..end.into()] {
            if builder.enter(tier) {
                builder.hit(hit);
            }
        }
        Some(builder.finish())
    }

    #[inline(always)]
    pub fn read_addresses(&self, position: usize) -> bool {
        self.by_address[position]
    }

    /// Adds a candidate, and returns its position.
    #[inline(always)]
    fn add(&mut self, hit: Hit) -> Option<usize> {
        let at = self.candidates.len();
        self.is_full |= self.candidates.try_push((self.tier, hit)).is_err();
        (at < CANDIDATES).then_some(at)
    }
}

impl<'a> Visitor<'a> for Batch<'a> {
    #[inline(always)]
    fn enter(&mut self, tier: TierId) -> bool {
        self.tier = tier;
        true
    }

    #[inline(always)]
    fn hit(&mut self, hit: Hit) {
        if hit != Hit::NONE {
            prefetch_index(&self.tables.ranks, hit.id().0 as usize);
            self.add(hit);
        }
    }

    #[inline(always)]
    fn reads_addresses(&mut self) {
        self.is_by_address = true;
    }

    #[inline(always)]
    fn tree_v4(&mut self, tree: &'a Tree<u32>, point: Point<u32>) {
        if self.v4.is_full() {
            self.v4.finish(|at, hit| self.candidates[at].1 = hit);
        }
        if let Some(at) = self.add(Hit::NONE) {
            self.v4.start(tree, point, at);
        }
    }

    #[inline(always)]
    fn tree_v6(&mut self, tree: &'a Tree<u128>, point: Point<u128>) {
        if self.v6.is_full() {
            self.v6.finish(|at, hit| self.candidates[at].1 = hit);
        }
        if let Some(at) = self.add(Hit::NONE) {
            self.v6.start(tree, point, at);
        }
    }
}

/// Prefetches what the walks will read, one level of pointers at a time.
fn prefetch_groups(tables: &Tables, connections: &[Connection]) {
    let ends = || {
        connections
            .iter()
            .flat_map(|c| [(0, &c.source), (1, &c.destination)])
    };
    let groups = || ends().flat_map(|(end, location)| &*tables.class(location).groups[end]);
    ends().for_each(|(_, location)| prefetch_index(&tables.classes, location.class.0 as usize));
    for (end, location) in ends() {
        prefetch_index(&tables.class(location).peer.conditions, 0);
        prefetch_index(&tables.class(location).groups[end], 0);
    }
    groups().for_each(|(_, group)| prefetch_index(slice::from_ref(&**group), 0));
    groups().for_each(|(_, group)| group.prefetch());
}
