//! `picket completions`

use std::io::{self, Write};

use clap::CommandFactory;

use crate::exit::Exit;

/// Print a shell's completion script
#[derive(clap::Args)]
pub struct Arguments {
    shell: clap_complete::Shell,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Exit> {
    // The generator panics if a write fails, so it is given one that cannot.
    let mut script = Vec::new();
    clap_complete::generate(
        arguments.shell,
        &mut crate::Arguments::command(),
        "picket",
        &mut script,
    );
    io::stdout().write_all(&script)?;
    Ok(Exit::Success)
}
