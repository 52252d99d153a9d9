//! The fields of a TCP header that tracking needs.

use std::ops::{Add, Sub};

/// A sequence number. It wraps, so it has no total order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Seq(pub u32);

impl Seq {
    /// Whether going forward from `first` reaches this no later than `last`.
    #[inline(always)]
    pub fn is_between(self, first: Self, last: Self) -> bool {
        self.0.wrapping_sub(first.0) <= last.0.wrapping_sub(first.0)
    }

    #[inline(always)]
    pub fn is_after(self, other: Self) -> bool {
        self.0.wrapping_sub(other.0).cast_signed() > 0
    }

    #[inline(always)]
    pub fn later(self, other: Self) -> Self {
        std::hint::select_unpredictable(other.is_after(self), other, self)
    }
}

impl Add<u32> for Seq {
    type Output = Self;

    #[inline(always)]
    fn add(self, distance: u32) -> Self {
        Self(self.0.wrapping_add(distance))
    }
}

impl Sub<u32> for Seq {
    type Output = Self;

    #[inline(always)]
    fn sub(self, distance: u32) -> Self {
        Self(self.0.wrapping_sub(distance))
    }
}

/// The flags that affect tracking. PSH, URG and the ECN flags are ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flags(u8);

impl Flags {
    pub const FIN: Self = Self(0x01);
    pub const SYN: Self = Self(0x02);
    pub const RST: Self = Self(0x04);
    pub const ACK: Self = Self(0x10);
    pub const FIN_ACK: Self = Self(0x11);
    pub const SYN_ACK: Self = Self(0x12);
    pub const RST_ACK: Self = Self(0x14);

    #[inline(always)]
    pub fn new(byte: u8) -> Self {
        Self(byte & 0x17)
    }

    #[inline(always)]
    pub fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }

    /// SYN and FIN each take a sequence number.
    #[inline(always)]
    pub fn sequence_space(self) -> u32 {
        u32::from(self.has(Self::SYN)) + u32::from(self.has(Self::FIN))
    }

    pub fn is_possible(self) -> bool {
        matches!(
            self,
            Self::SYN | Self::SYN_ACK | Self::ACK | Self::FIN_ACK | Self::RST | Self::RST_ACK
        )
    }
}

/// A SYN's window scale option (RFC 7323).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scale(pub u8);

impl Scale {
    pub const ABSENT: Self = Self(0x40);
    /// The capture cut the options off.
    pub const UNKNOWN: Self = Self(0x80);

    pub fn new(shift: u8) -> Self {
        Self(shift.min(14))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub seq: Seq,
    /// The sequence number after the segment.
    pub end: Seq,
    pub ack: Seq,
    pub window: u16,
    pub flags: Flags,
    pub scale: Scale,
}

impl Segment {
    #[inline]
    pub fn payload_len(&self) -> u32 {
        (self.end.0.wrapping_sub(self.seq.0)).saturating_sub(self.flags.sequence_space())
    }
}
