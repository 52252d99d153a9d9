//! TCP, UDP and SCTP headers.

use super::cursor::{Cursor, be16, be32};
use crate::DropReason;
use crate::wire::{Body, Chunks, Flags, Scale, Segment, Seq};

#[inline(always)]
pub fn ports<const N: usize>(header: &[u8; N]) -> [u16; 2] {
    let both = be32(header, 0);
    [(both >> 16) as u16, both as u16]
}

/// Parsed by hand, because a snap length may cut the options off and that must not change a
/// verdict.
#[inline(always)]
pub fn tcp(mut rest: Cursor<'_>, body: &mut Body) -> Result<[u16; 2], DropReason> {
    let (bytes, start) = (rest.bytes, rest.peek::<14>()?);
    rest.skip(tcp_header_len(start[12])?)?;
    // The classic snap length of 68 ends just before the window in IPv6. Assume the largest window.
    let unread = std::array::from_fn(|at| start.get(at).copied().unwrap_or(u8::MAX));
    let header = bytes.first_chunk().unwrap_or(&unread);
    *body = Body::Tcp(segment(header, rest.len));
    finish_segment(body, bytes);
    Ok(ports(header))
}

#[inline(always)]
pub fn tcp_header_len(data_offset: u8) -> Result<usize, DropReason> {
    let len = usize::from(data_offset >> 4) * 4;
    (len >= 20).then_some(len).ok_or(DropReason::Malformed)
}

/// Parses a segment, except for what [`finish_segment`] adds.
#[inline(always)]
pub fn segment(header: &[u8; 16], data_len: usize) -> Segment {
    let seq = Seq(be32(header, 4));
    Segment {
        seq,
        end: seq + data_len as u32,
        ack: Seq(be32(header, 8)),
        window: be16(header, 14),
        flags: Flags::new(header[13]),
        scale: Scale::ABSENT,
    }
}

/// Adds the sequence space of a SYN or FIN, and a SYN's window scale. `bytes` starts with the TCP
/// header.
#[inline(always)]
pub fn finish_segment(body: &mut Body, bytes: &[u8]) {
    #[inline(never)]
    fn finish(segment: &mut Segment, bytes: &[u8]) {
        segment.end = segment.end + segment.flags.sequence_space();
        if segment.flags.has(Flags::SYN)
            && let Some(Ok(len)) = bytes.get(12).copied().map(tcp_header_len)
        {
            segment.scale = window_scale(bytes.get(20..len).ok_or(len));
        }
    }
    if let Body::Tcp(segment) = body
        && (segment.flags.has(Flags::SYN) || segment.flags.has(Flags::FIN))
    {
        finish(segment, bytes);
    }
}

/// `options` is `Err(header length)` if the options were not all captured.
fn window_scale(options: Result<&[u8], usize>) -> Scale {
    const END: u8 = 0;
    const NO_OPERATION: u8 = 1;
    const WINDOW_SCALE: u8 = 3;
    let mut options = match options {
        Ok(options) => options,
        Err(20) => return Scale::ABSENT,
        Err(_) => return Scale::UNKNOWN,
    };
    loop {
        options = match *options {
            [WINDOW_SCALE, 3, shift, ..] => return Scale::new(shift),
            [NO_OPERATION, ..] => &options[1..],
            [kind, len @ 2..=u8::MAX, ..] if kind != END => {
                options.get(len.into()..).unwrap_or_default()
            }
            _ => return Scale::ABSENT,
        };
    }
}

/// Leaves `rest` at the payload.
#[inline(always)]
pub fn udp(rest: &mut Cursor<'_>) -> Result<[u16; 2], DropReason> {
    let header = rest.take::<8>()?;
    let payload_len = usize::from(be16(header, 4)).checked_sub(8);
    rest.limit(payload_len.ok_or(DropReason::Malformed)?)?;
    Ok(ports(header))
}

/// Whether a UDP payload is WireGuard, on any port, or ESP behind NAT (RFC 3948).
#[inline(always)]
pub fn is_opaque(ports: [u16; 2], payload: Cursor<'_>) -> bool {
    const NAT_TRAVERSAL: u16 = 4500;
    match payload.bytes.first_chunk() {
        Some([1, 0, 0, 0]) => payload.len == 148,
        Some([2, 0, 0, 0]) => payload.len == 92,
        Some([3, 0, 0, 0]) => payload.len == 64,
        Some([4, 0, 0, 0]) => payload.len >= 32,
        Some([0, 0, 0, 0]) | None => false,
        Some(_) => ports.contains(&NAT_TRAVERSAL),
    }
}

/// Control chunks come first in a packet, but an ABORT may follow a few others.
const MAX_CHUNKS: usize = 16;

pub fn sctp(mut rest: Cursor<'_>) -> Result<([u16; 2], Chunks), DropReason> {
    let header = rest.take::<12>()?;
    let mut chunks = Chunks::new(be32(header, 4));
    rest.peek::<4>()?;
    for position in 0..MAX_CHUNKS {
        let Ok(chunk) = rest.peek::<4>() else { break };
        let (kind, len) = (chunk[0], usize::from(be16(chunk, 2)));
        if !(4..=rest.len).contains(&len) {
            return Err(DropReason::Malformed);
        }
        chunks.add(kind, chunk[1]);
        if matches!(kind, Chunks::INIT | Chunks::INIT_ACK) {
            chunks.offered_tag = be32(rest.peek::<8>()?, 4);
            // These chunks are never bundled, and never offer tag zero (RFC 9260, 3.3.2 and 6.10).
            if position > 0 || len.next_multiple_of(4) < rest.len || chunks.offered_tag == 0 {
                return Err(DropReason::Malformed);
            }
        }
        if rest.skip(len.next_multiple_of(4)).is_err() {
            break;
        }
    }
    Ok((ports(header), chunks))
}
