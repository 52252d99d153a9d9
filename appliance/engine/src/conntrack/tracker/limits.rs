//! Applies the limits and audits of border rules. Without such rules, each call is one comparison.

use std::sync::atomic::Ordering::Relaxed;

use picket_policy::{BorderMatches, Connection, MeterId, Snapshot};

use super::state::{Context, Tracker};
use crate::conntrack::admission::locate_connection;
use crate::conntrack::index::Slot;
use crate::settings::DenyAction;
use crate::wire::{End, Key};
use crate::{DropReason, FrameResult, Packet, Sink};

fn border_matches(key: &Key, opener: End, snapshot: &Snapshot) -> BorderMatches {
    let mut connection = Connection::default();
    locate_connection(key, opener, snapshot, &mut connection);
    snapshot.border_matches(&connection)
}

impl Tracker {
    /// Counts the flow that `packet` opens against its rule's limit, and reports the audited rules
    /// that it meets. The caller must give the meter to the flow's slot, or remove the flow from it.
    #[inline(never)]
    pub(super) fn apply_border_terms<F>(
        &self,
        packet: &Packet,
        cx: Context<'_>,
        sink: &mut impl Sink<F>,
    ) -> Result<Option<MeterId>, FrameResult> {
        let matches = border_matches(&packet.key, packet.sender, cx.snapshot);
        let meters = cx.snapshot.meters();
        let mut meter = None;
        if let Some(rule) = matches.limit {
            let admitted = meters.of(rule).filter(|it| {
                let limit = it.limit.unwrap_or_default();
                meters.table[it.meter].try_add_flow(limit, cx.time.0)
            });
            let refusal = FrameResult {
                rule: Some(rule),
                reject: self.settings.enforcement.deny == DenyAction::Reject,
                ..DropReason::RuleLimit.into()
            };
            meter = Some(admitted.ok_or(refusal)?.meter);
        }
        let sides = [packet.sender, packet.sender.other()].map(|end| packet.key.side(end));
        for rule in matches.audits {
            if let Some(it) = meters.of(rule) {
                meters.table[it.meter].audited.fetch_add(1, Relaxed);
            }
            sink.audited(rule, sides, packet);
        }
        Ok(meter)
    }

    /// Counts an open flow against the limit of the rule that allows it now. No limit cuts it.
    #[inline]
    pub(super) fn update_meter(&mut self, slot: Slot, snapshot: &Snapshot) {
        let flow = &self.table[slot];
        if !snapshot.has_limits_or_audits() || flow.phase.is_finished() {
            return self.table.release_meter(slot);
        }
        let (meters, rule) = (
            snapshot.meters(),
            border_matches(&flow.key, flow.opener, snapshot).limit,
        );
        let meter = rule.and_then(|rule| meters.of(rule)).map(|it| it.meter);
        if meter != self.table.meter(slot) {
            self.table.release_meter(slot);
            if let Some(meter) = meter {
                meters.table[meter].add_flow();
                self.table.set_meter(slot, meter, &meters.table);
            }
        }
    }
}
