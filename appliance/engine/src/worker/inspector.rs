//! Gives the tracker the payload of a packet that needs inspection, and sends the resets that follow.

use std::sync::Arc;

use super::output::Output;
use crate::conntrack::{Context, Due, Tracker};
use crate::parse::{HostCache, Parser, PayloadReader};
use crate::wire::is_rejectable;
use crate::{Arrival, DropReason, Frame, FrameResult, Packet, Settings, Sink};

pub struct Inspector {
    settings: Arc<Settings>,
    payloads: PayloadReader,
}

impl Inspector {
    pub fn new(settings: Arc<Settings>) -> Self {
        let payloads = PayloadReader::new();
        Self { settings, payloads }
    }

    /// The result of `packet`, which was parsed from `arrival` and has `later` fragments.
    #[inline(never)]
    pub fn decide<F: Frame>(
        &mut self,
        due: Due,
        (arrival, later, packet): (&Arrival<F>, &[Arrival<F>], &Packet),
        (tracker, output, hosts): (&mut Tracker, &mut Output, &HostCache),
        cx: Context<'_>,
        sink: &mut impl Sink<F>,
    ) -> FrameResult {
        let parser = Parser {
            tunnels: &self.settings.tunnels,
            snapshot: cx.snapshot,
            hosts,
        };
        let Some(payload) = self.payloads.read((arrival, later), packet, parser) else {
            return DropReason::Truncated.into();
        };
        let bytes = (later.iter().chain([arrival])).map(|it| it.frame.wire_len());
        let (result, resets) = tracker.inspect(due, (packet, bytes.sum()), payload, cx, sink);
        let frame = arrival.frame.bytes();
        // A flow is cut once, but packets without a flow can come at any rate.
        if let Some(resets) = resets
            && !output.is_auditing
            && is_rejectable(frame, packet)
            && (!matches!(due, Due::Pickup) || output.may_reject(arrival.from, cx.time))
        {
            resets.build(frame, packet, |direction, reset| {
                sink.send(arrival, direction, reset);
            });
        }
        result
    }
}
