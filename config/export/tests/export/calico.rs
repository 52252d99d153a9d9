//! Calico's policies, tiers and network sets.

use serde_json::Value;

use crate::support::*;

const PUBLIC: &str = "projectcalico.org/v3";
const STORED: &str = "crd.projectcalico.org/v1";

fn in_group(group: &str, kind: &str, id: &str, spec: &str) -> Value {
    let scope = if id.contains('/') { "" } else { "Global" };
    object(group, &format!("{scope}{kind}"), id, "").spec(spec)
}

/// A NetworkPolicy, or a GlobalNetworkPolicy if `id` has no namespace.
pub fn policy(id: &str, spec: &str) -> Value {
    in_group(PUBLIC, "NetworkPolicy", id, spec)
}

pub fn network_set(id: &str, labels: &str, nets: &str) -> Value {
    in_group(PUBLIC, "NetworkSet", id, &format!("nets: [{nets}]")).labels(labels)
}

pub fn tier(name: &str, spec: &str) -> Value {
    object(PUBLIC, "Tier", name, "").spec(spec)
}

/// The policy `id`, which applies to `ledger` and allows what `fields` match.
fn allowing(id: &str, fields: &str) -> Value {
    let rule = format!("{{action: Allow, {fields}}}");
    policy(id, &format!("selector: app == 'ledger', ingress: [{rule}]"))
}

fn on_port(action: &str, port: u16) -> String {
    format!("{{action: {action}, protocol: TCP, destination: {{ports: [{port}]}}}}")
}

#[test]
fn tiers_go_by_order_and_end_in_their_default_action() {
    let rules = |rules: &[(&str, u16)]| {
        let rules: Vec<_> = rules.iter().map(|it| on_port(it.0, it.1)).collect();
        format!("ingress: [{}]", rules.join(", "))
    };
    let strict = rules(&[
        ("Log", 1),
        ("Allow", 1),
        ("Pass", 2),
        ("Pass", 3),
        ("Pass", 4),
    ]);
    town()
        .east([
            tier("z-soft", "order: '5', defaultAction: Pass"),
            tier("security", "order: 10.5"),
            tier("last", ""),
            tier("draft-deny", "order: 7, defaultAction: Pass"),
            policy("soft", &rules(&[("Allow", 9)])).spec("tier: z-soft"),
            policy("odd", &rules(&[("Allow", 8)])).spec("tier: draft-deny"),
            policy("bank/strict", &strict).spec("tier: security"),
            policy("bank/own", &rules(&[("Allow", 2), ("Pass", 3)]))
                .spec("selector: app == 'ledger'"),
            policy("bank/late", &rules(&[("Deny", 2), ("Allow", 4)])).spec("tier: last"),
        ])
        .expect(
            "web ledger tcp/9 allow
             web ledger tcp/8 allow
             web ledger tcp/1 allow
             web ledger tcp/2 allow
             web ledger tcp/3 deny
             web ledger tcp/4 deny
             web audit tcp/4 allow
             web audit tcp/2 deny
             ledger web tcp/5 allow",
        )
        .cites(
            "web ledger tcp/1",
            "NetworkPolicy.projectcalico.org east/bank/strict",
        )
        .cites("web ledger tcp/1", "rule ingress[1] in tier security")
        .cites("web ledger tcp/5", "east/bank/strict in tier security")
        .notes_nothing();
}

#[test]
fn network_policy_is_in_the_default_tier_at_order_1000() {
    let rules =
        |order, rules: &[String]| format!("order: {order}, ingress: [{}]", rules.join(", "));
    let admin = object(
        "policy.networking.k8s.io/v1alpha1",
        "AdminNetworkPolicy",
        "a",
        "",
    )
    .spec(
        "priority: 1, subject: {namespaces: {}},
         ingress: [{action: Deny, from: [{namespaces: {matchLabels: {team: ops}}}]}]",
    );
    town()
        .east([
            admin,
            tier("first", "order: 999, defaultAction: Pass"),
            policy("rescue", &rules(1, &[on_port("Allow", 6)])).spec("tier: first"),
            netpol("bank/k", "ingress: [{ports: [{port: 1}, {port: 2}]}]"),
            policy(
                "bank/z",
                &rules(1000, &[on_port("Deny", 1), on_port("Pass", 5)]),
            ),
            policy(
                "bank/a",
                &rules(1001, &[on_port("Deny", 2), on_port("Allow", 3)]),
            ),
        ])
        .expect(
            "web ledger tcp/1 deny
             web ledger tcp/2 allow
             web ledger tcp/3 allow
             web ledger tcp/4 deny
             web ledger tcp/5 allow
             probe ledger tcp/3 deny
             probe ledger tcp/6 allow",
        );
}

#[test]
fn equal_orders_go_by_name_and_a_missing_order_is_last() {
    let all = |id, order, action| policy(id, &format!("{order} ingress: [{{action: {action}}}]"));
    let first_wins = |objects: [Value; 2]| town().east(objects).expect("web ledger tcp/1 deny");
    first_wins([
        all("bank/a", "order: 1,", "Deny"),
        all("b", "order: 1,", "Allow"),
    ]);
    // The text `a-b/` sorts before `a/`.
    first_wins([all("a-b", "", "Deny"), all("a", "", "Allow")]);
    first_wins([all("z", "order: 1.0e+30,", "Deny"), all("a", "", "Allow")]);
    let stored = in_group(
        STORED,
        "NetworkPolicy",
        "default.a",
        "ingress: [{action: Deny}]",
    );
    first_wins([stored.spec("types: [Ingress]"), all("b", "", "Allow")]);
}

#[test]
fn missing_types_depend_on_the_group_and_a_stored_copy_counts_once() {
    let spec = "egress: [{action: Allow}]";
    town()
        .east([policy("bank/p", spec)])
        .expect("web ledger tcp/1 allow");
    let stored = in_group(STORED, "NetworkPolicy", "bank/default.p", spec);
    town()
        .east([stored.clone()])
        .expect("web ledger tcp/1 deny");
    town()
        .east([policy("bank/p", "")])
        .expect("web ledger tcp/1 deny\n ledger web tcp/1 allow");
    town()
        .east([policy(
            "bank/p",
            "types: [Egress], ingress: [{action: Deny}]",
        )])
        .expect("web ledger tcp/1 allow\n ledger web tcp/1 deny")
        .notes("no-effect", "`types` leaves out its ingress rules");

    let once = town().east([stored.spec("types: [Egress]"), policy("bank/p", spec)]);
    assert_eq!(once.export().0.rules().count(), 1);
}

#[test]
fn a_stored_object_has_the_labels_and_annotations_that_calico_moved_into_an_annotation() {
    let stored = |mut object: Value, original: &str| {
        object["metadata"]["annotations"]["projectcalico.org/metadata"] = original.into();
        object
    };
    let set = in_group(STORED, "NetworkSet", "s", "nets: [203.0.113.0/24]").labels("a: x, b: x");
    let rules =
        r#"ingress: [{action: Deny, source: {selector: "a == 'x' && b == 'y'"}}, {action: Allow}]"#;
    let policy = in_group(STORED, "NetworkPolicy", "default.p", rules).spec("types: [Ingress]");
    let labelled = stored(
        set.clone(),
        r#"{"creationTimestamp": null, "labels": {"b": "y"}}"#,
    );
    let ignored = r#"{"annotations": {"picket.internal/ignore": "true"}}"#;
    for (objects, verdict) in [
        ([labelled.clone(), policy.clone()], "deny"),
        ([set.clone(), policy.clone()], "allow"),
        ([labelled, stored(policy, ignored)], "allow"),
    ] {
        (town().east(objects)).expect(&format!("203.0.113.1 ledger tcp/1 {verdict}"));
    }
    (town().east([stored(set, "{")]))
        .fails("annotations.projectcalico.org/metadata: expected JSON");
}

#[test]
fn selectors_stay_in_the_namespace_unless_a_namespace_selector_replaces_it() {
    let from = |id, source: &str| town().east([allowing(id, &format!("source: {{{source}}}"))]);
    let verdicts = |[audit, web, outside]: [&str; 3]| {
        format!(
            "audit ledger tcp/1 {audit}\n web ledger tcp/1 {web}\n 8.8.8.8 ledger tcp/1 {outside}"
        )
    };
    for (id, source, wanted) in [
        ("bank/p", "selector: all()", ["allow", "deny", "deny"]),
        ("p", "selector: '!has(x)'", ["allow", "allow", "deny"]),
        (
            "bank/p",
            "namespaceSelector: all()",
            ["allow", "allow", "deny"],
        ),
        (
            "bank/p",
            "namespaceSelector: global()",
            ["deny", "deny", "deny"],
        ),
        (
            "bank/p",
            "namespaceSelector: '!has(vault)'",
            ["deny", "allow", "deny"],
        ),
        (
            "bank/p",
            "notSelector: app == 'cart'",
            ["allow", "deny", "deny"],
        ),
        (
            "p",
            "notSelector: app == 'audit'",
            ["deny", "allow", "allow"],
        ),
        (
            "p",
            "selector: projectcalico.org/namespace == 'shop'",
            ["deny", "allow", "deny"],
        ),
        (
            "p",
            "namespaceSelector: projectcalico.org/name starts with 'ba'",
            ["allow", "deny", "deny"],
        ),
        (
            "p",
            "selector: projectcalico.org/orchestrator == 'k8s'",
            ["allow", "allow", "deny"],
        ),
        (
            "p",
            "nets: [10.1.0.0/16, 8.8.8.8], notNets: [10.1.1.7/24]",
            ["deny", "allow", "allow"],
        ),
        (
            "p",
            "selector: all(), nets: [10.1.0.1, 8.0.0.0/8]",
            ["deny", "allow", "deny"],
        ),
    ] {
        let forged = "metadata: {labels: {projectcalico.org/namespace: shop}}";
        from(id, source)
            .edit("east", "audit", forged)
            .expect(&verdicts(wanted));
    }
}

#[test]
fn both_ends_count_in_either_direction() {
    let rules = "ingress: [
        {action: Allow, destination: {selector: app == 'audit'}},
        {action: Allow, protocol: UDP, destination: {nets: [10.1.1.1]}}],
      egress: [{action: Allow, source: {notSelector: app == 'audit'}}]";
    town().east([policy("bank/p", rules)]).expect(
        "web audit tcp/1 allow
         web ledger tcp/1 deny
         web ledger udp/1 allow
         ledger web tcp/1 allow
         audit web tcp/1 deny",
    );
}

#[test]
fn a_rule_applies_only_to_the_ip_versions_of_its_not_nets() {
    let dual = town().edit(
        "east",
        "ledger",
        "status: {podIPs: [{ip: 10.1.1.1}, {ip: 'fd00::1'}]}",
    );
    dual.east([allowing("p", "source: {notNets: [10.0.0.0/8]}")])
        .expect("8.8.8.8 10.1.1.1 tcp/1 allow\n fd99::1 fd00::1 tcp/1 deny");
    dual.east([allowing("p", "ipVersion: 6")])
        .expect("8.8.8.8 10.1.1.1 tcp/1 deny\n fd99::1 fd00::1 tcp/1 allow");
}

#[test]
fn a_network_set_lends_its_labels_to_its_addresses() {
    let sets = town().east([
        network_set("partners", "role: partner", "1.0.0.0/8, 10.1.0.1"),
        network_set("bank/own", "role: partner", "2.0.0.0/8"),
        network_set("shop/theirs", "role: partner, old: 'yes'", "3.0.0.0/8"),
        network_set("old", "old: 'yes'", "1.1.0.0/16"),
    ]);
    for (id, source, allowed) in [
        (
            "p",
            "selector: role == 'partner'",
            "1.1.1.1 2.2.2.2 3.3.3.3 web",
        ),
        ("bank/p", "selector: has(role)", "2.2.2.2"),
        (
            "bank/p",
            "selector: has(role), namespaceSelector: global()",
            "1.1.1.1 web",
        ),
        (
            "bank/p",
            "selector: has(role), namespaceSelector: has(tenant)",
            "2.2.2.2 3.3.3.3",
        ),
        // Each set is tested alone, so `old` takes nothing from `partners`.
        (
            "p",
            "selector: has(role), notSelector: has(old)",
            "1.1.1.1 2.2.2.2 web",
        ),
        (
            "p",
            "notSelector: has(old) || app == 'web'",
            "2.2.2.2 4.4.4.4",
        ),
        (
            "p",
            "selector: all(), nets: [2.2.0.0/16, 0.0.0.0/7], notNets: [1.1.1.1]",
            "2.2.2.2",
        ),
    ] {
        let lines = ["1.1.1.1", "2.2.2.2", "3.3.3.3", "4.4.4.4", "web"].map(|it| {
            let verdict = if allowed.contains(it) {
                "allow"
            } else {
                "deny"
            };
            format!("{it} ledger tcp/1 {verdict}")
        });
        sets.east([allowing(id, &format!("source: {{{source}}}"))])
            .expect(&lines.join("\n"));
    }
}

#[test]
fn service_accounts_match_by_name_and_by_their_own_labels() {
    let forged =
        "metadata: {labels: {pcsa.role: front, picket.internal/service-account.role: front,
        projectcalico.org/serviceaccount: till, picket.internal/service-account: till}}";
    let accounts = town()
        .east([object("v1", "ServiceAccount", "shop/till", "").labels("role: front")])
        .edit("east", "web", "spec: {serviceAccountName: till}")
        .edit("east", "cart", forged);
    for source in [
        "serviceAccounts: {names: [till]}",
        "serviceAccounts: {selector: role == 'front'}",
        "serviceAccounts: {names: [till, default], selector: has(role)}",
        "serviceAccounts: {selector: projectcalico.org/name != 'default'}",
        "selector: projectcalico.org/serviceaccount == 'till'",
        "selector: pcsa.role == 'front'",
    ] {
        accounts
            .east([allowing("p", &format!("source: {{{source}}}"))])
            .expect("web ledger tcp/1 allow\n cart ledger tcp/1 deny\n 8.8.8.8 ledger tcp/1 deny");
    }
    accounts
        .east([policy("shop/p", "serviceAccountSelector: role == 'front'")])
        .expect("probe web tcp/1 deny\n probe cart tcp/1 allow")
        .notes_nothing();
    town()
        .east([policy("shop/p", "serviceAccountSelector: role == 'front'")])
        .export()
        .notes("unresolved", "labels of ServiceAccounts");
}

#[test]
fn ports_and_protocols() {
    for (fields, allowed, denied) in [
        ("protocol: UDPLite", "ip-136", "udp/1"),
        ("notProtocol: 6", "udp/1 icmp gre", "tcp/1"),
        ("protocol: ICMP, icmp: {type: 13}", "icmp/13", "icmp/8"),
        (
            "protocol: ICMP, notICMP: {type: 0}",
            "icmp/1 icmp/255",
            "icmp/0 tcp/1",
        ),
        (
            "protocol: TCP, destination: {ports: ['5:9', '1:6', 65535], notPorts: ['2:3', 3, '9:20']}",
            "tcp/1 tcp/4 tcp/8 tcp/65535",
            "tcp/2 tcp/3 tcp/9 tcp/21 udp/1",
        ),
        (
            "destination: {ports: [api]}",
            "tcp/7000",
            "tcp/7001 udp/7000",
        ),
        (
            "protocol: TCP, destination: {notPorts: [api]}",
            "tcp/6999 tcp/7001",
            "tcp/7000 udp/1",
        ),
        (
            "destination: {notPorts: [api]}",
            "tcp/7001 udp/7000 icmp",
            "tcp/7000",
        ),
        (
            "protocol: TCP, destination: {ports: [api, 1], notPorts: [2]}",
            "tcp/7000 tcp/1",
            "tcp/7001",
        ),
        (
            "protocol: TCP, destination: {ports: [api, 1], notPorts: [7000]}",
            "tcp/1",
            "tcp/7000",
        ),
    ] {
        let lines = |ports: &str, verdict| -> String {
            let ports = ports.split(' ');
            ports
                .map(|it| format!("web ledger {it} {verdict}\n"))
                .collect()
        };
        town()
            .east([allowing("p", fields)])
            .expect(&(lines(allowed, "allow") + &lines(denied, "deny")));
    }
}

#[test]
fn a_service_stands_for_its_endpoints() {
    let services = town().east([
        service(
            "bank/books",
            "selector: {app: ledger}, ports: [{port: 80, targetPort: api}]",
        ),
        service("shop/front", "clusterIP: None, selector: {app: web}"),
    ]);
    let to_books =
        "egress: [{action: Allow, destination: {services: {name: books, namespace: bank}}}]";
    services
        .east([policy("shop/p", to_books)])
        .expect("web ledger tcp/7000 allow\n web ledger tcp/80 deny\n web audit tcp/7000 deny");
    services
        .east([allowing(
            "p",
            "source: {services: {name: front, namespace: shop}}",
        )])
        .expect("web ledger tcp/1 allow\n cart ledger tcp/1 deny");
    services
        .east([allowing("bank/p", "source: {services: {name: front}}")])
        .expect("web ledger tcp/1 deny")
        .notes("unresolved", "no Service bank/front");
}

#[test]
fn what_a_border_cannot_check_fails_closed() {
    let with = |action: &str, rest: &str| {
        let first = format!("{{action: {action}, protocol: TCP, source: {{ports: [53]}}}}");
        let rules = format!("ingress: [{first}, {{action: {rest}}}]");
        town().east([policy("bank/p", &rules)])
    };
    with("Allow", "Deny").expect("web ledger tcp/1 deny").notes(
        "unenforceable",
        "east/bank/p: ingress[0]: picket cannot check `source.ports`",
    );
    for action in ["Deny", "Pass"] {
        with(action, "Allow").expect("web ledger tcp/1 deny\n web ledger udp/1 allow");
    }
    let codes =
        "ingress: [{action: Deny, protocol: ICMP, notICMP: {type: 3, code: 4}}, {action: Allow}]";
    town()
        .east([policy("p", codes)])
        .expect("web ledger icmp/3 deny\n web ledger tcp/1 allow")
        .notes("unenforceable", "`notICMP.code`");
}

#[test]
fn http_conditions_become_conditions_on_requests() {
    let http = "http: {methods: [GET, HEAD], paths: [{exact: /a}, {prefix: /b}]}";
    let exported = town().east([allowing("p", http)]).export();
    let requests = exported.0.rules().next().unwrap().requests.clone();
    assert_eq!(
        requests,
        requests_of("{ method = ['GET', 'HEAD'], path = ['/a', '/b*'] }")
    );
}

#[test]
fn policy_for_hosts_and_staged_policy_have_no_bearing() {
    let deny = "ingress: [{action: Deny}]";
    town()
        .east([policy("p", deny).spec("preDNAT: true, applyOnForward: true")])
        .expect("web ledger tcp/1 allow")
        .notes("no-effect", "only to hosts");
    town()
        .east(
            ["StagedGlobalNetworkPolicy", "HostEndpoint"]
                .map(|it| object(PUBLIC, it, "p", "").spec(deny)),
        )
        .expect("web ledger tcp/1 allow")
        .notes_nothing();
}

#[test]
fn another_clusters_pods_are_addresses_unless_the_policy_looks_there() {
    let both = town().west([pod("shop/web", "10.2.0.1")]);
    let from =
        |selector: &str| both.east([allowing("p", &format!("source: {{selector: {selector}}}"))]);
    from("app == 'web'").expect("10.2.0.1 ledger tcp/1 deny");
    from("app == 'web'")
        .config("peering = [{consumer = 'east', provider = 'west', namespace_sameness = true}]")
        .expect("10.2.0.1 ledger tcp/1 allow");
    from("picket.internal/cluster == 'west'")
        .expect("10.2.0.1 ledger tcp/1 allow\n 10.1.0.1 ledger tcp/1 deny");
}

#[test]
fn an_invalid_object_is_named_with_its_field() {
    for (fields, words) in [
        ("source: {selektor: all()}", "did you mean `selector`"),
        (
            "source: {selector: a = 'b'}",
            "spec.ingress[0].source.selector: expected `==`",
        ),
        (
            "source: {selector: global()}",
            "`global()` must be the whole",
        ),
        ("destination: {ports: [80]}", "need `protocol`"),
        (
            "protocol: ICMP, destination: {ports: [api]}",
            "need `protocol`",
        ),
        (
            "protocol: TCP, destination: {ports: ['9:1']}",
            "ends before it starts",
        ),
        ("icmp: {type: 8}", "set `protocol` to ICMP"),
        ("protocol: UDP, http: {methods: [GET]}", "allows TCP"),
        ("source: {services: {name: s}}", "missing field `namespace`"),
    ] {
        town().east([allowing("p", fields)]).fails(words);
    }
    town()
        .east([tier("default", "order: 5")])
        .fails("Calico fixes the `order`");
}
