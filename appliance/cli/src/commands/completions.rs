//! `picket completions`

use std::io::{self, Write};

use crate::exit::Exit;

/// Print a shell's completion script
#[derive(clap::Args)]
pub struct Arguments {
    shell: clap_complete::Shell,
}

pub fn run(arguments: Arguments, mut cli: clap::Command) -> anyhow::Result<Exit> {
    // The generator panics if a write fails, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut cli, "picket", &mut script);
    io::stdout().write_all(&script)?;
    Ok(Exit::Success)
}
