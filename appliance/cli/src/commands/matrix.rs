//! `picket matrix`

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use picket_analysis::PortSet;
use picket_analysis::matrix::{Grouping, Options, matrix};
use picket_model::Ports;

use crate::exit::Exit;
use crate::{input, output};

/// Show who can reach whom, as a table, JSON or a web page
#[derive(clap::Args)]
pub struct Arguments {
    /// An exported folder, or a TOML file written by hand
    #[arg(long)]
    policy: PathBuf,
    /// What a row or column stands for: namespace or workload
    #[arg(long, default_value = "namespace", value_name = "GROUP")]
    by: Grouping,
    /// Only sources whose names contain this text
    #[arg(long, value_name = "TEXT")]
    from: Option<String>,
    /// Only destinations whose names contain this text
    #[arg(long, value_name = "TEXT")]
    to: Option<String>,
    /// Only these ports, such as tcp/443,udp/5000-5100,icmp
    #[arg(long, default_value = "any", value_delimiter = ',', value_parser = parse_numbered)]
    ports: Vec<Ports>,
    #[command(flatten)]
    now: input::Now,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print a self-contained web page, which also shows the deciding rules
    #[arg(long, conflicts_with = "json")]
    html: bool,
}

fn parse_numbered(text: &str) -> Result<Ports, String> {
    match text.parse()? {
        Ports::Named { .. } => Err("give the number: a name can differ from pod to pod".into()),
        ports => Ok(ports),
    }
}

pub fn run(arguments: Arguments) -> anyhow::Result<Exit> {
    let options = Options {
        by: arguments.by,
        from: arguments.from.unwrap_or_default(),
        to: arguments.to.unwrap_or_default(),
        ports: PortSet::of(&arguments.ports),
        with_rules: arguments.json || arguments.html,
    };
    let matrix = matrix(
        &input::load_policy(&arguments.policy, arguments.now)?,
        &options,
    )
    .context("too large for one matrix (--from and --to narrow it)")?;
    for (groups, text) in [
        (&matrix.sources, &options.from),
        (&matrix.destinations, &options.to),
    ] {
        ensure!(
            !groups.is_empty(),
            "no {} has `{text}` in its name",
            options.by
        );
    }
    if options.with_rules && matrix.rules_omitted {
        log::warn!(
            "too many cells differ to list their rules: narrow the matrix with --from or --to"
        );
    }
    if arguments.html {
        let mut out = BufWriter::new(io::stdout().lock());
        matrix.write_html(&mut out)?;
        out.flush()?;
    } else {
        output::print(&matrix, arguments.json)?;
    }
    Ok(Exit::Success)
}
