//! Building a set of workers.

use std::sync::Arc;

use super::api::Worker;
use super::dispatch::Dispatcher;
use super::handoff::{self, Inbox, Outbox};
use super::inspector::Inspector;
use super::new_flows::NewFlows;
use super::output::Output;
use super::pipeline::{STAGED, Staged};
use super::steering::Steering;
use crate::conntrack::{Fragments, Hasher, MAX_FRAMES, Streams, Tracker};
use crate::parse::HostCache;
use crate::{Counters, Frame, Settings, Time};

pub const MAX_WORKERS: usize = 128;

/// What all workers have in common.
pub struct Setup {
    pub settings: Settings,
    /// From 1 to [`MAX_WORKERS`].
    pub workers: usize,
    pub sides: usize,
    /// It must assign flows only to workers below `workers`.
    pub steering: Steering,
    /// The hash key. For real traffic it must be random and kept secret.
    pub secret: [u64; 8],
}

impl Setup {
    /// A setup whose hash keys derive from `seed`, so that a run can be repeated.
    pub fn seeded(settings: Settings, workers: usize, sides: usize, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            settings,
            workers,
            sides,
            steering: Steering::even(workers, random.u64(..)),
            secret: std::array::from_fn(|_| random.u64(..)),
        }
    }

    /// The most buffers that all workers together hold as fragments.
    pub fn held_buffers(settings: &Settings, workers: usize) -> usize {
        // However many workers share the limit, each has room for the largest datagram.
        let limit = settings.fragments.max_buffers.0;
        limit.div_ceil(workers).max(limit.min(MAX_FRAMES)) * workers
    }

    /// The number of slots in each worker's table.
    pub fn flows_per_worker(&self) -> usize {
        self.settings.flows.max.0.div_ceil(self.workers)
    }

    pub fn builders<F>(self) -> Vec<WorkerBuilder<F>> {
        assert!(
            (1..=MAX_WORKERS).contains(&self.workers),
            "the caller checks the number of workers"
        );
        let setup = Arc::new(self);
        let ends = handoff::connect(setup.workers, setup.sides)
            .into_iter()
            .enumerate();
        ends.map(|(number, (outbox, inboxes))| WorkerBuilder {
            setup: setup.clone(),
            number,
            counters: Arc::new(Counters::new(setup.sides)),
            outbox,
            inboxes,
        })
        .collect()
    }

    /// The workers, all built on this thread.
    pub fn build<F: Frame>(self) -> Vec<Worker<F>> {
        self.builders()
            .into_iter()
            .map(WorkerBuilder::build)
            .collect()
    }
}

/// A worker without its tables. Build it on its own thread, so that they are allocated on that
/// core's NUMA node.
pub struct WorkerBuilder<F> {
    setup: Arc<Setup>,
    number: usize,
    counters: Arc<Counters>,
    outbox: Outbox<F>,
    inboxes: Vec<Inbox<F>>,
}

impl<F: Frame> WorkerBuilder<F> {
    pub fn counters(&self) -> &Arc<Counters> {
        &self.counters
    }

    pub fn build(self) -> Worker<F> {
        let (setup, counters) = (&*self.setup, self.counters);
        let settings = Arc::new(setup.settings.clone());
        let hasher = Hasher::new(setup.secret);
        let capacity = setup.flows_per_worker();
        counters.flow_capacity.set(capacity as u64);
        let held = Setup::held_buffers(&settings, setup.workers) / setup.workers;
        Worker {
            staged: Box::new([Staged::default(); STAGED]),
            inboxes: self.inboxes,
            latest: Time::default(),
            dispatcher: Dispatcher {
                number: self.number,
                tracker: Tracker::new(
                    capacity,
                    setup.sides,
                    hasher.clone(),
                    Streams::new(&settings, setup.workers, setup.sides),
                    settings.clone(),
                    counters.clone(),
                ),
                fragments: Fragments::new(
                    held,
                    setup.sides,
                    settings.fragments.timeout.into(),
                    hasher,
                ),
                steering: setup.steering.clone(),
                outbox: self.outbox,
                new_flows: NewFlows::new(),
                hosts: HostCache::new(),
                fragment_chain: Vec::with_capacity(MAX_FRAMES),
                inspector: Inspector::new(settings.clone()),
                output: Output::new(&settings.enforcement, setup.workers, setup.sides, counters),
                settings,
            },
        }
    }
}
