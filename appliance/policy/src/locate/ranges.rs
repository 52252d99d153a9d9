//! Indexes the clusters' address ranges, real and remapped.
//!
//! The address space is cut into regions. Every address in a region is covered by the same ranges.

use std::net::{IpAddr, Ipv4Addr};

use hashbrown::HashMap;
use picket_model::{Cidr, Policy};

use crate::intervals::Intervals;
use crate::key::Key;
use crate::sides::{ClusterSet, Layout};
use crate::{AddressKind, ClusterId, Location, Side};

/// A [`picket_model::Remap`] with its names resolved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Remap {
    pub cluster: ClusterId,
    pub real: Cidr,
    pub seen_by: ClusterId,
    pub seen: Cidr,
}

impl Remap {
    /// The real address, if it remaps only one.
    fn host(self) -> Option<IpAddr> {
        Some(self.real.first()).filter(|&first| first == self.real.last())
    }

    pub fn to_real(self, seen: IpAddr) -> IpAddr {
        self.real.with_host_bits(seen).unwrap_or(seen)
    }

    pub fn to_seen(self, real: IpAddr) -> IpAddr {
        self.seen.with_host_bits(real).unwrap_or(real)
    }

    /// The remapped form of the part of `range` that this remap covers.
    fn seen_range(self, range: Cidr) -> Option<Cidr> {
        if range.covers(self.real) {
            return Some(self.seen);
        }
        let changed = ipnet::IpNet::new(self.to_seen(range.first()), range.prefix_len());
        changed
            .ok()
            .filter(|_| self.real.covers(range))
            .map(Cidr::from)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum RangeKind {
    Pods,
    /// It counts only on its cluster's side, so it cannot take addresses from another side.
    Services,
    Network,
}

/// A range that belongs to a cluster.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    range: Cidr,
    pub cluster: ClusterId,
    kind: RangeKind,
    pub via: Option<Remap>,
}

/// The location of an address that no endpoint or Service has.
#[derive(Clone, Copy)]
pub(super) struct Fallback {
    /// The location, without its address.
    location: Location,
    via: Option<Remap>,
}

impl Fallback {
    /// Picks the claim that applies. Pod and Service ranges win over other ranges, then the
    /// longest prefix, then a cluster in `here`.
    pub fn of<'a>(claims: impl Iterator<Item = &'a Claim>, here: ClusterSet) -> Self {
        let claims =
            claims.filter(|it| it.kind != RangeKind::Services || here.contains(it.cluster));
        let best = claims.min_by_key(|claim| {
            let is_elsewhere = !here.contains(claim.cluster);
            let is_network = claim.kind == RangeKind::Network;
            let length = if is_network {
                claim.range.prefix_len()
            } else {
                0
            };
            let tie = (claim.cluster, claim.via.is_some());
            (is_network, std::cmp::Reverse(length), is_elsewhere, tie)
        });
        let kind = match best {
            Some(claim) if claim.kind != RangeKind::Network => AddressKind::UnknownPod,
            Some(_) => AddressKind::Network,
            None => AddressKind::Outside,
        };
        let cluster = best.map(|claim| claim.cluster);
        Self {
            location: Location {
                is_elsewhere: cluster.is_some_and(|cluster| !here.contains(cluster)),
                ..Location::bare(Ipv4Addr::UNSPECIFIED.into(), kind, cluster)
            },
            via: best.and_then(|claim| claim.via),
        }
    }

    pub fn location(&self, address: IpAddr) -> Location {
        let mut location = self.location;
        location.set_address(self.via.map_or(address, |remap| remap.to_real(address)));
        location
    }
}

#[derive(Clone, Default)]
pub(super) struct Region {
    pub claims: Vec<Claim>,
    /// The remaps whose `seen` range covers this region, and whose traffic crosses the box.
    pub remaps: Vec<Remap>,
    /// One for each side, and a last one for a side with no cluster.
    fallbacks: Vec<Fallback>,
}

impl Region {
    #[inline]
    pub fn fallback(&self, side: Side) -> &Fallback {
        &self.fallbacks[usize::from(side.0).min(self.fallbacks.len() - 1)]
    }

    fn resolve(&mut self, layout: &Layout) {
        let counts = |remap: Remap| layout.separates(remap.cluster, remap.seen_by);
        let claims = || self.claims.iter().filter(|c| c.via.is_none_or(counts));
        self.remaps = claims().filter_map(|claim| claim.via).collect();
        self.remaps.dedup();
        let sides = layout.sides.iter().copied().chain([ClusterSet::default()]);
        self.fallbacks = sides.map(|here| Fallback::of(claims(), here)).collect();
    }
}

struct Regions<K> {
    intervals: Intervals<K>,
    regions: Vec<Region>,
    /// A flat copy of every region's fallbacks, for the fast path. A remapped one is `None`.
    unmapped: Vec<Option<Location>>,
    /// The number of fallbacks in each region.
    width: usize,
}

impl<K: Key> Regions<K> {
    fn new(claims: &[Claim], layout: &Layout) -> Self {
        let spans = || claims.iter().filter_map(|c| Some((c, K::span(c.range)?)));
        let intervals = Intervals::around(spans().map(|(_, span)| span));
        let mut regions = vec![Region::default(); intervals.count()];
        for (claim, span) in spans() {
            for region in &mut regions[intervals.covering(span)] {
                region.claims.push(*claim);
            }
        }
        regions.iter_mut().for_each(|region| region.resolve(layout));
        let fallbacks = regions.iter().flat_map(|region| &region.fallbacks);
        Self {
            unmapped: (fallbacks.map(|it| it.via.is_none().then_some(it.location))).collect(),
            width: layout.sides.len() + 1,
            intervals,
            regions,
        }
    }

    #[inline(always)]
    fn unmapped(&self, key: K, side: Side) -> Option<&Location> {
        let side = usize::from(side.0).min(self.width - 1);
        self.unmapped[self.intervals.find(key) * self.width + side].as_ref()
    }

    #[inline(always)]
    fn at(&self, key: K) -> &Region {
        &self.regions[self.intervals.find(key)]
    }
}

pub(crate) struct RangeIndex {
    pub layout: Layout,
    /// By cluster: those of single addresses in address order, then the longest prefix first.
    remaps: Vec<Vec<Remap>>,
    pub has_remaps: bool,
    /// No address is remapped, and no cluster is split between sides.
    pub is_plain: bool,
    v4: Regions<u32>,
    v6: Regions<u128>,
}

impl RangeIndex {
    pub fn new(policy: &Policy, layout: Layout) -> Self {
        let mut remaps = vec![Vec::new(); policy.clusters().len()];
        for remap in policy.remaps() {
            let cluster = ClusterId::declared(policy, &remap.cluster);
            remaps[cluster.index()].push(Remap {
                cluster,
                real: remap.real,
                seen_by: ClusterId::declared(policy, &remap.seen_by),
                seen: remap.seen,
            });
        }
        let mut claims = Vec::new();
        for ((declared, remaps), id) in policy.clusters().iter().zip(&mut remaps).zip(0..) {
            remaps.sort_by_key(|remap: &Remap| {
                let host = remap.host();
                (
                    host.is_none(),
                    host,
                    std::cmp::Reverse(remap.real.prefix_len()),
                )
            });
            let lists = [
                (&declared.pod_cidrs, RangeKind::Pods),
                (&declared.service_cidrs, RangeKind::Services),
                (&declared.networks, RangeKind::Network),
            ];
            let ranges = (lists.into_iter())
                .flat_map(|(ranges, kind)| ranges.iter().map(move |&range| (range, kind)));
            let mut claim = |range, kind, via| {
                claims.push(Claim {
                    range,
                    cluster: ClusterId(id),
                    kind,
                    via,
                });
            };
            (ranges.clone()).for_each(|(range, kind)| claim(range, kind, None));
            let mut kinds = HashMap::<Cidr, Vec<RangeKind>>::new();
            (ranges.clone()).for_each(|(range, kind)| kinds.entry(range).or_default().push(kind));
            for &remap in remaps.iter() {
                claim(remap.seen, RangeKind::Network, Some(remap));
                if remap.host().is_some() {
                    let around =
                        std::iter::successors(Some(remap.real.net()), ipnet::IpNet::supernet);
                    for &kind in around.filter_map(|it| kinds.get(&Cidr::from(it))).flatten() {
                        claim(remap.seen, kind, Some(remap));
                    }
                    continue;
                }
                for (range, kind) in ranges.clone() {
                    if let Some(seen) = remap.seen_range(range) {
                        claim(seen, kind, Some(remap));
                    }
                }
            }
        }
        Self {
            v4: Regions::new(&claims, &layout),
            v6: Regions::new(&claims, &layout),
            has_remaps: remaps.iter().any(|remaps| !remaps.is_empty()),
            is_plain: layout.split.is_none() && remaps.iter().all(Vec::is_empty),
            layout,
            remaps,
        }
    }

    #[inline(always)]
    pub(super) fn region(&self, address: IpAddr) -> &Region {
        match address {
            IpAddr::V4(address) => self.v4.at(address.to_bits()),
            IpAddr::V6(address) => self.v6.at(address.to_bits()),
        }
    }

    /// The fallback location for `address`, with the address left unset. `None` if it is remapped.
    #[inline(always)]
    pub(super) fn unmapped(&self, address: IpAddr, side: Side) -> Option<&Location> {
        match address {
            IpAddr::V4(address) => self.v4.unmapped(address.to_bits(), side),
            IpAddr::V6(address) => self.v6.unmapped(address.to_bits(), side),
        }
    }

    /// The address at which `viewer` reaches the address `real` of `cluster`.
    pub fn seen_by(&self, viewer: ClusterId, cluster: ClusterId, real: IpAddr) -> IpAddr {
        let mut remaps = covering(&self.remaps[cluster.index()], real);
        let remap = remaps.find(|remap| remap.seen_by == viewer);
        remap.map_or(real, |remap| remap.to_seen(real))
    }

    /// Every address that may appear on the wire for `real`, including `real`.
    pub fn wire_addresses(&self, real: IpAddr) -> impl Iterator<Item = IpAddr> {
        let remaps = self.remaps.iter().flat_map(move |it| covering(it, real));
        remaps.map(move |remap| remap.to_seen(real)).chain([real])
    }
}

/// Those of one cluster's `remaps` that apply to `real`, the longest prefix first. A cluster has few
/// remapped ranges, but Liqo may remap thousands of single addresses.
fn covering(remaps: &[Remap], real: IpAddr) -> impl Iterator<Item = &Remap> {
    let host_count = match remaps.first().and_then(|it| it.host()) {
        Some(_) => remaps.partition_point(|it| it.host().is_some()),
        None => 0,
    };
    let (hosts, ranges) = remaps.split_at(host_count);
    let hosts = hosts[hosts.partition_point(|it| it.real.first() < real)..].iter();
    let applies = move |remap: &&Remap| remap.real.contains(real);
    hosts
        .take_while(applies)
        .chain(ranges.iter().filter(applies))
}
