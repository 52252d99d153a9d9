//! The addresses that network plugins and clouds give a node.

use picket_model::Kind;
use serde_json::Value;

use crate::support::*;

const RANGES: &str = "cluster = [{name = 'east', pod_cidrs = ['10.1.0.0/16', 'fd01::/48']}]";

fn annotated(annotations: &str) -> Value {
    node("n1", "192.168.1.1").with(&format!("metadata: {{annotations: {{{annotations}}}}}"))
}

/// The addresses of the one node of `clusters`.
fn addresses(clusters: &Clusters) -> String {
    let policy = clusters.export().0;
    let node = policy.endpoints().find(|it| it.kind == Kind::Node).unwrap();
    let addresses: Vec<_> = node.addresses.iter().map(|it| it.to_string()).collect();
    addresses.join(" ")
}

#[test]
fn a_pod_keeps_an_address_that_its_node_lists_unless_it_is_the_first_of_its_family() {
    let listed =
        ["10.1.0.2", "10.1.1.1", "10.1.1.9", "'fd01::1'"].map(|it| format!("{{address: {it}}}"));
    let aws = object(
        "v1",
        "Node",
        "n1",
        &format!("status: {{addresses: [{}]}}", listed.join(",")),
    );
    let clusters = town().east([aws, netpol("bank/p", ""), pod("bank/six", "fd01::1")]);
    assert_eq!(addresses(&clusters), "10.1.0.2 10.1.1.9 fd01::1");
    clusters.expect("web 10.1.1.1 tcp/1 deny");
    let finished = clusters.edit("east", "ledger", "status: {phase: Succeeded}");
    assert_eq!(addresses(&finished), "10.1.0.2 10.1.1.1 10.1.1.9 fd01::1");
}

#[test]
fn a_calico_node_has_its_overlay_and_tunnel_addresses_unless_a_pod_has_them() {
    let clusters = town().config(RANGES).east([
        netpol("bank/p", ""),
        annotated(
            "projectcalico.org/IPv4Address: 172.16.0.1/24, projectcalico.org/IPv6Address: 'fd09::1/64',
             projectcalico.org/IPv4IPIPTunnelAddr: 10.1.7.1, projectcalico.org/IPv4VXLANTunnelAddr: 10.1.1.1,
             projectcalico.org/IPv4WireguardInterfaceAddr: 10.1.7.3, projectcalico.org/IPv6VXLANTunnelAddr: '',
             projectcalico.org/IPv6WireguardInterfaceAddr: 'fd01::7'",
        ),
    ]);
    assert_eq!(
        addresses(&clusters),
        "192.168.1.1 10.1.7.1 10.1.7.3 172.16.0.1 fd01::7 fd09::1"
    );
    clusters.expect("10.1.7.1 web tcp/1 allow\n 10.1.7.2 web tcp/1 deny\n web 10.1.1.1 tcp/1 deny");
}

#[test]
fn only_a_flannel_node_has_the_first_two_addresses_of_its_pod_ranges() {
    let ranges = "podCIDRs: [10.1.3.0/24, 'fd01:0:0:3::/64']";
    let flannel = annotated("flannel.alpha.coreos.com/public-ip: 172.16.0.1").spec(ranges);
    assert_eq!(
        addresses(&east([flannel])),
        "192.168.1.1 10.1.3.0 10.1.3.1 172.16.0.1 fd01:0:0:3:: fd01:0:0:3::1"
    );
    assert_eq!(
        addresses(&east([annotated("").spec(ranges)])),
        "192.168.1.1"
    );
}

#[test]
fn a_cilium_node_adds_addresses_and_replaces_the_node_s_pod_range() {
    let cilium = object("cilium.io/v2", "CiliumNode", "n1", "").spec(
        "addresses: [{type: InternalIP, ip: 172.16.0.1}, {type: CiliumInternalIP, ip: 10.1.0.77}],
         ipam: {podCIDRs: [10.1.0.0/22]}",
    );
    let clusters = town().east([annotated("").spec("podCIDR: 10.9.0.0/24"), cilium]);
    assert_eq!(addresses(&clusters), "192.168.1.1 10.1.0.77 172.16.0.1");
    clusters
        .expect("10.1.0.77 web tcp/1 allow\n 10.1.0.78 web tcp/1 deny\n 10.9.0.5 web tcp/1 allow")
        .notes_nothing();
}

#[test]
fn declared_pod_ranges_replace_the_nodes_and_pods_outside_all_are_reported() {
    let unused = town().east([annotated("").spec("podCIDR: 192.168.1.0/24")]);
    unused
        .config(RANGES)
        .expect("192.168.1.50 web tcp/1 allow\n 10.1.9.9 web tcp/1 deny")
        .notes_nothing();
    unused
        .export()
        .notes("outside-pod-range", "within 10.1.0.0/16.");
    let stray = unused.config(RANGES).east([pod("ops/far", "172.20.3.4")]);
    stray
        .export()
        .notes("outside-pod-range", "within 172.20.0.0/16.");
}
