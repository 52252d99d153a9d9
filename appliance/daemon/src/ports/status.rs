//! The state in which the ports begin a session.

use std::sync::{Arc, Mutex};

use picket_netdev::Stacking;

use super::topology::{PortLayout, Topology};
use crate::Config;
use crate::config::Mode;
use crate::shared::{NicStatus, PortStatus};

/// Also logs the ports that are not plain NICs, and those that are left out.
pub fn describe_ports(
    config: &Config,
    topology: &Topology,
    nics: &[NicStatus],
    stacking: &Stacking,
) -> Vec<PortStatus> {
    let describe = |port: &PortLayout| {
        let stack = port.stack.as_ref();
        if let Some(absence) = port.absence() {
            log::error!("{absence}");
        } else if let Some(stack) = stack.filter(|stack| !stack.is_nic()) {
            let clusters = config.ports[port.table].clusters.join(", ");
            log::info!("{} ({clusters}): {stack}", port.name);
        }
        let status = PortStatus {
            name: port.name.clone(),
            side: port.side,
            index: stack.map(|stack| stack.interface.index),
            vlan: stack.and_then(|stack| stack.vlan),
            bond: stack.and_then(|stack| stack.bond),
            nics: port.nics.clone(),
            active: Arc::default(),
            absence: Mutex::new(port.absence()),
            carrier: false.into(),
            is_guarded: true.into(),
            host_drops: (config.mode == Mode::Routed).then(Default::default),
        };
        status.choose_nics(nics, stacking);
        status
    };
    topology.ports.iter().map(describe).collect()
}
