//! Turns nodes and pods into endpoints, and joins each offloaded pod with its twin.

use std::net::IpAddr;

use compact_str::format_compact;
use hashbrown::{HashMap, HashSet};
use picket_model::{Alias, Document, Endpoint, Kind as EndpointKind};

use super::claims::{Claims, by_precedence};
use super::{Listed, Role, Site, with_cluster};
use crate::dialects::liqo::{self, Network};
use crate::inventory::Entry;
use crate::resources::Pod;
use crate::{Key, NoticeKind};

pub fn place(
    sites: &mut [Site<'_>],
    claims: &Claims<'_>,
    network: &Network<'_>,
    out: &mut Document,
) {
    for (at, site) in sites.iter_mut().enumerate() {
        place_own(at, site, claims, out);
    }
    for consumer in 0..sites.len() {
        join_twins(sites, consumer, network, out);
    }
    for site in sites.iter() {
        let own = site.pods.iter().filter(|listed| listed.role == Role::Own);
        for listed in own {
            let consumer = liqo::claimed_consumer(listed.pod);
            if let Some(consumer) = sites.iter().find(|s| Some(s.config.liqo_id()) == consumer) {
                let message = format!(
                    "labelled as hosted for `{}`, but its namespace or a twin does not confirm \
                     that: it counts as this cluster's own pod",
                    consumer.name()
                );
                NoticeKind::UnconfirmedPod.report(out, &site.origin(&listed.pod.key), message);
            }
        }
    }
}

fn place_own(at: usize, site: &mut Site<'_>, claims: &Claims<'_>, out: &mut Document) {
    let inventory = site.inventory;
    let kept = |key: &Key, reported: &[IpAddr]| {
        let mut kept: Vec<IpAddr> = reported.to_vec();
        kept.retain(|&address| claims.holder(at, address) == Some(key));
        kept.sort_unstable();
        kept.dedup();
        Some(kept).filter(|kept| !kept.is_empty())
    };
    for node in inventory.nodes.iter() {
        out.endpoints.extend(
            kept(&node.key, &node.spec.addresses).map(|addresses| Endpoint {
                kind: EndpointKind::Node,
                cluster: site.name().clone(),
                name: node.key.name.clone(),
                uid: node.meta.uid.clone(),
                addresses,
                labels: with_cluster(&node.meta.labels, site.name()),
                ..Endpoint::default()
            }),
        );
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
                    ..named(site, pod, addresses)
                });
            }
        } else if let Some(addresses) = kept(&pod.key, &pod.spec.addresses) {
            list(site, pod, &addresses, out.endpoints.len(), Role::Own);
            out.endpoints.push(Endpoint {
                uid: pod.meta.uid.clone(),
                labels: with_cluster(&pod.meta.labels, site.name()),
                ports: pod.spec.ports.clone(),
                node: Some(pod.spec.node.clone()).filter(|node| !node.is_empty()),
                ..named(site, pod, addresses)
            });
        }
    }
}

fn named(site: &Site<'_>, pod: &Entry<Pod>, addresses: Vec<IpAddr>) -> Endpoint {
    let workload = site.inventory.outermost(pod);
    Endpoint {
        cluster: site.name().clone(),
        namespace: pod.key.namespace.clone(),
        name: pod.key.name.clone(),
        workload: workload.map(|(kind, name)| format_compact!("{kind}/{name}")),
        stand_in: pod.spec.stand_in,
        addresses,
        ..Endpoint::default()
    }
}

fn list<'a>(site: &mut Site<'a>, pod: &'a Entry<Pod>, at: &[IpAddr], endpoint: usize, role: Role) {
    for &address in at {
        site.by_address.entry(address).or_insert(site.pods.len());
    }
    site.pods.push(Listed {
        pod,
        endpoint,
        role,
    });
}

/// A twin adds nothing of its own: it only confirms a pod that the provider reports as hosted.
fn join_twins(sites: &mut [Site<'_>], consumer: usize, network: &Network<'_>, out: &mut Document) {
    let inventory = sites[consumer].inventory;
    let providers = liqo::virtual_nodes(sites, &sites[consumer]);
    if providers.is_empty() {
        return;
    }
    let hosted = hosted_for(sites, consumer, network, out);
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
                    "left out: it is no twin of a pod that `{}` reports as hosted",
                    sites[provider].name()
                );
                NoticeKind::UnconfirmedPod.report(out, &sites[consumer].origin(&twin.key), message);
            }
            continue;
        };
        let (site, position) = (consumer, sites[consumer].pods.len());
        let listed = &mut sites[provider].pods[at];
        listed.role = Role::Hosted {
            site,
            twin: position,
        };
        let index = listed.endpoint;
        let endpoint = &mut out.endpoints[index];
        adopt(endpoint, &sites[consumer], twin);
        let real = endpoint.addresses.iter();
        let seen: Vec<_> = real
            .map(|&real| network.seen(consumer, provider, real))
            .collect();
        list(
            &mut sites[consumer],
            twin,
            &seen,
            index,
            Role::Twin { site: provider },
        );
    }
}

/// The pods that others say they host for `consumer`, by provider and address as it sees them.
fn hosted_for(
    sites: &[Site<'_>],
    consumer: usize,
    network: &Network<'_>,
    out: &Document,
) -> HashMap<(usize, IpAddr), usize> {
    let id = Some(sites[consumer].config.liqo_id());
    let mut hosted = HashMap::new();
    for (provider, site) in sites.iter().enumerate().filter(|(at, _)| *at != consumer) {
        for (at, listed) in site.pods.iter().enumerate() {
            let namespace = &listed.pod.key.namespace;
            if listed.role == Role::Own
                && liqo::claimed_consumer(listed.pod) == id
                && site.namespace_label(namespace, liqo::REMOTE_CLUSTER) == id
            {
                for &real in &out.endpoints[listed.endpoint].addresses {
                    hosted.insert((provider, network.seen(consumer, provider, real)), at);
                }
            }
        }
    }
    hosted
}

fn adopt(endpoint: &mut Endpoint, consumer: &Site<'_>, twin: &Entry<Pod>) {
    endpoint.owner = Some(consumer.name().clone());
    endpoint.aliases.push(Alias {
        listed_in: consumer.name().clone(),
        namespace: twin.key.namespace.clone(),
        name: twin.key.name.clone(),
        labels: with_cluster(&twin.meta.labels, consumer.name()),
        tags: Vec::new(),
    });
    // In the provider, its controller is only Liqo's ShadowPod.
    endpoint.workload = named(consumer, twin, Vec::new()).workload;
    for (name, ports) in twin.spec.ports.iter() {
        if endpoint.ports.get(name).is_none() {
            endpoint.ports.update(name, |new| new.clone_from(ports));
        }
    }
}
