//! Feeds records to simulated workers, and puts their verdicts back in capture order.

use std::collections::VecDeque;
use std::sync::Arc;

use picket_engine::{
    Arrival, DeniedRequest, Frame, FrameResult, Packet, RequestSummary, Settings, Setup,
    Simulation, Sink,
};
use picket_model::{Policy, Timestamp};
use picket_policy::{Compiler, Side, Snapshot};

use super::capture::Record;
use super::error::Error;
use super::link::ReplayFrame;
use super::sides::{self, SideMap};

/// The memory for packets that wait behind a held fragment. Past this limit the fragment is dropped,
/// so that memory stays bounded even if the capture's clock stands still.
const MAX_WAITING_BYTES: usize = 256 << 20;

/// A packet with its final verdict.
pub struct PacketResult {
    /// Its bytes are kept only if it was dropped.
    pub record: Record,
    pub frame: FrameResult,
    pub packet: Option<Packet>,
    /// The request that it completed, if policy denies that.
    pub request: Option<Box<DeniedRequest>>,
    /// The side that it came from, and the side that it was going to.
    pub sides: [Side; 2],
    /// The policy that judged it.
    pub snapshot: Arc<Snapshot>,
}

/// The packets from number `first` on. Each is `None` until the engine gives its verdict.
struct ReorderBuffer {
    first: u64,
    packets: VecDeque<Option<PacketResult>>,
    /// The sum of their [`footprint`]s.
    bytes: usize,
    /// Of the frame that is about to be emitted.
    request: Option<Box<DeniedRequest>>,
    snapshot: Arc<Snapshot>,
}

/// Roughly the memory that a waiting packet takes.
fn footprint(record: &Record) -> usize {
    let name = record.interface.1.as_ref().map_or(0, |name| name.len());
    // The queue's capacity is up to twice its length.
    2 * size_of::<PacketResult>() + record.bytes.len() + name
}

impl Sink<ReplayFrame> for ReorderBuffer {
    fn emit(
        &mut self,
        arrival: Arrival<ReplayFrame>,
        result: FrameResult,
        packet: Option<&Packet>,
    ) {
        let mut record = arrival.frame.record;
        if result.verdict.forwards() {
            self.bytes -= std::mem::take(&mut record.bytes).len();
        }
        let at = (record.number - self.first) as usize;
        self.packets[at] = Some(PacketResult {
            record,
            frame: result,
            packet: packet.copied(),
            request: self.request.take(),
            sides: [arrival.from, arrival.to],
            snapshot: self.snapshot.clone(),
        });
    }

    fn request_denied(
        &mut self,
        _: FrameResult,
        _: [Side; 2],
        _: &Packet,
        request: &RequestSummary,
    ) {
        self.request = Some(request.describe().into());
    }

    fn wake(&mut self, _worker: usize) {}
}

pub struct Replayer {
    policy: Policy,
    compiler: Compiler,
    snapshot: Arc<Snapshot>,
    side_map: SideMap,
    simulation: Simulation<ReplayFrame>,
    waiting: ReorderBuffer,
}

impl Replayer {
    pub fn new(
        policy: &Policy,
        side_map: SideMap,
        settings: Settings,
        workers: usize,
    ) -> Result<Self, Error> {
        let (sides, count) = side_map.sides();
        // Border rules expire on the capture's clock, which starts at zero.
        let (policy, mut compiler) = (policy.clone().as_of(Timestamp(0)), Compiler::new(sides));
        let snapshot = compiler.compile(&policy)?;
        Ok(Self {
            policy,
            compiler,
            snapshot: snapshot.clone(),
            side_map,
            simulation: Simulation::new(Setup::seeded(settings, workers, count, 0)),
            waiting: ReorderBuffer {
                first: 1,
                packets: VecDeque::new(),
                bytes: 0,
                request: None,
                snapshot,
            },
        })
    }

    /// Gives a capture's next record to the engine.
    pub fn push(&mut self, record: Record) -> Result<(), Error> {
        let now = Timestamp(record.time.as_secs());
        if self.snapshot.next_expiry().is_some_and(|time| time <= now) {
            self.snapshot = self.compiler.compile(&self.policy.clone().as_of(now))?;
            self.waiting.snapshot = self.snapshot.clone();
        }
        let frame = ReplayFrame::new(record)?;
        let [from, to] = self.side_map.crossing(&frame, &self.snapshot)?;
        let queue = match self.simulation.workers().len() {
            1 => 0,
            _ => sides::queue(frame.bytes()),
        };
        if self.waiting.bytes >= MAX_WAITING_BYTES {
            self.finish();
        }
        self.waiting.packets.push_back(None);
        self.waiting.bytes += footprint(&frame.record);
        self.simulation
            .advance(&self.snapshot, frame.record.time.into(), &mut self.waiting);
        self.simulation.deliver(
            &self.snapshot,
            queue,
            Arrival { frame, from, to },
            &mut self.waiting,
        );
        Ok(())
    }

    /// Drops the fragments that are still held.
    pub fn finish(&mut self) {
        self.simulation.drop_fragments(&mut self.waiting);
    }

    /// The next packet in capture order, if its verdict is final.
    pub fn next_result(&mut self) -> Option<PacketResult> {
        let result = self.waiting.packets.pop_front_if(|it| it.is_some())??;
        self.waiting.first += 1;
        self.waiting.bytes -= footprint(&result.record);
        Some(result)
    }
}
