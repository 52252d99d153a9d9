//! A bit-vector classifier (Lakshman and Stiliadis, 1998) for the rules that groups handle badly:
//! those whose selectors match the same endpoints as many others, or whose ranges overlap heavily.
//!
//! Each rule is a row, in order of precedence. The subject's class, the peer's class, each address
//! and the port each give a set of rows, and the first row in all five sets is the match.

use super::bits::Bits;
use super::visitor::Query;
use super::{Hit, Sets};
use crate::key::{Key, Span};

/// One rule with one subject condition and one peer condition.
pub(crate) struct BitRow {
    pub hit: Hit,
    pub peer_needs_pod: bool,
    pub v4: Sets<u32>,
    pub v6: Sets<u128>,
}

pub(crate) struct BitTable {
    /// Unique within a snapshot.
    pub id: u32,
    hits: Box<[Hit]>,
    pod_peers: Bits,
    ports: Axis<u32>,
    /// The source and the destination.
    v4: [Axis<u32>; 2],
    v6: [Axis<u128>; 2],
}

impl BitTable {
    /// `rows` are in order of precedence, and no more than [`super::bits::MAX_ROWS`].
    pub fn new(id: u32, rows: &[BitRow]) -> Self {
        let mut pod_peers = Bits::new(rows.len());
        (0..rows.len())
            .filter(|&at| rows[at].peer_needs_pod)
            .for_each(|at| pod_peers.toggle_row(at));
        Self {
            id,
            hits: rows.iter().map(|row| row.hit).collect(),
            pod_peers,
            ports: Axis::new(rows, |row| &row.v4[2]),
            v4: [0, 1].map(|end| Axis::new(rows, |row| &row.v4[end])),
            v6: [0, 1].map(|end| Axis::new(rows, |row| &row.v6[end])),
        }
    }

    /// Whether any row tells two addresses of one family apart.
    pub(super) fn has_ranges(&self) -> bool {
        self.v4.iter().any(|axis| axis.starts.len() > 1)
            || self.v6.iter().any(|axis| axis.starts.len() > 1)
    }

    /// The first rule that matches `query` and that `takes`, among the rows of both `subject` and
    /// `peer`.
    pub(super) fn find(
        &self,
        [subject, peer]: [&Bits; 2],
        query: &Query,
        pods_only: bool,
        takes: impl Fn(Hit) -> bool,
        on_chunk: impl FnMut(),
    ) -> Hit {
        let addresses = query.addresses();
        let [from, to] = [0, 1].map(|end| match query.is_v6() {
            true => self.v6[end].rows_at(addresses[end]),
            false => self.v4[end].rows_at(addresses[end] as u32),
        });
        let sets = [
            subject,
            peer,
            from,
            to,
            self.ports.rows_at(query.port),
            &self.pod_peers,
        ];
        let sets = &sets[..5 + usize::from(pods_only)];
        let first = Bits::first_in_all(sets, |row| takes(self.hits[row]), on_chunk);
        first.map_or(Hit::NONE, |row| self.hits[row])
    }
}

/// The rows that match each interval of one axis, by the interval's first key. The first is zero.
struct Axis<K> {
    starts: Box<[K]>,
    rows: Box<[Bits]>,
}

impl<K: Key> Axis<K> {
    fn new(rows: &[BitRow], spans: impl Fn(&BitRow) -> &[Span<K>]) -> Self {
        let mut edges = Vec::new();
        for (at, row) in rows.iter().enumerate() {
            let keys = spans(row)
                .iter()
                .flat_map(|&(first, last)| [Some(first), last.next()]);
            edges.extend(keys.flatten().map(|key| (key, at)));
        }
        edges.sort_unstable();
        let (mut starts, mut sets) = (vec![K::default()], Vec::new());
        let mut current = Bits::new(rows.len());
        // The spans of one row are disjoint, so each of its edges toggles it.
        for (key, row) in edges {
            if starts.last() != Some(&key) {
                starts.push(key);
                sets.push(current.clone());
            }
            current.toggle_row(row);
        }
        sets.push(current);
        Self {
            starts: starts.into(),
            rows: sets.into(),
        }
    }

    fn rows_at(&self, key: K) -> &Bits {
        &self.rows[self.starts.partition_point(|&start| start <= key) - 1]
    }
}
