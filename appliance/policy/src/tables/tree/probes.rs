//! Searches many trees in lockstep. Each step prefetches the memory of the next step, and reads it
//! only after every other search has advanced.

use std::hint::select_unpredictable;

use arrayvec::ArrayVec;
use prefetch_index::prefetch_index;

use super::row::{Found, Point, least};
use super::search::{Link, Node, Tree};
use crate::key::Key;
use crate::tables::Hit;

const PROBES: usize = 64;

/// The most branches in progress. A search that would exceed this is completed on its own.
const BRANCHES: usize = 256;

struct Probe<'a, K> {
    tree: &'a Tree<K>,
    point: Point<K>,
    tag: u32,
    best: Found,
}

pub(in crate::tables) struct Probes<'a, K>(ArrayVec<Probe<'a, K>, PROBES>);

/// A queue of probes, each with a link or the index of a link.
struct Queue {
    probes: [u8; BRANCHES],
    links: [u32; BRANCHES],
    length: usize,
}

impl Queue {
    const EMPTY: Self = Self {
        probes: [0; BRANCHES],
        links: [0; BRANCHES],
        length: 0,
    };

    /// Always writes, to avoid an unpredictable branch on whether the link is a leaf.
    #[inline(always)]
    fn push_if(&mut self, wanted: bool, probe: usize, link: u32) {
        let at = self.length % BRANCHES;
        (self.probes[at], self.links[at]) = (probe as u8, link);
        self.length += usize::from(wanted);
    }

    #[inline(always)]
    fn drain(&mut self) -> impl Iterator<Item = (usize, u32)> {
        let items = self.links[..std::mem::take(&mut self.length)].iter();
        (self.probes.iter().zip(items)).map(|(at, link)| (usize::from(*at), *link))
    }
}

impl<'a, K: Key> Probes<'a, K> {
    #[inline(always)]
    pub fn new() -> Self {
        Self(ArrayVec::new())
    }

    pub fn is_full(&self) -> bool {
        self.0.is_full()
    }

    /// Adds a search, whose result will be reported under `tag`. There must be room.
    #[inline(always)]
    pub fn start(&mut self, tree: &'a Tree<K>, point: Point<K>, tag: usize) {
        self.0.push(Probe {
            tree,
            point,
            tag: tag as u32,
            best: Found::NOTHING,
        });
    }

    /// Completes every search, and makes room for new ones.
    pub fn finish(&mut self, mut report: impl FnMut(usize, Hit)) {
        if !self.0.is_empty() {
            descend(&mut self.0);
            (self.0.iter()).for_each(|probe| report(probe.tag as usize, probe.best.hit()));
            self.0.clear();
        }
    }
}

#[inline(never)]
fn descend<K: Key>(probes: &mut [Probe<K>]) {
    let [mut nodes, mut cells, mut leaves] = [Queue::EMPTY; 3];
    let mut spare = BRANCHES - 1 - probes.len();
    for (at, probe) in probes.iter_mut().enumerate() {
        match probe.tree.root.0 {
            leaf @ ..Link::NODES => leaves.push_if(true, at, leaf),
            node => probe.enter(at, node, &mut cells, &mut spare),
        }
    }
    while cells.length > 0 {
        for (at, cell) in cells.drain() {
            let tree = probes[at].tree;
            let Link(link) = tree.children[cell as usize];
            let is_leaf = link < Link::NODES;
            prefetch_index(&tree.nodes, link.saturating_sub(Link::NODES) as usize);
            tree.block(select_unpredictable(is_leaf, link, 0))
                .prefetch();
            leaves.push_if(is_leaf, at, link);
            nodes.push_if(!is_leaf, at, link);
        }
        for (at, node) in nodes.drain() {
            probes[at].enter(at, node, &mut cells, &mut spare);
        }
    }
    for (at, leaf) in leaves.drain() {
        let probe = &mut probes[at];
        let found = probe.tree.block(leaf).find(&probe.point, |_| true);
        probe.best = least(probe.best, found);
    }
}

impl<K: Key> Probe<'_, K> {
    /// Queues the cells that `node` leads to. `spare` is the number of branches still available.
    #[inline(always)]
    fn enter(&mut self, at: usize, node: u32, cells: &mut Queue, spare: &mut usize) {
        let tree = self.tree;
        let mut ask = |cell: u32| {
            prefetch_index(&tree.children, cell as usize);
            cells.push_if(true, at, cell);
        };
        match &tree.nodes[(node - Link::NODES) as usize] {
            Node::Cut { cut, children } => ask(children + cut.cell(self.point[cut.axis()]) as u32),
            Node::Both { children } if *spare > 0 => {
                *spare -= 1;
                ask(*children);
                ask(children + 1);
            }
            _ => self.best = (self.best).min(tree.branch(Link(node), &self.point, |_| true)),
        }
    }
}
