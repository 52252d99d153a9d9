//! Parses a client's request, and limits how many commands run at once.
//!
//! Each client has a thread, and holds no lock while its response is written. Each kind of long
//! response has its own limit, so that no number of them keeps a `status` or a `rollback` out.

use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use nix::sys::socket::{getsockopt, sockopt};
use picket_control::{Command, MAX_REQUEST_BYTES, Request, VERSION};
use serde::de::IgnoredAny;

use super::commands::execute;
use super::context::CommandContext;
use super::response::{CommandError, Response};
use super::socket::Socket;
use crate::listener::{self, ClientId, Server};
use crate::lock::lock;
use crate::shared::StopSignal;

/// How long a client may go without reading its response. Someone may be paging through it.
const WRITE_TIMEOUT: Duration = Duration::from_secs(600);

/// Answers clients until `stop` is set, and then closes their connections.
pub fn serve(socket: &Socket, stop: &StopSignal, context: &CommandContext<'_, '_>) {
    let server = ControlServer {
        listener: &socket.listener,
        context,
        running: RunningCommands::default(),
    };
    if let Err(error) = listener::serve(&server, stop) {
        log::error!("cannot serve the control socket: {error}");
    }
}

struct ControlServer<'s, 'a, 'u> {
    listener: &'s UnixListener,
    context: &'s CommandContext<'a, 'u>,
    running: RunningCommands,
}

impl Server for ControlServer<'_, '_, '_> {
    type Stream = UnixStream;

    /// One byte more than the limit shows that a request is too long.
    const MAX_REQUEST_BYTES: usize = MAX_REQUEST_BYTES + 1;
    /// Well above the sum of the limits in [`RunningCommands`], which refuse with a message.
    const MAX_RESPONSES: usize = 256;

    fn listener(&self) -> impl AsFd {
        self.listener
    }

    fn accept(&self) -> io::Result<(UnixStream, ClientId)> {
        let (stream, _) = self.listener.accept()?;
        let process = getsockopt(&stream, sockopt::PeerCredentials)?.pid();
        Ok((stream, process.cast_unsigned().into()))
    }

    fn is_complete(request: &[u8]) -> bool {
        request.contains(&b'\n')
    }

    fn respond(&self, stream: &UnixStream, request: &[u8]) -> io::Result<()> {
        stream.set_write_timeout(Some(WRITE_TIMEOUT))?;
        let mut response = Response::new(stream);
        let outcome = parse(request).and_then(|command| {
            let _slot = self.running.begin(&command)?;
            execute(self.context, command, &mut response)
        });
        if matches!(outcome, Err(CommandError::Io(_))) {
            // Otherwise dropping the response's buffer would wait for the client again.
            stream.shutdown(Shutdown::Both)?;
        }
        response.finish(outcome)
    }
}

/// The kind of each command that is running.
#[derive(Default)]
struct RunningCommands(Mutex<Vec<Weak<str>>>);

impl RunningCommands {
    /// The command counts as running until the result is dropped.
    fn begin(&self, command: &Command) -> Result<Arc<str>, CommandError> {
        let (kind, limit) = match command {
            Command::Traffic { .. } => ("listings of traffic", 4),
            Command::Monitor { .. } | Command::Events { .. } | Command::Capture { .. } => {
                ("monitors and captures", 16)
            }
            Command::Flows { .. } | Command::Records => ("listings of flows", 16),
            Command::Top { .. } => ("measurements", 4),
            Command::Kill { .. } => ("requests to end flows", 4),
            Command::Block { .. } | Command::Unblock => ("changes of blocks", 8),
            Command::MergeBlocks { .. } => ("copies of blocks", 4),
            Command::Outflow | Command::Inflow { .. } => ("copies of flows", 4),
            _ => ("requests", 64),
        };
        let mut running = lock(&self.0);
        running.retain(|slot| slot.strong_count() > 0);
        let slots = running.iter().filter_map(Weak::upgrade);
        if slots.filter(|slot| **slot == *kind).count() >= limit {
            let message = format!("{limit} {kind} are running, the limit: end one first");
            return Err(CommandError::Refused(message));
        }
        let slot = Arc::from(kind);
        running.push(Arc::downgrade(&slot));
        Ok(slot)
    }
}

fn parse(request: &[u8]) -> Result<Command, CommandError> {
    let mut lines = request.split_inclusive(|byte| *byte == b'\n');
    let line = lines.next().unwrap_or_default();
    if line.len() > MAX_REQUEST_BYTES {
        let message = format!("a request is at most {MAX_REQUEST_BYTES} bytes");
        return Err(CommandError::Refused(message));
    }
    let bad =
        |error| CommandError::Refused(format!("not a request that this picket knows: {error}"));
    let Request::<IgnoredAny> { version, .. } = serde_json::from_slice(line).map_err(bad)?;
    if version != VERSION {
        return Err(CommandError::Refused(format!(
            "the daemon speaks version {VERSION} and the client {version}: use one release for both"
        )));
    }
    let Request { command, .. } = serde_json::from_slice(line).map_err(bad)?;
    Ok(command)
}
