//! Several workers taking turns on one thread, on a clock that the caller moves.

use picket_policy::Snapshot;

use crate::{Arrival, Frame, Setup, Sink, Time, Worker};

pub struct Simulation<F> {
    workers: Vec<Worker<F>>,
    batch: Vec<Arrival<F>>,
    now: Time,
}

impl<F: Frame> Simulation<F> {
    pub fn new(setup: Setup) -> Self {
        Self {
            workers: setup.build(),
            batch: Vec::with_capacity(1),
            now: Time::default(),
        }
    }

    pub fn workers(&mut self) -> &mut [Worker<F>] {
        &mut self.workers
    }

    pub fn now(&self) -> Time {
        self.now
    }

    /// Advances the clock to `now`, and runs all maintenance that becomes due.
    pub fn advance(&mut self, snapshot: &Snapshot, now: Time, sink: &mut impl Sink<F>) {
        if now > self.now {
            self.now = now;
            for worker in &mut self.workers {
                while worker.maintain(snapshot, now, sink) {}
            }
        }
    }

    /// Delivers one frame to the worker that serves `queue`, and completes any handoff.
    pub fn deliver(
        &mut self,
        snapshot: &Snapshot,
        queue: usize,
        arrival: Arrival<F>,
        sink: &mut impl Sink<F>,
    ) {
        self.deliver_together(snapshot, [(queue, arrival)], sink);
    }

    /// Delivers all the frames before any worker polls its handoff rings.
    pub fn deliver_together(
        &mut self,
        snapshot: &Snapshot,
        arrivals: impl IntoIterator<Item = (usize, Arrival<F>)>,
        sink: &mut impl Sink<F>,
    ) {
        let count = self.workers.len();
        for (queue, arrival) in arrivals {
            self.batch.push(arrival);
            self.workers[queue % count].receive(snapshot, self.now, &mut self.batch, sink);
        }
        while let Some(worker) = self.workers.iter_mut().find(|worker| worker.has_handoffs()) {
            worker.poll(snapshot, self.now, sink);
        }
    }

    /// Drops every datagram that is still incomplete.
    pub fn drop_fragments(&mut self, sink: &mut impl Sink<F>) {
        self.workers
            .iter_mut()
            .for_each(|worker| worker.drop_fragments(sink));
    }
}
