//! `picket check`

use std::path::PathBuf;

use super::Outcome;
use crate::questions;

/// Validate a policy, and find rules that are shadowed, can never match or tie in priority
#[derive(clap::Args)]
pub struct Arguments {
    /// An exported folder, or a TOML file written by hand
    #[arg(long)]
    policy: PathBuf,
    /// List every note, not only the first few of each kind
    #[arg(long)]
    all: bool,
    /// Exit with status 1 for notes as well as problems
    #[arg(long)]
    strict: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Outcome> {
    let mut report = picket_analysis::check::check(&questions::load(&arguments.policy)?);
    report.shows_all = arguments.all;
    questions::print(&report, arguments.json)?;
    let fails = report.problems > 0 || arguments.strict && report.notes > 0;
    Ok(Outcome::found_if(fails))
}
