//! Combines the endpoint index and the range index to locate an address.

use std::net::IpAddr;
use std::sync::Arc;

use super::endpoints::EndpointIndex;
use super::location::{AddressKind, Location};
use super::ranges::{Fallback, RangeIndex, Region, Remap};
use crate::sides::{ClusterSet, Split};
use crate::{ClusterId, Side};

#[derive(Clone)]
pub(crate) struct Locator {
    pub ranges: Arc<RangeIndex>,
    pub endpoints: Arc<EndpointIndex>,
}

impl Locator {
    /// Locates `address` on `side`. The result is written in place: a returned value would be built
    /// field by field and then copied, which stalls the processor.
    #[inline(always)]
    pub fn on_side(&self, address: IpAddr, side: Side, location: &mut Location) {
        if self.endpoints.is_empty() {
            if let Some(fallback) = self.ranges.unmapped(address, side) {
                *location = *fallback;
                return location.set_address(address);
            }
        } else if self.ranges.is_plain
            && let Some(endpoint) = self.endpoints.table.only(address)
            && let Some(cluster) = endpoint.cluster()
            && self.ranges.layout.behind(side).contains(cluster)
        {
            // The usual case: one endpoint has the address and is on this side, so no range
            // matters.
            *location = *endpoint;
            return;
        }
        // An `IpAddr` would be passed in memory, and then be read from there on the fast paths too.
        location.set_address(address);
        self.locate_slowly(side, location);
    }

    /// Locates the address that `location` holds.
    #[inline(never)]
    fn locate_slowly(&self, side: Side, location: &mut Location) {
        let address = location.address();
        if let Some(split) = &self.ranges.layout.split {
            *location = self.inside(split, address, side);
            return;
        }
        let region = self.ranges.region(address);
        let fallback = region.fallback(side).location(address);
        *location = self.search(address, side, region).finish(fallback);
    }

    /// Inside a cluster, every address is as that cluster sees it.
    fn inside(&self, split: &Split, address: IpAddr, side: Side) -> Location {
        let location = self.seen_by(split.cluster, address);
        let Some(cluster) = location.cluster() else {
            return location;
        };
        let node = match self.endpoints.endpoint(&location) {
            Some(it) if cluster == split.cluster => match location.kind {
                AddressKind::Node => Some(&it.name),
                _ => it.node.as_ref(),
            },
            _ => None,
        };
        let is_here = match split.nodes.iter().find(|(name, _)| Some(name) == node) {
            Some((_, home)) => *home == side,
            None => self.ranges.layout.behind(side).contains(cluster),
        };
        Location {
            is_elsewhere: !is_here,
            ..location
        }
    }

    fn search(&self, address: IpAddr, side: Side, region: &Region) -> Search<'_> {
        let mut search = Search::new(address, self.ranges.layout.behind(side));
        self.endpoints.at(address).for_each(|p| search.consider(p));
        for remap in &region.remaps {
            self.behind(remap, address).for_each(|p| search.consider(p));
        }
        search
    }

    /// Locates one of a cluster's real addresses.
    pub fn in_cluster(&self, cluster: ClusterId, real: IpAddr) -> Location {
        let here = ClusterSet::from_iter([cluster]);
        let mut search = Search::new(real, here);
        let endpoints = self.endpoints.at(real);
        (endpoints.filter(|p| p.cluster() == Some(cluster))).for_each(|p| search.consider(p));
        let claims = self.ranges.region(real).claims.iter();
        let claims = claims.filter(|claim| claim.cluster == cluster && claim.via.is_none());
        search.finish(Fallback::of(claims, here).location(real))
    }

    /// Locates an address as `viewer` sees it. Its own addresses come first, then addresses
    /// remapped for it, then the addresses of other clusters that it reaches without remapping.
    pub fn seen_by(&self, viewer: ClusterId, address: IpAddr) -> Location {
        let claims = &self.ranges.region(address).claims;
        let remaps = claims.iter().filter_map(|claim| claim.via);
        let remaps = remaps.filter(|remap| remap.seen_by == viewer);
        let is_remapped = remaps.clone().next().is_some();
        let is_direct = |cluster| {
            cluster == viewer
                || !is_remapped && self.ranges.seen_by(viewer, cluster, address) == address
        };
        let here = ClusterSet::from_iter([viewer]);
        let mut search = Search::new(address, here);
        let endpoints = self.endpoints.at(address);
        (endpoints.filter(|p| p.cluster().is_some_and(is_direct))).for_each(|p| search.consider(p));
        for remap in remaps {
            self.behind(&remap, address)
                .for_each(|p| search.consider(p));
        }
        let claims = claims.iter().filter(|claim| match claim.via {
            Some(remap) => remap.seen_by == viewer,
            None => is_direct(claim.cluster),
        });
        Location {
            is_elsewhere: false,
            ..search.finish(Fallback::of(claims, here).location(address))
        }
    }

    fn behind(&self, remap: &Remap, seen: IpAddr) -> impl Iterator<Item = &Location> + use<'_> {
        let cluster = Some(remap.cluster);
        let endpoints = self.endpoints.at(remap.to_real(seen));
        endpoints.filter(move |location| location.cluster() == cluster)
    }
}

/// Chooses among the endpoints and Services that an address may refer to.
struct Search<'a> {
    address: IpAddr,
    here: ClusterSet,
    /// The best match so far on this side, and on any other.
    found: [Found<'a>; 2],
}

#[derive(Clone, Copy, Default)]
struct Found<'a> {
    location: Option<&'a Location>,
    is_ambiguous: bool,
}

impl<'a> Search<'a> {
    #[inline]
    fn new(address: IpAddr, here: ClusterSet) -> Self {
        let found = Default::default();
        Self {
            address,
            here,
            found,
        }
    }

    #[inline]
    fn consider(&mut self, location: &'a Location) {
        let is_here = location.cluster().is_some_and(|id| self.here.contains(id));
        let found = &mut self.found[usize::from(!is_here)];
        let Some(earlier) = found.location else {
            found.location = Some(location);
            return;
        };
        let is_service = |location: &Location| location.kind == AddressKind::Service;
        let two_endpoints = !is_service(earlier) && !is_service(location) && earlier != location;
        found.is_ambiguous |= two_endpoints
            || (earlier.cluster(), earlier.address()) != (location.cluster(), location.address());
        if (is_service(location), location.entry) < (is_service(earlier), earlier.entry) {
            found.location = Some(location);
        }
    }

    #[inline(always)]
    fn finish(self, fallback: Location) -> Location {
        let is_elsewhere = self.found[0].location.is_none();
        let found = if is_elsewhere {
            self.found[1]
        } else {
            self.found[0]
        };
        let location = match found.location {
            None => return fallback,
            _ if is_elsewhere
                && fallback.kind == AddressKind::UnknownPod
                && !fallback.is_elsewhere =>
            {
                return fallback;
            }
            _ if found.is_ambiguous => Location::bare(self.address, AddressKind::Ambiguous, None),
            Some(location) => *location,
        };
        Location {
            is_elsewhere,
            ..location
        }
    }
}
