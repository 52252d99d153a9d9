//! The thread that has the recorder's rows and events stored.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use super::recorder::Recorder;

/// Each write rewrites its rows, so the pause between two grows with their number.
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const PAUSE_PER_ROW: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_secs(10);
/// An idle box still forgets what is too old.
const IDLE_PAUSE: Duration = Duration::from_secs(3600);
/// How long a stop waits for the last write.
const LAST_WRITE: Duration = Duration::from_secs(2);

/// Saves until it is dropped, and once more then.
pub struct Saver {
    stop: Sender<()>,
    finished: Receiver<()>,
}

impl Saver {
    pub fn start(recorder: Arc<Recorder>) -> io::Result<Self> {
        let ((stop, stopped), (finish, finished)) = (mpsc::channel(), mpsc::channel());
        thread::Builder::new()
            .name("traffic".into())
            .spawn(move || {
                let mut saved = Instant::now();
                while stopped.recv_timeout(SHORTEST_PAUSE) == Err(RecvTimeoutError::Timeout) {
                    let pause = |rows| LONGEST_PAUSE.min(PAUSE_PER_ROW * rows as u32);
                    let least = recorder
                        .health()
                        .problem
                        .map_or(Duration::ZERO, |_| RETRY_PAUSE);
                    if saved.elapsed() >= recorder.backlog().map_or(IDLE_PAUSE, pause).max(least) {
                        recorder.save();
                        saved = Instant::now();
                    }
                }
                recorder.collect();
                if recorder.backlog().is_some() {
                    recorder.save();
                }
                drop(finish);
            })?;
        Ok(Self { stop, finished })
    }
}

impl Drop for Saver {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        if self.finished.recv_timeout(LAST_WRITE) == Err(RecvTimeoutError::Timeout) {
            log::warn!("stopping before the latest traffic is saved, since the disk is slow");
        }
    }
}
