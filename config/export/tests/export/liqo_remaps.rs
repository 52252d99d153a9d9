//! Liqo's remapped and external ranges. East is the consumer and west the provider.

use picket_policy::{Compiler, Side, Sides};
use serde_json::Value;

use crate::liqo::*;
use crate::support::*;

/// Both clusters use 10.1.0.0/16, and each has a pod at 10.1.0.1.
fn overlapping(east_link: Value, west_link: Value) -> Clusters {
    east([
        virtual_node("west"),
        east_link,
        pod("home/p1", "10.1.0.1"),
        twin("shop/p4", "10.72.0.4", "west"),
    ])
    .west(hosted("shop-east/p4", "10.1.0.4"))
    .west([west_link, pod("own/p5", "10.1.0.1")])
    .west(hole(
        "{from: [{ipBlock: {cidr: 10.71.0.0/16}}], ports: [{port: 80}]}",
    ))
    .config(&mode("protected-borders"))
}

fn overlapping_v1() -> Clusters {
    overlapping(
        configuration(
            "west",
            ["10.1.0.0/16", "10.72.0.0/16"],
            ["10.70.0.0/16", "10.82.0.0/16"],
        ),
        configuration(
            "east",
            ["10.1.0.0/16", "10.71.0.0/16"],
            ["10.70.0.0/16", "10.81.0.0/16"],
        ),
    )
}

#[test]
fn remapped_ranges_are_read_from_both_liqo_versions() {
    let tunnel = |peer: &str, theirs, ours| {
        object("net.liqo.io/v1alpha1", "TunnelEndpoint", "liqo/t", "").spec(&format!(
            "clusterIdentity: {{clusterID: {peer}}}, remotePodCIDR: 10.1.0.0/16, remoteNATPodCIDR: {theirs},
             localPodCIDR: 10.1.0.0/16, localNATPodCIDR: {ours},
             remoteExternalCIDR: 10.70.0.0/16, remoteNATExternalCIDR: None"
        ))
    };
    let mut old = overlapping(
        tunnel("west", "10.72.0.0/16", "10.71.0.0/16"),
        tunnel("east", "10.71.0.0/16", "10.72.0.0/16"),
    )
    .edit(
        "west",
        "p4",
        "metadata: {labels: {virtualkubelet.liqo.io/origin: east}}",
    );
    let labels = old.objects.get_mut("west").unwrap()[1]["metadata"]["labels"].as_object_mut();
    labels.unwrap().remove("offloading.liqo.io/origin").unwrap();
    for clusters in [overlapping_v1(), old] {
        clusters.expect(
            "p1 p4 tcp/1 allow\n p1 10.72.0.4 tcp/1 allow\n p4 10.71.0.1 tcp/1 allow
             p1 p5 tcp/80 allow\n 10.71.0.1 10.72.0.1 tcp/80 allow\n p1 p5 tcp/81 deny\n p5 p1 tcp/80 deny",
        );
    }
}

#[test]
fn on_the_wire_an_overlapping_address_is_identified_by_its_side() {
    let policy = overlapping_v1().export().0;
    let snapshot = Compiler::new(Sides::new([["east"], ["west"]]))
        .compile(&policy)
        .unwrap();
    let name = |address: &str, side| {
        let place = snapshot.locate(address.parse().unwrap(), Side(side));
        snapshot.endpoint(&place).unwrap().name.clone()
    };
    assert_eq!(
        [
            name("10.1.0.1", 0),
            name("10.1.0.1", 1),
            name("10.72.0.1", 1)
        ],
        ["p1", "p5", "p5"]
    );
}

#[test]
fn a_remap_cannot_cover_another_cluster_s_addresses() {
    let shifted = configuration("east", ["10.1.0.0/24", "10.1.1.0/24"], ["10.70.0.0/16"; 2]);
    town()
        .east([netpol("bank/p", "")])
        .west([shifted, pod("lab/rig", "10.2.0.1")])
        .expect("rig 10.1.1.1 tcp/1 deny\n rig 10.1.0.1 tcp/1 allow")
        .notes("address-conflict", "Configuration west/liqo/east");
}

#[test]
fn a_peer_cannot_cancel_a_remap_or_take_its_addresses() {
    let ranges = "cluster = [{name = 'east', pod_cidrs = '10.1.0.0/16'}, {name = 'west', pod_cidrs = '10.1.0.0/16'}]\n";
    let squatter = "externalIPs: [10.71.0.1], selector: {app: p5}, ports: [{port: 1}]";
    for claim in [
        pod("own/thief", "10.72.0.9"),
        pod("own/thief", "10.71.0.1"),
        service("own/thief", squatter),
    ] {
        overlapping_v1()
            .config(ranges)
            .east([netpol(
                "home/p",
                "ingress: [{from: [{ipBlock: {cidr: 10.1.0.0/16}}]}]",
            )])
            .west([claim])
            .expect("p5 p1 tcp/1 deny\n 10.71.0.1 p5 tcp/80 allow");
    }
}

/// West's report that east sees `real` as `seen`.
fn second_hand(real: &str, seen: &str) -> Value {
    let spec = format!("clusterID: east, localPodCIDR: {real}, localNATPodCIDR: {seen}");
    object("net.liqo.io/v1alpha1", "TunnelEndpoint", "liqo/t", "").spec(&spec)
}

fn ip(name: &str, host: &str, external: &str) -> Value {
    let body = format!("spec: {{ip: '{host}'}}, status: {{ip: {external}}}");
    let id = format!("shop/{name}");
    object("ipam.liqo.io/v1alpha1", "IP", &id, &body)
}

#[test]
fn a_peer_cannot_rename_itself_or_a_third_in_another_s_rules() {
    let all_but = "ingress: [{from: [{ipBlock: {cidr: 0.0.0.0/0, except: [10.2.0.0/15]}}]}]";
    let shut = east([pod("home/p1", "10.1.0.1"), netpol("home/p", all_but)])
        .west([pod("own/p5", "10.2.0.5")])
        .add("north", [pod("own/p6", "10.3.0.6")]);
    let link = |peer, pods| configuration(peer, [pods; 2], ["10.80.0.0/16"; 2]);
    let lending = [
        link("east", "10.1.0.0/16").spec("local: {cidr: {external: [10.70.0.0/16]}}"),
        ip("five", "10.2.0.5", "10.70.0.5"),
        ip("six", "10.3.0.6", "10.70.0.6"),
    ];
    for shut in [shut.config(&mode("full")), shut] {
        let overlap = "localExternalCIDR: 10.1.0.0/16";
        shut.west([second_hand("10.2.0.0/16", "198.18.0.0/16").spec(overlap)])
            .expect("p5 p1 tcp/1 deny\n 198.18.0.5 p1 tcp/1 allow")
            .notes("unresolved", "which is left out");
        let lending = shut.west(lending.clone());
        let linked = lending.east([link("west", "10.2.0.0/16")]);
        let both_linked = linked.add("north", [link("west", "10.2.0.0/16")]);
        for clusters in [lending, linked, both_linked] {
            clusters.expect("p5 p1 tcp/1 deny\n p6 p1 tcp/1 deny");
        }
    }
}

#[test]
fn one_side_s_report_is_enough_for_a_declared_peering_with_overlapping_ranges() {
    let from_remapped = "ingress: [{from: [{ipBlock: {cidr: 10.72.0.0/16}}]}]";
    let ranges = "cluster = [{name = 'east', pod_cidrs = '10.1.0.0/16'}, {name = 'west', pod_cidrs = '10.1.0.0/16'}]\n";
    let clusters = east([pod("home/p1", "10.1.0.1"), netpol("home/p", from_remapped)]).west([
        pod("own/p5", "10.1.0.5"),
        second_hand("10.1.0.0/16", "10.72.0.0/16"),
    ]);
    (clusters.config(&format!("{ranges}{}", mode("full"))))
        .expect("p5 p1 tcp/1 allow")
        .notes("unresolved", "which is accepted");
    clusters.config(ranges).expect("p5 p1 tcp/1 deny");
}

#[test]
fn an_external_address_of_the_other_family_is_invalid() {
    east([ip("six", "fd00::5", "10.70.0.6")]).fails("status.ip: not of the same family");
}

#[test]
fn an_external_address_counts_only_if_it_resolves_to_a_pod() {
    let all = overlapping_v1()
        .east([virtual_node("north"), twin("shop/p6", "10.3.0.6", "north")])
        .east([
            ip("p6", "10.3.0.6", "10.70.0.6"),
            ip("host", "172.16.0.1", "10.70.0.7"),
            ip("all", "10.3.0.6", "10.70.0.0"),
        ])
        .add("north", hosted("shop-east/p6", "10.3.0.6"));
    all.expect(
        "10.81.0.6 p4 tcp/1 allow\n 10.70.0.6 p4 tcp/1 allow\n p4 10.81.0.6 tcp/1 allow\n p5 10.81.0.6 tcp/1 deny
         10.81.0.7 p4 tcp/1 deny\n 10.81.0.0 p5 tcp/1 deny\n p4 10.81.0.9 tcp/1 deny",
    );
    all.config("").expect("10.81.0.7 p4 tcp/1 allow");
}

#[test]
fn the_first_external_address_gets_what_the_mode_gives_its_cluster_s_pods() {
    let own_range = "spec: {local: {cidr: {external: [10.70.0.0/16]}}}";
    for name in ["segregation", "protected-borders"] {
        let remapped = overlapping_v1().config(&mode(name));
        for clusters in [remapped.edit("east", "west", own_range), remapped] {
            clusters.expect(
                "10.81.0.0 p4 tcp/1 allow\n east/10.70.0.0 p4 tcp/1 allow\n 10.81.0.1 p4 tcp/1 deny
                 10.81.0.0 p5 tcp/80 deny\n 10.82.0.0 p1 tcp/1 deny",
            );
        }
    }
    let invented = configuration("east", ["10.1.0.0/16"; 2], ["172.30.0.0/16"; 2]);
    let link = configuration("west", ["10.2.0.0/16"; 2], ["10.80.0.0/16"; 2]).with(own_range);
    peered("segregation")
        .east([link])
        .west([invented])
        .expect("10.70.0.0 p4 tcp/1 allow\n 172.30.0.0 p4 tcp/1 deny\n 10.80.0.0 p2 tcp/1 allow");
}

#[test]
fn a_node_in_a_remapped_range_matches_by_both_its_addresses() {
    let clusters = overlapping_v1()
        .config("")
        .west([node("n2", "10.1.200.1"), pod("own/p6", "10.1.200.2")]);
    let from = |block| {
        clusters.east([netpol(
            "home/p",
            &format!("ingress: [{{from: [{{ipBlock: {{{block}}}}}]}}]"),
        )])
    };
    from("cidr: 10.1.200.0/24").expect("n2 p1 tcp/1 allow\n p6 p1 tcp/1 deny");
    from("cidr: 10.72.200.0/24").expect("n2 p1 tcp/1 allow\n p6 p1 tcp/1 allow");
    from("cidr: 10.0.0.0/15, except: [10.1.200.0/30]").expect("n2 p1 tcp/1 deny");
    from("cidr: 10.1.201.0/24").expect("n2 p1 tcp/1 deny");
    let deny = "priority: 1, subject: {namespaces: {}}, egress: [{action: Deny, to: [{networks: [10.1.200.0/24]}]}]";
    clusters
        .east([object(
            "policy.networking.k8s.io/v1alpha1",
            "AdminNetworkPolicy",
            "a",
            "",
        )
        .spec(deny)])
        .expect("p1 n2 tcp/80 deny\n p1 p6 tcp/80 allow");
}
