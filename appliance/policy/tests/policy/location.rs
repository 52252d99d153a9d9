//! Where an address is, when clusters overlap and see each other remapped.

use std::sync::Arc;

use picket_policy::{Compiler, Side, Sides, Snapshot};

use crate::support::{ask, parse};

const OVERLAPPING: &str = r#"
cluster = [
  { name = "east", pod_cidrs = "10.0.0.0/16", networks = "192.168.0.0/16" },
  { name = "west", pod_cidrs = "10.0.0.0/16", networks = "192.168.2.0/24" },
  { name = "north", pod_cidrs = "10.3.0.0/16" },
]
remap = [
  { cluster = "west", real = "10.0.0.0/16", seen_by = "east", seen = "10.71.0.0/16" },
  { cluster = "west", real = "10.0.0.0/16", seen_by = "north", seen = "10.72.0.0/16" },
]
endpoint = [
  { cluster = "east", name = "e1", addresses = "10.0.0.1" },
  { cluster = "west", name = "w1", addresses = "10.0.0.1" },
  { cluster = "west", name = "w2", addresses = "10.0.0.2" },
  { cluster = "north", name = "n1", addresses = "10.3.0.1" },
  { cluster = "north", name = "agent", kind = "host-pod", addresses = "172.16.0.1" },
  { cluster = "north", name = "node", kind = "node", addresses = "172.16.0.1" },
]
service = [
  { cluster = "north", name = "balancer", addresses = "172.16.0.1" },
  { cluster = "east", name = "remote", addresses = "172.20.0.1", ports = { port = "tcp/1", backends = "10.71.0.1:80" } },
]
stage = [{ name = "east", view = "east" }]
rule = [
  { name = "as seen", action = "allow", to = "10.71.0.0/16" },
  { name = "as dialled", action = "allow", to = "172.20.0.1/32" },
]
"#;

fn compile(sides: Sides) -> Arc<Snapshot> {
    Compiler::new(sides).compile(&parse(OVERLAPPING)).unwrap()
}

fn describe(snapshot: &Snapshot, address: &str, side: u8) -> String {
    let location = snapshot.locate(address.parse().unwrap(), Side(side));
    let mut words = vec![format!("{:?}", location.kind())];
    words.extend(
        location
            .cluster()
            .map(|id| snapshot.cluster_name(id).to_string()),
    );
    words.extend(snapshot.endpoint(&location).map(|e| e.name.to_string()));
    words.extend(location.is_elsewhere().then(|| "elsewhere".into()));
    words.join(" ")
}

#[test]
fn an_address_is_looked_up_on_its_side_first() {
    let snapshot = compile(Sides::new([vec!["east"], vec!["west", "north"]]));
    for (address, side, expected) in [
        ("10.0.0.1", 0, "Pod east e1"),
        ("10.0.0.1", 1, "Pod west w1"),
        ("10.0.0.2", 0, "UnknownPod east"),
        ("10.71.0.1", 1, "Pod west w1"),
        ("10.71.0.1", 0, "Pod west w1 elsewhere"),
        ("10.71.0.9", 1, "UnknownPod west"),
        ("10.72.0.1", 1, "Outside"),
        ("10.3.0.9", 0, "UnknownPod north elsewhere"),
        ("172.16.0.1", 1, "Node north node"),
        ("172.20.0.1", 1, "Service east elsewhere"),
        ("192.168.1.1", 0, "Network east"),
        ("192.168.2.1", 0, "Network west elsewhere"),
        ("203.0.113.1", 0, "Outside"),
        ("10.3.0.1", 9, "Pod north n1 elsewhere"),
    ] {
        assert_eq!(
            describe(&snapshot, address, side),
            expected,
            "{address} on side {side}"
        );
    }
}

#[test]
fn on_a_single_side_an_overlap_is_ambiguous_and_every_remap_counts() {
    let snapshot = compile(Sides::single());
    assert_eq!(
        ask(&snapshot, "10.0.0.1 10.71.0.2 tcp/1"),
        "Deny: Ambiguous"
    );
    assert_eq!(describe(&snapshot, "10.72.0.1", 0), "Pod west w1");
    let west = snapshot.cluster_id("west").unwrap();
    let location = snapshot.locate_in(west, "10.0.0.1".parse().unwrap());
    assert_eq!(snapshot.endpoint(&location).unwrap().name, "w1");
}

#[test]
fn ranges_and_backends_are_read_in_their_clusters_view() {
    let snapshot = compile(Sides::single());
    for destination in ["10.0.0.2", "10.71.0.2", "10.72.0.2"] {
        assert_eq!(
            ask(&snapshot, &format!("10.3.0.1 {destination} tcp/1")),
            "Allow: as seen"
        );
    }
    // The backend is another cluster's pod, so it needs the first rule and the Service the second.
    assert_eq!(
        ask(&snapshot, "10.3.0.1 172.20.0.1 tcp/1"),
        "Allow: as dialled"
    );
}

#[test]
fn the_first_remap_of_a_single_address_comes_before_that_of_its_range() {
    let remap = |real: &str, viewer: &str, seen: &str| {
        format!("{{ cluster = 'west', real = '{real}', seen_by = '{viewer}', seen = '{seen}' }},")
    };
    let mut remaps = remap("10.0.0.0/16", "east", "10.71.0.0/16");
    for host in (0..200).rev().step_by(2) {
        for (viewer, net) in [("north", 80), ("east", 81), ("east", 82)] {
            remaps += &remap(
                &format!("10.0.0.{host}"),
                viewer,
                &format!("10.{net}.0.{host}"),
            );
        }
    }
    let policy = parse(&format!(
        "cluster = [{{ name = 'east' }}, {{ name = 'west', pod_cidrs = '10.0.0.0/16' }}, {{ name = 'north' }}]
        remap = [{remaps}]"
    ));
    let snapshot = Compiler::new(Sides::single()).compile(&policy).unwrap();
    let [east, west] = ["east", "west"].map(|name| snapshot.cluster_id(name).unwrap());
    for host in 0..=255 {
        let location = snapshot.locate_in(west, [10, 0, 0, host].into());
        let net = if host < 200 && host % 2 == 1 { 81 } else { 71 };
        assert_eq!(
            snapshot.seen_by(east, &location).to_string(),
            format!("10.{net}.0.{host}")
        );
    }
    assert_eq!(describe(&snapshot, "10.82.0.7", 0), "UnknownPod west");
}

#[test]
fn a_cluster_on_no_side_is_elsewhere() {
    let snapshot = compile(Sides::new([["east"], ["west"]]));
    assert!(snapshot.clusters_without_side().eq(["north"].iter()));
    assert_eq!(describe(&snapshot, "10.3.0.1", 1), "Pod north n1 elsewhere");
}

#[test]
fn a_side_must_name_declared_clusters() {
    let refusal = Compiler::new(Sides::new([["east"], ["south"]])).compile(&parse(OVERLAPPING));
    let expected = "the policy has no cluster `south`: export it, or name one of east, west, north";
    assert_eq!(refusal.unwrap_err().to_string(), expected);
}
