//! The subcommands. Each module has its `Arguments` and a `run` that takes them.

mod agent;
mod block;
mod blocks;
mod capture;
mod check;
mod completions;
mod demo;
mod detach;
mod diff;
mod doctor;
mod enroll;
mod explain;
mod export;
mod fleet;
mod flows;
mod forwarding;
mod guard;
mod history;
mod kinds;
mod manual;
mod matrix;
mod monitor;
mod pair;
mod plan;
mod proxy;
mod replay;
mod rollback;
mod run;
mod status;
mod suggest;
mod sync;
mod test;
mod top;
mod traffic;
mod traffic_store;
mod unblock;

use clap::CommandFactory;

use crate::exit::Exit;

/// A firewall between peered Kubernetes clusters.
#[derive(clap::Parser)]
#[command(name = "picket", version, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

macro_rules! commands {
    ($($variant:ident => $module:ident,)*) => {
        #[derive(clap::Subcommand)]
        enum Command {
            $($variant($module::Arguments),)*
            // These two describe the command line itself, so they are given its definition.
            Completions(completions::Arguments),
            Manual(manual::Arguments),
        }

        impl Cli {
            pub fn run(self) -> anyhow::Result<Exit> {
                match self.command {
                    $(Command::$variant(arguments) => $module::run(arguments),)*
                    Command::Completions(arguments) => completions::run(arguments, Self::command()),
                    Command::Manual(arguments) => manual::run(arguments, Self::command()),
                }
            }
        }
    };
}

// In the order of `--help`. Each one's description is the doc comment of its `Arguments`.
commands! {
    Demo => demo,
    Export => export,
    Kinds => kinds,
    Check => check,
    Explain => explain,
    Diff => diff,
    Matrix => matrix,
    Test => test,
    Replay => replay,
    Doctor => doctor,
    Run => run,
    Status => status,
    Forwarding => forwarding,
    Flows => flows,
    Top => top,
    Traffic => traffic,
    Suggest => suggest,
    Monitor => monitor,
    Capture => capture,
    Block => block,
    Blocks => blocks,
    Unblock => unblock,
    Plan => plan,
    History => history,
    Rollback => rollback,
    Guard => guard,
    Detach => detach,
    Sync => sync,
    Fleet => fleet,
    Pair => pair,
    Enroll => enroll,
    Proxy => proxy,
    Agent => agent,
    TrafficStore => traffic_store,
}
