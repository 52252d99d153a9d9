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

/// The value of the first attribute of type `kind`.
pub fn find(attributes: &[u8], kind: u16) -> Option<&[u8]> {
    each(attributes).find_map(|(found, value)| (found == kind).then_some(value))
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
