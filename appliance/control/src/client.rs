//! A client for the control socket.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::marker::PhantomData;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::address::with_short_path;
use crate::protocol::{Command, Line, Request, VERSION};

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot reach picket at {}: {cause}; {}", path.display(), remedy(cause))]
    Connect { path: PathBuf, cause: io::Error },
    #[error("{0}")]
    Refused(String),
    #[error("picket hung up: it has stopped, or is binding its ports again")]
    HungUp,
    #[error("cannot understand picket's answer, which may be another release's: {0}")]
    Garbled(#[from] serde_json::Error),
}

fn remedy(cause: &io::Error) -> &'static str {
    match cause.kind() {
        ErrorKind::PermissionDenied => "run as the daemon's user or in its group",
        _ => "start `picket run`, or give its --config or --socket",
    }
}

pub struct Client {
    pub socket: PathBuf,
}

impl Client {
    /// Sends `command`, and returns the items of the response as they arrive.
    pub fn ask<T: DeserializeOwned>(&self, command: Command) -> Result<Items<T>, ClientError> {
        let stream = with_short_path(&self.socket, |path| UnixStream::connect(path));
        let mut stream = stream.map_err(|cause| ClientError::Connect {
            path: self.socket.clone(),
            cause,
        })?;
        let version = VERSION;
        let request = serde_json::to_string(&Request { version, command })? + "\n";
        // If the daemon has stopped reading, its answer says why.
        let _ = stream.write_all(request.as_bytes());
        Ok(Items {
            lines: Some(BufReader::with_capacity(1 << 16, stream)),
            item: PhantomData,
        })
    }

    /// Sends a command whose response is one item.
    pub fn get<T: DeserializeOwned>(&self, command: Command) -> Result<T, ClientError> {
        self.ask(command)?.first()
    }

    /// Sends a command that has a body.
    pub fn send<T: DeserializeOwned>(
        &self,
        command: Command,
        body: &impl Serialize,
    ) -> Result<Items<T>, ClientError> {
        let (body, items) = (serde_json::to_string(body)? + "\n", self.listen(command)?);
        let mut stream = items.lines.as_ref().ok_or(ClientError::HungUp)?.get_ref();
        // If the daemon has stopped reading, its answer says why.
        let _ = stream.write_all(body.as_bytes());
        Ok(items)
    }

    /// Returns the first item of the response, and the connection with `timeout` set on it.
    pub fn begin<T: DeserializeOwned>(
        &self,
        command: Command,
        timeout: Duration,
    ) -> Result<(T, UnixStream), ClientError> {
        let mut items = self.ask(command)?;
        let stream = items.lines.as_ref().ok_or(ClientError::HungUp)?.get_ref();
        let limited = (stream.set_read_timeout(Some(timeout)))
            .and_then(|()| stream.set_write_timeout(Some(timeout)));
        limited.map_err(|_| ClientError::HungUp)?;
        let item = items.next().unwrap_or(Err(ClientError::HungUp))?;
        Ok((item, items.lines.ok_or(ClientError::HungUp)?.into_inner()))
    }

    /// Subscribes to a stream. Every event after this call returns is delivered or counted as lost.
    pub fn listen<T: DeserializeOwned>(&self, command: Command) -> Result<Items<T>, ClientError> {
        let mut items = self.ask(command)?;
        items.read()?;
        Ok(items)
    }
}

pub struct Items<T> {
    /// `None` after the last line.
    lines: Option<BufReader<UnixStream>>,
    item: PhantomData<T>,
}

impl<T: DeserializeOwned> Items<T> {
    /// The item of a response that has one.
    pub fn first(mut self) -> Result<T, ClientError> {
        self.next().unwrap_or(Err(ClientError::HungUp))
    }

    fn read(&mut self) -> Result<Line<T>, ClientError> {
        let Some(mut lines) = self.lines.take() else {
            return Ok(Line::End);
        };
        let mut line = String::new();
        if lines.read_line(&mut line).is_err() || !line.ends_with('\n') {
            return Err(ClientError::HungUp);
        }
        match serde_json::from_str(&line)? {
            Line::Error(message) => Err(ClientError::Refused(message)),
            Line::End => Ok(Line::End),
            line => {
                self.lines = Some(lines);
                Ok(line)
            }
        }
    }
}

impl<T: DeserializeOwned> Iterator for Items<T> {
    type Item = Result<T, ClientError>;

    fn next(&mut self) -> Option<Self::Item> {
        match self.read() {
            Ok(Line::Item(item)) => Some(Ok(item)),
            Ok(Line::Listening) => self.next(),
            Ok(_) => None,
            Err(error) => Some(Err(error)),
        }
    }
}
