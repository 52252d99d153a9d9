//! Records every frame that enters the engine, and its verdict.

use picket_engine::{
    Arrival, DeniedRequest, Direction, Frame, FrameResult, MAX_REJECT_LEN, Packet, RequestSummary,
    Sink, build_reject,
};
use picket_policy::Side;

/// A frame's position in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameId(usize);

pub struct TestFrame {
    id: FrameId,
    bytes: Vec<u8>,
    wire_len: usize,
}

impl Frame for TestFrame {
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

/// A frame's result.
#[derive(Clone, Debug)]
pub struct Emitted {
    pub result: FrameResult,
    pub packet: Option<Packet>,
    /// The frame that rejects it.
    pub reject: Option<Vec<u8>>,
    /// The resets that inspection sent because of it.
    pub resets: Vec<(Direction, Vec<u8>)>,
    /// The denied requests that it completed.
    pub requests: Vec<DeniedRequest>,
    pub from: Side,
    pub wire_len: usize,
}

#[derive(Default)]
pub struct FrameLog {
    frames: Vec<Option<Emitted>>,
    /// Both are of the frame that is about to be emitted.
    resets: Vec<(Direction, Vec<u8>)>,
    requests: Vec<DeniedRequest>,
}

impl FrameLog {
    /// `bytes` are the start of a frame of `wire_len` bytes.
    pub fn register(&mut self, bytes: Vec<u8>, wire_len: usize) -> (FrameId, TestFrame) {
        let id = FrameId(self.frames.len());
        self.frames.push(None);
        let frame = TestFrame {
            id,
            bytes,
            wire_len,
        };
        (id, frame)
    }

    pub fn get(&self, id: FrameId) -> Option<&Emitted> {
        self.frames[id.0].as_ref()
    }

    pub fn all(&self) -> impl Iterator<Item = Option<&Emitted>> {
        self.frames.iter().map(Option::as_ref)
    }
}

impl Sink<TestFrame> for FrameLog {
    fn emit(&mut self, arrival: Arrival<TestFrame>, result: FrameResult, packet: Option<&Packet>) {
        let TestFrame { id, bytes, .. } = &arrival.frame;
        let reply =
            |packet| build_reject(bytes, packet, &mut [0; MAX_REJECT_LEN]).map(<[u8]>::to_vec);
        let emitted = Emitted {
            result,
            packet: packet.copied(),
            reject: packet.filter(|_| result.reject).and_then(reply),
            resets: std::mem::take(&mut self.resets),
            requests: std::mem::take(&mut self.requests),
            from: arrival.from,
            wire_len: arrival.frame.wire_len,
        };
        let earlier = self.frames[id.0].replace(emitted);
        assert!(earlier.is_none(), "{id:?} was emitted twice");
    }

    fn send(&mut self, _: &Arrival<TestFrame>, direction: Direction, frame: &[u8]) {
        self.resets.push((direction, frame.into()));
    }

    fn request_denied(
        &mut self,
        _: FrameResult,
        _: [Side; 2],
        _: &Packet,
        request: &RequestSummary,
    ) {
        self.requests.push(request.describe());
    }

    fn wake(&mut self, _worker: usize) {}
}
