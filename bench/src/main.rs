//! Benchmarks of picket beside its peers. `docs/performance.md` has the method and the figures.

mod live;
mod report;
mod stats;

use clap::{Parser, Subcommand};

/// Measures picket beside its peers.
#[derive(Parser)]
#[command(name = "picket-bench")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Live(live::Arguments),
    /// The unfiltered forwarder, which `live` starts in a namespace of its own.
    #[command(hide = true)]
    Forward(live::forwarder::Arguments),
}

fn main() -> anyhow::Result<()> {
    match Arguments::parse().command {
        Command::Live(arguments) => live::run(&arguments),
        Command::Forward(arguments) => live::forwarder::run(&arguments),
    }
}
