//! Metrics of the mode, the saved flows, the flow log, the traffic record and the pair.

use std::sync::atomic::Ordering::Relaxed;

use picket_control::reports::Role;
use picket_engine::settings::Mode;
use picket_traffic::Recorder;

use super::page::Page;
use crate::state::DaemonState;

impl DaemonState<'_, '_> {
    pub(super) fn operation(&self, page: &mut Page) {
        page.gauge(
            "audit_mode",
            "Whether traffic that policy denies is forwarded.",
        )
        .add(&[], self.policy.mode() == Mode::Audit);
        page.gauge(
            "fails_open",
            "Whether the kernel passes all traffic if picket stops.",
        )
        .add(&[], self.bypass.is_open());
        self.hold(page);
        page.gauge(
            "flows_saved",
            "Whether flows are being saved for a restart.",
        )
        .add(&[], !self.saving_fails.load(Relaxed));
        let log = self.flow_log;
        page.counter("flow_log_lines_total", "Events written to the flow log.")
            .add(&[], log.written.load(Relaxed));
        page.counter("flow_log_lost_total", "Events missing from the flow log.")
            .add(&[("reason", "rate_limit")], log.over_rate.load(Relaxed))
            .add(&[("reason", "overflow")], log.overflowed.load(Relaxed))
            .add(&[("reason", "write_error")], log.unwritable.load(Relaxed));
        let Some(record) = self.recorder.map(Recorder::health) else {
            return;
        };
        page.gauge(
            "traffic_saved",
            "Whether the traffic record is being saved.",
        )
        .add(&[], record.problem.is_none());
        page.gauge(
            "traffic_file_bytes",
            "The size of the traffic record's file.",
        )
        .add(&[], record.file_bytes);
        page.counter(
            "traffic_missed_total",
            "What the traffic record had no room for.",
        )
        .add(&[("kind", "flow")], record.missed_flows)
        .add(&[("kind", "denial")], record.missed_denials)
        .add(&[("kind", "event")], record.lost_events);
    }

    pub(super) fn pair(&self, page: &mut Page) {
        let Some(pair) = self.pair else { return };
        let status = self.pair_status(pair);
        page.gauge("pair_active", "Whether this box is the active one.")
            .add(&[], status.role == Role::Active);
        page.gauge(
            "pair_standby_ready",
            "Whether the other box could take over from this one.",
        )
        .add(&[], status.standby_ready);
        page.counter(
            "pair_updates_total",
            "Flow updates exchanged with the other box.",
        )
        .add(&[("direction", "sent")], pair.sent.load(Relaxed))
        .add(&[("direction", "received")], pair.received.load(Relaxed));
        page.counter(
            "pair_unplaced_total",
            "The other box's flows that did not fit in the table.",
        )
        .add(&[], pair.unplaced.load(Relaxed));
        page.counter(
            "pair_overflows_total",
            "Times that the standby fell too far behind.",
        )
        .add(&[], self.tap.overflows.load(Relaxed));
    }
}
