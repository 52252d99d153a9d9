//! Writes a command's response to its client.

use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use picket_control::Line;
use serde::Serialize;

use crate::flows::WorkersStopped;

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
