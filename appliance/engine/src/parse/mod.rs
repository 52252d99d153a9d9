//! Parses a frame into a [`Packet`]. No frame can make this code panic or loop.

mod context;
mod cursor;
mod fast_path;
mod host_cache;
mod icmp;
mod ip;
mod link;
mod payload;
mod transport;
mod tunnel;
mod walk;

pub use context::Parser;
pub use host_cache::{Host, HostCache, HostKind};
pub use payload::{Payload, PayloadReader};
pub use tunnel::Overlay;
pub use walk::Assembled;

use crate::{Arrival, Frame, Packet};

/// Writes into `packet` to avoid a copy. `parser` is lazy because most frames do not need it.
#[inline(always)]
pub fn parse<'a, F: Frame>(
    arrival: &Arrival<F>,
    packet: &mut Packet,
    parser: impl Fn() -> Parser<'a>,
) {
    let (frame, len) = (arrival.frame.bytes(), arrival.frame.wire_len());
    if fast_path::segment(frame, len, [arrival.from, arrival.to], packet).is_none() {
        parser().parse_other(arrival, packet);
    }
    if cfg!(debug_assertions) {
        let mut walked = *packet;
        parser().walk(arrival, None, &mut walked);
        assert_eq!(*packet, walked, "a shortcut and the walk disagree");
    }
}

impl Parser<'_> {
    #[inline(never)]
    fn parse_other<F: Frame>(self, arrival: &Arrival<F>, packet: &mut Packet) {
        let (frame, len) = (arrival.frame.bytes(), arrival.frame.wire_len());
        if fast_path::datagram(self, frame, len, [arrival.from, arrival.to], packet).is_none() {
            self.walk(arrival, None, packet);
        }
    }
}
