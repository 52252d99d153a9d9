//! The addresses and ports of a rule, as sorted and disjoint spans.

use picket_model::{Port, Ports, Protocol, Selector};

use super::interner::Interner;
use crate::key::{Key, Span};
use crate::tables::ports::{ANY_PORT, named, numbered};

/// The addresses in the ranges of any of `selectors`, ignoring their conditions.
pub(super) fn addresses<'a, K: Key>(selectors: impl Iterator<Item = &'a Selector>) -> Vec<Span<K>> {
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

/// The keys on the port axis that `entries` match. `names` must contain every port name in them.
pub(super) fn ports(entries: &[Ports], names: &Interner<str>) -> Vec<Span<u32>> {
    let span = |entry: &Ports| match *entry {
        Ports::Any => Some(ANY_PORT),
        Ports::Range {
            protocol,
            first,
            last,
        } => {
            let key = |number| numbered(Port::new(protocol, number));
            (first <= last).then(|| (key(first), key(last)))
        }
        Ports::Named { protocol, ref name } => {
            let name = names.number(name)?;
            let key = |otherwise| named(name, protocol.unwrap_or(Protocol(otherwise)));
            Some((key(u8::MIN), key(u8::MAX)))
        }
    };
    union(entries.iter().filter_map(span).collect())
}

fn union<K: Key>(mut spans: Vec<Span<K>>) -> Vec<Span<K>> {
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
