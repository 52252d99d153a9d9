//! Rule sets whose shape strains the tables. Each must stay small and agree with the reference.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fastrand::Rng;
use ipnet::IpNet;
use picket_model::{
    Action, Cidr, Cluster, Constraint, Document, Endpoint, Name, Policy, Port, Ports, Protocol,
    Rule, Selector,
};
use picket_policy::{Compiler, Side, Sides};

use crate::support::{Question, assert_batch_agrees, judge_both_ways};

/// Addresses are numbered, and each of the first `PODS` is a pod labelled with its number.
const HOSTS: u32 = 1 << 16;
const PODS: u32 = 64;

fn address(v6: bool, host: u32) -> IpAddr {
    match v6 {
        // Spread out, and reaching the very top of the address space.
        true => Ipv6Addr::from_bits(!(u128::from(host) << 112)).into(),
        false => Ipv4Addr::from_bits(host).into(),
    }
}

fn range(v6: bool, host: u32, host_bits: u8) -> Selector {
    let length = if v6 { 16 } else { 32 } - host_bits;
    Cidr::from(IpNet::new_assert(address(v6, host), length)).into()
}

fn tcp(first: u32, last: u32) -> Ports {
    Ports::Range {
        protocol: Protocol::TCP,
        first: first as u16,
        last: last.min(u16::MAX.into()) as u16,
    }
}

fn rule(from: Vec<Selector>, to: Vec<Selector>, ports: Vec<Ports>) -> Rule {
    Rule {
        origin: Name::default(),
        name: Name::default(),
        stage: Name::default(),
        tier: Name::default(),
        action: Action::Allow,
        from,
        to,
        ports,
        requests: None,
        encrypted_http: Default::default(),
        border: None,
    }
}

fn anyone() -> Vec<Selector> {
    vec![Selector::default()]
}

fn numbered(constraint: Constraint) -> Selector {
    Selector {
        labels: [("number", constraint)].into_iter().collect(),
        ..Selector::default()
    }
}

/// Asks about hosts and ports below `reach`.
#[track_caller]
fn check(rules: Vec<Rule>, v6: bool, reach: u32) {
    let pod = |host: u32| Endpoint {
        cluster: "east".into(),
        name: host.to_string().into(),
        addresses: vec![address(v6, host)],
        labels: [("number", host.to_string().into())].into_iter().collect(),
        ..Endpoint::default()
    };
    let entries = rules
        .iter()
        .map(|r| r.from.len() + r.to.len() + r.ports.len());
    let budget = 1_000_000 + 1000 * entries.sum::<usize>() as i64;
    let policy = Policy::from_document(Document {
        clusters: vec![Cluster {
            name: "east".into(),
            ..Cluster::default()
        }],
        endpoints: (0..PODS).map(pod).collect(),
        rules,
        ..Document::default()
    });
    let (policy, mut snapshot) = (policy.unwrap(), None);
    let memory = allocation_counter::measure(|| {
        snapshot = Compiler::new(Sides::single()).compile(&policy).ok();
    });
    assert!(
        memory.bytes_current < budget,
        "{} bytes",
        memory.bytes_current
    );

    let (snapshot, mut rng) = (snapshot.unwrap(), Rng::with_seed(1));
    let question = |_| -> Question {
        let [from, to, port] = [(); 3].map(|()| rng.u32(..reach));
        (
            address(v6, from),
            address(v6, to),
            Port::new(Protocol::TCP, port as u16),
        )
    };
    let questions: Vec<_> = (0..300).map(question).collect();
    assert_batch_agrees(&snapshot, &questions, Side(0));
    let is_allowed =
        |question: &&Question| judge_both_ways(&snapshot, **question, Side(0), 1).is_allowed();
    let allowed = questions.iter().filter(is_allowed).count();
    assert!(allowed >= 15, "only {allowed} questions met a rule");
}

#[test]
fn prefixes_and_port_ranges_of_every_size() {
    for (v6, sizes) in [(false, 0..=16), (false, 8..=13), (true, 4..=14)] {
        let mut rng = Rng::with_seed(1);
        let rule = |_| {
            let [from, to] = [(); 2].map(|()| range(v6, rng.u32(..HOSTS), rng.u8(sizes.clone())));
            let first = rng.u32(..HOSTS);
            let width = if rng.bool() { 10 } else { 40_000 };
            rule(
                vec![from],
                vec![to],
                vec![tcp(first, first + rng.u32(..width))],
            )
        };
        check((0..3000).map(rule).collect(), v6, HOSTS);
    }
}

#[test]
fn rules_that_cross_like_a_lattice() {
    let line = |n: u32| match n % 3 {
        0 => rule(vec![range(false, n, 0)], anyone(), vec![Ports::Any]),
        1 => rule(anyone(), vec![range(false, n, 0)], vec![Ports::Any]),
        _ => rule(vec![range(false, 0, 16)], anyone(), vec![tcp(n, n)]),
    };
    check((0..3000).map(line).collect(), false, 3000);
}

#[test]
fn port_ranges_nested_from_the_inside_out() {
    for source in [Selector::default(), range(false, 0, 16)] {
        let ring = |n: u32| {
            rule(
                vec![source.clone()],
                anyone(),
                vec![tcp(2000 - n, 2000 + n)],
            )
        };
        check((0..2000).map(ring).collect(), false, 4100);
    }
}

#[test]
fn boxes_nested_on_every_axis() {
    let ring = |n: u32| {
        let around = || vec![range(false, 1000, 1 + (n / 100) as u8)];
        rule(
            around(),
            around(),
            vec![tcp(1000 - n % 1000, 1000 + n % 977)],
        )
    };
    check((0..1200).map(ring).collect(), false, 2048);
}

#[test]
fn one_rule_with_a_thousand_of_everything() {
    let ranges = || (0..1000).map(|n| range(false, 2 * n, 0)).collect();
    let pods = || {
        (0..1000)
            .map(|n| numbered(Constraint::one_of([(2 * n).to_string()])))
            .collect()
    };
    let ports = || (0..1000).map(|n| tcp(2 * n, 2 * n)).collect();
    check(vec![rule(ranges(), ranges(), ports())], false, 2000);
    check(vec![rule(pods(), pods(), ports())], false, PODS);
    check(vec![rule(pods(), ranges(), ports())], false, PODS);
}

#[test]
fn one_subject_with_very_many_ranges_or_ports() {
    let subject = || vec![range(false, 0, 16)];
    let ranges = (0..10_000).map(|n| range(false, 2 * n, 0));
    check(
        vec![rule(ranges.collect(), subject(), vec![Ports::Any])],
        false,
        20_000,
    );
    let ports = (0..10_000).map(|n| tcp(2 * n, 2 * n));
    check(
        vec![rule(anyone(), subject(), ports.collect())],
        false,
        20_000,
    );
}

/// Enough selectors to be crowded, in rules that belong to no cluster.
#[test]
fn many_selectors_that_pick_the_same_pods() {
    let all_but = |n: u32| {
        let not_in = vec![n.to_string().into()];
        vec![numbered(Constraint {
            not_in,
            ..Constraint::default()
        })]
    };
    let rule = |n| {
        let mut from = all_but(n % 60);
        from[0].cidr = range(false, n, 5).cidr.filter(|_| n % 2 == 0);
        rule(from, all_but(PODS - 1 + n), vec![tcp(n % 50, n % 50 + 9)])
    };
    check((0..300).map(rule).collect(), false, PODS);
}
