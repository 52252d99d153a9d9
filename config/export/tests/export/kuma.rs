use serde_json::Value;

use crate::liqo::{hosted, twin, virtual_node};
use crate::support::*;

pub const ON: &str = "[[cluster]]\nname = 'east'\nkuma_meshes = ['default']\n";
pub const INJECTED: &str = "metadata: {labels: {kuma.io/sidecar-injection: enabled}}";
const EVERYONE: &str = "kind: Mesh";
const WEB: &str = "kind: MeshSubset, tags: {app: web}";

/// `shop` and `bank` are meshed. `ledger` has inbounds on 7000 and 9000, and `audit` on 7001.
pub fn mesh() -> Clusters {
    town().edit("east", "shop", INJECTED).edit("east", "bank", INJECTED).config(ON).east([
        service("bank/books", "selector: {app: ledger}, ports: [{name: main, port: 80, targetPort: api}, {name: stats, port: 9000}]"),
        service("bank/logs", "selector: {app: audit}, ports: [{port: 81, targetPort: 7001}]"),
    ])
}

fn legacy(id: &str, source: &str, destination: &str) -> Value {
    let spec =
        format!("sources: [{{match: {{{source}}}}}], destinations: [{{match: {{{destination}}}}}]");
    object("kuma.io/v1alpha1", "TrafficPermission", id, "mesh: default").spec(&spec)
}

pub fn mtp(id: &str, target: &str, from: &[(&str, &str)]) -> Value {
    let entry = |(client, action): &(&str, &str)| {
        format!("{{targetRef: {{{client}}}, default: {{action: {action}}}}}")
    };
    let from: Vec<_> = from.iter().map(entry).collect();
    object("kuma.io/v1alpha1", "MeshTrafficPermission", id, "").spec(&format!(
        "targetRef: {{{target}}}, from: [{}]",
        from.join(", ")
    ))
}

pub fn rules(id: &str, lists: &str) -> Value {
    object("kuma.io/v1alpha1", "MeshTrafficPermission", id, "")
        .spec(&format!("rules: [{{default: {{{lists}}}}}]"))
}

pub fn allow_all() -> Value {
    mtp("kuma-system/all", EVERYONE, &[(EVERYONE, "Allow")])
}

/// Checks that `strong` decides over `weak`, whichever of them allows. Each is an id, a target and labels.
#[track_caller]
fn outranks(strong: [&str; 3], weak: [&str; 3]) {
    let policy = |[id, target, labels]: [&str; 3], action| {
        mtp(id, target, &[(EVERYONE, action)]).labels(labels)
    };
    mesh()
        .east([policy(strong, "Allow"), policy(weak, "Deny")])
        .expect("web ledger tcp/7000 allow");
    mesh()
        .east([policy(strong, "Deny"), policy(weak, "Allow")])
        .expect("web ledger tcp/7000 deny");
}

#[test]
fn a_meshed_pod_takes_only_tcp_from_its_mesh_on_its_inbounds() {
    mesh().expect("web ledger tcp/7000 deny\n web probe tcp/1 allow");
    mesh().config("").expect("probe ledger tcp/1 allow");
    let open = mesh().east([allow_all()]);
    open.expect(
        "web ledger tcp/7000 allow\n web ledger tcp/80 deny\n web ledger udp/7000 deny\n web ledger icmp deny
         probe ledger tcp/7000 deny\n 8.8.8.8 ledger tcp/7000 deny\n ledger web tcp/80 deny",
    );
    open.config(&format!("{ON}kuma_allow_non_tcp = true"))
        .expect("web ledger udp/1 allow\n probe ledger udp/1 deny\n web ledger tcp/1 deny");
}

#[test]
fn a_pod_s_labels_override_its_namespace_s() {
    let open = mesh().east([allow_all()]);
    open.edit("east", "probe", INJECTED)
        .expect("probe ledger tcp/7000 allow");
    open.edit(
        "east",
        "web",
        "metadata: {labels: {kuma.io/sidecar-injection: disabled}}",
    )
    .expect("web ledger tcp/7000 deny\n probe web tcp/1 allow");
    open.edit("east", "shop", "metadata: {labels: {kuma.io/mesh: other}}")
        .edit(
            "east",
            "cart",
            "metadata: {labels: {kuma.io/mesh: default}}",
        )
        .expect("web ledger tcp/7000 deny\n cart ledger tcp/7000 allow");
    open.edit("east", "all", "metadata: {labels: {kuma.io/mesh: other}}")
        .expect("web ledger tcp/7000 deny");
}

#[test]
fn inbounds_and_clients_have_kuma_s_tags() {
    let tagged = mesh().edit(
        "east",
        "web",
        "metadata: {labels: {empty: '', x.kuma.io/own: a}}",
    );
    let between = |source, destination| tagged.east([legacy("p", source, destination)]);
    for destination in [
        "kuma.io/service: books_bank_svc_80",
        "k8s.kuma.io/service-name: books, k8s.kuma.io/service-port: '80', kuma.io/protocol: tcp, k8s.kuma.io/namespace: bank",
    ] {
        between("kuma.io/service: web_shop_svc", destination).expect(
            "web ledger tcp/7000 allow\n web ledger tcp/9000 deny\n cart ledger tcp/7000 deny",
        );
    }
    for source in ["empty: ''", "x.kuma.io/own: a"] {
        between(source, "app: ledger").expect("web ledger tcp/7000 deny");
    }
    between(
        "kuma.io/service: books_bank_svc_9000, k8s.kuma.io/service-port: '80'",
        "app: audit",
    )
    .expect("ledger audit tcp/7001 allow");
    let instance = between("app: web", "kuma.io/instance: audit");
    instance.expect("web audit tcp/7001 deny");
    instance
        .edit("east", "logs", "spec: {clusterIP: None}")
        .expect("web audit tcp/7001 allow");
}

#[test]
fn a_dataplane_replaces_what_would_be_derived() {
    let inbound =
        "networking: {address: 10.1.2.1, inbound: [{port: 5, tags: {kuma.io/service: probes}}]}";
    mesh()
        .east([object(
            "kuma.io/v1alpha1",
            "Dataplane",
            "ops/probe",
            "mesh: default",
        )
        .spec(inbound)])
        .east([legacy("p", "app: web", "kuma.io/service: probes")])
        .expect("web probe tcp/5 allow\n web probe tcp/6 deny\n cart probe tcp/5 deny");
}

#[test]
fn inbounds_that_share_a_port_pool_their_permissions() {
    let shared = mesh().east([service(
        "bank/more",
        "selector: {app: ledger}, ports: [{port: 82, targetPort: 7000}]",
    )]);
    let on =
        |id, service, from: &[_]| mtp(id, &format!("kind: MeshService, name: {service}"), from);
    let [books, more] = ["books_bank_svc_80", "more_bank_svc_82"];
    for [wide, narrow] in [[books, more], [more, books]] {
        let half = shared.east([on("bank/a", wide, &[(EVERYONE, "Allow")])]);
        half.expect("web ledger tcp/7000 allow");
        half.east([on("bank/b", narrow, &[(EVERYONE, "Deny"), (WEB, "Allow")])])
            .expect("cart ledger tcp/7000 allow");
        half.east([on("bank/0", narrow, &[(EVERYONE, "Deny"), (WEB, "Allow")])])
            .expect("web ledger tcp/7000 allow\n cart ledger tcp/7000 deny");
    }
    let to = |id, client, service| legacy(id, client, &format!("kuma.io/service: {service}"));
    let first = shared.east([to("a", "app: web", books)]);
    first.expect("web ledger tcp/7000 allow");
    first
        .east([to("b", "app: cart", more)])
        .expect("web ledger tcp/7000 deny\n cart ledger tcp/7000 allow");
}

#[test]
fn an_inbound_obeys_only_its_best_legacy_permission() {
    let at = |year| format!("metadata: {{creationTimestamp: '{year}-01-01T00:00:00Z'}}");
    let (web, cart) = (
        |id, to| legacy(id, "app: web", to),
        |id, to| legacy(id, "app: cart", to),
    );
    for pair in [
        [
            web("b", "app: '*', kuma.io/service: '*'"),
            cart("a", "app: ledger"),
        ],
        [web("b", "app: ledger"), cart("a", "app: '*'")],
        [
            web("b", "app: ledger").with(&at(2021)),
            cart("a", "app: ledger").with(&at(2020)),
        ],
        [web("a", "app: ledger"), cart("b", "app: ledger")],
        [web("b", "app: '*'"), cart("a", "app: ledger, absent: '*'")],
    ] {
        mesh()
            .east(pair)
            .expect("web ledger tcp/7000 allow\n cart ledger tcp/7000 deny");
    }
    mesh()
        .east([legacy("p", "absent: '*'", "app: ledger")])
        .expect("cart ledger tcp/7000 allow\n probe ledger tcp/7000 deny");
}

#[test]
fn a_namespaced_legacy_permission_reaches_only_its_namespace() {
    let global = legacy("a", "app: cart", "app: ledger");
    let own = legacy("bank/z", "app: web", "app: ledger");
    for own in [
        own.clone(),
        own.with("apiVersion: picket.internal/v1alpha1"),
    ] {
        mesh()
            .east([global.clone(), own])
            .expect("web ledger tcp/7000 allow\n cart ledger tcp/7000 deny");
    }
    let from = |id| mesh().east([legacy(id, "app: web", "app: ledger")]);
    from("shop/p").expect("web ledger tcp/7000 deny");
    from("kuma-system/p").expect("web ledger tcp/7000 allow");
    from("shop/p")
        .config(&format!("{ON}kuma_system_namespace = 'shop'"))
        .expect("web ledger tcp/7000 allow");
    mesh()
        .east([legacy("shop/p", "app: web", "k8s.kuma.io/namespace: bank")])
        .fails("TrafficPermission shop/p: spec.destinations[0].match");
}

#[test]
fn a_target_selects_inbounds() {
    for (target, verdicts) in [
        (
            "kind: Mesh, proxyTypes: [Sidecar]",
            ["allow", "allow", "allow"],
        ),
        (
            "kind: Mesh, proxyTypes: [Gateway]",
            ["deny", "deny", "deny"],
        ),
        ("kind: Dataplane", ["allow", "allow", "allow"]),
        (
            "kind: Dataplane, labels: {app: ledger, k8s.kuma.io/namespace: bank}",
            ["allow", "allow", "deny"],
        ),
        ("kind: Dataplane, name: audit", ["deny", "deny", "allow"]),
        (
            "kind: Dataplane, name: audit, namespace: shop",
            ["deny", "deny", "deny"],
        ),
        (
            "kind: Dataplane, sectionName: stats",
            ["deny", "allow", "deny"],
        ),
        (
            "kind: Dataplane, sectionName: api",
            ["allow", "deny", "allow"],
        ),
        (
            "kind: Dataplane, sectionName: '7001'",
            ["deny", "deny", "allow"],
        ),
        (
            "kind: Dataplane, sectionName: '9000'",
            ["deny", "deny", "deny"],
        ),
        (
            "kind: MeshSubset, tags: {app: audit}",
            ["deny", "deny", "allow"],
        ),
        (
            "kind: MeshService, name: books_bank_svc_80",
            ["allow", "deny", "deny"],
        ),
        (
            "kind: MeshServiceSubset, name: books_bank_svc_80, tags: {app: audit}",
            ["deny", "deny", "deny"],
        ),
    ] {
        let [main, stats, audit] = verdicts;
        mesh().east([mtp("bank/p", target, &[(WEB, "Allow")])])
            .expect(&format!("web ledger tcp/7000 {main}\n web ledger tcp/9000 {stats}\n web audit tcp/7001 {audit}"));
    }
}

#[test]
fn only_the_system_namespace_selects_other_namespaces_pods() {
    mesh()
        .east([
            mtp("shop/p", EVERYONE, &[(EVERYONE, "Allow")]).labels("kuma.io/policy-role: system")
        ])
        .expect("web ledger tcp/7000 deny");
    mesh()
        .east([
            allow_all(),
            mtp("shop/p", EVERYONE, &[(EVERYONE, "Deny")]),
            rules("shop/q", ""),
        ])
        .expect("web ledger tcp/7000 allow");
    mesh()
        .east([allow_all().labels("kuma.io/effect: shadow")])
        .expect("web ledger tcp/7000 deny");
}

#[test]
fn the_last_matching_entry_decides() {
    let from = |entries: &[_]| mesh().east([mtp("bank/p", EVERYONE, entries)]);
    from(&[(WEB, "Deny"), (EVERYONE, "AllowWithShadowDeny")]).expect("web ledger tcp/7000 allow");
    from(&[(EVERYONE, "Allow"), (WEB, "Deny")])
        .expect("web ledger tcp/7000 deny\n cart ledger tcp/7000 allow");
    from(&[("kind: MeshSubset, tags: {app: '*'}", "Allow")]).expect("web ledger tcp/7000 deny");
    let [main, stats] = [
        "kind: MeshService, name: books_bank_svc_80",
        "kind: MeshService, name: books_bank_svc_9000",
    ];
    from(&[(main, "Deny"), (stats, "Allow")]).expect("ledger audit tcp/7001 allow");
}

#[test]
fn policies_rank_by_kind_origin_role_and_name() {
    let weakest_first = [
        EVERYONE,
        "kind: Dataplane, labels: {app: ledger}",
        "kind: Dataplane, labels: {app: ledger}, sectionName: main",
        "kind: Dataplane, name: ledger, namespace: bank",
        "kind: MeshSubset, tags: {app: ledger}",
        "kind: MeshService, name: books_bank_svc_80",
        "kind: MeshServiceSubset, name: books_bank_svc_80, tags: {app: ledger}",
    ];
    for pair in weakest_first.windows(2) {
        outranks(
            ["kuma-system/z", pair[1], ""],
            ["bank/a", pair[0], "kuma.io/origin: zone"],
        );
    }
    outranks(
        ["kuma-system/z", EVERYONE, "kuma.io/origin: zone"],
        ["bank/a", EVERYONE, ""],
    );
    outranks(
        ["kuma-system/z", EVERYONE, ""],
        ["bank/a", EVERYONE, "kuma.io/origin: global"],
    );
    outranks(["bank/z", EVERYONE, ""], ["kuma-system/a", EVERYONE, ""]);
    outranks(["bank/a", EVERYONE, ""], ["bank/z", EVERYONE, ""]);
    outranks(
        ["bank/z", EVERYONE, "kuma.io/display-name: a"],
        ["bank/b", EVERYONE, ""],
    );
}

#[test]
fn newer_forms_hide_older_ones_inbound_by_inbound() {
    let audit = "kind: Dataplane, name: audit";
    let lines = "web audit tcp/7001 deny\n web ledger tcp/7000 allow";
    mesh()
        .east([
            legacy("p", "app: web", "app: '*'"),
            mtp(
                "bank/q",
                audit,
                &[("kind: MeshSubset, tags: {app: cart}", "Allow")],
            ),
        ])
        .expect(lines);
    mesh()
        .east([
            allow_all(),
            rules("bank/q", "").spec(&format!("targetRef: {{{audit}}}")),
        ])
        .expect(lines);
}

#[test]
fn a_mesh_spans_the_clusters_that_name_it() {
    let far = mesh().east([allow_all()]).west([
        pod("lab/rig", "10.2.0.1").with(INJECTED),
        service("lab/rig", "selector: {app: rig}, ports: [{port: 80}]"),
    ]);
    far.expect("rig ledger tcp/7000 deny\n probe rig tcp/1 allow");
    let joined = far.config(&(ON.to_owned() + &ON.replace("east", "west")));
    joined.expect("rig ledger tcp/7000 allow\n web rig tcp/80 allow");
    for zone in ["", ", kuma.io/zone: east", ", kuma.io/zone: zone-1"] {
        joined
            .edit(
                "east",
                "all",
                &format!("metadata: {{labels: {{kuma.io/origin: zone{zone}}}}}"),
            )
            .expect("rig ledger tcp/7000 allow\n web rig tcp/80 deny");
    }
}

#[test]
fn an_offloaded_pod_has_its_twin_s_tags() {
    mesh()
        .east([virtual_node("west"), twin("shop/away", "10.2.0.4", "west")])
        .east([legacy("p", "k8s.kuma.io/namespace: shop", "app: ledger")])
        .west(hosted("shop-east/away", "10.2.0.4"))
        .expect("away ledger tcp/7000 allow\n probe away tcp/1 deny");
}

#[test]
fn invalid_objects_are_refused() {
    for (object, words) in [
        (mtp("bank/p", EVERYONE, &[]), "either `from` or `rules`"),
        (
            allow_all().spec("rules: [{default: {}}]"),
            "either `from` or `rules`",
        ),
        (
            mtp("bank/p", EVERYONE, &[("kind: Dataplane", "Allow")]),
            "only for the top level",
        ),
        (
            mtp("bank/p", "kind: MeshService", &[(WEB, "Allow")]),
            "missing field `name`",
        ),
        (
            mtp("bank/p", "kind: Mesh, tags: {a: b}", &[(WEB, "Allow")]),
            "spec.targetRef.tags",
        ),
        (
            mtp("bank/p", EVERYONE, &[(WEB, "ALLOW")]),
            "one of Allow, Deny",
        ),
        (rules("bank/p", "alow: []"), "did you mean `allow`?"),
        (legacy("p", "", "app: ledger"), "each with a tag"),
    ] {
        mesh().east([object]).fails(words);
    }
}

#[test]
fn a_consumer_outside_the_mesh_joins_only_where_the_provider_injects() {
    let member = |name| format!("[[cluster]]\nname = '{name}'\nkuma_meshes = ['default']\n");
    let offloaded = mesh()
        .east([virtual_node("west"), twin("shop/away", "10.2.0.4", "west")])
        .west(hosted("shop-east/away", "10.2.0.4"))
        .add(
            "north",
            [allow_all(), pod("own/db", "10.3.0.1").with(INJECTED)],
        )
        .add(
            "north",
            [service("own/db", "selector: {app: db}, ports: [{port: 1}]")],
        )
        .config(&(member("west") + &member("north")));
    offloaded.expect("away db tcp/1 deny");
    (offloaded.edit("west", "away", INJECTED)).expect("away db tcp/1 deny");
    (offloaded.edit("west", "shop-east", INJECTED)).expect("away db tcp/1 allow");
}

#[test]
fn a_pod_s_dataplane_does_not_pass_to_the_next_at_its_address() {
    let networking = "networking: {address: 10.1.2.1, inbound: [{port: 5}]}";
    let dataplane = object("kuma.io/v1alpha1", "Dataplane", "ops/gone", "mesh: default");
    let left = mesh().east([allow_all(), dataplane.spec(networking)]);
    left.expect("probe ledger tcp/7000 allow");
    let owner = "metadata: {ownerReferences: [{kind: Pod, name: gone, controller: true}]}";
    let failed = pod("ops/gone", "10.1.2.1").with("status: {phase: Failed}");
    for clusters in [left.edit("east", "gone", owner), left.east([failed])] {
        clusters.expect("probe ledger tcp/7000 deny");
    }
}

#[test]
fn a_permission_that_governs_nothing_is_reported() {
    let denial = |target| mesh().east([allow_all(), mtp("bank/p", target, &[(WEB, "Deny")])]);
    denial("kind: MeshService, name: books")
        .expect("web ledger tcp/7000 allow")
        .notes("no-effect", "MeshTrafficPermission east/bank/p");
    denial("kind: MeshService, name: books_bank_svc_80")
        .expect("web ledger tcp/7000 deny")
        .notes_nothing();
}

#[test]
fn proxy_types_in_a_from_entry_is_ignored() {
    let gateways = "kind: Mesh, proxyTypes: [Gateway]";
    mesh()
        .east([mtp(
            "bank/p",
            EVERYONE,
            &[(EVERYONE, "Allow"), (gateways, "Deny"), (WEB, "Allow")],
        )])
        .expect("web ledger tcp/7000 allow\n cart ledger tcp/7000 deny")
        .notes("no-effect", "ignores `proxyTypes`");
}

#[test]
fn permissions_do_not_guard_a_gateway_which_stays_a_client() {
    let networking = "networking: {gateway: {tags: {app: web}}}";
    let dataplane = object("kuma.io/v1alpha1", "Dataplane", "shop/web", "").spec(networking);
    let closed = mesh().east([mtp("bank/p", EVERYONE, &[(WEB, "Allow")])]);
    let annotated = closed.edit(
        "east",
        "web",
        "metadata: {annotations: {kuma.io/gateway: enabled}}",
    );
    let with_service = annotated.east([service(
        "shop/edge",
        "selector: {app: web}, ports: [{port: 80}]",
    )]);
    for clusters in [closed.east([dataplane]), annotated, with_service] {
        clusters.expect(
            "8.8.8.8 web tcp/80 allow\n probe web udp/443 allow\n probe cart tcp/80 deny
             web ledger tcp/7000 allow\n cart ledger tcp/7000 deny",
        );
    }
}

#[test]
fn members_and_zone_egresses_reach_a_zone_proxy_s_listeners() {
    let marked = |id, address, kind| {
        pod(id, address).with(&format!(
            "metadata: {{annotations: {{kuma.io/{kind}: enabled}}}}"
        ))
    };
    let zones = mesh()
        .config(&(ON.to_owned() + &ON.replace("east", "west")))
        .east([
            marked("kuma-system/egress", "10.1.9.1", "egress"),
            marked("ops/imitation", "10.1.9.2", "egress"),
            pod("shop/other", "10.1.9.3").labels("kuma.io/mesh: other"),
        ]);
    let ingress = pod("kuma-system/ingress", "10.2.0.9").with(INJECTED);
    let exposed = service(
        "kuma-system/in",
        "selector: {app: ingress}, ports: [{port: 443, targetPort: 10443}]",
    );
    let listener = "networking: {listeners: [{type: ZoneIngress, port: 10443}]}";
    let dataplane =
        object("kuma.io/v1alpha1", "Dataplane", "kuma-system/ingress", "").spec(listener);
    let labelled = exposed
        .clone()
        .labels("k8s.kuma.io/zone-proxy-type: ingress");
    let lines = "web ingress tcp/10443 allow\n egress ingress tcp/10443 allow\n probe ingress tcp/10443 deny
                 imitation ingress tcp/10443 deny\n 8.8.8.8 ingress tcp/10443 deny";
    for member in [[ingress.clone(), dataplane], [ingress, labelled]] {
        (zones.west(member).expect(lines))
            .expect("web ingress tcp/9901 deny\n other ingress tcp/10443 deny")
            .notes("unenforceable", "cluster west: its Kuma zone proxies");
    }
    zones
        .west([marked("kuma-system/ingress", "10.2.0.9", "ingress"), exposed])
        .expect(lines)
        .expect("other ingress tcp/10443 allow\n probe ingress tcp/5680 allow\n probe egress tcp/10002 deny")
        .notes("unenforceable", "cluster west: its Kuma zone proxies");
}
