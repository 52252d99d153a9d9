//! The guest's shell, on a serial port.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, ensure};

use crate::WAIT_LIMIT;

pub struct Shell(BufReader<UnixStream>);

impl Shell {
    /// Waits for the guest to boot.
    pub fn connect(serial: UnixStream) -> Result<Self> {
        // Emulated code is slow, and more so on a busy machine.
        serial.set_read_timeout(Some(4 * WAIT_LIMIT))?;
        let mut shell = Self(BufReader::new(serial));
        shell.read_result()?;
        Ok(shell)
    }

    /// Runs one line, and returns its exit status and its output, errors included.
    pub fn run(&mut self, line: &str) -> Result<(u8, String)> {
        ensure!(!line.contains('\n'), "a command must be one line: {line}");
        self.0.get_mut().write_all(format!("{line}\n").as_bytes())?;
        self.read_result()
    }

    fn read_result(&mut self) -> Result<(u8, String)> {
        let mut text = String::new();
        loop {
            let length = self.0.read_line(&mut text);
            let length = length.with_context(|| format!("the guest fell silent after {text:?}"))?;
            ensure!(length > 0, "the guest stopped after {text:?}");
            let end = text.strip_suffix(">\n");
            if let Some((output, status)) = end.and_then(|text| text.rsplit_once("<status ")) {
                return Ok((status.parse()?, output.trim().into()));
            }
        }
    }
}
