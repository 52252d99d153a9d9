//! The Ethernet header.

use pnet::packet::ethernet::{EtherType, MutableEthernetPacket};

/// Why a `pnet` view of a new buffer cannot fail.
pub(super) const FITS: &str = "the buffer has room for its header";

/// A frame from `02:00:00:00:00:01` to `02:00:00:00:00:02`.
pub fn ethernet(ether_type: u16, payload: &[u8]) -> Vec<u8> {
    let mut frame = [&[0; 14], payload].concat();
    let mut header = MutableEthernetPacket::new(&mut frame).expect(FITS);
    header.set_destination([2, 0, 0, 0, 0, 2].into());
    header.set_source([2, 0, 0, 0, 0, 1].into());
    header.set_ethertype(EtherType(ether_type));
    frame
}
