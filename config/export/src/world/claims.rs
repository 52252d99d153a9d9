//! Decides which cluster has each address, since a cluster can report any address.
//!
//! Only `clusters.toml` is trusted. A cluster's own Nodes and Liqo objects count for less, and decide
//! a conflict only where the file is silent. Two clusters share an address if the file gives it to
//! both, or if one has remapped the other's range and so expects the overlap. If the evidence is
//! equal, both keep the address, the border tells them apart by port, and a notice asks for ranges.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;

use hashbrown::HashMap;
use picket_model::{Cidr, Cluster, Document, Name};

use super::cluster::ClusterState;
use super::liqo;
use super::nodes::{Machine, machines, reported_pod_ranges};
use super::ranges::Ranges;
use super::remaps::Remaps;
use crate::notice::NoticeKind;
use crate::objects::{Entry, Key, Kind, Pod};

/// The evidence that an address belongs to the cluster that reports it, from weakest to strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    /// A pod outside its own cluster's pod ranges.
    OutsidePodRanges,
    None,
    /// In a pod range that the cluster reports.
    Reported,
    /// In a range that `clusters.toml` gives the cluster.
    Declared,
}

/// The addresses that one cluster is given or reports.
#[derive(Default)]
struct ClusterAddresses<'a> {
    declared: Ranges,
    declared_pods: Ranges,
    /// The pod ranges that it reports, without those that conflict with another cluster's addresses
    /// or that declared ranges replace.
    reported: Ranges,
    /// The pod or node that has each address, among this cluster's objects.
    holders: HashMap<IpAddr, &'a Key>,
    /// The keys of `holders`.
    held: Ranges,
    /// The ranges of each other cluster that this one has remapped.
    remapped: Vec<Ranges>,
}

impl ClusterAddresses<'_> {
    fn evidence(&self, address: IpAddr, is_pod: bool) -> Evidence {
        let declares_pods = self.declared_pods.has_family_of(address);
        let reports_pods = self.reported.has_family_of(address);
        match () {
            () if self.declared.covers(address.into()) => Evidence::Declared,
            () if self.reported.covers(address.into()) => Evidence::Reported,
            () if is_pod && (declares_pods || reports_pods) => Evidence::OutsidePodRanges,
            () => Evidence::None,
        }
    }

    fn evidence_as_holder(&self, address: IpAddr) -> Option<Evidence> {
        let holder = self.holders.get(&address)?;
        Some(self.evidence(address, holder.kind == Kind::Pod))
    }
}

pub struct Claims<'a>(Vec<ClusterAddresses<'a>>);

impl<'a> Claims<'a> {
    /// Decides the owner of every address, and writes the clusters' ranges to `out`.
    pub fn resolve(clusters: &[ClusterState<'a>], remaps: &Remaps<'_>, out: &mut Document) -> Self {
        let addresses = |(at, cluster): (usize, &ClusterState<'a>)| {
            let holders = holders(clusters, cluster);
            let (pods, networks) = (&cluster.config.pod_cidrs, &cluster.config.networks);
            let remapped = |other| remaps.remapped_by(at, other).collect();
            ClusterAddresses {
                declared: (pods
                    .iter()
                    .chain(networks)
                    .chain(&cluster.config.service_cidrs))
                .copied()
                .collect(),
                declared_pods: pods.iter().copied().collect(),
                reported: Ranges::default(),
                held: holders.keys().map(|&address| address.into()).collect(),
                holders,
                remapped: (0..clusters.len()).map(remapped).collect(),
            }
        };
        let mut claims = Self(clusters.iter().enumerate().map(addresses).collect());
        for at in 0..clusters.len() {
            claims.0[at].reported = claims.accept_ranges(clusters, at, out);
        }
        let lost: Vec<_> = (0..clusters.len())
            .map(|at| claims.lost_addresses(clusters, at, out))
            .collect();
        for ((addresses, lost), cluster) in claims.0.iter_mut().zip(lost).zip(clusters) {
            for address in &lost {
                addresses.holders.remove(address);
            }
            if !lost.is_empty() {
                addresses.held = addresses.holders.keys().map(|&a| a.into()).collect();
            }
            let pod_cidrs = addresses
                .declared_pods
                .iter()
                .chain(addresses.reported.iter());
            out.clusters.push(Cluster {
                name: cluster.name().clone(),
                pod_cidrs: pod_cidrs.collect::<Ranges>().iter().collect(),
                service_cidrs: Vec::new(),
                networks: cluster.config.networks.clone(),
            });
        }
        claims
    }

    /// The other clusters that do not expect `cluster` to use `range` too, as they would if they
    /// had remapped it.
    fn rivals(
        &self,
        cluster: usize,
        range: Cidr,
    ) -> impl Iterator<Item = (usize, &ClusterAddresses<'a>)> {
        let all = self.0.iter().enumerate();
        all.filter(move |(at, other)| *at != cluster && !other.remapped[cluster].covers(range))
    }

    fn accept_ranges(
        &self,
        clusters: &[ClusterState<'a>],
        at: usize,
        out: &mut Document,
    ) -> Ranges {
        let (cluster, own) = (&clusters[at], &self.0[at]);
        let reports = reported_pod_ranges(cluster.inventory);
        let accept = |&(key, range): &(&Key, Cidr)| {
            if own.declared_pods.covers(range) {
                return false;
            }
            // Calico's IPAM, for one, ignores the Nodes' ranges, so declared ranges replace them.
            let is_overridden = own.declared_pods.has_family_of(range.first());
            let has_hosts = own.held.overlaps(range) && !is_overridden;
            let rival = self.rivals(at, range).find(|(_, other)| {
                other.declared.overlaps(range) || (other.held.overlaps(range) && !has_hosts)
            });
            if let Some((rival, _)) = rival {
                conflict(out, &cluster.origin(key), range, clusters[rival].name());
            }
            rival.is_none() && !is_overridden
        };
        reports.filter(accept).map(|(_, range)| range).collect()
    }

    /// The addresses that the cluster at `at` reports, but to which another has a stronger claim.
    fn lost_addresses(
        &self,
        clusters: &[ClusterState<'a>],
        at: usize,
        out: &mut Document,
    ) -> Vec<IpAddr> {
        let (cluster, own) = (&clusters[at], &self.0[at]);
        let (mut lost, mut tied) = (Vec::new(), BTreeMap::<usize, IpAddr>::new());
        for (&address, key) in &own.holders {
            let evidence = own.evidence(address, key.kind == Kind::Pod);
            if let Some(rival) = self.outranked_by(at, address, evidence) {
                conflict(out, &cluster.origin(key), address, clusters[rival].name());
                lost.push(address);
            } else if evidence < Evidence::Declared {
                for (rival, other) in self.rivals(at, address.into()) {
                    let expected = own.remapped[rival].covers(address.into());
                    if !expected && other.evidence_as_holder(address) == Some(evidence) {
                        let first = tied.entry(rival).or_insert(address);
                        *first = address.min(*first);
                    }
                }
            }
        }
        for (rival, address) in tied.into_iter().filter(|(rival, _)| at < *rival) {
            tie(out, &cluster.own_origin(), address, clusters[rival].name());
        }
        lost
    }

    fn outranked_by(&self, cluster: usize, address: IpAddr, evidence: Evidence) -> Option<usize> {
        let outranks = |other: &ClusterAddresses<'_>| match evidence {
            Evidence::Declared => false,
            Evidence::OutsidePodRanges if other.reported.covers(address.into()) => true,
            _ if other.declared.covers(address.into()) => true,
            _ => other.evidence_as_holder(address) > Some(evidence),
        };
        let mut rivals = self.rivals(cluster, address.into());
        rivals.find(|(_, other)| outranks(other)).map(|(at, _)| at)
    }

    /// Whether any pod range of `cluster` is known. Here and below, a cluster is given by its
    /// position.
    pub fn has_pod_ranges(&self, cluster: usize) -> bool {
        let own = &self.0[cluster];
        !(own.declared_pods.is_empty() && own.reported.is_empty())
    }

    /// The pod or node of `cluster` that has `address`.
    pub fn holder(&self, cluster: usize, address: IpAddr) -> Option<&'a Key> {
        self.0[cluster].holders.get(&address).copied()
    }

    /// Whether `cluster` has any range, pod or node that overlaps `range`.
    pub fn occupies(&self, cluster: usize, range: Cidr) -> bool {
        let own = &self.0[cluster];
        own.declared.overlaps(range) || own.reported.overlaps(range) || own.held.overlaps(range)
    }

    /// Like [`Self::occupies`], but counts only the cluster's best evidence. Otherwise a cluster
    /// could cancel another's remap by reporting one pod or node in its range.
    pub fn has_trusted_claim_in(&self, cluster: usize, range: Cidr) -> bool {
        let own = &self.0[cluster];
        let has_pods = |ranges: &Ranges| ranges.has_family_of(range.first());
        own.declared.overlaps(range)
            || match (has_pods(&own.declared_pods), has_pods(&own.reported)) {
                (true, _) => false,
                (false, true) => own.reported.overlaps(range),
                (false, false) => own.held.overlaps(range),
            }
    }

    /// Removes the pods and nodes of `cluster` from `range`, which it uses for the cluster `owner`.
    pub fn evict(
        &mut self,
        clusters: &[ClusterState<'_>],
        cluster: usize,
        range: Cidr,
        owner: usize,
        out: &mut Document,
    ) {
        let own = &mut self.0[cluster];
        if own.held.overlaps(range) {
            for (address, key) in own
                .holders
                .extract_if(|address, _| range.contains(*address))
            {
                conflict(
                    out,
                    &clusters[cluster].origin(key),
                    address,
                    clusters[owner].name(),
                );
            }
            own.held = own.holders.keys().map(|&a| a.into()).collect();
        }
    }

    /// Whether `clusters.toml` gives `address` to `cluster`.
    pub fn is_declared(&self, cluster: usize, address: IpAddr) -> bool {
        self.0[cluster].declared.covers(address.into())
    }

    /// Whether `clusters.toml` gives `address` to a cluster that does not expect to share it.
    pub fn is_declared_elsewhere(&self, cluster: usize, address: IpAddr) -> bool {
        (self.rivals(cluster, address.into())).any(|(rival, _)| self.is_declared(rival, address))
    }

    pub fn is_in_pod_range(&self, cluster: usize, address: IpAddr) -> bool {
        let own = &self.0[cluster];
        own.declared_pods.covers(address.into()) || own.reported.covers(address.into())
    }

    /// Another cluster that has `address`, unless `cluster` is known to share it.
    pub fn other_owner(&self, cluster: usize, address: IpAddr) -> Option<usize> {
        let mut rivals = self.rivals(cluster, address.into()).map(|(at, _)| at);
        let rival = rivals.find(|&rival| self.occupies(rival, address.into()));
        rival.filter(|_| !self.is_declared(cluster, address))
    }

    /// Another cluster with a trusted claim in `range`, unless `range` is declared for `cluster`.
    pub fn other_owner_in(&self, cluster: usize, range: Cidr) -> Option<usize> {
        let mut rivals = self.rivals(cluster, range).map(|(at, _)| at);
        let rival = rivals.find(|&rival| self.has_trusted_claim_in(rival, range));
        rival.filter(|_| !self.0[cluster].declared.covers(range))
    }
}

pub fn conflict(out: &mut Document, origin: &Name, claimed: impl std::fmt::Display, owner: &str) {
    let message = format!("{claimed} is left out, because it belongs to the cluster `{owner}`");
    NoticeKind::AddressConflict.report(out, origin, message);
}

/// Reports an address that two clusters keep.
pub fn tie(out: &mut Document, origin: &Name, address: IpAddr, rival: &str) {
    let message = format!(
        "`{rival}` also reports {address}, and nothing says which cluster has it: \
         give both clusters `pod_cidrs` and `networks` in clusters.toml"
    );
    NoticeKind::AddressConflict.report(out, origin, message);
}

/// The pods that can own an address, best claim first. Of two pods with one address, the one that
/// is being deleted has lost it, or else the older one.
pub fn by_precedence<'a>(pods: impl Iterator<Item = &'a Entry<Pod>>) -> Vec<&'a Entry<Pod>> {
    let mut pods: Vec<_> = pods.filter(|pod| !pod.spec.host_network).collect();
    pods.sort_by_key(|pod| (pod.meta.terminating, Reverse(pod.meta.created)));
    pods
}

/// The pod or node of `cluster` that has each address. A node's primary addresses come first, then
/// pods, then the other addresses that a Node lists, then those of network plugins.
fn holders<'a>(
    clusters: &[ClusterState<'a>],
    cluster: &ClusterState<'a>,
) -> HashMap<IpAddr, &'a Key> {
    let inventory = cluster.inventory;
    let providers = liqo::virtual_nodes(clusters, cluster);
    let runs_here = |pod: &&Entry<Pod>| !providers.contains_key(pod.spec.node.as_str());
    let pods = by_precedence(inventory.pods.iter().filter(runs_here));
    let mut holders = HashMap::with_capacity(pods.len());
    let mut claim = |key: &'a Key, addresses: &mut dyn Iterator<Item = IpAddr>| {
        for address in addresses {
            holders.entry(address).or_insert(key);
        }
    };
    for Machine { node, .. } in machines(inventory) {
        claim(&node.key, &mut node.spec.primary_addresses());
    }
    for pod in pods {
        claim(&pod.key, &mut pod.spec.addresses.iter().copied());
    }
    for Machine { node, .. } in machines(inventory) {
        claim(&node.key, &mut node.spec.addresses.iter().copied());
    }
    for machine in machines(inventory) {
        claim(&machine.node.key, &mut machine.plugin_addresses());
    }
    holders
}
