//! Frames in the form that the engine takes.

use picket_engine::{Arrival, DropReason};
use picket_policy::Side;
use picket_xdp::Frame;

/// A frame, as the engine sees it.
pub struct EngineFrame<'u>(pub Frame<'u>);

impl picket_engine::Frame for EngineFrame<'_> {
    #[inline]
    fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }

    #[inline]
    fn wire_len(&self) -> usize {
        self.0.wire_len()
    }

    #[inline]
    fn contiguous<'a>(&'a self, scratch: &'a mut [u8]) -> &'a [u8] {
        let first = self.0.bytes();
        if first.len() == self.0.wire_len() {
            return first;
        }
        self.0.copy_to(scratch).map_or(first, |whole| whole)
    }

    fn buffers(&self) -> usize {
        self.0.buffers()
    }
}

/// Frames dropped outside the engine, which must still count and report them.
pub struct Refused<'u>(Vec<(Arrival<EngineFrame<'u>>, DropReason)>);

impl<'u> Refused<'u> {
    pub fn with_capacity(capacity: usize) -> Self {
        Self(Vec::with_capacity(capacity))
    }

    #[inline]
    pub fn pop(&mut self) -> Option<(Arrival<EngineFrame<'u>>, DropReason)> {
        self.0.pop()
    }

    pub fn add(&mut self, frame: Frame<'u>, side: Side, reason: DropReason) {
        let arrival = Arrival {
            frame: EngineFrame(frame),
            from: side,
            to: side,
        };
        self.0.push((arrival, reason));
    }
}
