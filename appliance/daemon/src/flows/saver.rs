//! Keeps the file of saved flows in step with the tables.
//!
//! A new file takes the old one's name only once it has every flow, so a crash during start-up
//! loses nothing. Trouble with the file never stops frames: it is logged, and tried again.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{self, AtomicBool, Ordering};
use std::time::{Duration, Instant};

use picket_engine::Record;
use picket_policy::Snapshot;
use picket_xdp::{Doorbell, Sleeper};
use rtrb::Consumer;

use super::file::{self, Fault, Writer};
use super::sides::Translation;
use super::{CHANGES, Census, Change, SideNames, Tap};
use crate::clock::unix_time;

const FILE: &str = "flows";
const DRAFT: &str = "flows.new";
const RETRY: Duration = Duration::from_secs(5);

/// The flows saved in `folder`, in terms of `sides` and oldest first.
pub fn restore(folder: &Path, sides: &SideNames, snapshot: &Snapshot) -> Vec<Record> {
    let path = folder.join(FILE);
    let opened = File::open(&path).map_err(Fault::Io);
    let (their_sides, flows) = match opened.and_then(|file| file::read(file, unix_time())) {
        Ok(saved) => saved,
        Err(Fault::Io(error)) if error.kind() == io::ErrorKind::NotFound => return Vec::new(),
        Err(fault) => {
            let path = path.display();
            log::warn!("starting with an empty table, without the saved flows in {path}: {fault}");
            return Vec::new();
        }
    };
    let (translation, saved) = (Translation::new(&their_sides, sides), flows.len());
    let translated = |flow| translation.of(flow, snapshot);
    let mut flows: Vec<_> = flows.into_iter().filter_map(translated).collect();
    if let lost @ 1.. = saved - flows.len() {
        log::warn!("{lost} saved flows lead to clusters that are now behind no port");
    }
    // A crash can leave two connections on the same ports, of which the later must win.
    flows.sort_by_cached_key(|flow| Reverse(flow.age()));
    log::info!("saved flows read: {}", flows.len());
    flows
}

pub(super) struct Stream<'a> {
    changes: Consumer<Change>,
    worker: &'a Doorbell,
    counted: u64,
}

impl<'a> Stream<'a> {
    pub(super) fn new(changes: Consumer<Change>, worker: &'a Doorbell) -> Self {
        Self {
            changes,
            worker,
            counted: 0,
        }
    }

    fn take(&mut self, batch: &mut Vec<Change>) {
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
            if let Change::Counted(census) = change {
                self.counted = *census;
            }
        }
    }
}

pub struct Saver<'a> {
    streams: Vec<Stream<'a>>,
    doorbell: Arc<Doorbell>,
    census: Arc<Census>,
    /// Called before any worker began.
    first_census: u64,
    tap: Arc<Tap>,
}

impl<'a> Saver<'a> {
    pub(super) fn new(
        streams: Vec<Stream<'a>>,
        doorbell: Arc<Doorbell>,
        census: Arc<Census>,
        tap: Arc<Tap>,
    ) -> Self {
        Self {
            streams,
            doorbell,
            first_census: census.call(),
            census,
            tap,
        }
    }

    /// Runs until every worker has closed its desk. `failing` says whether the file is behind.
    pub fn run(mut self, folder: &Path, sides: &SideNames, failing: &AtomicBool) {
        let mut store = Store {
            folder: folder.into(),
            sides,
            workers: self.streams.len(),
            failing,
            state: State::Broken(Instant::now()),
        };
        store.begin(self.first_census);
        let (mut sleeper, mut batch) = (Sleeper::new(&self.doorbell, []), Vec::new());
        loop {
            let is_last = self.streams.iter().all(|s| s.changes.is_abandoned());
            atomic::fence(Ordering::Acquire);
            for worker in 0..self.streams.len() {
                self.streams[worker].take(&mut batch);
                if !batch.is_empty() {
                    let counted = self.streams.iter().map(|stream| stream.counted).min();
                    let counted = counted.unwrap_or_default();
                    store.write(worker, &batch, counted);
                    self.tap.pass_on(worker, &batch);
                }
            }
            if is_last {
                return;
            }
            if matches!(store.state, State::Broken(since) if since.elapsed() >= RETRY) {
                store.begin(self.census.call());
            }
            sleeper.sleep(Duration::from_millis(500));
        }
    }
}

enum State {
    /// With the census that will complete it, while it is a draft.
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
    fn begin(&mut self, census: u64) {
        match Writer::create(&self.folder.join(DRAFT), self.sides, self.workers) {
            Ok(writer) => self.state = State::Open(writer, Some(census)),
            Err(error) => self.fail(&error),
        }
    }

    fn write(&mut self, worker: usize, changes: &[Change], counted: u64) {
        if let Err(error) = self.try_write(worker, changes, counted) {
            self.fail(&error);
        }
    }

    fn try_write(&mut self, worker: usize, changes: &[Change], counted: u64) -> io::Result<()> {
        let State::Open(writer, awaited) = &mut self.state else {
            return Ok(());
        };
        let now = unix_time();
        for change in changes {
            if let Change::Slot(slot, flow) = change {
                writer.set((worker, *slot), flow.as_ref(), now)?;
            }
        }
        writer.flush()?;
        if awaited.take_if(|census| *census <= counted).is_some() {
            fs::rename(self.folder.join(DRAFT), self.folder.join(FILE))?;
            if self.failing.swap(false, Ordering::Relaxed) {
                log::info!("flows are being saved again");
            }
        }
        Ok(())
    }

    fn fail(&mut self, error: &io::Error) {
        self.state = State::Broken(Instant::now());
        // There may be none, and it is of no use now.
        let _ = fs::remove_file(self.folder.join(DRAFT));
        if !self.failing.swap(true, Ordering::Relaxed) {
            let folder = self.folder.display();
            log::error!("cannot save flows in {folder}, so a restart would lose new ones: {error}");
        }
    }
}
