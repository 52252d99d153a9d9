//! Reads the peak resident memory of a running process.

use std::fs;

use anyhow::{Context, Result};

pub fn peak_megabytes(process: u32) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    let kibibytes: f64 = peak.context("the process has ended")?.trim().parse()?;
    Ok(kibibytes * 1024.0 / 1e6)
}
