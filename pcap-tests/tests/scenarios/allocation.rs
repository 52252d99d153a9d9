//! The packet path allocates nothing, even under overload.

use pcap_tests::rig::Variant;
use picket_engine::settings::DenyAction;
use picket_engine::{
    Arrival, FrameResult, MAX_REJECT_LEN, Packet, Setup, Simulation, Sink, Time, build_reject,
};
use picket_policy::Side;

use crate::prelude::*;

#[derive(Default)]
struct Count {
    emitted: usize,
    answers: usize,
}

impl Sink<&[u8]> for Count {
    fn emit(&mut self, arrival: Arrival<&[u8]>, result: FrameResult, packet: Option<&Packet>) {
        self.emitted += 1;
        if let Some(packet) = packet.filter(|_| result.reject) {
            let is_answered =
                build_reject(arrival.frame, packet, &mut [0; MAX_REJECT_LEN]).is_some();
            self.answers += usize::from(is_answered);
        }
    }

    fn wake(&mut self, _worker: usize) {}
}

/// Connections, denials, a flood, errors, and fragments both whole and orphaned.
fn traffic(rig: &Rig) -> Vec<(Side, Vec<u8>)> {
    let mut packets = Vec::new();
    for port in 1..200 {
        let (web, db) = (rig.at(WEB, port), rig.at(DB, 443));
        let mut c = Connection::new(web, db);
        match port % 20 {
            0 => packets.extend(
                [c.handshake(), c.exchange()]
                    .concat()
                    .into_iter()
                    .map(Ip::from),
            ),
            _ => packets.push(c.syn().into()),
        }
        if port % 10 == 0 {
            let mut c = Connection::new(web, rig.at(DB, 80));
            let stream = crate::requests::STREAMS[usize::from(port / 10) % 3];
            packets.extend(c.handshake().map(Ip::from));
            packets.extend(stream.chunks(20).map(|piece| c.write(Client, piece)));
        }
        let datagram = Ip::udp(web, db, 100);
        packets.extend(datagram.fragments(port, 48).into_iter().rev());
        packets.push(datagram.fragment(port + 1000, 8..16));
        packets.push(datagram.error(db.ip(), IcmpError::TooBig));
        packets.push(Ip::sctp(web, db, 0, &[Chunk::Init(1)]));
        packets.push(Ip::udp(web, rig.at(DB, 22), 10));
    }
    let frame = |packet: &Ip| {
        let from = if packet.source == rig.ip(WEB) {
            EAST
        } else {
            WEST
        };
        (from, rig.wrap(from, packet))
    };
    packets.iter().map(frame).collect()
}

#[test]
fn packet_path_allocates_nothing() {
    let plan = Plan::default().settings(|settings| {
        (settings.flows.max.0, settings.fragments.max_buffers.0) = (64, 16);
        settings.enforcement.deny = DenyAction::Reject;
    });
    plan.clone()
        .encaps(&[Encap::Plain, Encap::Geneve])
        .run(|rig| {
            rig.policy = crate::requests::with_grant(&rig.policy);
            rig.append("");
            rig.block(&["west/bank/cache", "192.0.2.0/24"], &[]);
            rig.set_border("default = 'deny'\n[[rule]]\naction = 'allow'\nlimit = { flows = 999 }");
            let (frames, before) = (traffic(rig), rig.snapshot().clone());
            rig.edit("tcp/443", "tcp/444");
            let Variant { workers, .. } = rig.variant;
            let mut engine = Simulation::new(Setup::seeded(plan.settings.clone(), workers, 2, 1));
            let mut count = Count::default();

            let allocations = allocation_counter::measure(|| {
                for (snapshot, round) in [&before, rig.snapshot()].into_iter().zip(1..) {
                    for (queue, (from, frame)) in frames.iter().enumerate() {
                        let (frame, from, to) = (&frame[..], *from, Side(from.0 ^ 1));
                        engine.deliver(snapshot, queue, Arrival { frame, from, to }, &mut count);
                    }
                    engine.advance(snapshot, Time(round * 100_000), &mut count);
                }
            });
            assert_eq!(allocations.count_total, 0);

            assert_eq!(count.emitted, 2 * frames.len());
            assert!(count.answers > 0);
            let counters = engine.workers().iter().map(|worker| worker.counters());
            let values = counters.map(|c| [&c.flows_evicted, &c.flows_expired, &c.flows_revoked]);
            let totals = values.fold([0; 3], |sum, one| {
                [0, 1, 2].map(|at| sum[at] + one[at].get())
            });
            assert!(!totals.contains(&0), "{totals:?}");
            let denied = engine
                .workers()
                .iter()
                .map(|it| it.counters().requests_denied.get());
            assert!(denied.sum::<u64>() >= 3);
        });
}
