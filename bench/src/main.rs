//! Benchmarks of picket beside its peers. `docs/performance.md` has the method and the figures.

mod dpdk;
mod drivers;
mod engine;
mod failover;
mod flows;
mod follow;
mod gap;
mod live;
mod options;
mod report;
mod requests;
mod restart;
mod rules;
mod scale;
mod stats;
mod timing;

use clap::{Parser, Subcommand};

use crate::options::Options;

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
    Drivers(drivers::Arguments),
    /// Real packets through picket, a bare AF_XDP forwarder, nftables and Open vSwitch. Needs root.
    Live(Options),
    /// Inspected requests through picket, beside HAProxy. Needs root, HAProxy, nginx and h2load.
    Requests(Options),
    /// The gap in forwarding when picket is stopped or killed, and started again. Needs root.
    Restart(Options),
    /// The gap in a failover, the lag of the standby, and what a standby costs. Needs root, keepalived
    /// and NATS.
    Failover(Options),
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
        Command::Drivers(arguments) => drivers::run(&arguments),
        Command::Load(arguments) => scale::load(arguments),
        Command::Live(arguments) => live::run(&arguments),
        Command::Requests(arguments) => requests::run(&arguments),
        Command::Restart(arguments) => restart::run(&arguments),
        Command::Failover(arguments) => failover::run(&arguments),
        Command::Follow(arguments) => follow::run(&arguments),
        Command::Forward(arguments) => live::forwarder::run(&arguments),
    }
}
