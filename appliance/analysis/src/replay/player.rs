//! Feeds records to simulated workers, and puts their verdicts back in capture order.

use std::collections::VecDeque;
use std::sync::Arc;

use picket_engine::{Arrival, Frame, FrameResult, Packet, Settings, Setup, Simulation, Sink};
use picket_model::Policy;
use picket_policy::{Compiler, Side, Snapshot};

use super::link::Captured;
use super::{Error, Record, Wiring, wiring};

/// Packets that may wait behind a held fragment. Past this it is given up on, so that memory stays
/// bounded even if the capture's clock stands still.
const MAX_WAITING: usize = 250_000;

/// A packet with its final verdict.
pub struct Played {
    /// Its bytes are kept only if it was dropped.
    pub record: Record,
    pub outcome: FrameResult,
    pub packet: Option<Packet>,
    /// Where it came from and was going.
    pub sides: [Side; 2],
}

/// The packets from number `first` on, each filled in when it is settled.
struct Waiting {
    first: u64,
    packets: VecDeque<Option<Played>>,
}

impl Sink<Captured> for Waiting {
    fn emit(&mut self, arrival: Arrival<Captured>, outcome: FrameResult, packet: Option<&Packet>) {
        let mut record = arrival.frame.record;
        if outcome.verdict.forwards() {
            record.bytes = Vec::new();
        }
        let at = (record.number - self.first) as usize;
        self.packets[at] = Some(Played {
            record,
            outcome,
            packet: packet.copied(),
            sides: [arrival.from, arrival.to],
        });
    }

    fn wake(&mut self, _worker: usize) {}
}

pub struct Player {
    snapshot: Arc<Snapshot>,
    wiring: Wiring,
    simulation: Simulation<Captured>,
    waiting: Waiting,
}

impl Player {
    pub fn new(
        policy: &Policy,
        wiring: Wiring,
        settings: Settings,
        workers: usize,
    ) -> Result<Self, Error> {
        let (sides, count) = wiring.sides();
        Ok(Self {
            snapshot: Compiler::new(sides).compile(policy)?,
            wiring,
            simulation: Simulation::new(Setup::seeded(settings, workers, count, 0)),
            waiting: Waiting {
                first: 1,
                packets: VecDeque::new(),
            },
        })
    }

    pub fn snapshot(&self) -> &Arc<Snapshot> {
        &self.snapshot
    }

    /// Takes a capture's next record.
    pub fn play(&mut self, record: Record) -> Result<(), Error> {
        let frame = Captured::new(record)?;
        let [from, to] = self.wiring.crossing(&frame, &self.snapshot)?;
        let queue = match self.simulation.workers().len() {
            1 => 0,
            _ => wiring::queue(frame.bytes()),
        };
        if self.waiting.packets.len() >= MAX_WAITING {
            self.finish();
        }
        self.waiting.packets.push_back(None);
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

    /// Settles the fragments that are still held.
    pub fn finish(&mut self) {
        self.simulation.drop_fragments(&mut self.waiting);
    }

    /// The next packet in capture order, if its verdict is final.
    pub fn next_played(&mut self) -> Option<Played> {
        let played = self
            .waiting
            .packets
            .pop_front_if(|played| played.is_some())?;
        self.waiting.first += 1;
        played
    }
}
