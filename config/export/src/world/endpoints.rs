//! Turns nodes and pods into endpoints, and joins each offloaded pod with its twin.

use std::net::IpAddr;

use compact_str::format_compact;
use hashbrown::{HashMap, HashSet};
use picket_model::{Alias, Document, Endpoint, Kind as EndpointKind};

use super::budget::{Metered, labels_size, ports_size, text_size};
use super::claims::{Claims, by_precedence};
use super::cluster::{ClusterState, ListedPod, PodRole, pod_labels, with_cluster};
use super::liqo;
use super::nodes::machines;
use super::remaps::Remaps;
use crate::notice::NoticeKind;
use crate::objects::liqo::REMOTE_CLUSTER;
use crate::objects::{Entry, Key, Pod};

pub fn write(
    clusters: &mut [ClusterState<'_>],
    claims: &Claims<'_>,
    remaps: &Remaps<'_>,
    out: &mut Document,
) {
    for (at, cluster) in clusters.iter_mut().enumerate() {
        write_own(at, cluster, claims, out);
    }
    for consumer in 0..clusters.len() {
        join_twins(clusters, consumer, remaps, out);
    }
    for cluster in clusters.iter() {
        let own = cluster
            .pods
            .iter()
            .filter(|listed| listed.role == PodRole::Own);
        for listed in own {
            let consumer = liqo::claimed_consumer(listed.pod);
            if let Some(consumer) = clusters
                .iter()
                .find(|s| Some(s.config.liqo_id()) == consumer)
            {
                let message = format!(
                    "it is labelled as hosted for `{}`, but its namespace or a twin does not \
                     confirm that, so it counts as this cluster's own pod",
                    consumer.name()
                );
                NoticeKind::UnconfirmedPod.report(out, &cluster.origin(&listed.pod.key), message);
            }
        }
    }
}

fn write_own(at: usize, cluster: &mut ClusterState<'_>, claims: &Claims<'_>, out: &mut Document) {
    let inventory = cluster.inventory;
    let kept = |key: &Key, reported: &mut dyn Iterator<Item = IpAddr>| {
        let kept = reported.filter(|&address| claims.holder(at, address) == Some(key));
        let mut kept: Vec<IpAddr> = kept.collect();
        kept.sort_unstable();
        kept.dedup();
        kept
    };
    for machine in machines(inventory) {
        let node = machine.node;
        // The listed addresses come first, so that a question that names the node uses one of them.
        let mut addresses = kept(&node.key, &mut node.spec.addresses.iter().copied());
        let mut of_plugin = kept(&node.key, &mut machine.plugin_addresses());
        of_plugin.retain(|address| addresses.binary_search(address).is_err());
        addresses.append(&mut of_plugin);
        if !addresses.is_empty() {
            let mut endpoint = Endpoint {
                kind: EndpointKind::Node,
                cluster: cluster.name().clone(),
                name: node.key.name.clone(),
                uid: node.meta.uid.clone(),
                addresses,
                labels: with_cluster(&node.meta.labels, cluster.name()),
                ..Endpoint::default()
            };
            let size = labels_size(&node.meta.labels) + text_size(node.meta.uid.as_deref());
            if let Err(over) = cluster.budget.allowance("").spend_entry(size) {
                (endpoint.uid, endpoint.labels) = Default::default();
                endpoint.tags.push(cluster.close(out, &node.key, over));
            }
            out.endpoints.push(endpoint);
        }
    }
    for pod in inventory.pods.iter() {
        if pod.spec.host_network {
            let is_ours = |a: &IpAddr| {
                claims.holder(at, *a).is_some() || claims.other_owner(at, *a).is_none()
            };
            let addresses: Vec<_> = pod.spec.addresses.iter().copied().filter(is_ours).collect();
            if !addresses.is_empty() {
                out.endpoints.push(Endpoint {
                    kind: EndpointKind::HostPod,
                    ..pod_endpoint(cluster, pod, addresses)
                });
            }
            continue;
        }
        let addresses = kept(&pod.key, &mut pod.spec.addresses.iter().copied());
        if !addresses.is_empty() {
            add_pod(cluster, pod, &addresses, out.endpoints.len(), PodRole::Own);
            let endpoint = match pay_for(cluster, pod) {
                Ok(()) => Endpoint {
                    uid: pod.meta.uid.clone(),
                    labels: pod_labels(pod, cluster.name()),
                    ports: pod.spec.ports.clone(),
                    tunnel_gateway: liqo::gateway_peer(cluster, pod).is_some(),
                    node: Some(pod.spec.node.clone()).filter(|node| !node.is_empty()),
                    ..pod_endpoint(cluster, pod, addresses)
                },
                Err(over) => Endpoint {
                    tags: vec![cluster.close(out, &pod.key, over)],
                    ..pod_endpoint(cluster, pod, addresses)
                },
            };
            out.endpoints.push(endpoint);
        }
    }
}

/// Pays for the text that `pod` puts into its endpoint.
fn pay_for(cluster: &ClusterState<'_>, pod: &Entry<Pod>) -> Metered {
    let namespace = pod.key.namespace.as_str();
    if let Some(&over) = cluster.oversize_namespaces.get(namespace) {
        return Err(over);
    }
    let names = pod
        .meta
        .uid
        .iter()
        .chain([&pod.spec.node, &pod.spec.service_account]);
    let size = labels_size(&pod.meta.labels)
        + ports_size(&pod.spec.ports)
        + text_size(names.map(|name| name.as_str()));
    cluster.budget.allowance(namespace).spend_entry(size)
}

fn pod_endpoint(cluster: &ClusterState<'_>, pod: &Entry<Pod>, addresses: Vec<IpAddr>) -> Endpoint {
    let workload = cluster.inventory.outermost(pod);
    Endpoint {
        cluster: cluster.name().clone(),
        namespace: pod.key.namespace.clone(),
        name: pod.key.name.clone(),
        workload: workload.map(|(kind, name)| format_compact!("{kind}/{name}")),
        stand_in: pod.spec.stand_in,
        addresses,
        ..Endpoint::default()
    }
}

fn add_pod<'a>(
    cluster: &mut ClusterState<'a>,
    pod: &'a Entry<Pod>,
    at: &[IpAddr],
    endpoint: usize,
    role: PodRole,
) {
    for &address in at {
        cluster
            .by_address
            .entry(address)
            .or_insert(cluster.pods.len());
    }
    cluster.pods.push(ListedPod {
        pod,
        endpoint,
        role,
    });
}

/// Joins each twin of `consumer` to the pod that its provider hosts. A twin with no such pod is
/// left out, so a consumer cannot add endpoints to its provider.
fn join_twins(
    clusters: &mut [ClusterState<'_>],
    consumer: usize,
    remaps: &Remaps<'_>,
    out: &mut Document,
) {
    let inventory = clusters[consumer].inventory;
    let providers = liqo::virtual_nodes(clusters, &clusters[consumer]);
    if providers.is_empty() {
        return;
    }
    let hosted = hosted_for(clusters, consumer, remaps, out);
    let mut joined = HashSet::new();
    let is_offloaded = |pod: &&Entry<Pod>| providers.contains_key(pod.spec.node.as_str());
    for twin in by_precedence(inventory.pods.iter().filter(is_offloaded)) {
        let provider = providers[twin.spec.node.as_str()];
        let addresses = &twin.spec.addresses;
        let found = addresses
            .iter()
            .find_map(|&seen| hosted.get(&(provider, seen)));
        let Some(&at) = found.filter(|&&at| liqo::is_twin(twin) && joined.insert((provider, at)))
        else {
            if !addresses.is_empty() {
                let message = format!(
                    "it is left out, because it is not the twin of a pod that `{}` reports as hosted",
                    clusters[provider].name()
                );
                NoticeKind::UnconfirmedPod.report(
                    out,
                    &clusters[consumer].origin(&twin.key),
                    message,
                );
            }
            continue;
        };
        let (cluster, position) = (consumer, clusters[consumer].pods.len());
        let listed = &mut clusters[provider].pods[at];
        listed.role = PodRole::Hosted {
            cluster,
            twin: position,
        };
        let index = listed.endpoint;
        add_twin(out, index, &clusters[consumer], twin);
        let real = out.endpoints[index].addresses.iter();
        let seen: Vec<_> = real
            .map(|&real| remaps.seen(consumer, provider, real))
            .collect();
        add_pod(
            &mut clusters[consumer],
            twin,
            &seen,
            index,
            PodRole::Twin { cluster: provider },
        );
    }
}

/// The positions of the pods that other clusters report as hosted for `consumer`. The key is the
/// provider, and the pod's address as the consumer sees it.
fn hosted_for(
    clusters: &[ClusterState<'_>],
    consumer: usize,
    remaps: &Remaps<'_>,
    out: &Document,
) -> HashMap<(usize, IpAddr), usize> {
    let id = Some(clusters[consumer].config.liqo_id());
    let mut hosted = HashMap::new();
    for (provider, cluster) in clusters
        .iter()
        .enumerate()
        .filter(|(at, _)| *at != consumer)
    {
        for (at, listed) in cluster.pods.iter().enumerate() {
            let namespace = &listed.pod.key.namespace;
            if listed.role == PodRole::Own
                && liqo::claimed_consumer(listed.pod) == id
                && cluster.namespace_label(namespace, REMOTE_CLUSTER) == id
            {
                for &real in &out.endpoints[listed.endpoint].addresses {
                    hosted.insert((provider, remaps.seen(consumer, provider, real)), at);
                }
            }
        }
    }
    hosted
}

/// Gives the endpoint at `index` its owner, and the identity that it has there.
fn add_twin(out: &mut Document, index: usize, consumer: &ClusterState<'_>, twin: &Entry<Pod>) {
    let mut alias = Alias {
        listed_in: consumer.name().clone(),
        namespace: twin.key.namespace.clone(),
        name: twin.key.name.clone(),
        ..Alias::default()
    };
    match pay_for(consumer, twin) {
        Ok(()) => {
            alias.labels = pod_labels(twin, consumer.name());
            // Of two ports with one name, the provider's is kept.
            let named = &mut out.endpoints[index].ports;
            let all = twin.spec.ports.iter().chain(named.iter());
            *named = all
                .map(|(name, ports)| (name.clone(), ports.clone()))
                .collect();
        }
        Err(over) => alias.tags.push(consumer.close(out, &twin.key, over)),
    }
    let endpoint = &mut out.endpoints[index];
    endpoint.owner = Some(consumer.name().clone());
    endpoint.aliases.push(alias);
    // In the provider the pod's controller is Liqo's ShadowPod, so the twin's is more useful.
    endpoint.workload = pod_endpoint(consumer, twin, Vec::new()).workload;
}
