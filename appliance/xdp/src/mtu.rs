//! The largest frames that a buffer can hold.

/// The largest MTU that a port may have. Few switches go higher.
pub const MAX_MTU: u32 = 9216;

pub(crate) const SMALL_BUFFER: u32 = 2048;
pub(crate) const LARGE_BUFFER: u32 = 4096;

/// The kernel keeps this much at the start of each buffer for itself.
pub(crate) const HEADROOM: u32 = 256;
/// An Ethernet header with two VLAN tags, and the checksum that some cards leave on.
const FRAMING: u32 = 14 + 2 * 4 + 4;

/// The bytes that a card can be relied on to write to one large buffer in zero-copy mode. Intel's
/// cards round the room in a buffer down to whole KiB, so a small buffer would hold only 1,024.
pub(crate) const ZERO_COPY_ROOM: u32 = (LARGE_BUFFER - HEADROOM) / 1024 * 1024;

/// In zero-copy mode a frame spans several buffers above this MTU, which few drivers support.
pub(crate) const MAX_ZERO_COPY_MTU: u32 = ZERO_COPY_ROOM - FRAMING;

/// In copy mode a frame spans several buffers above this MTU, which needs Linux 6.6.
pub const MAX_SINGLE_BUFFER_MTU: u32 = single_buffer_mtu(LARGE_BUFFER);

/// The largest MTU whose frames fit one buffer in copy mode. The room is rounded down because newer
/// kernels keep some of it at the buffer's end.
pub(crate) const fn single_buffer_mtu(buffer_size: u32) -> u32 {
    (buffer_size - HEADROOM) / 512 * 512 - FRAMING
}
