//! A set of addresses, searched in logarithmic time.

use std::net::IpAddr;

use ipnet::IpNet;
use picket_model::Cidr;

/// Sorted ranges, none inside another.
#[derive(Default)]
pub struct Ranges(Vec<Cidr>);

impl Ranges {
    /// The last range that starts at or before `address`.
    fn before(&self, address: IpAddr) -> Option<Cidr> {
        let after = self.0.partition_point(|range| range.first() <= address);
        self.0[..after].last().copied()
    }

    pub fn covers(&self, range: Cidr) -> bool {
        self.before(range.first()).is_some_and(|r| r.covers(range))
    }

    pub fn overlaps(&self, range: Cidr) -> bool {
        self.before(range.last()).is_some_and(|r| r.overlaps(range))
    }

    /// Those that start within `range`.
    pub fn inside(&self, range: Cidr) -> &[Cidr] {
        let start = self.0.partition_point(|it| it.first() < range.first());
        let end = self.0.partition_point(|it| it.first() <= range.last());
        &self.0[start..end]
    }

    pub fn has_family_of(&self, address: IpAddr) -> bool {
        let mut ends = self.0.first().into_iter().chain(self.0.last());
        ends.any(|range| range.first().is_ipv4() == address.is_ipv4())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Cidr> {
        self.0.iter().copied()
    }
}

impl FromIterator<Cidr> for Ranges {
    fn from_iter<I: IntoIterator<Item = Cidr>>(ranges: I) -> Self {
        let mut ranges: Vec<Cidr> = ranges.into_iter().collect();
        ranges.sort_unstable_by_key(|range| (range.first(), range.prefix_len()));
        ranges.dedup_by(|later, kept| kept.covers(*later));
        Self(ranges)
    }
}

/// The range around `address` that has its family's prefix length.
pub fn around(address: IpAddr, ipv4_prefix: u8, ipv6_prefix: u8) -> Cidr {
    let prefix = if address.is_ipv4() {
        ipv4_prefix
    } else {
        ipv6_prefix
    };
    IpNet::new_assert(address, prefix).into()
}
