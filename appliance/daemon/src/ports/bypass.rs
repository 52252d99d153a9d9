//! Whether the box fails open or closed, and putting that into the kernel. `docs/stopped.md` has the
//! order of each change.

use std::collections::BTreeSet;

use picket_engine::settings;
use picket_netdev::{Forwarding, Netlink};
use picket_xdp::{Bypass, Interface};

use super::find::interfaces_of;
use super::open::Claimed;
use super::topology::link_of;
use crate::config::Mode;
use crate::shared::BlockStore;
use crate::{Config, Error};

/// Why the box must fail closed, or `None` if it may fail open.
pub fn why_closed(config: &Config, mode: settings::Mode, has_blocks: bool) -> Option<&'static str> {
    if mode == settings::Mode::Enforce {
        Some("it enforces")
    } else if config.paired && config.mode == Mode::Wire {
        Some("it is one of a pair of wires, and two that pass would form a loop")
    } else {
        has_blocks.then_some("a block is in force")
    }
}

/// As [`why_closed`], for the configuration and the saved blocks. Blocks that cannot be read count.
pub fn why_closed_at_start(config: &Config) -> Option<&'static str> {
    let has_blocks = !BlockStore::is_empty_in(config.state_dir());
    why_closed(config, config.settings().enforcement.mode, has_blocks)
}

/// The bypass of every routed port.
pub fn routed_bypass(config: &Config) -> Bypass {
    // The kernel matches an interface's main name, and the configuration may give another.
    let main_name = |(_, name): (usize, &str)| {
        let link = Interface::find(name)
            .ok()
            .and_then(|found| link_of(&found).ok());
        link.map_or_else(|| name.into(), |link| link.name)
    };
    Bypass::Routed {
        ports: config.interfaces().map(main_name).collect(),
    }
}

/// The configured interfaces that exist.
pub fn present(config: &Config) -> impl Iterator<Item = Interface> {
    (config.interfaces()).filter_map(|(_, name)| Interface::find(name).ok())
}

/// Whether the kernel is set up to pass the traffic between the ports while no daemon takes it.
pub fn fails_open(config: &Config) -> bool {
    present(config).filter(picket_xdp::fails_open).count() >= 2
}

/// As [`fails_open`], for two sides that have a link.
pub fn passes_in_kernel(config: &Config) -> bool {
    let passes = |port: Interface| {
        link_of(&port).is_ok_and(|link| link.carrier) && picket_xdp::fails_open(&port)
    };
    let passing = (config.interfaces()).filter(|(_, name)| Interface::find(name).is_ok_and(passes));
    BTreeSet::from_iter(passing.map(|(table, _)| config.side_of(table).0)).len() >= 2
}

/// Whether a routed port has an IPv6 address, and this kernel would not forward its packets.
pub fn lacks_ipv6_forwarding(config: &Config) -> bool {
    if config.mode == Mode::Wire || Forwarding::is_possible_for_ipv6() {
        return false;
    }
    let ports = Vec::from_iter(present(config).map(|port| port.index));
    let addresses = Netlink::open().and_then(|mut netlink| netlink.addresses());
    (addresses.unwrap_or_default().iter())
        .any(|one| one.address.is_ipv6() && one.is_global && ports.contains(&one.interface))
}

/// Closes every interface that fails open and that no daemon has. That includes those which the
/// configuration no longer names, since they may still join the same clusters. It tries them all.
pub fn close_unclaimed(config: &Config) -> Result<(), Error> {
    let close = |name: &String| match Interface::find(name) {
        Err(picket_xdp::Error::NoInterface { .. }) => Ok(()),
        found => picket_xdp::close_bypass(found?),
    };
    // The ports come first, and for them it waits for a daemon that is just ending.
    let mut closed = Vec::from_iter(interfaces_of(config)?.iter().map(close));
    // A port that was removed, or made anew, has no mark. Its table still lets the kernel forward.
    let is_marked = |port| link_of(&port).is_ok_and(|link| picket_xdp::is_marked(&link));
    for (table, name) in config.interfaces() {
        if config.mode == Mode::Routed
            && !Interface::find(name).is_ok_and(is_marked)
            && picket_xdp::was_routed_port(name)
        {
            let services = config.ports[table].host_services.clone();
            closed.push(picket_xdp::guard_missing(name, services));
        }
    }
    for name in picket_xdp::left_open()? {
        log::warn!("closing {name}, which an earlier audit left open");
        closed.push(close(&name));
    }
    Ok(closed.into_iter().collect::<Result<(), _>>()?)
}

impl Claimed {
    /// Says whether the ports are to fail open. Nothing changes until they are attached, or until
    /// [`Claimed::apply_bypass`].
    pub fn plan_bypass(&mut self, config: &Config, is_open: bool) {
        let routed = (is_open && config.mode == Mode::Routed).then(|| routed_bypass(config));
        let numbers = Vec::from_iter(self.nics.iter().map(|nic| nic.interface().index));
        for (at, nic) in self.nics.iter_mut().enumerate() {
            nic.plan_bypass(match config.mode {
                Mode::Wire => is_open.then(|| Bypass::Wire {
                    partner: numbers[at ^ 1],
                }),
                Mode::Routed => routed.clone(),
            });
        }
        (self.stacked.iter_mut().flatten()).for_each(|port| port.plan_bypass(routed.clone()));
    }

    /// Tries every interface that still exists, even after one fails.
    pub fn apply_bypass(&mut self) -> Result<(), Error> {
        let nics = self.nics.iter_mut().map(|nic| nic.apply_bypass());
        let stacked = self.stacked.iter_mut().flatten();
        let mut results = Vec::from_iter(nics.chain(stacked.map(|port| port.apply_bypass())));
        results.retain(|result| !matches!(result, Err(picket_xdp::Error::NoInterface { .. })));
        Ok(results.into_iter().collect::<Result<(), _>>()?)
    }
}
