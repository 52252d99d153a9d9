//! Prints reports to standard output, as text or JSON.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use serde::Serialize;

/// Prints a report as text, or as JSON on one line. A closed pipe, as after `| head`, is not an
/// error, because it must not change the exit status.
pub fn print(report: &(impl Display + Serialize), json: bool) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let written = match json {
        true => write_json(&mut out, report),
        false => write!(out, "{report}"),
    };
    match written.and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

pub fn write_json(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    writeln!(out)
}
