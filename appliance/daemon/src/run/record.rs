//! Starts the traffic record.

use std::sync::Arc;

use picket_traffic::{Limits, Recorder, Saver, Settings};

use crate::{Config, Error};

/// This binary, even after an upgrade has replaced its file.
const PROGRAM: &str = "/proc/self/exe";

/// `None` if the record is switched off. It touches no file until it has something to save.
pub fn start(config: &Config) -> Result<Option<(Arc<Recorder>, Saver)>, Error> {
    if !config.traffic.enabled {
        return Ok(None);
    }
    let settings = Settings {
        file: config.state_dir().join("traffic.redb"),
        limits: Limits {
            keep_seconds: config.traffic.keep.0.into(),
            file_bytes: (config.traffic.max_megabytes.0 as u64) << 20,
        },
        program: PROGRAM.into(),
    };
    let recorder = Arc::new(Recorder::new(settings, config.side_clusters()));
    let saver = Saver::start(recorder.clone()).map_err(Error::system("start a thread"))?;
    Ok(Some((recorder, saver)))
}
