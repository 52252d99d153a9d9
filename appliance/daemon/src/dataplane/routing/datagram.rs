//! The outermost IP header of an untagged frame: all that a router reads and changes.

use std::net::IpAddr;

use etherparse::checksum::Sum16BitWords;
use picket_engine::DropReason;

pub type Mac = [u8; 6];

pub const ETHERNET: usize = 14;
pub const IPV4: [u8; 2] = [0x08, 0x00];
pub const IPV6: [u8; 2] = [0x86, 0xdd];

const DONT_FRAGMENT: u16 = 0x4000;
const MORE_FRAGMENTS: u16 = 0x2000;
const OFFSET: u16 = 0x1fff;

#[derive(Clone, Copy)]
pub struct Datagram {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub hop_limit: u8,
    /// The total length, header included.
    pub len: u32,
    /// IPv4's flags and fragment offset.
    fragmenting: u16,
}

impl Datagram {
    #[inline(always)]
    pub fn of(frame: &[u8]) -> Result<Self, DropReason> {
        let (ethernet, ip) = frame
            .split_first_chunk::<ETHERNET>()
            .ok_or(DropReason::Malformed)?;
        match [ethernet[12], ethernet[13]] {
            IPV4 => {
                let header = ip
                    .first_chunk::<20>()
                    .filter(|header| matches!(header[0], 0x45..=0x4f));
                let header = header.ok_or(DropReason::Malformed)?;
                Ok(Self {
                    source: field::<4>(header, 12).into(),
                    destination: field::<4>(header, 16).into(),
                    hop_limit: header[8],
                    len: u16::from_be_bytes(field(header, 2)).into(),
                    fragmenting: u16::from_be_bytes(field(header, 6)),
                })
            }
            IPV6 => {
                let header = ip.first_chunk::<40>().filter(|header| header[0] >> 4 == 6);
                let header = header.ok_or(DropReason::Malformed)?;
                Ok(Self {
                    source: field::<16>(header, 8).into(),
                    destination: field::<16>(header, 24).into(),
                    hop_limit: header[7],
                    len: 40 + u32::from(u16::from_be_bytes(field(header, 4))),
                    fragmenting: DONT_FRAGMENT,
                })
            }
            [0x81 | 0x91, 0x00] | [0x88, 0xa8] => Err(DropReason::Tagged),
            _ => Err(DropReason::NotIp),
        }
    }

    pub fn may_be_fragmented(&self) -> bool {
        self.fragmenting & DONT_FRAGMENT == 0
    }

    #[inline]
    pub fn hash(&self) -> u32 {
        ecmp_hash(self.source, self.destination)
    }

    pub fn is_later_fragment(&self) -> bool {
        self.fragmenting & OFFSET != 0
    }

    /// Why no router may forward it, whatever the policy and the routes (RFC 1812, 5.3.7; RFC 3927,
    /// 7; RFC 4291, 2.5).
    #[inline(always)]
    pub fn unroutable(&self) -> Option<DropReason> {
        let about = |address: IpAddr| match address {
            IpAddr::V4(v4) if v4.is_link_local() => Some(DropReason::LinkOnly),
            IpAddr::V6(v6) if v6.is_unicast_link_local() => Some(DropReason::LinkOnly),
            IpAddr::V4(v4) if v4.is_broadcast() => Some(DropReason::Multicast),
            _ if address.is_multicast() => Some(DropReason::Multicast),
            _ if address.is_loopback() || address.is_unspecified() => Some(DropReason::Martian),
            _ => None,
        };
        about(self.destination).or_else(|| about(self.source))
    }
}

#[inline(always)]
fn field<const N: usize>(header: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|byte| header[at + byte])
}

pub fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(v4) => v4.to_bits().into(),
        IpAddr::V6(v6) => v6.to_bits(),
    }
}

/// The ECMP hash. It is the same on every box and after a restart, so flows keep their paths.
pub fn ecmp_hash(source: IpAddr, destination: IpAddr) -> u32 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let [from, to] = [source, destination].map(bits);
    let words = [from >> 64, from, to >> 64, to, 0];
    let mix =
        |hash: u64, word: u128| (hash.rotate_left(32) ^ word as u64).wrapping_mul(GOLDEN_RATIO);
    (words.into_iter().fold(0, mix) >> 32) as u32
}

/// Both ports of a TCP or UDP packet that is no fragment and has no extension header.
#[inline]
pub fn ports(frame: &[u8]) -> Option<u32> {
    const TCP: u8 = 6;
    const UDP: u8 = 17;
    let (datagram, ip) = (Datagram::of(frame).ok()?, &frame[ETHERNET..]);
    let (protocol, header_len) = match datagram.source {
        IpAddr::V4(_) => (ip[9], usize::from(ip[0] & 0xf) * 4),
        IpAddr::V6(_) => (ip[6], 40),
    };
    let is_whole = datagram.fragmenting & (MORE_FRAGMENTS | OFFSET) == 0;
    let ports = ip.get(header_len..)?.first_chunk()?;
    (is_whole && matches!(protocol, TCP | UDP)).then(|| u32::from_be_bytes(*ports))
}

/// Rewrites the Ethernet addresses and decrements the hop limit. The frame must hold a
/// [`Datagram`].
#[inline]
pub fn rewrite(frame: &mut [u8], from: Mac, to: Mac) {
    let (ethernet, ip) = frame.split_at_mut(ETHERNET);
    ethernet[..6].copy_from_slice(&to);
    ethernet[6..12].copy_from_slice(&from);
    if ethernet[12..] == IPV6 {
        ip[7] = ip[7].saturating_sub(1);
    } else {
        ip[8] = ip[8].saturating_sub(1);
        // RFC 1624. A checksum that was wrong stays wrong, for the receiver to find.
        let (sum, carry) = (!u16::from_be_bytes(field(ip, 10))).overflowing_add(!0x0100);
        ip[10..12].copy_from_slice(&(!(sum + u16::from(carry))).to_be_bytes());
    }
}

/// Splits an IPv4 frame, which may already be a fragment, into frames that fit `mtu` (RFC 791).
/// Each is built in place, overwriting the end of the previous one. A frame that fails
/// [`can_fragment`] yields none.
pub fn fragment(frame: &mut [u8], mtu: usize, mut each: impl FnMut(&[u8])) {
    let Some((ip_len, total)) = lengths(frame) else {
        return;
    };
    let (headers_len, step) = (ETHERNET + ip_len, (mtu.saturating_sub(ip_len) & !7).max(8));
    let mut headers = [0; ETHERNET + 60];
    let headers = &mut headers[..headers_len];
    headers.copy_from_slice(&frame[..headers_len]);
    let original = u16::from_be_bytes(field(headers, ETHERNET + 6));
    let payload = total - ip_len;
    for start in (0..payload).step_by(step) {
        let len = step.min(payload - start);
        let more = if start + len < payload {
            MORE_FRAGMENTS
        } else {
            0
        };
        let ip = &mut headers[ETHERNET..];
        ip[2..4].copy_from_slice(&((ip_len + len) as u16).to_be_bytes());
        ip[6..8].copy_from_slice(&((original + (start / 8) as u16) | more).to_be_bytes());
        ip[10..12].fill(0);
        let sum = checksum(ip);
        ip[10..12].copy_from_slice(&sum.to_ne_bytes());
        let piece = &mut frame[start..][..headers_len + len];
        piece[..headers_len].copy_from_slice(headers);
        each(piece);
        blank_uncopied_options(&mut headers[ETHERNET + 20..]);
    }
}

/// Whether an IPv4 header has a valid checksum, length and offset, so that it may be rewritten.
pub fn can_fragment(frame: &[u8]) -> bool {
    let header = frame
        .get(ETHERNET)
        .and_then(|first| frame[ETHERNET..].get(..usize::from(first & 0xf) * 4));
    header
        .zip(Datagram::of(frame).ok())
        .is_some_and(|(header, datagram)| {
            let end = u32::from(datagram.fragmenting & OFFSET) * 8 + datagram.len;
            checksum(header) == 0 && (header.len() as u32) < datagram.len && end <= u16::MAX.into()
        })
}

/// The lengths of the IPv4 header and of the whole datagram.
fn lengths(frame: &[u8]) -> Option<(usize, usize)> {
    let total = Datagram::of(frame).ok()?.len as usize;
    (can_fragment(frame) && ETHERNET + total <= frame.len())
        .then(|| (usize::from(frame[ETHERNET] & 0xf) * 4, total))
}

fn checksum(header: &[u8]) -> u16 {
    Sum16BitWords::new().add_slice(header).ones_complement()
}

/// Only options with the "copied" bit go into later fragments.
fn blank_uncopied_options(mut options: &mut [u8]) {
    const NO_OPERATION: u8 = 1;
    loop {
        let len = match *options {
            [NO_OPERATION, ..] => 1,
            [2..=u8::MAX, len @ 2..=u8::MAX, ..] => usize::from(len).min(options.len()),
            _ => return,
        };
        let (option, rest) = options.split_at_mut(len);
        if option[0] & 0x80 == 0 {
            option.fill(NO_OPERATION);
        }
        options = rest;
    }
}

#[cfg(test)]
mod tests {
    use etherparse::{IpFragOffset, IpNumber, Ipv4Header};

    use super::*;

    fn frame(payload: &[u8], edit: impl FnOnce(&mut Ipv4Header)) -> Vec<u8> {
        let mut header =
            Ipv4Header::new(0, 64, IpNumber::UDP, [10, 0, 0, 1], [10, 0, 0, 2]).unwrap();
        header.dont_fragment = false;
        edit(&mut header);
        header.set_payload_len(payload.len()).unwrap();
        header.header_checksum = header.calc_header_checksum();
        [&[0; 12][..], &IPV4, &header.to_bytes(), payload].concat()
    }

    fn checked(frame: &[u8]) -> (Ipv4Header, &[u8]) {
        let (header, payload) = Ipv4Header::from_slice(&frame[ETHERNET..]).unwrap();
        assert_eq!(header.header_checksum, header.calc_header_checksum());
        (header, payload)
    }

    #[test]
    fn the_checksum_holds_after_a_hop_whatever_it_was() {
        for identification in 0..=u16::MAX {
            let mut frame = frame(&[], |header| header.identification = identification);
            rewrite(&mut frame, [1; 6], [2; 6]);
            assert_eq!(checked(&frame).0.time_to_live, 63);
        }
    }

    #[test]
    fn a_fragment_with_options_is_cut_again() {
        const RECORD_ROUTE: [u8; 4] = [7, 3, 4, 1];
        const ROUTER_ALERT: [u8; 4] = [0x94, 4, 0, 0];
        let payload: Vec<_> = (0..1400).map(|at| (at % 251) as u8).collect();
        let mut whole = frame(&payload, |header| {
            header.options = [RECORD_ROUTE, ROUTER_ALERT].concat()[..]
                .try_into()
                .unwrap();
            (header.more_fragments, header.fragment_offset) =
                (true, IpFragOffset::try_new(100).unwrap());
        });
        let mut joined = Vec::new();
        fragment(&mut whole, 576, |piece| {
            let (header, data) = checked(piece);
            assert!(header.total_len <= 576 && header.more_fragments);
            assert_eq!(
                usize::from(header.fragment_offset.value()) * 8,
                800 + joined.len()
            );
            let first = if joined.is_empty() {
                RECORD_ROUTE
            } else {
                [1; 4]
            };
            assert_eq!(header.options[..], [first, ROUTER_ALERT].concat()[..]);
            joined.extend_from_slice(data);
        });
        assert_eq!(joined, payload);
    }

    #[test]
    fn a_damaged_header_gets_no_fresh_checksum() {
        let mut whole = frame(&[0; 1400], |_| {});
        whole[ETHERNET + 19] ^= 1;
        fragment(&mut whole, 576, |_| panic!("it was cut"));
    }
}
