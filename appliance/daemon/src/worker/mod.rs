//! The packet loop. Once it has reported ready, a worker takes no lock, allocates nothing and
//! formats no text.
//!
//! A round takes a bounded share from each source, so none can starve another, and ends with one
//! system call for each port that has frames to send. A worker sleeps only after a round that found
//! nothing: looking again costs far less than a sleep that ends at once.

mod crew;
mod layout;
mod station;

use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use arc_swap::Cache;
use picket_engine::{
    Arrival, DropReason, FrameResult, MAX_REJECT_LEN, Packet, Record, Sink, Time, Verdict, Worker,
    WorkerBuilder, build_reject,
};
use picket_policy::{Side, Snapshot};
use picket_xdp::{Frame, Sleeper};

pub use self::crew::Crew;
pub use self::station::Station;
use crate::clock::Clock;
use crate::events::{Observed, Observer};
use crate::flows::Desk;
use crate::pair::Pair;
use crate::reload::Published;
use crate::{Error, cores};

/// The buffers that a round takes from one source.
const SHARE: u32 = 256;
/// The longest sleep, which is how often an idle worker expires flows and fragments.
const TICK: Duration = Duration::from_millis(100);
/// The sleep while waiting for room or buffers, of which no event tells.
const PAUSE: Duration = Duration::from_micros(500);

/// A frame, as the engine sees it.
pub struct Held<'u>(Frame<'u>);

impl picket_engine::Frame for Held<'_> {
    #[inline]
    fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }

    #[inline]
    fn wire_len(&self) -> usize {
        self.0.wire_len()
    }

    fn buffers(&self) -> usize {
        self.0.buffers()
    }
}

impl<'u> Sink<Held<'u>> for Station<'_, 'u> {
    #[inline]
    fn emit(&mut self, arrival: Arrival<Held<'u>>, outcome: FrameResult, packet: Option<&Packet>) {
        let Arrival {
            frame: Held(frame),
            from,
            to,
        } = arrival;
        if outcome.verdict.forwards() {
            return self.forward(frame, to);
        }
        if let Some(packet) = packet.filter(|_| outcome.reject) {
            reject(self, &frame, packet, from);
        }
        self.release(frame);
    }

    #[inline]
    fn forwarding_error(
        &mut self,
        arrival: &Arrival<Held<'u>>,
        verdict: Verdict,
        packet: &Packet,
    ) -> Option<DropReason> {
        self.find_obstacle(arrival, verdict, packet)
    }

    #[inline]
    fn wake(&mut self, worker: usize) {
        self.wake_later(worker);
    }
}

#[cold]
fn reject(station: &mut Station<'_, '_>, frame: &Frame<'_>, packet: &Packet, from: Side) {
    let mut reply = [0; MAX_REJECT_LEN];
    if let Some(reply) = build_reject(frame.bytes(), packet, &mut reply) {
        station.send_back(reply, frame, from);
    }
}

/// What all workers are given alike.
#[derive(Clone, Copy)]
pub struct Duty<'a> {
    pub policy: &'a Published,
    pub clock: Clock,
    pub spin: bool,
    pub pair: Option<&'a Pair>,
}

/// What one worker is given, besides its sockets.
pub struct Kit<'u> {
    pub engine: WorkerBuilder<Held<'u>>,
    /// Its share of the saved flows.
    pub flows: Vec<Record>,
    pub desk: Desk,
    pub observer: Observer,
}

impl<'u> Kit<'u> {
    /// Each list is by worker.
    pub fn deal(
        engines: Vec<WorkerBuilder<Held<'u>>>,
        flows: Vec<Vec<Record>>,
        desks: Vec<Desk>,
        observers: Vec<Observer>,
    ) -> Vec<Self> {
        let parts = engines.into_iter().zip(flows).zip(desks).zip(observers);
        let kit = |(((engine, flows), desk), observer)| Self {
            engine,
            flows,
            desk,
            observer,
        };
        parts.map(kit).collect()
    }
}

impl Duty<'_> {
    /// Pins the calling thread, says through `report` if that failed, hangs up, and moves frames
    /// until its shift is over.
    pub fn run<'u>(self, mut station: Station<'_, 'u>, mut kit: Kit<'u>, report: Sender<Error>) {
        let post = station.post();
        if let Err(cause) = cores::pin(&[post.core]) {
            return drop(report.send(Error::system("pin a worker to its core")(cause)));
        }
        let mut engine = kit.engine.build();
        let mut arrivals = Vec::with_capacity(SHARE as usize);
        let mut sleeper = Sleeper::new(&post.shift.doorbell, station.descriptors());
        let mut editions = Cache::new(&self.policy.edition);
        let (edition, now) = (editions.load(), Instant::now());
        let sink = &mut kit.observer.watch(&mut station, edition, now);
        restore(
            &mut engine,
            kit.flows,
            &edition.snapshot,
            self.clock.at(now),
            sink,
        );
        drop(report);

        while !post.shift.is_over() {
            let (edition, now) = (editions.load(), Instant::now());
            post.status.note_round(now);
            let (snapshot, time) = (&*edition.snapshot, self.clock.at(now));
            station.is_standby = self.pair.is_some_and(|pair| !pair.is_active_at(time));
            engine.set_standby(station.is_standby);
            let sink = &mut kit.observer.watch(&mut station, edition, now);
            let was_busy = round(sink, &mut engine, &mut arrivals, snapshot, time)
                | kit.desk.attend(&mut engine, snapshot, time, sink);
            let finished = station.finish_round();
            if self.spin {
                std::hint::spin_loop();
            } else if !was_busy {
                sleeper.sleep(if finished { TICK } else { PAUSE });
            }
        }
        kit.desk.close(&mut engine, self.clock.at(Instant::now()));
    }
}

fn restore<'u>(
    engine: &mut Worker<Held<'u>>,
    flows: Vec<Record>,
    snapshot: &Snapshot,
    now: Time,
    sink: &mut impl Sink<Held<'u>>,
) {
    let refusals = flows
        .iter()
        .filter_map(|flow| engine.import(flow, snapshot, now, sink).err());
    if let lost @ 1.. = refusals.filter(|why| *why != DropReason::NoFlow).count() {
        log::warn!("{lost} saved flows found no room; raise `max` under [flows]");
    }
}

/// Gives the engine a share of each source, and says whether there was anything to do.
#[inline]
fn round<'u>(
    station: &mut Observed<'_, Station<'_, 'u>>,
    engine: &mut Worker<Held<'u>>,
    arrivals: &mut Vec<Arrival<Held<'u>>>,
    snapshot: &Snapshot,
    now: Time,
) -> bool {
    station.begin_round();
    count_refused(station, engine, snapshot);
    // What was handed over is older than what is in the rings.
    let mut was_busy = engine.poll(snapshot, now, station) > 0;
    was_busy |= station.send_relayed(SHARE) > 0;
    for socket in 0..station.sockets().len() {
        if station.receive(socket, snapshot, arrivals) {
            engine.receive(snapshot, now, arrivals, station);
            was_busy = true;
        }
        count_refused(station, engine, snapshot);
    }
    was_busy | engine.maintain(snapshot, now, station)
}

#[inline]
fn count_refused<'u>(
    station: &mut Observed<'_, Station<'_, 'u>>,
    engine: &mut Worker<Held<'u>>,
    snapshot: &Snapshot,
) {
    while let Some((arrival, reason)) = station.next_refused() {
        engine.refuse(snapshot, arrival, reason, station);
    }
}
