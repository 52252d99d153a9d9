//! How frames enter and leave the engine.

use picket_policy::{RuleId, Side};

use crate::{CloseReason, DropReason, FrameResult, Packet, Record, Verdict};

/// An owned handle on an Ethernet frame.
pub trait Frame {
    /// The frame's start: all of it, its first buffer, or as much as was captured.
    fn bytes(&self) -> &[u8];

    /// The length of the whole frame.
    fn wire_len(&self) -> usize {
        self.bytes().len()
    }

    /// How many buffers it keeps from the NIC while it is held.
    fn buffers(&self) -> usize {
        1
    }
}

impl Frame for &[u8] {
    #[inline]
    fn bytes(&self) -> &[u8] {
        self
    }
}

/// A frame that wants to cross from one side to another.
#[derive(Debug)]
pub struct Arrival<F> {
    pub frame: F,
    pub from: Side,
    pub to: Side,
}

/// Where a worker's results go.
pub trait Sink<F> {
    /// Takes a frame back, perhaps later than it arrived and on another worker. `packet` is what
    /// it was judged as, if it could be read and was IP.
    fn emit(&mut self, arrival: Arrival<F>, outcome: FrameResult, packet: Option<&Packet>);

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
