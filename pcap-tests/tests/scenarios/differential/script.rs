//! Conversations in lockstep: each packet is the answer to the one before.

use std::sync::atomic::{AtomicU16, Ordering};

use fastrand::Rng;
use pcap_tests::frames::Who;

use super::network::Conversation;
use crate::prelude::*;

/// The client sends the packets at even positions.
pub struct Script {
    packets: Vec<Ip>,
    /// The furthest position that each host has sent.
    reached: [Option<usize>; 2],
}

impl Script {
    fn new(packets: impl IntoIterator<Item = Ip>) -> Self {
        Self {
            packets: packets.into_iter().collect(),
            reached: [Some(0), None],
        }
    }
}

impl Conversation for Script {
    type Message = usize;

    fn poll(&mut self, who: Who, random: &mut Rng) -> Option<usize> {
        self.reached[who as usize].filter(|_| random.u8(..3) == 0)
    }

    fn receive(&mut self, who: Who, position: usize, _: &mut Rng) -> Option<usize> {
        let answer = Some(position + 1).filter(|next| *next < self.packets.len());
        let reached = &mut self.reached[who as usize];
        *reached = answer.max(*reached);
        answer.filter(|_| answer == *reached)
    }

    fn packets(&mut self, position: &usize) -> Vec<Ip> {
        // One count for all conversations, since Linux still holds fragments of the last few.
        static IDENTIFICATION: AtomicU16 = AtomicU16::new(0);
        let packet = &self.packets[*position];
        match packet.payload.len() > 1400 {
            true => packet.fragments(IDENTIFICATION.fetch_add(1, Ordering::Relaxed), 1232),
            false => vec![packet.clone()],
        }
    }
}

fn size(random: &mut Rng) -> usize {
    let most = if random.u8(..8) == 0 { 4000 } else { 1200 };
    random.usize(1..most)
}

pub fn udp(ends: Connection, random: &mut Rng) -> Script {
    let [client, server] = ends.ends;
    let exchange = |_| {
        let request = Ip::udp(client, server, size(random));
        let reply = match random.u8(..6) {
            0 => request.error(server.ip(), IcmpError::PortUnreachable),
            1 => request.error(server.ip(), IcmpError::TooBig),
            _ => Ip::udp(server, client, size(random)),
        };
        [request, reply]
    };
    Script::new((0..20).flat_map(exchange))
}

pub fn echo(ends: Connection, random: &mut Rng) -> Script {
    let [client, server] = ends.ends;
    let exchange = |_| {
        let request = Ip::ping(client.ip(), server.ip(), client.port(), size(random));
        let reply = match random.u8(..6) {
            0 => request.error(server.ip(), IcmpError::TimeExceeded),
            _ => request.pong(),
        };
        [request, reply]
    };
    Script::new((0..20).flat_map(exchange))
}

pub fn sctp(ends: Connection, random: &mut Rng) -> Script {
    use Chunk::*;
    let [client, server] = ends.ends;
    let tags = [(); 2].map(|()| random.u32(1..));
    let mut turns = vec![
        vec![Init(tags[1])],
        vec![InitAck(tags[0])],
        vec![CookieEcho, Data(10)],
        vec![CookieAck, Sack],
    ];
    for _ in 0..random.usize(..10) {
        turns.extend(match random.u8(..3) {
            0 => [vec![Heartbeat], vec![HeartbeatAck]],
            _ => [(); 2].map(|()| vec![Sack, Data(size(random))]),
        });
    }
    turns.extend(match random.u8(..3) {
        0 => vec![vec![Abort]],
        1 => vec![vec![Data(1)], vec![Abort]],
        _ => vec![vec![Shutdown], vec![ShutdownAck], vec![ShutdownComplete]],
    });
    let packet = |(position, chunks): (usize, &Vec<Chunk>)| match position {
        0 => Ip::sctp(client, server, 0, chunks),
        _ if position % 2 == 0 => Ip::sctp(client, server, tags[0], chunks),
        _ => Ip::sctp(server, client, tags[1], chunks),
    };
    Script::new(turns.iter().enumerate().map(packet))
}
