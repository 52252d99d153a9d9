//! How results leave the engine.

use picket_policy::{RuleId, Side};

use crate::{
    Arrival, CloseReason, Direction, DropReason, FlowView, FrameResult, Packet, Record,
    RequestSummary, Verdict,
};

/// Where a worker's results go.
pub trait Sink<F> {
    /// Receives a frame with its verdict, possibly later than it arrived and on another worker.
    /// `packet` is the parsed packet, if the frame was valid IP.
    fn emit(&mut self, arrival: Arrival<F>, result: FrameResult, packet: Option<&Packet>);

    /// Why a frame that is about to be forwarded with `verdict` cannot be sent. It is then emitted
    /// as a drop, even in audit mode.
    #[inline]
    fn forwarding_error(
        &mut self,
        _arrival: &Arrival<F>,
        _verdict: Verdict,
        _packet: &Packet,
    ) -> Option<DropReason> {
        None
    }

    /// Sends a `frame` that the engine has made, by the way that `cause` came or would have gone.
    fn send(&mut self, _cause: &Arrival<F>, _direction: Direction, _frame: &[u8]) {}

    /// Called when `worker` has been handed frames and must [`poll`](crate::Worker::poll).
    fn wake(&mut self, worker: usize);

    /// Called with each stage's deciding rule when a new connection or a request is judged.
    fn rule_hit(&mut self, _rule: RuleId) {}

    /// Called for each audited border rule that would have denied the flow that `packet` opens.
    fn audited(&mut self, _rule: RuleId, _sides: [Side; 2], _packet: &Packet) {}

    /// Called for each denied request that `packet` completes, just before that is emitted. Only in
    /// audit mode can a packet have more than one.
    fn request_denied(
        &mut self,
        _result: FrameResult,
        _sides: [Side; 2],
        _packet: &Packet,
        _request: &RequestSummary,
    ) {
    }

    /// Called when a packet has opened a flow. In audit mode `result` may be a denial.
    #[inline(always)]
    fn flow_opened(&mut self, _flow: FlowView<'_>, _result: FrameResult) {}

    /// Called when a saved flow, or another box's, has been put in the table.
    #[inline(always)]
    fn flow_imported(&mut self, _flow: FlowView<'_>) {}

    /// Called when a flow is about to expire, be evicted or be replaced, whether or not it is cut.
    #[inline(always)]
    fn flow_removed(&mut self, _flow: FlowView<'_>) {}

    /// Called once for each flow, when it will carry no more packets.
    fn flow_closed(&mut self, _flow: &Record, _ending: CloseReason) {}
}
