//! How results leave the engine.

use picket_policy::RuleId;

use crate::{Arrival, CloseReason, DropReason, FrameResult, Packet, Record, Verdict};

/// Where a worker's results go.
pub trait Sink<F> {
    /// Takes a frame back, perhaps later than it arrived and on another worker. `packet` is what
    /// it was judged as, if it could be read and was IP.
    fn emit(&mut self, arrival: Arrival<F>, result: FrameResult, packet: Option<&Packet>);

    /// Why a frame that is about to be settled with `verdict`, which forwards, cannot be sent on.
    /// It is then settled as a drop, in audit mode too.
    #[inline]
    fn forwarding_error(
        &mut self,
        _arrival: &Arrival<F>,
        _verdict: Verdict,
        _packet: &Packet,
    ) -> Option<DropReason> {
        None
    }

    /// Hears that `worker` has been handed frames and must [`poll`](crate::Worker::poll).
    fn wake(&mut self, worker: usize);

    /// Hears each stage's deciding rule when the opening of a connection is judged.
    fn rule_hit(&mut self, _rule: RuleId) {}

    /// Hears of each flow once, when it will carry no more packets.
    fn flow_closed(&mut self, _flow: &Record, _ending: CloseReason) {}
}
