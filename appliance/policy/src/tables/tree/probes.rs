//! Descends many trees in step. Each step asks for the memory of the next, and uses it only after
//! every other descent has had its turn.

use std::hint::select_unpredictable;

use arrayvec::ArrayVec;
use prefetch_index::prefetch_index;

use super::{Found, Link, Node, Point, Tree, WINDOW, least};
use crate::key::Key;
use crate::tables::Hit;

const PROBES: usize = 64;

/// Branches in flight. A descent that would fork beyond them finishes by itself.
const BRANCHES: usize = 256;

struct Probe<'a, K> {
    tree: &'a Tree<K>,
    point: Point<K>,
    tag: u32,
    best: Found,
}

pub(in crate::tables) struct Probes<'a, K>(ArrayVec<Probe<'a, K>, PROBES>);

/// Probes, each with a link or the position of one.
struct Queue {
    items: [(u32, u32); BRANCHES],
    length: usize,
}

impl Queue {
    const EMPTY: Self = Self {
        items: [(0, 0); BRANCHES],
        length: 0,
    };

    /// Writes either way, since whether a link is a leaf cannot be predicted.
    #[inline(always)]
    fn push_if(&mut self, wanted: bool, item: (u32, u32)) {
        self.items[self.length % BRANCHES] = item;
        self.length += usize::from(wanted);
    }

    #[inline(always)]
    fn drain(&mut self) -> &[(u32, u32)] {
        &self.items[..std::mem::take(&mut self.length)]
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
    for (probe, at) in probes.iter().zip(0..) {
        follow(probe.tree, probe.tree.root, at, &mut nodes, &mut leaves);
    }
    let mut branches = probes.len();
    while nodes.length > 0 {
        for &(at, link) in nodes.drain() {
            let probe = &mut probes[at as usize];
            let tree = probe.tree;
            let mut ask = |cell: u32| {
                prefetch_index(&tree.children, cell as usize);
                cells.push_if(true, (at, cell));
            };
            match &tree.nodes[(link - Link::NODES) as usize] {
                Node::Cut { cut, children } => {
                    ask(children + cut.cell(probe.point[cut.axis()]) as u32)
                }
                Node::Both { children } if branches + 1 < BRANCHES => {
                    branches += 1;
                    ask(*children);
                    ask(children + 1);
                }
                _ => {
                    probe.best = probe
                        .best
                        .min(tree.branch(Link(link), &probe.point, |_| true))
                }
            }
        }
        for &(at, cell) in cells.drain() {
            let tree = probes[at as usize].tree;
            follow(
                tree,
                tree.children[cell as usize],
                at,
                &mut nodes,
                &mut leaves,
            );
        }
    }
    for &(at, leaf) in leaves.drain() {
        let probe = &mut probes[at as usize];
        let found = probe.tree.scan(Link(leaf), |row| row.holds(&probe.point));
        probe.best = least(probe.best, found);
    }
}

#[inline(always)]
fn follow<K: Key>(tree: &Tree<K>, link: Link, probe: u32, nodes: &mut Queue, leaves: &mut Queue) {
    let is_leaf = link.0 < Link::NODES;
    let row = select_unpredictable(is_leaf, link.0, 0) as usize;
    prefetch_index(&tree.nodes, link.0.saturating_sub(Link::NODES) as usize);
    prefetch_index(&tree.rows, row);
    prefetch_index(&tree.rows, row + WINDOW / 2);
    prefetch_index(&tree.rows, row + WINDOW - 1);
    leaves.push_if(is_leaf, (probe, link.0));
    nodes.push_if(!is_leaf, (probe, link.0));
}
