//! `explain` and the packet path agree.

use std::net::IpAddr;

use picket_analysis::explain::{self, Depth, Explainer, Question};
use picket_model::{Port, Protocol};
use picket_policy::Citation;
use picket_policy::testing::{CLUSTERS, Generator};

use crate::prelude::*;

/// The packet that opens such a connection, if one can.
fn opening(source: IpAddr, destination: IpAddr, port: Port, serial: u16) -> Option<Ip> {
    let (from, to) = ((source, serial).into(), (destination, port.number).into());
    Some(match (port.protocol, port.number, source.is_ipv6()) {
        (Protocol::TCP, ..) => Connection::new(from, to).syn().into(),
        (Protocol::UDP, ..) => Ip::udp(from, to, 10),
        (Protocol::SCTP, ..) => Ip::sctp(from, to, 0, &[Chunk::Init(1)]),
        (Protocol::ICMP, 8, false) | (Protocol::ICMPV6, 128, true) => {
            Ip::ping(source, destination, serial, 8)
        }
        _ => return None,
    })
}

#[test]
fn real_packet_gets_the_verdict_and_rule_that_explain_gives() {
    let mut plan = Plan::plain().v4().with("[[cluster]]\nname = 'north'");
    plan.sides = vec![CLUSTERS[..1].into(), CLUSTERS[1..].into()];
    let (mut allowed, mut denied) = (0, 0);
    for seed in 0..30 {
        let mut generator = Generator::new(seed);
        generator.overlaps = false;
        let policy = generator.policy();
        let snapshot = explain::compile(&policy);
        let explainer = Explainer::new(&snapshot);
        plan.run(|rig| {
            rig.load(&policy);
            for serial in 1000..1200 {
                let (source, destination, port) = generator.question(&policy);
                let Some(packet) = opening(source, destination, port, serial) else {
                    continue;
                };
                let question = Question {
                    source: source.to_string(),
                    destination: destination.to_string(),
                    port,
                    request: None,
                };
                let answer = explainer.answer(&question, Depth::Stages).unwrap();
                let id = rig.inject(packet);
                let result = rig.emitted(id).result;
                if result.verdict == Drop(DropReason::WrongSide) {
                    continue;
                }
                let rule = result.rule.map(|id| Citation::of(rig.snapshot(), id));
                let allows = answer.verdict == picket_model::AllowOrDeny::Allow;
                let [explained, judged] =
                    [(allows, answer.rule), (result.verdict.forwards(), rule)]
                        .map(|both| format!("{both:?}"));
                assert_eq!(explained, judged, "seed {seed}: {question:?}");
                *(if allows { &mut allowed } else { &mut denied }) += 1;
            }
        });
    }
    assert!(allowed > 100 && denied > 100, "{allowed} and {denied}");
}
