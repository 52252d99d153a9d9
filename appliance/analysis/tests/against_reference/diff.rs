use std::cmp::Ordering;
use std::collections::HashSet;
use std::net::IpAddr;

use fastrand::Rng;
use picket_analysis::Family;
use picket_analysis::diff::{Change, Direction, Party, Scope, diff};
use picket_model::{Document, Name};
use picket_policy::testing::{Generator, with_request};
use picket_policy::{AddressKind, Decision, Location, Snapshot, reference};

use crate::{add_conditions_on_odd_seeds, compile, locate_on_side, probes, seeds, small_document};

/// Gives each pod a workload and each service an address of its own, so that an address leads to
/// one party.
fn with_distinct_parties(mut document: Document) -> Document {
    for endpoint in &mut document.endpoints {
        endpoint.workload.clone_from(&endpoint.uid);
    }
    for service in &mut document.services {
        service.node_addresses.clear();
        service.external_addresses.clear();
    }
    let mut taken = HashSet::new();
    (document.services).retain(|s| taken.insert((s.cluster.clone(), s.addresses[0])));
    document
}

/// What makes a location the same thing in both policies.
#[derive(Debug, PartialEq)]
enum Identity {
    Named(String),
    Bare(Option<Name>, IpAddr),
}

impl Identity {
    /// Nodes are compared as one party, which has a test of its own.
    fn at(snapshot: &Snapshot, location: &Location) -> Option<Self> {
        let cluster = location
            .cluster()
            .map(|id| snapshot.cluster_name(id).clone());
        Some(
            match (
                location.kind(),
                snapshot.endpoint(location),
                snapshot.service(location),
            ) {
                (AddressKind::Node, ..) => return None,
                (_, Some(e), _) => {
                    Self::Named(format!("{}/{}/{}", e.cluster, e.namespace, e.uid.as_ref()?))
                }
                (_, _, Some(s)) => {
                    Self::Named(format!("{}/{}/Service/{}", s.cluster, s.namespace, s.name))
                }
                _ => Self::Bare(cluster, location.address()),
            },
        )
    }

    fn is(&self, party: &Party) -> bool {
        match self {
            Self::Named(name) => party.name.as_ref() == Some(name),
            Self::Bare(cluster, address) => {
                let mut spans = party.addresses.iter();
                party.cluster == *cluster && spans.any(|s| (s.first..=s.last).contains(address))
            }
        }
    }
}

/// What `address` is in both policies, if that is the same.
fn unchanged_identity(
    snapshots: [&Snapshot; 2],
    address: IpAddr,
    turn: usize,
) -> Option<(Identity, [Location; 2])> {
    let [old, new] = snapshots.map(|snapshot| locate_on_side(snapshot, address, turn));
    let locations = [old?, new?];
    let identity = Identity::at(snapshots[0], &locations[0])?;
    (Identity::at(snapshots[1], &locations[1])? == identity).then_some((identity, locations))
}

#[test]
fn a_path_is_listed_if_and_only_if_its_verdict_changes() {
    let (mut changed, mut altered, mut rng) = (0, 0, Rng::with_seed(0));
    for seed in seeds() {
        let mut generator = Generator::new(seed);
        let mut document = small_document(&mut generator);
        add_conditions_on_odd_seeds(seed, &mut document);
        let old = compile(&with_distinct_parties(document.clone()));
        (0..6).for_each(|_| generator.change(&mut document));
        add_conditions_on_odd_seeds(seed + 1000, &mut document);
        let new = compile(&with_distinct_parties(document));
        let snapshots = [&*old, &*new];
        let changes = diff(old.policy(), new.policy(), Scope::Everywhere)
            .unwrap()
            .changes;
        for turn in 0..900 {
            let (source, destination, _) = generator.question(new.policy());
            let family = Family::of(source);
            let ends = unchanged_identity(snapshots, source, turn).zip(unchanged_identity(
                snapshots,
                destination,
                turn / 3,
            ));
            let Some(((source, from), (destination, to))) = ends else {
                continue;
            };
            if from[0].kind() == AddressKind::Service {
                continue;
            }
            let listed = changes.iter().filter(|change| {
                change.families.contains(&family)
                    && source.is(&change.source)
                    && destination.is(&change.destination)
            });
            let listed: Vec<_> = listed.collect();
            for port in probes() {
                let [before, after] = [0, 1].map(|version| {
                    reference::trace(snapshots[version], &from[version], &to[version], port)
                        .decision
                });
                let found = listed.iter().filter(|change| change.ports.contains(port));
                let has_rules =
                    |it: &&Change| it.requests.as_ref().is_some_and(|it| !it.new.is_empty());
                assert!(
                    found
                        .clone()
                        .all(|it| has_rules(it) == after.is_inspected()),
                    "seed {seed}"
                );
                let found: Vec<_> = found.map(|change| change.direction).collect();
                let rank = |it: Decision| u8::from(it.opens()) + u8::from(it.is_allowed());
                let expected = match rank(before).cmp(&rank(after)) {
                    Ordering::Less => vec![Direction::Opened],
                    Ordering::Greater => vec![Direction::Closed],
                    // Different conditions may allow the same requests, so a listing is never wrong.
                    Ordering::Equal if after.is_inspected() && found == [Direction::Changed] => {
                        altered += 1;
                        continue;
                    }
                    Ordering::Equal => Vec::new(),
                };
                for _ in 0..if after.is_inspected() && expected.is_empty() {
                    8
                } else {
                    0
                } {
                    let [one, other] = with_request(&mut rng, |request| {
                        [0, 1].map(|at| {
                            reference::trace_request(
                                snapshots[at],
                                &from[at],
                                &to[at],
                                port,
                                request,
                            )
                        })
                    });
                    let (one, other) = (one.decision.is_allowed(), other.decision.is_allowed());
                    assert_eq!(one, other, "seed {seed}: a change is not listed");
                }
                assert_eq!(
                    found, expected,
                    "seed {seed}: {source:?} to {destination:?} {family} {port}"
                );
                changed += expected.len();
            }
        }
    }
    assert!(changed > 100, "only {changed} verdicts changed");
    assert!(altered > 0, "no conditions changed");
}

#[test]
fn a_policy_does_not_differ_from_itself_in_another_order() {
    for seed in seeds() {
        let mut document = with_distinct_parties(Generator::new(seed).document());
        add_conditions_on_odd_seeds(seed, &mut document);
        let old = compile(&document);
        document.endpoints.reverse();
        document.services.reverse();
        let changes = diff(old.policy(), compile(&document).policy(), Scope::Everywhere)
            .unwrap()
            .changes;
        assert!(changes.is_empty(), "seed {seed}: {}", changes[0]);
    }
}
