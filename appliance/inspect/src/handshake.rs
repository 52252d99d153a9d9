//! Agrees with the server on where the stream starts.
//!
//! A client can send several SYNs, and make the server discard all but one. If the server began to
//! read even a byte later than the box, a header's value could be its request line. So the start is
//! taken from the server's SYN-ACK, and the client must acknowledge that very SYN-ACK.

use crate::{Refusal, Segment};

/// Linux takes a SYN cookie from a segment that is up to this many bytes from the real start.
const COOKIE_SLACK: i32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Unanswered,
    Answered,
    /// The client has acknowledged a SYN-ACK.
    Acknowledged,
    /// The server has sent a segment of the connection since.
    Confirmed,
    /// After that, the client has sent another SYN.
    Reopening,
}

#[derive(Debug)]
pub struct Handshake {
    stage: Stage,
    /// The sequence number of the client's first byte.
    pub origin: u32,
    /// How many bytes came with the SYN.
    pub syn_len: u32,
    /// The sequence number of the server's first byte. With SYN cookies each SYN-ACK may have
    /// another, so the last two are kept until the client has chosen.
    server_origins: [u32; 2],
}

impl Handshake {
    pub fn new(origin: u32) -> Self {
        Self {
            stage: Stage::Unanswered,
            origin,
            syn_len: 0,
            server_origins: [0; 2],
        }
    }

    pub fn server_origin(&self) -> u32 {
        self.server_origins[0]
    }

    pub fn is_unanswered(&self) -> bool {
        self.stage == Stage::Unanswered
    }

    pub fn is_confirmed(&self) -> bool {
        matches!(self.stage, Stage::Confirmed | Stage::Reopening)
    }

    pub fn on_client_syn(&mut self) {
        if self.stage == Stage::Confirmed {
            self.stage = Stage::Reopening;
        }
    }

    /// Checks any segment from the client but a SYN.
    #[inline]
    pub fn on_client_ack(&mut self, segment: &Segment<'_>) -> Result<(), Refusal> {
        if self.is_confirmed() {
            return Ok(());
        }
        // An empty segment before the start is a keepalive.
        let start = segment.seq.wrapping_sub(self.origin).cast_signed();
        if (1..=COOKIE_SLACK).contains(&start) || start < 0 && segment.len > 0 {
            return Err(Refusal::Early);
        }
        let is_known = |ack: &u32| !self.is_unanswered() && self.server_origins.contains(ack);
        self.server_origins = [segment.ack.filter(is_known).ok_or(Refusal::Early)?; 2];
        self.stage = Stage::Acknowledged;
        Ok(())
    }

    /// Notes any segment from the server but a SYN, and returns whether it is of this connection.
    #[inline]
    pub fn on_server_ack(&mut self) -> bool {
        if self.stage == Stage::Acknowledged || self.stage == Stage::Answered && self.syn_len > 0 {
            self.stage = Stage::Confirmed;
        }
        self.is_confirmed()
    }

    /// Returns whether `segment`, which acknowledges `ack`, begins another stream.
    pub fn on_syn_ack(&mut self, segment: &Segment<'_>, ack: u32) -> Result<bool, Refusal> {
        let (server_origin, taken) = (segment.seq.wrapping_add(1), ack.wrapping_sub(self.origin));
        let is_same_start = taken == 0 || taken == self.syn_len;
        match self.stage {
            Stage::Unanswered if is_same_start => {
                (self.stage, self.server_origins) = (Stage::Answered, [server_origin; 2]);
            }
            _ if is_same_start && self.server_origins.contains(&server_origin) => {}
            Stage::Answered if is_same_start => {
                self.server_origins = [server_origin, self.server_origins[0]];
            }
            Stage::Acknowledged if is_same_start => {}
            // A late copy from an earlier connection.
            Stage::Confirmed => {}
            // The server may have accepted either.
            Stage::Acknowledged => return Err(Refusal::LostPosition),
            _ if (1..self.syn_len).contains(&taken) => return Err(Refusal::LostPosition),
            _ => {
                *self = Self::new(ack);
                (self.stage, self.server_origins) = (Stage::Answered, [server_origin; 2]);
                return Ok(true);
            }
        }
        Ok(false)
    }
}
