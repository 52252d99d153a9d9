//! Makes many searches in lockstep. Each step prefetches the memory of the next step, and reads it
//! only after every other search has advanced.

use std::hint::select_unpredictable;

use arrayvec::ArrayVec;

use super::node::{Link, Node, Nodes};
use super::row::{Found, Point, least};
use super::search::Tree;
use crate::key::Key;
use crate::tables::Hit;

/// The most searches that are made together.
pub(in crate::tables) const PROBES: usize = 64;

/// The most branches in progress. A search that would exceed this is completed on its own.
const BRANCHES: usize = 256;

/// Searches one tree for up to [`PROBES`] points. It is not generic, because a caller could then be
/// given the copy that a less optimized crate has compiled.
#[inline(never)]
pub(in crate::tables) fn find_all(tree: &Tree<u32>, points: &[Point<u32>]) -> [Hit; PROBES] {
    descend(points.len(), |at| (tree, &points[at])).map(Found::hit)
}

struct Probe<'a, K> {
    tree: &'a Tree<K>,
    point: Point<K>,
    tag: u32,
}

/// Searches that wait to be made, each in a tree of its own.
pub(in crate::tables) struct Probes<'a, K>(ArrayVec<Probe<'a, K>, PROBES>);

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
        let tag = tag as u32;
        self.0.push(Probe { tree, point, tag });
    }

    /// Completes every search, and makes room for new ones.
    pub fn finish(&mut self, mut report: impl FnMut(usize, Hit)) {
        let probes = self.0.as_slice();
        if !probes.is_empty() {
            let best = descend(probes.len(), |at| (probes[at].tree, &probes[at].point));
            for (probe, found) in probes.iter().zip(&best) {
                report(probe.tag as usize, found.hit());
            }
            self.0.clear();
        }
    }
}

/// A queue of searches, each with a link or the place of a link.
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

/// The first match of each of `count` searches. `probe` gives the tree and the point of one.
#[inline(never)]
fn descend<'a, K: Key + 'a>(
    count: usize,
    probe: impl Fn(usize) -> (&'a Tree<K>, &'a Point<K>),
) -> [Found; PROBES] {
    let [mut nodes, mut cells, mut leaves] = [Queue::EMPTY; 3];
    let (mut best, mut spare) = ([Found::NOTHING; PROBES], BRANCHES - 1 - count);
    for at in 0..count {
        let search @ (tree, _) = probe(at);
        match tree.root.node() {
            None => leaves.push_if(true, at, tree.root.0),
            Some(node) => enter(search, (at, node), &mut cells, &mut spare, &mut best),
        }
    }
    while cells.length > 0 {
        for (at, place) in cells.drain() {
            let (tree, _) = probe(at);
            let Link(link) = tree.nodes.link(place);
            let (is_leaf, node) = (link < Link::NODES, link.saturating_sub(Link::NODES));
            tree.nodes.prefetch(node);
            tree.prefetch_block(select_unpredictable(is_leaf, link, 0));
            leaves.push_if(is_leaf, at, link);
            nodes.push_if(!is_leaf, at, node);
        }
        for (at, node) in nodes.drain() {
            enter(probe(at), (at, node), &mut cells, &mut spare, &mut best);
        }
    }
    for (at, leaf) in leaves.drain() {
        let (tree, point) = probe(at);
        let best = &mut best[at % PROBES];
        *best = least(*best, tree.block(leaf).find(point, |_| true));
    }
    best
}

/// Queues the links that search `at` follows from `node`. `spare` is the number of branches that are
/// still available.
#[inline(always)]
fn enter<K: Key>(
    (tree, point): (&Tree<K>, &Point<K>),
    (at, node): (usize, u32),
    cells: &mut Queue,
    spare: &mut usize,
    best: &mut [Found; PROBES],
) {
    let mut ask = |number| {
        let place = Nodes::<K>::place(node, number);
        tree.nodes.prefetch(place);
        cells.push_if(true, at, place);
    };
    match tree.nodes.get(node) {
        Node::Cut(cut) => ask(cut.cell(point[cut.axis()])),
        Node::Both if *spare > 0 => {
            *spare -= 1;
            ask(0);
            ask(1);
        }
        _ => best[at] = best[at].min(tree.branch(Link(Link::NODES + node), point, |_| true)),
    }
}
