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

    /// Moves the clock on to `now`, and lets the workers do all that falls due.
    pub fn advance(&mut self, snapshot: &Snapshot, now: Time, sink: &mut impl Sink<F>) {
        if now > self.now {
            self.now = now;
            for worker in &mut self.workers {
                while worker.maintain(snapshot, now, sink) {}
            }
        }
    }

    /// Lets one frame arrive at the worker that serves `queue`, and follows every handoff.
    pub fn deliver(
        &mut self,
        snapshot: &Snapshot,
        queue: usize,
        arrival: Arrival<F>,
        sink: &mut impl Sink<F>,
    ) {
        self.deliver_together(snapshot, [(queue, arrival)], sink);
    }

    /// Lets frames arrive before any worker looks at what it was handed.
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

    /// Gives up on every datagram that is still incomplete.
    pub fn drop_fragments(&mut self, sink: &mut impl Sink<F>) {
        self.workers
            .iter_mut()
            .for_each(|worker| worker.drop_fragments(sink));
    }
}
