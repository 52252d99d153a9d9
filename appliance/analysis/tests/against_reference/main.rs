//! On seeded random policies, each analysis must agree with the reference evaluator, asked about
//! one connection at a time.

mod check;
mod diff;
mod matrix;

use std::net::IpAddr;
use std::sync::Arc;

use picket_model::{Document, Kind, Policy, Port, Protocol};
use picket_policy::testing::{CLUSTERS, Generator, add_request_conditions};
use picket_policy::{AddressKind, Compiler, Location, Side, Sides, Snapshot, reference};

/// `PICKET_SEEDS` asks for a longer run.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("PICKET_SEEDS").map_or(12, |count| count.parse().unwrap())
}

/// A policy small enough to ask about every pair of pods.
fn small_document(generator: &mut Generator) -> Document {
    generator.rules = 14;
    let mut document = generator.document();
    document.endpoints.truncate(12);
    document
}

/// A small policy in which every port of a pod or node leads to that pod or node.
fn document_without_services(generator: &mut Generator) -> Document {
    Document {
        services: Vec::new(),
        ..small_document(generator)
    }
}

fn add_conditions_on_odd_seeds(seed: u64, document: &mut Document) {
    if seed % 2 == 1 {
        add_request_conditions(document, &mut fastrand::Rng::with_seed(seed));
    }
}

/// Each cluster is behind its own side.
fn compile(document: &Document) -> Arc<Snapshot> {
    let policy = Policy::from_document(document.clone()).unwrap();
    let sides = Sides::new(CLUSTERS.map(|name| [name]));
    Compiler::new(sides).compile(&policy).unwrap()
}

/// One port from each set of ports that generated rules can tell apart.
fn probes() -> Vec<Port> {
    let numbers = [0, 1, 53, 54, 80, 81, 82, 443, 444, 65535];
    let ported = [Protocol::TCP, Protocol::UDP, Protocol::SCTP];
    let ported = ported
        .into_iter()
        .flat_map(|p| numbers.map(|n| Port::new(p, n)));
    let others = [
        "icmp/0", "icmp/8", "icmp/9", "icmp/13", "icmp/14", "icmp/60", "icmp/81", "icmp/255",
        "esp", "gre",
    ];
    ported
        .chain(others.map(|port| port.parse().unwrap()))
        .collect()
}

/// What `address` is on the `turn`-th side, unless it would be spoofed there or always denied.
fn locate_on_side(snapshot: &Snapshot, address: IpAddr, turn: usize) -> Option<Location> {
    let location = snapshot.locate(address, Side((turn % CLUSTERS.len()) as u8));
    let is_denied = matches!(
        location.kind(),
        AddressKind::UnknownPod | AddressKind::Ambiguous
    );
    (!location.is_elsewhere() && !is_denied).then_some(location)
}

/// Every pair of the pods' and nodes' addresses that is of one family.
fn endpoint_pairs(snapshot: &Snapshot) -> Vec<[Location; 2]> {
    let mut locations = Vec::new();
    for endpoint in snapshot
        .policy()
        .endpoints()
        .filter(|e| e.kind != Kind::HostPod)
    {
        let cluster = snapshot.cluster_id(&endpoint.cluster).unwrap();
        locations.extend(
            endpoint
                .addresses
                .iter()
                .map(|&a| snapshot.locate_in(cluster, a)),
        );
    }
    let pairs = locations
        .iter()
        .flat_map(|&a| locations.iter().map(move |&b| [a, b]));
    pairs
        .filter(|[a, b]| a.address().is_ipv4() == b.address().is_ipv4())
        .collect()
}

/// Random connections between any addresses that rules judge: bare and remapped ones too.
fn random_connections(
    generator: &mut Generator,
    snapshot: &Snapshot,
) -> Vec<([Location; 2], Port)> {
    let connections = (0..2000).filter_map(|turn| {
        let (source, destination, port) = generator.question(snapshot.policy());
        let ends = [
            locate_on_side(snapshot, source, turn)?,
            locate_on_side(snapshot, destination, turn / 3)?,
        ];
        let is_direct = reference::route(snapshot, &ends[1], port).is_none();
        (is_direct && ends[0].kind() != AddressKind::Service).then_some((ends, port))
    });
    connections.collect()
}
