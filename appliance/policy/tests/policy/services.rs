//! Which addresses and ports lead to a Service's backends, and how rules see them.

use picket_policy::{AddressKind, Compiler, Side, Sides};

use crate::support::{ask, compile, parse};

/// `db-1` runs on `w1` and `db-2` on `w2`. `w3` runs nothing. 10.2.0.9 is no known pod.
const CLUSTERS: &str = r#"
    cluster = [
        { name = "east", pod_cidrs = "10.1.0.0/16" },
        { name = "west", pod_cidrs = "10.2.0.0/16", networks = "192.168.2.0/24", service_cidrs = "10.97.0.0/16" },
    ]
    endpoint = [
        { cluster = "east", name = "web", addresses = "10.1.0.1" },
        { cluster = "west", name = "db-1", addresses = "10.2.0.1", node = "w1", labels = { app = "db" } },
        { cluster = "west", name = "db-2", addresses = "10.2.0.2", node = "w2", labels = { app = "db" } },
        { cluster = "west", name = "job", addresses = "10.2.0.3" },
        { cluster = "west", kind = "node", name = "w1", addresses = "192.168.2.1" },
        { cluster = "west", kind = "node", name = "w2", addresses = "192.168.2.2" },
        { cluster = "west", kind = "node", name = "w3", addresses = "192.168.2.3" },
    ]
"#;
const ALLOW: &str = "stage = [{ name = 'filter', default = 'allow' }]";
const ALLOWED: &str = "Allow: filter default";
const DENY_DB_2: &str = "rule = [{ name = 'db-2', action = 'deny', to = { name = 'db-2' } }]";
const BOTH: &str = "ports = { port = 'tcp/80', node_port = 30080, backends = 'db:8080' }
    pools = { db = ['10.2.0.1', '10.2.0.2'] }";

/// Each case is a destination and port that `web` dials, and the answer.
fn assert_answers(policy: &[&str], service: &[&str], cases: &[(&str, &str)]) {
    let (policy, service) = (policy.join("\n"), service.join("\n"));
    let snapshot = compile(&format!(
        "{CLUSTERS}\n{policy}\n[[service]]\ncluster = 'west'\nname = 'db'\n{service}"
    ));
    for (dialled, expected) in cases {
        let answer = ask(&snapshot, &format!("10.1.0.1 {dialled}"));
        assert_eq!(answer, *expected, "{dialled}");
    }
}

#[test]
fn a_node_port_leads_to_all_backends_from_every_node() {
    let cases = [
        ("192.168.2.1 tcp/30080", "Deny: db-2"),
        ("192.168.2.3 tcp/30080", "Deny: db-2"),
        ("192.168.2.1 udp/30080", ALLOWED),
        ("192.168.2.1 tcp/80", ALLOWED),
        ("192.168.2.9 tcp/30080", ALLOWED),
    ];
    assert_answers(&[ALLOW, DENY_DB_2], &[BOTH], &cases);
}

#[test]
fn a_local_service_is_narrowed_only_on_a_nodes_address() {
    let addresses = "addresses = '192.168.2.200'\nnode_addresses = ['192.168.2.1', '192.168.2.2']";
    let cases = [
        ("192.168.2.1 tcp/30080", ALLOWED),
        ("192.168.2.2 tcp/30080", "Deny: db-2"),
        ("192.168.2.3 tcp/30080", "Deny: NoBackends"),
        ("192.168.2.1 tcp/80", ALLOWED),
        ("192.168.2.2 tcp/80", "Deny: db-2"),
        ("192.168.2.2 tcp/22", ALLOWED),
        ("192.168.2.200 tcp/80", "Deny: db-2"),
    ];
    assert_answers(
        &[ALLOW, DENY_DB_2],
        &[BOTH, addresses, "local = true"],
        &cases,
    );
}

#[test]
fn a_terminating_backend_counts_only_where_no_other_does() {
    let service = [
        BOTH,
        "addresses = '10.97.0.1'\nterminating = '10.2.0.2'\nlocal = true",
    ];
    let cases = [
        ("10.97.0.1 tcp/80", ALLOWED),
        ("192.168.2.2 tcp/30080", "Deny: db-2"),
    ];
    assert_answers(&[ALLOW, DENY_DB_2], &service, &cases);
}

#[test]
fn an_external_address_opens_nothing_and_keeps_its_other_ports() {
    let rules = "rule = [
        { name = 'host', action = 'deny', to = '192.168.2.8' },
        { name = 'backend', action = 'deny', to = { name = 'db-1' }, ports = 'tcp/8443' },
    ]";
    let service = "external_addresses = ['192.168.2.8', '192.168.2.9']
        ports = [
            { port = 'tcp/80', backends = '10.2.0.1:8080' },
            { port = 'tcp/443', backends = '10.2.0.1:8443' },
        ]";
    let cases = [
        ("192.168.2.8 tcp/80", "Deny: host"),
        ("192.168.2.9 tcp/80", ALLOWED),
        ("192.168.2.9 tcp/443", "Deny: backend"),
        ("192.168.2.9 udp/53", ALLOWED),
    ];
    assert_answers(&[ALLOW, rules], &[service], &cases);
}

#[test]
fn an_unassigned_address_in_a_service_range_is_denied() {
    let cases = [
        ("10.97.0.1 tcp/80", ALLOWED),
        ("10.97.0.2 tcp/80", "Deny: UnknownPod"),
    ];
    assert_answers(&[ALLOW], &[BOTH, "addresses = '10.97.0.1'"], &cases);
}

#[test]
fn a_service_range_takes_no_address_from_another_side() {
    let mut compiler = Compiler::new(Sides::new([["east"], ["west"]]));
    let snapshot = compiler.compile(&parse(CLUSTERS)).unwrap();
    let on = |side| snapshot.locate([10, 97, 0, 2].into(), Side(side)).kind();
    assert_eq!(
        [on(0), on(1)],
        [AddressKind::Outside, AddressKind::UnknownPod]
    );
}

#[test]
fn egress_rules_see_what_was_dialled_except_through_pod_selectors() {
    let service = [BOTH, "addresses = '192.168.2.200'"];
    let (allowed, denied) = ("Allow: r", "Deny: egress default");
    for (rule, when_dialled, otherwise) in [
        ("to = '192.168.2.200', ports = 'tcp/80'", allowed, denied),
        ("ports = 'tcp/80'", allowed, denied),
        ("ports = 'tcp/8080'", denied, allowed),
        ("to = '10.2.0.0/16'", denied, allowed),
        (
            "to = { cidr = '0.0.0.0/0', except = '192.168.2.200' }",
            denied,
            allowed,
        ),
        (
            "to = { labels = { app = 'db' } }, ports = 'tcp/8080'",
            allowed,
            allowed,
        ),
        (
            "to = { labels = { app = 'db' } }, ports = 'tcp/80'",
            denied,
            denied,
        ),
        ("to = { name = 'db-1' }", denied, denied),
    ] {
        let rule = format!("rule = [{{ name = 'r', action = 'allow', {rule} }}]");
        for (sees_dialled, expected) in [(true, when_dialled), (false, otherwise)] {
            let stage = format!(
                "stage = [{{ name = 'egress', subject = 'source', sees_dialled = {sees_dialled} }}]"
            );
            assert_answers(
                &[&stage, &rule],
                &service,
                &[("192.168.2.200 tcp/80", expected)],
            );
        }
    }
}

#[test]
fn a_client_in_the_services_own_cluster_is_judged_by_the_backend() {
    let snapshot = compile(&format!(
        "{CLUSTERS}
        stage = [{{ name = 'egress', subject = 'source', sees_dialled = true }}]
        rule = [{{ name = 'r', action = 'allow', to = '10.2.0.0/16' }}]
        [[service]]\ncluster = 'west'\nname = 'db'\naddresses = '10.97.0.1'\n{BOTH}"
    ));
    assert_eq!(ask(&snapshot, "10.2.0.3 10.97.0.1 tcp/80"), "Allow: r");
}
