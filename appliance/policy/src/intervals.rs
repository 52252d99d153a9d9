//! Finds the interval that holds an address, in a time that depends little on how many there are.

use crate::key::Key;

/// Cuts the whole key space into consecutive intervals. A direct index narrows each search to the
/// few cuts nearby.
#[derive(Clone)]
pub(crate) struct Intervals<K> {
    /// Where each interval but the first starts, ascending.
    cuts: Box<[K]>,
    /// For each slice of the key space, how many cuts lie before it.
    index: Box<[u32]>,
    base: K,
    shift: u32,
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
        let mut index = vec![0; top.offset(base, shift) + 2];
        for cut in &cuts {
            index[cut.offset(base, shift) + 1] += 1;
        }
        for at in 1..index.len() {
            index[at] += index[at - 1];
        }
        Self {
            cuts: cuts.into(),
            index: index.into(),
            base,
            shift,
        }
    }

    pub fn count(&self) -> usize {
        self.cuts.len() + 1
    }

    #[inline]
    pub fn find(&self, key: K) -> usize {
        let slice = key.offset(self.base, self.shift).min(self.index.len() - 2);
        let (low, high) = (self.index[slice] as usize, self.index[slice + 1] as usize);
        if high - low <= 1 {
            // Whether a slice has a cut is unpredictable, and one beyond it is above the key anyway.
            return low + usize::from(self.cuts.get(low).is_some_and(|&cut| cut <= key));
        }
        low + self.cuts[low..high].partition_point(|&cut| cut <= key)
    }

    /// The intervals that make up a span given to [`Self::around`].
    pub fn covering(&self, (first, last): (K, K)) -> std::ops::Range<usize> {
        self.find(first)..self.find(last) + 1
    }
}
