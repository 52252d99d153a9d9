//! Decides which of its addresses each Service may keep, and in what role.
//!
//! A Service does not get the address of another cluster's pod or node, or one in its pod ranges,
//! since its side could then send from that address. The exception is a cluster IP in its cluster's
//! own ServiceCIDR, which is as good evidence as the other cluster's Nodes. Then both keep the
//! address, as Services of two clusters do, and the border tells them apart by port.

use std::collections::BTreeMap;
use std::net::IpAddr;

use hashbrown::HashSet;
use picket_model::{Document, Kind};

use super::ranges::reported_ranges;
use crate::notice::NoticeKind;
use crate::objects::{Claim, Key};
use crate::world::claims::{Claims, conflict, tie};
use crate::world::cluster::ClusterState;
use crate::world::ranges::Ranges;

/// The addresses of one Service, in the three roles of [`picket_model::Service`].
#[derive(Clone, Default)]
pub struct Addresses {
    pub own: Vec<IpAddr>,
    pub on_nodes: Vec<IpAddr>,
    pub external: Vec<IpAddr>,
}

/// The strongest claim to each address in one cluster, and the positions of the Services that make it.
type Claimants = BTreeMap<IpAddr, (Claim, Vec<usize>)>;

/// For each cluster, the addresses of each of its Services.
pub fn assign(
    clusters: &[ClusterState<'_>],
    claims: &Claims<'_>,
    service_ranges: &[Ranges],
    out: &mut Document,
) -> Vec<Vec<Addresses>> {
    let (mut assigned, mut all) = (Vec::new(), Vec::new());
    for (at, ranges) in service_ranges.iter().enumerate() {
        let (addresses, claimants) = Sorter::new(clusters, at, claims, ranges, out).sort(out);
        assigned.push(addresses);
        all.push(claimants);
    }
    for (at, cluster) in clusters.iter().enumerate() {
        for (&address, (claim, services)) in &all[at] {
            let is_stronger = |other: &Claimants| other.get(&address).is_some_and(|o| o.0 > *claim);
            // Equal claims are usual, since many clusters have the same Service range.
            let rival = all.iter().position(is_stronger);
            if let Some(rival) = rival.filter(|_| !claims.is_declared(at, address)) {
                let origin = cluster.origin(&cluster.services[services[0]].service.key);
                tie(out, &origin, address, clusters[rival].name());
            }
            for &service in services {
                let addresses = &mut assigned[at][service];
                match claim {
                    Claim::External => addresses.external.push(address),
                    _ => addresses.own.push(address),
                }
            }
        }
    }
    assigned
}

/// Checks one cluster's claims against its own pods and nodes, and other clusters' ranges.
struct Sorter<'a> {
    clusters: &'a [ClusterState<'a>],
    at: usize,
    claims: &'a Claims<'a>,
    service_ranges: &'a Ranges,
    /// The ranges of its ServiceCIDR objects, even those that another cluster contests.
    reported: Ranges,
    node_addresses: HashSet<IpAddr>,
    /// The ranges that stand for other clusters' addresses in this one.
    remapped: Ranges,
}

impl<'a> Sorter<'a> {
    fn new(
        clusters: &'a [ClusterState<'a>],
        at: usize,
        claims: &'a Claims<'a>,
        service_ranges: &'a Ranges,
        out: &Document,
    ) -> Self {
        let name = clusters[at].name();
        let nodes = out.endpoints.iter();
        let nodes = nodes.filter(|it| it.kind == Kind::Node && it.cluster == name);
        let foreign = out.remaps.iter();
        let foreign = foreign.filter(|remap| remap.cluster != name && remap.seen_by == name);
        let reported = reported_ranges(&clusters[at]).map(|(_, range)| range);
        Self {
            reported: reported.collect(),
            clusters,
            at,
            claims,
            service_ranges,
            node_addresses: nodes.flat_map(|node| &node.addresses).copied().collect(),
            remapped: foreign.map(|remap| remap.seen).collect(),
        }
    }

    /// Returns each Service's addresses on nodes, and the claims to all other addresses.
    fn sort(&self, out: &mut Document) -> (Vec<Addresses>, Claimants) {
        let services = &self.clusters[self.at].services;
        let mut assigned = vec![Addresses::default(); services.len()];
        let mut claimants = Claimants::new();
        for (position, served) in services.iter().enumerate() {
            for &(address, claim) in &served.service.spec.addresses {
                if self.node_addresses.contains(&address) {
                    match claim {
                        Claim::LoadBalancer => assigned[position].on_nodes.push(address),
                        Claim::External => assigned[position].external.push(address),
                        Claim::ClusterIp => {}
                    }
                } else if self.may_claim(&served.service.key, address, claim, out) {
                    let best = claimants.entry(address).or_insert((claim, Vec::new()));
                    if claim > best.0 {
                        *best = (claim, Vec::new());
                    }
                    if claim == best.0 {
                        best.1.push(position);
                    }
                }
            }
        }
        (assigned, claimants)
    }

    /// Reports why not, unless a pod of the cluster has the address.
    fn may_claim(&self, key: &Key, address: IpAddr, claim: Claim, out: &mut Document) -> bool {
        let (claims, at) = (self.claims, self.at);
        let cluster = &self.clusters[at];
        if claims.holder(at, address).is_some() || cluster.by_address.contains_key(&address) {
            return false;
        }
        if let Some(owner) = claims.other_owner(at, address) {
            let (origin, owner) = (&cluster.origin(key), self.clusters[owner].name());
            let is_tied = claim == Claim::ClusterIp
                && self.reported.covers(address.into())
                && !claims.is_declared_elsewhere(at, address);
            if !is_tied {
                conflict(out, origin, address, owner);
                return false;
            }
            tie(out, origin, address, owner);
        }
        let is_declared = claims.is_declared(at, address);
        let (kind, reason) = match claim {
            _ if self.remapped.covers(address.into()) && !is_declared => (
                NoticeKind::AddressConflict,
                "it is a remapped address of another cluster",
            ),
            Claim::ClusterIp | Claim::LoadBalancer => return true,
            // Any tenant can write `externalIPs`.
            Claim::External if claims.is_in_pod_range(at, address) => {
                (NoticeKind::AddressConflict, "it is in a pod range")
            }
            Claim::External if self.service_ranges.covers(address.into()) => {
                (NoticeKind::AddressConflict, "it is in a Service range")
            }
            Claim::External if is_declared => return true,
            Claim::External if cluster.config.networks.is_empty() => (
                NoticeKind::NoEffect,
                "`externalIPs` count only inside the cluster's `networks`: add the address there",
            ),
            Claim::External => (
                NoticeKind::AddressConflict,
                "it is outside the cluster's `networks`",
            ),
        };
        let message = format!("{address} is left out, because {reason}");
        kind.report(out, &cluster.origin(key), message);
        false
    }
}
