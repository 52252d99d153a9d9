//! Netlink attributes, read in place.
//!
//! The routing tables are read this way, and not as typed messages, because they can be large and
//! because an attribute that is newer than this program must not make a table unreadable.

use std::net::IpAddr;

use netlink_packet_core::NlasIterator;

/// Each attribute's type and value.
pub fn each(attributes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    let all = NlasIterator::new(attributes).map_while(Result::ok);
    all.map(|one| {
        let (kind, len) = (one.kind(), usize::from(one.length()));
        (kind, one.into_inner().get(4..len).unwrap_or_default())
    })
}

pub fn encode(kind: u16, value: &[u8]) -> Vec<u8> {
    let len = 4 + value.len() as u16;
    let mut bytes = [&len.to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

pub fn encode_text(kind: u16, text: &str) -> Vec<u8> {
    encode(kind, &[text.as_bytes(), &[0]].concat())
}

/// Zero if `bytes` ends before it.
pub fn u32_at(bytes: &[u8], at: usize) -> u32 {
    field(bytes, at).map_or(0, u32::from_ne_bytes)
}

/// Zero if `bytes` ends before it.
pub fn u16_at(bytes: &[u8], at: usize) -> u16 {
    field(bytes, at).map_or(0, u16::from_ne_bytes)
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

pub fn address(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
        .ok()
}
