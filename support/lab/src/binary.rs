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
    let mut build = escargot::CargoBuild::new()
        .manifest_path(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../appliance/cli/Cargo.toml"
        ))
        .bin("picket")
        .current_release();
    // These describe the caller's package. Some build scripts watch them, and would build again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            build = build.env_remove(&name);
        }
    }
    Ok(build
        .run()
        .context("cannot build picket")?
        .path()
        .to_owned())
}
