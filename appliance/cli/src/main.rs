//! The `picket` binary: parses arguments, calls a command, and turns its result into an exit status.

mod blocking;
mod commands;
mod daemon;
mod exit;
mod input;
mod kubectl;
mod output;
mod plan;
mod time;

use std::io;
use std::process::ExitCode;

use clap::Parser;

/// The exit status for bad usage or input. `clap` uses the same one.
const FAILURE: u8 = 2;

fn main() -> ExitCode {
    let filter = env_logger::Env::new().filter_or("PICKET_LOG", "warn,picket=info");
    env_logger::Builder::from_env(filter)
        .format(|out, record| {
            use io::Write;
            let level = match record.level() {
                log::Level::Warn => "warning".into(),
                level => level.as_str().to_lowercase(),
            };
            writeln!(out, "{level}: {}", picket_model::text::Plain(record.args()))
        })
        .init();

    match commands::Cli::parse().run() {
        Ok(exit) => ExitCode::from(exit as u8),
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            log::error!("{error:#}");
            ExitCode::from(FAILURE)
        }
    }
}

/// Whether standard output was closed, as by `| head`.
fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<io::Error>();
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}
