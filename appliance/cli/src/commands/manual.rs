//! `picket manual`

use std::fs;
use std::path::PathBuf;

use anyhow::Context;

use crate::exit::Exit;

/// Write the man pages, for a package
#[derive(clap::Args)]
#[command(hide = true)]
pub struct Arguments {
    folder: PathBuf,
}

pub fn run(Arguments { folder }: Arguments, cli: clap::Command) -> anyhow::Result<Exit> {
    fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(cli, &folder))
        .with_context(|| folder.display().to_string())?;
    Ok(Exit::Success)
}
