//! Counts flows by source in fixed memory, as a count-min sketch with two rows.
//!
//! A count is never too low. A source is mistaken for a busier one only if they collide in both
//! rows, and the hash key is secret, so a peer cannot choose whom it collides with.

use crate::conntrack::flow::Flow;
use crate::conntrack::hash::Hasher;
use crate::memory;
use crate::wire::Key;

const WIDTH: usize = 4096;

pub struct SourceCounts {
    hasher: Hasher,
    /// The two rows, one after the other.
    counts: Box<[u32]>,
}

impl SourceCounts {
    pub fn new(hasher: Hasher) -> Self {
        Self {
            hasher,
            counts: memory::table(2 * WIDTH, |_| 0),
        }
    }

    /// A pod or node is one source, whichever of its addresses it uses.
    #[inline]
    fn cells(&self, flow: &Flow) -> [usize; 2] {
        let mut source = Key::default();
        source.sides[0] = flow.side().0;
        match flow.tokens[0] {
            0 => {
                (source.addresses[0], source.version) =
                    (flow.key.addresses[flow.opener.index()], flow.key.version)
            }
            token => source.vlans = token,
        }
        let hash = self.hasher.hash(&source);
        [
            hash.among(WIDTH),
            WIDTH + hash.fingerprint() as usize % WIDTH,
        ]
    }

    #[inline]
    pub fn get(&self, flow: &Flow) -> usize {
        let [one, other] = self.cells(flow).map(|cell| self.counts[cell]);
        one.min(other) as usize
    }

    #[inline]
    pub fn add(&mut self, flow: &Flow, change: i32) {
        for cell in self.cells(flow) {
            self.counts[cell] = self.counts[cell].wrapping_add_signed(change);
        }
    }
}
