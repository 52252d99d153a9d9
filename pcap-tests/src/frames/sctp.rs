//! SCTP packets (RFC 9260), which `pnet` lacks.

use std::net::SocketAddr;

use pnet::packet::ip::IpNextHeaderProtocols;

use super::Ip;

#[derive(Clone, Copy, Debug)]
pub enum Chunk {
    /// A DATA chunk with this many bytes.
    Data(usize),
    /// With the tag that the other end is to use.
    Init(u32),
    InitAck(u32),
    Sack,
    Heartbeat,
    HeartbeatAck,
    Abort,
    /// An ABORT with the T bit: the packet carries the tag that its receiver sends.
    ReflectedAbort,
    Shutdown,
    ShutdownAck,
    CookieEcho,
    CookieAck,
    ShutdownComplete,
}

impl Chunk {
    fn bytes(self) -> Vec<u8> {
        let offer = |tag: u32| [tag, 65_535, 0x0001_0001, 1].map(u32::to_be_bytes).concat();
        let (kind, flags, value) = match self {
            Self::Data(len) => (0, 3, vec![0; 12 + len]),
            Self::Init(tag) => (1, 0, offer(tag)),
            Self::InitAck(tag) => (2, 0, offer(tag)),
            Self::Sack => (3, 0, vec![0; 12]),
            Self::Heartbeat => (4, 0, vec![0, 1, 0, 4]),
            Self::HeartbeatAck => (5, 0, vec![0, 1, 0, 4]),
            Self::Abort => (6, 0, vec![]),
            Self::ReflectedAbort => (6, 1, vec![]),
            Self::Shutdown => (7, 0, vec![0; 4]),
            Self::ShutdownAck => (8, 0, vec![]),
            Self::CookieEcho => (10, 0, vec![0; 8]),
            Self::CookieAck => (11, 0, vec![]),
            Self::ShutdownComplete => (14, 0, vec![]),
        };
        let len = (4 + value.len() as u16).to_be_bytes();
        let mut bytes = [&[kind, flags], &len, &value[..]].concat();
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        bytes
    }
}

impl Ip {
    pub fn sctp(from: SocketAddr, to: SocketAddr, tag: u32, chunks: &[Chunk]) -> Self {
        let mut bytes = [from.port(), to.port()].map(u16::to_be_bytes).concat();
        bytes.extend([tag, 0].map(u32::to_be_bytes).concat());
        bytes.extend(chunks.iter().flat_map(|chunk| chunk.bytes()));
        let checksum = crc32c::crc32c(&bytes);
        bytes[8..12].copy_from_slice(&checksum.to_le_bytes());
        Self::new(from.ip(), to.ip(), IpNextHeaderProtocols::Sctp.0, bytes)
    }
}
