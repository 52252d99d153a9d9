use serde_json::Value;

use crate::admin::{cnp, from_pods};
use crate::support::*;

fn draft(name: &str, rules: &str) -> Value {
    let tenants = "appliedTo: {namespaceSelector: {matchLabels: {tenant: 'yes'}}}";
    ours("ClusterNetworkPolicy", name, "").spec(&format!("{tenants}, {rules}"))
}

fn ingress(rules: &str) -> Clusters {
    town().east([draft("d", &format!("ingress: [{rules}]"))])
}

#[test]
fn deny_beats_allow_whatever_the_written_order() {
    ingress("{action: Allow}, {action: Deny, ports: [{port: 5, endPort: 6}]}")
        .expect("probe web tcp/6 deny\n probe web tcp/7 allow");
}

#[test]
fn deny_and_allow_isolate_nothing() {
    ingress("{action: Allow, ports: [{port: 1}]}, {action: Deny, ports: [{port: 2}]}")
        .expect("probe web tcp/3 allow");
}

#[test]
fn the_draft_interleaves_with_the_released_kinds() {
    let admin = |action| [cnp("a", "Admin", 0, &from_pods(action))];
    let baseline = |action| [cnp("a", "Baseline", 0, &from_pods(action))];
    let shut = [netpol("bank/p", "")];
    ingress("{action: Deny}")
        .east(admin("Accept"))
        .expect("web audit tcp/1 deny");
    ingress("{action: Allow}")
        .east(admin("Deny"))
        .expect("web audit tcp/1 deny");
    ingress("{action: Allow}")
        .east(admin("Pass"))
        .east(shut)
        .expect("web audit tcp/1 allow");
    ingress("{action: BaselineAllow}")
        .east(baseline("Deny"))
        .expect("web audit tcp/1 deny");
    let narrow = ingress("{action: BaselineAllow, ports: [{port: 9}]}");
    narrow
        .east(baseline("Accept"))
        .expect("web audit tcp/1 allow");
    narrow
        .east(baseline("Pass"))
        .expect("web audit tcp/1 deny\n web audit tcp/9 allow");
}

#[test]
fn a_network_policy_replaces_the_baseline_in_its_direction() {
    let baseline = ingress("{action: BaselineAllow, ports: [{port: 1}]}");
    baseline.expect("web audit tcp/2 deny\n audit probe tcp/2 allow");
    baseline
        .east([netpol("bank/p", "ingress: [{ports: [{port: 2}]}]")])
        .expect("web audit tcp/1 deny\n web audit tcp/2 allow");
    baseline
        .east([netpol("bank/p", "policyTypes: [Egress]")])
        .expect("web audit tcp/1 allow\n web audit tcp/2 deny");
}

#[test]
fn self_is_the_namespace_of_each_subject() {
    ingress("{action: BaselineAllow, from: [{namespaces: {self: true}}]}")
        .expect("web cart tcp/1 allow\n ledger audit tcp/1 allow\n web audit tcp/1 deny\n web probe tcp/1 allow");
    let rule =
        "{action: Deny, to: [{namespaces: {self: true}, podSelector: {matchLabels: {app: cart}}}]}";
    town()
        .east([draft("d", &format!("egress: [{rule}]"))])
        .expect("web cart tcp/1 deny\n cart web tcp/1 allow\n audit cart tcp/1 allow");
    ingress("{action: Deny, except: [{namespaces: {self: true}}]}")
        .expect("web cart tcp/1 allow\n audit cart tcp/1 deny\n 8.8.8.8 cart tcp/1 deny");
}

#[test]
fn an_exception_affects_only_its_own_rule() {
    let deny = "{action: Deny, from: [{namespaces: {selector: {}, except: [{matchLabels: {team: ops}}]}}]}";
    ingress(deny).expect("probe web tcp/1 allow\n audit web tcp/1 deny\n 8.8.8.8 web tcp/1 allow");
    let isolated = ingress(&format!(
        "{deny}, {{action: BaselineAllow, ports: [{{port: 9}}]}}"
    ));
    isolated.expect("probe web tcp/1 deny");
    isolated
        .east([netpol("shop/p", "ingress: [{}]")])
        .expect("probe web tcp/1 allow");
}

#[test]
fn a_rule_s_exceptions_are_taken_from_address_peers_too() {
    ingress(
        "{action: Deny, from: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.9.0.0/16]}}],
          except: [{namespaceSelector: {}, podSelector: {matchLabels: {app: probe}}}]}",
    )
    .expect("probe web tcp/1 allow\n audit web tcp/1 deny\n 10.9.0.1 web tcp/1 allow\n 10.8.0.1 web tcp/1 deny");
}

#[test]
fn invalid_objects_are_refused() {
    ingress("{from: []}").fails("missing field `action`");
    ingress("{action: Pass}").fails("one of Deny, Allow, BaselineAllow");
    ingress("{action: Deny, to: []}").fails("ingress[0] has `to`");
    ingress("{action: Deny, from: [{podSelector: {}}]}").fails("set `namespaces`");
    ingress("{action: Deny, from: [{namespaces: {self: true, selector: {}}}]}").fails("is either");
    ingress("")
        .edit("east", "d", "spec: {appliedTo: {namespaceSelector: null}}")
        .fails("`namespaceSelector`");
    ingress("")
        .edit("east", "d", "apiVersion: networking.k8s.io/v1alpha1")
        .fails("picket.internal/v1alpha1");
}
