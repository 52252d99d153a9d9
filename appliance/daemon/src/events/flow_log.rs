//! Writes events to a file as JSON lines, on a thread that nothing waits for.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{mem, thread};

use picket_control::reports::{Event, EventKind, Matcher};
use picket_policy::Side;

use crate::Error;
use crate::config::FlowLogSettings;
use crate::shared::{EventBus, Interest, Shares, Subscription, Topics};

/// How long a stop waits for the last lines.
const LAST_LINES: Duration = Duration::from_secs(2);
const SECOND: Duration = Duration::from_secs(1);

/// Counts of the events that the log wrote and lost.
#[derive(Default)]
pub struct LogCounts {
    pub written: AtomicU64,
    pub over_rate: AtomicU64,
    pub overflowed: AtomicU64,
    pub unwritable: AtomicU64,
}

/// The log is written until this is dropped, which also closes the event bus.
pub struct FlowLog {
    bus: Arc<EventBus>,
    finished: Receiver<()>,
}

impl FlowLog {
    /// The file is opened again whenever `hangups` has changed.
    pub fn start(
        settings: &FlowLogSettings,
        bus: &Arc<EventBus>,
        counts: Arc<LogCounts>,
        hangups: Arc<AtomicU64>,
    ) -> Result<Self, Error> {
        let path = settings.path.clone();
        let file = open(&path).map_err(|cause| Error::FlowLog {
            path: path.clone(),
            cause,
        })?;
        let subscription = bus.subscribe(Interest {
            topics: Topics::of(&settings.events),
            filter: Matcher::default(),
        });
        let writer = LogWriter {
            path,
            file,
            second: Instant::now(),
            lines: std::array::from_fn(|_| Shares::new(settings.lines_per_second.0, bus.sides())),
            unreported: 0,
            is_failing: false,
            counts,
        };
        let (finish, finished) = mpsc::channel();
        let thread = thread::Builder::new().name("flow-log".into());
        let started = thread.spawn(move || {
            writer.run(&subscription, &hangups);
            drop(finish);
        });
        started.map_err(Error::system("start a thread"))?;
        let bus = bus.clone();
        Ok(Self { bus, finished })
    }
}

impl Drop for FlowLog {
    fn drop(&mut self) {
        self.bus.close();
        let _ = self.finished.recv_timeout(LAST_LINES);
    }
}

fn open(path: &Path) -> io::Result<File> {
    if path == FlowLogSettings::STDOUT {
        return io::stdout().as_fd().try_clone_to_owned().map(File::from);
    }
    let mut options = OpenOptions::new();
    options.append(true).create(true).mode(0o640).open(path)
}

struct LogWriter {
    path: PathBuf,
    file: File,
    /// When the current second began.
    second: Instant,
    /// The lines of each kind that each side has used in that second.
    lines: [Shares; EventKind::ALL.len()],
    /// Losses that no `lost` line has reported yet.
    unreported: u64,
    is_failing: bool,
    counts: Arc<LogCounts>,
}

impl LogWriter {
    fn run(mut self, subscription: &Subscription, hangups: &AtomicU64) {
        let mut seen_hangups = 0;
        while let Some(events) = subscription.take(SECOND / 4) {
            let hangups = hangups.load(Relaxed);
            if mem::replace(&mut seen_hangups, hangups) != hangups {
                self.reopen();
            }
            let overflowed = subscription.take_losses();
            self.counts.overflowed.fetch_add(overflowed, Relaxed);
            self.unreported += overflowed;
            if self.second.elapsed() >= SECOND {
                self.second = Instant::now();
                self.lines.iter().for_each(Shares::release_all);
                self.report_losses();
            }
            self.record(&events);
        }
        self.report_losses();
    }

    fn reopen(&mut self) {
        match open(&self.path) {
            Ok(file) => self.file = file,
            Err(error) => {
                let path = self.path.display();
                log::error!("keeping the old flow log, since {path} cannot be opened: {error}");
            }
        }
    }

    fn record(&mut self, events: &[(Side, Arc<Event>)]) {
        let mut admitted = Vec::new();
        for (side, event) in events {
            if self.lines[event.event as usize].take(side.0.into()) {
                admitted.push(&**event);
            }
        }
        let (count, over_rate) = (
            admitted.len() as u64,
            (events.len() - admitted.len()) as u64,
        );
        self.counts.over_rate.fetch_add(over_rate, Relaxed);
        self.unreported += over_rate;
        if count == 0 || self.write(&admitted) {
            self.counts.written.fetch_add(count, Relaxed);
        } else {
            self.counts.unwritable.fetch_add(count, Relaxed);
            self.unreported += count;
        }
    }

    fn report_losses(&mut self) {
        if self.unreported > 0 && self.write(&[&Event::lost(self.unreported)]) {
            self.unreported = 0;
        }
    }

    /// True if every event was written.
    fn write(&mut self, events: &[&Event]) -> bool {
        // A write that failed may have left half a line.
        let mut text = Vec::from_iter(self.is_failing.then_some(b'\n'));
        for event in events {
            serde_json::to_writer(&mut text, event).expect("events are plain data");
            text.push(b'\n');
        }
        let written = self.file.write_all(&text);
        if let (Err(error), false) = (&written, self.is_failing) {
            log::error!("cannot write the flow log {}: {error}", self.path.display());
        }
        self.is_failing = written.is_err();
        written.is_ok()
    }
}
