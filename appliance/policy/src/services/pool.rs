//! One list of backends, with its former members.
//!
//! An open flow stays with the backend that it got, even after that backend leaves the Service. A
//! pool therefore remembers when each member joined, and keeps a member that left for as long as
//! its pod exists.

use std::cmp::Reverse;
use std::net::IpAddr;

use hashbrown::{HashMap, HashSet};
use picket_model::{Kind, Name};

use super::representatives::{Membership, Representative, Representatives};
use super::signature::Signatures;
use crate::locate::Locator;
use crate::{ClusterId, Location};

/// A pool keeps at least this many former members, however small it is.
const MIN_FORMER_MEMBERS: usize = 64;

/// A backend. It becomes another if its address gets another pod, or it starts to terminate.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct MemberId {
    /// As the Service's cluster sees it.
    address: IpAddr,
    token: u32,
    is_unknown: bool,
    is_terminating: bool,
}

/// The backends that one connection can reach.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Subset<N> {
    pub is_v6: bool,
    pub is_terminating: bool,
    pub placement: Placement<N>,
}

/// Where the backends of a subset run. Only a `local` Service has more than `Anywhere`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Placement<N> {
    Anywhere,
    OnNode(N),
    /// The policy does not name their node, so they count for every node.
    OnUnknownNode,
}

impl hashbrown::Equivalent<Subset<Name>> for Subset<&str> {
    fn equivalent(&self, key: &Subset<Name>) -> bool {
        let placement = match &key.placement {
            Placement::Anywhere => Placement::Anywhere,
            Placement::OnNode(name) => Placement::OnNode(name.as_str()),
            Placement::OnUnknownNode => Placement::OnUnknownNode,
        };
        (self.is_v6, self.is_terminating, self.placement)
            == (key.is_v6, key.is_terminating, placement)
    }
}

/// What the pools of one Service are built from.
pub(super) struct PoolBuilder<'a> {
    pub locator: &'a Locator,
    pub signatures: &'a Signatures<'a>,
    pub generation: u32,
    pub cluster: ClusterId,
    pub cluster_name: &'a Name,
    pub is_local: bool,
    pub terminating: HashSet<IpAddr>,
}

pub(super) struct Pool {
    /// The current members in order, then the former ones.
    members: Vec<(MemberId, Membership)>,
    subsets: HashMap<Subset<Name>, Representatives>,
    /// The last generation in which a member left.
    pub last_departure: u32,
    /// Flows that opened before this generation may have a backend that was dropped for lack of
    /// room.
    pub complete_since: u32,
}

impl Pool {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.members.iter().map(|(member, _)| member.address)
    }

    pub fn memberships(&self) -> impl Iterator<Item = (IpAddr, Membership)> {
        (self.members.iter()).map(|(member, membership)| (member.address, *membership))
    }

    pub fn subset(&self, subset: &Subset<&str>) -> Option<&Representatives> {
        self.subsets.get(subset)
    }

    pub fn subsets(&self) -> impl Iterator<Item = &Representatives> {
        self.subsets.values()
    }
}

impl PoolBuilder<'_> {
    /// Builds the pool of `addresses`, each with its position as written.
    pub fn build(&self, addresses: &[(u32, IpAddr)], earlier: Option<&Pool>) -> Pool {
        let mut pool = Pool {
            members: Vec::with_capacity(addresses.len()),
            subsets: HashMap::new(),
            last_departure: earlier.map_or(0, |pool| pool.last_departure),
            complete_since: earlier.map_or(0, |pool| pool.complete_since),
        };
        let earlier = earlier.map_or(&[][..], |pool| &pool.members);
        let mut absent: HashMap<MemberId, Membership> = earlier.iter().copied().collect();
        let mut seen = HashSet::with_capacity(addresses.len());
        let mut backends = Vec::with_capacity(addresses.len());
        for &(position, address) in addresses.iter().filter(|(_, it)| seen.insert(*it)) {
            let (id, location) = self.identify(address, self.terminating.contains(&address));
            let joined = absent.remove(&id).map_or(self.generation, |it| it.joined);
            backends.push((id, location, position, Membership::since(joined)));
        }

        let mut former = Vec::new();
        for &(id, membership) in earlier.iter().filter(|(id, _)| absent.contains_key(id)) {
            // No flow was admitted to an unknown backend, so none moves when it leaves.
            if membership.is_current() && !id.is_unknown {
                pool.last_departure = self.generation;
            }
            let (now, location) = self.identify(id.address, id.is_terminating);
            if now == id && !id.is_unknown {
                former.push((id, location, u32::MAX, membership.ended(self.generation)));
            }
        }
        former.sort_by_key(|(.., membership)| Reverse(membership.left));
        // A pool may stay as large as it was, so that it can drain completely.
        let room =
            (backends.len() + MIN_FORMER_MEMBERS).max(earlier.len().saturating_sub(backends.len()));
        if let Some((.., dropped)) = former.get(room) {
            pool.complete_since = pool.complete_since.max(dropped.left);
        }
        backends.extend(former.into_iter().take(room));

        let mut subsets = HashMap::<_, Vec<_>>::new();
        for (id, location, position, membership) in backends {
            pool.members.push((id, membership));
            let placements = [Some(Placement::Anywhere), self.placement(&location)];
            for placement in placements.into_iter().flatten() {
                let subset = Subset {
                    is_v6: id.address.is_ipv6(),
                    is_terminating: id.is_terminating,
                    placement,
                };
                subsets.entry(subset).or_default().push(Representative {
                    location,
                    position,
                    is_foreign: self.is_foreign(&location),
                    membership,
                });
            }
        }
        let reduce = |(subset, all)| (subset, Representatives::of(all, self.signatures));
        pool.subsets = subsets.into_iter().map(reduce).collect();
        pool
    }

    fn identify(&self, address: IpAddr, is_terminating: bool) -> (MemberId, Location) {
        let location = self.locator.seen_by(self.cluster, address);
        let id = MemberId {
            address,
            token: location.token(),
            is_unknown: location.denial_cause().is_some(),
            is_terminating,
        };
        (id, location)
    }

    fn is_foreign(&self, backend: &Location) -> bool {
        let owner = self
            .locator
            .endpoints
            .endpoint(backend)
            .map(|it| it.owner());
        backend.cluster().is_some_and(|it| it != self.cluster) && owner != Some(self.cluster_name)
    }

    /// `None` if the Service is not local, or the backend runs in another cluster.
    fn placement(&self, backend: &Location) -> Option<Placement<Name>> {
        if !self.is_local {
            return None;
        }
        let Some(endpoint) = self.locator.endpoints.endpoint(backend) else {
            return Some(Placement::OnUnknownNode);
        };
        let node = match endpoint.kind {
            Kind::Node => Some(&endpoint.name),
            _ => endpoint.node.as_ref(),
        };
        (backend.cluster() == Some(self.cluster)).then(|| {
            node.cloned()
                .map_or(Placement::OnUnknownNode, Placement::OnNode)
        })
    }
}
