//! Which cluster, pod or node has an address.

use picket_model::Port;
use picket_policy::{Compiler, Side, Sides};
use serde_json::Value;

use crate::liqo::configuration;
use crate::services::service_cidr;
use crate::support::*;

const RANGES: &str = "cluster = [
    {name = 'east', pod_cidrs = ['10.1.0.0/16'], networks = ['192.168.1.0/24']},
    {name = 'west', pod_cidrs = ['10.2.0.0/16']}]";

/// Only pods of `shop` may reach `bank`.
fn guarded() -> Clusters {
    let shop = "{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: shop}}}";
    town()
        .east([
            netpol("bank/p", &format!("ingress: [{{from: [{shop}]}}]")),
            node("n1", "192.168.1.1"),
        ])
        .west([pod("lab/rig", "10.2.0.1")])
}

fn with_pod_range(node: Value, range: &str) -> Value {
    node.spec(&format!("podCIDRs: [{range}]"))
}

#[test]
fn a_finished_pod_owns_no_address_in_any_order() {
    for phase in ["Succeeded", "Failed"] {
        for id in ["aaa/done", "zzz/done"] {
            let mut all =
                guarded().east([pod(id, "10.1.0.1").with(&format!("status: {{phase: {phase}}}"))]);
            all.expect("10.1.0.1 audit tcp/1 allow");
            all.objects
                .values_mut()
                .for_each(|objects| objects.reverse());
            all.expect("10.1.0.1 audit tcp/1 allow");
        }
    }
}

#[test]
fn of_two_running_pods_the_newer_has_the_address_unless_it_is_being_deleted() {
    let created = |year| format!("metadata: {{creationTimestamp: '{year}-01-01T00:00:00Z'}}");
    let both = guarded()
        .edit("east", "web", &created(2020))
        .east([pod("ops/new", "10.1.0.1").with(&created(2021))]);
    both.expect("10.1.0.1 audit tcp/1 deny");
    both.edit(
        "east",
        "new",
        "metadata: {deletionTimestamp: '2022-01-01T00:00:00Z'}",
    )
    .expect("10.1.0.1 audit tcp/1 allow");
}

#[test]
fn an_unknown_address_in_a_pod_range_is_denied() {
    let lines = "10.1.9.9 web tcp/1 deny\n web 10.1.9.9 tcp/1 deny\n web 10.9.9.9 tcp/1 allow";
    guarded().config(RANGES).expect(lines);
    town()
        .east([with_pod_range(node("n1", "192.168.1.1"), "10.1.9.0/24")])
        .expect(lines);
}

#[test]
fn a_peer_cannot_take_or_disable_a_declared_address() {
    let claims = [
        pod("shop/thief", "10.1.0.1 10.1.1.2 10.1.9.9 192.168.1.1"),
        node("thief", "10.1.0.1"),
        node("thief", "192.168.1.1"),
        with_pod_range(node("thief", "192.168.2.1"), "10.1.0.0/24"),
        with_pod_range(node("thief", "192.168.2.1"), "0.0.0.0/0"),
        service(
            "lab/thief",
            "clusterIP: 10.1.1.2, externalIPs: [10.1.9.9], selector: {app: rig}, ports: [{port: 1}]",
        ),
    ];
    for claim in claims {
        guarded()
            .config(RANGES)
            .west([claim])
            .expect(
                "10.1.0.1 10.1.1.2 tcp/1 allow\n rig 10.1.1.2 tcp/1 deny\n rig 10.1.9.9 tcp/1 deny
                 web 192.168.1.1 tcp/1 allow\n web 8.8.8.8 tcp/1 allow",
            )
            .notes("address-conflict", "belongs to the cluster `east`");
    }
}

#[test]
fn without_settings_the_nodes_ranges_decide_a_conflict() {
    guarded()
        .east([with_pod_range(node("n2", "192.168.1.2"), "10.1.0.0/16")])
        .west([pod("shop/thief", "10.1.0.1")])
        .expect("10.1.0.1 audit tcp/1 allow")
        .notes("address-conflict", "Pod west/shop/thief");
}

#[test]
fn a_node_s_range_alone_does_not_disable_another_cluster_s_pods() {
    guarded()
        .west([with_pod_range(node("thief", "192.168.2.1"), "10.1.0.0/16")])
        .expect("10.1.0.1 audit tcp/1 allow\n web 10.1.9.9 tcp/1 allow")
        .notes("address-conflict", "Node west/thief");
}

#[test]
fn a_peer_s_external_ip_does_not_take_a_service_s_address() {
    guarded()
        .east([service(
            "bank/books",
            "clusterIP: 10.96.0.1, selector: {app: audit}, ports: [{port: 1}]",
        )])
        .west([service(
            "lab/thief",
            "externalIPs: [10.96.0.1], selector: {app: rig}, ports: [{port: 1}]",
        )])
        .expect("web 10.96.0.1 tcp/1 allow\n probe 10.96.0.1 tcp/1 deny");
}

#[test]
fn declared_overlap_keeps_both_pods_and_undeclared_overlap_is_reported() {
    let both = guarded().west([pod("shop/double", "10.1.0.1")]);
    let lines = "web audit tcp/1 allow\n double audit tcp/1 deny";
    both.expect(lines)
        .notes("address-conflict", "nothing says which cluster has it");
    both.config(&RANGES.replace("10.2.0.0/16", "10.0.0.0/8"))
        .expect(lines)
        .notes_nothing();
}

#[test]
fn a_pod_outside_its_cluster_s_ranges_keeps_its_policies() {
    guarded()
        .config(RANGES)
        .east([pod("bank/stray", "172.16.0.1")])
        .expect("rig 172.16.0.1 tcp/1 deny");
}

/// Whether a box with a port each for east, west and north lets `source` reach port 1 of an address
/// on east's side.
fn reaches_east(exported: &Exported, (source, side): (&str, u8), destination: &str) -> bool {
    let sides = Sides::new([["east"], ["west"], ["north"]]);
    let snapshot = Compiler::new(sides).compile(&exported.0).unwrap();
    let [source, destination] = [(source, side), (destination, 0)]
        .map(|(address, side)| snapshot.locate(address.parse().unwrap(), Side(side)));
    let port: Port = "tcp/1".parse().unwrap();
    !source.is_elsewhere()
        && !destination.is_elsewhere()
        && (snapshot.judge(&source, &destination, port, |_| ())).is_allowed()
}

#[test]
fn a_peer_s_objects_neither_take_nor_open_a_service_s_address() {
    let (allowed, denied) = (("10.3.0.1", 2), ("10.2.0.1", 1));
    let balanced = |id, spec, address| {
        let status = format!("status: {{loadBalancer: {{ingress: [{{ip: {address}}}]}}}}");
        service(id, spec).with(&status)
    };
    let books = "clusterIP: 10.96.0.1, selector: {app: audit}, ports: [{port: 1}]";
    let clusters = guarded()
        .add("north", [pod("lab/client", allowed.0)])
        .east([
            balanced("bank/books", books, "203.0.113.2"),
            service_cidr("10.96.0.0/16"),
            netpol(
                "bank/q",
                "ingress: [{from: [{ipBlock: {cidr: 10.3.0.1/32}}]}]",
            ),
        ]);
    let declared = "cluster = [
        {name = 'east', networks = '203.0.113.0/24', service_cidrs = '10.96.0.0/16'}]";
    let open = "selector: {app: rig}, ports: [{port: 1}]";
    for address in ["203.0.113.2", "10.96.0.1"] {
        let range = format!("{address}/32");
        for claim in [
            service("lab/thief", &format!("clusterIP: {address}, {open}")),
            balanced("lab/thief", open, address),
            pod("lab/thief", address),
            node("thief", address),
            with_pod_range(node("thief", "192.168.2.1"), &range),
            configuration("north", ["10.3.9.9/32", &range], ["10.70.0.0/16"; 2]),
        ] {
            let contested = clusters.west([claim.clone()]);
            // Without declared ranges, a pod or a node beats a load balancer.
            let wins =
                (claim["kind"] == "Pod" || claim["kind"] == "Node") && address != "10.96.0.1";
            for config in [declared, ""].into_iter().take(if wins { 1 } else { 2 }) {
                let exported = contested.config(config).export();
                assert!(reaches_east(&exported, allowed, address), "{claim}");
                assert!(!reaches_east(&exported, denied, address), "{claim}");
            }
        }
    }
    let contested = clusters.west([service("lab/thief", "clusterIP: 203.0.113.2")]);
    (contested.export()).notes("address-conflict", "`west` also reports 203.0.113.2");
    (contested.config(declared).export())
        .notes("address-conflict", "belongs to the cluster `east`");
}

#[test]
fn a_peer_s_service_does_not_take_a_pod_s_address() {
    let thief = "clusterIP: 10.1.1.2, selector: {app: rig}, ports: [{port: 1}]";
    let clusters = guarded()
        .add("north", [pod("shop/client", "10.3.0.1")])
        .east([netpol(
            "bank/q",
            "ingress: [{from: [{ipBlock: {cidr: 10.3.0.1/32}}]}]",
        )])
        .west([service("lab/thief", thief)]);
    let exported = clusters.export();
    assert!(reaches_east(&exported, ("10.3.0.1", 2), "10.1.1.2"));
    assert!(!reaches_east(&exported, ("10.2.0.1", 1), "10.1.1.2"));
    let sides = Sides::new([["east"], ["west"], ["north"]]);
    let snapshot = Compiler::new(sides).compile(&exported.0).unwrap();
    let from_west = snapshot.locate("10.1.1.2".parse().unwrap(), Side(1));
    assert!(
        from_west.is_elsewhere(),
        "west may send from the pod's address"
    );
    exported.notes("address-conflict", "belongs to the cluster `east`");

    // With a ServiceCIDR around it, the peer shares the address, unless the address is declared.
    let ranged = clusters.west([service_cidr("10.1.0.0/16")]);
    for (config, notice) in [
        ("", "`east` also reports 10.1.1.2"),
        (RANGES, "10.1.1.2 is left out"),
    ] {
        let exported = ranged.config(config).export();
        assert!(reaches_east(&exported, ("10.3.0.1", 2), "10.1.1.2"));
        assert!(!reaches_east(&exported, ("10.2.0.1", 1), "10.1.1.2"));
        exported.notes("address-conflict", notice);
    }
}

#[test]
fn a_peer_s_pod_in_an_unused_range_leaves_a_cluster_its_own_pod_ranges() {
    let clusters = guarded()
        .east([with_pod_range(node("n2", "192.168.1.2"), "10.244.0.0/24")])
        .west([pod("lab/thief", "10.244.0.1")]);
    let own = |config| {
        let (config, inventories) = clusters.config(config).read().unwrap();
        picket_export::own_pod_ranges(&config, "east", &inventories["east"])
    };
    let exported = clusters.export().notes("outside-pod-range", "10.1.0.0/16");
    assert_eq!(exported.0.clusters()[0].pod_cidrs, []);
    assert_eq!(own(""), ["10.244.0.0/24".parse().unwrap()]);
    assert_eq!(
        own("cluster = [{name = 'west', pod_cidrs = '10.244.0.0/16'}]"),
        []
    );
}
