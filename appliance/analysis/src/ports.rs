//! Exact sets of protocols and ports.
//!
//! Every port of every protocol is mapped to a consecutive `u32` key. A protocol without ports takes
//! one key, and ICMP takes one for each type.

use std::fmt;
use std::sync::LazyLock;

use hashbrown::HashMap;
use indexmap::IndexSet;
use picket_model::{Port, Ports, Protocol};
use serde::Serialize;

use crate::step_function::StepFunction;

/// The first key of each protocol, and then the number of keys.
static FIRST_KEYS: LazyLock<[u32; 257]> = LazyLock::new(|| {
    let mut keys = [0; 257];
    for protocol in 0..=u8::MAX {
        let at = usize::from(protocol);
        keys[at + 1] = keys[at] + u32::from(Protocol(protocol).last_number()) + 1;
    }
    keys
});

fn key(port: Port) -> u32 {
    FIRST_KEYS[usize::from(port.protocol.0)] + u32::from(port.number)
}

/// The port that has `key`, if one does.
pub(crate) fn port_of(key: u32) -> Option<Port> {
    let protocol = FIRST_KEYS.partition_point(|&first| first <= key) - 1;
    let number = (key - FIRST_KEYS[protocol]).try_into().ok()?;
    Some(Port::new(Protocol(protocol.try_into().ok()?), number))
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PortSet(pub(crate) StepFunction<bool>);

impl PortSet {
    pub fn all() -> Self {
        Self(StepFunction::constant(true))
    }

    pub fn none() -> Self {
        Self(StepFunction::constant(false))
    }

    /// The numbered ports among `entries`. Named ports are skipped, because only a destination can
    /// resolve a name.
    pub fn of<'a>(entries: impl IntoIterator<Item = &'a Ports>) -> Self {
        let spans = entries.into_iter().filter_map(|entry| match *entry {
            Ports::Any => Some((0, FIRST_KEYS[256])),
            Ports::Range {
                protocol,
                first,
                last,
            } => {
                let key = |number| key(Port::new(protocol, number));
                Some((key(first), key(last) + 1))
            }
            Ports::Named { .. } => None,
        });
        let mut spans: Vec<(u32, u32)> = spans.collect();
        spans.sort_unstable();
        let mut reached = 0;
        let edges = spans.into_iter().flat_map(|(start, end)| {
            let start = start.max(reached);
            reached = reached.max(end);
            [(start, true), (reached, false)]
        });
        let edges = edges.filter(|&(start, _)| start < FIRST_KEYS[256]);
        Self(StepFunction::from_starts(
            [(0, false)].into_iter().chain(edges),
        ))
    }

    pub fn contains(&self, port: Port) -> bool {
        self.0.at(key(port))
    }

    pub fn is_empty(&self) -> bool {
        self.0.starts() == [(0, false)]
    }

    pub(crate) fn and(&self, other: &Self) -> Self {
        Self(self.0.zip(&other.0, |a, b| a && b))
    }

    pub(crate) fn or(&self, other: &Self) -> Self {
        Self(self.0.zip(&other.0, |a, b| a || b))
    }

    pub(crate) fn minus(&self, other: &Self) -> Self {
        Self(self.0.zip(&other.0, |a, b| a && !b))
    }

    /// The ranges that are in the set if `inside`, or else those that are not.
    fn ranges(&self, inside: bool) -> Vec<Ports> {
        let starts = self.0.starts();
        let mut ranges = Vec::new();
        for (at, &(mut start, _)) in starts.iter().enumerate().filter(|(_, s)| s.1 == inside) {
            let end = starts.get(at + 1).map_or(FIRST_KEYS[256], |next| next.0);
            while start < end {
                let protocol = FIRST_KEYS.partition_point(|&first| first <= start) - 1;
                let (base, stop) = (FIRST_KEYS[protocol], end.min(FIRST_KEYS[protocol + 1]));
                ranges.push(Ports::Range {
                    protocol: Protocol(protocol as u8),
                    first: (start - base) as u16,
                    last: (stop - 1 - base) as u16,
                });
                start = stop;
            }
        }
        ranges
    }

    fn notation(&self) -> Notation {
        let (inside, outside) = (self.ranges(true), self.ranges(false));
        // Use whichever list is shorter: the ports, or `any` with exceptions.
        let (ports, except) = match outside.len() < inside.len() {
            true => (vec![Ports::Any], outside),
            false => (inside, Vec::new()),
        };
        Notation { ports, except }
    }
}

impl FromIterator<Port> for PortSet {
    fn from_iter<I: IntoIterator<Item = Port>>(ports: I) -> Self {
        Self::of(&ports.into_iter().map(Ports::from).collect::<Vec<_>>())
    }
}

#[derive(Serialize)]
struct Notation {
    ports: Vec<Ports>,
    except: Vec<Ports>,
}

impl Serialize for PortSet {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.notation().serialize(to)
    }
}

impl fmt::Display for PortSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Notation { ports, except } = self.notation();
        f.write_str(&crate::names::list(&ports))?;
        if !except.is_empty() {
            write!(f, " except {}", crate::names::list(&except))?;
        }
        Ok(())
    }
}

/// A set in a [`PortSets`]. Equal sets have equal ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SetId(u32);

impl SetId {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(1);
}

/// Interns port sets. Millions of paths share a few sets, so sets are compared and combined by id.
pub(crate) struct PortSets {
    sets: IndexSet<PortSet, hashbrown::DefaultHashBuilder>,
    /// Caches the intersection and the union of each pair.
    combined: HashMap<[SetId; 2], [SetId; 2]>,
}

impl PortSets {
    const MAX_CACHED: usize = 1 << 20;

    pub fn new() -> Self {
        Self {
            sets: [PortSet::none(), PortSet::all()].into_iter().collect(),
            combined: HashMap::new(),
        }
    }

    pub fn id(&mut self, set: PortSet) -> SetId {
        SetId(self.sets.insert_full(set).0 as u32)
    }

    pub fn get(&self, id: SetId) -> &PortSet {
        &self.sets[id.0 as usize]
    }

    #[inline]
    pub fn and(&mut self, one: SetId, other: SetId) -> SetId {
        self.combine(one, other)[0]
    }

    #[inline]
    pub fn or(&mut self, one: SetId, other: SetId) -> SetId {
        self.combine(one, other)[1]
    }

    #[inline]
    fn combine(&mut self, one: SetId, other: SetId) -> [SetId; 2] {
        match (one, other) {
            (SetId::NONE, _) | (_, SetId::ALL) => [one, other],
            (_, SetId::NONE) | (SetId::ALL, _) => [other, one],
            _ => self.compute([one, other]),
        }
    }

    fn compute(&mut self, pair: [SetId; 2]) -> [SetId; 2] {
        if let Some(known) = self.combined.get(&pair) {
            return *known;
        }
        if self.combined.len() == Self::MAX_CACHED {
            self.combined.clear();
        }
        let [one, other] = pair.map(|id| self.get(id));
        let combined = [one.and(other), one.or(other)].map(|set| self.id(set));
        self.combined.insert(pair, combined);
        combined
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(entries: &[&str]) -> PortSet {
        let entries: Vec<Ports> = entries.iter().map(|e| e.parse().unwrap()).collect();
        PortSet::of(&entries)
    }

    #[test]
    fn ranges_that_touch_or_overlap_are_joined() {
        let joined = set(&[
            "udp/53",
            "tcp/80-90",
            "tcp/82-85",
            "tcp/91",
            "ip-255",
            "ip-0",
        ]);
        assert_eq!(joined.to_string(), "ip-0, tcp/80-91, udp/53, ip-255");
        assert_eq!(set(&["any", "tcp/1"]), PortSet::all());
    }

    #[test]
    fn a_set_of_nearly_everything_is_written_with_its_exceptions() {
        let most = PortSet::all().minus(&set(&["tcp/22", "icmp"]));
        assert_eq!(most.to_string(), "any except icmp, tcp/22");
        assert_eq!(PortSet::all().to_string(), "any");
    }
}
