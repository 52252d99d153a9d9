//! Verdicts worked out from the format's description, not from either evaluator.

use std::path::Path;

use picket_model::Policy;
use picket_policy::{Compiler, Sides, Snapshot};

use crate::support::{ask, compile};

const INVENTORY: &str = r#"
cluster = [
  { name = "east", pod_cidrs = "10.1.0.0/16", networks = ["192.168.1.0/24", "fd01::/64"] },
  { name = "west", pod_cidrs = "10.2.0.0/16" },
]
namespace = [
  { cluster = "east", name = "shop", labels = { env = "prod" } },
  { cluster = "west", name = "shop", labels = { env = "dev" } },
]
endpoint = [
  { cluster = "east", namespace = "shop", name = "web", addresses = "10.1.0.1", labels = { app = "web" } },
  { cluster = "east", kind = "node", name = "n1", addresses = "192.168.1.1", labels = { app = "web" } },
  { cluster = "west", namespace = "shop", name = "web", addresses = "10.2.0.1", labels = { app = "web" }, ports = { http = "tcp/80" } },
  { cluster = "west", namespace = "shop", name = "api", addresses = "10.2.0.2", ports = { http = "tcp/8080", dns = ["tcp/53", "udp/53"] } },
  { cluster = "west", namespace = "copy", name = "job", addresses = "10.2.0.3", owner = "east", tags = "hosted", aliases = { listed_in = "east", namespace = "shop", name = "job", labels = { app = "job" } } },
]
service = [
  { cluster = "west", name = "both", addresses = ["172.20.0.1", "fd02::1"], ports = { port = "tcp/1", backends = ["10.2.0.1:80", "10.2.0.2:8080"] } },
  { cluster = "west", name = "sharing", addresses = "172.20.0.1", ports = { port = "tcp/2", backends = "10.2.0.1:80" } },
  { cluster = "west", name = "stale", addresses = "172.20.0.2", ports = { port = "tcp/1", backends = ["10.2.0.1:80", "10.2.0.9:80"] } },
]
"#;

fn with_rules(rules: &[&str]) -> std::sync::Arc<Snapshot> {
    let rules = rules.iter().enumerate();
    let rules = rules.map(|(at, rule)| format!("{{ name = '{at}', action = 'allow', {rule} }},"));
    compile(&format!(
        "{INVENTORY}rule = [{}]",
        rules.collect::<String>()
    ))
}

#[track_caller]
fn assert_answers(snapshot: &Snapshot, cases: &[(&str, &str)]) {
    for (question, answer) in cases {
        assert_eq!(ask(snapshot, question), *answer, "{question}");
    }
}

const DENIED: &str = "Deny: filter default";

#[test]
fn the_example_written_by_hand() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../config/examples/by-hand.toml");
    let snapshot = Compiler::new(Sides::single()).compile(&Policy::load(&path).unwrap());
    let cases = [
        ("10.1.0.10 10.2.0.20 tcp/8443", "Allow: checkout pays"),
        ("10.1.0.10 172.20.0.20 tcp/443", "Allow: checkout pays"),
        ("10.1.0.10 10.2.0.20 tcp/22", "Deny: ingress default"),
        ("10.1.9.10 10.2.0.20 tcp/8443", "Reject: other pods"),
        ("10.2.0.20 10.1.0.10 tcp/80", "Deny: isolation"),
        ("192.168.1.5 10.2.0.20 icmp", "Allow: operators"),
        ("192.168.1.200 10.2.0.20 icmp", "Deny: ingress default"),
    ];
    assert_answers(&snapshot.unwrap(), &cases);
}

#[test]
fn an_unknown_address_in_a_pod_range_is_not_an_outsider() {
    let cases = [
        ("10.1.0.99 10.2.0.1 tcp/80", "Deny: UnknownPod"),
        ("10.1.0.1 10.2.0.99 tcp/80", "Deny: UnknownPod"),
        ("203.0.113.1 10.2.0.1 tcp/80", "Allow: 0"),
    ];
    assert_answers(&with_rules(&["from = '0.0.0.0/0'"]), &cases);
}

#[test]
fn an_exception_narrows_only_its_own_entry() {
    let wide = "from = { cidr = '192.168.0.0/16', except = '192.168.1.0/24' }";
    let narrow = "from = '192.168.1.0/25'";
    for (rules, answer) in [([wide, narrow], "Allow: 1"), ([narrow, wide], "Allow: 0")] {
        let cases = [
            ("192.168.1.5 10.2.0.1 tcp/80", answer),
            ("192.168.1.200 10.2.0.1 tcp/80", DENIED),
        ];
        assert_answers(&with_rules(&rules), &cases);
    }
}

#[test]
fn a_port_name_is_resolved_by_each_destination() {
    let cases = [
        ("10.1.0.1 10.2.0.1 tcp/80", "Allow: 0"),
        ("10.1.0.1 10.2.0.1 tcp/8080", DENIED),
        ("10.1.0.1 10.2.0.2 tcp/8080", "Allow: 0"),
        ("10.1.0.1 10.2.0.2 tcp/80", DENIED),
        ("10.1.0.1 10.2.0.2 udp/53", "Allow: 1"),
        ("10.1.0.1 10.2.0.2 tcp/53", DENIED),
    ];
    assert_answers(
        &with_rules(&["ports = 'tcp/http'", "ports = 'udp/dns'"]),
        &cases,
    );
}

#[test]
fn a_port_name_that_the_destination_lacks_matches_nothing() {
    let cases = [
        ("10.2.0.1 10.2.0.3 tcp/80", DENIED),
        ("10.2.0.1 10.2.0.3 tcp/0", DENIED),
        ("10.2.0.1 203.0.113.1 tcp/80", DENIED),
    ];
    assert_answers(&with_rules(&["ports = 'any/http'"]), &cases);
}

#[test]
fn selectors_pick_exactly_these_sources() {
    let sources = [
        "10.1.0.1",
        "192.168.1.1",
        "192.168.1.2",
        "10.2.0.1",
        "10.2.0.3",
        "203.0.113.1",
    ];
    for (selector, expected) in [
        // The same namespace and labels in two clusters.
        (
            "cluster = 'east', namespace = 'shop', labels = { app = 'web' }",
            "x.....",
        ),
        ("labels = { app = 'web' }", "x..x.."),
        ("kind = 'node', labels = { app = 'web' }", ".x...."),
        ("cluster = 'east'", "xxx..."),
        ("owner = 'east'", "xxx.x."),
        ("listed_in = 'east'", "x...x."),
        ("labels = { app = 'job' }, tags = 'hosted'", "......"),
        ("labels = { app = { not_in = 'web' } }", "....x."),
        ("namespace_labels = { env = 'dev' }", "...x.."),
        ("namespace_labels = { env = { exists = false } }", "....x."),
        (
            "namespaces_from = 'east', namespace_labels = { env = 'prod' }, cluster = 'west'",
            "...xx.",
        ),
        ("except = [{ kind = 'pod' }, '192.168.1.2']", ".x...x"),
    ] {
        let snapshot = with_rules(&[&format!("from = {{ {selector} }}")]);
        let mark = |source| match ask(&snapshot, &format!("{source} 10.2.0.2 tcp/1")) == DENIED {
            true => '.',
            false => 'x',
        };
        assert_eq!(String::from_iter(sources.map(mark)), expected, "{selector}");
    }
}

#[test]
fn a_service_is_allowed_only_if_every_backend_is() {
    let cases = [
        ("10.1.0.1 172.20.0.1 tcp/1", "Allow: 0"),
        ("192.168.1.1 172.20.0.1 tcp/1", DENIED),
        ("192.168.1.1 172.20.0.1 tcp/2", "Allow: 0"),
        ("10.1.0.1 172.20.0.1 tcp/80", "Deny: NoBackends"),
        ("fd01::1 fd02::1 tcp/1", "Deny: NoBackends"),
        ("10.1.0.1 172.20.0.2 tcp/1", "Deny: UnknownPod"),
    ];
    assert_answers(
        &with_rules(&["ports = 'tcp/80'", "from = '10.1.0.1'"]),
        &cases,
    );
}

#[test]
fn a_range_holds_addresses_of_its_own_family() {
    let cases = [
        ("fd01::1 fd01::2 udp/1", "Allow: 1"),
        ("::ffff:10.1.0.1 fd01::2 tcp/1", DENIED),
        ("::10.1.0.1 fd01::2 tcp/1", DENIED),
        ("10.1.0.1 fd01::2 tcp/1", "Allow: 0"),
    ];
    assert_answers(
        &with_rules(&["from = '0.0.0.0/0'", "from = '::/0', ports = 'udp'"]),
        &cases,
    );
}
