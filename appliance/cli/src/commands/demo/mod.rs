//! `picket demo`: one short story, told over real sockets or, without privileges, from packets
//! replayed in memory.
//!
//! Every verdict shown is what became of the packets. If that is not what the story expects, or not
//! what `explain` says, the demo fails.

mod example;
mod interrupt;
mod live;
mod replay;
mod story;

use std::net::SocketAddrV4;

use anyhow::Result;
use picket_lab::Need;
use picket_model::{Document, Policy};

use crate::exit::Exit;
use interrupt::Interrupt;

/// Watch two small clusters' connections being allowed, denied and cut
///
/// As root, it sends real TCP connections through AF_XDP, in network namespaces of its own that
/// vanish when it ends. Without privileges it replays the same connections in memory.
#[derive(clap::Args)]
pub struct Arguments {}

pub fn run(_: Arguments) -> Result<Exit> {
    match Need::Root.check() {
        Ok(()) => Interrupt::deferred(|interrupt| {
            story::tell(|document| live::Live::start(document, interrupt))
        }),
        Err(why) => story::tell(|document| replay::Replay::start(document, &why)),
    }?;
    Ok(Exit::Success)
}

/// A pod, with the port that it calls from or listens on.
#[derive(Clone, Copy)]
struct Party<'a> {
    cluster: &'a str,
    address: SocketAddrV4,
}

/// Two clusters with picket between them.
trait Border {
    type Connection;

    /// How this telling is staged, in a few lines.
    fn setting(&self) -> String;

    /// Tries to open a TCP connection. `None` means that policy denied its SYN.
    fn connect(&mut self, client: Party, server: Party) -> Result<Option<Self::Connection>>;

    /// Whether the client's next message gets its answer. If not, the flow was revoked.
    fn converse(&mut self, connection: &mut Self::Connection) -> Result<bool>;

    /// Returns once the new policy is enforced.
    fn apply(&mut self, document: Document) -> Result<()>;

    /// The policy in force.
    fn policy(&self) -> &Policy;

    /// How many packets were forwarded, and how many dropped.
    fn totals(&self) -> Result<(u64, u64)>;
}
