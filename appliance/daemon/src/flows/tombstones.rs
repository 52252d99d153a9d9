//! Saves the cut flows that were evicted, so that a restart does not let them reopen in reverse.
//!
//! The file has the format of the saved flows, with a side in the place of each worker. Each side's
//! part is a ring. Nothing is written until a cut flow is evicted.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use picket_control::{Encoded, SideNames};
use picket_engine::Record;
use picket_policy::Snapshot;

use super::file::{self, ReadError, Writer};
use super::sides::SideMap;
use crate::clock::unix_time;
use crate::shared::FlowChange;

const FILE: &str = "tombstones";
const DRAFT: &str = "tombstones.new";
/// Past this many, a side's oldest is overwritten.
const PER_SIDE: usize = 65_536;
const RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
struct Ring {
    /// Each with the Unix time at which it was recorded.
    flows: Vec<(Encoded, Duration)>,
    added: usize,
}

pub struct TombstoneFile<'a> {
    folder: PathBuf,
    sides: &'a SideNames,
    /// By side.
    rings: Vec<Ring>,
    writer: Option<Writer>,
    /// When the last write failed, until one succeeds.
    failed: Option<Instant>,
}

impl<'a> TombstoneFile<'a> {
    /// Also returns the saved flows that were cut at most `lifetime` ago.
    pub fn open(
        folder: &Path,
        sides: &'a SideNames,
        lifetime: Duration,
        snapshot: &Snapshot,
    ) -> (Self, Vec<Record>) {
        let (path, now) = (folder.join(FILE), unix_time());
        let opened = File::open(&path).map_err(ReadError::Io);
        let read = opened.and_then(|file| file::read(file, now));
        let (their_sides, flows) = read.unwrap_or_else(|error| {
            if path.exists() {
                log::warn!("ignoring the cut flows in {}: {error}", path.display());
            }
            Default::default()
        });
        let side_map = SideMap::new(&their_sides, sides);
        let recent = flows.into_iter().filter(|flow| flow.idle() <= lifetime);
        let mut flows = Vec::from_iter(recent.filter_map(|flow| side_map.of(flow, snapshot)));
        flows.sort_by_key(|flow| Reverse(flow.idle()));
        let mut file = Self {
            folder: folder.into(),
            sides,
            rings: vec![Ring::default(); sides.len()],
            writer: None,
            failed: None,
        };
        for flow in &flows {
            file.add(flow, now);
        }
        (file, flows)
    }

    /// Writes the tombstones among `changes`, and retries an earlier write that failed.
    pub fn save(&mut self, changes: &[FlowChange]) {
        let added = Vec::from_iter(changes.iter().filter_map(|change| match change {
            FlowChange::Tombstone(flow) => Some(self.add(&Record::decode(flow)?, unix_time())),
            _ => None,
        }));
        if !self
            .failed
            .map_or(!added.is_empty(), |at| at.elapsed() >= RETRY)
        {
            return;
        }
        let written = match self.writer.take() {
            Some(writer) => self.write(writer, added),
            None => self.write_all(),
        };
        match written {
            Ok(writer) => (self.writer, self.failed) = (Some(writer), None),
            Err(error) => {
                // There may be none.
                let _ = fs::remove_file(self.folder.join(DRAFT));
                if self.failed.replace(Instant::now()).is_none() {
                    log::error!(
                        "cannot save cut flows in {}: {error}",
                        self.folder.display()
                    );
                }
            }
        }
    }

    /// Returns the side and the position in its ring.
    fn add(&mut self, flow: &Record, now: Duration) -> (usize, usize) {
        let side = usize::from(flow.sides()[0].0);
        let ring = &mut self.rings[side];
        let at = ring.added % PER_SIDE;
        ring.added += 1;
        match ring.flows.get_mut(at) {
            Some(oldest) => *oldest = (flow.encode(), now),
            None => ring.flows.push((flow.encode(), now)),
        }
        (side, at)
    }

    fn write(
        &self,
        mut writer: Writer,
        places: impl IntoIterator<Item = (usize, usize)>,
    ) -> io::Result<Writer> {
        for (side, at) in places {
            let (flow, recorded) = &self.rings[side].flows[at];
            writer.set((side, at as u32), Some(flow), *recorded)?;
        }
        writer.flush()?;
        Ok(writer)
    }

    fn write_all(&self) -> io::Result<Writer> {
        let draft = self.folder.join(DRAFT);
        let rings = self.rings.iter().enumerate();
        let places = rings.flat_map(|(side, ring)| (0..ring.flows.len()).map(move |at| (side, at)));
        let writer = self.write(
            Writer::create(&draft, self.sides, self.rings.len())?,
            places,
        )?;
        fs::rename(draft, self.folder.join(FILE))?;
        Ok(writer)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use etherparse::PacketBuilder;
    use picket_engine::{
        Arrival, DropReason, FrameResult, Packet, Settings, Setup, Sink, Time, Verdict, Worker,
    };
    use picket_model::Policy;
    use picket_policy::{Compiler, Side, Sides};
    use picket_xdp::Doorbell;
    use rtrb::RingBuffer;

    use super::*;
    use crate::dataplane::ChangeReporter;
    use crate::shared::CHANGES;

    const NOW: Time = Time(1_000_000_000_000);
    const SERVER: [u8; 4] = [10, 9, 0, 1];

    struct Verdicts(Vec<Verdict>);

    impl<F> Sink<F> for Verdicts {
        fn emit(&mut self, _: Arrival<F>, result: FrameResult, _: Option<&Packet>) {
            self.0.push(result.verdict);
        }

        fn wake(&mut self, _: usize) {}
    }

    fn allow_all() -> Arc<Snapshot> {
        let text = "version = 1\n[[cluster]]\nname = 'east'\n[[rule]]\naction = 'allow'\n";
        let policy = Policy::parse("policy".as_ref(), text).unwrap();
        Compiler::new(Sides::single()).compile(&policy).unwrap()
    }

    /// Side 0 may hold eight flows.
    fn small_worker<'a>(seed: u64) -> Worker<&'a [u8]> {
        let mut settings = Settings::default();
        settings.flows.max.0 = 10;
        Setup::seeded(settings, 1, 2, seed).build().remove(0)
    }

    /// An answered UDP flow from 10.0.0.`client`:1 on side 0 to the server's port 53.
    fn flow(client: u8) -> Record {
        let mut bytes = [0; Record::LEN];
        bytes[..5].copy_from_slice(&[4, 17, 0, 1, 7]);
        bytes[8..12].copy_from_slice(&[10, 0, 0, client]);
        bytes[24..28].copy_from_slice(&SERVER);
        bytes[40..44].copy_from_slice(&[1, 0, 53, 0]);
        Record::decode(&bytes).unwrap()
    }

    /// What a worker reports after it has cut and evicted the flow of `client`.
    fn changes_after_evicting(client: u8, snapshot: &Snapshot) -> Vec<FlowChange> {
        let (mut worker, sink) = (small_worker(0), &mut Verdicts(Vec::new()));
        worker.import(&flow(client), snapshot, NOW, sink).unwrap();
        assert!(worker.kill(&flow(client), NOW, sink));
        for other in 100..108 {
            worker.import(&flow(other), snapshot, NOW, sink).unwrap();
        }
        assert_eq!(worker.counters().flows_evicted.get(), 1);
        let (producer, mut consumer) = RingBuffer::new(CHANGES);
        let saver = Arc::new(Doorbell::new().unwrap());
        ChangeReporter::new(producer, saver, Arc::default(), 2).close(&mut worker, NOW);
        std::iter::from_fn(|| consumer.pop().ok()).collect()
    }

    #[test]
    fn an_evicted_cut_flow_stays_closed_to_its_server_across_restarts() {
        let (folder, snapshot) = (tempfile::tempdir().unwrap(), allow_all());
        let sides = vec![vec!["east".into()], vec!["west".into()]];
        let open = || TombstoneFile::open(folder.path(), &sides, Duration::MAX, &snapshot);
        for client in [1, 2] {
            open().0.save(&changes_after_evicting(client, &snapshot));
        }

        let replies = [1, 2, 3].map(|client| {
            let ip = PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4(SERVER, [10, 0, 0, client], 64);
            let mut frame = [0; 42];
            ip.udp(53, 1).write_to_slice(&mut frame, &[]).unwrap();
            frame
        });
        let (mut worker, mut verdicts) = (small_worker(1), Verdicts(Vec::new()));
        for tombstone in open().1 {
            worker.import_tombstone(&tombstone, NOW);
        }
        for frame in &replies {
            let arrival = Arrival {
                frame: &frame[..],
                from: Side(1),
                to: Side(0),
            };
            worker.receive(&snapshot, NOW, &mut vec![arrival], &mut verdicts);
        }
        assert_eq!(verdicts.0[..2], [Verdict::Drop(DropReason::Killed); 2]);
        assert!(verdicts.0[2].forwards(), "{:?}", verdicts.0);
    }

    #[test]
    fn a_failed_write_is_retried() {
        let (parent, snapshot) = (tempfile::tempdir().unwrap(), allow_all());
        let (folder, sides) = (parent.path().join("missing"), vec![Vec::new(); 2]);
        let open = || TombstoneFile::open(&folder, &sides, Duration::MAX, &snapshot);
        let mut file = open().0;
        file.save(&changes_after_evicting(1, &snapshot));
        fs::create_dir(&folder).unwrap();
        file.failed = file.failed.map(|at| at - RETRY);
        file.save(&[]);
        assert_eq!(open().1.len(), 1);
    }
}
