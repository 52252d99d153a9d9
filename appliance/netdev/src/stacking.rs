//! How interfaces are stacked: VLANs on the interface beneath them, and bonds on their members.

use std::collections::BTreeMap;
use std::io;

use netlink_packet_core::NLM_F_DUMP;

use crate::Netlink;
use crate::attributes::{find, u16_at, u32_at};
use crate::netlink::HEADER_LEN;

/// The length of `struct ifinfomsg`.
const INFO_LEN: usize = 16;

/// A VLAN tag, without its priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct VlanTag {
    /// [`VlanTag::DOT1Q`] or [`VlanTag::DOT1AD`].
    pub protocol: u16,
    pub id: u16,
}

impl VlanTag {
    pub const DOT1Q: u16 = 0x8100;
    pub const DOT1AD: u16 = 0x88a8;
    /// The bits of a tag's second half that hold the id.
    pub const ID_MASK: u16 = 0xfff;

    /// The outermost tag of an Ethernet frame, and the type of what follows it.
    #[inline]
    pub fn of(frame: &[u8]) -> Option<(Self, u16)> {
        let header = frame.first_chunk::<18>()?;
        let [protocol, control, inner] =
            [12, 14, 16].map(|at| u16::from_be_bytes([header[at], header[at + 1]]));
        let id = control & Self::ID_MASK;
        matches!(protocol, Self::DOT1Q | Self::DOT1AD).then_some((Self { protocol, id }, inner))
    }

    #[inline]
    pub fn to_bytes(self) -> [u8; 4] {
        (u32::from(self.protocol) << 16 | u32::from(self.id)).to_be_bytes()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bond {
    /// As `ip link` spells it.
    pub mode: &'static str,
    /// Its `xmit_hash_policy` covers TCP and UDP ports.
    pub hashes_ports: bool,
    /// It has a `miimon` or an `arp_interval`. Without either it never notices a lost link.
    pub is_monitored: bool,
}

/// An interface, with its relation to the others.
#[derive(Clone, Debug, Default)]
pub struct Layer {
    pub index: u32,
    pub name: String,
    /// Administratively up.
    pub up: bool,
    /// The bond, bridge or VRF that it is a member of.
    pub controller: Option<u32>,
    pub vlan: Option<VlanTag>,
    /// The interface beneath a VLAN, unless that is in another network namespace.
    pub parent: Option<u32>,
    pub bond: Option<Bond>,
    /// Of a bond's member: the bond accepts what it receives.
    pub is_collecting: bool,
    /// Of a bond's member: the bond sends by it.
    pub is_distributing: bool,
}

/// All the interfaces of a network namespace, at one moment.
pub struct Stacking(BTreeMap<u32, Layer>);

impl Stacking {
    pub fn get(&self, index: u32) -> Option<&Layer> {
        self.0.get(&index)
    }

    /// In the order of their numbers.
    pub fn members_of(&self, index: u32) -> impl Iterator<Item = &Layer> {
        (self.0.values()).filter(move |layer| layer.controller == Some(index))
    }

    /// The tags of the VLAN interfaces on a NIC, and on the bond that it is a member of.
    pub fn vlans_over(&self, nic: u32) -> impl Iterator<Item = VlanTag> {
        let bond = self.get(nic).and_then(|layer| layer.controller);
        let is_over = move |parent| parent == nic || Some(parent) == bond;
        (self.0.values())
            .filter(move |layer| layer.parent.is_some_and(is_over))
            .filter_map(|layer| layer.vlan)
    }
}

impl Netlink {
    pub fn stacking(&mut self) -> io::Result<Stacking> {
        // Some drivers ask their firmware for statistics, which is slow.
        const SKIP_STATS: u32 = 8;
        let request = [
            &[0; INFO_LEN][..],
            &8_u16.to_ne_bytes(),
            &libc::IFLA_EXT_MASK.to_ne_bytes(),
            &SKIP_STATS.to_ne_bytes(),
        ];
        let mut layers = BTreeMap::new();
        self.exchange(libc::RTM_GETLINK, NLM_F_DUMP, &request.concat(), |reply| {
            if let Some((info, attributes)) = reply[HEADER_LEN..].split_at_checked(INFO_LEN) {
                let layer = layer(info, attributes);
                layers.insert(layer.index, layer);
            }
            Ok(())
        })?;
        Ok(Stacking(layers))
    }
}

fn layer(info: &[u8], attributes: &[u8]) -> Layer {
    let has_flag = |flag: i32| u32_at(info, 8) & flag.cast_unsigned() != 0;
    let number = |kind| find(attributes, kind).map(|value| u32_at(value, 0));
    let link_info = find(attributes, libc::IFLA_LINKINFO).unwrap_or_default();
    let data_of = |kind_at, data_at, kind: &[u8]| {
        find(link_info, data_at).filter(|_| find(link_info, kind_at) == Some(kind))
    };
    let own = |kind| data_of(libc::IFLA_INFO_KIND, libc::IFLA_INFO_DATA, kind);
    let member = data_of(
        libc::IFLA_INFO_SLAVE_KIND,
        libc::IFLA_INFO_SLAVE_DATA,
        b"bond\0",
    );
    let (is_collecting, is_distributing) = member.map(member_state).unwrap_or_default();
    let name = String::from_utf8_lossy(find(attributes, libc::IFLA_IFNAME).unwrap_or_default());
    let vlan = own(b"vlan\0").and_then(vlan);
    Layer {
        index: u32_at(info, 4),
        name: name.trim_end_matches('\0').into(),
        up: has_flag(libc::IFF_UP),
        controller: number(libc::IFLA_MASTER),
        vlan,
        parent: number(libc::IFLA_LINK)
            .filter(|_| vlan.is_some() && number(libc::IFLA_LINK_NETNSID).is_none()),
        bond: own(b"bond\0").map(bond),
        is_collecting,
        is_distributing: is_distributing && has_flag(libc::IFF_LOWER_UP),
    }
}

fn byte(data: &[u8], kind: u16) -> Option<u8> {
    find(data, kind)?.first().copied()
}

fn vlan(data: &[u8]) -> Option<VlanTag> {
    const ID: u16 = 1;
    const PROTOCOL: u16 = 5;
    Some(VlanTag {
        protocol: u16::from_be(u16_at(find(data, PROTOCOL)?, 0)),
        id: u16_at(find(data, ID)?, 0),
    })
}

fn bond(data: &[u8]) -> Bond {
    const MODE: u16 = 1;
    const MIIMON: u16 = 3;
    const ARP_INTERVAL: u16 = 7;
    const XMIT_HASH_POLICY: u16 = 14;
    const LAYER_3_4: u8 = 1;
    const ENCAP_3_4: u8 = 4;
    const MODES: [&str; 7] = [
        "balance-rr",
        "active-backup",
        "balance-xor",
        "broadcast",
        "802.3ad",
        "balance-tlb",
        "balance-alb",
    ];
    let mode = byte(data, MODE).and_then(|mode| MODES.get(usize::from(mode)));
    let is_set = |kind| find(data, kind).is_some_and(|value| u32_at(value, 0) != 0);
    Bond {
        mode: mode.unwrap_or(&"unknown"),
        hashes_ports: matches!(byte(data, XMIT_HASH_POLICY), Some(LAYER_3_4 | ENCAP_3_4)),
        is_monitored: is_set(MIIMON) || is_set(ARP_INTERVAL),
    }
}

/// Whether the bond receives by a member, and whether it sends by it.
fn member_state(data: &[u8]) -> (bool, bool) {
    const STATE: u16 = 1;
    const MII_STATUS: u16 = 2;
    const LACP_ACTOR_STATE: u16 = 7;
    const ACTIVE: u8 = 0;
    const UP: u8 = 0;
    const COLLECTING: u8 = 0x10;
    let is_active = byte(data, STATE) == Some(ACTIVE);
    // LACP lets the partner send as soon as this end says that it collects.
    let collects = byte(data, LACP_ACTOR_STATE).is_some_and(|state| state & COLLECTING != 0);
    (
        is_active || collects,
        is_active && byte(data, MII_STATUS) == Some(UP),
    )
}
