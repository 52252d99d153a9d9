//! Accepts clients and reads their requests.
//!
//! Each client has a thread, and holds nothing that another needs while it is written to. Clients
//! that have yet to ask are limited in number and age, and the oldest makes way. Each kind of long
//! answer has a limit of its own, so that no number of them keeps a `status` or a `rollback` out.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use picket_xdp::Sleeper;
use serde::Serialize;
use serde::de::IgnoredAny;

use super::Socket;
use super::protocol::{Command, Line, MAX_REQUEST_BYTES, Request, VERSION};
use crate::events::Feed;
use crate::flows::{Gone, SideNames, Tables};
use crate::metrics::Sources;
use crate::shift::Shift;
use crate::{Requests, lock};

const MAX_SILENT_CLIENTS: usize = 64;
const TIME_TO_ASK: Duration = Duration::from_secs(10);
/// How long a client may leave its answer unread. Someone may be paging through it.
const TIME_TO_READ: Duration = Duration::from_secs(600);

/// What commands act on.
pub struct Services<'a, 'u> {
    pub sources: &'a Sources<'a, 'u>,
    pub tables: &'a Tables<'a>,
    pub feed: &'a Arc<Feed>,
    pub sides: &'a SideNames,
    pub requests: &'a Requests,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Gone(#[from] Gone),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The way back to one client.
pub struct Answer<'a>(BufWriter<&'a UnixStream>);

impl<'a> Answer<'a> {
    pub fn item(&mut self, item: &impl Serialize) -> Result<(), Failure> {
        Ok(self.line(&Line::Item(item))?)
    }

    pub fn listening(&mut self) -> Result<(), Failure> {
        self.line(&Line::<()>::Listening)?;
        self.pause(Duration::ZERO)
    }

    /// Sends what is buffered and waits. It fails as soon as either end hangs up.
    pub fn pause(&mut self, time: Duration) -> Result<(), Failure> {
        self.0.flush()?;
        let mut watched = [PollFd::new(self.0.get_ref().as_fd(), PollFlags::empty())];
        let time = PollTimeout::try_from(time).unwrap_or(PollTimeout::MAX);
        match poll(&mut watched, time) {
            Ok(1..) => Err(Failure::Io(io::ErrorKind::BrokenPipe.into())),
            _ => Ok(()),
        }
    }

    /// Sends what is buffered, and gives the connection for what is not lines.
    pub fn go_binary(&mut self, patience: Duration) -> io::Result<&'a UnixStream> {
        self.0.flush()?;
        let stream = *self.0.get_ref();
        stream.set_read_timeout(Some(patience))?;
        Ok(stream)
    }

    fn line(&mut self, line: &Line<impl Serialize>) -> io::Result<()> {
        serde_json::to_writer(&mut self.0, line)?;
        self.0.write_all(b"\n")
    }
}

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
    fn take(&self, command: &Command) -> Result<Arc<str>, Failure> {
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
            return Err(Failure::Refused(message));
        }
        let seat = Arc::from(kind);
        seats.push(Arc::downgrade(&seat));
        Ok(seat)
    }
}

/// Answers clients until the shift ends, and then hangs up on them.
pub fn serve(socket: &Socket, shift: &Shift, services: &Services<'_, '_>) {
    let mut sleeper = Sleeper::new(&shift.doorbell, [socket.listener.as_fd()]);
    let (mut visitors, seats) = (VecDeque::<Weak<Visitor>>::new(), Seats::default());
    thread::scope(|scope| {
        while !shift.is_over() {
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
                        .spawn_scoped(scope, move || attend(&visitor, seats, services));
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

fn attend(visitor: &Visitor, seats: &Seats, services: &Services<'_, '_>) -> io::Result<()> {
    visitor.stream.set_write_timeout(Some(TIME_TO_READ))?;
    let mut answer = Answer(BufWriter::with_capacity(1 << 16, &visitor.stream));
    let outcome = read_request(&visitor.stream).and_then(|command| {
        let _seat = seats.take(&command)?;
        visitor.has_asked.store(true, Relaxed);
        services.carry_out(command, &mut answer)
    });
    match outcome {
        Ok(()) => answer.line(&Line::<()>::End)?,
        Err(Failure::Io(_)) => visitor.hang_up(),
        Err(failure) => answer.line(&Line::<()>::Error(failure.to_string()))?,
    }
    answer.0.flush()
}

fn read_request(stream: &UnixStream) -> Result<Command, Failure> {
    let mut line = Vec::new();
    BufReader::new(stream.take(MAX_REQUEST_BYTES + 1)).read_until(b'\n', &mut line)?;
    if line.len() as u64 > MAX_REQUEST_BYTES {
        let message = format!("a request is at most {MAX_REQUEST_BYTES} bytes");
        return Err(Failure::Refused(message));
    }
    let bad = |error| Failure::Refused(format!("not a request that this picket knows: {error}"));
    let Request::<IgnoredAny> { version, .. } = serde_json::from_slice(&line).map_err(bad)?;
    if version != VERSION {
        return Err(Failure::Refused(format!(
            "the daemon speaks version {VERSION} and the client {version}: use one release for both"
        )));
    }
    let Request { command, .. } = serde_json::from_slice(&line).map_err(bad)?;
    Ok(command)
}
