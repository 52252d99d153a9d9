//! Services that list another cluster's pods as their backends.

use serde_json::Value;

use crate::liqo::{hosted, twin, virtual_node};
use crate::support::*;

/// A Service on 10.97.0.1 and a node port, whose backend is `address`.
fn listing(address: &str) -> [Value; 2] {
    let spec = "clusterIP: 10.97.0.1, ports: [{port: 443, nodePort: 30443}]";
    let body = format!("ports: [{{port: 7000}}], endpoints: [{{addresses: [{address}]}}]");
    [service("shop/relay", spec), slice("shop/relay", &body)]
}

fn egress(peers: &str) -> [Value; 1] {
    let spec = format!("policyTypes: [Egress], egress: [{{to: [{peers}]}}]");
    [netpol("shop/p", &spec)]
}

#[test]
fn a_peer_cannot_open_its_address_by_listing_a_pod_that_the_client_may_reach() {
    let clusters = town()
        .west(listing("10.1.1.1"))
        .west([node("w1", "192.168.2.1")]);
    clusters.expect("web 10.97.0.1 tcp/443 allow");
    clusters.east(egress("{namespaceSelector: {}}")).expect(
        "web ledger tcp/7000 allow
         web 10.97.0.1 tcp/443 deny
         web w1 tcp/30443 deny",
    );
    clusters
        .east(egress("{ipBlock: {cidr: 10.97.0.1/32}}"))
        .expect("web 10.97.0.1 tcp/443 allow");
}

#[test]
fn a_pod_that_the_services_cluster_offloaded_is_its_own_backend() {
    east([
        virtual_node("west"),
        twin("shop/server", "10.2.0.4", "west"),
        twin("shop/client", "10.2.0.6", "west"),
    ])
    .east(listing("10.2.0.4"))
    .west(hosted("shop-east/server", "10.2.0.4"))
    .west(hosted("shop-east/client", "10.2.0.6"))
    .east(egress("{podSelector: {}}"))
    .expect("10.2.0.6 10.97.0.1 tcp/443 allow\n 10.2.0.6 192.0.2.1 tcp/443 deny");
}
