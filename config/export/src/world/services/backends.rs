//! Finds each Service's backends.

use std::collections::BTreeMap;
use std::rc::Rc;

use hashbrown::HashMap;
use picket_model::{Document, Port, Protocol};

use super::selection::select;
use crate::notice::NoticeKind;
use crate::objects::{Inventory, Kind, Readiness, Service, Slice, SliceEndpoint};
use crate::world::claims::Claims;
use crate::world::cluster::ClusterState;
use crate::world::served::{Pool, Served};

/// Limits on [`Served::size`]. They stay below those of the export's files, which close a whole
/// cluster.
const MAX_SERVICE_SIZE: usize = 60_000;
const MAX_CLUSTER_SIZE: usize = 1_000_000;

pub fn resolve(clusters: &mut [ClusterState<'_>], claims: &Claims<'_>, out: &mut Document) {
    for (at, cluster) in clusters.iter_mut().enumerate() {
        let inventory = cluster.inventory;
        let mut slices = HashMap::<_, Vec<&Slice>>::new();
        for slice in inventory.slices.iter() {
            let of = (slice.key.kind, &*slice.key.namespace, slice.service_name());
            slices.entry(of).or_default().push(&slice.spec);
        }
        let unresolved = inventory.services.iter().map(|service| Served {
            service,
            selected: Vec::new(),
            pools: Vec::new(),
        });
        let mut services: Vec<Served> = unresolved.collect();
        select(cluster, &mut services, out);
        for served in &mut services {
            let key = &served.service.key;
            let of = |kind| slices.get(&(kind, &*key.namespace, Some(&*key.name)));
            // Whichever pod has the address now, in any cluster, gets the traffic.
            let is_left_out = |it: &SliceEndpoint| {
                !cluster.by_address.contains_key(&it.address)
                    && is_gone(inventory, &key.namespace, it)
                    && claims.other_owner(at, it.address).is_none()
            };
            served.pools = match of(Kind::EndpointSlice).or(of(Kind::Endpoints)) {
                Some(slices) => listed_pools(&served.service.spec, slices, is_left_out),
                None => selected_pools(cluster, served),
            };
        }
        enforce_limits(cluster, &mut services, out);
        cluster.services = services;
    }
}

/// Takes the backends from each Service that is too large. If the cluster as a whole has too many,
/// its largest Services lose theirs.
fn enforce_limits(cluster: &ClusterState<'_>, services: &mut [Served<'_>], out: &mut Document) {
    let mut by_size: Vec<_> = services.iter_mut().map(|it| (it.size(), it)).collect();
    by_size.sort_by_key(|(size, _)| *size);
    let mut total = 0;
    for (size, served) in by_size {
        total += size;
        if size > MAX_SERVICE_SIZE || total > MAX_CLUSTER_SIZE {
            served.pools = Vec::new();
            let message = format!(
                "connections to it are denied, because its {size} backends and target ports pass \
                 the limit of {MAX_SERVICE_SIZE} for a Service or {MAX_CLUSTER_SIZE} for a cluster"
            );
            NoticeKind::OverLimit.report(out, &cluster.origin(&served.service.key), message);
        }
    }
}

/// One pool for each distinct list of ports among `slices`.
fn listed_pools(
    service: &Service,
    slices: &[&Slice],
    is_left_out: impl Fn(&SliceEndpoint) -> bool,
) -> Vec<Pool> {
    let ports = service.ports.iter().rev();
    let by_name: HashMap<_, Port> = ports
        .map(|it| ((&it.name, it.port().protocol), it.port()))
        .collect();
    let mut pools = BTreeMap::<Vec<(Port, Port)>, Vec<_>>::new();
    for subset in slices.iter().flat_map(|slice| &slice.subsets) {
        let ports = subset.ports.iter();
        let mut ports: Vec<(Port, Port)> = ports
            .filter_map(|(name, target)| Some((*by_name.get(&(name, target.protocol))?, *target)))
            .collect();
        ports.sort_unstable();
        ports.dedup();
        if !ports.is_empty() {
            let present = subset.endpoints.iter().filter(|it| !is_left_out(it));
            let backends = present.map(|it| (it.address, it.readiness));
            pools.entry(ports).or_default().extend(backends);
        }
    }
    let pool = |(ports, backends): (Vec<(Port, Port)>, _)| Pool {
        backends,
        targets: (ports
            .into_iter()
            .map(|(port, target)| (target, [port].into())))
        .collect(),
    };
    pools.into_iter().map(pool).collect()
}

/// Whether a slice still lists a pod that has finished or been deleted.
fn is_gone(inventory: &Inventory, namespace: &str, endpoint: &SliceEndpoint) -> bool {
    let Some(reference) = &endpoint.pod else {
        return false;
    };
    let namespace = match reference.namespace.as_str() {
        "" => namespace,
        other => other,
    };
    let Some(pod) = inventory.pods.get(Kind::Pod, namespace, &reference.name) else {
        // A ready pod that was never seen may be new. One that is terminating is not.
        return endpoint.readiness == Readiness::Terminating
            || (reference.uid.iter()).any(|uid| inventory.deleted_pods.contains(uid));
    };
    match (&reference.uid, &pod.meta.uid) {
        // Of two pods with one name, the one that is ending is the earlier.
        (Some(listed), Some(known)) if listed != known => {
            !(pod.meta.terminating || pod.spec.has_finished)
        }
        _ => pod.spec.has_finished,
    }
}

/// One pool for the ports whose target is a number, and one for each number that a name resolves to.
fn selected_pools(cluster: &ClusterState<'_>, served: &Served<'_>) -> Vec<Pool> {
    let mut numbered = Pool::default();
    let mut by_name = HashMap::<(&str, Protocol), Vec<Port>>::new();
    for entry in &served.service.spec.ports {
        let port = entry.port();
        match entry.target() {
            Ok(target) => numbered.targets.push((target, [port].into())),
            Err(name) => by_name.entry((name, port.protocol)).or_default().push(port),
        }
    }
    let by_name = by_name.into_iter().map(|(key, ports)| (key, ports.into()));
    let by_name: HashMap<_, Rc<[Port]>> = by_name.collect();

    let mut named = BTreeMap::<(&str, Port), Pool>::new();
    for &at in &served.selected {
        let pod = cluster.pods[at].pod;
        let readiness = match pod.meta.terminating {
            true => Readiness::Terminating,
            false => Readiness::Ready,
        };
        let addresses = pod.spec.addresses.iter();
        let addresses = addresses.filter(|it| cluster.by_address.get(*it) == Some(&at));
        let backends = addresses.map(|&address| (address, readiness));
        numbered.backends.extend(backends.clone());
        for (name, targets) in pod.spec.ports.iter() {
            for protocol in [Protocol::TCP, Protocol::UDP, Protocol::SCTP] {
                if let Some(ports) = by_name.get(&(name.as_str(), protocol))
                    && let Some(&target) = targets.iter().find(|it| it.protocol == protocol)
                {
                    let pool = named.entry((name, target)).or_insert_with(|| Pool {
                        backends: Vec::new(),
                        targets: vec![(target, ports.clone())],
                    });
                    pool.backends.extend(backends.clone());
                }
            }
        }
    }
    let numbered = Some(numbered).filter(|pool| !pool.targets.is_empty());
    numbered.into_iter().chain(named.into_values()).collect()
}
