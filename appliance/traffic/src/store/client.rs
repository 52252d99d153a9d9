//! The daemon's end of the store: it starts the process, and sets a damaged file aside.

use std::fs;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::sys::statvfs::statvfs;
use picket_model::Timestamp;
use serde::de::DeserializeOwned;

use super::protocol::{
    Batch, EventPage, EventPosition, Failure, Limits, Request, RowPage, RowPosition,
};

/// The command of the `picket` binary that calls [`serve`](super::serve) with its argument.
const SUBCOMMAND: &str = "traffic-store";

/// The policy and the blocks are on the same disk, and matter more, so this much is left to them.
const SPARE_BYTES: u64 = 64 << 20;

/// A store that is silent for this long is ended.
const TIMEOUT: Duration = Duration::from_secs(120);

/// How a Rust program ends after a panic, or when its stack or memory runs out.
const PANIC_STATUS: i32 = 101;
const CRASH_SIGNALS: [i32; 2] = [Signal::SIGABRT as i32, Signal::SIGSEGV as i32];

struct Process {
    child: Child,
    stream: BufReader<UnixStream>,
}

pub struct Client {
    program: PathBuf,
    file: PathBuf,
    limits: Limits,
    process: Option<Process>,
}

impl Client {
    pub fn new(program: PathBuf, file: PathBuf, limits: Limits) -> Self {
        Self {
            program,
            file,
            limits,
            process: None,
        }
    }

    /// Returns the size of the file.
    pub fn write(&mut self, batch: Batch) -> Result<u64, String> {
        let folder = self.file.parent().unwrap_or(&self.file);
        if let Ok(disk) = statvfs(folder) {
            let [free, whole] =
                [disk.blocks_available(), disk.blocks()].map(|it| it * disk.fragment_size());
            if free < SPARE_BYTES.min(whole / 4) {
                return Err(format!("the disk of {} is nearly full", folder.display()));
            }
        }
        self.ask(&Request::Write(batch))
    }

    pub fn rows(&mut self, since: Timestamp, from: Option<RowPosition>) -> Result<RowPage, String> {
        self.ask(&Request::Rows { since, from })
    }

    pub fn events(&mut self, from: EventPosition, until: u64) -> Result<EventPage, String> {
        self.ask(&Request::Events { from, until })
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T, String> {
        let mut reply = self.exchange(request);
        if let Err(Failure {
            message,
            is_damage: true,
        }) = &reply
        {
            let aside = self.file.with_extension("damaged");
            if fs::rename(&self.file, &aside).is_ok() {
                log::error!(
                    "the traffic record is damaged ({message}), so it starts again empty; the old \
                     one is now {}",
                    aside.display()
                );
                reply = self.exchange(request);
            }
        }
        reply.map_err(|failure| format!("{}: {}", self.file.display(), failure.message))
    }

    fn exchange<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T, Failure> {
        let failure = |message, is_damage| Failure { message, is_damage };
        let process = self.process.take().map_or_else(|| self.start(), Ok);
        let mut process =
            process.map_err(|error| failure(format!("cannot start the store: {error}"), false))?;
        let reply = match process.exchange(self.limits, request) {
            Ok(Ok(reply)) => {
                self.process = Some(process);
                return Ok(reply);
            }
            Ok(Err(failure)) => Some(failure),
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::InvalidData) =>
            {
                let _ = process.child.kill();
                Some(failure("the store does not answer".into(), false))
            }
            Err(_) => None,
        };
        drop(process.stream);
        let status = process.child.wait()?;
        let has_crashed = status.code() == Some(PANIC_STATUS)
            || status
                .signal()
                .is_some_and(|it| CRASH_SIGNALS.contains(&it));
        Err(reply.unwrap_or_else(|| failure(format!("the store ended with {status}"), has_crashed)))
    }

    fn start(&self) -> io::Result<Process> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(TIMEOUT))?;
        ours.set_write_timeout(Some(TIMEOUT))?;
        let child = Command::new(&self.program)
            .arg0("picket")
            .args([SUBCOMMAND.as_ref(), self.file.as_os_str()])
            .stdin(OwnedFd::from(theirs.try_clone()?))
            .stdout(OwnedFd::from(theirs))
            .stderr(Stdio::null())
            .spawn()?;
        let stream = BufReader::new(ours);
        Ok(Process { child, stream })
    }
}

impl Process {
    fn exchange<T: DeserializeOwned>(
        &mut self,
        limits: Limits,
        request: &Request,
    ) -> io::Result<Result<T, Failure>> {
        let line = serde_json::to_string(&(limits, request))? + "\n";
        self.stream.get_ref().write_all(line.as_bytes())?;
        let mut line = String::new();
        self.stream.read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }
}
