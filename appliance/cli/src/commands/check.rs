//! `picket check`

use std::path::PathBuf;

use crate::exit::Exit;
use crate::{input, output};

/// Validate a policy, and find rules that are shadowed, that can never match, or that tie in priority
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
    #[command(flatten)]
    now: input::Now,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Exit> {
    let mut report =
        picket_analysis::check::check(&input::load_policy(&arguments.policy, arguments.now)?);
    report.shows_all = arguments.all;
    output::print(&report, arguments.json)?;
    let fails = report.problems > 0 || arguments.strict && report.notes > 0;
    Ok(Exit::found_if(fails))
}
