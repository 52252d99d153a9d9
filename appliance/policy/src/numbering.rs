//! Numbers the entries of a policy's files. A file keeps its numbers while other files change.

use std::sync::Arc;

use hashbrown::HashSet;
use picket_model::{Document, Part, Policy};

/// A file whose entries are numbered from `first`.
#[derive(Clone)]
pub(crate) struct Block {
    pub first: u32,
    end: u32,
    part: Arc<Part>,
}

impl Block {
    pub fn document(&self) -> &Document {
        &self.part.document
    }
}

#[derive(Clone, Default)]
pub(crate) struct Numbering {
    /// Sorted by number.
    blocks: Vec<Block>,
    /// Indices into `blocks`, in the policy's order.
    order: Vec<usize>,
}

/// The files that a numbering added and removed, compared with the previous one.
pub(crate) struct BlockChanges {
    pub removed: Vec<Block>,
    pub added: Vec<Block>,
}

impl Numbering {
    /// Numbers the `count` entries of each file of `policy`, starting at `lowest`. A new file takes
    /// no number that `self` uses, so a number never has different meanings in two successive
    /// revisions.
    pub fn next(
        &self,
        policy: &Policy,
        lowest: u32,
        count: impl Fn(&Document) -> usize,
    ) -> (Self, BlockChanges) {
        let known: hashbrown::HashMap<_, _> =
            (self.blocks.iter().map(|b| (Arc::as_ptr(&b.part), b))).collect();
        let mut gaps = self.gaps(lowest);
        let (mut ordered, mut added) = (Vec::new(), Vec::new());
        for part in policy.parts() {
            let count = count(&part.document) as u32;
            let kept = known.get(&Arc::as_ptr(part)).filter(|b| b.first >= lowest);
            if let Some(&block) = kept {
                ordered.push(block.clone());
            } else if count > 0 {
                let gap = gaps.iter_mut().find(|gap| gap.len() >= count as usize);
                let gap = gap.expect("a policy's entries fit in memory, so in the last gap");
                let (first, end, part) = (gap.start, gap.start + count, part.clone());
                gap.start = end;
                added.push(Block { first, end, part });
                ordered.extend(added.last().cloned());
            }
        }
        let kept: HashSet<u32> = ordered.iter().map(|block| block.first).collect();
        let removed = self.blocks.iter().filter(|b| !kept.contains(&b.first));
        let removed = removed.cloned().collect();

        let mut blocks = ordered.clone();
        blocks.sort_unstable_by_key(|block| block.first);
        let position = |block: &Block| blocks.partition_point(|b| b.first < block.first);
        let order = ordered.iter().map(position).collect();
        (Self { blocks, order }, BlockChanges { removed, added })
    }

    fn gaps(&self, lowest: u32) -> Vec<std::ops::Range<u32>> {
        let starts = std::iter::once(lowest).chain(self.blocks.iter().map(|b| b.end));
        let ends = self.blocks.iter().map(|b| b.first).chain([u32::MAX]);
        let gaps = starts.zip(ends).map(|(start, end)| start.max(lowest)..end);
        gaps.filter(|gap| !gap.is_empty()).collect()
    }

    /// The file that has entry `number`, and the entry's position among those counted.
    pub fn find(&self, number: u32) -> Option<(&Document, usize)> {
        let at = self.blocks.partition_point(|block| block.end <= number);
        let block = self.blocks.get(at)?;
        Some((block.document(), number.checked_sub(block.first)? as usize))
    }

    pub fn in_order(&self) -> impl Iterator<Item = &Block> {
        self.order.iter().map(|&at| &self.blocks[at])
    }

    pub fn is_same(&self, other: &Self) -> bool {
        let identity = |block: &Block| (block.first, Arc::as_ptr(&block.part));
        (self.in_order().map(identity)).eq(other.in_order().map(identity))
    }

    /// One more than the highest number.
    pub fn bound(&self) -> u32 {
        self.blocks.last().map_or(0, |block| block.end)
    }
}
