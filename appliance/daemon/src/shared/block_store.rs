//! The box's blocks, and their file in `state_dir`.
//!
//! The control socket's threads change the set. The reload thread puts it in force, and then saves
//! it. The file is a line of JSON and a line with its checksum, so that damage is never taken for a
//! shorter list.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use picket_control::{Merged, SharedBlocks};
use picket_model::Timestamp;
use picket_model::store::replace_file;
use picket_policy::{Block, BlockSet};
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::lock::lock;

const FILE: &str = "blocks";
const VERSION: u32 = 1;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Saved {
    version: u32,
    /// The serial of the newest list that came from the fleet.
    fleet_serial: u64,
    set: BlockSet,
}

struct State {
    saved: Saved,
    list: Arc<[Block]>,
    next_expiry: Option<Timestamp>,
    version: u64,
}

impl State {
    fn new(saved: Saved) -> Self {
        Self {
            list: saved.set.list().into(),
            next_expiry: saved.set.next_expiry(),
            version: RandomState::new().hash_one(()),
            saved,
        }
    }
}

pub struct BlockStore {
    path: PathBuf,
    pub has_state_dir: bool,
    state: Mutex<State>,
    /// Why the last save failed, and when.
    failure: Mutex<Option<(String, Instant)>>,
}

impl BlockStore {
    /// Fails if the file exists and cannot be trusted.
    pub fn open(folder: &Path, has_state_dir: bool) -> Result<Self, Error> {
        let path = folder.join(FILE);
        let state = match read(&path) {
            Ok(saved) => State::new(saved),
            Err(cause) => return Err(Error::Blocks { path, cause }),
        };
        if !state.list.is_empty() {
            log::info!(
                "blocks in force from before the start: {}",
                state.list.len()
            );
        }
        Ok(Self {
            path,
            has_state_dir,
            state: Mutex::new(state),
            failure: Mutex::default(),
        })
    }

    /// Whether `folder` is known to hold no block that is still in force.
    pub fn is_empty_in(folder: &Path) -> bool {
        read(&folder.join(FILE)).is_ok_and(|saved| saved.set.list().is_empty())
    }

    pub fn list(&self) -> Arc<[Block]> {
        lock(&self.state).list.clone()
    }

    pub fn next_expiry(&self) -> Option<Timestamp> {
        lock(&self.state).next_expiry
    }

    pub fn share(&self, known: Option<u64>) -> SharedBlocks {
        let state = lock(&self.state);
        SharedBlocks {
            version: state.version,
            set: (known != Some(state.version)).then(|| state.saved.set.clone()),
        }
    }

    pub fn edit<T>(&self, edit: impl FnOnce(&mut BlockSet) -> T) -> T {
        self.edit_saved(|saved| edit(&mut saved.set)).0
    }

    /// Also returns whether anything changed.
    pub fn merge(
        &self,
        set: BlockSet,
        fleet_serial: Option<u64>,
    ) -> (Result<Merged, String>, bool) {
        self.edit_saved(|saved| {
            let serial = fleet_serial.unwrap_or(saved.fleet_serial);
            if serial < saved.fleet_serial {
                return Ok(Merged::Replayed);
            }
            saved.set.merge(set, Timestamp::now())?;
            saved.fleet_serial = serial;
            Ok(Merged::Done)
        })
    }

    pub fn expire(&self, now: Timestamp) {
        if self.next_expiry().is_some_and(|time| time <= now) {
            let before = self.list().len();
            self.edit(|set| set.expire(now));
            log::info!(
                "blocks that have ended: {}",
                before.saturating_sub(self.list().len())
            );
        }
    }

    fn edit_saved<T>(&self, edit: impl FnOnce(&mut Saved) -> T) -> (T, bool) {
        let mut state = lock(&self.state);
        let mut saved = state.saved.clone();
        let result = edit(&mut saved);
        let has_changed = saved != state.saved;
        if has_changed {
            *state = State::new(saved);
        }
        (result, has_changed)
    }

    /// Only the reload thread calls this. A failure is kept for [`Self::problem`].
    pub fn save(&self) {
        let saved = lock(&self.state).saved.clone();
        let failure = self.write(&saved).err().map(|error| {
            let path = self.path.display();
            format!("the blocks cannot be saved in {path}, and picket keeps trying: {error}")
        });
        let mut last = lock(&self.failure);
        if let (Some(failure), None) = (&failure, &*last) {
            log::error!("{failure}");
        }
        *last = failure.map(|failure| (failure, Instant::now()));
    }

    pub fn retry_saving(&self, pause: Duration) {
        let failed = lock(&self.failure).as_ref().map(|(_, time)| *time);
        if failed.is_some_and(|time| time.elapsed() >= pause) {
            self.save();
        }
    }

    pub fn problem(&self) -> Option<String> {
        lock(&self.failure).as_ref().map(|(why, _)| why.clone())
    }

    fn write(&self, saved: &Saved) -> io::Result<()> {
        let json = serde_json::to_string(saved)?;
        let text = format!("{json}\n{}\n", checksum(&json));
        replace_file(&self.path, text.as_bytes(), 0o640)?;
        // The rename must outlive a power cut too.
        (self.path.parent()).map_or(Ok(()), |folder| File::open(folder)?.sync_all())
    }
}

/// Leaves out the blocks that have ended.
fn read(path: &Path) -> Result<Saved, String> {
    let mut saved = match fs::read_to_string(path) {
        Ok(text) => decode(&text)?,
        Err(error) if is_absent(&error) => Saved {
            version: VERSION,
            fleet_serial: 0,
            set: BlockSet::default(),
        },
        Err(error) => return Err(error.to_string()),
    };
    saved.set.expire(Timestamp::now());
    Ok(saved)
}

/// A folder that cannot exist is reported later, with its key.
fn is_absent(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
    )
}

fn checksum(json: &str) -> String {
    format!("{:08x}", crc32c::crc32c(json.as_bytes()))
}

fn decode(text: &str) -> Result<Saved, String> {
    let lines = text.split_once('\n');
    let (json, _) = (lines.filter(|(json, sum)| sum.trim_end() == checksum(json)))
        .ok_or("the file is damaged")?;
    let saved = serde_json::from_str::<Saved>(json).ok();
    (saved.filter(|saved| saved.version == VERSION))
        .ok_or_else(|| "a later release of picket wrote it".into())
}
