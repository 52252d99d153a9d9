//! Failing open: the kernel passes a port's traffic while no socket takes it.
//!
//! On a wire the XDP program passes such frames, and an ingress [filter](crate::filter) redirects
//! them to the partner. XDP could redirect them itself, but only between drivers that support it.
//!
//! A routed port loses its [guards](crate::guard) and gets the kernel's forwarding. Its
//! [nftables tables](crate::host_filter) confine that to the other ports.
//!
//! [`Changes::BYPASS`] is recorded before a port opens and cleared after it has closed. So whatever
//! step a crash interrupts, a port without that bit is closed.

use picket_netdev::{Forwarding, Link};

use crate::error::Context;
use crate::filter::{Filter, Hook};
use crate::locked::{Bypass, Locked, NET_ADMIN, recorded_changes};
use crate::mark::Changes;
use crate::{Error, guard};

const FAMILIES: [(Forwarding, Changes); 2] = [
    (Forwarding::Ipv4, Changes::FORWARDS_IPV4),
    (Forwarding::Ipv6, Changes::FORWARDS_IPV6),
];

impl Locked {
    /// Installs the planned bypass, if there is one. A wire's program must pass frames only after
    /// this, or they would reach the host.
    pub fn open_bypass(&mut self) -> Result<(), Error> {
        let (link, index) = (self.link()?, self.interface.index);
        match self.bypass {
            Some(Bypass::Wire { partner }) => {
                self.amend(Changes::BYPASS, true)?;
                Filter::RedirectTo(partner).install(&mut self.netlink, index, &link.name)
            }
            Some(Bypass::Routed { .. }) => {
                self.amend(Changes::BYPASS.with(Changes::GUARDED, true), true)?;
                self.keep_guarded(&link)?;
                self.let_kernel_forward(&link)
            }
            None => Ok(()),
        }
    }

    /// Removes what the planned bypass does not need. Unless the port is to be open, its program or
    /// its guards must have closed it already.
    pub fn remove_unplanned_bypass(&mut self) -> Result<(), Error> {
        let (link, index) = (self.link()?, self.interface.index);
        if !matches!(self.bypass, Some(Bypass::Wire { .. })) {
            Hook::Ingress.remove_filter(&mut self.netlink, index, &link.name)?;
        }
        if !matches!(self.bypass, Some(Bypass::Routed { .. })) {
            self.restore_forwarding(&link)?;
        }
        match self.bypass {
            Some(_) => Ok(()),
            None => self.amend(Changes::BYPASS, false),
        }
    }

    /// Brings a routed port into its planned state.
    pub fn apply_routed_bypass(&mut self) -> Result<(), Error> {
        self.open_bypass()?;
        let link = self.link()?;
        self.keep_guarded(&link)?;
        self.remove_unplanned_bypass()
    }

    /// Puts back any part of the planned bypass that was removed.
    pub fn keep_bypass(&mut self, link: &Link) -> Result<(), Error> {
        let index = self.interface.index;
        match self.bypass {
            Some(Bypass::Wire { .. }) if !Hook::Ingress.has_filter(&mut self.netlink, index) => {
                self.open_bypass()
            }
            Some(Bypass::Routed { .. }) => self.let_kernel_forward(link),
            _ => Ok(()),
        }
    }

    /// Lets the kernel route what the port receives. Its tables must be in place.
    fn let_kernel_forward(&mut self, link: &Link) -> Result<(), Error> {
        let name = &link.name;
        for (forwarding, change) in FAMILIES {
            if forwarding.is_on(name) == Some(false) {
                self.amend(change, true)?;
                let action = format!("turn on the forwarding of {name} in /proc/sys/net");
                forwarding.set(name, true).doing_with(NET_ADMIN, action)?;
            }
        }
        guard::remove(&mut self.netlink, self.interface.index, name)
    }

    fn restore_forwarding(&mut self, link: &Link) -> Result<(), Error> {
        let name = &link.name;
        for (forwarding, change) in FAMILIES {
            if !recorded_changes(link).has(change) {
                continue;
            }
            if forwarding.is_on(name) == Some(true) {
                let action = format!("turn off the forwarding of {name} in /proc/sys/net");
                forwarding.set(name, false).doing_with(NET_ADMIN, action)?;
            }
            self.amend(change, false)?;
        }
        Ok(())
    }
}
