//! Metrics of traffic, flows, ports and buffers.
//!
//! Each series exists from the start, so that a rate sees its first increase. The number of series
//! depends only on the configuration.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use picket_engine::{Counter, Counters, DropReason, ForwardReason, Verdict};
use picket_netdev::Netlink;
use picket_policy::Side;

use super::page::Page;
use crate::shared::{NicStatus, PortStatus, WorkerStatus};
use crate::state::DaemonState;

impl DaemonState<'_, '_> {
    /// Each side with its first port, whose name labels all of the side's frames.
    pub(super) fn sides(&self) -> impl Iterator<Item = (Side, &PortStatus)> {
        let first_port = |side| Some((side, self.ports.iter().find(|port| port.side == side)?));
        (0..).map(Side).map_while(first_port)
    }

    fn total(&self, of: impl Fn(&Counters) -> &Counter) -> u64 {
        self.sum(|counters| of(counters).get())
    }

    fn statuses(&self) -> impl Iterator<Item = &WorkerStatus> {
        self.workers.handles.iter().map(|handle| &*handle.status)
    }

    pub(super) fn traffic(&self, page: &mut Page) {
        let mut by_verdict = |name, help, count: fn(&Counters, Side, Verdict) -> u64| {
            let mut family = page.counter(name, help);
            for (side, port) in self.sides() {
                for (word, forwards) in [("forward", true), ("drop", false)] {
                    let verdicts = Verdict::all().filter(|verdict| verdict.forwards() == forwards);
                    let sum: u64 = verdicts
                        .map(|verdict| self.sum(|c| count(c, side, verdict)))
                        .sum();
                    family.add(&[("port", &port.name), ("verdict", word)], sum);
                }
            }
        };
        by_verdict(
            "packets_total",
            "Frames judged, by the port they came in on.",
            Counters::packets,
        );
        by_verdict(
            "bytes_total",
            "Bytes of the frames judged, from the Ethernet header on.",
            Counters::bytes,
        );

        page.counter(
            "tunnelled_packets_total",
            "Frames judged by the packet inside their overlay.",
        )
        .add(&[], self.total(|c| &c.tunnelled_packets));
        page.counter(
            "opaque_packets_total",
            "Forwarded WireGuard and ESP packets, whose contents no policy saw.",
        )
        .add(&[], self.total(|c| &c.opaque_packets));
        page.counter(
            "rejects_total",
            "Resets and ICMP errors due for denied packets.",
        )
        .add(&[("result", "sent")], self.total(|c| &c.rejects_sent))
        .add(
            &[("result", "suppressed")],
            self.total(|c| &c.rejects_suppressed),
        );
    }

    pub(super) fn reasons(&self, page: &mut Page) {
        let mut by_reason = |name, help, verdicts: Vec<Verdict>| {
            let mut family = page.counter(name, help);
            for (side, port) in self.sides() {
                for &verdict in &verdicts {
                    let labels = [("port", &*port.name), ("reason", verdict.reason())];
                    family.add(
                        &labels,
                        self.sum(|counters| counters.packets(side, verdict)),
                    );
                }
            }
        };
        let reasons = |verdict: fn(DropReason) -> Verdict| {
            DropReason::ALL.iter().copied().map(verdict).collect()
        };
        let forwards = ForwardReason::ALL
            .iter()
            .copied()
            .map(Verdict::Forward)
            .collect();
        by_reason(
            "forwards_total",
            "Frames forwarded, by reason. Excludes those forwarded only because of audit mode.",
            forwards,
        );
        by_reason(
            "drops_total",
            "Frames dropped, by reason.",
            reasons(Verdict::Drop),
        );
        by_reason(
            "audited_total",
            "Frames forwarded only because of audit mode, by reason.",
            reasons(Verdict::Audit),
        );
    }

    pub(super) fn flows(&self, page: &mut Page) {
        page.gauge("flows", "Flows in the table.")
            .add(&[], self.total(|c| &c.flows));
        page.gauge("flows_limit", "Flows that the table has room for.")
            .add(&[], self.total(|c| &c.flow_capacity));
        let used = |c: &Counters| c.flows.get() as f64 / c.flow_capacity.get().max(1) as f64;
        page.gauge(
            "flow_table_use_ratio",
            "How full the fullest worker's share of the table is.",
        )
        .add(
            &[],
            self.engines.iter().map(|c| used(c)).fold(0.0, f64::max),
        );
        page.counter(
            "flow_events_total",
            "Flows opened, expired, evicted and revoked.",
        )
        .add(&[("event", "opened")], self.total(|c| &c.flows_opened))
        .add(&[("event", "expired")], self.total(|c| &c.flows_expired))
        .add(&[("event", "evicted")], self.total(|c| &c.flows_evicted))
        .add(&[("event", "revoked")], self.total(|c| &c.flows_revoked));
        page.gauge(
            "fragment_buffers",
            "Buffers taken by fragments that wait for the rest of their datagram.",
        )
        .add(&[], self.total(|c| &c.fragments_held));
        page.gauge(
            "inspected_flows",
            "Flows whose requests are being inspected.",
        )
        .add(&[], self.total(|c| &c.flows_inspected));
        page.gauge(
            "inspection_buffer_bytes",
            "Buffers that inspected flows hold.",
        )
        .add(&[], self.total(|c| &c.inspection_bytes));
        page.counter(
            "requests_total",
            "HTTP requests and ClientHellos that policy judged.",
        )
        .add(&[("verdict", "allow")], self.total(|c| &c.requests_allowed))
        .add(&[("verdict", "deny")], self.total(|c| &c.requests_denied));
    }

    pub(super) fn workers(&self, page: &mut Page) {
        page.counter(
            "handoffs_total",
            "Frames passed to the worker that owns their flow.",
        )
        .add(&[], self.total(|c| &c.handoffs));
        let mut family = page.counter("worker_packets_total", "Frames judged, by worker.");
        for (worker, (counters, handle)) in
            self.engines.iter().zip(&self.workers.handles).enumerate()
        {
            let of_side =
                |(side, _)| Verdict::all().map(move |verdict| counters.packets(side, verdict));
            let labels = [
                ("core", &*handle.core.to_string()),
                ("worker", &*worker.to_string()),
            ];
            family.add(&labels, self.sides().flat_map(of_side).sum::<u64>());
        }
    }

    pub(super) fn host_drops(&self, page: &mut Page) {
        let mut family = page.counter(
            "host_drops_total",
            "Packets for the box itself that were dropped because host_services does not list them.",
        );
        for port in self.ports {
            for (count, protocol) in port
                .host_drops
                .iter()
                .flatten()
                .zip(picket_xdp::DROP_PROTOCOLS)
            {
                family.add(
                    &[("port", &port.name), ("protocol", protocol)],
                    count.load(Relaxed),
                );
            }
        }
    }

    pub(super) fn links(&self, page: &mut Page) {
        let mut family = page.gauge("port_info", "Each port's XDP mode and socket mode.");
        for NicStatus {
            name,
            mode,
            socket_mode,
            ..
        } in self.nics
        {
            family.add(
                &[
                    ("port", name),
                    ("socket_mode", socket_mode),
                    ("xdp_mode", &mode.to_string()),
                ],
                true,
            );
        }
        let mut by_port = |name, help, value: fn(&NicStatus) -> usize| {
            let mut family = page.gauge(name, help);
            for port in self.nics {
                family.add(&[("port", &port.name)], value(port));
            }
        };
        by_port("port_queues", "Receive queues served.", |port| {
            port.probes.len()
        });
        by_port(
            "port_transmit_stalled",
            "Whether a transmit ring of the port has stopped draining.",
            |port| port.transmit_stalled.load(Relaxed).into(),
        );
        let mut family = page.counter(
            "transmit_stalls_total",
            "Times that a transmit ring of the port stopped draining.",
        );
        for port in self.nics {
            family.add(&[("port", &port.name)], port.stalls.stalls.load(Relaxed));
        }
        let mut family = page.counter(
            "nic_drops_total",
            "Received frames that the card or its driver dropped, by the interface's counter.",
        );
        for port in self.nics {
            let Ok(drops) = Netlink::open().and_then(|mut netlink| netlink.link_drops(port.index))
            else {
                continue;
            };
            for (counter, count) in [
                ("rx_dropped", drops.dropped),
                ("rx_fifo_errors", drops.fifo),
                ("rx_length_errors", drops.too_long),
                ("rx_missed_errors", drops.missed),
            ] {
                family.add(&[("counter", counter), ("port", &port.name)], count);
            }
        }
    }

    pub(super) fn rings(&self, page: &mut Page) {
        let mut empty = Vec::new();
        let mut family = page.counter(
            "ring_drops_total",
            "Frames lost before or after their verdict between picket and the driver.",
        );
        for (at, port) in self.nics.iter().enumerate() {
            let kernel: Vec<_> = port
                .probes
                .iter()
                .filter_map(|probe| probe.read())
                .collect();
            let overflows = || self.statuses().map(|status| &status.overflows[at]);
            let counts: [(&str, u64); _] = [
                ("rx_split", kernel.iter().map(|k| k.receive_split).sum()),
                (
                    "tx_dropped",
                    kernel.iter().map(|k| k.transmit_dropped).sum(),
                ),
                ("tx_stalled", port.stalls.abandoned.load(Relaxed)),
                ("rx_dropped", kernel.iter().map(|k| k.receive_dropped).sum()),
                (
                    "rx_ring_full",
                    kernel.iter().map(|k| k.receive_ring_full).sum(),
                ),
                (
                    "invalid_descriptor",
                    kernel
                        .iter()
                        .map(|k| k.receive_invalid + k.transmit_invalid)
                        .sum(),
                ),
                (
                    "tx_ring_full",
                    overflows().map(|o| o.transmit_ring.load(Relaxed)).sum(),
                ),
                (
                    "relay_full",
                    overflows().map(|o| o.relay.load(Relaxed)).sum(),
                ),
            ];
            for (reason, count) in counts {
                family.add(&[("port", &port.name), ("reason", reason)], count);
            }
            empty.push(kernel.iter().map(|k| k.fill_ring_empty).sum::<u64>());
        }
        let mut family = page.counter(
            "fill_ring_empty_total",
            "Times that the driver found no buffer to receive into.",
        );
        for (port, count) in self.nics.iter().zip(empty) {
            family.add(&[("port", &port.name)], count);
        }
    }

    pub(super) fn buffers(&self, page: &mut Page) {
        let sum = |of: fn(&WorkerStatus) -> &AtomicUsize| -> usize {
            self.statuses().map(|status| of(status).load(Relaxed)).sum()
        };
        let free = self.umem.spare() + sum(|status| &status.free_buffers);
        let receiving = sum(|status| &status.receiving_buffers);
        let sending = sum(|status| &status.sending_buffers);
        // The other states are counted directly, so a leaked buffer would show here for ever.
        let held = self
            .umem
            .buffers()
            .saturating_sub(free + receiving + sending);
        page.gauge("umem_buffers", "Frame buffers, by where they are.")
            .add(&[("state", "free")], free)
            .add(&[("state", "receiving")], receiving)
            .add(&[("state", "sending")], sending)
            .add(&[("state", "held")], held);
        page.gauge("umem_buffers_limit", "Total frame buffers.")
            .add(&[], self.umem.buffers());
    }
}
