//! Very many selectors that match the same pods must compile, stay small and be quick to look up.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use fastrand::Rng;
use picket_model::{
    Action, AllowOrDeny, Cluster, Constraint, Document, Endpoint, Isolation, Name, Policy, Port,
    Ports, Protocol, Rule, Selector, Stage,
};
use picket_policy::{Compiler, Side, Sides, Snapshot};

use crate::support::{Question, assert_batch_agrees, judge_both_ways, locate};

/// Pod `n` of west. Numbers from 60,000 up are outside addresses.
fn address(n: u32) -> IpAddr {
    Ipv4Addr::from(10 << 24 | n).into()
}

fn tcp(n: u32) -> Port {
    Port::new(Protocol::TCP, n as u16)
}

fn labelled(key: &str, constraint: Constraint) -> Selector {
    Selector {
        listed_in: Some("west".into()),
        namespace: Some("shop".into()),
        labels: [(key, constraint)].into_iter().collect(),
        ..Selector::default()
    }
}

fn all_but(n: u32) -> Selector {
    labelled(
        "id",
        Constraint {
            not_in: vec![n.to_string().into()],
            ..Constraint::default()
        },
    )
}

/// The subject, peers and ports of policy `n`.
type Shape = fn(u32) -> (Selector, Vec<Selector>, Vec<Ports>);

const SUBJECTS: Shape = |n| {
    (
        all_but(n),
        vec![address(60_000 + n % 7).into()],
        vec![tcp(n).into()],
    )
};

const SHAPES: [(&str, Shape); 6] = [
    ("NotIn subjects", SUBJECTS),
    ("NotIn peers", |n| {
        (all_but(0), vec![all_but(n)], vec![tcp(n).into()])
    }),
    ("NotIn at both ends", |n| {
        (all_but(n), vec![all_but(n + 1)], vec![tcp(n % 2).into()])
    }),
    ("DoesNotExist", |n| {
        let absent = Constraint {
            exists: Some(false),
            ..Constraint::default()
        };
        (
            labelled(&format!("only-{n}"), absent),
            vec![all_but(n % 3)],
            vec![tcp(n).into()],
        )
    }),
    ("In with a common value", |n| {
        let subject = labelled("app", Constraint::one_of(["web".into(), n.to_string()]));
        (subject, vec![Selector::default()], vec![tcp(n).into()])
    }),
    ("long lists that all overlap", |n| {
        let sources = (0..20).map(|at| address(60_000 + 2 * at).into());
        let ports = (0..20).map(|at| tcp(if at == 0 { n } else { 3000 * at }).into());
        (all_but(0), sources.collect(), ports.collect())
    }),
];

/// `count` pods that each have labels of their own, and as many NetworkPolicies.
fn policy(count: u32, shape: Shape) -> Policy {
    let mut document = Document {
        clusters: vec![Cluster {
            name: "west".into(),
            ..Cluster::default()
        }],
        stages: vec![Stage {
            default: AllowOrDeny::Allow,
            ..Stage::default()
        }],
        ..Document::default()
    };
    for n in 0..count {
        let (id, (subject, from, ports)) = (Name::from(n.to_string()), shape(n));
        let labels = [
            ("app".into(), "web".into()),
            ("id".into(), id.clone()),
            (format!("only-{n}"), id.clone()),
        ];
        document.endpoints.push(Endpoint {
            cluster: "west".into(),
            namespace: "shop".into(),
            name: id.clone(),
            addresses: vec![address(n)],
            labels: labels.into_iter().collect(),
            ..Endpoint::default()
        });
        let [name, stage, tier] = <[Name; 3]>::default();
        let (origin, subjects) = (id.clone(), vec![subject.clone()]);
        document.isolations.push(Isolation {
            origin,
            stage: stage.clone(),
            tier: tier.clone(),
            subjects,
        });
        document.rules.push(Rule {
            origin: id,
            name,
            stage,
            tier,
            action: Action::Allow,
            from,
            to: vec![subject],
            ports,
            requests: None,
            encrypted_http: Default::default(),
            border: None,
        });
    }
    Policy::from_document(document).unwrap()
}

fn compile(policy: &Policy) -> Arc<Snapshot> {
    let snapshot = Compiler::new(Sides::single()).compile(policy).unwrap();
    assert_eq!(snapshot.overruns(), []);
    snapshot
}

/// Half of them are on a port whose own policy leaves out one of the ends.
fn questions(count: u32) -> Vec<Question> {
    let mut rng = Rng::with_seed(1);
    let question = |_| {
        let [from, to, other] = [(); 3].map(|()| rng.u32(..count));
        let port = [from, to, other, other % 2, 59_999][rng.usize(..5)];
        let from = if rng.bool() { from } else { 60_000 + port % 7 };
        (address(from), address(to), tcp(port))
    };
    (0..60).map(question).collect()
}

/// Checks the decisions, and returns the most steps that a lookup took.
fn check(snapshot: &Snapshot, count: u32, name: &str) -> usize {
    let questions = questions(count);
    assert_batch_agrees(snapshot, &questions, Side(0));
    let is_allowed = |it: &&Question| judge_both_ways(snapshot, **it, Side(0), 1).is_allowed();
    let allowed = questions.iter().filter(is_allowed).count();
    assert!(
        (3..=57).contains(&allowed),
        "{name}: {allowed} of 60 allowed"
    );
    let steps = |question: &Question| {
        let it = locate(snapshot, *question, Side(0));
        snapshot.lookup_steps(&it.source, &it.destination, it.port)
    };
    questions.iter().map(steps).max().unwrap()
}

#[test]
fn the_work_of_a_lookup_does_not_grow_with_the_policies() {
    for (name, shape) in SHAPES {
        let [few, many] =
            [200, 2000].map(|count| check(&compile(&policy(count, shape)), count, name));
        assert!(
            many <= 32 && many <= few + 4,
            "{name}: {few} steps, then {many}"
        );
    }
}

#[test]
fn thousands_of_pods_and_not_in_policies_compile_in_proportion() {
    const COUNT: u32 = 7100;
    let (policy, mut snapshot) = (policy(COUNT, SUBJECTS), None);
    let memory = allocation_counter::measure(|| snapshot = Some(compile(&policy)));
    assert!(
        memory.bytes_max < 8000 * u64::from(COUNT),
        "{} bytes",
        memory.bytes_max
    );
    assert!(check(&snapshot.unwrap(), COUNT, "7,100") <= 32);
}

#[test]
fn rules_spread_over_several_bit_tables_keep_their_order() {
    let mut document = policy(40, SUBJECTS).parts()[0].document.clone();
    let rule = |n: u32| Rule {
        action: if n < 33_000 {
            Action::Allow
        } else {
            Action::Reject
        },
        from: vec![Selector::default()],
        ports: vec![tcp(n % 33_000 + n / 33_000 * 32_990).into()],
        ..document.rules[n as usize % 40].clone()
    };
    let rules = (0..40_000).map(rule).collect();
    document.rules = rules;
    let snapshot = compile(&Policy::from_document(document).unwrap());
    for port in [1, 32_767, 32_768, 32_995, 33_005, 39_000, 50_000] {
        for pod in [port % 40, (port + 1) % 40] {
            judge_both_ways(
                &snapshot,
                (address(60_000), address(pod), tcp(port)),
                Side(0),
                1,
            );
        }
    }
}
