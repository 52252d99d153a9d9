//! The state of the ports and of their NICs. Only the thread that watches the links writes it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use picket_netdev::{Stacking, VlanTag, XdpMode};
use picket_policy::Side;
use picket_xdp::{DROP_PROTOCOLS, Probe};

use crate::lock::lock;

/// The most NICs beneath all the ports together. A set of them is one word.
pub const MAX_NICS: usize = u64::BITS as usize;

/// An interface that has picket's program and sockets.
pub struct NicStatus {
    pub name: String,
    pub index: u32,
    pub mode: XdpMode,
    pub socket_mode: &'static str,
    /// One for each queue.
    pub probes: Vec<Probe>,
    /// The interface was removed, which unbinds its sockets for good.
    pub is_gone: AtomicBool,
    pub attached: AtomicBool,
    pub carrier: AtomicBool,
    pub held_down: AtomicBool,
    /// One of its transmit rings has stopped draining.
    pub transmit_stalled: AtomicBool,
    pub stalls: Arc<StallCounts>,
}

/// A stall can make picket bind again, so these counts outlive the sockets.
#[derive(Default)]
pub struct StallCounts {
    pub stalls: AtomicU64,
    /// The buffers that were still in a stalled port's rings when its sockets were closed.
    pub abandoned: AtomicU64,
}

impl NicStatus {
    pub fn has_link(&self) -> bool {
        self.carrier.load(Relaxed) && !self.held_down.load(Relaxed)
    }
}

/// An interface that the configuration names: a NIC, or in routed mode also a bond or a VLAN.
pub struct PortStatus {
    pub name: String,
    pub side: Side,
    /// The kernel's number for it, unless it was left out when the session began.
    pub index: Option<u32>,
    pub vlan: Option<VlanTag>,
    /// The number of the bond that it is, or is a VLAN of.
    pub bond: Option<u32>,
    /// Positions among the session's NICs.
    pub nics: Vec<usize>,
    pub active: Arc<ActiveNics>,
    /// Why the port is out of use, if it was removed or left out.
    pub absence: Mutex<Option<String>>,
    pub carrier: AtomicBool,
    /// False while a bond or a VLAN lacks a guard that cannot be put back.
    pub is_guarded: AtomicBool,
    /// Dropped packets for the box itself, for each of [`DROP_PROTOCOLS`]. `None` on a wire.
    pub host_drops: Option<[AtomicU64; DROP_PROTOCOLS.len()]>,
}

impl PortStatus {
    pub fn is_stacked(&self) -> bool {
        self.vlan.is_some() || self.bond.is_some()
    }

    pub fn absence(&self) -> Option<String> {
        lock(&self.absence).clone()
    }

    pub fn has_link(&self, nics: &[NicStatus]) -> bool {
        let carries = |&nic: &usize| nics[nic].has_link() && self.active.sends_by(nic);
        self.carrier.load(Relaxed) && self.nics.iter().any(carries)
    }

    /// Follows the kernel in which of the port's NICs receive and send.
    pub fn choose_nics(&self, nics: &[NicStatus], stacking: &Stacking) {
        let layer = self.index.and_then(|index| stacking.get(index));
        let is_up = !self.is_stacked() || layer.is_some_and(|layer| layer.up);
        let (mut receiving, mut sending) = (0, 0);
        for &nic in &self.nics {
            let member = stacking.get(nics[nic].index);
            let (receives, sends) = match member.filter(|member| member.controller == self.bond) {
                _ if !is_up || nics[nic].is_gone.load(Relaxed) => (false, false),
                _ if self.bond.is_none() => (true, true),
                Some(member) => (member.is_collecting, member.is_distributing),
                None => (false, false),
            };
            receiving |= u64::from(receives) << nic;
            sending |= u64::from(sends) << nic;
        }
        let bond = self.bond.and_then(|index| stacking.get(index)?.bond);
        let hashes_ports = bond.is_some_and(|bond| bond.hashes_ports);
        self.active.hashes_ports.store(hashes_ports, Relaxed);
        self.active.receiving.store(receiving, Relaxed);
        self.active.sending.store(sending, Relaxed);
    }
}

/// The NICs that a port receives and sends by, with a bit for each. The workers read it.
#[derive(Default)]
pub struct ActiveNics {
    receiving: AtomicU64,
    sending: AtomicU64,
    hashes_ports: AtomicBool,
}

impl ActiveNics {
    #[inline]
    pub fn receives_by(&self, nic: usize) -> bool {
        self.receiving.load(Relaxed) >> nic & 1 != 0
    }

    pub fn sends_by(&self, nic: usize) -> bool {
        self.sending.load(Relaxed) >> nic & 1 != 0
    }

    #[inline]
    pub fn can_send(&self) -> bool {
        self.sending.load(Relaxed) != 0
    }

    /// One of the NICs that send. If there are several, the high bits of `hash` choose. It is told
    /// whether to cover TCP and UDP ports.
    #[inline]
    pub fn sender(&self, hash: impl FnOnce(bool) -> u32) -> Option<usize> {
        let mut nics = self.sending.load(Relaxed);
        if nics & nics.wrapping_sub(1) != 0 {
            let hash = u64::from(hash(self.hashes_ports.load(Relaxed)));
            for _ in 0..(hash * u64::from(nics.count_ones())) >> 32 {
                nics &= nics - 1;
            }
        }
        (nics != 0).then_some(nics.trailing_zeros() as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_members_that_send_share_the_hashes_equally() {
        let active = ActiveNics::default();
        assert_eq!(active.sender(|_| 0), None);
        active.sending.store(1 << 63 | 1 << 5 | 1 << 2, Relaxed);
        let hashes = [0, 0x5555_5555, 0x5555_5556, 0xaaaa_aaab, u32::MAX];
        let chosen = hashes.map(|hash| active.sender(|_| hash));
        assert_eq!(chosen, [2, 2, 5, 63, 63].map(Some));
    }
}
