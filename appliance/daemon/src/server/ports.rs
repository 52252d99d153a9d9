//! The ports' part of the report that `picket status` prints.

use std::sync::atomic::Ordering::Relaxed;

use picket_control::reports::{NicState, PortState, UnjudgedVlans};
use picket_netdev::XdpMode;
use picket_policy::Side;

use super::context::CommandContext;
use crate::shared::PortStatus;

impl CommandContext<'_, '_> {
    pub(super) fn port_states(&self) -> Vec<PortState> {
        let state = self.state;
        let describe = |(at, port): (usize, &PortStatus)| {
            let nics = port.nics.iter().map(|&nic| (nic, &state.nics[nic]));
            let nics = Vec::from_iter(nics.filter(|(_, nic)| !nic.is_gone.load(Relaxed)));
            let slowest = nics.iter().map(|(_, nic)| nic);
            let slowest = slowest.max_by_key(|nic| nic.mode != XdpMode::Native);
            let beneath = nics.iter().filter(|_| port.is_stacked());
            let is_aggregate = state.is_wire && state.ports.len() > 2;
            PortState {
                interface: port.name.clone(),
                up: state.has_link(port),
                xdp_mode: slowest.map_or("none".into(), |nic| nic.mode.to_string()),
                socket_mode: slowest.map_or("none", |nic| nic.socket_mode).into(),
                queues: nics.iter().map(|(_, nic)| nic.probes.len()).sum(),
                missing: port.absence().is_some(),
                partner: is_aggregate.then(|| state.ports[at ^ 1].name.clone()),
                vlan: port.vlan.map(|tag| tag.id),
                nics: Vec::from_iter(beneath.map(|&(number, nic)| NicState {
                    interface: nic.name.clone(),
                    up: nic.has_link(),
                    active: nic.has_link() && port.active.sends_by(number),
                })),
            }
        };
        state.ports.iter().enumerate().map(describe).collect()
    }

    /// The ports that are missing, and the bonds' members that have no link, unless the box is not
    /// ready for that same reason.
    pub(super) fn port_problems(&self) -> Vec<String> {
        let state = self.state;
        let mut problems = Vec::from_iter(state.ports.iter().filter_map(PortStatus::absence));
        for (at, nic) in state.nics.iter().enumerate() {
            let mut bonds = state.ports.iter().filter(|port| port.bond.is_some());
            let bond = bonds.find(|port| port.nics.contains(&at));
            if let Some(port) = bond.filter(|_| !nic.has_link()) {
                let is_gone = nic.is_gone.load(Relaxed);
                let fault = if is_gone {
                    "was removed"
                } else {
                    "has no link"
                };
                problems.push(format!("{}, beneath {}, {fault}", nic.name, port.name));
            }
        }
        let unready = state.readiness().err();
        problems.retain(|problem| Some(problem) != unready.as_ref());
        problems
    }

    pub(super) fn unjudged_vlans(&self) -> Vec<UnjudgedVlans> {
        let Some(unjudged) = &self.state.workers.unjudged else {
            return Vec::new();
        };
        let packets = |at| (0..2).map(move |side| unjudged.traffic(at, Side(side))[0]);
        let ranges = unjudged.ranges.iter().enumerate();
        Vec::from_iter(ranges.map(|(at, range)| UnjudgedVlans {
            vlans: range.to_string(),
            packets: packets(at).sum(),
        }))
    }
}
