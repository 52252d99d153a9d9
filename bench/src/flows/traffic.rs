//! Two clusters, TCP connections between their pods, and the frames of those connections.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddrV4};

use anyhow::Result;
use etherparse::{PacketBuilder, TcpHeader};
use fastrand::Rng;
use picket_model::{Document, Endpoint, Kind, Policy};
use picket_policy::Side;

use crate::dpdk;
use crate::scale::clusters::{CLUSTERS, Clusters, Grant, REPLICAS};

const NODES: u32 = 100;
/// This payload makes an IPv4 frame 64 bytes long.
const PAYLOAD: [u8; 10] = [0; 10];

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Ipv4,
    Ipv6,
    /// IPv4 in VXLAN, between the pods' nodes.
    Vxlan,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Segment {
    Syn,
    SynAck,
    /// From the client (0) or the server (1).
    Data(usize),
}

pub struct Border {
    pub document: Document,
    grants: Vec<Grant>,
}

/// A connection's client and server.
pub type SocketPair = [(SocketAddrV4, Side); 2];

impl Border {
    pub fn new(pods: usize) -> Self {
        let Clusters {
            mut document,
            mut grants,
        } = Clusters::new(pods);
        for pod in &mut document.endpoints {
            pod.addresses.push(ipv6(ipv4(pod.addresses[0])).into());
        }
        for (side, cluster) in CLUSTERS.into_iter().enumerate() {
            document.endpoints.extend((0..NODES).map(|number| Endpoint {
                kind: Kind::Node,
                cluster: cluster.into(),
                name: format!("node-{number}").into(),
                addresses: vec![node(Side(side as u8), number).into()],
                ..Endpoint::default()
            }));
        }
        let mut seen = HashSet::new();
        grants.retain(|grant| {
            seen.insert((grant.client.address(0), grant.server.address(0), grant.port))
        });
        Self { document, grants }
    }

    pub fn policy(&self) -> Result<Policy> {
        Ok(Policy::from_document(self.document.clone())?)
    }

    /// Connection `number`, which policy allows. Each number gives a different one.
    pub fn ends(&self, number: usize) -> SocketPair {
        let (round, at) = (number / self.grants.len(), number % self.grants.len());
        let (grant, mut rng) = (&self.grants[at], Rng::with_seed(number as u64));
        let client_port = 1024 + ((round * 7919 + at * 31) % 64_007) as u16;
        [
            (grant.client, client_port),
            (grant.server, grant.port.number),
        ]
        .map(|(workload, port)| {
            let address = ipv4(workload.address(rng.usize(..REPLICAS)));
            (
                SocketAddrV4::new(address, port),
                Side(workload.cluster() as u8),
            )
        })
    }

    pub fn key(&self, number: usize) -> dpdk::Key {
        let [(client, _), (server, _)] = self.ends(number);
        dpdk::key(6, client, server)
    }
}

fn ipv4(address: IpAddr) -> Ipv4Addr {
    match address {
        IpAddr::V4(v4) => v4,
        IpAddr::V6(_) => unreachable!("the clusters's first addresses are IPv4"),
    }
}

fn ipv6(v4: Ipv4Addr) -> Ipv6Addr {
    Ipv6Addr::from(
        0xfd00_u128 << 112 | u128::from(v4.to_bits() >> 8) << 64 | u128::from(v4.to_bits()),
    )
}

fn node(side: Side, number: u32) -> Ipv4Addr {
    Ipv4Addr::new(192, 168, side.0, (number % NODES) as u8 + 1)
}

/// Frames end to end in one block of memory, each starting on a cache line as it does in a NIC's buffer.
pub struct Trace {
    bytes: Vec<u8>,
    /// Offset, length and the side that sends it.
    frames: Vec<(u32, u16, Side)>,
}

impl Trace {
    pub fn new(frames: usize) -> Self {
        Self {
            // Reserved at once, since moving the block would lose the alignment.
            bytes: Vec::with_capacity((frames + 1) * 128),
            frames: Vec::with_capacity(frames),
        }
    }

    pub fn len(&self) -> usize {
        self.frames.len()
    }

    /// The frames with their sides, in bursts of `size`.
    pub fn bursts(&self, size: usize) -> impl Iterator<Item = impl Iterator<Item = (&[u8], Side)>> {
        let frame =
            |&(at, len, side): &(u32, u16, Side)| (&self.bytes[at as usize..][..len.into()], side);
        self.frames
            .chunks(size)
            .map(move |burst| burst.iter().map(frame))
    }

    pub fn push(&mut self, frame: &[u8], side: Side) {
        let at = self.bytes.len() + self.bytes.as_ptr_range().end.align_offset(64);
        self.bytes.resize(at, 0);
        self.bytes.extend_from_slice(frame);
        self.frames.push((at as u32, frame.len() as u16, side));
    }
}

/// The hosts: they keep each connection's sequence numbers, so every segment is new data in order.
pub struct Hosts<'a> {
    pub border: &'a Border,
    shape: Shape,
    next: Vec<[u32; 2]>,
}

impl<'a> Hosts<'a> {
    pub fn new(border: &'a Border, shape: Shape, connections: usize) -> Self {
        let mut rng = Rng::with_seed(2);
        let next = (0..connections)
            .map(|_| [rng.u32(..), rng.u32(..)])
            .collect();
        Self {
            border,
            shape,
            next,
        }
    }

    pub fn send(&mut self, number: usize, segment: Segment, trace: &mut Trace) {
        let (sender, payload) = match segment {
            Segment::Syn => (0, &[][..]),
            Segment::SynAck => (1, &[][..]),
            Segment::Data(sender) => (sender, &PAYLOAD[..]),
        };
        let (ends, next) = (self.border.ends(number), &mut self.next[number]);
        let [(source, side), (destination, far_side)] = [ends[sender], ends[1 - sender]];
        let mut tcp = TcpHeader::new(source.port(), destination.port(), next[sender], 64_000);
        (tcp.syn, tcp.ack) = (payload.is_empty(), segment != Segment::Syn);
        tcp.acknowledgment_number = next[1 - sender];
        next[sender] = next[sender].wrapping_add(payload.len().max(1) as u32);

        const FITS: &str = "a frame fits its buffer";
        let ethernet = || PacketBuilder::ethernet2([2; 6], [4; 6]);
        let ip = match self.shape {
            Shape::Ipv6 => ethernet().ipv6(
                ipv6(*source.ip()).octets(),
                ipv6(*destination.ip()).octets(),
                64,
            ),
            _ => ethernet().ipv4(source.ip().octets(), destination.ip().octets(), 64),
        };
        // It starts with a VXLAN header, which only that shape sends.
        let mut inner = [0; 128];
        inner[0] = 0x08;
        let len = 8 + ip
            .tcp_header(tcp)
            .write_to_slice(&mut inner[8..], payload)
            .expect(FITS);
        if self.shape != Shape::Vxlan {
            return trace.push(&inner[8..len], side);
        }
        let [near, far] = [(source, side), (destination, far_side)]
            .map(|(pod, side)| node(side, pod.ip().to_bits()));
        let udp = ethernet()
            .ipv4(near.octets(), far.octets(), 64)
            .udp(source.port() ^ 0x5555, 4789);
        let mut outer = [0; 192];
        let len = udp.write_to_slice(&mut outer, &inner[..len]).expect(FITS);
        trace.push(&outer[..len], side);
    }
}
