//! TCP segments, and a connection that numbers them.

use std::net::SocketAddr;

use pnet::packet::ip::IpNextHeaderProtocols;
use pnet::packet::tcp::MutableTcpPacket;
pub use pnet::packet::tcp::TcpFlags::{ACK, CWR, ECE, FIN, PSH, RST, SYN, URG};

use super::ethernet::FITS;
use super::ip::Ip;

#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub flags: u8,
    pub seq: u32,
    pub ack: u32,
    pub window: u16,
    /// The window scale option.
    pub scale: Option<u8>,
    /// The length of the data, which is all zeroes.
    pub len: usize,
}

impl Segment {
    pub fn flags(self, flags: u8) -> Self {
        Self { flags, ..self }
    }

    pub fn window(self, window: u16) -> Self {
        Self { window, ..self }
    }

    pub fn len(self, len: usize) -> Self {
        Self { len, ..self }
    }

    /// The packet, with `data` in place of the zeroes.
    pub fn carrying(self, data: &[u8]) -> Ip {
        let mut packet = Ip::from(self.len(0));
        packet.payload.extend_from_slice(data);
        packet.checksummed(8)
    }

    pub fn seq_moved(self, by: i32) -> Self {
        let seq = self.seq.wrapping_add_signed(by);
        Self { seq, ..self }
    }

    pub fn ack_moved(self, by: i32) -> Self {
        let ack = self.ack.wrapping_add_signed(by);
        Self { ack, ..self }
    }

    /// The sequence number after it.
    pub fn end(&self) -> u32 {
        (self.seq).wrapping_add(self.len as u32 + (self.flags & (SYN | FIN)).count_ones())
    }

    /// The reset that a host with no such connection answers (RFC 9293, 3.10.7.1).
    pub fn reset_reply(&self) -> Self {
        let (flags, seq, ack) = match self.flags & ACK {
            0 => (RST | ACK, 0, self.end()),
            _ => (RST, self.ack, 0),
        };
        Self {
            from: self.to,
            to: self.from,
            flags,
            seq,
            ack,
            window: 0,
            scale: None,
            len: 0,
        }
    }
}

impl From<Segment> for Ip {
    fn from(segment: Segment) -> Self {
        // A maximum segment size and a no-op come first, as they do from real hosts.
        let options = (segment.scale).map_or(vec![], |shift| vec![2, 4, 5, 180, 1, 3, 3, shift]);
        let mut bytes = [&[0; 20], &options[..], &vec![0; segment.len]].concat();
        let mut header = MutableTcpPacket::new(&mut bytes).expect(FITS);
        header.set_source(segment.from.port());
        header.set_destination(segment.to.port());
        header.set_sequence(segment.seq);
        header.set_acknowledgement(segment.ack);
        header.set_data_offset(5 + options.len() as u8 / 4);
        header.set_flags(segment.flags);
        header.set_window(segment.window);
        let (from, to) = (segment.from.ip(), segment.to.ip());
        Self::new(from, to, IpNextHeaderProtocols::Tcp.0, bytes).checksummed(8)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Who {
    Client,
    Server,
}

/// Two ends, each of which acknowledges everything that the other has sent. Arrays are indexed by
/// [`Who`].
#[derive(Clone, Copy, Debug)]
pub struct Connection {
    pub ends: [SocketAddr; 2],
    /// The next sequence numbers.
    pub next: [u32; 2],
    pub windows: [u16; 2],
    pub scales: [Option<u8>; 2],
}

impl Connection {
    pub fn new(client: SocketAddr, server: SocketAddr) -> Self {
        Self {
            ends: [client, server],
            next: [1_000_000, 2_000_000_000],
            windows: [64_000; 2],
            scales: [None; 2],
        }
    }

    /// The same ports with other initial sequence numbers.
    pub fn numbered(self, next: [u32; 2]) -> Self {
        Self { next, ..self }
    }

    /// The segment that `who` would send now, without counting it as sent.
    pub fn peek(&self, who: Who, flags: u8) -> Segment {
        let (near, far) = (who as usize, who as usize ^ 1);
        Segment {
            from: self.ends[near],
            to: self.ends[far],
            flags,
            seq: self.next[near],
            ack: if flags & ACK == 0 { 0 } else { self.next[far] },
            window: self.windows[near],
            scale: self.scales[near].filter(|_| flags & SYN != 0),
            len: 0,
        }
    }

    pub fn send(&mut self, who: Who, flags: u8, len: usize) -> Segment {
        let segment = self.peek(who, flags).len(len);
        self.next[who as usize] = segment.end();
        segment
    }

    pub fn syn(&mut self) -> Segment {
        self.send(Who::Client, SYN, 0)
    }

    pub fn syn_ack(&mut self) -> Segment {
        self.send(Who::Server, SYN | ACK, 0)
    }

    pub fn ack(&self, who: Who) -> Segment {
        self.peek(who, ACK)
    }

    pub fn data(&mut self, who: Who, len: usize) -> Segment {
        self.send(who, PSH | ACK, len)
    }

    pub fn write(&mut self, who: Who, data: impl AsRef<[u8]>) -> Ip {
        self.data(who, data.as_ref().len()).carrying(data.as_ref())
    }

    pub fn fin(&mut self, who: Who) -> Segment {
        self.send(who, FIN | ACK, 0)
    }

    pub fn handshake(&mut self) -> [Segment; 3] {
        [self.syn(), self.syn_ack(), self.ack(Who::Client)]
    }

    /// A request, its response and the acknowledgement of that.
    pub fn exchange(&mut self) -> [Segment; 3] {
        let (request, response) = (self.data(Who::Client, 100), self.data(Who::Server, 300));
        [request, response, self.ack(Who::Client)]
    }

    pub fn close(&mut self) -> [Segment; 3] {
        let (first, second) = (self.fin(Who::Client), self.fin(Who::Server));
        [first, second, self.ack(Who::Client)]
    }
}
