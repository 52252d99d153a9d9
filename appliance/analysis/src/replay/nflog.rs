//! Reads the NFLOG link type, which `tcpdump -i nflog:GROUP` writes.
//!
//! A record is a 4-byte header that starts with the address family, then netlink attributes. Each
//! attribute is a 16-bit length and a 16-bit type, then a value padded to four bytes. The numbers
//! come from `linux/netfilter/nfnetlink_log.h`.

const PACKET_HEADER: u16 = 1;
const IN_DEVICE: u16 = 4;
const OUT_DEVICE: u16 = 5;
const IN_BRIDGE_PORT: u16 = 6;
const OUT_BRIDGE_PORT: u16 = 7;
const PAYLOAD: u16 = 9;

#[derive(Default)]
pub struct Logged<'a> {
    /// `None` for a packet that the logging host made, which has no link header yet.
    pub ether_type: Option<[u8; 2]>,
    /// The index of the interface that received the packet.
    pub received_on: Option<u32>,
    /// The index of the interface that will send it.
    pub sent_on: Option<u32>,
    /// As much of the packet as was captured, from its network header on.
    pub payload: &'a [u8],
    /// The length of the whole packet.
    pub len: usize,
}

/// Reads as many attributes as `record` holds.
pub fn parse(record: &[u8]) -> Logged<'_> {
    let mut logged = Logged::default();
    let mut rest = record.get(4..).unwrap_or_default();
    // Lengths and types are in the logging host's byte order. The first type is below 256.
    let number = match rest.get(2) {
        Some(0) => u16::from_be_bytes,
        _ => u16::from_le_bytes,
    };
    while let Some((&[l0, l1, t0, t1], after)) = rest.split_first_chunk()
        && let Some(len) = usize::from(number([l0, l1])).checked_sub(4)
    {
        let value = &after[..len.min(after.len())];
        let index = value.first_chunk().copied().map(u32::from_be_bytes);
        match number([t0, t1]) {
            PACKET_HEADER => {
                logged.ether_type = value.first_chunk().copied().filter(|it| *it != [0, 0]);
            }
            IN_DEVICE => logged.received_on = logged.received_on.or(index),
            OUT_DEVICE => logged.sent_on = logged.sent_on.or(index),
            IN_BRIDGE_PORT => logged.received_on = index,
            OUT_BRIDGE_PORT => logged.sent_on = index,
            PAYLOAD => (logged.payload, logged.len) = (value, len.max(ip_len(value))),
            _ => {}
        }
        rest = after.get(len.next_multiple_of(4)..).unwrap_or_default();
    }
    logged
}

/// If the rule's `snaplen` cut the packet, only its IP header still has the whole length.
fn ip_len(packet: &[u8]) -> usize {
    match *packet {
        [0x40..=0x4f, _, high, low, ..] => u16::from_be_bytes([high, low]).into(),
        [0x60..=0x6f, _, _, _, high, low, ..] => 40 + usize::from(u16::from_be_bytes([high, low])),
        _ => 0,
    }
}
