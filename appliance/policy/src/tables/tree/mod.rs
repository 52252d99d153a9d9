//! Finds the first of many boxes that holds a point: a source, a destination and a port.
//!
//! A node cuts one axis into equal cells and indexes them directly, so a wide level costs one
//! memory access. A leaf is a few rows, which are tried at once and without a branch.

mod build;
mod cut;
mod leaf;
mod probes;

use std::hint::select_unpredictable;
use std::ops::Range;

use leaf::Block;
pub(super) use probes::Probes;

use super::Hit;
use crate::key::{Key, Span};

const AXES: usize = 3;

pub(super) type Point<K> = [K; AXES];

/// A box of the rule that is `order`-th in precedence.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Row<K> {
    first: Point<K>,
    width: Point<K>,
    found: Found,
}

/// A rule's order above its hit, so that the least is the first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Found(u64);

impl Found {
    const NOTHING: Self = Self(u64::MAX);

    fn hit(self) -> Hit {
        Hit(self.0 as u32)
    }

    fn order(self) -> usize {
        (self.0 >> 32) as usize
    }
}

impl<K: Key> Row<K> {
    pub fn new(spans: [Span<K>; AXES], order: usize, hit: Hit) -> Self {
        Self {
            first: spans.map(|(first, _)| first),
            width: spans.map(|(first, last)| last - first),
            found: Found((order as u64) << 32 | u64::from(hit.0)),
        }
    }

    fn span(&self, axis: usize) -> Span<K> {
        (self.first[axis], self.first[axis] + self.width[axis])
    }
}

/// `min`, which the compiler would turn into a branch that it cannot predict.
#[inline(always)]
fn least<T: Ord>(one: T, other: T) -> T {
    select_unpredictable(one < other, one, other)
}

/// The number of a leaf's block or, from [`Link::NODES`] up, the number of a node.
#[derive(Clone, Copy)]
struct Link(u32);

impl Link {
    const NODES: u32 = 1 << 31;
    /// Any leaf will do where no rule matches.
    const EMPTY: Self = Self(0);
}

enum Node<K> {
    /// Its cells' links start at `children`.
    Cut { cut: cut::Cut<K>, children: u32 },
    /// Rows that no cut separates without copying too many, kept in two trees.
    Both { children: u32 },
    /// The blocks of rows that overlap too much for either.
    Run(Range<u32>),
}

pub(super) struct Tree<K> {
    root: Link,
    nodes: Box<[Node<K>]>,
    children: Box<[Link]>,
    blocks: Box<[Block<K>]>,
}

impl<K: Key> Tree<K> {
    /// The first rule with a box around `point` whose order `confirm` accepts.
    #[inline]
    pub fn find(&self, point: &Point<K>, confirm: impl Fn(usize) -> bool + Copy) -> Hit {
        self.descend(self.root, point, confirm).hit()
    }

    #[inline(always)]
    fn descend(
        &self,
        mut link: Link,
        point: &Point<K>,
        confirm: impl Fn(usize) -> bool + Copy,
    ) -> Found {
        let mut best = Found::NOTHING;
        while let Some(node) = link.0.checked_sub(Link::NODES) {
            link = match &self.nodes[node as usize] {
                Node::Cut { cut, children } => {
                    self.children[*children as usize + cut.cell(point[cut.axis()])]
                }
                Node::Both { children } => {
                    let at = *children as usize;
                    best = best.min(self.branch(self.children[at], point, confirm));
                    self.children[at + 1]
                }
                Node::Run(run) => {
                    let mut found = (run.clone()).map(|at| self.block(at).find(point, confirm));
                    let first = found.find(|found| *found != Found::NOTHING);
                    return first.map_or(best, |first| first.min(best));
                }
            };
        }
        least(best, self.block(link.0).find(point, confirm))
    }

    #[inline(always)]
    fn block(&self, number: u32) -> &Block<K> {
        &self.blocks[number as usize]
    }

    #[inline(never)]
    fn branch(
        &self,
        link: Link,
        point: &Point<K>,
        confirm: impl Fn(usize) -> bool + Copy,
    ) -> Found {
        self.descend(link, point, confirm)
    }
}
