//! Whatever west writes or sends, east's denies still take effect and its connections still open.
//!
//! Each round exports three clusters, compiles the result and loads it into a running engine. West
//! gets random objects and sends random floods. East changes which port its database admits, and
//! talks to north.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::Path;

use fastrand::Rng;
use picket_engine::settings::DenyAction;
use picket_export::{Config, Source};
use picket_model::{Overrun, Policy};
use picket_policy::{Compiler, Limits, Side, Sides};
use serde_json::{Value, json};

use crate::prelude::*;

const SEEDS: u64 = 6;
const ROUNDS: u16 = 5;

/// Low enough for west's larger objects to pass them.
const LIMITS: Limits = Limits {
    pattern_states: 10_000,
    pairs: 600,
    steps: 20_000,
    port_names: 256,
};
const EXPORT_OBJECT_BYTES: usize = 16 << 10;

const NORTH: Side = Side(2);
const EAST_DB: [u8; 4] = [10, 1, 0, 5];
const NORTH_WEB: [u8; 4] = [10, 3, 0, 5];

const CLUSTERS: &str = "
    [[cluster]]
    name = 'east'
    pod_cidrs = '10.1.0.0/16'
    [[cluster]]
    name = 'west'
    pod_cidrs = '10.2.0.0/16'
    [[cluster]]
    name = 'north'
    pod_cidrs = '10.3.0.0/16'";

fn object(api_version: &str, kind: &str, name: &str, mut fields: Value) -> Value {
    (fields["apiVersion"], fields["kind"]) = (api_version.into(), kind.into());
    fields["metadata"]["name"] = name.into();
    fields
}

fn pod(name: &str, address: &str, labels: Value) -> Value {
    let status = json!({"phase": "Running", "podIP": address});
    object(
        "v1",
        "Pod",
        name,
        json!({"metadata": {"labels": labels}, "status": status}),
    )
}

fn network_policy(name: &str, spec: Value) -> Value {
    object(
        "networking.k8s.io/v1",
        "NetworkPolicy",
        name,
        json!({"spec": spec}),
    )
}

/// East's database admits one port, from anyone.
fn east(port: u16) -> Vec<Value> {
    let ports = ["TCP", "UDP"].map(|protocol| json!({"protocol": protocol, "port": port}));
    vec![
        pod("db", "10.1.0.5", json!({"app": "db"})),
        network_policy(
            "db",
            json!({"podSelector": {}, "ingress": [{"ports": ports}]}),
        ),
    ]
}

/// One of west's addresses, or one that it has no right to.
fn any_address(random: &mut Rng) -> String {
    match random.u8(..8) {
        0 => "10.1.0.5".into(),
        1 => "10.3.0.5".into(),
        _ => format!("10.2.1.{}", random.u8(..)),
    }
}

fn any_selector(random: &mut Rng) -> Value {
    let operator = ["In", "NotIn"][random.usize(..2)];
    let values: Vec<_> = (0..random.u8(1..6))
        .map(|_| format!("v{}", random.u8(..40)))
        .collect();
    json!({"matchExpressions": [{"key": "app", "operator": operator, "values": values}]})
}

/// `size` scales the lists in the object.
fn any_object(random: &mut Rng, name: &str, size: u16) -> Vec<Value> {
    let address = any_address(random);
    let everywhere = json!({"ipBlock": {"cidr": "0.0.0.0/0"}});
    match random.u8(..7) {
        0 => vec![pod(
            name,
            &address,
            json!({"app": format!("v{}", random.u8(..40))}),
        )],
        1 => {
            let status = json!({"addresses": [{"type": "InternalIP", "address": address}]});
            let spec = json!({"podCIDR": format!("10.{}.0.0/24", random.u8(1..4))});
            vec![object(
                "v1",
                "Node",
                name,
                json!({"spec": spec, "status": status}),
            )]
        }
        2 => {
            let ports = (0..size).map(|n| json!({"name": format!("p{n}"), "port": 5000 + n}));
            let ports: Vec<_> = ports.collect();
            let endpoints = (0..size).map(|_| json!({"addresses": [any_address(random)]}));
            let slice = json!({
                "metadata": {"labels": {"kubernetes.io/service-name": name}},
                "addressType": "IPv4", "ports": ports, "endpoints": endpoints.collect::<Vec<_>>(),
            });
            let service = json!({
                "spec": {"type": "LoadBalancer", "ports": ports, "externalIPs": [address]},
                "status": {"loadBalancer": {"ingress": [{"ip": any_address(random)}]}},
            });
            vec![
                object("v1", "Service", name, service),
                object("discovery.k8s.io/v1", "EndpointSlice", name, slice),
            ]
        }
        3 => {
            let to = json!([{"networks": ["0.0.0.0/0"]}]);
            let spec = json!({
                "priority": random.u8(..), "subject": {"namespaces": {}},
                "egress": [{"action": "Allow", "to": to}],
            });
            let version = "policy.networking.k8s.io/v1alpha1";
            vec![object(
                version,
                "AdminNetworkPolicy",
                name,
                json!({"spec": spec}),
            )]
        }
        4 => {
            let peer = ["east", "north"][random.usize(..2)];
            let ranges =
                |net: u8| json!({"cidr": {"pod": [format!("10.{net}.0.0/16")], "external": []}});
            let fields = json!({
                "metadata": {"labels": {"liqo.io/remote-cluster-id": peer}},
                "spec": {"local": ranges(random.u8(1..4)), "remote": ranges(random.u8(1..4))},
                "status": {"remote": ranges(random.u8(1..5))},
            });
            vec![object(
                "networking.liqo.io/v1beta1",
                "Configuration",
                name,
                fields,
            )]
        }
        _ => {
            let rule = |n| json!({"from": [{"podSelector": any_selector(random)}, everywhere], "ports": [{"port": 1 + n}]});
            let ingress: Vec<_> = (0..size).map(rule).collect();
            let spec = json!({"podSelector": any_selector(random), "ingress": ingress, "egress": [{"to": [everywhere]}]});
            vec![network_policy(name, spec)]
        }
    }
}

fn west(random: &mut Rng) -> Vec<Value> {
    let size = [2, 10, 100][random.usize(..3)];
    let senders = (0..20).map(|n| {
        pod(
            &format!("s{n}"),
            &format!("10.2.0.{n}"),
            json!({"app": format!("v{n}")}),
        )
    });
    let others = (0..random.u8(..40)).flat_map(|n| any_object(random, &format!("o{n}"), size));
    senders.chain(others).collect()
}

fn export(port: u16, west: Vec<Value>, is_export_limited: bool) -> Policy {
    let mut config = Config::parse(Path::new("clusters.toml"), CLUSTERS).unwrap();
    if is_export_limited {
        config.limits.object_bytes = EXPORT_OBJECT_BYTES;
    }
    let north = vec![pod("web", "10.3.0.5", json!({}))];
    let clusters = [("east", east(port)), ("west", west), ("north", north)];
    let texts = clusters.map(|(name, objects)| (name, json!(objects).to_string()));
    let sources = (texts.each_ref()).map(|(name, text)| {
        (
            (*name).into(),
            Source::Text {
                name: "all.json",
                text,
            },
        )
    });
    let document = picket_export::export(&config, &sources).unwrap();
    Policy::parse(Path::new("export.toml"), &document.to_toml()).unwrap()
}

type Crossing = ([Side; 2], Vec<u8>, usize);

fn crossing(sides: [Side; 2], packet: impl Into<Ip>) -> Crossing {
    let frame = packet.into().frame();
    let len = frame.len();
    (sides, frame, len)
}

fn send(rig: &mut Rig, sides: [Side; 2], packet: impl Into<Ip>) -> Verdict {
    let id = rig.inject_frames([crossing(sides, packet)])[0];
    rig.emitted(id).result.verdict
}

/// One of west's pods, an address in no cluster, or a forgery of north's pod.
fn any_source(random: &mut Rng) -> SocketAddr {
    let address = match random.u8(..8) {
        0 => NORTH_WEB,
        1 | 2 => [172, 16, random.u8(..), random.u8(..)],
        _ => [10, 2, 0, random.u8(..20)],
    };
    (address, random.u16(1024..)).into()
}

/// Lets west flood the database's open port. Returns a last burst that is still to arrive.
fn flood(rig: &mut Rig, random: &mut Rng, db: SocketAddr) -> Vec<Crossing> {
    let inbound = [WEST, EAST];
    let (kind, count) = (random.u8(..4), [5, 500][random.usize(..2)]);
    for _ in 0..count {
        let mut c = Connection::new(any_source(random), db);
        match kind {
            0 => _ = send(rig, inbound, c.syn()),
            1 => {
                let orphan = Ip::udp(c.ends[0], db, 100).fragment(random.u16(..), 0..16);
                rig.inject_frames([crossing(inbound, orphan)]);
            }
            _ if send(rig, inbound, c.syn()) == NEW => {
                send(rig, [EAST, WEST], c.syn_ack());
                send(rig, inbound, c.ack(Client));
            }
            _ => {}
        }
    }
    // Enough for one worker to overflow its ring to the other.
    let burst = crossing(inbound, Ip::udp(any_source(random), db, 10));
    vec![burst; if random.u8(..10) == 0 { 9000 } else { 10 }]
}

/// Sends north's or east's packet right behind one of west's floods.
fn behind_flood(rig: &mut Rig, random: &mut Rng, db: SocketAddr, packet: Ip) -> Option<Verdict> {
    let sides = if packet.source == db.ip() {
        [EAST, NORTH]
    } else {
        [NORTH, EAST]
    };
    let mut frames = flood(rig, random, db);
    frames.push(crossing(sides, packet));
    let id = rig.inject_frames(frames).pop()?;
    rig.verdict(id)
}

#[test]
fn west_can_neither_stop_easts_denies_nor_its_connections() {
    let mut plan = Plan::plain().v4().with("[[cluster]]\nname = 'north'");
    plan.sides.push(vec!["north"]);
    plan.workers = vec![2];
    (
        plan.settings.flows.max.0,
        plan.settings.fragments.max_buffers.0,
    ) = (200, 256);
    plan.settings.enforcement.deny = DenyAction::Reject;
    plan.settings.enforcement.rejects_per_second.0 = 20;
    let (mut reached, mut overruns) = (BTreeSet::new(), 0);

    for seed in 0..SEEDS {
        let random = &mut Rng::with_seed(seed);
        plan.run(|rig| {
            rig.use_compiler(Compiler::with_limits(Sides::new(&plan.sides), LIMITS));
            let mut previous: Option<Connection> = None;
            for round in 0..ROUNDS {
                let context = format!("seed {seed}, round {round}");
                let db = SocketAddr::from((EAST_DB, 5000 + round));
                let web = SocketAddr::from((NORTH_WEB, 80 + round));
                rig.load(&export(db.port(), west(random), round % 2 == 1));
                let has_notice = rig
                    .snapshot()
                    .policy()
                    .notices()
                    .any(|it| it.kind == Overrun::NOTICE);
                if has_notice && rig.snapshot().overruns().is_empty() {
                    reached.insert("the exporter's limit");
                }
                for overrun in rig.snapshot().overruns() {
                    assert_eq!(overrun.cluster, "west", "{context}");
                }
                overruns += u64::from(!rig.snapshot().overruns().is_empty());

                // East's new deny cuts last round's connection, and holds against everyone.
                if let Some(old) = previous {
                    let verdict = behind_flood(rig, random, db, old.ack(Client).into());
                    assert_eq!(verdict, Some(Drop(DropReason::Revoked)), "{context}");
                }
                let closed = SocketAddr::from((EAST_DB, db.port() - 1));
                for _ in 0..50 {
                    let verdict = send(
                        rig,
                        [WEST, EAST],
                        Connection::new(any_source(random), closed).syn(),
                    );
                    assert!(!verdict.forwards(), "{context}");
                }
                let id = rig.inject_frames([crossing([NORTH, EAST], Ip::udp(web, closed, 1))])[0];
                assert!(rig.emitted(id).reject.is_some(), "{context}");

                // Connections open both ways, with a flood before each of their packets.
                let [mut inbound, mut outbound] = [[web, db], [(EAST_DB, 1024).into(), web]]
                    .map(|[from, to]| Connection::new(from, to));
                let segments = [inbound.handshake(), outbound.handshake()].concat();
                let halves = Ip::udp(web, db, 2000).fragments(round, 1200);
                let packets = segments.into_iter().map(Ip::from).chain(halves);
                let verdicts: Vec<_> = packets
                    .map(|packet| behind_flood(rig, random, db, packet))
                    .collect();
                let [new, tracked] = [NEW, TRACKED].map(Some);
                assert_eq!(
                    verdicts,
                    [new, tracked, tracked, new, tracked, tracked, None, new],
                    "{context}"
                );
                previous = Some(inbound);
                rig.wait(random.u64(1..10));
            }
            let reasons = DropReason::ALL
                .iter()
                .filter(|it| rig.packets(Drop(**it)) > 0);
            reached.extend(reasons.map(|reason| reason.as_str()));
        });
    }
    for limit in [
        "the exporter's limit",
        "quota",
        "fragment_limit",
        "handoff_full",
    ] {
        assert!(reached.contains(limit), "west never reached {limit}");
    }
    let rounds = SEEDS * u64::from(ROUNDS);
    assert!(
        (1..rounds).contains(&overruns),
        "{overruns} overruns in {rounds} rounds"
    );
}
