//! Sequence bounds for one direction of a TCP connection, after van Rooij, "Real Stateful TCP
//! Packet Filtering in IP Filter" (2001).
//!
//! The box sees each segment before its receiver does and cannot know whether it arrives, so every
//! bound is the highest value seen, not the latest.

use crate::wire::{Scale, Segment, Seq};

/// How far outside a small window a segment may still be: one unscaled window.
const MIN_SLACK: u32 = 66_000;

/// Caps that keep the accepted range well short of the whole sequence space.
const MAX_SLACK: u32 = 1 << 28;
const MAX_HISTORY: u64 = 1 << 29;

/// Used when the window scale was not seen. It allows windows of 256 MiB.
const ASSUMED_SHIFT: u8 = 12;

/// What one end has sent and advertised.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Half {
    /// The sequence number after the last byte that this end has sent.
    pub end: Seq,
    /// How much of that the other end has acknowledged.
    pub acked: Seq,
    /// The furthest that the other end's window has reached.
    pub limit: Seq,
    /// The largest window that it has advertised, before scaling.
    pub window: u16,
    /// The SYN's option until both SYNs are seen, then the negotiated shift.
    pub scale: Scale,
    pub flags: u8,
}

impl Half {
    /// This end's sequence numbers are known.
    pub const SEEN: u8 = 1;
    pub const SENT_FIN: u8 = 2;
    pub const SENT_RESET: u8 = 4;
    /// This end went on sending after a reset, or its reset overtook its last segments.
    pub const DOUBTFUL_RESET: u8 = 8;

    /// The state after `syn`, before any answer.
    pub fn opening(syn: &Segment) -> Self {
        Self {
            end: syn.end,
            acked: syn.seq + 1,
            limit: syn.end,
            window: syn.window,
            scale: syn.scale,
            flags: Self::SEEN,
        }
    }

    /// An end whose SYN was not seen.
    pub fn unknown() -> Self {
        Self {
            window: u16::MAX,
            scale: Scale(ASSUMED_SHIFT),
            ..Self::default()
        }
    }

    #[inline(always)]
    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// Sets this end's position from a mid-stream segment, which cannot be verified.
    pub fn adopt(&mut self, end: Seq) {
        (self.end, self.acked, self.limit) = (end, end, end);
    }

    /// Allows for a window scale that may or may not be in force.
    pub fn assume_scaling(&mut self) {
        if self.scale == Scale(0) {
            self.scale = Scale(ASSUMED_SHIFT);
        }
    }

    /// Whether `ack` acknowledges this end's SYN and nothing that it has not sent.
    pub fn is_answered_by(&self, ack: Seq) -> bool {
        ack.is_between(self.acked, self.end)
    }

    /// Applies what the two SYNs negotiated. Windows scale only if both asked for it, and the
    /// windows in the SYNs themselves never do.
    pub fn synchronise(a: &mut Self, b: &mut Self) {
        (a.limit, b.limit) = (a.acked + b.window.into(), b.acked + a.window.into());
        let scales = [a.scale, b.scale];
        for half in [a, b] {
            half.scale = match half.scale {
                _ if scales.contains(&Scale::ABSENT) => Scale(0),
                Scale::UNKNOWN => Scale(ASSUMED_SHIFT),
                known => known,
            };
            half.window = half.window.div_ceil(1 << half.scale.0);
        }
    }

    #[inline(always)]
    fn scaled(&self, window: u16) -> u32 {
        u32::from(window) << (self.scale.0 & 0xf)
    }

    /// How far outside this end's window a segment may be and still pass.
    #[inline(always)]
    pub fn slack(&self) -> u32 {
        self.scaled(self.window).clamp(MIN_SLACK, MAX_SLACK)
    }

    /// A lower bound on this end's initial sequence number, given that it has sent `sent` bytes.
    pub fn first(&self, sent: u64) -> Seq {
        self.end - sent.min(MAX_HISTORY) as u32
    }

    /// The oldest number that a delayed duplicate may carry, after `sent` bytes.
    #[inline(always)]
    pub fn oldest(&self, receiver: &Self, sent: u64) -> Seq {
        self.acked - (sent.min(MAX_HISTORY) as u32 + receiver.slack())
    }

    /// The newest number that a segment may start at.
    #[inline(always)]
    pub fn newest(&self, receiver: &Self) -> Seq {
        self.limit + receiver.slack()
    }

    /// Records a valid segment from this end. Returns the right edge of the window that it
    /// advertises, for the other end's [`Self::receive_ack`].
    #[inline(always)]
    pub fn send(&mut self, segment: &Segment) -> Seq {
        self.end = self.end.later(segment.end);
        self.window = self.window.max(segment.window);
        segment.ack + self.scaled(segment.window)
    }

    #[inline(always)]
    pub fn receive_ack(&mut self, ack: Seq, limit: Seq) {
        (self.acked, self.limit) = (self.acked.later(ack), self.limit.later(limit));
    }
}
