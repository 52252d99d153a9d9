//! Antrea's policies, groups and tiers.

use serde_json::Value;

use crate::support::*;

const API: &str = "crd.antrea.io/v1beta1";

fn scoped(kind: &str, id: &str, spec: &str) -> Value {
    let scope = if id.contains('/') { "" } else { "Cluster" };
    object(API, &format!("{scope}{kind}"), id, "").spec(spec)
}

/// A NetworkPolicy, or a ClusterNetworkPolicy if `id` has no namespace. Unless `spec` says
/// otherwise, it has priority 5 and applies to all the pods that it can.
pub fn policy(id: &str, spec: &str) -> Value {
    scoped(
        "NetworkPolicy",
        id,
        "priority: 5, appliedTo: [{podSelector: {}}]",
    )
    .spec(spec)
}

pub fn group(id: &str, spec: &str) -> Value {
    scoped("Group", id, spec)
}

fn on_ports(rules: &[(&str, u16)]) -> String {
    let rule =
        |(action, port): &(&str, u16)| format!("{{action: {action}, ports: [{{port: {port}}}]}}");
    format!(
        "ingress: [{}]",
        Vec::from_iter(rules.iter().map(rule)).join(", ")
    )
}

/// Checks which of a few sources a rule with the peer `from` matches, on the way to `ledger`.
#[track_caller]
fn matches(clusters: &Clusters, id: &str, from: &str, wanted: &str) -> Exported {
    let lines = ["audit", "web", "cart", "probe", "8.8.8.8"].map(|it| {
        let verdict = if wanted.contains(it) { "deny" } else { "allow" };
        format!("{it} ledger tcp/1 {verdict}")
    });
    let rules = format!("ingress: [{{action: Drop, from: [{from}]}}]");
    clusters
        .east([policy(id, &rules)])
        .expect(&lines.join("\n"))
}

#[test]
fn tiers_then_priorities_decide_and_pass_jumps_to_network_policy() {
    town()
        .east([
            object(API, "Tier", "mine", "").spec("priority: 120"),
            policy("a", &on_ports(&[("Allow", 1), ("Pass", 2), ("Pass", 3)]))
                .spec("tier: SecurityOps, priority: 9"),
            policy("b", &on_ports(&[("Drop", 1), ("Drop", 2), ("Reject", 4)]))
                .spec("tier: mine, priority: 1"),
            policy(
                "bank/c",
                &on_ports(&[("Allow", 3), ("Allow", 4), ("Allow", 5)]),
            )
            .spec("priority: 1.5"),
            policy("d", &on_ports(&[("Drop", 5)])).spec("priority: 2"),
            policy("e", &on_ports(&[("Drop", 2), ("Allow", 6)])).spec("tier: baseline"),
            netpol(
                "bank/k",
                "podSelector: {matchLabels: {app: ledger}}, ingress: [{ports: [{port: 2}]}]",
            ),
        ])
        .expect(
            "web ledger tcp/1 allow
             web ledger tcp/2 allow
             web ledger tcp/3 deny
             web ledger tcp/4 deny
             web ledger tcp/5 allow
             web ledger tcp/6 deny
             web audit tcp/2 deny
             web audit tcp/7 allow",
        )
        .cites(
            "web ledger tcp/4",
            "ClusterNetworkPolicy.crd.antrea.io east/b",
        )
        .cites("web ledger tcp/4", "ingress[2] in tier mine")
        .notes_nothing();
}

#[test]
fn the_two_admin_kinds_lie_on_either_side_of_the_application_tier() {
    let rules = |action| {
        format!(
            "priority: 1, subject: {{namespaces: {{}}}}, ingress: [{{action: {action}, from: [{{namespaces: {{}}}}]}}]"
        )
    };
    let api = |version| format!("policy.networking.k8s.io/{version}");
    let older = object(&api("v1alpha1"), "AdminNetworkPolicy", "k", "").spec(&rules("Deny"));
    let newer = object(&api("v1alpha2"), "ClusterNetworkPolicy", "k", "").spec(&rules("Deny"));
    let antrea = town().east([
        policy("platform", &on_ports(&[("Allow", 1)])).spec("tier: platform"),
        policy("application", &on_ports(&[("Allow", 2)])),
    ]);
    (antrea.east([older])).expect("web ledger tcp/2 allow\n web ledger tcp/3 deny");
    (antrea.east([newer.spec("tier: Admin")]))
        .expect("web ledger tcp/1 allow\n web ledger tcp/2 deny");
}

#[test]
fn policies_of_one_priority_go_by_the_position_of_the_rule_and_then_by_name() {
    town()
        .east([
            policy("a", &on_ports(&[("Drop", 9), ("Drop", 1), ("Allow", 2)])),
            policy(
                "bank/b",
                &on_ports(&[("Allow", 1), ("Allow", 9), ("Drop", 2)]),
            ),
        ])
        .expect("web ledger tcp/1 allow\n web ledger tcp/2 allow\n web ledger tcp/9 deny")
        .notes(
            "priority-tie",
            "east/bank/b: shares its tier and priority 5",
        );
    town()
        .east([policy("bank/p", ""), policy("shop/p", "")])
        .export()
        .notes_nothing();
}

#[test]
fn peers() {
    let all = town()
        .east([node("worker", "8.8.8.8").labels("role: edge")])
        .edit("east", "cart", "spec: {serviceAccountName: till}");
    for (id, from, wanted) in [
        ("p", "{podSelector: {}}", "audit web cart probe"),
        ("bank/p", "{podSelector: {}}", "audit"),
        (
            "bank/p",
            "{namespaceSelector: {}, podSelector: {matchLabels: {app: web}}}",
            "web",
        ),
        ("p", "{namespaces: {match: Self}}", "audit"),
        (
            "p",
            "{namespaces: {sameLabels: [tenant]}}",
            "audit web cart",
        ),
        ("p", "{namespaces: {sameLabels: [tenant, vault]}}", "audit"),
        (
            "p",
            "{namespaces: {sameLabels: [team]}}, {ipBlock: {cidr: 8.0.0.0/8}}",
            "8.8.8.8",
        ),
        (
            "p",
            "{serviceAccount: {namespace: shop, name: till}}",
            "cart",
        ),
        (
            "p",
            "{ipBlock: {cidr: 10.1.0.0/16, except: [10.1.0.0/24]}}",
            "audit probe",
        ),
        (
            "p",
            "{nodeSelector: {matchLabels: {role: edge}}}",
            "8.8.8.8",
        ),
        ("p", "", "audit web cart probe 8.8.8.8"),
    ] {
        matches(&all, id, from, wanted).notes_nothing();
    }
}

#[test]
fn groups_hold_selectors_addresses_services_and_one_level_of_groups() {
    let groups = town().east([
        service("shop/front", "selector: {app: web}, ports: [{port: 80}]"),
        group("front", "serviceReference: {namespace: shop, name: front}"),
        group(
            "outside",
            "ipBlocks: [{cidr: 8.0.0.0/8}, {cidr: 10.1.1.0/24}]",
        ),
        group("parent", "childGroups: [front, outside, gone]"),
        group("loop", "childGroups: [loop, parent]"),
        group("bank/front", "podSelector: {}"),
        group("bank/empty", ""),
        group("bank/wide", "namespaceSelector: {}"),
    ]);
    matches(&groups, "p", "{group: front}", "web");
    matches(&groups, "bank/p", "{group: front}", "audit");
    matches(&groups, "bank/p", "{group: empty}", "");
    matches(&groups, "p", "{group: loop}", "");
    matches(&groups, "p", "{group: parent}", "web audit 8.8.8.8")
        .notes("unresolved", "no ClusterGroup gone");

    let closing = |id, name| {
        policy(
            id,
            &format!("appliedTo: [{{group: {name}}}], ingress: [{{action: Drop}}]"),
        )
    };
    (groups.east([closing("p", "parent")]))
        .expect("probe web tcp/1 deny\n probe ledger tcp/1 allow");
    (groups.east([closing("bank/p", "wide")]))
        .expect("probe web tcp/1 allow\n probe ledger tcp/1 deny");
}

#[test]
fn each_rule_may_have_its_own_subjects() {
    let rules = "appliedTo: [], egress: [
        {action: Drop, appliedTo: [{podSelector: {matchLabels: {app: web}}}], protocols: [{icmp: {icmpType: 8}}]},
        {action: Drop, appliedTo: [{}], ports: [{port: api}, {protocol: UDP, port: 5, endPort: 6}]}]";
    town().east([policy("shop/p", rules)]).expect(
        "web ledger icmp/8 deny
         web ledger icmp/13 allow
         cart ledger icmp/8 allow
         cart ledger tcp/7000 deny
         cart audit tcp/7000 allow
         cart audit udp/6 deny
         probe audit udp/6 allow",
    );
}

#[test]
fn cluster_set_scope_looks_at_every_cluster() {
    let both = town().west([pod("bank/teller", "10.2.0.1"), pod("shop/till", "10.2.0.2")]);
    let from = |id, peer: &str| {
        both.east([policy(
            id,
            &format!("ingress: [{{action: Drop, from: [{{{peer}}}]}}]"),
        )])
    };
    from("bank/p", "podSelector: {}").expect("teller ledger tcp/1 allow");
    for (id, peer) in [
        ("bank/p", "podSelector: {}"),
        ("p", "namespaces: {match: Self}"),
    ] {
        from(id, &format!("{peer}, scope: ClusterSet"))
            .expect("teller ledger tcp/1 deny\n audit ledger tcp/1 deny\n till ledger tcp/1 allow");
    }
}

#[test]
fn what_a_border_cannot_check_fails_closed() {
    let books = service(
        "bank/books",
        "selector: {app: ledger}, ports: [{port: 80, targetPort: api}]",
    );
    let with = |action: &str, fields: &str, rest: &str| {
        let rules = format!("egress: [{{action: {action}, {fields}}}, {{action: {rest}}}]");
        town().east([books.clone(), policy("shop/p", &rules)])
    };
    // Each has a connection that it would match without the condition, and one that it would not.
    for (field, fields, inside, outside) in [
        (
            "fqdn",
            "to: [{fqdn: example.com}], ports: [{port: 1}]",
            "8.8.8.8 tcp/1",
            "8.8.8.8 tcp/2",
        ),
        (
            "sourcePort",
            "ports: [{port: 1, sourcePort: 53}]",
            "ledger tcp/1",
            "ledger tcp/2",
        ),
        (
            "icmpCode",
            "protocols: [{icmp: {icmpType: 3, icmpCode: 4}}]",
            "ledger icmp/3",
            "ledger icmp/8",
        ),
        (
            "igmpType",
            "protocols: [{igmp: {igmpType: 17}}]",
            "ledger ip-2",
            "ledger ip-3",
        ),
        (
            "toServices",
            "toServices: [{name: books, namespace: bank}]",
            "ledger tcp/7000",
            "ledger tcp/80",
        ),
        (
            "externalEntitySelector",
            "to: [{externalEntitySelector: {}}], ports: [{}]",
            "8.8.8.8 tcp/1",
            "8.8.8.8 udp/1",
        ),
    ] {
        let words =
            format!("east/shop/p: egress[0] in tier application: picket cannot check `{field}`");
        with("Allow", fields, "Drop")
            .expect(&format!("web {inside} deny"))
            .notes("unenforceable", &words);
        for action in ["Drop", "Pass"] {
            with(action, fields, "Allow")
                .expect(&format!("web {inside} deny\n web {outside} allow"))
                .notes("unenforceable", &words);
        }
    }
    with(
        "Allow",
        "to: [{fqdn: example.com}, {podSelector: {}}]",
        "Drop",
    )
    .expect("web cart tcp/1 allow\n web 8.8.8.8 tcp/1 deny");
}

#[test]
fn a_layer_7_rule_drops_what_it_does_not_match() {
    let rules = "ingress: [{action: Allow, l7Protocols: [
        {http: {method: GET, host: '*.example.com', path: '*/v2/*'}}, {tls: {}}]}]";
    let exported = town()
        .east([policy("bank/p", rules)])
        .expect("web ledger udp/1 deny");
    let wanted = "[{ method = 'GET', host = '*.example.com', path = { regex = '.*/v2/.*' } }, { server_name = '*' }]";
    let requests: Vec<_> = exported.0.rules().map(|it| it.requests.clone()).collect();
    assert_eq!(requests, [requests_of(wanted), None]);
}

#[test]
fn policy_for_nodes_has_no_bearing() {
    let rules = "appliedTo: [{nodeSelector: {}}], ingress: [{action: Drop}]";
    town()
        .east([node("worker", "192.168.0.1"), policy("p", rules)])
        .expect("web worker tcp/1 allow\n web ledger tcp/1 allow")
        .notes("no-effect", "`nodeSelector` in `appliedTo`");
}

#[test]
fn an_invalid_object_is_named_with_its_field() {
    for (id, spec, words) in [
        (
            "p",
            "priority: 0",
            "spec.priority: expected a number from 1",
        ),
        (
            "p",
            "ingress: [{action: Deny}]",
            "ingress[0].action: expected one of Allow, Drop",
        ),
        (
            "p",
            "ingress: [{action: Drop, to: []}]",
            "unknown field `to`",
        ),
        (
            "p",
            "tier: baseline, egress: [{action: Pass}]",
            "has no `Pass`",
        ),
        (
            "p",
            "egress: [{action: Drop, appliedTo: [{}]}]",
            "either on the policy or on every rule",
        ),
        (
            "p",
            "egress: [{action: Drop, to: [{group: g, podSelector: {}}]}]",
            "cannot share an entry",
        ),
        (
            "p",
            "egress: [{action: Drop, to: [{namespaces: {}}]}]",
            "`match: Self` or `sameLabels`",
        ),
        (
            "p",
            "egress: [{action: Drop, l7Protocols: [{http: {}}]}]",
            "allows TCP",
        ),
        (
            "bank/p",
            "appliedTo: [{namespaceSelector: {}}]",
            "unknown field `namespaceSelector`",
        ),
    ] {
        town().east([policy(id, spec)]).fails(words);
    }
    town()
        .east([object(API, "Tier", "late", "").spec("priority: 251")])
        .fails("less than 250");
}
