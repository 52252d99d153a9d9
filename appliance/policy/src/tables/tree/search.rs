//! The nodes of a tree, and the search for a single point.

use std::ops::Range;

use super::cut::Cut;
use super::leaf::Block;
use super::row::{Found, Point, least};
use crate::key::Key;
use crate::tables::Hit;

/// The number of a leaf's block or, from [`Link::NODES`] up, the number of a node.
#[derive(Clone, Copy)]
pub(super) struct Link(pub u32);

impl Link {
    pub(super) const NODES: u32 = 1 << 31;
    /// The link of an empty cell. Any leaf works, since a leaf tests its rows in full.
    pub(super) const EMPTY: Self = Self(0);
}

pub(super) enum Node<K> {
    /// Its cells' links start at `children`.
    Cut { cut: Cut<K>, children: u32 },
    /// Two subtrees, both searched, for rows that no cut separates without too many copies.
    Both { children: u32 },
    /// Blocks that are scanned in order, for rows that overlap too much to be separated.
    Run(Range<u32>),
}

pub(in crate::tables) struct Tree<K> {
    pub(super) root: Link,
    pub(super) nodes: Box<[Node<K>]>,
    pub(super) children: Box<[Link]>,
    pub(super) blocks: Box<[Block<K>]>,
}

impl<K: Key> Tree<K> {
    /// The number of blocks in the longest [`Node::Run`].
    pub fn longest_run(&self) -> usize {
        let length = |node: &Node<K>| match node {
            Node::Run(run) => run.len(),
            Node::Cut { .. } | Node::Both { .. } => 0,
        };
        self.nodes.iter().map(length).max().unwrap_or(0)
    }

    /// The first rule that has a box containing `point`, and whose position `confirm` accepts.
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
    pub(super) fn block(&self, number: u32) -> &Block<K> {
        &self.blocks[number as usize]
    }

    #[inline(never)]
    pub(super) fn branch(
        &self,
        link: Link,
        point: &Point<K>,
        confirm: impl Fn(usize) -> bool + Copy,
    ) -> Found {
        self.descend(link, point, confirm)
    }
}
