//! The packet loop.
//!
//! Each round takes a bounded number of frames from each source, so none can starve another. It
//! ends with one system call for each port that has frames to send. A worker sleeps only after a
//! round with no work, since another round costs far less than a sleep that ends at once.

use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use arc_swap::Cache;
use picket_engine::{Arrival, Record, Time, Worker, WorkerBuilder};
use picket_policy::Snapshot;
use picket_xdp::{Linger, Sleeper};

use super::io::{BUDGET, EngineFrame, WorkerIo};
use super::mailbox::FlowMailbox;
use super::observer::{Observed, Observer};
use crate::clock::Clock;
use crate::shared::{Pair, SavedFlows, SharedPolicy};
use crate::{Error, cores};

/// The longest sleep, which is how often an idle worker expires flows and fragments.
const TICK: Duration = Duration::from_millis(100);
/// The sleep while waiting for ring space or free buffers, which no event signals.
const PAUSE: Duration = Duration::from_micros(500);

/// The arguments that are the same for every worker.
#[derive(Clone, Copy)]
pub struct WorkerContext<'a> {
    pub policy: &'a SharedPolicy,
    pub clock: Clock,
    pub spin: bool,
    /// Whether to poll between frames while they come often.
    pub linger: bool,
    pub pair: Option<&'a Pair>,
}

/// The arguments of one worker, besides its sockets.
pub struct WorkerInit<'u> {
    pub engine: WorkerBuilder<EngineFrame<'u>>,
    /// Those of all workers.
    pub flows: SavedFlows,
    pub tombstones: Vec<Record>,
    pub mailbox: FlowMailbox,
    pub observer: Observer,
}

impl<'u> WorkerInit<'u> {
    /// Builds one for each worker, from lists that are indexed by worker.
    pub fn for_each_worker(
        engines: Vec<WorkerBuilder<EngineFrame<'u>>>,
        flows: &SavedFlows,
        tombstones: &[Record],
        mailboxes: Vec<FlowMailbox>,
        observers: Vec<Observer>,
    ) -> Vec<Self> {
        let parts = engines.into_iter().zip(mailboxes).zip(observers);
        let init = |((engine, mailbox), observer)| Self {
            engine,
            flows: flows.clone(),
            tombstones: tombstones.to_vec(),
            mailbox,
            observer,
        };
        parts.map(init).collect()
    }
}

impl WorkerContext<'_> {
    /// Pins the calling thread and forwards frames until told to stop. It sends any start-up error
    /// on `report`, and drops `report` once it is ready.
    pub fn run<'u>(
        self,
        mut io: WorkerIo<'_, 'u>,
        mut init: WorkerInit<'u>,
        report: Sender<Error>,
    ) {
        let handle = io.handle();
        if let Err(cause) = cores::pin(&[handle.core]) {
            return drop(report.send(Error::system("pin a worker to its core")(cause)));
        }
        let mut engine = init.engine.build();
        let mut arrivals = Vec::with_capacity(BUDGET as usize);
        let mut sleeper = Sleeper::new(&handle.stop.doorbell, io.descriptors());
        let mut policies = Cache::new(&self.policy.active);
        let (active, now) = (policies.load(), Instant::now());
        init.observer.is_routed = io.is_routed();
        let sink = &mut init
            .observer
            .watch(&mut io, active, (now, self.clock.at(now)));
        engine.set_mode(active.mode);
        for tombstone in init.tombstones {
            engine.import_tombstone(&tombstone, self.clock.at(now));
        }
        let flows = init.flows.wait();
        if let lost @ 1.. = engine.restore(flows, &active.snapshot, self.clock.at(now), sink) {
            log::warn!("{lost} saved flows found no room; raise `max` under [flows]");
        }
        drop(init.flows);
        let mut linger = Linger::new(now);
        drop(report);

        while !handle.stop.is_set() {
            let (active, now) = (policies.load(), Instant::now());
            handle.status.note_round(now);
            let (snapshot, time) = (&*active.snapshot, self.clock.at(now));
            io.is_standby = self.pair.is_some_and(|pair| !pair.is_active_at(time));
            engine.set_standby(io.is_standby);
            engine.set_mode(active.mode);
            engine.set_stale_clusters(active.freshness.stale_at(time));
            let sink = &mut init.observer.watch(&mut io, active, (now, time));
            let had_frames = round(sink, &mut engine, &mut arrivals, snapshot, time);
            let was_busy = had_frames
                | engine.maintain(snapshot, time, sink)
                | init.mailbox.poll(&mut engine, snapshot, time, sink)
                | sink.count_flows(&engine);
            let finished = io.finish_round();
            if had_frames && self.linger {
                linger.note_traffic(now);
            }
            if was_busy {
                linger.note_work();
            } else if self.spin || linger.keeps_polling(now) {
                std::hint::spin_loop();
            } else {
                sleeper.sleep(if finished { TICK } else { PAUSE });
            }
        }
        if let Some(counter) = init.observer.counter {
            counter.close(&engine);
        }
        init.mailbox
            .close(&mut engine, self.clock.at(Instant::now()));
    }
}

/// Gives the engine up to a budget of frames from each source. True if there were any.
#[inline]
fn round<'u>(
    io: &mut Observed<'_, WorkerIo<'_, 'u>>,
    engine: &mut Worker<EngineFrame<'u>>,
    arrivals: &mut Vec<Arrival<EngineFrame<'u>>>,
    snapshot: &Snapshot,
    now: Time,
) -> bool {
    io.begin_round();
    count_refused(io, engine, snapshot);
    // Frames handed over by other workers go first, since they are older than those in the rings.
    let mut had_frames = engine.poll(snapshot, now, io) > 0;
    had_frames |= io.send_relayed(BUDGET) > 0;
    for socket in 0..io.sockets().len() {
        if io.receive(socket, snapshot, arrivals) {
            engine.receive(snapshot, now, arrivals, io);
            had_frames = true;
        }
        count_refused(io, engine, snapshot);
    }
    had_frames
}

#[inline]
fn count_refused<'u>(
    io: &mut Observed<'_, WorkerIo<'_, 'u>>,
    engine: &mut Worker<EngineFrame<'u>>,
    snapshot: &Snapshot,
) {
    while let Some((arrival, reason)) = io.next_refused() {
        engine.refuse(snapshot, arrival, reason, io);
    }
}
