//! Notes on why a connection may be denied, inspected or not seen, although the rules look right.

use picket_model::{AllowOrDeny, Kind};
use picket_policy::{Connection, Snapshot};

use super::answer::{Answer, PartyKind, Reason};
use crate::names::list;
use crate::{Family, PortSet, RequestRules};

pub(super) fn add(answer: &mut Answer) {
    for party in [&answer.source, &answer.destination] {
        if party.kind == PartyKind::Ambiguous {
            answer.notes.push(format!(
                "More than one endpoint has {0}. Write CLUSTER/{0} or the pod's name. The border \
                 tells them apart only if their clusters are behind different ports.",
                party.address
            ));
        }
    }
    if answer.source.kind == PartyKind::Service {
        answer.notes.push(format!(
            "{} is a Service's address. As a source it is only an address: no rule for the \
             Service's pods matches it.",
            answer.source.address
        ));
    }
    if let Some(other) = &answer.other_family {
        answer.notes.push(format!(
            "The families differ. This answer is for {}; over {} it is {}.",
            Family::of(answer.source.address).title(),
            other.family.title(),
            other.decision
        ));
    }
    if let (false, Some(cluster)) = (answer.crosses_border, &answer.source.cluster) {
        answer.notes.push(format!(
            "Both ends are in {cluster}, so this would not cross the border and picket would not \
             see it."
        ));
    }
}

/// Notes a denied source that is a node, and names a pod on it that would be allowed as itself.
pub(super) fn add_masquerade(snapshot: &Snapshot, connection: &Connection, answer: &mut Answer) {
    let source = &connection.source;
    let node = snapshot.endpoint(source).filter(|it| it.kind == Kind::Node);
    let is_denied = (answer.verdict, answer.reason) == (AllowOrDeny::Deny, Reason::Rule);
    let (Some(node), Some(cluster), true) =
        (node, source.cluster(), is_denied && answer.crosses_border)
    else {
        return;
    };
    let mut pods = snapshot.policy().endpoints().filter(|pod| {
        pod.kind == Kind::Pod
            && pod.cluster == node.cluster
            && pod.node.as_ref() == Some(&node.name)
    });
    let allowed = pods.find(|pod| {
        let addresses = pod.addresses.iter();
        let mut addresses = addresses.filter(|it| it.is_ipv4() == source.address().is_ipv4());
        addresses.any(|&address| {
            let pod = snapshot.locate_in(cluster, address);
            (snapshot.judge(&pod, &connection.destination, connection.port, |_| {})).opens()
        })
    });
    let allowed =
        allowed.map(|pod| format!(" {} runs there and would be allowed.", pod.identity()));
    answer.notes.push(format!(
        "The source is a node's address, so it may be a pod that the node has masqueraded, and no \
         rule for that pod matches.{} If so, turn masquerading off towards the other cluster's \
         ranges.",
        allowed.unwrap_or_default()
    ));
}

/// Notes the ports of a Service that lacks the one that was dialled.
pub(super) fn add_service_ports(service: &picket_model::Service, answer: &mut Answer) {
    let ports = PortSet::from_iter(service.ports.iter().map(|it| it.port));
    if answer.reason == Reason::NoBackends && !ports.is_empty() && !ports.contains(answer.port) {
        let port = answer.port;
        (answer.notes).push(format!("The Service has no port {port}, only {ports}."));
    }
}

/// Notes the later stages that deny too, since lifting the first denial would not be enough.
pub(super) fn add_other_denials(answer: &mut Answer) {
    let denials = (answer.stages.iter()).filter(|it| it.verdict == AllowOrDeny::Deny);
    let others = Vec::from_iter(denials.skip(1).map(|it| format!("by {}", it.rule)));
    if !others.is_empty() {
        (answer.notes).push(format!("It is also denied {}.", list(&others)));
    }
}

/// Adds the rules that decide the requests of `connection`, which is inspected.
pub(super) fn add_request_rules(snapshot: &Snapshot, connection: &Connection, answer: &mut Answer) {
    answer.requests = RequestRules::of(snapshot, &snapshot.request_rules(connection));
    let mut rules = answer.requests.0.iter().flat_map(|stage| &stage.rules);
    let refuses_tls = rules.any(|rule| {
        rule.encrypted_http == AllowOrDeny::Deny && rule.requests.iter().any(|it| it.tests_http())
    });
    if answer.reason == Reason::EncryptedHttp || answer.request.is_none() && refuses_tls {
        let note = "TLS hides what these rules test. If a mesh encrypts this connection and checks \
                    the conditions itself, set `encrypted_http = \"allow\"`: for the cluster in \
                    clusters.toml, or on a rule that you wrote.";
        answer.notes.push(note.into());
    }
}
