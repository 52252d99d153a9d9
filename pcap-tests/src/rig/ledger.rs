//! Keeps account of every frame that enters the engine.

use picket_engine::{Arrival, Frame, FrameResult, MAX_REJECT_LEN, Packet, Sink, build_reject};
use picket_policy::Side;

/// A frame's number in the ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(usize);

pub struct Numbered {
    ticket: Ticket,
    bytes: Vec<u8>,
    wire_len: usize,
}

impl Frame for Numbered {
    fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn wire_len(&self) -> usize {
        self.wire_len
    }

    fn buffers(&self) -> usize {
        self.wire_len.div_ceil(2048).max(1)
    }
}

/// What became of a frame.
#[derive(Clone, Debug)]
pub struct Settled {
    pub outcome: FrameResult,
    pub packet: Option<Packet>,
    /// The frame that rejects it.
    pub answer: Option<Vec<u8>>,
    pub from: Side,
    pub wire_len: usize,
}

#[derive(Default)]
pub struct Ledger(Vec<Option<Settled>>);

impl Ledger {
    /// `bytes` are the start of a frame of `wire_len` bytes.
    pub fn issue(&mut self, bytes: Vec<u8>, wire_len: usize) -> (Ticket, Numbered) {
        let ticket = Ticket(self.0.len());
        self.0.push(None);
        let frame = Numbered {
            ticket,
            bytes,
            wire_len,
        };
        (ticket, frame)
    }

    pub fn get(&self, ticket: Ticket) -> Option<&Settled> {
        self.0[ticket.0].as_ref()
    }

    pub fn all(&self) -> impl Iterator<Item = Option<&Settled>> {
        self.0.iter().map(Option::as_ref)
    }
}

impl Sink<Numbered> for Ledger {
    fn emit(&mut self, arrival: Arrival<Numbered>, outcome: FrameResult, packet: Option<&Packet>) {
        let Numbered { ticket, bytes, .. } = &arrival.frame;
        let reply =
            |packet| build_reject(bytes, packet, &mut [0; MAX_REJECT_LEN]).map(<[u8]>::to_vec);
        let settled = Settled {
            outcome,
            packet: packet.copied(),
            answer: packet.filter(|_| outcome.reject).and_then(reply),
            from: arrival.from,
            wire_len: arrival.frame.wire_len,
        };
        let earlier = self.0[ticket.0].replace(settled);
        assert!(earlier.is_none(), "{ticket:?} was settled twice");
    }

    fn wake(&mut self, _worker: usize) {}
}
