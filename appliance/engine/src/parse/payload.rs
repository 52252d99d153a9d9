//! Finds a TCP segment's payload, which only inspected flows need.

use super::context::Parser;
use super::cursor::Cursor;
use super::ip::{self, ReadMode};
use super::transport::tcp_header_len;
use crate::wire::Body;
use crate::{Arrival, Frame, Packet};

const URG: u8 = 0x20;
/// The longest frame, and the longest datagram.
const MAX_LEN: usize = 64 << 10;

#[derive(Clone, Copy, Default)]
pub struct Payload<'a> {
    /// It is shorter than the segment says if the rest cannot be read.
    pub bytes: &'a [u8],
    pub is_urgent: bool,
}

/// Room to join the buffers of a long frame, and the fragments of a datagram.
pub struct PayloadReader {
    frame: Box<[u8]>,
    datagram: Vec<u8>,
}

impl PayloadReader {
    pub fn new() -> Self {
        Self {
            frame: vec![0; MAX_LEN].into(),
            datagram: Vec::with_capacity(MAX_LEN),
        }
    }

    /// The payload of `packet`, which was parsed from `first` and has `later` fragments, in order.
    #[inline]
    pub fn read<'a, F: Frame>(
        &'a mut self,
        (first, later): (&'a Arrival<F>, &[Arrival<F>]),
        packet: &Packet,
        parser: Parser<'_>,
    ) -> Option<Payload<'a>> {
        let Body::Tcp(segment) = packet.body else {
            return None;
        };
        let (tcp, _) = after_ip(first.frame.bytes(), packet, ReadMode::Quoted)?;
        let &[offset, flags] = first.frame.bytes().get(tcp + 12..)?.first_chunk()?;
        let (header_len, len) = (tcp_header_len(offset).ok()?, segment.payload_len() as usize);
        let from_tcp = match later {
            [] => first.frame.contiguous(&mut self.frame).get(tcp..),
            _ => (self.join((first, later), tcp, parser)).filter(|it| it.len() == header_len + len),
        };
        let bytes = from_tcp
            .and_then(|it| it.get(header_len..))
            .unwrap_or_default();
        Some(Payload {
            bytes: &bytes[..len.min(bytes.len())],
            is_urgent: flags & URG != 0,
        })
    }

    /// The datagram from offset `from` of its first frame on. It may be the segment's own or a
    /// tunnel's, but not both.
    #[cold]
    fn join<F: Frame>(
        &mut self,
        (first, later): (&Arrival<F>, &[Arrival<F>]),
        from: usize,
        parser: Parser<'_>,
    ) -> Option<&[u8]> {
        self.datagram.clear();
        let (mut key, mut next) = (None, 0);
        for arrival in [first].into_iter().chain(later) {
            let mut piece = Packet::default();
            parser.walk(arrival, None, &mut piece);
            let Body::Fragment(extent) = piece.body else {
                return None;
            };
            if *key.get_or_insert(piece.key) != piece.key || extent.start != next {
                return None;
            }
            let frame = arrival.frame.contiguous(&mut self.frame);
            let (start, len) = after_ip(frame, &piece, ReadMode::AsIs)?;
            let data = frame.get(if next == 0 { from } else { start }..start + len)?;
            self.datagram.extend_from_slice(data);
            next = extent.end;
        }
        Some(&self.datagram)
    }
}

/// The offset and length of what follows the IP headers of `packet`.
#[inline]
fn after_ip(frame: &[u8], packet: &Packet, mode: ReadMode) -> Option<(usize, usize)> {
    let from_ip = frame.get(packet.offsets.ip.into()..)?;
    let mut rest = Cursor::new(from_ip, from_ip.len());
    match packet.key.is_v6() {
        true => ip::v6(&mut rest, mode).ok()?,
        false => ip::v4(&mut rest, mode).ok()?,
    };
    Some((rest.offset_in(frame).into(), rest.len))
}
