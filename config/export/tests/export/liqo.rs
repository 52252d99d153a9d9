//! East is the consumer and west the provider.

use serde_json::Value;

use crate::support::*;

pub fn virtual_node(provider: &str) -> Value {
    // Its address is that of the pod that runs it.
    node(&format!("liqo-{provider}"), "10.1.0.1").labels(&format!(
        "liqo.io/type: virtual-node, liqo.io/remote-cluster-id: {provider}"
    ))
}

pub fn twin(id: &str, address: &str, provider: &str) -> Value {
    pod(id, address)
        .labels("liqo.io/shadowPod: 'true'")
        .spec(&format!("nodeName: liqo-{provider}"))
}

pub fn hosted(id: &str, address: &str) -> [Value; 2] {
    [
        namespace(
            id.split('/').next().unwrap(),
            "liqo.io/remote-cluster-id: east",
        ),
        pod(id, address).labels("liqo.io/managed-by: shadowpod, offloading.liqo.io/origin: east"),
    ]
}

pub fn configuration(
    peer: &str,
    [real, seen]: [&str; 2],
    [external, seen_external]: [&str; 2],
) -> Value {
    let remote =
        |pod, external| format!("{{remote: {{cidr: {{pod: [{pod}], external: [{external}]}}}}}}");
    let body = format!(
        "spec: {}, status: {}",
        remote(real, external),
        remote(seen, seen_external)
    );
    object(
        "networking.liqo.io/v1beta1",
        "Configuration",
        &format!("liqo/{peer}"),
        &body,
    )
    .labels(&format!("liqo.io/remote-cluster-id: {peer}"))
}

pub fn mode(mode: &str) -> String {
    format!("[[peering]]\nconsumer = 'east'\nprovider = 'west'\nmode = '{mode}'\n")
}

/// The pods P1 to P5 and the Services S2 and S3 of the modes' matrices.
pub fn peered(name: &str) -> Clusters {
    let backed = "ports: [{port: 80}], endpoints: [{addresses: [10.1.0.2]}]";
    let reflected = "endpointslice.kubernetes.io/managed-by: endpointslice.reflection.liqo.io";
    east([
        virtual_node("west"),
        node("n1", "192.168.1.1"),
        object(
            "offloading.liqo.io/v1beta1",
            "NamespaceOffloading",
            "shop/offloading",
            "spec: {}",
        ),
        pod("home/p1", "10.1.0.1"),
        pod("shop/p2", "10.1.0.2"),
        pod("shop/p3", "10.1.0.3"),
        twin("shop/p4", "10.2.0.4", "west"),
        service(
            "shop/s2",
            "clusterIP: 10.96.0.2, selector: {app: p2}, ports: [{port: 80}]",
        ),
        slice("shop/s2", backed).with("metadata: {name: s2-1}"),
    ])
    .west(hosted("shop-east/p4", "10.2.0.4"))
    .west([
        node("n2", "192.168.2.1"),
        pod("own/p5", "10.2.0.5"),
        service("shop-east/s2", "clusterIP: 10.97.0.2, ports: [{port: 80}]"),
        slice("shop-east/s2", backed).labels(reflected),
    ])
    .config(&mode(name))
}

pub fn hole(rule: &str) -> [Value; 1] {
    [netpol("own/hole", &format!("ingress: [{rule}]"))]
}

/// Checks rows of P1 to P5 against the columns P1 to P5, S2 and an outside address.
#[track_caller]
fn matrix(clusters: &Clusters, rows: [&str; 5]) {
    let mut lines = String::new();
    for (source, row) in (1..).zip(rows) {
        let s2 = if source <= 3 {
            "10.96.0.2"
        } else {
            "10.97.0.2"
        };
        for (destination, cell) in ["p1", "p2", "p3", "p4", "p5", s2, "8.8.8.8"]
            .iter()
            .zip(row.chars())
        {
            let verdict = if cell == '-' { "deny" } else { "allow" };
            lines += &format!("p{source} {destination} tcp/80 {verdict}\n");
        }
    }
    clusters.expect(&lines);
}

#[test]
fn the_full_matrix() {
    matrix(&peered("full"), ["YYYYYYY"; 5]);
}

#[test]
fn the_segregation_matrix() {
    matrix(
        &peered("segregation"),
        ["YYYY-Y-", "YYYY-Y-", "YYYY-Y-", "-Y-YYY-", "-Y-YYY-"],
    );
}

#[test]
fn the_protected_borders_matrix() {
    let closed = peered("protected-borders");
    matrix(
        &closed,
        ["YYYY-Y-", "YYYY-Y-", "YYYY-Y-", "YYYY-Y-", "----Y--"],
    );
    let open = closed.west(hole("{from: [{ipBlock: {cidr: 10.0.0.0/8}}]}"));
    matrix(
        &open,
        ["YYYYYY-", "YYYYYY-", "YYYYYY-", "YYYYYY-", "----Y--"],
    );
    closed.export().notes("off-border", "Peering east/west");
}

#[test]
fn a_node_counts_as_its_cluster_s_pod_except_towards_nodes() {
    let common = "n1 n2 udp/4789 allow\n n2 n1 tcp/22 allow\n n1 p4 tcp/1 allow\n n1 p5 tcp/1 deny
                  p1 n2 tcp/1 deny\n n2 p1 tcp/1 deny\n 8.8.8.8 n1 tcp/1 deny\n 8.8.8.8 p4 tcp/1 deny";
    peered("segregation")
        .expect(common)
        .expect("n2 p2 tcp/1 allow\n p4 n1 tcp/443 deny");
    peered("protected-borders")
        .expect(common)
        .expect("n2 p2 tcp/1 deny\n p4 n1 tcp/443 allow");
}

#[test]
fn segregation_opens_whole_addresses_unless_narrowed() {
    let wide = peered("segregation");
    wide.expect("p5 p2 udp/9 allow\n p5 p2 icmp allow\n p1 p4 gre allow");
    wide.config(&(mode("segregation") + "service_ports_only = true"))
        .expect("p5 p2 tcp/80 allow\n p5 p2 tcp/81 deny\n p1 p4 tcp/81 allow");
}

#[test]
fn segregation_opens_only_what_is_really_reflected() {
    let all = peered("segregation");
    let selector = |term| format!("spec: {{clusterSelector: {{nodeSelectorTerms: [{term}]}}}}");
    let peer = |id| {
        selector(format!(
            "{{matchExpressions: [{{key: liqo.io/remote-cluster-id, operator: In, values: [{id}]}}]}}"
        ))
    };
    for closed in [
        all.edit(
            "east",
            "s2",
            "metadata: {annotations: {liqo.io/skip-reflection: 'true'}}",
        ),
        all.edit(
            "east",
            "s2-1",
            "metadata: {labels: {endpointslice.kubernetes.io/managed-by: me}}",
        ),
        all.edit(
            "east",
            "s2-1",
            "endpoints: [{addresses: [10.1.0.2], nodeName: liqo-west}]",
        ),
        all.edit("east", "offloading", "metadata: {name: other}"),
        all.edit("east", "offloading", &peer("north")),
    ] {
        closed.expect("p5 p2 tcp/80 deny");
    }
    all.edit("east", "offloading", &peer("west"))
        .expect("p5 p2 tcp/80 allow");
    all.edit(
        "east",
        "s2-1",
        "endpoints: [{addresses: [10.1.0.1]}, {addresses: [10.1.0.3], conditions: {ready: false}}]",
    )
    .expect("p5 p1 tcp/80 deny\n p5 p3 tcp/80 allow");
}

#[test]
fn what_a_provider_offloads_elsewhere_is_not_open_to_its_consumer() {
    let version = "offloading.liqo.io/v1beta1";
    let offloading = peered("segregation").west([
        virtual_node("north"),
        object(version, "NamespaceOffloading", "own/offloading", "spec: {}"),
        service("own/s3", "selector: {app: p5}, ports: [{port: 80}]"),
        slice("own/s3", "endpoints: [{addresses: [10.2.0.5]}]").with("metadata: {name: s3-1}"),
    ]);
    offloading.expect("p1 p5 tcp/80 deny");
    offloading
        .west([virtual_node("east")])
        .expect("p1 p5 tcp/80 allow");
}

#[test]
fn a_hole_must_name_its_sources_and_lifts_only_the_mode() {
    let closed = peered("protected-borders");
    closed.west(hole("{}")).expect("p1 p5 tcp/80 deny");
    closed
        .west(hole("{from: [], ports: [{port: 80}]}"))
        .expect("p1 p5 tcp/80 deny");
    closed
        .west(hole("{from: [{namespaceSelector: {}}]}"))
        .expect("p4 p5 tcp/80 allow\n p1 p5 tcp/80 deny");
    let open = closed.west(hole(
        "{from: [{ipBlock: {cidr: 10.1.0.1/32}}], ports: [{port: 80}]}",
    ));
    open.expect("p1 p5 tcp/80 allow\n p1 p5 tcp/81 deny\n p2 p5 tcp/80 deny");
    open.east([netpol("home/p", "policyTypes: [Egress]")])
        .expect("p1 p5 tcp/80 deny");
    open.edit("west", "hole", "spec: {policyTypes: [Egress]}")
        .expect("p1 p5 tcp/80 deny");
    closed
        .east([netpol(
            "home/p",
            "ingress: [{from: [{ipBlock: {cidr: 10.2.0.0/16}}]}]",
        )])
        .expect("p5 p1 tcp/80 deny");
}

#[test]
fn mutual_consumers_each_have_their_holes() {
    let back = "[[peering]]\nconsumer = 'west'\nprovider = 'east'\nmode = 'protected-borders'";
    peered("full")
        .config(&(mode("protected-borders") + back))
        .east([netpol(
            "home/p",
            "ingress: [{from: [{ipBlock: {cidr: 10.2.0.0/16}}]}]",
        )])
        .expect("p5 p1 tcp/80 allow\n p5 p2 tcp/80 deny\n p1 p5 tcp/80 deny");
}

#[test]
fn both_clusters_policies_apply_to_an_offloaded_pod() {
    let full = peered("full");
    full.east([netpol("shop/p", "ingress: [{from: [{podSelector: {}}]}]")])
        .expect(
            "p4 p3 tcp/1 allow\n p3 p4 tcp/1 allow\n p1 p4 tcp/1 deny\n p5 east/shop/p4 tcp/1 deny",
        );
    full.west([netpol("shop-east/p", "")])
        .expect("p3 p4 tcp/1 deny");
}

#[test]
fn a_pod_is_hosted_only_if_its_namespace_and_a_twin_agree() {
    let all = peered("protected-borders");
    for unconfirmed in [
        all.edit(
            "west",
            "shop-east",
            "metadata: {labels: {liqo.io/remote-cluster-id: north}}",
        ),
        all.edit("west", "p4", "metadata: {labels: {liqo.io/managed-by: me}}"),
        all.edit("east", "p4", "status: {podIPs: [{ip: 10.2.0.9}]}"),
        all.edit(
            "east",
            "p4",
            "metadata: {labels: {liqo.io/shadowPod: 'false'}}",
        ),
    ] {
        unconfirmed
            .expect("p4 p1 tcp/1 deny\n p4 p5 tcp/1 allow")
            .notes("unconfirmed-pod", "p4");
    }
    all.east([twin("shop/thief", "10.2.0.5", "west")])
        .expect("p1 10.2.0.5 tcp/1 deny")
        .notes("unconfirmed-pod", "Pod east/shop/thief");
}

#[test]
fn each_of_three_clusters_peerings_has_its_own_mode() {
    let north = "[[peering]]\nconsumer = 'east'\nprovider = 'north'\nmode = 'segregation'";
    peered("full")
        .config(&(mode("protected-borders") + north))
        .east([virtual_node("north"), twin("shop/p6", "10.3.0.6", "north")])
        .add("north", hosted("shop-east/p6", "10.3.0.6"))
        .add("north", [pod("own/p7", "10.3.0.7")])
        .expect(
            "p4 p1 tcp/1 allow\n p6 p1 tcp/1 deny\n p1 p6 tcp/1 allow\n p7 p2 tcp/1 allow\n p5 p2 tcp/1 deny
             p5 p6 tcp/1 deny\n p5 p7 tcp/1 allow",
        );
}

#[test]
fn a_cluster_may_have_a_liqo_id_of_its_own() {
    peered("full")
        .edit(
            "east",
            "liqo-west",
            "metadata: {labels: {liqo.io/remote-cluster-id: id-2}}",
        )
        .config(&format!(
            "cluster = [{{name = 'west', liqo_id = 'id-2'}}]\n{}",
            mode("segregation")
        ))
        .expect("p1 p4 tcp/1 allow\n p5 p2 tcp/1 allow");
}

#[test]
fn companions_let_the_provider_s_plugin_enforce_the_mode() {
    let ranges = "cluster = [{name = 'east', pod_cidrs = '10.1.0.0/16'}, {name = 'west', pod_cidrs = '10.2.0.0/16'}]\n";
    let from = "{namespaceSelector: {}, podSelector: {matchLabels: {app: p4}}}";
    let all = peered("full")
        .west([pod("other/p8", "10.2.0.8")])
        .west(hole(&format!(
            "{{from: [{from}], ports: [{{port: 80, endPort: 81}}]}}"
        )));
    let (config, inventories) = all
        .config(&(ranges.to_owned() + &mode("protected-borders")))
        .read()
        .unwrap();
    let text = &picket_export::companions(&config, &inventories)["west"];
    let written: Vec<Value> = text.split("---\n").skip(1).map(yaml).collect();
    all.west(written.clone()).expect("p5 p4 tcp/1 allow");

    // The plugin knows neither the mode nor the annotation.
    all.west(
        written
            .into_iter()
            .map(|policy| policy.with("metadata: {annotations: null}")),
    )
    .expect(
        "p5 p4 tcp/1 deny\n p4 p8 tcp/1 deny\n p4 p5 tcp/81 allow\n p4 p5 tcp/82 deny
         p1 p4 tcp/1 allow\n p4 p1 tcp/1 allow\n p4 8.8.8.8 tcp/1 allow",
    );
}

#[test]
fn a_slice_s_reflection_annotation_overrides_its_service_s() {
    let marks = |words: &str| {
        let marks = words
            .split_whitespace()
            .map(|word| format!("liqo.io/{word}-reflection: 'true'"));
        format!(
            "metadata: {{annotations: {{{}}}}}",
            marks.collect::<Vec<_>>().join(",")
        )
    };
    for (setting, service, slice, verdict) in [
        ("deny-list", "", "skip", "deny"),
        ("deny-list", "skip", "allow", "allow"),
        ("deny-list", "", "skip allow", "deny"),
        ("allow-list", "", "", "deny"),
        ("allow-list", "allow", "", "allow"),
        ("allow-list", "", "allow", "allow"),
        ("allow-list", "allow", "skip", "deny"),
    ] {
        let cluster = format!("cluster = [{{name = 'east', liqo_reflection = '{setting}'}}]\n");
        peered("full")
            .config(&(cluster + &mode("segregation")))
            .edit("east", "s2", &marks(service))
            .edit("east", "s2-1", &marks(slice))
            .expect(&format!("p5 p2 tcp/80 {verdict}"));
    }
}

#[test]
fn a_peering_with_an_unknown_id_is_refused_or_else_closed() {
    let check = |clusters: &Clusters| {
        let (config, inventories) = clusters.read().unwrap();
        picket_export::check_peerings(&config, &inventories)
    };
    let id = "metadata: {labels: {liqo.io/remote-cluster-id: 7f3a-uuid}}";
    let origin = "metadata: {labels: {offloading.liqo.io/origin: 7f3a-uuid}}";
    let all = peered("full").add("north", [pod("own/p7", "10.3.0.7")]);
    for (unknown, name) in [
        (all.edit("east", "liqo-west", id), "west"),
        (
            all.edit("west", "shop-east", id).edit("west", "p4", origin),
            "east",
        ),
    ] {
        let message = check(&unknown).unwrap_err();
        assert!(
            message.contains("7f3a-uuid") && message.contains(&format!("`liqo_id` of `{name}`")),
            "{message}"
        );
        unknown
            .expect("p1 p5 tcp/1 deny\n p5 p1 tcp/1 deny\n p1 p7 tcp/1 allow\n p7 p5 tcp/1 allow")
            .notes("unknown-liqo-id", "7f3a-uuid");
        let named = format!(
            "cluster = [{{name = '{name}', liqo_id = '7f3a-uuid'}}]\n{}",
            mode("full")
        );
        assert_eq!(check(&unknown.config(&named)), Ok(()));
    }
    let without_liqo = town().config(&mode("full"));
    assert_eq!(
        check(
            &without_liqo
                .west(hosted("lab/rig", "10.2.0.1"))
                .edit("west", "lab", id)
                .edit("west", "rig", origin)
        ),
        Ok(())
    );
}

#[test]
fn gateways_and_full_masquerade_are_reported() {
    let gateway = pod("tenant/gw", "10.1.9.9").labels("networking.liqo.io/component: gateway");
    let tenant = namespace(
        "tenant",
        "liqo.io/tenant-namespace: 'true', liqo.io/remote-cluster-id: west",
    );
    let controller = |flag| {
        let spec = format!("containers: [{{args: [--fabric-full-masquerade-enabled={flag}]}}]");
        pod("liqo/controller", "10.1.9.8").spec(&spec)
    };
    let imitated = peered("full").east([gateway]);
    imitated.east([controller(true)]).export().notes_nothing();
    let real = imitated.east([tenant]);
    let exported = real
        .east([controller(false)])
        .export()
        .notes("liqo-gateway", "WireGuard");
    assert_eq!(exported.0.notices().count(), 1);
    real.east([controller(true)])
        .export()
        .notes("liqo-gateway", "fullMasquerade");
}
