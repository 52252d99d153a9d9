//! Splits the address space into spans. No range in the policies starts or ends inside a span.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use picket_model::{Cidr, Policy, Remap, Selector};
use picket_policy::{AddressKind, ClusterId, Location, Side, Snapshot};

/// Consecutive real addresses of one family, both bounds included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    pub first: IpAddr,
    pub last: IpAddr,
}

impl Span {
    /// Sorts spans, and merges those that are adjacent or overlap.
    pub(crate) fn normalize(spans: &mut Vec<Self>) {
        spans.sort_unstable();
        spans.dedup_by(|next, kept| {
            let touches = next.first <= kept.last || offset(kept.last, 1) == Some(next.first);
            if touches {
                kept.last = kept.last.max(next.last);
            }
            touches
        });
    }

    fn addresses(self) -> impl Iterator<Item = IpAddr> {
        let next = move |&address: &IpAddr| offset(address, 1).filter(|next| *next <= self.last);
        std::iter::successors(Some(self.first), next)
    }
}

/// An address, a prefix, or else `first-last`.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut prefixes = match (self.first, self.last) {
            (first, last) if first == last => return first.fmt(f),
            (IpAddr::V4(first), IpAddr::V4(last)) => {
                ipnet::IpSubnets::V4(ipnet::Ipv4Subnets::new(first, last, 0))
            }
            (IpAddr::V6(first), IpAddr::V6(last)) => {
                ipnet::IpSubnets::V6(ipnet::Ipv6Subnets::new(first, last, 0))
            }
            _ => unreachable!("a span is of one family"),
        };
        match prefixes
            .next()
            .filter(|prefix| prefix.broadcast() == self.last)
        {
            Some(prefix) => prefix.fmt(f),
            None => write!(f, "{}-{}", self.first, self.last),
        }
    }
}

impl serde::Serialize for Span {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

fn offset(address: IpAddr, by: i8) -> Option<IpAddr> {
    Some(match address {
        IpAddr::V4(a) => Ipv4Addr::from_bits(a.to_bits().checked_add_signed(by.into())?).into(),
        IpAddr::V6(a) => Ipv6Addr::from_bits(a.to_bits().checked_add_signed(by.into())?).into(),
    })
}

/// The first address of each span, in ascending order. A span never includes both families.
pub(crate) struct Spans(Vec<IpAddr>);

impl Spans {
    pub fn of(policies: &[&Policy]) -> Self {
        let remaps: Vec<&Remap> = policies.iter().flat_map(|p| p.remaps()).collect();
        let mut ranges: Vec<Cidr> = remaps.iter().flat_map(|r| [r.real, r.seen]).collect();
        for policy in policies {
            let clusters = policy.clusters().iter();
            ranges.extend(
                clusters
                    .flat_map(|c| [&c.pod_cidrs, &c.service_cidrs, &c.networks])
                    .flatten(),
            );
            super::selectors::each_selector(policy, &mut |s: &Selector| ranges.extend(s.cidr));
        }
        let edges = |range: &Cidr| [Some(range.first()), offset(range.last(), 1)];
        let mut starts: Vec<IpAddr> = ranges.iter().flat_map(edges).flatten().collect();
        starts.sort_unstable();
        starts.dedup();
        // A range that is written in remapped addresses also splits the real addresses behind it.
        let written = starts.clone();
        for remap in remaps {
            let inside = between(&written, remap.seen, |&start| start).iter();
            starts.extend(inside.filter_map(|&start| remap.real.with_host_bits(start)));
        }
        starts.extend([IpAddr::from([0u8; 4]), IpAddr::from([0u8; 16])]);
        starts.sort_unstable();
        starts.dedup();
        Self(starts)
    }

    pub fn index_of(&self, real: IpAddr) -> usize {
        self.0.partition_point(|&start| start <= real) - 1
    }

    pub fn iter(&self) -> impl Iterator<Item = Span> {
        self.0.iter().enumerate().map(|(at, &first)| {
            let before_next = self.0.get(at + 1).and_then(|&next| offset(next, -1));
            let highest = match first {
                IpAddr::V4(_) => IpAddr::from([u8::MAX; 4]),
                IpAddr::V6(_) => IpAddr::from([u8::MAX; 16]),
            };
            let last = before_next.unwrap_or(highest);
            Span { first, last }
        })
    }
}

/// The part of `sorted` whose addresses lie in `range`.
pub(super) fn between<T>(sorted: &[T], range: Cidr, address: impl Fn(&T) -> IpAddr) -> &[T] {
    let start = sorted.partition_point(|item| address(item) < range.first());
    let end = sorted.partition_point(|item| address(item) <= range.last());
    &sorted[start..end]
}

/// The addresses of a span that no endpoint or Service has.
#[derive(Clone, Copy)]
pub(crate) enum BareAddresses {
    At(Location),
    /// They cannot appear on this side in this form, real or remapped.
    Absent,
    /// Endpoints and Services have every address of the span.
    Taken,
}

impl BareAddresses {
    /// Locates the span on the side of `cluster`: first by its real addresses, then by remapped
    /// ones. `snapshot` must give each cluster its own side.
    pub fn of(snapshot: &Snapshot, span: Span, cluster: ClusterId) -> [Self; 2] {
        let name = snapshot.cluster_name(cluster);
        let remaps = snapshot.policy().remaps();
        let remaps = remaps.filter(|r| r.cluster == name && r.real.contains(span.first));
        let mut remapped = remaps.map(|remap| Self::on_wire(snapshot, span, cluster, Some(remap)));
        let remapped = remapped.find(|bare| !matches!(bare, Self::Absent));
        let direct = Self::on_wire(snapshot, span, cluster, None);
        [direct, remapped.unwrap_or(Self::Absent)]
    }

    fn on_wire(snapshot: &Snapshot, span: Span, cluster: ClusterId, via: Option<&Remap>) -> Self {
        for real in span.addresses() {
            let seen = via.and_then(|remap| remap.seen.with_host_bits(real));
            let location = snapshot.locate(seen.unwrap_or(real), Side(cluster.0));
            if let AddressKind::Network | AddressKind::Outside | AddressKind::UnknownPod =
                location.kind()
            {
                let is_expected = !location.is_elsewhere() && location.address() == real;
                return if is_expected {
                    Self::At(location)
                } else {
                    Self::Absent
                };
            }
        }
        Self::Taken
    }
}
