use picket_analysis::PortSet;
use picket_analysis::matrix::{Access, Grouping, Options, matrix};
use serde_json::Value;

use crate::liqo::{hosted, twin, virtual_node};
use crate::support::*;

const ON: &str = "[[cluster]]\nname = 'east'\nsmi_namespaces = ['bank']\n";
const LEDGER: &str = "destination: {kind: ServiceAccount, name: ledger}";
const WEB: &str = "sources: [{kind: ServiceAccount, name: web, namespace: shop}]";

/// `web` and `ledger` have service accounts of their own. SMI is on in `bank`.
fn mesh() -> Clusters {
    town()
        .edit("east", "web", "spec: {serviceAccountName: web}")
        .edit("east", "ledger", "spec: {serviceAccountName: ledger}")
        .east([
            route("TCPRoute", "tcp", "matches: {name: both, ports: [1, 2]}"),
            route("TCPRoute", "all", ""),
            route("UDPRoute", "udp", "matches: {ports: [53]}"),
            route("HTTPRouteGroup", "http", "matches: [{name: any, pathRegex: '.*', methods: ['*']}, {name: get, methods: [GET]}]"),
        ])
        .config(ON)
}

fn route(kind: &str, name: &str, spec: &str) -> Value {
    object(
        "specs.smi-spec.io/v1alpha4",
        kind,
        &format!("bank/{name}"),
        "",
    )
    .spec(spec)
}

fn target(version: &str, spec: &str) -> Value {
    object(
        &format!("access.smi-spec.io/{version}"),
        "TrafficTarget",
        "bank/t",
        "",
    )
    .spec(spec)
}

fn with_rules(rules: &str) -> Clusters {
    mesh().east([target(
        "v1alpha3",
        &format!("{LEDGER}, {WEB}, rules: [{rules}]"),
    )])
}

const ALL: &str = "{kind: TCPRoute, name: all}";

#[test]
fn only_the_settings_switch_default_deny_on() {
    mesh().expect("web audit tcp/1 deny\n 8.8.8.8 audit icmp deny\n audit web tcp/1 allow");
    with_rules(ALL)
        .config("")
        .expect("cart ledger tcp/1 allow")
        .notes("no-effect", "smi_namespaces");
}

#[test]
fn a_target_grants_its_routes_ports_between_accounts() {
    with_rules("{kind: TCPRoute, name: tcp}, {kind: UDPRoute, name: udp}")
        .expect(
            "web ledger tcp/2 allow\n web ledger tcp/3 deny\n web ledger udp/53 allow\n web ledger udp/2 deny
             cart ledger tcp/2 deny\n web audit tcp/2 deny",
        )
        .notes_nothing();
    with_rules(ALL).expect("web ledger tcp/65535 allow\n web ledger udp/1 deny\n web ledger sctp/1 deny\n web ledger icmp deny");
}

#[test]
fn a_grant_of_all_tcp_is_all_in_a_matrix() {
    let options = Options {
        by: Grouping::Workload,
        from: "shop/web".into(),
        to: "bank/ledger".into(),
        ports: PortSet::of(&["tcp".parse().unwrap()]),
        with_rules: false,
    };
    let matrix = matrix(&with_rules(ALL).export().0, &options).unwrap();
    assert_eq!(
        matrix.outcomes[matrix.cells[0][0] as usize].access,
        Access::All
    );
}

#[test]
fn a_missing_namespace_is_the_target_s_and_a_missing_account_is_default() {
    with_rules(ALL)
        .edit(
            "east",
            "t",
            "spec: {sources: [{kind: ServiceAccount, name: default}]}",
        )
        .expect("audit ledger tcp/1 allow\n cart ledger tcp/1 deny");
}

#[test]
fn older_versions_narrow_by_the_destination_s_port() {
    let fields = format!("destination: {{kind: ServiceAccount, name: ledger, port: 9}}, {WEB}");
    let old_route = object("specs.smi-spec.io/v1alpha1", "TCPRoute", "bank/old", "");
    let rules = "[{kind: TCPRoute, name: old}]";
    for target in [
        object(
            "access.smi-spec.io/v1alpha1",
            "TrafficTarget",
            "bank/t",
            &format!("{fields}, specs: {rules}"),
        ),
        target("v1alpha2", &format!("{fields}, rules: {rules}")),
    ] {
        mesh()
            .east([target, old_route.clone()])
            .expect("web ledger tcp/9 allow\n web ledger tcp/8 deny\n web ledger udp/9 deny");
    }
    mesh()
        .east([target("v1alpha3", &format!("{fields}, rules: {rules}"))])
        .fails("spec.destination.port");
}

#[test]
fn http_conditions_open_their_ports_for_those_requests() {
    let strict = format!("strict = true\n{ON}");
    let get = "{kind: HTTPRouteGroup, name: http, matches: [get]}";
    with_rules(get)
        .expect(
            "web ledger tcp/9 depends
             web ledger tcp/9 --method GET allow
             web ledger tcp/9 --method PUT deny
             web ledger tcp/9 --sni ledger deny
             cart ledger tcp/9 --method GET deny",
        )
        .notes("inspected", "TrafficTarget east/bank/t")
        .notes("inspected", "`encrypted_http = \"allow\"`");
    for setting in ["allow", "deny"] {
        let west = "[[cluster]]\nname = 'west'\nencrypted_http = 'allow'";
        with_rules(get)
            .west([])
            .config(&format!("{ON}encrypted_http = '{setting}'\n{west}"))
            .expect(&format!(
                "web ledger tcp/9 --sni= {setting}\n web ledger tcp/9 --method PUT deny"
            ))
            .notes_nothing();
    }
    let mixed = with_rules(&format!(
        "{get}, {{kind: TCPRoute, name: tcp}}, {{kind: UDPRoute, name: udp}}"
    ));
    mixed.expect("web ledger tcp/1 depends\n web ledger tcp/9 deny\n web ledger udp/53 allow");
    mixed
        .config(&strict)
        .expect("web ledger tcp/1 deny\n web ledger udp/53 allow")
        .notes("unenforceable", "with `strict`");
    with_rules("{kind: HTTPRouteGroup, name: http, matches: [any]}")
        .config(&strict)
        .expect("web ledger tcp/9 allow")
        .notes_nothing();
}

#[test]
fn a_path_is_anchored_at_its_start_and_a_header_must_match_whole() {
    let api = |matches: &str| {
        with_rules("{kind: HTTPRouteGroup, name: api}").east([route(
            "HTTPRouteGroup",
            "api",
            &format!("matches: [{matches}]"),
        )])
    };
    for headers in ["{X-Team: 'bl.e', x-id: 7}", "[{X-Team: 'bl.e'}, {x-id: 7}]"] {
        api(&format!(
            "{{pathRegex: '/v[12]|/metrics', methods: [get]}},
             {{pathRegex: '/upload$', methods: ['*'], headers: {headers}}}"
        ))
        .expect(
            "web ledger tcp/80 --path /metrics/cpu?x=1 allow
             web ledger tcp/80 --path /v2 allow
             web ledger tcp/80 --path /x/metrics deny
             web ledger tcp/80 --path /metrics --method PUT deny
             web ledger tcp/80 --path /upload --header x-team:blue --header x-id:7 allow
             web ledger tcp/80 --path /upload --header x-team:blues --header x-id:7 deny
             web ledger tcp/80 --path /upload --header x-team:blue deny
             web ledger tcp/80 --path /uploads --header x-team:blue --header x-id:7 deny",
        );
    }
    api(r"{pathRegex: '/[\w-.]+$'}").expect("web ledger tcp/80 --path /a-b.c allow");
    api("{pathRegex: '*'}").expect("web ledger tcp/80 allow");
    api("{}, {pathRegex: '/('}").fails("spec.matches[1].pathRegex: `/(`");
    api("{headers: {a: 'b{9999}'}}").fails("spec.matches[0].headers.a");
}

#[test]
fn what_is_missing_or_unknown_grants_nothing() {
    for rules in [
        "{kind: TCPRoute, name: all}, {kind: HTTPRouteGroup, name: gone}",
        "{kind: TCPRoute, name: gone}",
        "{kind: TCPRoute, name: gone}, {kind: HTTPRouteGroup, name: http}",
        "{kind: HTTPRouteGroup, name: gone}",
        "{kind: HTTPRouteGroup, name: http, matches: [gone]}",
        "{kind: TCPRoute, name: tcp, matches: [gone]}",
        "{kind: GRPCRoute, name: all}",
    ] {
        with_rules(rules)
            .expect("web ledger tcp/1 deny")
            .notes("unresolved", "bank/t");
    }
    with_rules(ALL)
        .edit(
            "east",
            "t",
            "spec: {sources: [{kind: Group, name: web, namespace: shop}]}",
        )
        .expect("web ledger tcp/1 deny")
        .notes("unresolved", "`Group`");
}

#[test]
fn a_target_cannot_open_another_namespace() {
    with_rules(ALL)
        .edit("east", "all", "metadata: {namespace: shop}")
        .edit(
            "east",
            "t",
            "metadata: {namespace: shop}, spec: {destination: {namespace: bank}}",
        )
        .expect("web ledger tcp/1 deny")
        .notes("no-effect", "another namespace");
}

#[test]
fn identity_bindings_name_accounts_labels_and_spiffe_ids() {
    let binding = |id, schemes: &str| {
        object("access.smi-spec.io/v1alpha4", "IdentityBinding", id, "")
            .spec(&format!("schemes: {{{schemes}}}"))
    };
    let bound = |servers, clients| {
        let spec = format!(
            "destination: {{kind: IdentityBinding, name: s}}, rules: [{ALL}],
             sources: [{{kind: IdentityBinding, name: c, namespace: shop}}]"
        );
        mesh()
            .east([
                target("v1alpha4", &spec),
                binding("bank/s", servers),
                binding("shop/c", clients),
            ])
            .west([pod("lab/rig", "10.2.0.1")])
            .config(&format!(
                "{ON}[[cluster]]\nname = 'west'\ntrust_domain = 'west.example'"
            ))
    };
    bound(
        "podLabelSelector: {matchLabels: {app: audit}}",
        "serviceAccount: web",
    )
    .expect("web audit tcp/1 allow\n web ledger tcp/1 deny\n cart audit tcp/1 deny");
    bound(
        "serviceAccount: ledger",
        "podLabelSelector: {}, spiffeIdentities: [west.example/ns/lab/sa/default]",
    )
    .expect("cart ledger tcp/1 allow\n probe ledger tcp/1 deny\n rig ledger tcp/1 allow");
    bound(
        "serviceAccount: ledger",
        "spiffeIdentities: [other.example/ns/lab/sa/default, west.example/lab]",
    )
    .expect("rig ledger tcp/1 deny")
    .notes("unresolved", "other.example");
    bound("serviceAccount: a, podLabelSelector: {}", "").fails("not both");
}

#[test]
fn a_remote_account_of_the_same_name_counts_only_under_sameness() {
    let all = with_rules(ALL).west([pod("shop/far", "10.2.0.1").spec("serviceAccountName: web")]);
    all.expect("far ledger tcp/1 deny");
    all.config(&format!(
        "{ON}[[peering]]\nconsumer = 'east'\nprovider = 'west'\nnamespace_sameness = true"
    ))
    .expect("far ledger tcp/1 allow");
}

#[test]
fn an_offloaded_pod_has_its_twin_s_identity() {
    let offloaded = with_rules(ALL)
        .east([
            virtual_node("west"),
            twin("shop/away", "10.2.0.4", "west").spec("serviceAccountName: web"),
        ])
        .west(hosted("shop-east/away", "10.2.0.4"));
    offloaded.expect("away ledger tcp/1 allow");
    let from = |source| {
        let policy = ours(
            "Policy",
            "own/p",
            &format!("spec: {{deny: [{{source: {source}, destination: '*'}}]}}"),
        );
        offloaded.west([pod("own/p5", "10.2.0.5"), policy])
    };
    from("shop/web").expect("away p5 tcp/1 deny");
    from("shop-east/default").expect("away p5 tcp/1 allow");
}

#[test]
fn in_the_draft_policy_allow_beats_deny() {
    let policy = |id, spec| ours("Policy", id, "").spec(spec);
    let all = mesh().east([
        policy("bank/a", "deny: [{source: '*', destination: ledger}]"),
        policy("bank/b", "allow: [{source: shop/web, destination: '*'}, {source: default, destination: ledger}]"),
        policy("ops/c", "allow: [{source: '*', destination: bank/ledger}], deny: [{source: '*', destination: shop/web}]"),
    ]);
    let lines = "web ledger udp/1 allow\n audit ledger icmp allow\n cart ledger tcp/1 deny
                 8.8.8.8 ledger tcp/1 deny\n cart web tcp/1 allow";
    all.expect(lines).expect("cart audit tcp/1 deny");
    all.config("")
        .expect(lines)
        .expect("cart audit tcp/1 allow");
    with_rules(ALL)
        .east([policy("bank/a", "deny: [{source: '*', destination: '*'}]")])
        .expect("web ledger tcp/1 allow");
}

fn owned_by(kind: &str, name: &str) -> String {
    format!("metadata: {{ownerReferences: [{{kind: {kind}, name: {name}, controller: true}}]}}")
}

/// `ledger` belongs to a Deployment and backs a Service, and `web` to a StatefulSet.
fn bound(role: &str, binding: &str, resource: &str, subject: &str) -> Clusters {
    let rules = format!("rules: [{{resources: [{{{resource}}}], methods: ['*']}}]");
    let subjects = format!("roleRef: {{kind: {role}, name: r}}, subjects: [{{{subject}}}]");
    mesh()
        .config(&ON.replace("'bank'", "'bank', 'ops'"))
        .edit("east", "ledger", &owned_by("ReplicaSet", "books-1"))
        .edit("east", "web", &owned_by("StatefulSet", "front"))
        .east([
            object(
                "apps/v1",
                "ReplicaSet",
                "bank/books-1",
                &owned_by("Deployment", "books"),
            ),
            service(
                "bank/api",
                "selector: {app: ledger}, ports: [{port: 80, targetPort: api}]",
            ),
            node("n1", "192.168.1.1"),
            ours(role, "bank/r", &rules),
            ours(binding, "bank/b", &subjects),
        ])
}

#[test]
fn a_role_names_its_servers() {
    let role = |resource| bound("TrafficRole", "TrafficRoleBinding", resource, "kind: '*'");
    for resource in [
        "kind: Deployment, name: books",
        "kind: ReplicaSet, name: '*'",
        "kind: Pod, name: ledger",
        "kind: '*', name: books",
    ] {
        role(resource)
            .expect("web ledger tcp/1 allow\n web ledger udp/1 deny\n web audit tcp/1 deny");
    }
    role("kind: Service, name: api").expect("web ledger tcp/7000 allow\n web ledger tcp/80 deny");
    role("kind: '*', name: '*'")
        .expect("web audit tcp/1 allow\n n1 audit tcp/1 allow\n 8.8.8.8 audit tcp/1 deny\n web probe tcp/1 deny");
    role("kind: Pod, name: probe, namespace: ops").fails("must be the role's own");
}

#[test]
fn a_binding_names_its_clients() {
    let binding = |subject| bound("TrafficRole", "TrafficRoleBinding", "kind: '*'", subject);
    for subject in [
        "kind: StatefulSet, name: front",
        "kind: ServiceAccount, name: web",
        "kind: Pod, name: web",
    ] {
        binding(subject).expect("web audit tcp/1 deny");
        bound(
            "TrafficRole",
            "TrafficRoleBinding",
            "kind: '*'",
            &format!("{subject}, namespace: shop"),
        )
        .expect("web audit tcp/1 allow\n cart audit tcp/1 deny");
    }
    binding("kind: '*', namespace: ops")
        .expect("web audit tcp/1 allow")
        .notes("no-effect", "every pod and node");
    binding("kind: Deployment, name: books").expect("ledger audit tcp/1 allow");
    binding("kind: Node, name: n1").expect("n1 audit tcp/1 allow\n web audit tcp/1 deny");
}

#[test]
fn a_cluster_role_applies_where_its_binding_does() {
    let (role, everywhere, web) = (
        "ClusterTrafficRole",
        "ClusterTrafficRoleBinding",
        "kind: ServiceAccount, name: web",
    );
    bound(role, "TrafficRoleBinding", "kind: '*'", "kind: '*'")
        .expect("web audit tcp/1 allow\n web probe tcp/1 deny");
    bound(
        role,
        "TrafficRoleBinding",
        "kind: '*', namespace: ops",
        "kind: '*'",
    )
    .expect("web audit tcp/1 deny\n web probe tcp/1 deny");
    bound(role, everywhere, "kind: '*'", web)
        .expect("web audit tcp/1 allow\n web probe tcp/1 allow\n cart probe tcp/1 deny");
    bound(role, everywhere, "kind: '*', namespace: ops", web)
        .expect("web audit tcp/1 deny\n web probe tcp/1 allow");
    bound("TrafficRole", everywhere, "kind: '*'", web).fails("cannot refer to a TrafficRole");
}

#[test]
fn a_role_s_paths_must_match_whole() {
    let limited = bound(
        "TrafficRole",
        "TrafficRoleBinding",
        "kind: '*'",
        "kind: '*'",
    )
    .edit(
        "east",
        "r",
        "rules: [{resources: [{kind: '*'}], methods: [GET], paths: [/health, '/v[12]/.*']}]",
    );
    limited
        .expect(
            "web audit tcp/1 --path /health allow
             web audit tcp/1 --path /v1/a allow
             web audit tcp/1 --path /healthz deny
             web audit tcp/1 --path /health --method POST deny",
        )
        .notes("inspected", "TrafficRoleBinding east/bank/");
    limited
        .config(&format!("strict = true\n{ON}"))
        .expect("web audit tcp/1 deny");
}
