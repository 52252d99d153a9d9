//! `picket kinds`

use std::io::{self, IsTerminal, Write};

use crate::exit::Exit;
use crate::kubectl;

/// List the Kubernetes resources that an export needs
///
/// On a terminal, it also shows the `kubectl` commands that save them to a file.
#[derive(clap::Args)]
pub struct Arguments {
    /// List only those that a cluster may lack or not need, such as CRDs
    #[arg(long)]
    optional: bool,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Exit> {
    let names = match arguments.optional {
        true => kubectl::optional_resources(),
        false => [kubectl::built_in_resources(), kubectl::optional_resources()].concat(),
    };
    writeln!(io::stdout(), "{}", names.join("\n"))?;
    if io::stdout().is_terminal() {
        let commands = kubectl::save_commands().join("\n  ");
        writeln!(io::stderr(), "\nTo save a cluster:\n  {commands}")?;
    }
    Ok(Exit::Success)
}
