//! The blocks, by the addresses that they have in one revision. Lookups do not allocate.

use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;
use picket_model::{Cidr, Port};

use super::block::Block;
use crate::ClusterId;
use crate::target::Target;

#[derive(Default)]
pub struct BlockIndex {
    pub(super) list: Arc<[Block]>,
    pub(super) ranges: Arc<Ranges>,
    pub(super) named: NamedTargets,
    /// The last generation in which the blocks may have come to match more.
    pub(crate) changed_in: u32,
}

impl BlockIndex {
    pub fn list(&self) -> &[Block] {
        &self.list
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }
}

/// What the blocks of names match. Each `usize` is a position in the list of blocks.
#[derive(Default, PartialEq)]
pub(super) struct NamedTargets {
    pub clusters: HashMap<ClusterId, Vec<usize>>,
    /// By real address.
    pub addresses: HashMap<IpAddr, Vec<BlockedAddress>>,
    /// By a Service's position and its port.
    pub services: HashMap<(u32, Port), BlockedPort>,
}

#[derive(PartialEq)]
pub(super) struct BlockedAddress {
    pub block: usize,
    pub cluster: ClusterId,
    /// For a backend of a blocked Service, the sorted target ports on which it is blocked.
    pub target_ports: Option<Arc<[Port]>>,
}

/// The blocked backends of a Service's port: the earliest of those that it has, and the last to
/// have left. Each comes with the generations in which it was a backend.
#[derive(Clone, Default, PartialEq)]
pub(super) struct BlockedPort {
    pub current: Option<(Range<u32>, usize)>,
    pub former: Option<(Range<u32>, usize)>,
}

impl BlockedPort {
    pub fn add(&mut self, generations: Range<u32>, block: usize) {
        if generations.end == u32::MAX {
            if (self.current.as_ref()).is_none_or(|(it, _)| generations.start < it.start) {
                self.current = Some((generations, block));
            }
        } else if !generations.is_empty()
            && (self.former.as_ref()).is_none_or(|(it, _)| generations.end > it.end)
        {
            self.former = Some((generations, block));
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = (Range<u32>, usize)> {
        self.current.iter().chain(&self.former).cloned()
    }
}

struct RangeEntry {
    range: Cidr,
    block: usize,
    /// The nearest earlier entry that covers this one.
    parent: Option<usize>,
}

/// The blocks of addresses, sorted so that a range comes before those inside it.
#[derive(Default)]
pub(super) struct Ranges(Vec<RangeEntry>);

impl Ranges {
    pub fn new(blocks: &[Block]) -> Self {
        let ranges = (blocks.iter().enumerate()).filter_map(|(at, block)| match block.end {
            Target::Range(_, range) => Some((range, at)),
            Target::Path(_) => None,
        });
        let mut ranges = Vec::from_iter(ranges);
        ranges.sort_by_key(|(range, _)| (range.first(), range.prefix_len()));
        let mut sorted = Self::default();
        for (range, block) in ranges {
            let last = sorted.0.len().checked_sub(1);
            let parent = (sorted.outwards(last)).find(|at| sorted.0[*at].range.covers(range));
            sorted.0.push(RangeEntry {
                range,
                block,
                parent,
            });
        }
        sorted
    }

    fn outwards(&self, from: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(from, |at| self.0[*at].parent)
    }

    /// The blocks whose range has `address`, narrowest first.
    pub fn covering(&self, address: IpAddr) -> impl Iterator<Item = usize> {
        let after = self.0.partition_point(|it| it.range.first() <= address);
        let entries = self.outwards(after.checked_sub(1)).map(|at| &self.0[at]);
        (entries.filter(move |it| it.range.contains(address))).map(|it| it.block)
    }
}
