//! `picket diff`

use std::path::PathBuf;

use anyhow::Context;
use picket_analysis::diff::{Scope, diff};

use super::Outcome;
use crate::questions;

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
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Outcome> {
    let old = questions::load(&arguments.old_policy)?;
    let new = questions::load(&arguments.new_policy)?;
    let scope = if arguments.border_only {
        Scope::Border
    } else {
        Scope::Everywhere
    };
    let report = diff(&old, &new, scope)
        .context("too large to compare exactly (`picket test` checks chosen paths at any size)")?;
    questions::print(&report, arguments.json)?;
    Ok(Outcome::found_if(!report.changes.is_empty()))
}
