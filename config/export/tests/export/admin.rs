use serde_json::Value;

use crate::support::*;

const V1: &str = "policy.networking.k8s.io/v1alpha1";
const V2: &str = "policy.networking.k8s.io/v1alpha2";
const VAULT: &str = "subject: {namespaces: {matchLabels: {vault: 'yes'}}}";

fn anp(name: &str, priority: u32, rules: &str) -> Value {
    object(V1, "AdminNetworkPolicy", name, "")
        .spec(&format!("priority: {priority}, {VAULT}, {rules}"))
}

fn banp(rules: &str) -> Value {
    object(V1, "BaselineAdminNetworkPolicy", "default", "").spec(&format!("{VAULT}, {rules}"))
}

pub fn cnp(name: &str, tier: &str, priority: u32, rules: &str) -> Value {
    let spec = format!("tier: {tier}, priority: {priority}, {VAULT}, {rules}");
    object(V2, "ClusterNetworkPolicy", name, "").spec(&spec)
}

pub fn from_pods(action: &str) -> String {
    format!("ingress: [{{action: {action}, from: [{{namespaces: {{}}}}]}}]")
}

fn web_to_audit(objects: impl IntoIterator<Item = Value>, verdict: &str) -> Exported {
    town()
        .east(objects)
        .expect(&format!("web audit tcp/1 {verdict}"))
}

#[test]
fn the_first_match_wins_and_nothing_is_isolated() {
    let rules = "ingress: [
        {action: Allow, from: [{pods: {namespaceSelector: {}, podSelector: {matchLabels: {app: web}}}}]},
        {action: Deny, from: [{namespaces: {matchLabels: {tenant: 'yes'}}}]}]";
    town().east([anp("a", 1, rules)]).expect(
        "web audit tcp/1 allow\n cart audit icmp deny\n probe audit tcp/1 allow\n cart web tcp/1 allow",
    );
}

#[test]
fn lower_priorities_go_first_and_ties_go_by_name() {
    web_to_audit(
        [
            anp("a", 2, &from_pods("Allow")),
            anp("b", 1, &from_pods("Deny")),
        ],
        "deny",
    )
    .notes_nothing();
    web_to_audit(
        [
            anp("b", 1, &from_pods("Allow")),
            anp("a", 1, &from_pods("Deny")),
        ],
        "deny",
    )
    .notes(
        "priority-tie",
        "AdminNetworkPolicy east/b: shares priority 1 with AdminNetworkPolicy east/a",
    );
}

#[test]
fn both_versions_share_the_admin_tier() {
    let new = |name, priority| cnp(name, "Admin", priority, &from_pods("Accept"));
    web_to_audit([anp("b", 5, &from_pods("Deny")), new("a", 6)], "deny");
    web_to_audit([anp("a", 5, &from_pods("Deny")), new("b", 5)], "deny");
    web_to_audit([anp("a", 5, &from_pods("Deny")), new("a", 5)], "allow");
}

#[test]
fn admin_decisions_are_final_and_pass_leaves_the_tier() {
    let (shut, open) = (netpol("bank/p", ""), netpol("bank/p", "ingress: [{}]"));
    web_to_audit([anp("a", 1, &from_pods("Allow")), shut.clone()], "allow");
    web_to_audit([anp("a", 1, &from_pods("Deny")), open], "deny");
    let pass = anp("a", 1, &from_pods("Pass"));
    web_to_audit([pass.clone(), anp("b", 2, &from_pods("Deny"))], "allow");
    web_to_audit(
        [pass.clone(), anp("b", 2, &from_pods("Allow")), shut],
        "deny",
    );
    web_to_audit([pass, banp(&from_pods("Deny"))], "deny");
}

#[test]
fn the_baseline_is_only_for_pods_that_are_not_isolated() {
    web_to_audit(
        [banp(&from_pods("Deny")), netpol("bank/p", "ingress: [{}]")],
        "allow",
    );
    web_to_audit([banp(&from_pods("Allow")), netpol("bank/p", "")], "deny");
    web_to_audit(
        [
            banp(&from_pods("Deny")),
            netpol("bank/p", "policyTypes: [Egress]"),
        ],
        "deny",
    );
}

#[test]
fn the_baseline_tier_follows_the_admin_tier_and_precedes_the_old_kind() {
    let baseline = |action| cnp("z", "Baseline", 1000, &from_pods(action));
    web_to_audit(
        [
            cnp("a", "Baseline", 0, &from_pods("Accept")),
            cnp("b", "Admin", 9, &from_pods("Deny")),
        ],
        "deny",
    );
    web_to_audit([baseline("Accept"), banp(&from_pods("Deny"))], "allow").notes_nothing();
    web_to_audit([baseline("Pass"), banp(&from_pods("Deny"))], "allow");
}

#[test]
fn an_ingress_peer_never_matches_an_address_or_a_host_pod() {
    town()
        .east([anp("a", 1, &from_pods("Deny")), pod("bank/agent", "192.168.1.1").spec("hostNetwork: true")])
        .west([pod("shop/far", "10.2.0.1")])
        .expect("far audit tcp/1 allow\n 8.8.8.8 audit tcp/1 allow\n agent audit tcp/1 allow\n web agent tcp/1 allow");
}

#[test]
fn networks_cover_pods_and_icmp_within_their_family() {
    town()
        .east([
            cnp(
                "a",
                "Admin",
                1,
                "egress: [{action: Deny, to: [{networks: [0.0.0.0/0]}]}]",
            ),
            pod("bank/six", "fd01::1"),
        ])
        .expect("audit web tcp/1 deny\n audit 8.8.8.8 icmp deny\n six fd02::1 icmpv6 allow");
}

#[test]
fn nodes_are_selected_by_label() {
    let rules = "egress: [{action: Deny, to: [{nodes: {matchLabels: {role: infra}}}]}]";
    town()
        .east([
            anp("a", 1, rules),
            node("n1", "192.168.1.1").labels("role: infra"),
            node("n2", "192.168.1.2"),
        ])
        .west([node("n3", "192.168.2.1").labels("role: infra")])
        .expect("audit n1 tcp/1 deny\n audit n2 tcp/1 allow\n audit n3 tcp/1 allow");
}

#[test]
fn both_spellings_of_ports_mean_the_same() {
    let rule =
        |ports| format!("ingress: [{{action: Deny, from: [{{namespaces: {{}}}}], {ports}}}]");
    let old = "ports: [{portNumber: {port: 1}}, {portRange: {protocol: UDP, start: 5, end: 7}}, {namedPort: dns}]";
    let new = "protocols: [{tcp: {destinationPort: {number: 1}}},
        {udp: {destinationPort: {range: {start: 5, end: 7}}}}, {destinationNamedPort: dns}]";
    for policy in [anp("a", 1, &rule(old)), cnp("a", "Admin", 1, &rule(new))] {
        let dns = "spec: {containers: [{ports: [{name: dns, containerPort: 53, protocol: UDP}]}]}";
        town().east([policy]).edit("east", "audit", dns).expect(
            "web audit tcp/1 deny\n web audit udp/1 allow\n web audit udp/7 deny\n web audit udp/8 allow
             web audit udp/53 deny\n web audit tcp/53 allow\n web ledger udp/53 allow\n web audit icmp allow",
        );
    }
}

#[test]
fn the_new_kind_may_leave_out_the_namespace_selector() {
    let rules = |action| {
        format!("ingress: [{{action: {action}, from: [{{pods: {{podSelector: {{}}}}}}]}}]")
    };
    web_to_audit([cnp("a", "Admin", 1, &rules("Deny"))], "deny");
    town()
        .east([anp("a", 1, &rules("Deny"))])
        .fails("missing field `namespaceSelector`");
}

#[test]
fn an_entry_from_a_newer_schema_fails_closed() {
    let entries = [
        "from: [{namespaces: {}}, {serviceAccounts: {}}], ports: [{portNumber: {port: 1}}]",
        "from: [{namespaces: {}}, {}], ports: [{portNumber: {port: 1}}]",
        "from: [{namespaces: {}}], ports: [{portNumber: {port: 1}}, {icmp: {}}]",
    ];
    for entries in entries {
        let rule = |action| {
            anp(
                "b",
                2,
                &format!("ingress: [{{action: {action}, {entries}}}]"),
            )
        };
        web_to_audit([rule("Allow"), netpol("bank/p", "")], "deny")
            .notes("failed-closed", "east/b");
        for action in ["Deny", "Pass"] {
            town()
                .east([rule(action)])
                .expect("8.8.8.8 audit udp/9 deny\n audit web tcp/1 allow");
            web_to_audit([anp("a", 1, &from_pods("Allow")), rule(action)], "allow");
        }
    }
}

#[test]
fn domain_names_match_nothing_in_an_allow_and_close_any_other_rule() {
    let rule = |action| {
        let to = "to: [{domainNames: ['*.example.com']}, {networks: [8.8.8.8/32]}]";
        anp("a", 1, &format!("egress: [{{action: {action}, {to}}}]"))
    };
    town()
        .east([rule("Allow"), netpol("bank/p", "policyTypes: [Egress]")])
        .expect("audit 8.8.8.8 tcp/1 allow\n audit 9.9.9.9 tcp/1 deny")
        .notes("unenforceable", "AdminNetworkPolicy east/a");
    town().east([rule("Pass")]).expect("audit web tcp/1 deny");
}

#[test]
fn invalid_objects_are_refused() {
    let egress = |rest: &str| format!("egress: [{{action: Deny, {rest}}}]");
    let to_all = |rest: &str| egress(&format!("to: [{{namespaces: {{}}}}], {rest}"));
    let many = |count| {
        format!(
            "egress: [{}]",
            "{action: Deny, to: [{namespaces: {}}]},".repeat(count)
        )
    };
    for (object, words) in [
        (anp("a", 1001, ""), "spec.priority: expected 0 to 1000"),
        (
            anp("a", 1, "").spec("priority: null"),
            "missing field `priority`",
        ),
        (
            anp("a", 1, "").spec("subject: {pods: {}}"),
            "set only one of",
        ),
        (
            anp("a", 1, "").spec("subject: null"),
            "subject: set `namespaces` or `pods`",
        ),
        (
            anp("a", 1, &from_pods("Accept")),
            "one of Allow, Deny, Pass",
        ),
        (anp("a", 1, &many(101)), "more than 100"),
        (anp("a", 1, &egress("to: []")), "at least one peer"),
        (
            anp("a", 1, &egress("to: [{namespace: {}}]")),
            "did you mean `namespaces`?",
        ),
        (
            anp("a", 1, &egress("to: [{namespaces: {sameLabels: [a]}}]")),
            "0.1.2 or older",
        ),
        (
            anp(
                "a",
                1,
                &egress("to: [{namespaces: {namespaceSelector: {}}}]"),
            ),
            "0.1.2 or older",
        ),
        (
            anp(
                "a",
                1,
                &egress("to: [{pods: {namespaces: {}, podSelector: {}}}]"),
            ),
            "0.1.2 or older",
        ),
        (
            anp(
                "a",
                1,
                &egress("to: [{networks: [10.0.0.0/8]}], ports: [{namedPort: a}]"),
            ),
            "a named port",
        ),
        (anp("a", 1, &to_all("ports: []")), "list an entry"),
        (
            anp("a", 1, &to_all("ports: [{portRange: {start: 6, end: 5}}]")),
            "not be above `end`",
        ),
        (
            anp(
                "a",
                1,
                "ingress: [{action: Deny, from: [{networks: [10.0.0.0/8]}]}]",
            ),
            "an ingress peer",
        ),
        (banp(&from_pods("Pass")), "one of Allow, Deny,"),
        (banp("priority: 1"), "unknown field `priority`"),
        (banp("").with("metadata: {name: other}"), "named `default`"),
        (cnp("a", "null", 1, ""), "missing field `tier`"),
        (cnp("a", "Admin", 1, &from_pods("Allow")), "one of Accept"),
        (cnp("a", "Admin", 1, &many(26)), "more than 25"),
        (
            cnp("a", "Admin", 1, &to_all("protocols: []")),
            "list an entry",
        ),
        (
            cnp("a", "Admin", 1, &to_all("protocols: [{tcp: {}}]")),
            "missing field `destinationPort`",
        ),
        (
            cnp("a", "Admin", 1, &to_all("ports: []")),
            "unknown field `ports`",
        ),
    ] {
        town().east([object]).fails(words);
    }
}

#[test]
fn only_v1alpha1_takes_a_range_of_one_port() {
    let rule = |ports| {
        format!(
            "subject: {{namespaces: {{}}}}, priority: 1, egress: [{{action: Deny, to: [{{namespaces: {{}}}}], {ports}}}]"
        )
    };
    let old = object(
        "policy.networking.k8s.io/v1alpha1",
        "AdminNetworkPolicy",
        "a",
        "",
    );
    town()
        .east([old.spec(&rule("ports: [{portRange: {start: 23, end: 23}}]"))])
        .expect("web audit tcp/22 allow\n web audit tcp/23 deny\n web audit tcp/24 allow");
    let new = object(
        "policy.networking.k8s.io/v1alpha2",
        "ClusterNetworkPolicy",
        "a",
        "spec: {tier: Admin}",
    );
    town()
        .east([new.spec(&rule(
            "protocols: [{tcp: {destinationPort: {range: {start: 23, end: 23}}}}]",
        ))])
        .fails("use `number` for one port");
}

#[test]
fn in_v1alpha2_a_named_port_beside_networks_matches_the_pods_that_have_it() {
    let policy = object("policy.networking.k8s.io/v1alpha2", "ClusterNetworkPolicy", "a", "").spec(
        "tier: Admin, priority: 1, subject: {namespaces: {}},
         egress: [{action: Deny, to: [{networks: [10.0.0.0/8]}], protocols: [{destinationNamedPort: api}]}]",
    );
    town()
        .east([policy])
        .expect("web ledger tcp/7000 deny\n web audit tcp/7000 allow\n web 10.9.9.9 tcp/7000 allow")
        .notes("no-effect", "only pods have named ports");
}
