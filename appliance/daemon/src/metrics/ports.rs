//! Metrics of the configured ports, of the NICs beneath them, and of unjudged VLANs.

use std::sync::atomic::Ordering::Relaxed;

use super::page::Page;
use crate::state::DaemonState;

impl DaemonState<'_, '_> {
    pub(super) fn port_states(&self, page: &mut Page) {
        let mut family = page.gauge(
            "port_up",
            "Whether the port, or a NIC beneath one, has a link.",
        );
        for port in self.ports {
            family.add(&[("port", &port.name)], self.has_link(port));
        }
        let is_port = |name: &str| self.ports.iter().any(|port| port.name == name);
        for nic in self.nics.iter().filter(|nic| !is_port(&nic.name)) {
            family.add(&[("port", &nic.name)], nic.carrier.load(Relaxed));
        }
        let mut family = page.gauge(
            "port_held_down",
            "Whether picket has set the port down because its partner has no link.",
        );
        for port in self.ports {
            family.add(&[("port", &port.name)], self.is_held_down(port));
        }
        let mut family = page.gauge(
            "port_missing",
            "Whether the port's interface was removed, or cannot be used as it is.",
        );
        for port in self.ports {
            family.add(&[("port", &port.name)], port.absence().is_some());
        }
        let mut family = page.gauge(
            "port_member_active",
            "Whether a port on a bond sends by this member.",
        );
        for port in self.ports.iter().filter(|port| port.bond.is_some()) {
            for &nic in &port.nics {
                let labels = [("member", &*self.nics[nic].name), ("port", &*port.name)];
                family.add(&labels, port.active.sends_by(nic));
            }
        }
    }

    pub(super) fn unjudged(&self, page: &mut Page) {
        let Some(unjudged) = &self.workers.unjudged else {
            return;
        };
        let families = [
            (
                "unjudged_packets_total",
                "Frames passed without a verdict, by entry of unjudged_vlans.",
            ),
            (
                "unjudged_bytes_total",
                "Bytes of the frames passed without a verdict.",
            ),
        ];
        for (at, (name, help)) in families.into_iter().enumerate() {
            let mut family = page.counter(name, help);
            for (side, port) in self.sides() {
                for (range, vlans) in unjudged.ranges.iter().enumerate() {
                    let labels = [("port", &*port.name), ("vlan", &*vlans.to_string())];
                    family.add(&labels, unjudged.traffic(range, side)[at]);
                }
            }
        }
    }
}
