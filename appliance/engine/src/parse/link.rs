//! Ethernet, VLAN tags, and the control protocols that are not IP.

use etherparse::EtherType;

use super::cursor::{Cursor, be16};
use crate::DropReason;
use crate::settings::Preset;

const MAX_TAGS: usize = 4;

/// Reads an Ethernet header and its VLAN tags, adding their ids to `vlans`.
#[inline(always)]
pub fn ethernet(rest: &mut Cursor<'_>, vlans: &mut u32) -> Result<EtherType, DropReason> {
    let mut ether_type = EtherType(be16(rest.take::<14>()?, 12));
    for _ in 0..MAX_TAGS {
        if !matches!(
            ether_type,
            EtherType::VLAN_TAGGED_FRAME
                | EtherType::PROVIDER_BRIDGING
                | EtherType::VLAN_DOUBLE_TAGGED_FRAME
        ) {
            return Ok(ether_type);
        }
        let tag = rest.take::<4>()?;
        ether_type = EtherType(be16(tag, 2));
        match u32::from(be16(tag, 0) & 0xfff) {
            // A tag with only a priority names no VLAN.
            0 => {}
            _ if *vlans >> 12 != 0 => break,
            id => *vlans = *vlans << 12 | id,
        }
    }
    Err(DropReason::TooDeep)
}

/// Recognises a frame that is not IP. `header` starts at its Ethernet header and `rest` after it.
///
/// All but ARP must go to a group address that only switches and their agents listen to.
#[cold]
pub fn control(
    header: &[u8],
    ether_type: EtherType,
    rest: Cursor<'_>,
) -> Result<Preset, DropReason> {
    const SLOW_PROTOCOLS: u16 = 0x8809;
    const LLDP: u16 = 0x88cc;
    /// Ethernet and IPv4, after the hardware type. Padding makes the message at most a short frame.
    const ARP_FOR_IPV4: [u8; 4] = [0x08, 0x00, 6, 4];
    const STP_LLC: [u8; 3] = [0x42, 0x42, 0x03];
    const PVST_SNAP: [u8; 8] = [0xaa, 0xaa, 0x03, 0x00, 0x00, 0x0c, 0x01, 0x0b];

    let to_bridge = matches!(header, [0x01, 0x80, 0xc2, 0, 0, 0..=0x0f, ..]);
    let to_pvst = header.starts_with(&[0x01, 0x00, 0x0c, 0xcc, 0xcc, 0xcd]);
    match ether_type.0 {
        _ if ether_type == EtherType::ARP => {
            let is_valid = rest.peek::<6>()?[2..] == ARP_FOR_IPV4 && (28..=128).contains(&rest.len);
            is_valid.then_some(Preset::Arp).ok_or(DropReason::Malformed)
        }
        SLOW_PROTOCOLS if to_bridge => Ok(Preset::Lacp),
        LLDP if to_bridge => Ok(Preset::Lldp),
        // Up to 1500 the field is an 802.3 length.
        ..=1500 if to_bridge && rest.bytes.starts_with(&STP_LLC) => Ok(Preset::Stp),
        ..=1500 if to_pvst && rest.bytes.starts_with(&PVST_SNAP) => Ok(Preset::Stp),
        _ => Err(DropReason::NotIp),
    }
}
