//! What the commands that answer questions about a policy have in common.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use picket_model::Policy;
use serde::Serialize;

/// Reads a policy, and warns if its pods are stand-ins.
pub fn load(path: &Path) -> anyhow::Result<Policy> {
    let policy = Policy::load(path)?;
    if picket_analysis::has_stand_ins(&policy) {
        log::warn!(
            "{} has stand-in pods, made from workload templates: their addresses are made up, so \
             rules on addresses may treat the real pods differently",
            path.display()
        );
    }
    Ok(policy)
}

/// Prints a report as text, or as JSON on one line. A reader that leaves early, as `head` does,
/// must not change the exit status, so that is no error.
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
