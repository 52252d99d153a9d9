//! IPv4 and IPv6, up to the transport header.

use etherparse::{IpNumber, Ipv4HeaderSlice, Ipv6FragmentHeaderSlice, Ipv6HeaderSlice};
use picket_model::Protocol;

use super::cursor::Cursor;
use crate::DropReason;
use crate::wire::{Extent, IpTuple, widen};

const MAX_EXTENSION_HEADERS: usize = 8;

/// How to read an IP header.
#[derive(Clone, Copy, PartialEq)]
pub enum ReadMode {
    /// As received: a fragment is reported as a fragment.
    AsIs,
    /// As received, but from a capture: a long packet may have a length of 0.
    Captured,
    /// As the first fragment of a complete datagram with this many bytes of payload.
    Whole(u32),
    /// As quoted in an ICMP error: truncated, and usable only if it includes the transport header.
    Quoted,
}

pub struct Header {
    pub tuple: IpTuple,
    pub hop_limit: u8,
    /// The fragment's extent and its datagram's identification.
    pub fragment: Option<(Extent, u32)>,
}

#[inline(always)]
pub fn v4(rest: &mut Cursor<'_>, read_mode: ReadMode) -> Result<Header, DropReason> {
    let header_len = usize::from(rest.peek::<20>()?[0] & 0xf) * 4;
    let Ok(header) = Ipv4HeaderSlice::from_slice(rest.bytes) else {
        let is_cut = header_len > rest.bytes.len();
        return Err(if is_cut {
            rest.read_error(header_len)
        } else {
            DropReason::Malformed
        });
    };
    limit(rest, header.total_len(), read_mode)?;
    rest.skip(header_len)?;
    if header_len > 20 {
        check_options(header.options())?;
    }
    let mut fragment = None;
    if header.is_fragmenting_payload() {
        let start = header.fragments_offset().byte_offset();
        let piece = piece(rest, read_mode, start, header.more_fragments())?;
        fragment = piece.map(|piece| (piece, header.identification().into()));
    }
    Ok(Header {
        tuple: IpTuple {
            source: widen(header.source()),
            destination: widen(header.destination()),
            is_v6: false,
            protocol: Protocol(header.protocol().0),
        },
        hop_limit: header.ttl(),
        fragment,
    })
}

/// Ends the packet at the length that its IP header gives.
#[inline(always)]
fn limit(rest: &mut Cursor<'_>, len: u16, read_mode: ReadMode) -> Result<(), DropReason> {
    /// No host needs to split a packet that is this short (RFC 791).
    const NEVER_SEGMENTED: usize = 576;
    match read_mode {
        ReadMode::Quoted => Ok(()),
        ReadMode::Captured if len == 0 && rest.len > NEVER_SEGMENTED => Ok(()),
        _ => rest.limit(len.into()),
    }
}

#[cold]
fn check_options(mut options: &[u8]) -> Result<(), DropReason> {
    const END: u8 = 0;
    const NO_OPERATION: u8 = 1;
    const LOOSE_ROUTE: u8 = 131;
    const STRICT_ROUTE: u8 = 137;
    loop {
        options = match *options {
            [] | [END, ..] => return Ok(()),
            [NO_OPERATION, ..] => &options[1..],
            [LOOSE_ROUTE | STRICT_ROUTE, ..] => return Err(DropReason::SourceRouted),
            [_, len @ 2..=u8::MAX, ..] => options.get(len.into()..).ok_or(DropReason::Malformed)?,
            _ => return Err(DropReason::Malformed),
        };
    }
}

#[inline(always)]
pub fn v6(rest: &mut Cursor<'_>, read_mode: ReadMode) -> Result<Header, DropReason> {
    let header =
        Ipv6HeaderSlice::from_slice(rest.take::<40>()?).map_err(|_| DropReason::Malformed)?;
    limit(rest, header.payload_length(), read_mode)?;
    let (mut next, mut fragment) = (header.next_header(), None);
    if !matches!(next, IpNumber::TCP | IpNumber::UDP) {
        (*rest, next, fragment) = extension_headers(*rest, next, read_mode)?;
    }
    Ok(Header {
        tuple: IpTuple {
            source: header.source(),
            destination: header.destination(),
            is_v6: true,
            protocol: Protocol(next.0),
        },
        hop_limit: header.hop_limit(),
        fragment,
    })
}

type AfterExtensions<'a> = (Cursor<'a>, IpNumber, Option<(Extent, u32)>);

/// Walks to the transport header, or to the start of a fragment's data.
fn extension_headers(
    mut rest: Cursor<'_>,
    mut next: IpNumber,
    read_mode: ReadMode,
) -> Result<AfterExtensions<'_>, DropReason> {
    let mut is_fragmented = false;
    for position in 0..=MAX_EXTENSION_HEADERS {
        let len = match next {
            IpNumber::IPV6_HEADER_HOP_BY_HOP if position > 0 => return Err(DropReason::Malformed),
            IpNumber::IPV6_ROUTE_HEADER if rest.peek::<4>()?[3] != 0 => {
                return Err(DropReason::SourceRouted);
            }
            IpNumber::IPV6_HEADER_HOP_BY_HOP
            | IpNumber::IPV6_ROUTE_HEADER
            | IpNumber::IPV6_DESTINATION_OPTIONS => (usize::from(rest.peek::<2>()?[1]) + 1) * 8,
            IpNumber::AUTHENTICATION_HEADER => (usize::from(rest.peek::<2>()?[1]) + 2) * 4,
            IpNumber::IPV6_FRAGMENTATION_HEADER if is_fragmented => {
                return Err(DropReason::Malformed);
            }
            IpNumber::IPV6_FRAGMENTATION_HEADER => {
                let header = Ipv6FragmentHeaderSlice::from_slice(rest.take::<8>()?);
                let header = header.map_err(|_| DropReason::Malformed)?;
                (next, is_fragmented) = (header.next_header(), true);
                // A fragment that is both first and last is an ordinary packet (RFC 6946).
                if header.is_fragmenting_payload() {
                    let start = header.fragment_offset().byte_offset();
                    if let Some(piece) =
                        piece(&mut rest, read_mode, start, header.more_fragments())?
                    {
                        return Ok((rest, next, Some((piece, header.identification()))));
                    }
                }
                continue;
            }
            _ => return Ok((rest, next, None)),
        };
        next = IpNumber(rest.peek::<1>()?[0]);
        rest.skip(len)?;
    }
    Err(DropReason::TooDeep)
}

/// The extent of the fragment whose data is `rest`, or `None` if its data should be parsed.
#[inline]
fn piece(
    rest: &mut Cursor<'_>,
    read_mode: ReadMode,
    start: u16,
    more: bool,
) -> Result<Option<Extent>, DropReason> {
    match read_mode {
        ReadMode::AsIs | ReadMode::Captured => {
            let end = usize::from(start) + rest.len;
            let is_valid =
                rest.len > 0 && end <= u16::MAX.into() && (!more || rest.len.is_multiple_of(8));
            let piece = Extent {
                start: start.into(),
                end: end as u32,
                is_last: !more,
            };
            is_valid.then_some(Some(piece)).ok_or(DropReason::Malformed)
        }
        ReadMode::Whole(len) => {
            rest.extend_to(len as usize);
            Ok(None)
        }
        ReadMode::Quoted if start == 0 => Ok(None),
        ReadMode::Quoted => Err(DropReason::NoFlow),
    }
}
