//! The VLANs that cross a wire without a verdict, and the counts of their frames.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam::utils::CachePadded;
use picket_netdev::VlanTag;
use picket_policy::Side;

use crate::unjudged_vlans::VlanRange;

#[derive(Default)]
struct Traffic {
    packets: AtomicU64,
    bytes: AtomicU64,
}

pub struct Unjudged {
    pub ranges: Vec<VlanRange>,
    /// For each VLAN id, the position of the first range that holds it.
    range_of: Box<[Option<u8>]>,
    /// By worker, then by range, then by side. Each has one writer.
    counts: Vec<Vec<CachePadded<[Traffic; 2]>>>,
}

impl Unjudged {
    /// `None` if every VLAN is judged.
    pub fn new(ranges: &[VlanRange], workers: usize) -> Option<Self> {
        let range_of = |id| Some(ranges.iter().position(|range| range.contains(id))? as u8);
        let counts = |_| ranges.iter().map(|_| CachePadded::default()).collect();
        (!ranges.is_empty()).then(|| Self {
            ranges: ranges.into(),
            range_of: (0..=VlanTag::ID_MASK).map(range_of).collect(),
            counts: (0..workers).map(counts).collect(),
        })
    }

    /// Whether a frame passes unjudged, in which case it is counted. `header` is its start.
    #[inline]
    pub fn passes(&self, header: &[u8], wire_len: usize, from: Side, worker: usize) -> bool {
        let Some(range) = self.range_for(header) else {
            return false;
        };
        let Traffic { packets, bytes } = &self.counts[worker][range][usize::from(from.0)];
        packets.store(packets.load(Relaxed) + 1, Relaxed);
        bytes.store(bytes.load(Relaxed) + wire_len as u64, Relaxed);
        true
    }

    #[inline]
    fn range_for(&self, header: &[u8]) -> Option<usize> {
        const OLD_QINQ: u16 = 0x9100;
        let (tag, inner) = VlanTag::of(header)?;
        // A switch removes the tag of a trunk's native VLAN. A second tag would then carry the frame
        // into a VLAN that is judged. Only an 802.1ad tag is meant to hold others.
        let hides_a_tag = tag.protocol == VlanTag::DOT1Q
            && matches!(inner, VlanTag::DOT1Q | VlanTag::DOT1AD | OLD_QINQ);
        let range = self.range_of[usize::from(tag.id)].filter(|_| !hides_a_tag);
        range.map(usize::from)
    }

    /// The packets and bytes of one of [`Unjudged::ranges`] that came from a side.
    pub fn traffic(&self, range: usize, from: Side) -> [u64; 2] {
        let each = (self.counts.iter()).map(|worker| &worker[range][usize::from(from.0)]);
        each.fold([0, 0], |[packets, bytes], one| {
            [
                packets + one.packets.load(Relaxed),
                bytes + one.bytes.load(Relaxed),
            ]
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(words: &[u16]) -> Vec<u8> {
        let words = words.iter().flat_map(|word| word.to_be_bytes());
        [0; 12].into_iter().chain(words).collect()
    }

    #[test]
    fn only_the_outermost_tag_counts_and_none_may_hide_behind_it() {
        let ranges = ["10", "20-29"].map(|text| text.parse().unwrap());
        let unjudged = Unjudged::new(&ranges, 2).unwrap();
        for (words, range) in [
            (&[0x8100, 10, 0x0800][..], Some(0)),
            (&[0x8100, 0xf000 | 29, 0x8906], Some(1)),
            (&[0x88a8, 20, 0x8100, 5, 0x0800], Some(1)),
            (&[0x8100, 30, 0x0800], None),
            (&[0x8100, 0, 0x8100, 10, 0x0800], None),
            (&[0x8100, 10, 0x8100, 5, 0x0800], None),
            (&[0x88a8, 5, 0x8100, 10, 0x0800], None),
            (&[0x0800, 10, 0x0800], None),
            (&[0x8100, 10], None),
        ] {
            assert_eq!(unjudged.range_for(&frame(words)), range, "{words:x?}");
        }
        for worker in 0..2 {
            assert!(unjudged.passes(&frame(&[0x8100, 25, 0x0800]), 100, Side(1), worker));
        }
        assert_eq!(unjudged.traffic(1, Side(1)), [2, 200]);
        assert_eq!(unjudged.traffic(1, Side(0)), [0, 0]);
    }
}
