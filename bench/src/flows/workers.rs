//! Engine workers with open connections, driven as the daemon drives them.

use std::collections::HashMap;
use std::net::SocketAddr;

use anyhow::{Result, ensure};
use fastrand::Rng;
use picket_engine::settings::Within;
use picket_engine::{
    Arrival, ForwardReason, FrameResult, Packet, Settings, Setup, Sink, Time, Verdict, Worker,
};
use picket_policy::{Side, Snapshot};

use super::traffic::{Hosts, Segment, Trace};

/// Frames that one call is given, as from a busy receive ring.
pub const BURST: usize = 256;
/// The engine's clock moves a millisecond for this many bursts, which is about real time.
const BURSTS_PER_MS: usize = 128;

/// Counts the frames that were forwarded, by reason.
#[derive(Default)]
pub struct ForwardCounts {
    tracked: usize,
    new: usize,
}

impl Sink<&[u8]> for ForwardCounts {
    #[inline]
    fn emit(&mut self, _: Arrival<&[u8]>, outcome: FrameResult, _: Option<&Packet>) {
        self.tracked += usize::from(outcome.verdict == Verdict::Forward(ForwardReason::Tracked));
        self.new += usize::from(outcome.verdict == Verdict::Forward(ForwardReason::New));
    }

    fn wake(&mut self, _: usize) {}
}

/// A worker with its clock. It borrows the frames of every trace that it is given.
pub struct TimedWorker<'t> {
    pub engine: Worker<&'t [u8]>,
    pub now: Time,
    pub tally: ForwardCounts,
    arrivals: Vec<Arrival<&'t [u8]>>,
    bursts: usize,
}

impl<'t> TimedWorker<'t> {
    /// Workers with room for `flows` between them, whichever cluster opens them.
    pub fn several(workers: usize, flows: usize) -> Vec<Self> {
        let mut settings = Settings::default();
        // Steering is even, but not exactly.
        settings.flows.max = Within(if workers == 1 { flows } else { flows * 5 / 4 });
        settings.flows.cluster_percent = Within(100);
        let workers = Setup::seeded(settings, workers, 2, 1).build().into_iter();
        let wrap = |engine| Self {
            engine,
            now: Time::default(),
            tally: ForwardCounts::default(),
            arrivals: Vec::with_capacity(BURST),
            bursts: 0,
        };
        workers.map(wrap).collect()
    }

    #[inline]
    pub fn burst(&mut self, snapshot: &Snapshot, frames: impl Iterator<Item = (&'t [u8], Side)>) {
        self.bursts += 1;
        self.now.0 += u64::from(self.bursts.is_multiple_of(BURSTS_PER_MS));
        self.arrivals.extend(frames.map(|(frame, from)| Arrival {
            frame,
            from,
            to: Side(1 - from.0),
        }));
        self.engine
            .receive(snapshot, self.now, &mut self.arrivals, &mut self.tally);
        self.engine.maintain(snapshot, self.now, &mut self.tally);
    }

    /// The connections that it owns.
    pub fn connections(&self, hosts: &Hosts, count: usize) -> Vec<usize> {
        let sockets = |number| {
            hosts
                .border
                .ends(number)
                .map(|(socket, _)| SocketAddr::from(socket))
        };
        let numbers: HashMap<_, _> = (0..count).map(|number| (sockets(number), number)).collect();
        let (mut owned, mut from) = (Vec::new(), Some(0));
        while let Some(slot) = from {
            from = self.engine.scan(slot, self.now, |flow| {
                owned.push(numbers[&[flow.source(), flow.destination()]]);
                true
            });
        }
        owned
    }
}

/// Gives `trace` to the first worker, and lets the others take what it hands them.
#[inline(never)]
pub fn play<'t>(workers: &mut [TimedWorker<'t>], snapshot: &Snapshot, trace: &'t Trace) {
    let (first, others) = workers.split_first_mut().expect("there is a worker");
    for burst in trace.bursts(BURST) {
        first.burst(snapshot, burst);
        for other in &mut *others {
            other.engine.poll(snapshot, first.now, &mut other.tally);
        }
    }
}

/// Fails unless exactly this many frames were forwarded since the last call.
pub fn verify(workers: &mut [TimedWorker], tracked: usize, new: usize) -> Result<()> {
    let tallies = workers
        .iter_mut()
        .map(|worker| std::mem::take(&mut worker.tally));
    let got = tallies.fold((0, 0), |sum, tally| {
        (sum.0 + tally.tracked, sum.1 + tally.new)
    });
    ensure!(
        got == (tracked, new),
        "{got:?} frames passed as tracked and new, not {:?}",
        (tracked, new)
    );
    Ok(())
}

/// The handshakes of the first `count` connections.
pub fn handshakes(hosts: &mut Hosts, count: usize) -> Trace {
    let mut trace = Trace::new(3 * count);
    for number in 0..count {
        for segment in [Segment::Syn, Segment::SynAck, Segment::Data(0)] {
            hosts.send(number, segment, &mut trace);
        }
    }
    trace
}

/// Connections picked at random from `among`, the same ones on every call.
pub fn picks(among: &[usize], count: usize) -> impl Iterator<Item = usize> {
    let mut rng = Rng::with_seed(3);
    (0..count).map(move |_| among[rng.usize(..among.len())])
}

/// Data in either direction on connections picked from `among`.
pub fn data(hosts: &mut Hosts, among: &[usize], frames: usize) -> Trace {
    let (mut trace, mut rng) = (Trace::new(frames), Rng::with_seed(4));
    picks(among, frames)
        .for_each(|number| hosts.send(number, Segment::Data(rng.usize(..2)), &mut trace));
    trace
}
