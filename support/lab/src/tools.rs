//! Where `.ci/tools` and `.ci/guest` put the programs that tests need.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};

pub fn tools_folder() -> Option<PathBuf> {
    let variable = |name| {
        env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    variable("PICKET_TOOLS").or_else(|| Some(cache?.join("picket/tools")))
}

pub fn guest_folder() -> Result<PathBuf> {
    let folder = tools_folder().map(|tools| tools.join("guest"));
    let folder = folder.filter(|folder| folder.join("complete").exists());
    folder.context("the QEMU guest is not installed; run .ci/guest")
}
