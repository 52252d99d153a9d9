//! Says what an address is: whose, where, and behind which side.

mod atlas;
mod place;
mod residents;
mod table;

use std::net::IpAddr;
use std::sync::Arc;

use picket_model::{Port, Service};

pub(crate) use atlas::Atlas;
use atlas::{Ground, Region, Remap};
pub use place::{AddressKind, Location};
pub(crate) use residents::{Entry, Residents};

use crate::sides::ClusterSet;
use crate::{ClusterId, Side};

#[derive(Clone)]
pub(crate) struct Locator {
    pub atlas: Arc<Atlas>,
    pub residents: Arc<Residents>,
}

impl Locator {
    /// Writes in place: a place that is returned is built in pieces, and copying it waits for them.
    #[inline(always)]
    pub fn on_side(&self, address: IpAddr, side: Side, place: &mut Location) {
        if self.residents.is_empty() {
            if let Some(ground) = self.atlas.unmapped(address, side) {
                *place = *ground;
                return place.set_address(address);
            }
        } else if !self.atlas.has_remaps
            && let Some(resident) = self.residents.places.only(address)
            && let Some(cluster) = resident.cluster()
            && self.atlas.layout.behind(side).contains(cluster)
        {
            // Nearly always one pod has the address, and is where it should be. No range matters.
            *place = *resident;
            return;
        }
        self.weigh(address, side, place);
    }

    #[inline(never)]
    fn weigh(&self, address: IpAddr, side: Side, place: &mut Location) {
        let region = self.atlas.region(address);
        let ground = region.ground(side).place(address);
        *place = self.search(address, side, region).finish(ground);
    }

    fn search(&self, address: IpAddr, side: Side, region: &Region) -> Search<'_> {
        let mut search = Search::new(address, self.atlas.layout.behind(side));
        self.residents.at(address).for_each(|p| search.meet(p));
        for remap in &region.remaps {
            self.behind(remap, address).for_each(|p| search.meet(p));
        }
        search
    }

    /// Locates one of a cluster's real addresses.
    pub fn in_cluster(&self, cluster: ClusterId, real: IpAddr) -> Location {
        let here = ClusterSet::from_iter([cluster]);
        let mut search = Search::new(real, here);
        let residents = self.residents.at(real);
        (residents.filter(|p| p.cluster() == Some(cluster))).for_each(|p| search.meet(p));
        let claims = self.atlas.region(real).claims.iter();
        let claims = claims.filter(|claim| claim.cluster == cluster && claim.via.is_none());
        search.finish(Ground::of(claims, here).place(real))
    }

    /// Locates an address as `viewer` uses it: its own, then what it has remapped there, or else
    /// another cluster's that it knows unchanged.
    pub fn seen_by(&self, viewer: ClusterId, address: IpAddr) -> Location {
        let claims = &self.atlas.region(address).claims;
        let remaps = claims.iter().filter_map(|claim| claim.via);
        let remaps = remaps.filter(|remap| remap.seen_by == viewer);
        let is_remapped = remaps.clone().next().is_some();
        let is_direct = |cluster| {
            cluster == viewer
                || !is_remapped && self.atlas.seen_by(viewer, cluster, address) == address
        };
        let here = ClusterSet::from_iter([viewer]);
        let mut search = Search::new(address, here);
        let residents = self.residents.at(address);
        (residents.filter(|p| p.cluster().is_some_and(is_direct))).for_each(|p| search.meet(p));
        for remap in remaps {
            self.behind(&remap, address).for_each(|p| search.meet(p));
        }
        let claims = claims.iter().filter(|claim| match claim.via {
            Some(remap) => remap.seen_by == viewer,
            None => is_direct(claim.cluster),
        });
        Location {
            is_elsewhere: false,
            ..search.finish(Ground::of(claims, here).place(address))
        }
    }

    fn behind(&self, remap: &Remap, seen: IpAddr) -> impl Iterator<Item = &Location> + use<'_> {
        let cluster = Some(remap.cluster);
        let residents = self.residents.at(remap.to_real(seen));
        residents.filter(move |place| place.cluster() == cluster)
    }

    /// The services at `place`, by namespace and name. Load balancers may share an address.
    pub fn services(&self, place: &Location) -> impl Iterator<Item = &Service> {
        let all = move || {
            let residents = self.residents.at(place.address());
            let residents = residents.filter(|other| other.cluster() == place.cluster());
            residents.filter_map(|other| match self.residents.entry(other)? {
                Entry::Service(s) => Some((&s.namespace, &s.name, other.entry, s)),
                Entry::Endpoint(_) => None,
            })
        };
        let first = all().min_by_key(|s| (s.0, s.1, s.2));
        let first = first.filter(|_| place.standing == AddressKind::Service);
        let ordered = std::iter::successors(first, move |last| {
            let later = all().filter(|s| (s.0, s.1, s.2) > (last.0, last.1, last.2));
            later.min_by_key(|s| (s.0, s.1, s.2))
        });
        ordered.map(|(.., service)| service)
    }

    /// Where a connection to `port` of the service at `place` may end up.
    pub fn backends(&self, place: &Location, port: Port) -> impl Iterator<Item = (Location, Port)> {
        let ports = self.services(place).flat_map(|service| &service.ports);
        let backends = (ports.filter(move |p| p.port == port)).flat_map(|p| &p.backends);
        let backends = backends.filter(|backend| backend.is_ipv4() == place.address().is_ipv4());
        backends.filter_map(move |backend| {
            let target = Port::new(port.protocol, backend.port());
            Some((self.seen_by(place.cluster()?, backend.ip()), target))
        })
    }
}

/// Weighs the endpoints and services that an address may stand for.
struct Search<'a> {
    address: IpAddr,
    here: ClusterSet,
    /// The best so far, here and elsewhere.
    found: [Found<'a>; 2],
}

#[derive(Clone, Copy, Default)]
struct Found<'a> {
    place: Option<&'a Location>,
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
    fn meet(&mut self, place: &'a Location) {
        let is_here = place.cluster().is_some_and(|id| self.here.contains(id));
        let found = &mut self.found[usize::from(!is_here)];
        let Some(earlier) = found.place else {
            found.place = Some(place);
            return;
        };
        let is_service = |place: &Location| place.standing == AddressKind::Service;
        let two_endpoints = !is_service(earlier) && !is_service(place) && earlier != place;
        found.is_ambiguous |= two_endpoints
            || (earlier.cluster(), earlier.address()) != (place.cluster(), place.address());
        if (is_service(place), place.entry) < (is_service(earlier), earlier.entry) {
            found.place = Some(place);
        }
    }

    #[inline(always)]
    fn finish(self, ground: Location) -> Location {
        let is_elsewhere = self.found[0].place.is_none();
        let found = if is_elsewhere {
            self.found[1]
        } else {
            self.found[0]
        };
        let place = match found.place {
            None => return ground,
            _ if is_elsewhere
                && ground.standing == AddressKind::UnknownPod
                && !ground.is_elsewhere =>
            {
                return ground;
            }
            _ if found.is_ambiguous => Location::bare(self.address, AddressKind::Ambiguous, None),
            Some(place) => *place,
        };
        Location {
            is_elsewhere,
            ..place
        }
    }
}
