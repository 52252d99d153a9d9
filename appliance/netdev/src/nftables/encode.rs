//! The attributes of nftables messages. Numbers are big-endian.

use netlink_packet_core::NLA_F_NESTED;

pub fn bytes(kind: u16, value: &[u8]) -> Vec<u8> {
    let len = 4 + value.len() as u16;
    let mut attribute = [&len.to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    attribute.resize(attribute.len().next_multiple_of(4), 0);
    attribute
}

pub fn text(kind: u16, text: &str) -> Vec<u8> {
    bytes(kind, &[text.as_bytes(), &[0]].concat())
}

pub fn number(kind: u16, value: i32) -> Vec<u8> {
    bytes(kind, &value.to_be_bytes())
}

pub fn nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    bytes(kind | NLA_F_NESTED, &attributes.concat())
}
