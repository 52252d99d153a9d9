//! Finds a cluster whose objects are too many to export. Such a cluster is exported with only its
//! addresses, and the border is closed to it.

use hashbrown::{HashMap, HashSet};
use picket_model::{Cidr, Document, Service};

use super::claims::Claims;
use super::nodes::machines;
use super::ranges::{Ranges, around};
use crate::config::Limits;
use crate::objects::{Claim, Inventory, Kind};

/// The limit that `inventory` is over, in words.
pub fn cause(inventory: &Inventory, limits: &Limits) -> Option<String> {
    let (mut objects, mut namespaces, mut last) = (0, HashSet::new(), "");
    for key in inventory.stored_keys() {
        let is_exported = matches!(key.kind, Kind::Node | Kind::Service);
        objects += usize::from(is_exported || key.kind.is_policy());
        let namespace = if key.kind == Kind::Namespace {
            &key.name
        } else {
            &key.namespace
        };
        if std::mem::replace(&mut last, namespace) != namespace {
            namespaces.insert(namespace);
        }
    }
    // A pod with no address is not exported, and any tenant can make many of those.
    objects += inventory
        .pods
        .iter()
        .filter(|pod| !pod.spec.addresses.is_empty())
        .count();
    let mut pod_ranges: usize = machines(inventory).map(|it| it.pod_ranges().1.len()).sum();
    let (mut remaps, mut external) = (HashMap::<&str, usize>::new(), HashSet::<Cidr>::new());
    for link in inventory.links.iter().map(|link| &link.spec) {
        pod_ranges += link.local_pods.len();
        *remaps.entry(&link.peer_id).or_default() += link.remote.len() + link.local.len();
        external.extend(&link.local_external);
    }
    let counts = [
        (
            objects + namespaces.len(),
            limits.objects,
            "namespaces, nodes, pods, Services and policies",
        ),
        (pod_ranges, limits.pod_ranges, "pod ranges"),
        (
            remaps.into_values().max().unwrap_or(0),
            limits.liqo_ranges,
            "Liqo ranges for one peer",
        ),
        (external.len(), limits.liqo_ranges, "external ranges"),
        (
            inventory.external_ips.iter().count(),
            limits.liqo_ips,
            "Liqo IP objects",
        ),
    ];
    let (_, limit, what) = counts.into_iter().find(|(count, limit, _)| count > limit)?;
    Some(format!("it has more than {limit} {what}, the limit"))
}

/// Gives the closed cluster at `at` pod ranges around its pods, which would otherwise be outside
/// addresses if `clusters.toml` declares no ranges for it.
pub fn locate_pods(
    at: usize,
    inventory: &Inventory,
    claims: &Claims<'_>,
    limits: &Limits,
    out: &mut Document,
) {
    let addresses = inventory
        .pods
        .iter()
        .filter(|pod| !pod.spec.host_network)
        .flat_map(|pod| &pod.spec.addresses);
    let ranges: Ranges = addresses.map(|&address| around(address, 24, 64)).collect();
    let seen: Ranges = out.remaps.iter().map(|remap| remap.seen).collect();
    let clusters = out.clusters.len();
    let is_free = |range: &Cidr| {
        !seen.overlaps(*range) && (0..clusters).all(|it| !claims.occupies(it, *range))
    };
    let pod_cidrs = &mut out.clusters[at].pod_cidrs;
    if pod_cidrs.is_empty() {
        pod_cidrs.extend(ranges.iter().filter(is_free).take(limits.pod_ranges));
    }
}

/// Writes the Services of the closed cluster at `at` without ports, so that their addresses are
/// denied. They would otherwise be outside addresses.
pub fn locate_services(
    at: usize,
    inventory: &Inventory,
    claims: &Claims<'_>,
    limits: &Limits,
    out: &mut Document,
) {
    let mut room = limits.objects;
    for service in inventory.services.iter() {
        let claimed = service.spec.addresses.iter();
        let claimed = claimed.filter(|(_, claim)| *claim != Claim::External);
        let addresses = claimed.map(|&(address, _)| address);
        let addresses = addresses.filter(|&it| claims.other_owner(at, it).is_none());
        let addresses: Vec<_> = addresses.take(room).collect();
        room -= addresses.len();
        if !addresses.is_empty() {
            out.services.push(Service {
                cluster: out.clusters[at].name.clone(),
                namespace: service.key.namespace.clone(),
                name: service.key.name.clone(),
                addresses,
                ..Service::default()
            });
        }
    }
}
