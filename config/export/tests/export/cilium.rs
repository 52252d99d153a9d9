//! CiliumNetworkPolicy, CiliumClusterwideNetworkPolicy and CiliumCIDRGroup.

use serde_json::Value;

use crate::limits::within_small_limits;
use crate::support::*;

fn policy(id: &str, spec: &str) -> Value {
    let kind = match id.contains('/') {
        true => "CiliumNetworkPolicy",
        false => "CiliumClusterwideNetworkPolicy",
    };
    object("cilium.io/v2", kind, id, "").spec(spec)
}

fn of_ledger(rules: &str) -> Value {
    let subject = "endpointSelector: {matchLabels: {app: ledger}}";
    policy("bank/p", &format!("{subject}, {rules}"))
}

fn group(name: &str, ranges: &str) -> Value {
    object("cilium.io/v2", "CiliumCIDRGroup", name, "").spec(&format!("externalCIDRs: [{ranges}]"))
}

/// The town with the node `worker`. West has `till` in its own `bank`, `rig` in `lab`, and `far`.
fn both() -> Clusters {
    let worker = node("worker", "192.168.1.1").labels("role: worker");
    town().east([worker, node("master", "192.168.1.2")]).west([
        pod("bank/till", "10.2.0.1"),
        pod("lab/rig", "10.2.0.2"),
        node("far", "192.168.2.1"),
    ])
}

fn ledger(rules: &str) -> Clusters {
    both().east([of_ledger(rules)])
}

/// Checks exactly which of the usual peers may open `tcp/1` to `ledger`.
#[track_caller]
fn admits(clusters: &Clusters, allowed: &str) -> Exported {
    let peers = "web cart audit probe worker till rig far 8.8.8.8".split(' ');
    let line = |peer| match allowed.split(' ').any(|it| it == peer) {
        true => format!("{peer} ledger tcp/1 allow\n"),
        false => format!("{peer} ledger tcp/1 deny\n"),
    };
    clusters.expect(&String::from_iter(peers.map(line)))
}

const EVERYONE: &str = "web cart audit probe worker till rig far 8.8.8.8";

#[test]
fn any_rule_isolates_its_direction_unless_default_deny_is_off() {
    for rules in [
        "ingress: [{}]",
        "ingressDeny: [{}]",
        "ingress: [{fromEndpoints: [], toPorts: [{ports: [{port: '1'}]}]}]",
        "ingress: [{fromEntities: [all], toPorts: [{}]}]",
        "ingress: [{}], egress: [], enableDefaultDeny: {egress: true}",
    ] {
        admits(&ledger(rules), "")
            .expect("ledger 8.8.8.8 tcp/1 allow\n web audit tcp/1 allow")
            .notes_nothing();
    }
    let off = "enableDefaultDeny: {ingress: false}";
    admits(&ledger(&format!("{off}, ingressDeny: [{{}}]")), EVERYONE);
    let deny = ledger(&format!("{off}, ingressDeny: [{{fromEntities: [world]}}]"));
    admits(&deny, "web cart audit probe worker");
}

#[test]
fn a_deny_beats_every_allow_and_an_allow_lifts_network_policy_s_isolation() {
    let open = [netpol("bank/open", "podSelector: {}, ingress: [{}]")];
    let allow = policy(
        "a",
        "endpointSelector: {}, ingress: [{fromEntities: [all]}]",
    );
    let deny = ledger("ingressDeny: [{fromEndpoints: [{}]}]");
    admits(
        &deny.east(open).east([allow]),
        &EVERYONE.replace("audit", ""),
    );

    let lift = ledger("enableDefaultDeny: {ingress: false}, ingress: [{fromCIDR: [10.2.0.1]}]");
    admits(&lift.east([netpol("bank/shut", "podSelector: {}")]), "till");
}

#[test]
fn the_rules_lie_between_the_admin_and_baseline_tiers() {
    let tier = |tier: &str, action: &str| {
        let version = "policy.networking.k8s.io/v1alpha2";
        object(version, "ClusterNetworkPolicy", tier, "").spec(&format!(
            "tier: {tier}, priority: 1, subject: {{namespaces: {{}}}},
             ingress: [{{action: {action}, from: [{{namespaces: {{}}}}]}}]"
        ))
    };
    let deny = ledger("ingressDeny: [{fromEntities: [all]}]");
    admits(
        &deny.east([tier("Admin", "Accept")]),
        "web cart audit probe",
    );
    let allow = ledger("enableDefaultDeny: {ingress: false}, ingress: [{fromEndpoints: [{}]}]");
    let outside = "audit worker till rig far 8.8.8.8";
    admits(&allow.east([tier("Baseline", "Deny")]), outside);
}

#[test]
fn spec_and_specs_both_count_and_rules_are_named_by_their_path() {
    let more = "specs: [{endpointSelector: {}, ingressDeny: [{}, {fromCIDR: [8.0.0.0/8]}]}]";
    let both_forms = of_ledger("ingress: [{fromEntities: [world]}]").with(more);
    let exported = admits(&both().east([both_forms]), "till rig far");
    let titles = Vec::from_iter(exported.0.rules().map(|rule| rule.title()));
    for name in ["ingress[0]", "specs[0].ingressDeny[1]"] {
        let title = format!("CiliumNetworkPolicy east/bank/p, rule {name}");
        assert!(titles.contains(&title.into()), "{titles:?}");
    }
}

#[test]
fn a_peer_selector_stays_in_its_namespace_and_cluster_unless_it_mentions_them() {
    let exists = |key: &str| format!("matchExpressions: [{{key: '{key}', operator: Exists}}]");
    let label = |key: &str, value: &str| format!("matchLabels: {{'{key}': '{value}'}}");
    let (namespace, cluster) = (
        "io.kubernetes.pod.namespace",
        "io.cilium.k8s.policy.cluster",
    );
    for (selector, allowed) in [
        (String::new(), "audit"),
        (label("app", "web"), ""),
        (label("any:app", "audit"), "audit"),
        (label("container:app", "audit"), ""),
        (label(&format!("k8s:{namespace}"), "shop"), "web cart"),
        (exists(namespace), "web cart audit probe"),
        (label("io.cilium.k8s.namespace.labels.team", "ops"), "probe"),
        (label(cluster, "west"), "till"),
        (exists(cluster), "audit till"),
        (
            format!("{}, {}", exists(namespace), label(cluster, "west")),
            "till rig",
        ),
        (label("reserved:world", ""), "till rig far 8.8.8.8"),
        (label("reserved:host", ""), ""),
        ("matchLabels: {app: audit, 'k8s:app': web}".into(), ""),
        (
            "matchExpressions: [{key: 'cni:a', operator: DoesNotExist}]".into(),
            "audit",
        ),
    ] {
        let rules = format!("ingress: [{{fromEndpoints: [{{{selector}}}]}}]");
        admits(&ledger(&rules), allowed);
    }
    let everywhere = policy(
        "p",
        "endpointSelector: {}, ingress: [{fromEndpoints: [{}]}]",
    );
    admits(&both().east([everywhere]), "web cart audit probe").expect("web till tcp/1 allow");
}

#[test]
fn a_pod_cannot_forge_the_labels_that_cilium_derives() {
    let forged = "metadata: {labels: {io.cilium.k8s.policy.serviceaccount: teller,
        io.cilium.k8s.policy.cluster: west, io.kubernetes.pod.namespace: ops, io.cilium.k8s.x: y}}";
    for (labels, allowed) in [
        ("io.cilium.k8s.policy.serviceaccount: teller", ""),
        ("io.cilium.k8s.policy.serviceaccount: auditor", "audit"),
        ("io.cilium.k8s.policy.cluster: west", "till"),
        ("io.kubernetes.pod.namespace: ops", "probe"),
        ("io.cilium.k8s.x: 'y'", ""),
    ] {
        let rules = format!("ingress: [{{fromEndpoints: [{{matchLabels: {{{labels}}}}}]}}]");
        let clusters = ledger(&rules).edit("east", "audit", &forged.replace(": y", ": 'y'"));
        let account = "spec: {serviceAccountName: auditor}";
        admits(&clusters.edit("east", "audit", account), allowed);
    }
}

#[test]
fn a_namespaced_policy_never_applies_to_another_namespace() {
    for (key, at_home) in [("", "allow"), ("k8s:", "deny")] {
        let subject = format!("matchLabels: {{'{key}io.kubernetes.pod.namespace': shop}}");
        let spec = format!("endpointSelector: {{{subject}}}, ingress: [{{}}]");
        let expected = format!("probe web tcp/1 allow\n probe ledger tcp/1 {at_home}");
        town().east([policy("bank/p", &spec)]).expect(&expected);
    }
}

#[test]
fn entities() {
    for (entity, allowed) in [
        ("all", EVERYONE),
        ("world", "till rig far 8.8.8.8"),
        ("world-ipv6", ""),
        ("cluster", "web cart audit probe worker"),
        ("cluster-mesh", "web cart audit probe worker till rig far"),
        ("remote-node", "worker"),
        ("host, init, health, none, kube-apiserver", ""),
    ] {
        let rules = format!("ingress: [{{fromEntities: [{entity}]}}]");
        admits(&ledger(&rules), allowed).notes_nothing();
    }
    let endpoints = "endpoints: [{addresses: [192.168.1.2]}], ports: [{port: 6443}]";
    ledger("egress: [{toEntities: [kube-apiserver]}]")
        .east([slice("default/kubernetes", endpoints)])
        .expect("ledger master tcp/6443 allow\n ledger worker tcp/6443 deny");
    let by_label = "ingress: [{fromNodes: [{matchLabels: {'node:role': worker}}]}]";
    admits(&ledger(by_label), "worker").expect("master ledger tcp/1 deny");
}

#[test]
fn pods_that_a_policy_can_select_are_not_its_world() {
    let named = "{fromEndpoints: [{matchLabels: {io.cilium.k8s.policy.cluster: west, app: rig}}]}";
    for world in ["fromEntities: [world]", "fromCIDR: [0.0.0.0/0]"] {
        let rules = format!("ingress: [{{{world}}}, {named}]");
        admits(&ledger(&rules), "far 8.8.8.8");
        let sameness = "[[peering]]\nconsumer='east'\nprovider='west'\nnamespace_sameness=true";
        let plain = ledger(&format!("ingress: [{{{world}}}]"));
        admits(&plain.config(sameness), "rig far 8.8.8.8");
    }
}

#[test]
fn ranges_cover_only_the_world_and_an_exception_narrows_only_its_entry() {
    let deny = "ingress: [{fromEntities: [all]}], ingressDeny: [{fromCIDR: [0.0.0.0/0]}]";
    admits(&ledger(deny), "web cart audit probe worker");
    let narrowed = "{cidr: 10.0.0.0/8, except: [10.2.0.0/24]}";
    let rules = format!("ingress: [{{fromCIDRSet: [{narrowed}, {{cidr: 10.2.0.2/32}}]}}]");
    admits(&ledger(&rules), "rig").expect("10.9.0.1 ledger tcp/1 allow");
}

#[test]
fn groups_are_found_by_name_or_label_and_a_missing_one_is_empty() {
    let groups = [
        group("peers", "10.2.0.0/16, 192.168.2.0/24").labels("trust: some"),
        group("dns", "8.8.8.8/32").labels("trust: none"),
    ];
    let from = |entry: &str| {
        ledger(&format!("ingress: [{{fromCIDRSet: [{{{entry}}}]}}]")).east(groups.clone())
    };
    admits(&from("cidrGroupRef: peers"), "till rig far");
    let holes = "except: [10.2.0.1/32, 192.168.0.0/16, 172.16.0.0/12]";
    admits(&from(&format!("cidrGroupRef: peers, {holes}")), "rig");
    admits(
        &from("cidrGroupSelector: {matchLabels: {trust: none}}"),
        "8.8.8.8",
    );
    admits(&from("cidrGroupSelector: {}"), "till rig far 8.8.8.8");
    admits(&from("cidrGroupRef: gone"), "").notes("unresolved", "CiliumCIDRGroup `gone`");
}

#[test]
fn a_service_stands_for_the_pods_that_it_selects_or_else_its_endpoints() {
    let endpoints = "endpoints: [{addresses: [8.8.8.8]}, {addresses: [10.1.0.2]}]";
    let services = [
        service("shop/front", "selector: {app: web}, ports: [{port: 80}]").labels("open: a"),
        service("ops/front", "selector: {app: probe}, ports: [{port: 80}]"),
        service("shop/outside", "ports: [{port: 53}]").labels("open: b"),
        slice("shop/outside", endpoints),
    ];
    for (entry, allowed) in [
        ("k8sService: {serviceName: front, namespace: shop}", "web"),
        ("k8sService: {serviceName: front}", "web probe"),
        ("k8sService: {serviceName: gone}", ""),
        (
            "k8sServiceSelector: {selector: {matchLabels: {open: b}}}",
            "8.8.8.8",
        ),
        (
            "k8sServiceSelector: {selector: {}, namespace: shop}",
            "web 8.8.8.8",
        ),
    ] {
        let line = |peer| match allowed.split(' ').any(|it| it == peer) {
            true => format!("ledger {peer} tcp/22 allow\n"),
            false => format!("ledger {peer} tcp/22 deny\n"),
        };
        ledger(&format!("egress: [{{toServices: [{{{entry}}}]}}]"))
            .east(services.clone())
            .expect(&String::from_iter(
                ["web", "cart", "probe", "8.8.8.8"].map(line),
            ));
    }
}

#[test]
fn ports_and_icmp_types() {
    let ports = "{port: '53'}, {port: '80', endPort: 89, protocol: TCP}, {port: API},
        {port: '0', protocol: SCTP}, {protocol: VRRP}, {port: '99', endPort: 5, protocol: UDP}";
    let icmps = "{type: EchoRequest}, {type: 13}, {family: IPv6, type: EchoRequest}";
    ledger(&format!(
        "ingress: [{{toPorts: [{{ports: [{ports}]}}]}}, {{icmps: [{{fields: [{icmps}]}}]}}]"
    ))
    .expect(
        "rig ledger tcp/53 allow\n rig ledger udp/53 allow\n rig ledger tcp/54 deny
         rig ledger tcp/89 allow\n rig ledger tcp/90 deny\n rig ledger udp/80 deny
         rig ledger tcp/7000 allow\n rig ledger tcp/7001 deny\n rig ledger udp/7000 deny
         rig ledger sctp/9 allow\n rig ledger ip-112 allow\n rig ledger gre deny
         rig ledger udp/99 allow\n rig ledger udp/5 deny
         rig ledger icmp/8 allow\n rig ledger icmp/13 allow\n rig ledger icmp/128 deny",
    );
}

#[test]
fn http_rules_are_conditions_on_the_requests_of_their_own_ports() {
    let http = "{method: 'GET|HEAD', path: '/books/[0-9]+'},
        {host: 'a[.]test', headers: ['X-Team: blue', X-Id]},
        {method: PUT, path: '*', headerMatches: [{name: x-key, value: a}, {name: x-log, mismatch: LOG}]},
        {method: POST, headerMatches: [{name: x-key, secret: {name: key}}]}";
    let entries = format!(
        "{{ports: [{{port: '1'}}], rules: {{http: [{http}]}}}}, {{ports: [{{port: '2'}}]}},
         {{ports: [{{port: '3', protocol: TCP}}], rules: {{http: [{{}}]}}}}"
    );
    let clusters = ledger(&format!(
        "ingress: [{{fromEntities: [world], toPorts: [{entries}]}}]"
    ));
    clusters.expect(
        "rig ledger tcp/1 depends\n rig ledger udp/1 deny\n web ledger tcp/1 deny
         rig ledger tcp/2 allow\n rig ledger tcp/3 allow
         rig ledger tcp/1 --method HEAD --path /books/12 allow
         rig ledger tcp/1 --method GET --path /books/12/x deny
         rig ledger tcp/1 --method GET --path /x/books/12 deny
         rig ledger tcp/1 --method GETS --path /books/12 deny
         rig ledger tcp/1 --host a.test --header x-team:blue --header x-id:7 allow
         rig ledger tcp/1 --host a.test --header x-team:blue deny
         rig ledger tcp/1 --host a.test --header x-team:red --header x-id:7 deny
         rig ledger tcp/1 --host b.a.test --header x-team:blue --header x-id:7 deny
         rig ledger tcp/1 --method PUT --path /any --header x-key:a allow
         rig ledger tcp/1 --method PUT --path /any --header x-key:b deny
         rig ledger tcp/1 --method POST --header x-key:a deny",
    );
    let more =
        |rules: &str| clusters.east([policy("q", &format!("endpointSelector: {{}}, {rules}"))]);
    more("ingress: [{fromCIDR: [10.2.0.2]}]").expect("rig ledger tcp/1 allow");
    more("ingressDeny: [{fromCIDR: [10.2.0.2]}]").expect("rig ledger tcp/1 deny");
}

#[test]
fn expressions_have_the_syntax_of_re2() {
    for (path, allowed, denied) in [
        (r"/[\w-.]+", "/a-b.c", "/a,b"),
        ("/users/{id}", "/users/{id}", "/users/7"),
        (r"\Q/a.b\E/.+", "/a.b/c", "/axb/c"),
        ("/[+--]", "/,", "/a"),
        ("/[^a&&b]", "/c", "/a"),
        ("/[^[]", "/a", "/["),
        ("/[]a]", "/]", "/b"),
        (r"/\<a\>", "/<a>", "/a"),
        (r"/[[:digit:]a-c-]{2,3}\x{41}", "/1b-A", "/1dA"),
    ] {
        let entry = format!("{{ports: [{{port: '1'}}], rules: {{http: [{{path: '{path}'}}]}}}}");
        ledger(&format!("ingress: [{{toPorts: [{entry}]}}]"))
            .expect(&format!("rig ledger tcp/1 --path {allowed} allow"))
            .expect(&format!("rig ledger tcp/1 --path {denied} deny"));
    }
}

#[test]
fn server_names_take_cilium_s_wildcards() {
    let names = "a.test., '*.b.test', 'x*.c.test', '**.d.test'";
    let entry = format!("{{ports: [{{port: '1', protocol: TCP}}], serverNames: [{names}]}}");
    let allowed = "a.test A.Test w.b.test x.c.test xy.c.test v.d.test v.w.d.test";
    let denied = "w.a.test axtest b.test v.w.b.test wxb.test y.c.test d.test w.d.test.e";
    let lines = [(allowed, "allow"), (denied, "deny")].map(|(names, verdict)| {
        let line = |name| format!("ledger rig tcp/1 --sni {name} {verdict}\n");
        String::from_iter(names.split(' ').map(line))
    });
    ledger(&format!("egress: [{{toPorts: [{entry}]}}]"))
        .expect(&lines.concat())
        .expect("ledger rig tcp/1 --host a.test deny");
}

#[test]
fn a_policy_over_a_limit_still_isolates_and_denies() {
    let ranges = (0..250).map(|at| format!("11.0.0.{at}/32"));
    let large = [group("large", &Vec::from_iter(ranges).join(", "))];
    let peers = "[{fromCIDRSet: [{cidrGroupRef: large}]}, {fromEndpoints: [{}]}]";
    let open = [netpol(
        "bank/open",
        "podSelector: {}, ingress: [{ports: [{port: 1}]}]",
    )];
    for (list, by_network_policy) in [("ingress", "allow"), ("ingressDeny", "deny")] {
        let clusters = ledger(&format!("{list}: {peers}")).east(large.clone());
        within_small_limits(&clusters)
            .expect("audit ledger tcp/1 deny\n ledger audit tcp/1 allow")
            .notes("over-limit", "CiliumNetworkPolicy east/bank/p");
        within_small_limits(&clusters.east(open.clone())).expect(&format!(
            "web ledger tcp/1 {by_network_policy}\n web audit tcp/1 allow"
        ));
    }
}

#[test]
fn what_the_border_cannot_check_allows_nothing_and_is_reported() {
    let on_port_1 = |more: &str| {
        format!("toPorts: [{{ports: [{{port: '1'}}], {more}}}, {{ports: [{{port: '2'}}]}}]")
    };
    let secret = "rules: {http: [{headerMatches: [{name: a, secret: {name: b}}]}]}";
    for (rule, field, port_2) in [
        ("toFQDNs: [{matchName: a.test}]".into(), "toFQDNs", "deny"),
        ("toGroups: [{aws: {}}]".into(), "toGroups", "deny"),
        (
            "toEntities: [ingress, world], toPorts: [{ports: [{port: '2'}]}]".into(),
            "ingress",
            "allow",
        ),
        (
            "toEntities: [all], authentication: {mode: required}".into(),
            "authentication",
            "deny",
        ),
        (
            on_port_1("rules: {dns: [{matchName: a.test}]}"),
            "toPorts[0].rules.dns",
            "allow",
        ),
        (
            on_port_1("rules: {kafka: [{topic: a}]}"),
            "rules.kafka",
            "allow",
        ),
        (on_port_1("listener: {name: a}"), "listener", "allow"),
        (
            on_port_1("terminatingTLS: {secret: {name: a}}"),
            "terminatingTLS",
            "allow",
        ),
        (
            on_port_1("originatingTLS: {secret: {name: a}}"),
            "originatingTLS",
            "allow",
        ),
        (on_port_1(secret), "secret", "allow"),
    ] {
        ledger(&format!("egress: [{{{rule}}}]"))
            .expect(&format!(
                "ledger rig tcp/1 deny\n ledger rig tcp/2 {port_2}"
            ))
            .notes("unenforceable", "CiliumNetworkPolicy east/bank/p")
            .notes("unenforceable", field);
    }
    let open = on_port_1("rules: {dns: [{matchPattern: '*'}]}");
    ledger(&format!(
        "egress: [{{{open}, authentication: {{mode: disabled}}}}]"
    ))
    .expect("ledger rig udp/1 allow")
    .notes_nothing();
}

#[test]
fn a_deny_of_peers_that_the_border_cannot_recognise_covers_all_peers_on_its_ports() {
    for peers in ["fromGroups: [{aws: {}}]", "fromEntities: [unmanaged]"] {
        let deny = format!("{peers}, toPorts: [{{ports: [{{port: '1'}}]}}]");
        let rules = format!("ingress: [{{fromEntities: [all]}}], ingressDeny: [{{{deny}}}]");
        admits(&ledger(&rules), "")
            .expect("rig ledger tcp/2 allow")
            .notes("unenforceable", "ingressDeny[0]");
    }
}

#[test]
fn a_policy_for_nodes_has_no_effect() {
    let hosts = policy(
        "hosts",
        "nodeSelector: {}, ingressDeny: [{fromEntities: [all]}]",
    );
    admits(&both().east([hosts]), EVERYONE)
        .expect("rig worker tcp/1 allow")
        .notes("no-effect", "CiliumClusterwideNetworkPolicy east/hosts");
}

#[test]
fn a_mistyped_label_or_a_template_is_refused_in_specs_too() {
    for (labels, words) in [
        ("'k8s: app': web", "` app` is not valid in a label"),
        ("'k8s:app': 'web '", "`web ` is not valid in a label"),
        ("app: '{{ .Values.app }}'", "is a template"),
    ] {
        let specs = format!(
            "specs: [{{endpointSelector: {{matchLabels: {{{labels}}}}}, ingress: [{{}}]}}]"
        );
        east([object(
            "cilium.io/v2",
            "CiliumNetworkPolicy",
            "bank/p",
            &specs,
        )])
        .fails(words);
    }
}

#[test]
fn invalid_policies_name_their_field() {
    let on_port = |more: &str| format!("ingress: [{{toPorts: [{{{more}}}]}}]");
    for (rules, words) in [
        ("ingress: []".into(), "spec: it has no rule"),
        ("ingres: [{}]".into(), "did you mean `ingress`"),
        (
            "ingress: [[]]".into(),
            "spec.ingress[0]: expected a mapping",
        ),
        (
            "ingress: [{toEndpoints: [{}]}]".into(),
            "unknown field `toEndpoints`",
        ),
        (
            "ingress: [{}], nodeSelector: {}".into(),
            "either `endpointSelector`",
        ),
        (
            "ingress: [{fromEntities: [word]}]".into(),
            "fromEntities[0]",
        ),
        (
            "ingress: [{fromEntities: [all], fromCIDR: [1.0.0.0/8]}]".into(),
            "split the rule",
        ),
        (
            "ingress: [{fromRequires: [{}]}]".into(),
            "Cilium 1.19 removed",
        ),
        ("ingress: [{fromCIDRSet: [{}]}]".into(), "set one of `cidr`"),
        (
            "ingress: [{fromCIDRSet: [{cidr: 1.0.0.0/8, except: [2.0.0.0/9]}]}]".into(),
            "not inside",
        ),
        (
            "ingress: [{icmps: [{}], toPorts: [{}]}]".into(),
            "ingress[0].icmps",
        ),
        (
            "ingress: [{icmps: [{fields: [{type: PacketTooBig}]}]}]".into(),
            "type of IPv4",
        ),
        (
            "egressDeny: [{toFQDNs: [{matchName: a}]}]".into(),
            "unknown field `toFQDNs`",
        ),
        (
            "egressDeny: [{toPorts: [{rules: {http: [{}]}}]}]".into(),
            "unknown field `rules`",
        ),
        (on_port("ports: [{port: '70000'}]"), "neither a port"),
        (
            on_port("ports: [{port: '1', protocol: GRE}]"),
            "has no ports",
        ),
        (
            on_port("ports: [{port: '1', protocol: UDP}], serverNames: [a]"),
            "need TCP",
        ),
        (
            on_port("rules: {http: [{path: '('}]}"),
            "rules.http[0]: `path`",
        ),
        (
            on_port("rules: {http: [{}]}, serverNames: [a]"),
            "needs `terminatingTLS`",
        ),
    ] {
        let rules: String = rules;
        ledger(&rules).fails(words);
    }
    let nodes = policy("bank/p", "nodeSelector: {}, ingress: [{}]");
    town().east([nodes]).fails("only a CiliumClusterwide");
    let empty = object("cilium.io/v2", "CiliumNetworkPolicy", "bank/p", "");
    town().east([empty]).fails("`spec` or `specs`");
}
