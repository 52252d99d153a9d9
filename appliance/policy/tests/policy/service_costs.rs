//! A Service costs its ports plus its backends to compile, and a bounded number of steps to judge.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use picket_model::{
    Action, AllowOrDeny, Backend, Cluster, Document, End, Endpoint, Kind, Name, Policy, Port,
    Ports, Protocol, Rule, Selector, Service, ServicePort, Stage,
};
use picket_policy::{
    Cause, Compiler, Connection, Decision, FlowHistory, MAX_BACKEND_STEPS, OpenDecision, Side,
    Sides, Snapshot,
};

use crate::support::locate;

const EAST: [u8; 4] = [10, 1, 0, 1];
const NORTH: [u8; 4] = [10, 3, 0, 1];
const LARGE: [u8; 4] = [10, 97, 0, 1];
const SMALL: [u8; 4] = [10, 97, 0, 2];

fn pod_address(n: u32) -> IpAddr {
    Ipv4Addr::from_bits(0x0a02_0000 + n).into()
}

fn pod(n: u32) -> Selector {
    Selector {
        name: Some(format!("pod-{n}").into()),
        listed_in: Some("west".into()),
        ..Selector::default()
    }
}

fn tcp(number: u16) -> Port {
    Port::new(Protocol::TCP, number)
}

fn rule(stage: &str, action: Action, from: Selector, to: Vec<Selector>) -> Rule {
    Rule {
        origin: "test".into(),
        name: Name::default(),
        stage: stage.into(),
        tier: "rules".into(),
        action,
        from: vec![from],
        to,
        ports: vec![Ports::Any],
        requests: None,
        encrypted_http: Default::default(),
        border: None,
    }
}

/// West has a large Service over all its pods, each with labels of its own, and a small one.
fn document(pods: u32, ports: u16) -> Document {
    let endpoint = |cluster: &str, name: String, address| Endpoint {
        cluster: cluster.into(),
        labels: [("id", Name::from(&name))].into_iter().collect(),
        name: name.into(),
        addresses: vec![address],
        ..Endpoint::default()
    };
    let service = |name: &str, address: [u8; 4], pods, ports| Service {
        cluster: "west".into(),
        name: name.into(),
        addresses: vec![address.into()],
        ports: Vec::from_iter((1..=ports).map(|number| ServicePort {
            port: tcp(number),
            node_port: (name == "large").then_some(30_000 + number),
            backends: vec![Backend::Pool {
                name: "all".into(),
                port: number,
            }],
        })),
        pools: [("all".into(), (0..pods).map(pod_address).collect())].into(),
        ..Service::default()
    };
    let stage = |name: &str, subject| Stage {
        name: name.into(),
        subject,
        sees_dialled: subject == End::Source,
        default: AllowOrDeny::Allow,
        ..Stage::default()
    };
    let cluster = |name: &str| Cluster {
        name: name.into(),
        ..Cluster::default()
    };
    let backends = (0..pods).map(|n| endpoint("west", format!("pod-{n}"), pod_address(n)));
    let nodes = (0..200).map(|n| Endpoint {
        kind: Kind::Node,
        ..endpoint("west", format!("node-{n}"), [192, 168, 2, n].into())
    });
    let clients = [("east", EAST), ("north", NORTH)];
    let clients = clients.map(|(cluster, it)| endpoint(cluster, "client".into(), it.into()));
    Document {
        clusters: ["east", "north", "west"].map(cluster).into(),
        stages: vec![
            stage("egress", End::Source),
            stage("ingress", End::Destination),
        ],
        endpoints: backends.chain(nodes).chain(clients).collect(),
        services: vec![
            service("large", LARGE, pods, ports),
            service("small", SMALL, 2, 1),
        ],
        ..Document::default()
    }
}

fn compile(document: Document) -> Arc<Snapshot> {
    let policy = Policy::from_document(document).unwrap();
    Compiler::new(Sides::single()).compile(&policy).unwrap()
}

fn dial(snapshot: &Snapshot, source: [u8; 4], destination: [u8; 4]) -> Connection {
    locate(
        snapshot,
        (source.into(), destination.into(), tcp(1)),
        Side(0),
    )
}

/// The decision, and the steps that it takes.
fn judge(snapshot: &Snapshot, source: [u8; 4], destination: [u8; 4]) -> (Decision, usize) {
    let it = dial(snapshot, source, destination);
    let decision = snapshot.judge(&it.source, &it.destination, it.port, |_| ());
    (decision, snapshot.visit_backend_clusters(&it, |_| ()))
}

fn from_east() -> Selector {
    Selector {
        listed_in: Some("east".into()),
        ..Selector::default()
    }
}

#[test]
fn compiling_costs_ports_plus_backends() {
    let allocated = |pods, ports| {
        let policy = Policy::from_document(document(pods, ports)).unwrap();
        let compile = || drop(Compiler::new(Sides::single()).compile(&policy).unwrap());
        allocation_counter::measure(compile).bytes_total
    };
    let (both, apart) = (
        allocated(1000, 4000),
        allocated(1000, 1) + allocated(2, 4000),
    );
    assert!(
        both <= apart && both < 16 << 20,
        "{both} bytes, {apart} apart"
    );
}

#[test]
fn the_steps_do_not_depend_on_the_number_of_backends() {
    let steps = |pods: u32| {
        let mut document = document(pods, 1);
        // One rule names every other pod by address, and another names one pod.
        let even = (0..pods)
            .step_by(2)
            .map(|n| pod_address(n).into())
            .collect();
        document.rules = vec![
            rule("ingress", Action::Allow, from_east(), even),
            rule("ingress", Action::Deny, from_east(), vec![pod(pods - 1)]),
        ];
        let snapshot = compile(document);
        let [east, north] = [EAST, NORTH].map(|source| judge(&snapshot, source, LARGE));
        assert_eq!((east.0.is_allowed(), north.0.is_allowed()), (false, true));

        let history = FlowHistory {
            opened: 1,
            last_judged: 1,
        };
        let open = snapshot.judge_open(&dial(&snapshot, NORTH, LARGE), history);
        assert_eq!(open, Some(OpenDecision::Decided(north.0)));
        [east.1, north.1]
    };
    assert_eq!(steps(5000), steps(10));
    assert_eq!(steps(10), [5, 5]);
}

#[test]
fn backends_that_each_have_a_copy_of_one_policy_are_one_kind() {
    let mut document = document(1000, 1);
    let own_policy = |n| rule("ingress", Action::Deny, from_east(), vec![pod(n)]);
    document.rules = (0..1000).map(own_policy).collect();
    let snapshot = compile(document);
    let (decision, steps) = judge(&snapshot, NORTH, LARGE);
    assert_eq!((decision.is_allowed(), steps), (true, 3));
    assert!(judge(&snapshot, EAST, LARGE).0.rule().is_some());
}

#[test]
fn a_service_with_too_many_kinds_of_backend_is_denied_alone() {
    let mut document = document(1000, 1);
    let own_client = |n| rule("ingress", Action::Deny, pod(n), vec![pod(n)]);
    document.rules = (0..1000).map(own_client).collect();
    let snapshot = compile(document);
    let (decision, steps) = judge(&snapshot, EAST, LARGE);
    assert_eq!(
        (decision.cause, steps),
        (Cause::ServiceLimit, MAX_BACKEND_STEPS + 1)
    );
    assert!(judge(&snapshot, EAST, SMALL).0.is_allowed());
}

#[test]
fn egress_rules_that_tell_backends_apart_cost_only_their_own_subjects() {
    let mut document = document(1000, 1);
    let one_pod = |n| Rule {
        ports: vec![tcp(n as u16).into()],
        ..rule("egress", Action::Allow, from_east(), vec![pod(n)])
    };
    document.rules = (0..1000).map(one_pod).collect();
    let snapshot = compile(document);
    assert_eq!(judge(&snapshot, EAST, LARGE).0.cause, Cause::ServiceLimit);
    let (decision, steps) = judge(&snapshot, NORTH, LARGE);
    assert_eq!((decision.is_allowed(), steps), (true, 3));
}

#[test]
fn an_address_whose_ports_do_not_fit_is_denied_alone() {
    // Each of these addresses needs a table of its own, with all the large Service's ports.
    let mut document = document(2, 4000);
    for n in 0..300_u16 {
        let address = IpAddr::from([10, 98, (n >> 8) as u8, n as u8]);
        document.services[0].addresses.push(address);
        document.services.push(Service {
            name: format!("sharing-{n}").into(),
            addresses: vec![address],
            ..document.services[1].clone()
        });
    }
    let snapshot = compile(document);
    let addresses = (0..300_u16).map(|n| [10, 98, (n >> 8) as u8, n as u8]);
    let denied = addresses.filter(|&it| judge(&snapshot, EAST, it).0.cause == Cause::ServiceLimit);
    assert_eq!(denied.count(), 52);
    assert!(
        [LARGE, SMALL]
            .iter()
            .all(|&it| judge(&snapshot, EAST, it).0.is_allowed())
    );
}
