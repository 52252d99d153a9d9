//! Finds the interval that contains an address, in nearly constant time.

use crate::key::Key;

/// Cuts the whole key space into consecutive intervals. A direct index narrows each search to the
/// few cuts nearby.
#[derive(Clone)]
pub(crate) struct Intervals<K> {
    /// Where each interval but the first starts, ascending.
    cuts: Box<[K]>,
    slices: Box<[Slice<K>]>,
    base: K,
    shift: u32,
}

/// One of the equal parts of the key space. The first and last extend to its ends.
#[derive(Clone)]
struct Slice<K> {
    /// The number of cuts before this slice, and inside it.
    before: u32,
    inside: u32,
    /// The last key below its first cut.
    edge: K,
}

impl<K: Key> Intervals<K> {
    /// Cuts at both ends of each span, whose bounds are included.
    pub fn around(spans: impl IntoIterator<Item = (K, K)>) -> Self {
        let ends = |(first, last): (K, K)| [Some(first), last.next()];
        let mut cuts: Vec<K> = spans.into_iter().flat_map(ends).flatten().collect();
        cuts.retain(|&cut| cut != K::default());
        cuts.sort_unstable();
        cuts.dedup();

        let base = cuts.first().copied().unwrap_or_default();
        let top = cuts.last().copied().unwrap_or_default();
        let mut shift = 0;
        while top.offset(base, shift) > 2 * cuts.len() {
            shift += 1;
        }
        let below = |slice| cuts.partition_point(|cut| cut.offset(base, shift) < slice);
        let slice = |at| Slice {
            before: below(at) as u32,
            inside: (below(at + 1) - below(at)) as u32,
            edge: cuts.get(below(at)).map_or(K::ALL.1, |&cut| cut - K::ONE),
        };
        Self {
            slices: (0..=top.offset(base, shift)).map(slice).collect(),
            cuts: cuts.into(),
            base,
            shift,
        }
    }

    pub fn count(&self) -> usize {
        self.cuts.len() + 1
    }

    #[inline(always)]
    pub fn find(&self, key: K) -> usize {
        let slice = &self.slices[key.offset(self.base, self.shift).min(self.slices.len() - 1)];
        // Treat zero and one cut alike, to avoid an unpredictable branch. With none, `edge` comes
        // from a later slice and is never below the key.
        let inside = match slice.inside {
            0 | 1 => usize::from(key > slice.edge),
            _ => self.search(slice, key),
        };
        slice.before as usize + inside
    }

    #[inline(never)]
    fn search(&self, slice: &Slice<K>, key: K) -> usize {
        self.cuts[slice.before as usize..][..slice.inside as usize]
            .partition_point(|&cut| cut <= key)
    }

    /// The intervals that make up a span given to [`Self::around`].
    pub fn covering(&self, (first, last): (K, K)) -> std::ops::Range<usize> {
        self.find(first)..self.find(last) + 1
    }
}
