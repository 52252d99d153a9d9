//! Whatever west writes, east's policies are exported, and what is over a limit fails closed alone.

use picket_export::{Config, Inventories, Limits};
use serde_json::{Value, json};

use crate::kuma::{INJECTED, ON, allow_all, mesh, mtp, rules};
use crate::liqo::{hosted, twin, virtual_node};
use crate::support::*;

/// What east allows and denies, within itself and towards an address of no cluster.
pub const EAST: &str = "web ledger tcp/1 allow\n probe ledger tcp/1 deny\n web 8.8.8.8 tcp/1 allow";

/// Limits that a few hundred entries reach.
pub fn small() -> Limits {
    Limits {
        reserved_bytes: 4 << 10,
        object_bytes: 64 << 10,
        namespace_bytes: 256 << 10,
        cluster_bytes: 1 << 20,
        entry_bytes: 16 << 10,
        rules: 2_000,
        objects: 1_000,
        pod_ranges: 16,
        liqo_ranges: 8,
        liqo_ips: 8,
        notices: 100,
        ..Limits::default()
    }
}

/// East has a policy. West has `rig` in `lab` and `desk` in `office`.
pub fn both() -> Clusters {
    let from_web =
        "ingress: [{from: [{namespaceSelector: {}, podSelector: {matchLabels: {app: web}}}]}]";
    town()
        .east([netpol("bank/p", from_web)])
        .west([pod("lab/rig", "10.2.0.1"), pod("office/desk", "10.2.0.2")])
}

fn read(clusters: &Clusters, limits: Limits) -> (Config, Inventories) {
    let (config, inventories) = clusters.read().unwrap();
    (Config { limits, ..config }, inventories)
}

pub fn within_small_limits(clusters: &Clusters) -> Exported {
    let (config, inventories) = read(clusters, small());
    Exported::of(&config, &inventories)
}

/// The bytes that lowering allocates in all, which follows its work as well as its memory.
pub fn allocated(clusters: &Clusters, limits: Limits) -> u64 {
    let (config, inventories) = read(clusters, limits);
    allocation_counter::measure(|| drop(picket_export::lower(&config, &inventories))).bytes_total
}

pub fn many(count: usize, item: impl Fn(usize) -> Value) -> Value {
    (0..count).map(item).collect()
}

fn set(mut object: Value, key: &str, value: Value) -> Value {
    object[key] = value;
    object
}

fn long_labels(count: usize) -> Value {
    Value::Object(
        (0..count)
            .map(|at| (format!("k{at}"), "v".repeat(60).into()))
            .collect(),
    )
}

fn numbered_pods(namespace: &str, count: usize) -> impl Iterator<Item = Value> {
    (0..count).map(move |at| {
        json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"namespace": namespace, "name": format!("p{at}"), "labels": {"app": "many"}},
            "status": {"podIP": format!("10.2.{}.{}", 1 + at / 250, 1 + at % 250)},
        })
    })
}

fn allowing(id: &str, rules: usize) -> Value {
    let ingress = many(rules, |at| json!({"ports": [{"port": at + 1}]}));
    set(netpol(id, ""), "spec", json!({"ingress": ingress}))
}

fn target(id: &str, sources: usize) -> Value {
    let account = |name: String| json!({"kind": "ServiceAccount", "name": name});
    let spec = json!({
        "destination": account("default".into()),
        "sources": many(sources, |at| account(format!("s{at}"))),
        "rules": [{"kind": "TCPRoute", "name": "route"}],
    });
    set(
        object("access.smi-spec.io/v1alpha3", "TrafficTarget", id, ""),
        "spec",
        spec,
    )
}

fn route(ports: usize) -> Value {
    let spec = json!({"matches": {"ports": many(ports, |at| json!(at + 1))}});
    set(
        object("specs.smi-spec.io/v1alpha4", "TCPRoute", "lab/route", ""),
        "spec",
        spec,
    )
}

/// A role with `size` resources, and `size` bindings that each give it `size` subjects.
fn roles(size: usize) -> impl Iterator<Item = Value> {
    let pods = many(size, |at| json!({"kind": "Pod", "name": format!("p{at}")}));
    let role = set(
        ours("TrafficRole", "lab/role", ""),
        "rules",
        json!([{"resources": pods}]),
    );
    let binding = ours(
        "TrafficRoleBinding",
        "lab/b",
        "roleRef: {kind: TrafficRole, name: role}",
    );
    let bindings = (0..size).map(move |at| {
        let mut binding = set(binding.clone(), "subjects", pods.clone());
        binding["metadata"]["name"] = format!("b{at}").into();
        binding
    });
    bindings.chain([role])
}

/// A draft policy whose rule is copied for each of `size` namespaces, with `size` peers that each
/// get `size` exceptions.
fn draft_product(size: usize) -> impl Iterator<Item = Value> {
    let peers = many(size, |_| json!({"namespaces": {"self": true}}));
    let rule = json!({"action": "Allow", "from": peers, "except": peers});
    let spec = json!({"appliedTo": {"namespaceSelector": {"matchLabels": {"many": "yes"}}}, "ingress": [rule]});
    let namespaces = (0..size).map(|at| namespace(&format!("n{at}"), "many: 'yes'"));
    namespaces.chain([set(
        ours("ClusterNetworkPolicy", "product", ""),
        "spec",
        spec,
    )])
}

#[test]
fn a_policy_over_a_limit_still_isolates_and_allows_nothing() {
    within_small_limits(&both().west([allowing("lab/p", 20)]))
        .expect("web rig tcp/1 allow")
        .notes_nothing();
    within_small_limits(&both().west([allowing("lab/p", 200), allowing("office/p", 20)]))
        .expect("web rig tcp/1 deny\n rig web tcp/1 allow\n web desk tcp/1 allow\n web desk tcp/21 deny")
        .expect(EAST)
        .notes("over-limit", "NetworkPolicy west/lab/p: exporting it takes more than 0.0625 MiB");
}

#[test]
fn a_policy_whose_selector_is_over_a_limit_isolates_its_namespace() {
    let spec = json!({"podSelector": {"matchLabels": long_labels(400)}, "ingress": [{}]});
    within_small_limits(&both().west([set(netpol("lab/p", ""), "spec", spec)]))
        .expect("web rig tcp/1 deny\n web desk tcp/1 allow")
        .notes("over-limit", "names and labels");
}

#[test]
fn a_namespace_and_then_a_cluster_run_out_alone_and_small_objects_never_do() {
    let flood =
        |namespace: String| (0..10).map(move |at| allowing(&format!("{namespace}/big{at}"), 50));
    let last = netpol("lab/z", "ingress: [{ports: [{port: 999}]}]");
    let one = both()
        .west(flood("lab".into()))
        .west([last, allowing("office/p", 50)]);
    within_small_limits(&one)
        .expect("web rig tcp/999 allow\n web desk tcp/50 allow")
        .notes("over-limit", "west/lab/big9: exporting its namespace");
    let all = one
        .west((0..4).flat_map(|at| flood(format!("m{at}"))))
        .east([allowing("shop/p", 50)]);
    within_small_limits(&all)
        .expect("web rig tcp/999 allow\n web desk tcp/50 deny\n rig cart tcp/50 allow")
        .expect(EAST)
        .notes("over-limit", "exporting its cluster");
    let (config, inventories) = read(
        &one,
        Limits {
            rules: 100,
            ..small()
        },
    );
    let exported = Exported::of(&config, &inventories)
        .expect(EAST)
        .notes("over-limit", "more than 100 rules");
    assert!(exported.0.rules().count() <= 101);
}

#[test]
fn a_cluster_scoped_policy_over_a_limit_denies_its_subjects() {
    let peers = many(
        100,
        |at| json!({"namespaces": {"matchLabels": {"team": format!("t{at}")}}}),
    );
    let spec = json!({
        "priority": 1,
        "subject": {"namespaces": {"matchLabels": {"kubernetes.io/metadata.name": "lab"}}},
        "ingress": many(5, |_| json!({"action": "Deny", "from": peers})),
    });
    let admin = object(
        "policy.networking.k8s.io/v1alpha1",
        "AdminNetworkPolicy",
        "big",
        "",
    );
    let inside = pod("n0/inside", "10.2.0.3");
    within_small_limits(
        &both()
            .west([set(admin, "spec", spec), inside])
            .west(draft_product(20)),
    )
    .expect(
        "web rig tcp/1 deny\n rig web tcp/1 allow\n web inside tcp/1 deny\n web desk tcp/1 allow",
    )
    .expect(EAST)
    .notes("over-limit", "AdminNetworkPolicy west/big")
    .notes("over-limit", "west/product");
}

#[test]
fn a_pod_node_or_namespace_over_a_limit_is_closed_alone() {
    let heavy = |mut object: Value| {
        object["metadata"]["labels"] = long_labels(400);
        object
    };
    let objects = [
        pod("lab/heavy", "10.2.0.9"),
        node("n9", "192.168.2.9"),
        namespace("office", ""),
    ];
    within_small_limits(&both().west(objects.map(heavy)))
        .expect("heavy web tcp/1 deny\n web heavy tcp/1 deny\n n9 web tcp/1 deny\n web desk tcp/1 deny\n web rig tcp/1 allow")
        .expect(EAST)
        .notes("over-limit", "Pod west/lab/heavy")
        .notes("over-limit", "Node west/n9")
        .notes("over-limit", "Namespace west/office");
}

#[test]
fn a_consumer_cannot_use_up_its_provider_s_budget_or_port_names() {
    let heavy = (0..150).flat_map(|at| {
        let [namespace, mut pod] = hosted(&format!("h{at}/heavy"), &format!("10.2.1.{at}"));
        pod["metadata"]["labels"] = long_labels(200);
        [namespace, pod]
    });
    within_small_limits(&both().west(heavy).west([allowing("lab/p", 50)]))
        .expect("web rig tcp/50 allow")
        .notes("over-limit", "heavy: exporting its namespace");

    let ports = many(
        300,
        |at| json!({"name": format!("n{at}"), "containerPort": 80}),
    );
    let mut named = twin("shop/away", "10.2.0.4", "west");
    named["spec"]["containers"] = json!([{"ports": ports}]);
    both()
        .east([virtual_node("west"), named])
        .west(hosted("shop-east/away", "10.2.0.4"))
        .expect("web away tcp/80 deny\n web rig tcp/1 allow")
        .notes(
            "over-limit",
            "Pod west/shop-east/away: there are more than 256 names",
        );
}

#[test]
fn a_large_subject_is_paid_for_once() {
    let mut policy = allowing("lab/p", 50);
    let values = many(1_000, |at| json!(format!("other{at}")));
    policy["spec"]["podSelector"] =
        json!({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": values}]});
    within_small_limits(&both().west([policy]))
        .expect("web rig tcp/50 allow\n web rig tcp/51 deny")
        .notes_nothing();
}

#[test]
fn a_cluster_with_too_many_objects_or_ranges_is_closed_alone() {
    let ranges = |third: usize| many(20, move |at| json!(format!("10.{third}.{at}.0/24")));
    let link = object(
        "networking.liqo.io/v1beta1",
        "Configuration",
        "liqo/east",
        "",
    );
    let ips = (0..9).map(|at| object("ipam.liqo.io/v1alpha1", "IP", &format!("lab/i{at}"), ""));
    for (objects, words) in [
        (
            numbered_pods("lab", 1_000).collect(),
            "more than 1000 namespaces, nodes, pods",
        ),
        (
            vec![set(
                node("n9", "192.168.2.9"),
                "spec",
                json!({"podCIDRs": ranges(2)}),
            )],
            "16 pod ranges",
        ),
        (
            vec![set(
                link.clone(),
                "spec",
                json!({"remote": {"cidr": {"pod": ranges(3)}}}),
            )],
            "8 Liqo ranges",
        ),
        (
            vec![set(
                link,
                "spec",
                json!({"local": {"cidr": {"external": ranges(4)}}}),
            )],
            "8 external ranges",
        ),
        (ips.collect(), "8 Liqo IP objects"),
    ] {
        let exported = within_small_limits(&both().west(objects))
            .expect("web 10.2.0.1 tcp/1 deny\n 10.2.0.1 web tcp/1 deny")
            .expect(EAST)
            .notes("over-limit", words);
        let closed = exported.0.closed_clusters();
        assert!(
            matches!(&closed[..], [only] if only.cluster == "west" && only.cause.contains(words))
        );
    }
}

#[test]
fn a_closed_cluster_s_service_is_closed_whatever_its_backends() {
    let balancer = "status: {loadBalancer: {ingress: [{ip: 203.0.113.2}]}}";
    let outside = "ports: [{port: 1}], endpoints: [{addresses: [198.51.100.1]}]";
    let clusters = both().west([
        service("lab/relay", "clusterIP: 10.97.0.1, ports: [{port: 1}]").with(balancer),
        slice("lab/relay", outside),
        service("lab/thief", "externalIPs: [8.8.8.8], ports: [{port: 1}]"),
    ]);
    let lines =
        |verdict| format!("web 10.97.0.1 tcp/1 {verdict}\n web 203.0.113.2 tcp/1 {verdict}");
    within_small_limits(&clusters).expect(&lines("allow"));
    within_small_limits(&clusters.west(numbered_pods("lab", 1_000)))
        .expect(&lines("deny"))
        .expect(EAST);
}

#[test]
fn each_cluster_has_its_own_room_for_notices() {
    let idle = |id: String| netpol(&id, "policyTypes: [Ingress], egress: [{}]");
    let clusters = both()
        .add("aaa", (0..150).map(|at| idle(format!("lab/p{at}"))))
        .east([idle("ops/idle".into())]);
    let exported = within_small_limits(&clusters)
        .notes("no-effect", "east/ops/idle")
        .notes("no-effect", "cluster aaa: it has more than 100");
    assert_eq!(exported.0.notices().count(), 102);
}

#[test]
fn an_smi_grant_over_a_limit_grants_nothing_and_a_deny_list_denies_all() {
    let on = "cluster = [{name = 'west', smi_namespaces = ['lab']}]";
    let client = pod("lab/client", "10.2.0.3").spec("serviceAccountName: s0");
    let clusters = both().config(on).west([client]);
    within_small_limits(&clusters.west([route(300), target("lab/t", 10)]))
        .expect("client rig tcp/300 allow\n client rig tcp/301 deny")
        .notes_nothing();
    let pairs = many(
        200,
        |at| json!({"source": format!("s{at}"), "destination": "*"}),
    );
    let denying = set(
        ours("Policy", "office/p", ""),
        "spec",
        json!({"deny": pairs}),
    );
    within_small_limits(
        &clusters
            .west([route(3_000), target("lab/t", 10), denying])
            .west(roles(20)),
    )
    .expect("client rig tcp/300 deny\n client desk tcp/1 deny")
    .expect(EAST)
    .notes("over-limit", "TrafficTarget west/lab/t")
    .notes("over-limit", "Policy west/office/p");
    within_small_limits(&clusters.west(roles(20)))
        .notes("over-limit", "TrafficRoleBinding west/lab/b0");
}

/// East's mesh, joined by west with `rig` on port 80.
fn joined() -> Clusters {
    mesh()
        .config(&(ON.to_owned() + &ON.replace("east", "west")))
        .east([allow_all()])
        .west([
            namespace("lab", "").with(INJECTED),
            pod("lab/rig", "10.2.0.1"),
            service("lab/rig", "selector: {app: rig}, ports: [{port: 80}]"),
        ])
}

fn wide_service(ports: usize) -> Value {
    let spec =
        json!({"selector": {"app": "many"}, "ports": many(ports, |at| json!({"port": at + 1}))});
    set(service("lab/wide", ""), "spec", spec)
}

fn mesh_wide(count: usize) -> impl Iterator<Item = Value> {
    let policy = mtp("kuma-system/p", "kind: Mesh", &[("kind: Mesh", "Allow")]);
    (0..count).map(move |at| {
        let mut policy = policy.clone();
        policy["metadata"]["name"] = format!("w{at}").into();
        policy
    })
}

#[test]
fn a_meshed_pod_with_too_many_inbounds_is_closed_alone() {
    within_small_limits(&joined().west(numbered_pods("lab", 1)).west([wide_service(200)]))
        .expect("web p0 tcp/1 deny\n p0 ledger tcp/7000 deny\n web rig tcp/80 allow\n rig ledger tcp/7000 allow")
        .notes("over-limit", "Pod west/lab/p0");
}

#[test]
fn a_flood_of_one_cluster_s_permissions_does_not_close_another_s_pods() {
    let web =
        "deny: [{spiffeID: {type: Prefix, value: 'spiffe://default.east.mesh.local/ns/shop/'}}]";
    within_small_limits(&joined().west(mesh_wide(300)))
        .expect("web ledger tcp/7000 allow\n probe ledger tcp/7000 deny\n web rig tcp/80 deny")
        .notes(
            "over-limit",
            "permissions of `west` govern no pod of `east`",
        );

    // West's pods make east's permissions too costly for them. They still cannot pass its `deny`.
    let all = "allow: [{sni: {type: Exact, value: any}}]";
    let east_denies = joined().east([rules(
        "bank/p",
        &format!(
            "{all}, {}",
            web.replace("east.mesh.local/ns/shop", "west.mesh.local/ns/lab")
        ),
    )]);
    within_small_limits(
        &east_denies
            .east(mesh_wide(10))
            .west(numbered_pods("lab", 20))
            .west([wide_service(20)]),
    )
    .expect("rig ledger tcp/7000 deny\n web ledger tcp/7000 --sni any allow")
    .notes(
        "over-limit",
        "permissions of `east` govern no pod of `west`",
    );
}

#[test]
fn permissions_for_one_port_and_for_another_cluster_are_counted() {
    let flooded = joined().west(mesh_wide(5));
    let export = |limits| {
        let (config, inventories) = read(&flooded, limits);
        Exported::of(&config, &inventories).expect("web ledger tcp/7000 allow")
    };
    export(Limits {
        own_permissions: 4,
        ..small()
    })
    .expect("web rig tcp/80 deny")
    .notes(
        "over-limit",
        "Pod west/lab/rig: there are more than 4 permissions for one port",
    );
    for limits in [
        Limits {
            foreign_permissions: 4,
            ..small()
        },
        Limits {
            foreign_rules: 4,
            ..small()
        },
    ] {
        let exported = export(limits)
            .expect("web rig tcp/80 allow")
            .notes("over-limit", "govern no pod of `east`");
        let ledger = exported
            .0
            .endpoints()
            .find(|it| it.name == "ledger")
            .unwrap();
        assert!(
            !ledger.tags.iter().any(|tag| tag.contains(":west:")),
            "{:?}",
            ledger.tags
        );
    }
}

#[test]
fn a_permission_over_a_limit_closes_only_its_own_cluster_s_inbounds() {
    let entries = vec![("kind: Mesh", "Allow"); 200];
    within_small_limits(&joined().west([mtp("kuma-system/big", "kind: Mesh", &entries)]))
        .expect("web rig tcp/80 deny\n web ledger tcp/7000 allow")
        .notes("over-limit", "MeshTrafficPermission west/kuma-system/big");
}

#[test]
fn companions_over_a_limit_allow_nothing() {
    let config = "[[peering]]\nconsumer = 'east'\nprovider = 'west'\nmode = 'protected-borders'";
    let hosted = namespace("hosted", "liqo.io/remote-cluster-id: east");
    let holes = |count| {
        let spec =
            json!({"ingress": [{"from": many(count, |_| json!({"namespaceSelector": {}}))}]});
        let clusters = both()
            .config(config)
            .west([hosted.clone(), set(netpol("lab/p", ""), "spec", spec)]);
        let (config, inventories) = read(&clusters, small());
        picket_export::companions(&config, &inventories)["west"].clone()
    };
    assert_eq!(holes(3).matches("picket-hole").count(), 3);
    let closed = holes(100);
    assert!(
        closed.contains("picket-shield") && !closed.contains("egress:"),
        "{closed}"
    );
}

#[test]
fn a_target_costs_its_sources_plus_its_ports() {
    let cost = |size| {
        allocated(
            &both().west([route(size), target("lab/t", size)]),
            Limits::default(),
        )
    };
    let (once, fourfold) = (cost(250), cost(1_000));
    assert!(fourfold < 5 * once, "{once} bytes, then {fourfold}");
}

#[test]
fn the_services_of_one_pod_cost_their_number() {
    let cost = |count: usize| {
        let services = (0..count).map(|at| {
            service(
                &format!("lab/s{at}"),
                &format!("selector: {{app: rig}}, ports: [{{port: {}}}]", at + 1),
            )
        });
        allocated(&both().west(services).west(roles(1)), Limits::default())
    };
    let (once, fourfold) = (cost(150), cost(600));
    assert!(fourfold < 5 * once, "{once} bytes, then {fourfold}");
}

#[test]
fn products_of_objects_cost_no_more_than_the_limits_and_their_input() {
    let targets = |size| {
        (0..size)
            .map(|at| target(&format!("lab/t{at}"), 1))
            .chain([route(20 * size)])
            .collect()
    };
    let kuma = |size| {
        numbered_pods("lab", size)
            .chain(mesh_wide(size))
            .chain([wide_service(3)])
            .collect()
    };
    let products: [(&str, Vec<Value>); 4] = [
        ("draft", draft_product(200).collect()),
        ("roles", roles(60).collect()),
        ("targets", targets(200)),
        ("kuma", kuma(200)),
    ];
    for (name, objects) in products {
        let input = json!(objects).to_string().len() as u64;
        let cost = allocated(&joined().west(objects), small());
        assert!(
            cost < (8 << 20) + 100 * input,
            "{name}: {cost} bytes for an input of {input}"
        );
    }
}
