//! A cluster that is over a limit keeps its last good rules or is closed, and no other is affected.

use std::sync::Arc;

use picket_model::store::{Reader, Writer};
use picket_model::{
    Action, Constraint, Document, Effect, End, Kind, Policy, Port, Ports, Protocol, Selector,
};
use picket_policy::testing::{CLUSTERS, Generator};
use picket_policy::{Compiler, Error, Limits, Side, Sides, Snapshot, reference};
use tempfile::TempDir;

use crate::support::{ask, judge_both_ways, parse};

const POLICY: &str = r#"
cluster = [{ name = "east" }, { name = "west" }, { name = "north" }]
stage = [{ name = "east", default = "allow" }, { name = "west", default = "allow" }]
endpoint = [
  { cluster = "east", name = "web", addresses = "10.1.0.1" },
  { cluster = "west", name = "db", addresses = "10.2.0.1" },
  { cluster = "north", name = "job", addresses = "10.3.0.1" },
]
rule = [
  { stage = "east", name = "east", action = "allow", to = { listed_in = "east" }, ports = "tcp/80" },
  { stage = "west", name = "west", action = "allow", to = { listed_in = "west" }, ports = "tcp/5432" },
]
isolation = [
  { stage = "east", subjects = { listed_in = "east" } },
  { stage = "west", subjects = { listed_in = "west" } },
]
"#;

const LIMITS: Limits = Limits {
    pattern_states: 10_000,
    pairs: 200,
    steps: 30_000,
    port_names: 4,
};

const TO_EAST: &str = "10.3.0.1 10.1.0.1 tcp/80";
const TO_WEST: &str = "10.1.0.1 10.2.0.1 tcp/5432";
const FROM_WEST: &str = "10.2.0.1 10.1.0.1 tcp/80";

struct Rig {
    document: Document,
    writer: Writer,
    compiler: Compiler,
    folder: TempDir,
}

impl Rig {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self {
            document: parse(POLICY).parts()[0].document.clone(),
            writer: Writer::new(folder.path()),
            compiler: compiler(),
            folder,
        }
    }

    fn after(&mut self, change: impl FnOnce(&mut Document)) -> Arc<Snapshot> {
        change(&mut self.document);
        let policy = self.writer.write(self.document.clone()).unwrap();
        self.compiler.compile(&policy).unwrap()
    }
}

fn compiler() -> Compiler {
    Compiler::with_limits(Sides::single(), LIMITS)
}

fn overruns(snapshot: &Snapshot) -> Vec<(&str, Option<&str>, Effect)> {
    let all = snapshot.overruns().iter();
    all.map(|it| (it.cluster.as_str(), it.peer.as_deref(), it.effect))
        .collect()
}

fn is_closed(snapshot: &Snapshot, question: &str) -> bool {
    let answer = ask(snapshot, question);
    answer.starts_with("Deny: ") && answer.contains("the limit")
}

fn too_many_ports(document: &mut Document) {
    let ports = (0..300).map(|n| Port::new(Protocol::TCP, n).into());
    document.rules[1].ports = ports.collect();
}

/// Gives the cluster of `rule` selectors, and `cluster` pods, that share no work: each pod has
/// another combination of the labels that every selector tests.
fn too_many_matches(document: &mut Document, rule: usize, cluster: &str) {
    let keys = || (0..8).map(|bit| format!("bit-{bit}"));
    for n in 0..40 {
        let not_in = vec!["1".into(), format!("x{n}").into()];
        let constraint = Constraint {
            not_in,
            ..Constraint::default()
        };
        let mut rule = document.rules[rule].clone();
        rule.from = vec![Selector {
            listed_in: Some(cluster.into()),
            labels: keys().map(|key| (key, constraint.clone())).collect(),
            ..Selector::default()
        }];
        document.rules.push(rule);
    }
    for n in 0..=255u8 {
        let mut pod = document.endpoints[0].clone();
        pod.kind = Kind::Pod;
        (pod.cluster, pod.addresses) = (cluster.into(), vec![[10, 9, 0, n].into()]);
        pod.labels = keys()
            .zip(0..)
            .map(|(key, bit)| (key, (n >> bit & 1).to_string().into()))
            .collect();
        document.endpoints.push(pod);
    }
}

#[test]
fn a_cluster_over_its_limit_keeps_its_rules_while_anothers_change() {
    let mut rig = Rig::new();
    rig.after(|_| ());
    let held = rig.after(too_many_ports);
    assert_eq!(overruns(&held), [("west", None, Effect::Held)]);
    assert_eq!(ask(&held, TO_WEST), "Allow: west");
    assert_eq!(ask(&held, "10.1.0.1 10.2.0.1 tcp/1"), "Deny: isolation");

    let denied = rig.after(|d| d.rules[0].action = Action::Deny);
    assert_eq!(overruns(&denied), overruns(&held));
    assert_eq!(
        [TO_EAST, TO_WEST].map(|it| ask(&denied, it)),
        ["Deny: east", "Allow: west"]
    );

    // West's new pod gets the held rules, and no other flow is judged again.
    let with_pod = rig.after(|d| {
        d.endpoints.push(d.endpoints[1].clone());
        d.endpoints[3].addresses = vec![[10, 2, 0, 2].into()];
    });
    assert_eq!(ask(&with_pod, "10.1.0.1 10.2.0.2 tcp/5432"), "Allow: west");
    assert!(with_pod.unchanged_since(
        denied.generation(),
        [10, 1, 0, 1].into(),
        [10, 2, 0, 1].into()
    ));

    let recovered = rig.after(|d| d.rules[1].ports.truncate(2));
    assert_eq!(overruns(&recovered), []);
    assert_eq!(ask(&recovered, "10.1.0.1 10.2.0.1 tcp/1"), "Allow: west");
}

#[test]
fn at_a_cold_start_it_is_closed_unless_there_is_a_last_good_policy() {
    let mut rig = Rig::new();
    let closed = rig.after(too_many_ports);
    assert_eq!(overruns(&closed), [("west", None, Effect::Closed)]);
    assert!(is_closed(&closed, TO_WEST) && is_closed(&closed, FROM_WEST));
    assert_eq!(ask(&closed, TO_EAST), "Allow: east");

    // What was enforced while it was closed is not its last good rules.
    let still = rig.after(|d| d.rules[1].name = "edited".into());
    assert_eq!(overruns(&still), overruns(&closed));
    assert_eq!(
        overruns(&compiler().compile(closed.policy()).unwrap()),
        overruns(&closed)
    );

    let mut restarted = compiler();
    restarted.resume_from(&parse(POLICY));
    let held = restarted
        .compile(&Reader::default().read(rig.folder.path()).unwrap())
        .unwrap();
    assert_eq!(overruns(&held), [("west", None, Effect::Held)]);
    assert_eq!(ask(&held, TO_WEST), "Allow: west");
}

#[test]
fn a_cluster_that_had_no_rules_is_closed_and_not_left_open() {
    let mut rig = Rig::new();
    rig.after(|d| {
        d.rules.truncate(1);
        d.isolations.truncate(1);
    });
    let snapshot = rig.after(|d| {
        *d = Rig::new().document;
        too_many_ports(d);
    });
    assert!(is_closed(&snapshot, TO_WEST));
}

#[test]
fn costly_matching_within_a_cluster_affects_only_that_cluster() {
    let snapshot = Rig::new().after(|d| too_many_matches(d, 1, "west"));
    assert_eq!(overruns(&snapshot), [("west", None, Effect::Closed)]);
    assert_eq!(ask(&snapshot, TO_EAST), "Allow: east");
}

#[test]
fn pods_that_make_anothers_rules_costly_lose_only_their_connections_with_it() {
    let mut rig = Rig::new();
    rig.after(|_| ());
    let snapshot = rig.after(|d| too_many_matches(d, 0, "west"));
    assert_eq!(
        overruns(&snapshot),
        [("east", Some("west"), Effect::Closed)]
    );
    assert!(is_closed(&snapshot, TO_WEST) && is_closed(&snapshot, FROM_WEST));
    assert_eq!(ask(&snapshot, TO_EAST), "Allow: east");
    assert_eq!(ask(&snapshot, "10.3.0.1 10.2.0.1 tcp/5432"), "Allow: west");
    assert_eq!(
        ask(&rig.after(|d| d.rules[0].action = Action::Deny), TO_EAST),
        "Deny: east"
    );
}

#[test]
fn pods_that_make_shared_rules_costly_close_only_their_own_cluster() {
    let mut rig = Rig::new();
    let snapshot = rig.after(|d| {
        too_many_matches(d, 0, "west");
        (d.rules[2..].iter_mut()).for_each(|rule| rule.to = vec![Selector::default()]);
    });
    assert_eq!(overruns(&snapshot), [("west", None, Effect::Closed)]);
    assert!(is_closed(&snapshot, "10.9.0.7 10.1.0.1 tcp/80"));
    assert_eq!(ask(&snapshot, TO_EAST), "Allow: east");

    let by_hand = Policy::from_document(rig.document).unwrap();
    assert!(matches!(
        compiler().compile(&by_hand),
        Err(Error::OverLimit { .. })
    ));
}

#[test]
fn a_pod_with_too_many_names_for_a_port_is_charged_to_its_own_cluster() {
    let name = |count: usize| {
        move |d: &mut Document| {
            let names = || (0..count).map(|n| format!("name-{n}"));
            d.endpoints[1].ports = names()
                .map(|it| (it, vec![Port::new(Protocol::TCP, 1)]))
                .collect();
            d.rules[0]
                .ports
                .extend(names().map(|it| format!("tcp/{it}").parse::<Ports>().unwrap()));
        }
    };
    assert_eq!(overruns(&Rig::new().after(name(4))), []);
    let snapshot = Rig::new().after(name(5));
    assert_eq!(overruns(&snapshot), [("west", None, Effect::Closed)]);
    assert_eq!(ask(&snapshot, TO_EAST), "Allow: east");
}

/// Whichever limit is reached, nothing opens, and what has no end in those clusters is unchanged.
#[test]
fn closing_never_opens_and_spares_the_other_clusters() {
    let (mut whole, mut pairs, mut unchanged) = (0, 0, 0);
    for seed in 0..40 {
        let mut generator = Generator::new(seed);
        generator.rules = if seed % 2 == 0 { 120 } else { 20 };
        let mut document = generator.document();
        let Some(first) = document.rules.first() else {
            continue;
        };
        let stages = document.stages.iter_mut();
        (stages.filter(|it| it.name == first.stage))
            .for_each(|it| (it.subject, it.sees_dialled) = (End::Destination, false));
        let subject_of = |stage: &str| {
            document
                .stages
                .iter()
                .find(|it| it.name == stage)
                .unwrap()
                .subject
        };
        let rules = document
            .rules
            .iter_mut()
            .map(|rule| match subject_of(&rule.stage) {
                End::Source => &mut rule.from,
                End::Destination => &mut rule.to,
            });
        for (subjects, at) in rules.zip(0..) {
            // Most rules are west's, and they name it in each of the three ways.
            let cluster = Some(CLUSTERS[[1, 1, 1, 1, 1, 0, 2][at % 7]].into());
            for it in subjects {
                (it.listed_in, it.cluster, it.owner) = Default::default();
                [&mut it.listed_in, &mut it.cluster, &mut it.owner][at % 3].clone_from(&cluster);
            }
        }
        if seed % 2 == 1 {
            too_many_matches(&mut document, 0, "east");
        }
        let policy = Policy::from_document(document).unwrap();
        let limits = match seed % 2 {
            0 => Limits {
                pairs: 800,
                ..Limits::default()
            },
            _ => Limits {
                steps: 60_000,
                ..Limits::default()
            },
        };
        let [free, limited] = [Limits::default(), limits].map(|it| {
            Compiler::with_limits(Sides::single(), it)
                .compile(&policy)
                .unwrap()
        });
        whole += limited
            .overruns()
            .iter()
            .filter(|it| it.peer.is_none())
            .count();
        pairs += limited
            .overruns()
            .iter()
            .filter(|it| it.peer.is_some())
            .count();
        let is_in_overrun = |address, port| {
            let location = free.locate(address, Side(0));
            let endpoint = free.endpoint(&location);
            let mut clusters =
                Vec::from_iter(location.cluster().map(|id| free.cluster_name(id).as_str()));
            clusters.extend(endpoint.iter().flat_map(|it| {
                it.identities()
                    .map(|id| id.listed_in)
                    .chain([it.owner().as_str()])
            }));
            reference::route(&free, &location, port).is_some()
                || limited
                    .overruns()
                    .iter()
                    .any(|it| clusters.contains(&it.cluster.as_str()))
        };
        for _ in 0..150 {
            let question @ (source, destination, port) = generator.question(&policy);
            let [before, after] = [&free, &limited]
                .map(|it| judge_both_ways(it, question, Side(0), seed).is_allowed());
            assert!(before || !after, "seed {seed}: {question:?} opened");
            if !is_in_overrun(source, port) && !is_in_overrun(destination, port) {
                assert_eq!(before, after, "seed {seed}: {question:?}");
                unchanged += usize::from(after && !limited.overruns().is_empty());
            }
        }
    }
    assert!(
        whole >= 5 && pairs >= 3 && unchanged >= 100,
        "{whole}, {pairs}, {unchanged}"
    );
}
