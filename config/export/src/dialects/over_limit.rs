//! Fails closed what is too large to export: a policy, a pod or node, or a whole cluster.

use compact_str::format_compact;
use picket_model::{Action, Document, End, Kind, Name, NamedPorts, Port, Selector};

use super::writer::{RuleWriter, Traffic, anyone, declare};
use crate::notice::NoticeKind;
use crate::objects::{Key, PodQuery};
use crate::world::budget::{Allowance, Metered, check_count, labels_size, ports_size, text_size};
use crate::world::{ClusterState, OVER_LIMIT_TAG, PodRole};

const TIER: &str = "limits";

/// The name of the rule that replaces an ordered policy that is over a limit, and what it does.
pub const RULE: &str = "(over a limit)";
pub const DENIES_ALL: &str =
    "it denies all traffic of its subjects, in each direction where it has rules";

/// Runs `lower` with the allowance of the object `key`. If that runs out, removes what `lower` wrote,
/// reports the `effect`, and returns false. The caller then denies what the object could deny.
pub fn try_lower(
    cluster: &ClusterState<'_>,
    key: &Key,
    effect: &str,
    out: &mut Document,
    lower: impl FnOnce(&Allowance<'_>, &mut Document) -> Metered,
) -> bool {
    let (rules, isolations, notices) = (out.rules.len(), out.isolations.len(), out.notices.len());
    let Err(over) = lower(&cluster.budget.allowance(&key.namespace), out) else {
        return true;
    };
    out.rules.truncate(rules);
    out.isolations.truncate(isolations);
    out.notices.truncate(notices);
    NoticeKind::OverLimit.report(out, &cluster.origin(key), format!("{over}, so {effect}"));
    false
}

/// The subject of a policy that is over a limit. If its label selectors are large themselves, it is
/// every pod that the policy could select.
pub fn closed_subject(cluster: &ClusterState<'_>, pods: &PodQuery) -> Selector {
    let size = pods.labels.bytes() + pods.namespace_labels.bytes();
    if size <= cluster.budget.limits.reserved_bytes {
        return cluster.subject(pods);
    }
    cluster.subject(&PodQuery {
        namespace: pods.namespace.clone(),
        ..PodQuery::default()
    })
}

/// Closes each pod that runs in `cluster` and has too many tags and port names, now that every dialect
/// has added its own. A hosted pod gets some of them from its consumer's objects.
fn close_overgrown_pods(cluster: &ClusterState<'_>, out: &mut Document) {
    for listed in &cluster.pods {
        if matches!(listed.role, PodRole::Twin { .. }) {
            continue;
        }
        let (key, endpoint) = (&listed.pod.key, &mut out.endpoints[listed.endpoint]);
        let allowance = cluster.budget.allowance(&key.namespace);
        let ports = ports_size(&endpoint.ports);
        let from_consumer = match listed.role {
            PodRole::Own => 0,
            _ => ports.saturating_sub(ports_size(&listed.pod.spec.ports)),
        };
        let tags = text_size(endpoint.tags.iter().map(Name::as_str));
        let checked = allowance
            .spend(from_consumer)
            .and_then(|()| allowance.check_entry(labels_size(&endpoint.labels) + tags + ports))
            .and_then(|()| check_port_names(&endpoint.ports, cluster.budget.limits.port_names));
        if let Err(over) = checked {
            (endpoint.labels, endpoint.ports) = Default::default();
            out.endpoints[listed.endpoint].tags = vec![cluster.close(out, key, over)];
        }
    }
}

fn check_port_names(named: &NamedPorts, limit: usize) -> Metered {
    if named.len() <= limit {
        return Ok(());
    }
    let mut ports: Vec<Port> = named.iter().flat_map(|(_, ports)| ports).copied().collect();
    ports.sort_unstable();
    let most = ports.chunk_by(Port::eq).map(<[Port]>::len).max();
    check_count(most.unwrap_or(0), limit, "names for one of its ports")
}

/// Denies all connections of `cluster` if it is over a limit, or else of its pods and nodes that are.
pub fn close(cluster: &ClusterState<'_>, out: &mut Document) {
    if let Some(cause) = &cluster.oversize {
        return out.close_cluster(cluster.name(), cause.clone());
    }
    close_overgrown_pods(cluster, out);
    if !cluster.has_closed_endpoints.get() {
        return;
    }
    let (name, origin) = (cluster.name(), &cluster.own_origin());
    let tagged = |kind| Selector {
        kind: Some(kind),
        listed_in: Some(name.clone()),
        tags: vec![OVER_LIMIT_TAG.into()],
        ..Selector::default()
    };
    let (rule, closed) = (
        "a pod or node that is too large to export",
        vec![tagged(Kind::Pod), tagged(Kind::Node)],
    );
    let stage = &format_compact!("{name}/limits");
    declare(out, stage, End::Destination, None, &[TIER]);
    // The first stage that denies is the one that is reported.
    out.stages.rotate_right(1);
    let writer = RuleWriter {
        stage,
        tier: TIER,
        origin,
    };
    writer.rule(
        out,
        rule,
        Action::Deny,
        Traffic::all_ports(closed.clone(), anyone()),
    );
    writer.rule(
        out,
        rule,
        Action::Deny,
        Traffic::all_ports(anyone(), closed),
    );
}
