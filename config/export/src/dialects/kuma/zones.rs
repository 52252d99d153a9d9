//! Zone ingresses and egresses, through which the zones of a mesh reach each other.
//!
//! A zone ingress routes mutual TLS by its server name, so the border cannot tell which pod a client
//! wants. It admits members and zone egresses to the listener, and leaves permissions to the mesh.

use compact_str::format_compact;
use picket_model::{Action, Document, End, Name, Port, Ports, Protocol, Selector};

use super::clients::{members, tagged};
use super::members::{is_standalone, mesh_of, services_by_pod};
use super::proxy::Proxy;
use crate::dialects::writer::{RuleWriter, Traffic, anyone, declare};
use crate::notice::NoticeKind;
use crate::objects::annotations::{KUMA_EGRESS, KUMA_INGRESS};
use crate::world::budget::STEP;
use crate::world::{ClusterState, ListedPod, PodRole, World};

const TIER: &str = "listeners";
const RULE: &str = "a member or zone egress, to a zone proxy's listener";
/// The annotation of each kind of standalone zone proxy, and its port if no Service selects it.
const STANDALONE: [(&str, u16); 2] = [(KUMA_INGRESS, 10001), (KUMA_EGRESS, 10002)];
/// The tag and port name of a standalone zone proxy.
const STANDALONE_LISTENER: &str = "zone-listener:*";

/// The tag of the standalone zone egresses of the clusters that enforce `mesh`.
fn egress_tag(mesh: &str) -> Name {
    format_compact!("zone-egress:{mesh}")
}

/// The tag of the pods in those clusters whose own mesh is not enforced.
fn other_mesh_tag(mesh: &str) -> Name {
    format_compact!("beside-mesh:{mesh}")
}

fn mark_listeners(listed: &ListedPod<'_>, name: &Name, ports: &[u16], out: &mut Document) {
    listed.add_tags(out, [name.clone()]);
    listed.add_ports(
        out,
        ports
            .iter()
            .map(|&port| (name.clone(), Port::new(Protocol::TCP, port))),
    );
}

fn to_listeners(from: Vec<Selector>, cluster: &ClusterState<'_>, name: &Name) -> Traffic {
    let to = Selector {
        listed_in: Some(cluster.name().clone()),
        ..tagged(vec![name.clone()])
    };
    let ports = vec![Ports::Named {
        protocol: Some(Protocol::TCP),
        name: name.clone(),
    }];
    Traffic {
        from,
        to: vec![to],
        ports,
    }
}

fn report(cluster: &ClusterState<'_>, out: &mut Document) {
    let message = "its Kuma zone proxies route by TLS server name, which picket cannot see. It admits \
                   the mesh's members and zone egresses to them, and leaves permissions to the mesh";
    NoticeKind::Unenforceable.report(out, &cluster.own_origin(), message);
}

/// Opens the listeners of the zone proxies that are members of `mesh`. `proxies` has the members of
/// each cluster.
pub fn admit_to_listeners(
    mesh: &str,
    proxies: &[Vec<Proxy<'_>>],
    writer: &RuleWriter<'_>,
    out: &mut Document,
) {
    let name = format_compact!("zone-listener:{mesh}");
    for proxies in proxies {
        let mut cluster = None;
        for proxy in proxies.iter().filter(|proxy| !proxy.listeners.is_empty()) {
            mark_listeners(proxy.listed, &name, &proxy.listeners, out);
            cluster = Some(proxy.cluster);
        }
        if let Some(cluster) = cluster {
            let from = vec![members(mesh, []), tagged(vec![egress_tag(mesh)])];
            writer.rule(out, RULE, Action::Allow, to_listeners(from, cluster, &name));
            report(cluster, out);
        }
    }
}

/// Guards the listeners of the older zone proxies. They belong to no mesh and serve all, so each
/// cluster that has any gets a stage for them.
pub fn lower_standalone(world: &World<'_>, out: &mut Document) {
    let enforcing = || {
        world
            .clusters
            .iter()
            .filter(|it| !it.config.kuma_meshes.is_empty())
    };
    let guarded: Vec<_> = enforcing().filter(|it| mark_standalone(it, out)).collect();
    for cluster in enforcing().filter(|_| !guarded.is_empty()) {
        let meshes = &cluster.config.kuma_meshes;
        for listed in cluster
            .pods
            .iter()
            .filter(|it| !matches!(it.role, PodRole::Hosted { .. }))
        {
            if mesh_of(cluster, listed, None)
                .is_some_and(|mesh| !meshes.iter().any(|it| it == mesh))
            {
                listed.add_tags(out, meshes.iter().map(|mesh| other_mesh_tag(mesh)));
            }
        }
    }
    for cluster in guarded {
        let (stage, origin) = (
            &format_compact!("{}/kuma-zone-proxies", cluster.name()),
            &cluster.own_origin(),
        );
        declare(out, stage, End::Destination, None, &[TIER]);
        let clients = cluster.config.kuma_meshes.iter().flat_map(|mesh| {
            [
                members(mesh, []),
                tagged(vec![egress_tag(mesh)]),
                tagged(vec![other_mesh_tag(mesh)]),
            ]
        });
        let (writer, name) = (
            RuleWriter {
                stage,
                tier: TIER,
                origin,
            },
            &STANDALONE_LISTENER.into(),
        );
        writer.rule(
            out,
            RULE,
            Action::Allow,
            to_listeners(clients.collect(), cluster, name),
        );
        let others = to_listeners(anyone(), cluster, name);
        writer.rule(
            out,
            "a client outside the mesh, to a zone proxy's listener",
            Action::Deny,
            others,
        );
        report(cluster, out);
    }
}

/// Tags the standalone zone proxies of `cluster`. Returns whether it has any.
fn mark_standalone(cluster: &ClusterState<'_>, out: &mut Document) -> bool {
    let mut has_any = false;
    for (listed, services) in cluster.pods.iter().zip(services_by_pod(cluster)) {
        let Some((kind, default_port)) = STANDALONE
            .into_iter()
            .find(|it| is_standalone(cluster, listed, it.0))
        else {
            continue;
        };
        let (pod, count) = (
            listed.pod,
            services.iter().map(|it| it.spec.ports.len()).sum::<usize>(),
        );
        if let Err(over) = cluster
            .budget
            .allowance(&pod.key.namespace)
            .spend(count * STEP)
        {
            let tag = cluster.close(out, &pod.key, over);
            listed.add_tags(out, [tag]);
            continue;
        }
        let targets = services
            .iter()
            .flat_map(|it| &it.spec.ports)
            .filter_map(|it| it.target_on(&pod.spec));
        let mut ports: Vec<u16> = targets.map(|port| port.number).collect();
        if ports.is_empty() {
            ports.push(default_port);
        }
        mark_listeners(listed, &STANDALONE_LISTENER.into(), &ports, out);
        if kind == KUMA_EGRESS {
            listed.add_tags(
                out,
                cluster
                    .config
                    .kuma_meshes
                    .iter()
                    .map(|mesh| egress_tag(mesh)),
            );
        }
        has_any = true;
    }
    has_any
}
