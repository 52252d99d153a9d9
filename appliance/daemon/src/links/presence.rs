//! Notices ports that are removed or come back, and bonds whose members change.
//!
//! A removal disturbs no other port: the sockets of the removed NIC just stay idle. A return needs
//! new sockets, and so a new session.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use picket_netdev::Stacking;

use crate::Config;
use crate::config::Mode;
use crate::lock::lock;
use crate::ports::{Attempt, Topology};
use crate::shared::{NicStatus, PortStatus};

pub struct Presence<'a> {
    config: &'a Config,
    ports: &'a [PortStatus],
    nics: &'a [NicStatus],
    /// The last look found a change. An interface that is being removed can seem changed once.
    has_seen_change: bool,
}

impl<'a> Presence<'a> {
    pub fn new(config: &'a Config, ports: &'a [PortStatus], nics: &'a [NicStatus]) -> Self {
        Self {
            config,
            ports,
            nics,
            has_seen_change: false,
        }
    }

    /// Records why each port that is out of use is so, and returns whether to bind again.
    /// `is_present` says, by port, whether its interface is still the one that the session found.
    pub fn needs_new_sockets(&mut self, is_present: &[bool], stacking: &Stacking) -> bool {
        let bound = |(port, &is_present): (&PortStatus, &bool)| {
            let nics = port.nics.iter().map(|&nic| &self.nics[nic]);
            let nics = nics.filter(|nic| !nic.is_gone.load(Relaxed));
            let nics = Vec::from_iter(nics.map(|nic| nic.index));
            Some((port.index.filter(|_| is_present)?, nics))
        };
        let bound = Vec::from_iter(self.ports.iter().zip(is_present).map(bound));
        let is_whole = |(port, bound): (&PortStatus, &Option<(u32, Vec<u32>)>)| {
            bound.as_ref().is_some_and(|(_, nics)| match port.bond {
                Some(bond) => (stacking.members_of(bond).map(|member| &member.index)).eq(nics),
                None => !nics.is_empty(),
            })
        };
        let is_whole = Vec::from_iter(self.ports.iter().zip(&bound).map(is_whole));
        let topology = (is_whole.contains(&false))
            .then(|| Topology::find(self.config, Attempt::Later).ok())
            .flatten();
        let mut changed = None;
        for (at, found) in topology.iter().flat_map(Topology::numbers).enumerate() {
            // A member of a wire is of no use without its partner.
            let found =
                found.filter(|(_, nics)| self.config.mode == Mode::Routed || !nics.is_empty());
            if !is_whole[at] && found.is_some() && found != bound[at] {
                changed = Some(&self.ports[at].name);
            }
        }
        for (at, port) in self.ports.iter().enumerate() {
            let layout = topology.as_ref().map(|topology| &topology.ports[at]);
            let absence = layout.and_then(|layout| layout.absence());
            let absence = absence.filter(|_| !is_whole[at]);
            let mut known = lock(&port.absence);
            // A port that has returned stays absent until it has sockets.
            if *known != absence && (absence.is_some() || bound[at].is_some()) {
                absence.iter().for_each(|absence| log::error!("{absence}"));
                *known = absence;
            }
        }
        let is_certain = mem::replace(&mut self.has_seen_change, changed.is_some());
        let changed = changed.filter(|_| is_certain);
        changed.inspect(|name| log::warn!("{name} is back, or has other NICs; binding again"));
        changed.is_some()
    }
}
