//! The search for a single point.

use super::leaf::Block;
use super::node::{Link, Node, Nodes};
use super::row::{Found, Point, least};
use crate::key::Key;
use crate::tables::Hit;

pub(in crate::tables) struct Tree<K> {
    pub(super) root: Link,
    pub(super) nodes: Nodes<K>,
    pub(super) blocks: Box<[Block<K>]>,
    pub(super) longest_run: usize,
}

impl<K: Key> Tree<K> {
    /// The number of blocks in the longest [`Node::Run`].
    pub fn longest_run(&self) -> usize {
        self.longest_run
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
        while let Some(node) = link.node() {
            let child = |number| self.nodes.link(Nodes::<K>::place(node, number));
            link = match self.nodes.get(node) {
                Node::Cut(cut) => child(cut.cell(point[cut.axis()])),
                Node::Both => {
                    best = best.min(self.branch(child(0), point, confirm));
                    child(1)
                }
                Node::Run(run) => {
                    let mut found = run.map(|at| self.block(at).find(point, confirm));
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

    #[inline(always)]
    pub(super) fn prefetch_block(&self, number: u32) {
        Block::prefetch(&self.blocks, number as usize);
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
