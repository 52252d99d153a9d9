//! The `picket` binary, for tests and benchmarks in other packages than its own.

use std::env;
use std::path::{self, PathBuf};

use anyhow::{Context, Result};

/// The binary that `PICKET_BIN` names, or else this checkout's, which Cargo first brings up to date
/// in the profile of the caller.
pub fn built_picket() -> Result<PathBuf> {
    if let Some(given) = env::var_os("PICKET_BIN") {
        return Ok(path::absolute(given)?);
    }
    let build = escargot::CargoBuild::new()
        .manifest_path(concat!(env!("CARGO_MANIFEST_DIR"), "/../cli/Cargo.toml"))
        .bin("picket")
        .current_release();
    Ok(build
        .run()
        .context("cannot build picket")?
        .path()
        .to_owned())
}
