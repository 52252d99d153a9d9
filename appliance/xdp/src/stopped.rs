//! Ports that no daemon has: closing them at boot, and finding and closing those that fail open.
//!
//! Nothing here attaches an XDP program. That would fix its mode, and on some drivers the MTU and the
//! queues, before the network manager has set them.

use netlink_packet_route::link::LinkFlags;
use picket_netdev::nftables::Nftables;
use picket_netdev::{Forwarding, Link, Netlink};

use crate::error::Context;
use crate::filter::{Filter, Hook};
use crate::host_filter::{self, HostService};
use crate::lock::{self, USE_NFTABLES};
use crate::locked::{Bypass, Locked, recorded_changes};
use crate::mark::Changes;
use crate::port::{active_offloads, is_marked, turn_off};
use crate::{Error, Interface, guard};

/// Makes a port of a wire drop every frame, or pass it to `partner`. Returns whether it passes.
pub fn guard_wire(interface: Interface, partner: Option<u32>) -> Result<bool, Error> {
    let mut locked = Locked::new(interface)?;
    let link = locked.link()?;
    locked.bypass = (partner.map(|partner| Bypass::Wire { partner })).filter(|_| may_open(&link));
    if locked.bypass.is_none() {
        return drop_all(&mut locked, &link).map(|()| false);
    }
    let offloads = active_offloads(&link)?;
    let was_down = !link.up && !recorded_changes(&link).has(Changes::HELD_DOWN);
    let changes = Changes::of_offloads(&offloads)
        .with(Changes::PROMISCUOUS, !link.promiscuous)
        .with(Changes::RAISED, was_down);
    locked.amend(changes.with(Changes::BYPASS, true), true)?;
    locked.open_bypass()?;
    turn_off(&link, &offloads)?;
    locked.set_flag(LinkFlags::Promisc, true)?;
    locked.set_flag(LinkFlags::Up, true)?;
    Ok(true)
}

/// Closes the host's services to a routed port, but for `services`. Without a `bypass` it also stops
/// the kernel's forwarding. Returns whether the kernel forwards.
pub fn guard_routed(
    interface: Interface,
    services: Vec<HostService>,
    bypass: Option<Bypass>,
) -> Result<bool, Error> {
    let mut locked = Locked::new(interface)?;
    let link = locked.link()?;
    locked.plan_guards(services)?;
    locked.bypass = bypass.filter(|_| may_open(&link));
    locked.amend(Changes::GUARDED, true)?;
    locked.apply_routed_bypass()?;
    Ok(locked.bypass.is_some())
}

/// Closes a routed port whose interface does not exist yet, or not any more.
pub fn guard_missing(name: &str, services: Vec<HostService>) -> Result<(), Error> {
    let ruled = guard::install_rules(&mut open_netlink()?, name);
    host_filter::install_by_name(&mut Nftables::open().doing(USE_NFTABLES)?, name, services)?;
    ruled.map(drop)
}

/// Makes a port that fails open fail closed. It leaves any other interface alone.
pub fn close_bypass(interface: Interface) -> Result<(), Error> {
    if !may_fail_open(&interface) {
        return Ok(());
    }
    let mut locked = Locked::new(interface)?;
    let link = locked.link()?;
    if !recorded_changes(&link).has(Changes::GUARDED) {
        return drop_all(&mut locked, &link);
    }
    guard::install(&mut locked.netlink, locked.interface.index, &link.name)?;
    locked.remove_unplanned_bypass()
}

/// The names of the interfaces that may fail open, and that no picket holds.
pub fn left_open() -> Result<Vec<String>, Error> {
    let (mut netlink, mut names) = (open_netlink()?, Vec::new());
    for interface in &nix::net::if_::if_nameindex().doing("list the interfaces")? {
        let link = netlink.link(interface.index());
        let link = link.doing("read the settings of an interface")?;
        let is_open = |link: &Link| recorded_changes(link).has(Changes::BYPASS);
        let link = link.filter(|link| is_open(link) && !lock::is_held(interface.index()));
        names.extend(link.map(|link| link.name));
    }
    Ok(names)
}

/// Whether picket has begun to open the port, and has not finished closing it.
pub fn may_fail_open(interface: &Interface) -> bool {
    read(interface).is_some_and(|(_, link)| recorded_changes(&link).has(Changes::BYPASS))
}

/// Whether the kernel is set up to pass the port's traffic. This needs no privileges.
pub fn fails_open(interface: &Interface) -> bool {
    read(interface).is_some_and(|(mut netlink, link)| {
        let changes = recorded_changes(&link);
        let mut has_filter = |hook: Hook| hook.has_filter(&mut netlink, interface.index);
        changes.has(Changes::BYPASS)
            && match changes.has(Changes::GUARDED) {
                true => {
                    !has_filter(Hook::Egress) && Forwarding::Ipv4.is_on(&link.name) == Some(true)
                }
                false => has_filter(Hook::Ingress),
            }
    })
}

/// Only a daemon opens a port that picket has closed.
fn may_open(link: &Link) -> bool {
    !is_marked(link) || recorded_changes(link).has(Changes::BYPASS)
}

fn drop_all(locked: &mut Locked, link: &Link) -> Result<(), Error> {
    locked.amend(Changes::default(), true)?;
    Filter::DropAll.install(&mut locked.netlink, locked.interface.index, &link.name)?;
    locked.amend(Changes::BYPASS, false)
}

fn read(interface: &Interface) -> Option<(Netlink, Link)> {
    let mut netlink = Netlink::open().ok()?;
    let link = netlink.link(interface.index).ok()??;
    Some((netlink, link))
}

fn open_netlink() -> Result<Netlink, Error> {
    Netlink::open().doing("open a netlink socket")
}
