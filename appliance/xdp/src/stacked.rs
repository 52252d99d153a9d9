//! A bond or a VLAN interface that is a routed port.
//!
//! It has the guards and the host filter, since the kernel sees the port's packets arrive on it.
//! The XDP program and the sockets are on the NICs beneath, each of which is a
//! [`Port`](crate::Port).

use netlink_packet_route::link::LinkFlags;
use picket_netdev::Link;

use crate::host_filter::{DROP_PROTOCOLS, HostService};
use crate::locked::{Bypass, Locked, recorded_changes};
use crate::mark::{Changes, Mark};
use crate::{Error, Interface};

pub struct Stacked(Locked);

impl Stacked {
    /// Reserves the interface, and changes nothing. It will pass to the host what a router needs,
    /// and `services`.
    pub fn claim(interface: Interface, services: Vec<HostService>) -> Result<Self, Error> {
        let mut locked = Locked::new(interface)?;
        locked.plan_guards(services)?;
        Ok(Self(locked))
    }

    pub fn link(&mut self) -> Result<Link, Error> {
        self.0.link()
    }

    /// Installs the guards and the host filter, which stay until [`detach`](crate::detach).
    pub fn close(&mut self) -> Result<(), Error> {
        let link = self.0.link()?;
        let mut changes = recorded_changes(&link).with(Changes::GUARDED, true);
        if !link.up {
            changes = changes.with(Changes::RAISED, true);
        }
        self.0.record(Mark {
            index: self.0.interface.index,
            program: 0,
            changes,
        })?;
        self.apply_bypass()
    }

    /// As [`Port::plan_bypass`](crate::Port::plan_bypass).
    pub fn plan_bypass(&mut self, bypass: Option<Bypass>) {
        self.0.bypass = bypass;
    }

    /// As [`Port::apply_bypass`](crate::Port::apply_bypass).
    pub fn apply_bypass(&mut self) -> Result<(), Error> {
        self.0.apply_routed_bypass()
    }

    /// Call this after [`Stacked::close`]. It fails while the interface beneath a VLAN is down.
    pub fn set_up(&mut self) -> Result<(), Error> {
        self.0.set_flag(LinkFlags::Up, true)
    }

    /// Updates the host filter and the guards. Returns whether any of them was missing.
    pub fn keep_guarded(&mut self, link: &Link) -> Result<bool, Error> {
        let was_missing = self.0.keep_guarded(link)?;
        self.0.keep_bypass(link).map(|()| was_missing)
    }

    /// The packets for the host that the port has dropped, for each of [`DROP_PROTOCOLS`].
    pub fn host_drops(&mut self) -> Option<[u64; DROP_PROTOCOLS.len()]> {
        self.0.host_drops()
    }
}
