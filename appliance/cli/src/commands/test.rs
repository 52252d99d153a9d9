//! `picket test`

use std::path::PathBuf;

use picket_analysis::expectations::Report;
use picket_analysis::explain::{self, Explainer};

use super::Outcome;
use crate::questions;

/// Check files of expected verdicts against a policy
#[derive(clap::Args)]
pub struct Arguments {
    /// An exported folder, or a TOML file written by hand
    #[arg(long)]
    policy: PathBuf,
    /// Lines such as: east/shop/web west/bank/ledger tcp/443 allow
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Outcome> {
    let snapshot = explain::compile(&questions::load(&arguments.policy)?);
    let explainer = Explainer::new(&snapshot);
    let mut report = Report::default();
    for file in &arguments.files {
        report.add_file(&explainer, file)?;
    }
    questions::print(&report, arguments.json)?;
    Ok(Outcome::found_if(!report.failures.is_empty()))
}
