//! What inspection needs to know of a TCP segment.

#[derive(Clone, Copy, Debug, Default)]
pub struct Segment<'a> {
    pub seq: u32,
    /// `None` without the ACK flag.
    pub ack: Option<u32>,
    pub is_syn: bool,
    pub is_fin: bool,
    pub is_urgent: bool,
    /// The length of the payload.
    pub len: u32,
    /// The payload, or as much of its start as was captured.
    pub payload: &'a [u8],
}

/// The offset of `seq` in a stream that starts at `origin`, given an offset that is `near` it.
/// Sequence numbers wrap, and offsets do not.
#[inline]
pub(crate) fn offset_of(seq: u32, origin: u32, near: i64) -> i64 {
    let distance = seq.wrapping_sub(origin).wrapping_sub(near as u32);
    near + i64::from(distance.cast_signed())
}
