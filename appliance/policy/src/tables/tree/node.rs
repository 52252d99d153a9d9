//! A tree's nodes, packed into one array of words.
//!
//! A node's links follow it directly. Most nodes have only a few, so one cache miss brings in both.

use std::ops::Range;

use prefetch_index::prefetch_index;

use super::cut::Cut;
use crate::key::Key;

/// The number of a leaf's block or, from [`Link::NODES`] up, the position of a node.
#[derive(Clone, Copy)]
pub(super) struct Link(pub u32);

impl Link {
    pub(super) const NODES: u32 = 1 << 31;
    /// The link of an empty cell. Any leaf works, since a leaf tests its rows in full.
    pub(super) const EMPTY: Self = Self(0);

    /// `None` for a leaf.
    #[inline(always)]
    pub fn node(self) -> Option<u32> {
        self.0.checked_sub(Self::NODES)
    }
}

pub(super) enum Node<K> {
    /// It has a link for each cell.
    Cut(Cut<K>),
    /// Two subtrees, both searched, for rows that no cut separates without too many copies.
    Both,
    /// Blocks that are scanned in order, for rows that overlap too much to be separated.
    Run(Range<u32>),
}

/// The low byte of a node's first word is a cut's axis, or one of these.
const BOTH: u8 = 3;
const RUN: u8 = 4;

/// A node is its first word, a cut's last cell and origin or a run's two ends, and then its links.
#[derive(Default)]
pub(super) struct Nodes<K> {
    words: Vec<u32>,
    key: std::marker::PhantomData<K>,
}

impl<K: Key> Nodes<K> {
    const HEADER: usize = 2 + size_of::<K>() / size_of::<u32>();

    /// Adds a node whose links are empty.
    pub fn add(&mut self, node: Node<K>) -> u32 {
        let at = self.words.len();
        let (first, second, third, links) = match node {
            Node::Cut(cut) => {
                let first = u32::from(cut.axis) | u32::from(cut.shift) << 8;
                (first, cut.last, cut.origin, cut.cells())
            }
            Node::Both => (BOTH.into(), 0, K::default(), 2),
            Node::Run(run) => (RUN.into(), run.start, run.end.into(), 0),
        };
        self.words.extend([first, second]);
        (self.words).extend((0..Self::HEADER as u32 - 2).map(|word| (third >> (32 * word)).low()));
        self.words.resize(at + Self::HEADER + links, Link::EMPTY.0);
        at as u32
    }

    pub fn set_link(&mut self, node: u32, number: usize, link: Link) {
        self.words[Self::place(node, number) as usize] = link.0;
    }

    pub fn shrink_to_fit(&mut self) {
        self.words.shrink_to_fit();
    }

    #[inline(always)]
    pub fn get(&self, node: u32) -> Node<K> {
        let header = &self.words[node as usize..node as usize + Self::HEADER];
        let words = header[2..].iter().zip(0..);
        let third = words.fold(K::default(), |all, (&it, word)| {
            all | K::from(it) << (32 * word)
        });
        match header[0] as u8 {
            axis @ ..BOTH => Node::Cut(Cut {
                origin: third,
                last: header[1],
                shift: (header[0] >> 8) as u8,
                axis,
            }),
            BOTH => Node::Both,
            _ => Node::Run(header[1]..third.low()),
        }
    }

    /// Where link `number` of `node` is.
    #[inline(always)]
    pub fn place(node: u32, number: usize) -> u32 {
        node + (Self::HEADER + number) as u32
    }

    #[inline(always)]
    pub fn link(&self, place: u32) -> Link {
        Link(self.words[place as usize])
    }

    /// Prefetches a node or a link.
    #[inline(always)]
    pub fn prefetch(&self, place: u32) {
        prefetch_index(&self.words, place as usize);
    }
}
