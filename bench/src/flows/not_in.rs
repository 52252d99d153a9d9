//! What a denied SYN costs while very many NetworkPolicies each select nearly every pod.

use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use etherparse::PacketBuilder;
use fastrand::Rng;
use picket_model::{
    Action, AllowOrDeny, Cluster, Constraint, Document, Endpoint, Isolation, Name, Policy, Port,
    Protocol, Rule, Selector, Stage,
};
use picket_policy::{Compiler, Side, Sides};

use super::traffic::Trace;
use super::workers::{TimedWorker, play, verify};
use crate::report::Report;
use crate::scale::clusters::CLUSTERS;
use crate::stats::median;
use crate::timing::timed;

pub fn run(quick: bool, report: &mut Report) -> Result<()> {
    let divisor = if quick { 50 } else { 1 };
    for count in [250, 2000, 7100].map(|count| count / divisor) {
        let (policy, who) = (policy(count)?, format!("{count} policies"));
        let mut compiler = Compiler::new(Sides::new(CLUSTERS.map(|name| [name])));
        let (snapshot, seconds) = timed(|| compiler.compile(&policy));
        let snapshot = snapshot?;
        ensure!(snapshot.overruns().is_empty(), "west is over a limit");
        report.figure("not_in_compile_milliseconds", &who, seconds * 1e3);

        let trace = denied_syns(count, 100_000 / divisor as usize);
        let (mut workers, mut times) = (TimedWorker::several(1, trace.len()), Vec::new());
        for _ in 0..5 {
            let seconds = timed(|| play(&mut workers, &snapshot, &trace)).1;
            verify(&mut workers, 0, 0)?;
            times.push(seconds * 1e6 / trace.len() as f64);
        }
        report.figure("not_in_denied_syn_microseconds", &who, median(&times));
    }
    Ok(())
}

fn address(cluster: u8, number: u16) -> Ipv4Addr {
    let [high, low] = number.to_be_bytes();
    Ipv4Addr::new(10, cluster, high, low)
}

/// West has `count` pods. Its policy `n` opens port `n` of every pod but pod `n` to east.
fn policy(count: u16) -> Result<Policy> {
    let [_, west] = CLUSTERS.map(Name::from);
    let cluster = |name: &str| Cluster {
        name: name.into(),
        ..Cluster::default()
    };
    let mut document = Document {
        clusters: CLUSTERS.map(cluster).into(),
        stages: vec![Stage {
            default: AllowOrDeny::Allow,
            ..Stage::default()
        }],
        ..Document::default()
    };
    for number in 1..=count {
        let id = Name::from(number.to_string());
        document.endpoints.push(Endpoint {
            cluster: west.clone(),
            name: id.clone(),
            addresses: vec![address(2, number).into()],
            labels: [("id", id.clone())].into_iter().collect(),
            ..Endpoint::default()
        });
        let others = Constraint {
            not_in: vec![id.clone()],
            ..Constraint::default()
        };
        let subjects = vec![Selector {
            listed_in: Some(west.clone()),
            labels: [("id", others)].into_iter().collect(),
            ..Selector::default()
        }];
        document.rules.push(Rule {
            origin: id.clone(),
            name: Name::default(),
            stage: Name::default(),
            tier: Name::default(),
            action: Action::Allow,
            from: vec![std::net::IpAddr::from(address(1, 1)).into()],
            to: subjects.clone(),
            ports: vec![Port::new(Protocol::TCP, number).into()],
            requests: None,
            encrypted_http: Default::default(),
            border: None,
        });
        document.isolations.push(Isolation {
            origin: id,
            stage: Name::default(),
            tier: Name::default(),
            subjects,
        });
    }
    Ok(Policy::from_document(document)?)
}

/// SYNs to random pods, each on the one port whose policy leaves that pod out.
fn denied_syns(pods: u16, count: usize) -> Trace {
    let (mut trace, mut rng) = (Trace::new(count), Rng::with_seed(1));
    for _ in 0..count {
        let (pod, mut frame) = (rng.u16(1..=pods), [0; 64]);
        let length = PacketBuilder::ethernet2([2; 6], [4; 6])
            .ipv4(address(1, 1).octets(), address(2, pod).octets(), 64)
            .tcp(rng.u16(1024..), pod, rng.u32(..), 64_000)
            .syn()
            .write_to_slice(&mut frame, &[])
            .expect("a SYN fits in 64 bytes");
        trace.push(&frame[..length], Side(0));
    }
    trace
}
