//! A pass over a worker's flows for a reader that sums their traffic.

use super::api::Worker;
use crate::{FlowView, Frame};

/// How many slots one call reads. It keeps a call to a few microseconds.
const STEP: u32 = 128;

impl<F: Frame> Worker<F> {
    /// Like [`Worker::scan`], but copies no flow, and includes those that are about to expire.
    #[inline]
    pub fn visit_flows(
        &self,
        from: u32,
        mut visit: impl FnMut(FlowView<'_>) -> bool,
    ) -> Option<u32> {
        let table = &self.dispatcher.tracker.table;
        let end = table.high_water().min(from.saturating_add(STEP));
        let refused = (from..end).find(|&slot| {
            let flow = &table[slot];
            !flow.key.is_vacant() && !visit(FlowView::new(slot, flow))
        });
        refused.or((end < table.high_water()).then_some(end))
    }
}
