//! The addresses and ports of a rule, as sorted and disjoint spans.

use picket_model::{Port, Ports, Protocol};

use super::interner::Interner;
pub(super) use crate::address_spans::addresses;
use crate::address_spans::union;
use crate::key::Span;
use crate::tables::ports::{ANY_PORT, named, numbered};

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
