//! The kernel's ARP and neighbour discovery tables.

use std::io;
use std::net::IpAddr;

use netlink_packet_core::NLM_F_CREATE;
use netlink_packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};

use crate::Netlink;
use crate::attributes::{self, u16_at, u32_at};

const NTF_EXT_LEARNED: u8 = 0x10;

/// A neighbour whose Ethernet address is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NeighbourEntry {
    pub interface: u32,
    pub address: IpAddr,
    pub mac: [u8; 6],
    /// The entry is old. The kernel confirms it again only after [`Netlink::use_neighbour`].
    pub is_stale: bool,
}

impl Netlink {
    pub fn neighbours(&mut self) -> io::Result<Vec<NeighbourEntry>> {
        let mut all = Vec::new();
        // ndmsg: family, padding, index, state, flags, type
        self.dump(libc::RTM_GETNEIGH, [0; 12], |header, rest| {
            let (mut address, mut mac) = (None, None);
            for (kind, value) in attributes::each(rest) {
                match kind {
                    libc::NDA_DST => address = attributes::address(value),
                    // The kernel includes the address only for a valid entry.
                    libc::NDA_LLADDR => mac = value.try_into().ok(),
                    _ => {}
                }
            }
            // Marking a routing daemon's entry as used would make the kernel take it over.
            let is_stale =
                u16_at(header, 8) == libc::NUD_STALE && header[10] & NTF_EXT_LEARNED == 0;
            all.extend(address.zip(mac).map(|(address, mac)| NeighbourEntry {
                interface: u32_at(header, 4),
                address,
                mac,
                is_stale,
            }));
            Ok(())
        })?;
        Ok(all)
    }

    /// Has the kernel resolve or confirm a neighbour, as if it had a packet for it. A permanent
    /// entry would stop being permanent, so call it only for a missing or stale entry.
    pub fn use_neighbour(&mut self, interface: u32, address: IpAddr) -> io::Result<()> {
        let (family, destination) = match address {
            IpAddr::V4(v4) => (AddressFamily::Inet, NeighbourAddress::Inet(v4)),
            IpAddr::V6(v6) => (AddressFamily::Inet6, NeighbourAddress::Inet6(v6)),
        };
        let mut message = NeighbourMessage::default();
        message.header.family = family;
        message.header.ifindex = interface;
        message.header.state = NeighbourState::None;
        message.header.flags = NeighbourFlags::Use;
        message.attributes = vec![NeighbourAttribute::Destination(destination)];
        self.request(RouteNetlinkMessage::NewNeighbour(message), NLM_F_CREATE)
            .map(drop)
    }
}
