//! The ports in routed mode, and the NICs that their frames come and go by.
//!
//! A port's VLAN tag is removed as a frame arrives and added as it leaves. So the engine sees no
//! tag, and the two directions of a flow have one key though each has its own VLAN.

use std::sync::Arc;

use picket_netdev::VlanTag;
use picket_policy::Side;
use picket_xdp::{Frame, OwnAddresses};

use super::datagram::{self, Datagram};
use crate::shared::{ActiveNics, PortStatus};

/// The properties of a port that do not change during a session.
pub struct RoutedPort {
    /// `None` if its interface was missing when the session began.
    pub interface: Option<u32>,
    pub side: Side,
    pub vlan: Option<VlanTag>,
    pub active: Arc<ActiveNics>,
}

impl RoutedPort {
    pub fn of(status: &PortStatus) -> Self {
        Self {
            interface: status.index,
            side: status.side,
            vlan: status.vlan,
            active: status.active.clone(),
        }
    }

    /// The NIC that an untagged frame leaves by, if the port has one that sends.
    #[inline]
    pub fn nic_for(&self, frame: &[u8]) -> Option<usize> {
        self.active.sender(|with_ports| {
            let ports = datagram::ports(frame).filter(|_| with_ports);
            let addresses = Datagram::of(frame).map_or(0, |datagram| datagram.hash());
            // Without another round, the flows that ECMP sends to this port would share a member.
            (addresses.rotate_left(16) ^ ports.unwrap_or(0)).wrapping_mul(0x9e37_79b1)
        })
    }
}

pub struct RoutedNic {
    /// The side that is charged with frames that belong to none of its ports.
    pub side: Side,
    untagged: Option<u8>,
    tagged: Vec<(VlanTag, u8)>,
    pub own: Arc<OwnAddresses>,
}

impl RoutedNic {
    pub fn new(nic: usize, ports: &[PortStatus], own: Arc<OwnAddresses>) -> Self {
        let on_it = || (ports.iter().zip(0..)).filter(move |(port, _)| port.nics.contains(&nic));
        let tagged = on_it().filter_map(|(port, at)| Some((port.vlan?, at)));
        Self {
            side: on_it().next().map_or(Side(0), |(port, _)| port.side),
            untagged: on_it().find_map(|(port, at)| port.vlan.is_none().then_some(at)),
            tagged: tagged.collect(),
            own,
        }
    }

    /// The port that a frame came in by. The frame loses that port's tag, and keeps any other.
    #[inline]
    pub fn untag(&self, frame: &mut Frame<'_>) -> Option<usize> {
        if !self.tagged.is_empty()
            && let Some((tag, _)) = VlanTag::of(frame.bytes())
            && let Some((_, port)) = self.tagged.iter().find(|(of_port, _)| *of_port == tag)
        {
            frame.pop_tag();
            return Some(usize::from(*port));
        }
        self.untagged.map(usize::from)
    }
}
