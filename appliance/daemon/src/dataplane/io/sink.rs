//! Carries out the engine's verdicts.

use picket_engine::{
    Arrival, Direction, DropReason, FrameResult, MAX_REJECT_LEN, Packet, Sink, Verdict,
    build_reject,
};
use picket_policy::Side;
use picket_xdp::Frame;

use super::frame::EngineFrame;
use super::transmit::WorkerIo;

impl WorkerIo<'_, '_> {
    /// A wire finds no forwarding errors, so it need not be asked for them.
    pub fn is_routed(&self) -> bool {
        self.router.is_some()
    }
}

impl<'u> Sink<EngineFrame<'u>> for WorkerIo<'_, 'u> {
    #[inline(always)]
    fn emit(
        &mut self,
        arrival: Arrival<EngineFrame<'u>>,
        result: FrameResult,
        packet: Option<&Packet>,
    ) {
        let Arrival {
            frame: EngineFrame(frame),
            from,
            to,
        } = arrival;
        if result.verdict.forwards() {
            return self.forward(frame, to);
        }
        if let Some(packet) = packet.filter(|_| result.reject) {
            reject(self, &frame, packet, from);
        }
        self.release(frame);
    }

    #[inline(always)]
    fn forwarding_error(
        &mut self,
        arrival: &Arrival<EngineFrame<'u>>,
        verdict: Verdict,
        packet: &Packet,
    ) -> Option<DropReason> {
        self.check_route(arrival, verdict, packet)
    }

    #[cold]
    fn send(&mut self, cause: &Arrival<EngineFrame<'u>>, direction: Direction, frame: &[u8]) {
        match direction {
            Direction::Back => self.send_back(frame, &cause.frame.0, cause.from),
            Direction::Onward => self.send_onward(frame, &cause.frame.0, cause.to),
        }
    }

    #[inline]
    fn wake(&mut self, worker: usize) {
        self.wake_later(worker);
    }
}

#[cold]
fn reject(io: &mut WorkerIo<'_, '_>, frame: &Frame<'_>, packet: &Packet, from: Side) {
    let mut reply = [0; MAX_REJECT_LEN];
    if let Some(reply) = build_reject(frame.bytes(), packet, &mut reply) {
        io.send_back(reply, frame, from);
    }
}
