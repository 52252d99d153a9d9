//! The fields of an SCTP packet (RFC 9260) that tracking needs.

/// A packet's verification tag and a summary of its chunks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunks {
    pub tag: u32,
    /// The tag that an INIT or INIT ACK asks the other end to use.
    pub offered_tag: u32,
    /// A bit for each low chunk type present.
    kinds: u16,
    /// The T bit: the sender has no association, and returns the tag that it received.
    pub is_reflected: bool,
}

impl Chunks {
    pub const INIT: u8 = 1;
    pub const INIT_ACK: u8 = 2;
    pub const HEARTBEAT: u8 = 4;
    pub const HEARTBEAT_ACK: u8 = 5;
    pub const ABORT: u8 = 6;
    pub const COOKIE_ECHO: u8 = 10;
    pub const COOKIE_ACK: u8 = 11;
    pub const SHUTDOWN_COMPLETE: u8 = 14;

    pub fn new(tag: u32) -> Self {
        Self {
            tag,
            offered_tag: 0,
            kinds: 0,
            is_reflected: false,
        }
    }

    pub fn add(&mut self, kind: u8, flags: u8) {
        self.kinds |= 1u16.checked_shl(kind.into()).unwrap_or(0);
        self.is_reflected |=
            matches!(kind, Self::ABORT | Self::SHUTDOWN_COMPLETE) && flags & 1 != 0;
    }

    pub fn has(&self, kind: u8) -> bool {
        self.kinds & 1 << kind != 0
    }

    pub fn is_only(&self, kind: u8) -> bool {
        self.kinds == 1 << kind
    }

    pub fn is_init(&self) -> bool {
        self.has(Self::INIT)
    }

    /// Whether the packet may open a flow. A multihomed association starts to use another pair of
    /// addresses with a heartbeat.
    pub fn can_open(&self) -> bool {
        self.is_init() && self.tag == 0 || self.is_only(Self::HEARTBEAT)
    }
}
