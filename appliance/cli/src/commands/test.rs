//! `picket test`

use std::path::PathBuf;

use picket_analysis::expectations::Report;
use picket_analysis::explain::Explainer;

use crate::exit::Exit;
use crate::{input, output};

/// Check files of expected verdicts against a policy
#[derive(clap::Args)]
pub struct Arguments {
    /// An exported folder, or a TOML file written by hand
    #[arg(long)]
    policy: PathBuf,
    /// Lines such as: east/shop/web west/bank/ledger tcp/443 allow
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    now: input::Now,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Exit> {
    let snapshot = input::load_snapshot(&arguments.policy, arguments.now)?;
    let explainer = Explainer::new(&snapshot);
    let mut report = Report::default();
    for file in &arguments.files {
        report.add_file(&explainer, file)?;
    }
    output::print(&report, arguments.json)?;
    Ok(Exit::found_if(!report.failures.is_empty()))
}
