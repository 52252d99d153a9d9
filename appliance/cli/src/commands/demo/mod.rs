//! `picket demo`: runs a short script of connections over real sockets or, without privileges, as
//! packets replayed in memory.
//!
//! Every verdict shown is what happened to the packets. The demo fails if that differs from what the
//! script expects or from what `explain` says.

mod border;
mod example;
mod interrupt;
mod live;
mod replay;
mod script;

use anyhow::Result;
use picket_lab::Need;

use crate::exit::Exit;
use interrupt::Interrupt;

/// Watch two small clusters' connections being allowed, denied and cut
///
/// As root, it sends real TCP connections through AF_XDP, in network namespaces of its own that
/// are removed when it ends. Without privileges it replays the same connections in memory.
#[derive(clap::Args)]
pub struct Arguments {}

pub fn run(_: Arguments) -> Result<Exit> {
    match Need::Root.check() {
        Ok(()) => Interrupt::deferred(|interrupt| {
            script::run(|document| live::Live::start(document, interrupt))
        }),
        Err(why) => script::run(|document| replay::Replay::start(document, &why)),
    }?;
    Ok(Exit::Success)
}
