//! Reads the saved flows at the start of a session.
//!
//! No frame is forwarded until they are in the tables, so the file is read on a thread of its own
//! while the sockets are bound and the tables are allocated.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::thread;

use picket_control::SideNames;
use picket_engine::Record;
use picket_policy::Snapshot;

use super::file::{self, ReadError};
use super::sides::SideMap;
use crate::clock::unix_time;
use crate::shared::SavedFlows;

/// Starts reading the flows saved in `folder`, and renumbering their sides to `sides`.
pub fn start_restoring(
    folder: &Path,
    sides: SideNames,
    snapshot: Arc<Snapshot>,
) -> io::Result<SavedFlows> {
    let (path, flows) = (folder.join(file::NAME), SavedFlows::default());
    let result = flows.clone();
    let thread = thread::Builder::new().name("restore".into());
    thread.spawn(move || drop(result.set(read(&path, &sides, &snapshot))))?;
    Ok(flows)
}

fn read(path: &Path, sides: &SideNames, snapshot: &Snapshot) -> Vec<Record> {
    let opened = File::open(path).map_err(ReadError::Io);
    let (their_sides, mut flows) = match opened.and_then(|file| file::read(file, unix_time())) {
        Ok(saved) => saved,
        Err(ReadError::Io(error)) if error.kind() == io::ErrorKind::NotFound => return Vec::new(),
        Err(error) => {
            let path = path.display();
            log::warn!("starting with an empty table, without the saved flows in {path}: {error}");
            return Vec::new();
        }
    };
    let (translation, saved) = (SideMap::new(&their_sides, sides), flows.len());
    flows.retain_mut(|flow| {
        translation
            .of(*flow, snapshot)
            .map(|it| *flow = it)
            .is_some()
    });
    if let lost @ 1.. = saved - flows.len() {
        log::warn!("{lost} saved flows lead to clusters that are now behind no port");
    }
    log::info!("saved flows read: {}", flows.len());
    flows
}
