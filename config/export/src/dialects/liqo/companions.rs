//! Writes NetworkPolicies with which a provider's network plugin can enforce protected borders
//! between its own pods and those it hosts. That traffic never reaches the box. The policies are
//! annotated so that the export ignores them.
//!
//! They are marked for the export to ignore, since the border knows the mode itself.

use std::collections::BTreeMap;

use picket_model::{Cidr, Document, LabelSelector, Labels, Name, Ports};
use serde_json::{Value, json};

use crate::config::{Config, Mode};
use crate::objects::annotations::IGNORE;
use crate::objects::liqo::REMOTE_CLUSTER;
use crate::objects::network_policy::{Peer, PortEntry};
use crate::objects::{Direction, Inventories};
use crate::world::budget::{Allowance, Metered, STEP};
use crate::world::{CLUSTER_LABEL, ClusterState, NAMESPACE_LABEL, World};

/// The cost of one range, port or requirement in a policy's JSON.
const VALUE_BYTES: usize = 64;
/// The cost of a policy, beside those.
const POLICY_BYTES: usize = 2 << 10;

/// A YAML file for each provider in a protected-borders peering, by the provider's name.
pub fn companions(config: &Config, inventories: &Inventories) -> BTreeMap<Name, String> {
    let mut resolved = Document::default();
    let world = World::build(config, inventories, &mut resolved);
    let mut files = BTreeMap::<Name, String>::new();
    for peering in config
        .peerings
        .iter()
        .filter(|p| p.mode == Mode::ProtectedBorders)
    {
        let Some((consumer, provider)) = world
            .cluster(&peering.consumer)
            .zip(world.cluster(&peering.provider))
        else {
            continue;
        };
        let header = || {
            format!(
                "# Written by `picket export`. Apply it to {}.\n",
                provider.name()
            )
        };
        let file = files.entry(provider.name().clone()).or_insert_with(header);
        let id = consumer.config.liqo_id();
        let namespaces = provider.namespaces.keys();
        for namespace in
            namespaces.filter(|n| provider.namespace_label(n, REMOTE_CLUSTER) == Some(id))
        {
            let allowance = provider.budget.allowance(namespace);
            let policies = || {
                let ranges =
                    pod_ranges(consumer, &resolved).len() + pod_ranges(provider, &resolved).len();
                allowance.spend((ranges + resolved.remaps.len()) * VALUE_BYTES)?;
                let holes = holes(provider, namespace, &resolved, &allowance)?;
                Metered::Ok((shield(consumer, provider, &resolved), holes))
            };
            let (shield, holes) = policies().unwrap_or_else(|over| {
                log::warn!(
                    "Namespace {}/{namespace}: {over}, so its companion policy allows nothing",
                    provider.name()
                );
                (
                    json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}),
                    Vec::new(),
                )
            });
            let holes = holes.into_iter().enumerate();
            let holes = holes.map(|(at, spec)| (format!("picket-hole-{at}"), spec));
            for (name, spec) in [("picket-shield".into(), shield)].into_iter().chain(holes) {
                let policy = json!({
                    "apiVersion": "networking.k8s.io/v1",
                    "kind": "NetworkPolicy",
                    "metadata": {
                        "name": name,
                        "namespace": namespace,
                        "labels": {"app.kubernetes.io/managed-by": "picket"},
                        "annotations": {IGNORE: "true"},
                    },
                    "spec": spec,
                });
                *file += "---\n";
                *file += &serde_saphyr::to_string(&policy).expect("JSON is YAML");
            }
        }
    }
    files
}

fn pod_ranges<'a>(cluster: &ClusterState<'_>, resolved: &'a Document) -> &'a [Cidr] {
    let cluster = resolved
        .clusters
        .iter()
        .find(|it| it.name == cluster.name());
    cluster.map_or(&[], |cluster| &cluster.pod_cidrs)
}

/// Isolates a hosted namespace from all pods but the consumer's. Hosts outside stay reachable.
fn shield(consumer: &ClusterState<'_>, provider: &ClusterState<'_>, resolved: &Document) -> Value {
    let hosted =
        json!({"namespaceSelector": {"matchLabels": {REMOTE_CLUSTER: consumer.config.liqo_id()}}});
    let remaps = resolved.remaps.iter();
    let remaps: Vec<_> = remaps
        .filter(|r| r.cluster == consumer.name() && r.seen_by == provider.name())
        .collect();
    let is_remapped = |range: &&Cidr| remaps.iter().any(|remap| remap.real.covers(**range));
    let plain = pod_ranges(consumer, resolved)
        .iter()
        .filter(|range| !is_remapped(range));
    let seen = plain.chain(remaps.iter().map(|remap| &remap.seen));
    let mut from = vec![hosted];
    from.extend(seen.map(|range| json!({"ipBlock": {"cidr": range}})));

    let mut to = from.clone();
    for (everything, is_ipv4) in [("0.0.0.0/0", true), ("::/0", false)] {
        let own = pod_ranges(provider, resolved).iter();
        let own: Vec<_> = own
            .filter(|range| range.first().is_ipv4() == is_ipv4)
            .collect();
        // Without the provider's pod ranges, this block would include its pods.
        if !own.is_empty() {
            to.push(json!({"ipBlock": {"cidr": everything, "except": own}}));
        }
    }
    json!({
        "podSelector": {},
        "policyTypes": ["Ingress", "Egress"],
        "ingress": [{"from": from}],
        "egress": [{"to": to}],
    })
}

/// An egress policy for each hole that applies to the hosted pods of `namespace`.
fn holes(
    provider: &ClusterState<'_>,
    namespace: &str,
    resolved: &Document,
    allowance: &Allowance<'_>,
) -> Metered<Vec<Value>> {
    let labels = &provider.namespaces[namespace];
    let ranges = pod_ranges(provider, resolved);
    let mut holes = Vec::new();
    for policy in provider.inventory.network_policies.iter() {
        allowance.spend(STEP)?;
        let is_hosted = provider
            .namespace_label(&policy.key.namespace, REMOTE_CLUSTER)
            .is_some();
        if is_hosted || !policy.spec.isolates(Direction::Ingress) {
            continue;
        }
        let servers = &policy.spec.pod_selector.0;
        for rule in policy.spec.rules(Direction::Ingress) {
            allowance.spend(STEP)?;
            for peer in rule.peers {
                let Some(clients) = clients(provider, labels, ranges, peer, allowance)? else {
                    continue;
                };
                let selectors = servers.bytes() + clients.bytes();
                allowance.spend(POLICY_BYTES + selectors + rule.ports.len() * VALUE_BYTES)?;
                let server = json!({
                    "namespaceSelector": {"matchLabels": {NAMESPACE_LABEL: policy.key.namespace}},
                    "podSelector": selector(servers),
                });
                let ports: Vec<Value> = rule.ports.iter().map(port).collect();
                holes.push(json!({
                    "podSelector": selector(&clients),
                    "policyTypes": ["Egress"],
                    "egress": [{"to": [server], "ports": ports}],
                }));
            }
        }
    }
    Ok(holes)
}

/// The pods that `peer` matches in a hosted namespace that has these `labels`, if there can be any.
fn clients(
    provider: &ClusterState<'_>,
    labels: &Labels,
    ranges: &[Cidr],
    peer: &Peer,
    allowance: &Allowance<'_>,
) -> Metered<Option<LabelSelector>> {
    Ok(match peer {
        Peer::Pods {
            namespaces: None, ..
        } => allowance.spend(STEP).map(|()| None)?,
        Peer::Pods {
            namespaces: Some(namespaces),
            pods,
        } => {
            let pods = pods.clone().unwrap_or_default().0;
            allowance.spend(STEP + namespaces.0.bytes() + pods.bytes())?;
            let is_here = (pods.get(CLUSTER_LABEL)).is_none_or(|c| c.admits(Some(provider.name())));
            (is_here && namespaces.0.matches(labels)).then_some(pods)
        }
        // A block that covers only some pods cannot be written as labels, so it opens nothing.
        Peer::Block(block) => {
            allowance.spend(STEP + ranges.len() * (1 + block.except.len()))?;
            let is_whole = |range: &Cidr| {
                block.cidr.covers(*range) && !block.except.iter().any(|e| e.overlaps(*range))
            };
            (!ranges.is_empty() && ranges.iter().all(is_whole)).then(LabelSelector::default)
        }
    })
}

/// Converts a selector to Kubernetes' form, without the cluster label, which only picket knows.
fn selector(labels: &LabelSelector) -> Value {
    let mut expressions = Vec::new();
    for (key, constraint) in labels.iter().filter(|(key, _)| *key != CLUSTER_LABEL) {
        let mut require = |operator: &str, values: &[Name]| {
            expressions.push(json!({"key": key, "operator": operator, "values": values}));
        };
        match constraint.one_of.as_deref() {
            // `In` needs a value, so two contradictory requirements express "matches nothing".
            Some([]) => ["Exists", "DoesNotExist"]
                .into_iter()
                .for_each(|op| require(op, &[])),
            Some(values) => require("In", values),
            None => {}
        }
        if !constraint.not_in.is_empty() {
            require("NotIn", &constraint.not_in);
        }
        if let Some(exists) = constraint.exists {
            require(if exists { "Exists" } else { "DoesNotExist" }, &[]);
        }
    }
    json!({"matchExpressions": expressions})
}

fn port(PortEntry(ports): &PortEntry) -> Value {
    let word = |protocol: &picket_model::Protocol| protocol.to_string().to_uppercase();
    match ports {
        Ports::Range {
            protocol, first: 0, ..
        } => json!({"protocol": word(protocol)}),
        Ports::Range {
            protocol,
            first,
            last,
        } if first == last => {
            json!({"protocol": word(protocol), "port": first})
        }
        Ports::Range {
            protocol,
            first,
            last,
        } => {
            json!({"protocol": word(protocol), "port": first, "endPort": last})
        }
        Ports::Named {
            protocol: Some(protocol),
            name,
        } => json!({"protocol": word(protocol), "port": name}),
        Ports::Named { .. } | Ports::Any => unreachable!("a NetworkPolicy's entry has a protocol"),
    }
}
