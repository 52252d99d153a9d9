//! The subcommands. Each module has its `Arguments` and a `run` that takes them.

mod agent;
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
mod sync;
mod test;
mod top;

use crate::exit::Exit;

macro_rules! commands {
    ($($variant:ident => $module:ident,)*) => {
        #[derive(clap::Subcommand)]
        pub enum Command {
            $($variant($module::Arguments),)*
        }

        impl Command {
            pub fn run(self) -> anyhow::Result<Exit> {
                match self {
                    $(Self::$variant(arguments) => $module::run(arguments),)*
                }
            }
        }
    };
}

// In the order of `--help`. Each one's description is the doc comment of its `Arguments`.
commands! {
    Demo => demo,
    Export => export,
    Check => check,
    Explain => explain,
    Diff => diff,
    Matrix => matrix,
    Test => test,
    Replay => replay,
    Doctor => doctor,
    Run => run,
    Status => status,
    Flows => flows,
    Top => top,
    Monitor => monitor,
    Capture => capture,
    Plan => plan,
    Rollback => rollback,
    Detach => detach,
    Sync => sync,
    Fleet => fleet,
    Pair => pair,
    Enroll => enroll,
    Proxy => proxy,
    Agent => agent,
    Completions => completions,
    Manual => manual,
}
