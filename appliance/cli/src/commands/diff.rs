//! `picket diff`

use std::path::PathBuf;

use anyhow::Context;
use picket_analysis::diff::{Scope, diff};

use crate::exit::Exit;
use crate::{input, output};

/// Say which paths and ports open or close between two policies
#[derive(clap::Args)]
pub struct Arguments {
    /// An exported folder, or a TOML file written by hand
    old_policy: PathBuf,
    /// The policy that would replace it
    new_policy: PathBuf,
    /// Leave out paths with both ends in one cluster
    #[arg(long)]
    border_only: bool,
    #[command(flatten)]
    now: input::Now,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Exit> {
    let old = input::load_policy(&arguments.old_policy, arguments.now)?;
    let new = input::load_policy(&arguments.new_policy, arguments.now)?;
    let scope = if arguments.border_only {
        Scope::Border
    } else {
        Scope::Everywhere
    };
    let report = diff(&old, &new, scope)
        .context("too large to compare exactly (`picket test` checks chosen paths at any size)")?;
    output::print(&report, arguments.json)?;
    Ok(Exit::found_if(!report.is_empty()))
}
