//! The changes that picket makes to an interface while it holds its lock.

use netlink_packet_route::link::LinkFlags;
use picket_netdev::{Link, Netlink, XdpMode};

use crate::error::Context;
use crate::host_filter::{self, DROP_PROTOCOLS, HostFilter, HostService};
use crate::lock::PortLock;
use crate::mark::{Changes, Mark};
use crate::{Error, Interface, guard};

pub const NET_ADMIN: &str = "CAP_NET_ADMIN";

/// Where the kernel sends a port's traffic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Bypass {
    /// Out of the interface with this number.
    Wire { partner: u32 },
    /// By its routes, to any of the interfaces with these names.
    Routed { ports: Vec<String> },
}

/// An interface whose lock is held, with a netlink socket to change it.
pub struct Locked {
    pub interface: Interface,
    pub netlink: Netlink,
    /// What the port is to do while no socket takes its traffic. Without one it drops.
    pub bypass: Option<Bypass>,
    lock: PortLock,
    /// Only on an interface that the traffic of a routed port reaches the host by.
    host_filter: Option<HostFilter>,
}

impl Locked {
    pub fn new(interface: Interface) -> Result<Self, Error> {
        Ok(Self {
            lock: PortLock::take(&interface)?,
            netlink: Netlink::open().doing("open a netlink socket")?,
            interface,
            bypass: None,
            host_filter: None,
        })
    }

    pub fn link(&mut self) -> Result<Link, Error> {
        let name = &self.interface.name;
        let link = self.netlink.link(self.interface.index);
        link.doing(format!("read the settings of {name}"))?
            .ok_or_else(|| Error::NoInterface { name: name.clone() })
    }

    /// Makes [`Locked::keep_guarded`] close the host to all but what a router needs, and
    /// `services`. It changes nothing yet.
    pub fn plan_guards(&mut self, services: Vec<HostService>) -> Result<(), Error> {
        self.host_filter = Some(HostFilter::new(services));
        host_filter::check_kernel(self.lock.require_nftables()?, &self.interface.name)
    }

    pub fn has_guards(&self) -> bool {
        self.host_filter.is_some()
    }

    /// Installs or updates the host filter and the guards, if the interface is to have them.
    /// Returns whether any of them was missing.
    pub fn keep_guarded(&mut self, link: &Link) -> Result<bool, Error> {
        let Some(filter) = &mut self.host_filter else {
            return Ok(false);
        };
        let (netlink, index) = (&mut self.netlink, self.interface.index);
        let mut addresses = netlink.addresses().doing("list the host's addresses")?;
        addresses.retain(|address| address.interface == index);
        // If one fails, the other is still installed.
        let nftables = self.lock.require_nftables()?;
        if let Some(Bypass::Routed { ports }) = &self.bypass {
            return filter.install(nftables, &link.name, &addresses, ports);
        }
        let filter_was_missing = filter.install(nftables, &link.name, &addresses, &[]);
        Ok(guard::install(netlink, index, &link.name)? | filter_was_missing?)
    }

    pub fn host_drops(&mut self) -> Option<[u64; DROP_PROTOCOLS.len()]> {
        let filter = self.host_filter.as_ref()?;
        filter.drops(self.lock.nftables.as_mut()?).ok()
    }

    pub fn unguard(&mut self, link: &Link) -> Result<(), Error> {
        if let Some(nftables) = &mut self.lock.nftables {
            host_filter::remove(nftables, &link.name)?;
        }
        if !recorded_changes(link).has(Changes::GUARDED) {
            // A port that was closed before it existed has rules, but no mark. A wire's kernel need
            // not have routing rules at all.
            let _ = guard::remove_rules(&mut self.netlink, &link.name);
            return Ok(());
        }
        guard::remove(&mut self.netlink, self.interface.index, &link.name)
    }

    pub fn remove_program(&mut self, mode: XdpMode) -> Result<(), Error> {
        let Interface { name, index, .. } = &self.interface;
        let removed = self.netlink.detach_xdp(*index, mode);
        removed.doing_with(NET_ADMIN, format!("remove the XDP program from {name}"))
    }

    pub fn set_flag(&mut self, flag: LinkFlags, on: bool) -> Result<(), Error> {
        self.netlink
            .set_flag(self.interface.index, flag, on)
            .doing_with(
                NET_ADMIN,
                format!("change the flags of {}", self.interface.name),
            )
    }

    pub fn add_mark(&mut self, link: &Link, mark: Mark) -> Result<(), Error> {
        if marks(link).any(|present| present == mark) {
            return Ok(());
        }
        self.netlink
            .add_name(self.interface.index, mark.to_string())
            .doing_with(NET_ADMIN, format!("mark {} as picket's", link.name))
    }

    /// Records `change` as made or undone, and keeps the rest of the interface's mark.
    pub fn amend(&mut self, change: Changes, made: bool) -> Result<(), Error> {
        let link = self.link()?;
        let attached = link.xdp.map(|xdp| xdp.program);
        let own = marks(&link).find(|mark| Some(mark.program) == attached);
        let mark = Mark {
            index: self.interface.index,
            program: own.map_or(0, |mark| mark.program),
            changes: recorded_changes(&link).with(change, made),
        };
        self.add_mark(&link, mark)?;
        self.remove_marks(&link, Some(mark))
    }

    /// Leaves `mark` as the interface's only one.
    pub fn record(&mut self, mark: Mark) -> Result<(), Error> {
        let link = self.link()?;
        self.add_mark(&link, mark)?;
        self.remove_marks(&link, Some(mark))
    }

    pub fn remove_marks(&mut self, link: &Link, keep: Option<Mark>) -> Result<(), Error> {
        for mark in marks(link).filter(|&mark| Some(mark) != keep) {
            self.netlink
                .remove_name(self.interface.index, mark.to_string())
                .doing_with(
                    NET_ADMIN,
                    format!("remove picket's mark from {}", link.name),
                )?;
        }
        Ok(())
    }
}

pub fn marks(link: &Link) -> impl Iterator<Item = Mark> {
    link.alternative_names
        .iter()
        .filter_map(|name| Mark::parse(name))
}

/// A crash can leave several marks, and then a change in any of them may have been made.
pub fn recorded_changes(link: &Link) -> Changes {
    marks(link).fold(Changes::default(), |all, mark| all.with(mark.changes, true))
}
