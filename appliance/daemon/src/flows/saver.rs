//! Keeps the file of saved flows current with the tables.
//!
//! A new file replaces the old one only once it holds every flow, so a crash during start-up loses
//! nothing. A write error never stops forwarding: it is logged, and the write is retried.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{self, AtomicBool, Ordering};
use std::time::{Duration, Instant};

use picket_control::SideNames;
use picket_xdp::{Doorbell, Sleeper};
use rtrb::Consumer;

use super::file::{self, Writer};
use super::tap::ChangeTap;
use super::tombstones::TombstoneFile;
use crate::clock::unix_time;
use crate::shared::{CHANGES, FlowChange, Resync};

const DRAFT: &str = "flows.new";
const RETRY: Duration = Duration::from_secs(5);

pub(super) struct ChangeStream<'a> {
    changes: Consumer<FlowChange>,
    worker: &'a Doorbell,
    resynced: u64,
}

impl<'a> ChangeStream<'a> {
    pub(super) fn new(changes: Consumer<FlowChange>, worker: &'a Doorbell) -> Self {
        Self {
            changes,
            worker,
            resynced: 0,
        }
    }

    fn take(&mut self, batch: &mut Vec<FlowChange>) {
        batch.clear();
        batch.extend(
            self.changes
                .read_chunk(self.changes.slots())
                .into_iter()
                .flatten(),
        );
        if batch.len() >= CHANGES / 2 {
            self.worker.ring();
        }
        for change in batch {
            if let FlowChange::ResyncDone(resync) = change {
                self.resynced = *resync;
            }
        }
    }
}

pub struct Saver<'a> {
    streams: Vec<ChangeStream<'a>>,
    doorbell: Arc<Doorbell>,
    resync: Arc<Resync>,
    /// Requested before any worker started.
    first_resync: u64,
    tap: Arc<ChangeTap>,
}

impl<'a> Saver<'a> {
    pub(super) fn new(
        streams: Vec<ChangeStream<'a>>,
        doorbell: Arc<Doorbell>,
        resync: Arc<Resync>,
        tap: Arc<ChangeTap>,
    ) -> Self {
        Self {
            streams,
            doorbell,
            first_resync: resync.request(),
            resync,
            tap,
        }
    }

    /// Runs until every worker has closed its mailbox. `failing` is set while the file is out of
    /// date.
    pub fn run(
        mut self,
        folder: &Path,
        sides: &SideNames,
        mut tombstones: TombstoneFile<'_>,
        failing: &AtomicBool,
    ) {
        let mut store = Store {
            folder: folder.into(),
            sides,
            workers: self.streams.len(),
            failing,
            state: State::Broken(Instant::now()),
        };
        store.begin(self.first_resync);
        let (mut sleeper, mut batch) = (Sleeper::new(&self.doorbell, []), Vec::new());
        loop {
            let is_last = self.streams.iter().all(|s| s.changes.is_abandoned());
            atomic::fence(Ordering::Acquire);
            for worker in 0..self.streams.len() {
                self.streams[worker].take(&mut batch);
                tombstones.save(&batch);
                if !batch.is_empty() {
                    let resynced = self.streams.iter().map(|stream| stream.resynced).min();
                    let resynced = resynced.unwrap_or_default();
                    store.write(worker, &batch, resynced);
                    self.tap.send(worker, &batch);
                }
            }
            if is_last {
                return;
            }
            if matches!(store.state, State::Broken(since) if since.elapsed() >= RETRY) {
                store.begin(self.resync.request());
            }
            sleeper.sleep(Duration::from_millis(500));
        }
    }
}

enum State {
    /// While the file is a draft, this holds the resync that will complete it.
    Open(Writer, Option<u64>),
    Broken(Instant),
}

struct Store<'a> {
    folder: PathBuf,
    sides: &'a SideNames,
    workers: usize,
    failing: &'a AtomicBool,
    state: State,
}

impl Store<'_> {
    fn begin(&mut self, resync: u64) {
        match Writer::create(&self.folder.join(DRAFT), self.sides, self.workers) {
            Ok(writer) => self.state = State::Open(writer, Some(resync)),
            Err(error) => self.fail(&error),
        }
    }

    fn write(&mut self, worker: usize, changes: &[FlowChange], resynced: u64) {
        if let Err(error) = self.try_write(worker, changes, resynced) {
            self.fail(&error);
        }
    }

    fn try_write(
        &mut self,
        worker: usize,
        changes: &[FlowChange],
        resynced: u64,
    ) -> io::Result<()> {
        let State::Open(writer, awaited) = &mut self.state else {
            return Ok(());
        };
        let now = unix_time();
        for change in changes {
            if let FlowChange::Slot(slot, flow) = change {
                writer.set((worker, *slot), flow.as_ref(), now)?;
            }
        }
        writer.flush()?;
        if awaited.take_if(|resync| *resync <= resynced).is_some() {
            fs::rename(self.folder.join(DRAFT), self.folder.join(file::NAME))?;
            if self.failing.swap(false, Ordering::Relaxed) {
                log::info!("flows are being saved again");
            }
        }
        Ok(())
    }

    fn fail(&mut self, error: &io::Error) {
        self.state = State::Broken(Instant::now());
        // An incomplete draft is useless, and there may be none.
        let _ = fs::remove_file(self.folder.join(DRAFT));
        if !self.failing.swap(true, Ordering::Relaxed) {
            let folder = self.folder.display();
            log::error!("cannot save flows in {folder}, so a restart would lose new ones: {error}");
        }
    }
}
