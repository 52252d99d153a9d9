//! One frame of any shape.

use std::sync::LazyLock;

use etherparse::{LaxNetSlice, LaxSlicedPacket};
use picket_engine::{DropReason, ForwardReason, Packet, Verdict};

use crate::frames::{Chunk, Connection, Encap, IcmpError, Ip, arp};
use crate::rig::world::{DB, EAST_NODE, WEB, WEST_NODE};
use crate::rig::{EAST, Emitted, Variant, WEST};

/// Valid frames of every kind. Random bytes would never hit the node addresses that open a tunnel.
static TEMPLATES: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let mut frames = vec![Vec::new(), arp([10, 1, 0, 5].into(), [10, 2, 0, 20].into())];
    for is_v6 in [false, true] {
        let [web, db] = [WEB, DB].map(|host| (host.address(is_v6), 443).into());
        let nodes = [EAST_NODE, WEST_NODE].map(|node| node.address(is_v6));
        let mut connection = Connection::new(web, db);
        connection.scales[0] = Some(7);
        let mut with_options = Ip::udp(web, db, 8);
        match is_v6 {
            true => with_options = with_options.extension(60, &[0; 6]).extension(0, &[0; 6]),
            false => with_options.options = vec![1, 148, 4, 0, 0, 0, 0, 0],
        }
        let packets = [
            connection.syn().into(),
            Ip::udp(web, db, 32),
            Ip::udp(web, db, 32).fragment(1, 0..16),
            Ip::sctp(web, db, 0, &[Chunk::Init(7)]),
            Ip::sctp(web, db, 7, &[Chunk::Sack, Chunk::Data(3), Chunk::Abort]),
            Ip::ping(web.ip(), db.ip(), 1, 8),
            Ip::udp(db, web, 8).error(web.ip(), IcmpError::TooBig),
            Encap::Vxlan.tunnel(&with_options, nodes),
            with_options,
        ];
        for packet in &packets {
            frames.extend(Encap::ALL.map(|encap| encap.frame(packet, nodes)));
        }
    }
    frames
});

/// The input's first two bytes pick a template and a snap length. The rest is XORed onto the
/// template.
pub fn parser(input: &[u8]) {
    let [template, snap_len, changes @ ..] = input else {
        return;
    };
    let mut frame = TEMPLATES[usize::from(*template) % TEMPLATES.len()].clone();
    frame.resize(frame.len().max(changes.len()), 0);
    for (byte, change) in frame.iter_mut().zip(changes) {
        *byte ^= change;
    }

    let whole = judge(&frame, frame.len());
    if whole.result.verdict == Verdict::Forward(ForwardReason::New) {
        let packet = whole.packet.expect("only IP opens a flow");
        let is_v6 = packet.source().is_ipv6();
        let ends = [packet.source().ip(), packet.destination().ip()];
        assert_eq!(ends, [WEB, DB].map(|host| host.address(is_v6)));
        if !packet.is_tunnelled() {
            compare_with_etherparse(&frame, &packet);
        }
    }
    let cut = judge(&frame, frame.len().min((*snap_len).into()));
    if cut.result.verdict == Verdict::Forward(ForwardReason::New) {
        // Only a fault in the part that was cut off can have been missed.
        let possible = [cut.result.verdict, Verdict::Drop(DropReason::Malformed)];
        let is_sctp = cut.packet.and_then(|packet| packet.port());
        let is_sctp = is_sctp.is_some_and(|port| port.protocol == picket_model::Protocol::SCTP);
        assert!(is_sctp || possible.contains(&whole.result.verdict));
    }
}

fn judge(frame: &[u8], captured: usize) -> Emitted {
    let mut rig = super::fixtures::rig(Variant {
        workers: 1,
        is_v6: false,
        encap: Encap::Plain,
    });
    let id = rig.inject_frames([([EAST, WEST], frame[..captured].to_vec(), frame.len())])[0];
    rig.check_counters();
    rig.emitted(id).clone()
}

/// Checks that `etherparse`, as far as it can parse the frame, finds the same source and port.
fn compare_with_etherparse(frame: &[u8], packet: &Packet) {
    let sliced = LaxSlicedPacket::from_ethernet(frame).expect("it has an Ethernet header");
    let (source, payload) = match &sliced.net {
        Some(LaxNetSlice::Ipv4(ip)) => (ip.header().source_addr().into(), ip.payload()),
        Some(LaxNetSlice::Ipv6(ip)) => (ip.header().source_addr().into(), ip.payload()),
        _ => return,
    };
    let source: std::net::IpAddr = source;
    assert_eq!(source, packet.source().ip());
    assert!(!payload.fragmented);
    let port = packet.port().expect("it is no fragment");
    if sliced.stop_err.is_none() && port.protocol.has_ports() {
        assert_eq!(payload.ip_number.0, port.protocol.0);
        assert_eq!(payload.payload[2..4], port.number.to_be_bytes());
    }
}
