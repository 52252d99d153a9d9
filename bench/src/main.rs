//! Benchmarks of picket beside its peers. `docs/performance.md` has the method and the figures.

mod dpdk;
mod engine;
mod failover;
mod flows;
mod follow;
mod gap;
mod live;
mod report;
mod restart;
mod rules;
mod scale;
mod stats;
mod timing;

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
    Engine(engine::Arguments),
    Live(live::Arguments),
    Restart(restart::Arguments),
    Failover(failover::Arguments),
    Follow(follow::Arguments),
    /// The unfiltered forwarder, which `live` starts in a namespace of its own.
    #[command(hide = true)]
    Forward(live::forwarder::Arguments),
    /// One load of a policy, which `engine` runs in a process of its own to see its peak memory.
    #[command(hide = true)]
    Load(scale::LoadArguments),
}

fn main() -> anyhow::Result<()> {
    match Arguments::parse().command {
        Command::Engine(arguments) => engine::run(&arguments),
        Command::Load(arguments) => scale::load(arguments),
        Command::Live(arguments) => live::run(&arguments),
        Command::Restart(arguments) => restart::run(&arguments),
        Command::Failover(arguments) => failover::run(&arguments),
        Command::Follow(arguments) => follow::run(&arguments),
        Command::Forward(arguments) => live::forwarder::run(&arguments),
    }
}
