//! Writes a command's response to its client.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::Uid;
use picket_control::{Line, MAX_BODY_BYTES};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::flows::WorkersStopped;

/// How long a client may stall while it sends a body.
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    WorkersStopped(#[from] WorkersStopped),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The response to one client.
pub struct Response<'a>(BufWriter<&'a UnixStream>);

impl<'a> Response<'a> {
    pub fn new(stream: &'a UnixStream) -> Self {
        Self(BufWriter::with_capacity(1 << 16, stream))
    }

    pub fn item(&mut self, item: &impl Serialize) -> Result<(), CommandError> {
        Ok(self.line(&Line::Item(item))?)
    }

    pub fn listening(&mut self) -> Result<(), CommandError> {
        self.line(&Line::<()>::Listening)?;
        self.pause(Duration::ZERO)
    }

    /// The user that the client runs as, according to the kernel.
    pub fn client_user(&self) -> io::Result<Uid> {
        let credentials = getsockopt(*self.0.get_ref(), sockopt::PeerCredentials)?;
        Ok(credentials.uid().into())
    }

    /// Asks the client for the command's body, and reads it.
    pub fn read_body<T: DeserializeOwned>(&mut self) -> Result<T, CommandError> {
        self.listening()?;
        let stream = self.binary_stream(BODY_TIMEOUT)?;
        let mut line = Vec::new();
        BufReader::new(stream.take(MAX_BODY_BYTES as u64)).read_until(b'\n', &mut line)?;
        if line.len() == MAX_BODY_BYTES {
            let message = format!("a body is at most {} MiB", MAX_BODY_BYTES >> 20);
            return Err(CommandError::Refused(message));
        }
        serde_json::from_slice(&line).map_err(|error| {
            CommandError::Refused(format!("not a body that this picket knows: {error}"))
        })
    }

    /// Flushes and waits. It fails as soon as either end closes the connection.
    pub fn pause(&mut self, time: Duration) -> Result<(), CommandError> {
        self.0.flush()?;
        let mut watched = [PollFd::new(self.0.get_ref().as_fd(), PollFlags::empty())];
        let time = PollTimeout::try_from(time).unwrap_or(PollTimeout::MAX);
        match poll(&mut watched, time) {
            Ok(1..) => Err(CommandError::Io(io::ErrorKind::BrokenPipe.into())),
            _ => Ok(()),
        }
    }

    /// Flushes, and returns the connection for a binary exchange.
    pub fn binary_stream(&mut self, timeout: Duration) -> io::Result<&'a UnixStream> {
        self.0.flush()?;
        let stream = *self.0.get_ref();
        stream.set_read_timeout(Some(timeout))?;
        Ok(stream)
    }

    /// Writes the last line. After an I/O error there is none.
    pub fn finish(mut self, outcome: Result<(), CommandError>) -> io::Result<()> {
        match outcome {
            Ok(()) => self.line(&Line::<()>::End)?,
            Err(CommandError::Io(error)) => return Err(error),
            Err(failure) => self.line(&Line::<()>::Error(failure.to_string()))?,
        }
        self.0.flush()
    }

    fn line(&mut self, line: &Line<impl Serialize>) -> io::Result<()> {
        serde_json::to_writer(&mut self.0, line)?;
        self.0.write_all(b"\n")
    }
}
