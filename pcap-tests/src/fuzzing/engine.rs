//! Any sequence of packets, pauses and reloads, on a few ports and with tiny tables.

use std::collections::HashSet;
use std::net::SocketAddr;

use picket_policy::Side;

use super::fixtures::{self, DENYING, REVISIONS};
use crate::frames::tcp::{ACK, FIN, RST, SYN};
use crate::frames::{Chunk, Encap, IcmpError, Ip, Segment};
use crate::rig::world::{BATCH, DB, WEB};
use crate::rig::{EAST, FrameId, Rig, Variant, WEST};

/// Each step of the input is this many bytes.
type Step = [u8; 8];

/// The first byte picks the variant. For any input, a frame is forwarded only while policy allows
/// its connection, and only after that connection's client has sent something.
pub fn engine(input: &[u8]) {
    let Some((first, steps)) = input.split_first() else {
        return;
    };
    let mut rig = fixtures::rig(Variant {
        workers: 1 + usize::from(first & 1) * 2,
        is_v6: first & 2 != 0,
        encap: Encap::ALL[usize::from(first >> 2) % Encap::ALL.len()],
    });
    let mut revision = 0;
    let mut clients_heard = HashSet::new();
    for step in steps.as_chunks().0 {
        let [kind, choice, ..]: Step = *step;
        match kind % 16 {
            0 => rig.wait_millis(1 << (choice % 30)),
            1 if choice < 64 => {
                revision = (revision + 1).min(REVISIONS.len() - 1);
                rig.switch_to(REVISIONS[revision].clone());
            }
            _ => {
                let host = if choice & 0xe0 == 0xe0 { BATCH } else { WEB };
                let client = rig.at(host, 4000 + u16::from(choice >> 1 & 3));
                let (mut ends, mut side) = ([client, rig.at(DB, 443)], EAST);
                if choice & 1 == 0 {
                    clients_heard.insert(host);
                } else {
                    (ends, side) = ([ends[1], ends[0]], WEST);
                }
                let may_pass = host == WEB && revision != DENYING && clients_heard.contains(&WEB);
                if let Some(id) = send(&mut rig, side, packet(ends, step), step) {
                    let passed = rig.verdict(id).is_some_and(|v| v.forwards());
                    assert!(may_pass || !passed, "{step:?} was forwarded");
                }
            }
        }
        assert!(rig.flows() <= rig.count(|counters| &counters.flow_capacity));
    }
    rig.check_counters();
    rig.wait(400 * 24 * 3600);
    assert_eq!(rig.flows(), 0, "every flow expires");
}

fn packet([from, to]: [SocketAddr; 2], step: &Step) -> Ip {
    let [kind, _, a, b, c, d, ..] = *step;
    match kind % 16 {
        1 | 2 => Ip::udp(from, to, 40),
        3 if a & 1 == 0 => Ip::ping(from.ip(), to.ip(), b.into(), 40),
        3 => Ip::ping(to.ip(), from.ip(), b.into(), 40).pong(),
        4 => Ip::udp(to, from, 40).error(from.ip(), IcmpError::TooBig),
        5 | 6 => {
            let chunks = [chunk(a, c), chunk(d, c)];
            Ip::sctp(from, to, (b % 4).into(), &chunks[..1 + usize::from(d >> 7)])
        }
        _ => {
            let usual = [SYN, SYN | ACK, ACK, ACK, ACK, FIN | ACK, RST, RST | ACK];
            // Mostly small numbers, but every order of magnitude up to half the sequence space.
            let number = |byte: u8| u32::from(byte & 7) << (byte >> 3);
            Segment {
                from,
                to,
                flags: usual.get(usize::from(a % 9)).copied().unwrap_or(d),
                seq: number(b),
                ack: number(c),
                window: 1 << (d % 16) >> 1,
                scale: (a >= 128).then_some(d >> 4),
                len: [0, 0, 1, 40][usize::from(kind >> 6)],
            }
            .into()
        }
    }
}

fn chunk(kind: u8, tag: u8) -> Chunk {
    match kind % 9 {
        0 => Chunk::Init((tag % 4).into()),
        1 => Chunk::InitAck((tag % 4).into()),
        2 => Chunk::CookieEcho,
        3 => Chunk::CookieAck,
        4 => Chunk::Heartbeat,
        5 => Chunk::Abort,
        6 => Chunk::ReflectedAbort,
        7 => Chunk::ShutdownComplete,
        _ => Chunk::Data(1),
    }
}

/// Sends `packet`, or a fragment of it or of its tunnel. Returns an id only for a whole packet,
/// because a fragment's verdict may depend on another step's bytes.
fn send(rig: &mut Rig, from: Side, packet: Ip, step: &Step) -> Option<FrameId> {
    let [.., inner, outer] = *step;
    let (encap, nodes) = (rig.variant.encap, rig.nodes(from));
    let (packet, is_whole) = fragment(packet, inner, 16);
    let (frame, is_tunnel_whole) = match Encap::TUNNELS.contains(&encap) {
        true => {
            let (tunnel, is_whole) = fragment(encap.tunnel(&packet, nodes), outer, 48);
            (tunnel.frame(), is_whole)
        }
        false => (rig.wrap(from, &packet), true),
    };
    Some(rig.inject_frame(from, frame)).filter(|_| is_whole && is_tunnel_whole)
}

/// Half of all choices leave the packet whole. The others give pieces that may overlap.
fn fragment(packet: Ip, choice: u8, unit: usize) -> (Ip, bool) {
    let len = packet.payload.len();
    let start = unit * usize::from(choice & 3);
    let end = len.min(start + unit * (1 + usize::from(choice >> 2 & 3)));
    if choice < 128 || start >= len {
        return (packet, true);
    }
    let identification = (choice >> 4 & 3).into();
    (packet.fragment(identification, start..end), false)
}
