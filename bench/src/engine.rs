//! The benchmarks that run in memory, with no kernel in the way.

use std::path::PathBuf;

use anyhow::Result;

use crate::dpdk::Dpdk;
use crate::options::Options;
use crate::report::Report;
use crate::{flows, rules, scale};

/// Measures the engine in memory, beside DPDK.
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    options: Options,
    /// Run only these parts.
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// A release build of picket, to measure its exporter too.
    #[arg(long)]
    picket: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    Flows,
    Rules,
    Scale,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let wants = |part| arguments.only.is_empty() || arguments.only.contains(&part);
    let mut report = Report::new();
    let flags = Dpdk::find().inspect_err(|why| report.skip("dpdk", why));
    let dpdk = flags.ok().map(|flags| Dpdk::compile(&flags)).transpose()?;
    let dpdk = dpdk.as_ref();
    if wants(Part::Flows) {
        flows::run(dpdk, arguments.options.quick, &mut report)?;
    }
    if wants(Part::Rules) {
        rules::run(dpdk, arguments.options.quick, &mut report)?;
    }
    if wants(Part::Scale) {
        scale::run(
            arguments.picket.as_deref(),
            arguments.options.quick,
            &mut report,
        )?;
    }
    Ok(report.print(arguments.options.json)?)
}
