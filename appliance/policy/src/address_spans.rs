//! The addresses that selectors match, as sorted and disjoint spans.

use picket_model::Selector;

use crate::key::{Key, Span};

/// The addresses in the ranges of any of `selectors`, ignoring their conditions.
pub(crate) fn addresses<'a, K: Key>(selectors: impl Iterator<Item = &'a Selector>) -> Vec<Span<K>> {
    let mut spans = Vec::new();
    for selector in selectors {
        let Some((first, last)) = selector.cidr.map_or(Some(K::ALL), K::span) else {
            continue;
        };
        let holes = selector.except.iter().filter_map(|e| K::span(e.cidr?));
        let mut next = Some(first);
        for (start, end) in union(holes.collect()) {
            spans.extend(
                next.filter(|&next| next < start)
                    .map(|next| (next, start - K::ONE)),
            );
            next = end.next();
        }
        spans.extend(next.filter(|&next| next <= last).map(|next| (next, last)));
    }
    union(spans)
}

pub(crate) fn union<K: Key>(mut spans: Vec<Span<K>>) -> Vec<Span<K>> {
    spans.sort_unstable();
    spans.dedup_by(|later, earlier| {
        let touches = earlier.1.next().is_none_or(|next| later.0 <= next);
        if touches {
            earlier.1 = earlier.1.max(later.1);
        }
        touches
    });
    spans
}
