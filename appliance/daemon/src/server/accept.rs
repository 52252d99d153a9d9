//! Accepts clients and reads their requests.
//!
//! Each client has a thread, and holds nothing that another needs while it is written to. Clients
//! that have yet to ask are limited in number and age, and the oldest makes way. Each kind of long
//! answer has a limit of its own, so that no number of them keeps a `status` or a `rollback` out.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use picket_control::{Command, MAX_REQUEST_BYTES, Request, VERSION};
use picket_xdp::Sleeper;
use serde::de::IgnoredAny;

use super::commands::execute;
use super::context::CommandContext;
use super::response::{CommandError, Response};
use super::socket::Socket;
use crate::lock::lock;
use crate::shared::StopSignal;

const MAX_SILENT_CLIENTS: usize = 64;
const TIME_TO_ASK: Duration = Duration::from_secs(10);
/// How long a client may leave its answer unread. Someone may be paging through it.
const TIME_TO_READ: Duration = Duration::from_secs(600);

struct Visitor {
    stream: UnixStream,
    came: Instant,
    has_asked: AtomicBool,
}

impl Visitor {
    fn hang_up(&self) {
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}

/// The requests being answered, each by its kind.
#[derive(Default)]
struct Seats(Mutex<Vec<Weak<str>>>);

impl Seats {
    /// The seat is free again when the result is dropped.
    fn take(&self, command: &Command) -> Result<Arc<str>, CommandError> {
        let (kind, limit) = match command {
            Command::Monitor { .. } | Command::Capture { .. } => ("monitors and captures", 16),
            Command::Flows { .. } | Command::Records => ("listings of flows", 16),
            Command::Top { .. } => ("measurements", 4),
            Command::Kill { .. } => ("requests to end flows", 4),
            Command::Outflow | Command::Inflow { .. } => ("copies of flows", 4),
            _ => ("requests", 64),
        };
        let mut seats = lock(&self.0);
        seats.retain(|seat| seat.strong_count() > 0);
        let alike = seats.iter().filter_map(Weak::upgrade);
        if alike.filter(|seat| **seat == *kind).count() >= limit {
            let message = format!("{limit} {kind} are running, the limit: end one first");
            return Err(CommandError::Refused(message));
        }
        let seat = Arc::from(kind);
        seats.push(Arc::downgrade(&seat));
        Ok(seat)
    }
}

/// Answers clients until the shift ends, and then hangs up on them.
pub fn serve(socket: &Socket, stop: &StopSignal, context: &CommandContext<'_, '_>) {
    let mut sleeper = Sleeper::new(&stop.doorbell, [socket.listener.as_fd()]);
    let (mut visitors, seats) = (VecDeque::<Weak<Visitor>>::new(), Seats::default());
    thread::scope(|scope| {
        while !stop.is_set() {
            visitors.retain(|visitor| visitor.strong_count() > 0);
            let present = visitors.iter().filter_map(Weak::upgrade);
            let silent = present.filter(|visitor| !visitor.has_asked.load(Relaxed));
            for (newer, visitor) in silent.enumerate() {
                if newer >= MAX_SILENT_CLIENTS || visitor.came.elapsed() > TIME_TO_ASK {
                    visitor.hang_up();
                }
            }
            match socket.listener.accept() {
                Ok((stream, _)) => {
                    let visitor = Arc::new(Visitor {
                        stream,
                        came: Instant::now(),
                        has_asked: AtomicBool::new(false),
                    });
                    visitors.push_front(Arc::downgrade(&visitor));
                    let seats = &seats;
                    // A failure of either closes the connection, which tells the client.
                    let _ = thread::Builder::new()
                        .spawn_scoped(scope, move || attend(&visitor, seats, context));
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    sleeper.sleep(Duration::from_secs(1));
                }
                // Out of descriptors, most likely. The listener stays readable, so do not spin on it.
                Err(_) => thread::sleep(Duration::from_millis(20)),
            }
        }
        let present = visitors.iter().filter_map(Weak::upgrade);
        present.for_each(|visitor| visitor.hang_up());
    });
}

fn attend(visitor: &Visitor, seats: &Seats, context: &CommandContext<'_, '_>) -> io::Result<()> {
    visitor.stream.set_write_timeout(Some(TIME_TO_READ))?;
    let mut response = Response::new(&visitor.stream);
    let outcome = read_request(&visitor.stream).and_then(|command| {
        let _seat = seats.take(&command)?;
        visitor.has_asked.store(true, Relaxed);
        execute(context, command, &mut response)
    });
    // Shutting down first keeps the buffer from waiting for the client again when it is dropped.
    if matches!(outcome, Err(CommandError::Io(_))) {
        visitor.hang_up();
    }
    response.finish(outcome)
}

fn read_request(stream: &UnixStream) -> Result<Command, CommandError> {
    let mut line = Vec::new();
    BufReader::new(stream.take(MAX_REQUEST_BYTES + 1)).read_until(b'\n', &mut line)?;
    if line.len() as u64 > MAX_REQUEST_BYTES {
        let message = format!("a request is at most {MAX_REQUEST_BYTES} bytes");
        return Err(CommandError::Refused(message));
    }
    let bad =
        |error| CommandError::Refused(format!("not a request that this picket knows: {error}"));
    let Request::<IgnoredAny> { version, .. } = serde_json::from_slice(&line).map_err(bad)?;
    if version != VERSION {
        return Err(CommandError::Refused(format!(
            "the daemon speaks version {VERSION} and the client {version}: use one release for both"
        )));
    }
    let Request { command, .. } = serde_json::from_slice(&line).map_err(bad)?;
    Ok(command)
}
