//! The frames that callers give to the engine.

use picket_policy::Side;

/// An owned handle on an Ethernet frame.
pub trait Frame {
    /// Whether frames come from a capture. One that was taken above segmentation offload has long
    /// packets whose IP length is 0, and the frame's length is used for those.
    const IS_CAPTURED: bool = false;

    /// The frame's start: all of it, its first buffer, or as much as was captured.
    fn bytes(&self) -> &[u8];

    /// The length of the whole frame.
    fn wire_len(&self) -> usize {
        self.bytes().len()
    }

    /// As much of the frame as can be read. One of several buffers is copied to `scratch`.
    #[inline]
    fn contiguous<'a>(&'a self, _scratch: &'a mut [u8]) -> &'a [u8] {
        self.bytes()
    }

    /// How many packet buffers the frame occupies: at least one.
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

/// A received frame, with the side that it came from and the side that it would go to.
#[derive(Debug)]
pub struct Arrival<F> {
    pub frame: F,
    pub from: Side,
    pub to: Side,
}
