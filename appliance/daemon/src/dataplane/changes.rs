//! Reports a worker's changed flows to the saver, which also passes them to the standby.
//!
//! Each side has its own pass over the table, and the passes take turns in steps of equal size. So
//! when the reader is the bottleneck, one side's churn does not delay another side's changes.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use picket_engine::{Frame, Record, Time, Worker};
use picket_policy::Side;
use picket_xdp::Doorbell;
use rtrb::Producer;

use crate::clock::unix_time;
use crate::shared::{CHANGES, FlowChange, Resync};

/// The pause between two passes of one side. A flow that changes several times in it, as a short
/// connection does, is reported once.
const PAUSE_MS: u64 = 100;
/// A wall clock that differs from the engine's by more than this has been set.
const CLOCK_STEP: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default)]
struct Pass {
    /// The slot to continue from. `None` between passes.
    next: Option<u32>,
    due: Time,
}

pub struct ChangeReporter {
    changes: Producer<FlowChange>,
    saver: Arc<Doorbell>,
    resync: Arc<Resync>,
    /// The resync that side 0's pass serves, and the last one completed.
    serving: u64,
    served: u64,
    /// By side.
    passes: Box<[Pass]>,
    /// The side that took the last step.
    side: usize,
    /// The earliest of the passes' times.
    due: Time,
}

impl ChangeReporter {
    pub fn new(
        changes: Producer<FlowChange>,
        saver: Arc<Doorbell>,
        resync: Arc<Resync>,
        sides: usize,
    ) -> Self {
        Self {
            changes,
            saver,
            resync,
            serving: 0,
            served: 0,
            passes: vec![Pass::default(); sides].into(),
            side: 0,
            due: Time::default(),
        }
    }

    /// Takes a step, if one is due. True if the next can follow at once.
    #[inline]
    pub fn poll<F: Frame>(&mut self, engine: &mut Worker<F>, now: Time) -> bool {
        now >= self.due && self.step(engine, now)
    }

    /// Reports every flow that has changed or had a packet, waiting for room if it must.
    pub fn close<F: Frame>(mut self, engine: &mut Worker<F>, now: Time) {
        // Saved flows are aged by the wall clock, so after a step of it the idle ones need new stamps.
        match unix_time().abs_diff(Duration::from_millis(now.0)) > CLOCK_STEP {
            true => engine.mark_all_changed(),
            false => engine.mark_active_changed(),
        }
        self.passes.fill(Pass::default());
        self.due = now;
        while self.due <= now && !self.changes.is_abandoned() {
            if !self.step(engine, now) && self.due <= now {
                thread::sleep(Duration::from_micros(200));
            }
        }
        drop(self.changes);
        self.saver.ring();
    }

    /// While the ring is full, changed slots stay marked in the table.
    #[inline(never)]
    fn step<F: Frame>(&mut self, engine: &mut Worker<F>, now: Time) -> bool {
        // One place is reserved for `ResyncDone`.
        let mut room = self.changes.slots().saturating_sub(1);
        let sides = self.passes.len();
        let mut turns = (1..=sides).map(|offset| (self.side + offset) % sides);
        let Some(side) = turns.find(|&side| room > 0 && now >= self.passes[side].due) else {
            return false;
        };
        if side == 0 && self.passes[0].next.is_none() {
            self.serving = self.resync.latest();
            if self.serving != self.served {
                engine.mark_all_changed();
            }
        }
        let from = self.passes[side].next.unwrap_or(0);
        let mut push = |change| {
            let has_room = room > 0;
            room -= usize::from(has_room);
            has_room && self.changes.push(change).is_ok()
        };
        // A tombstone is reported before the slot that its flow has left.
        let opener = Side(side as u8);
        let save = |flow: &Record| push(FlowChange::Tombstone(flow.encode()));
        let next = match engine.take_tombstones(opener, now, save) {
            true => engine.changes(opener, from, now, |slot, flow| {
                push(FlowChange::Slot(slot, flow.map(Record::encode)))
            }),
            false => Some(from),
        };
        let due = Time(now.0 + if next.is_some() { 0 } else { PAUSE_MS });
        (self.side, self.passes[side]) = (side, Pass { next, due });
        self.due = self
            .passes
            .iter()
            .fold(due, |first, pass| first.min(pass.due));
        if side == 0 && next.is_none() && self.served != self.serving {
            self.served = self.serving;
            let _ = self.changes.push(FlowChange::ResyncDone(self.served));
        }
        let queued = CHANGES - self.changes.slots();
        if queued >= CHANGES / 2 || queued > 0 && next.is_none() {
            self.saver.ring();
        }
        now >= self.due
    }
}

#[cfg(test)]
mod tests {
    use picket_engine::{Arrival, FrameResult, Packet, Settings, Setup, Sink};
    use picket_model::Policy;
    use picket_policy::{Compiler, Sides, Snapshot};
    use rtrb::RingBuffer;

    use super::*;

    struct NoFrames;

    impl Frame for NoFrames {
        fn bytes(&self) -> &[u8] {
            &[]
        }

        fn wire_len(&self) -> usize {
            0
        }
    }

    impl Sink<Self> for NoFrames {
        fn emit(&mut self, _: Arrival<Self>, _: FrameResult, _: Option<&Packet>) {}

        fn wake(&mut self, _: usize) {}
    }

    /// An answered UDP flow that `side` opened, from an address of its own.
    fn flow(side: u8, number: u16) -> Record {
        let (mut bytes, [high, low]) = ([0; Record::LEN], number.to_be_bytes());
        bytes[..5].copy_from_slice(&[4, 17, side, 1 - side, 7]);
        bytes[8..12].copy_from_slice(&[10, side, high, low]);
        bytes[24..28].copy_from_slice(&[10, 9, 0, 1]);
        Record::decode(&bytes).unwrap()
    }

    fn allow_all() -> Arc<Snapshot> {
        let text = "version = 1\n[[cluster]]\nname = 'east'\n[[rule]]\naction = 'allow'\n";
        let policy = Policy::parse("policy".as_ref(), text).unwrap();
        Compiler::new(Sides::single()).compile(&policy).unwrap()
    }

    fn engine() -> Worker<NoFrames> {
        let mut settings = Settings::default();
        settings.flows.max.0 = 100_000;
        Setup::seeded(settings, 1, 2, 0).build().remove(0)
    }

    #[test]
    fn a_stop_saves_an_idle_flow_again_only_if_the_clock_was_set() {
        for (step, expected) in [(0, 0), (3600, 1)] {
            let (mut engine, (producer, mut consumer)) = (engine(), RingBuffer::new(CHANGES));
            let now = Time::from(unix_time() - Duration::from_secs(step));
            (engine.import(&flow(0, 1), &allow_all(), now, &mut NoFrames)).unwrap();
            let saver = Arc::new(Doorbell::new().unwrap());
            let mut reporter = ChangeReporter::new(producer, saver, Arc::default(), 2);
            let mut saved = || std::iter::from_fn(|| consumer.pop().ok()).count();
            while reporter.poll(&mut engine, now) {}
            assert_eq!(saved(), 1);
            reporter.close(&mut engine, now);
            assert_eq!(saved(), expected);
        }
    }

    #[test]
    fn of_two_saved_connections_on_the_same_ports_the_later_wins_in_either_order() {
        let aged = |age: u32, idle: u32| {
            let mut bytes = flow(0, 1).encode();
            bytes[48..52].copy_from_slice(&age.to_le_bytes());
            bytes[52..56].copy_from_slice(&idle.to_le_bytes());
            Record::decode(&bytes).unwrap()
        };
        let earlier = aged(9000, 0);
        assert_eq!(earlier.age().as_secs(), 9000);
        for (later, expected) in [(aged(5000, 0), vec![5000]), (aged(5000, 5000), vec![])] {
            for records in [[earlier, later], [later, earlier]] {
                let (mut engine, now, mut ages) = (engine(), Time(1 << 40), Vec::new());
                engine.restore(&records, &allow_all(), now, &mut NoFrames);
                engine.scan(0, now, |flow| {
                    ages.push(flow.age().as_secs());
                    true
                });
                assert_eq!(ages, expected);
            }
        }
    }

    #[test]
    fn a_quiet_sides_change_does_not_wait_for_a_busy_sides_backlog() {
        const BUSY: u16 = 20_000;
        let (snapshot, now) = (allow_all(), Time(1_000_000_000_000));
        for (busy, quiet) in [(0, 1), (1, 0)] {
            let mut engine = engine();
            for flow in (0..BUSY)
                .map(|number| flow(busy, number))
                .chain([flow(quiet, 0)])
            {
                engine.import(&flow, &snapshot, now, &mut NoFrames).unwrap();
            }
            let (producer, mut consumer) = RingBuffer::new(CHANGES);
            let saver = Arc::new(Doorbell::new().unwrap());
            let mut reporter = ChangeReporter::new(producer, saver, Arc::default(), 2);
            let mut openers = Vec::new();
            while reporter.due <= now {
                while reporter.poll(&mut engine, now) {}
                while let Ok(FlowChange::Slot(_, Some(flow))) = consumer.pop() {
                    openers.push(Record::decode(&flow).unwrap().sides()[0]);
                }
            }
            assert_eq!(openers.len(), usize::from(BUSY) + 1);
            assert!(openers[..CHANGES / 2].contains(&Side(quiet)));
        }
    }
}
