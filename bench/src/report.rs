//! A benchmark's results, as a table for people or as one JSON object.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::{fs, thread};

use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Report {
    machine: String,
    /// Keyed by measure, whose name ends in its unit, and then by the system measured.
    figures: BTreeMap<String, BTreeMap<String, f64>>,
    /// picket's figure relative to a peer's. Above 1, picket is ahead, except for a round trip or a gap.
    ratios: BTreeMap<String, f64>,
    /// What could not be measured, and why.
    skipped: BTreeMap<String, String>,
}

impl Report {
    pub fn new() -> Self {
        Self {
            machine: describe_machine(),
            ..Self::default()
        }
    }

    pub fn figure(&mut self, measure: &str, who: &str, value: f64) {
        let row = self.figures.entry(measure.into()).or_default();
        row.insert(who.into(), rounded(value));
    }

    pub fn ratio(&mut self, name: &str, value: f64) {
        self.ratios.insert(name.into(), rounded(value));
    }

    pub fn skip(&mut self, who: &str, why: &anyhow::Error) {
        self.skipped.insert(who.into(), format!("{why:#}"));
    }

    pub fn print(&self, json: bool) -> io::Result<()> {
        let mut out = io::stdout().lock();
        if json {
            serde_json::to_writer_pretty(&mut out, self)?;
            return writeln!(out);
        }
        writeln!(out, "{}", self.machine)?;
        for (measure, row) in &self.figures {
            writeln!(out, "\n{measure}")?;
            for (who, value) in row {
                writeln!(out, "  {who:<32}{value:>10.3}")?;
            }
        }
        writeln!(out, "\nratios")?;
        for (name, value) in &self.ratios {
            writeln!(out, "  {name:<32}{value:>10.3}")?;
        }
        for (who, why) in &self.skipped {
            writeln!(out, "\nskipped {who}: {why}")?;
        }
        Ok(())
    }
}

fn rounded(value: f64) -> f64 {
    (value * 1e3).round() / 1e3
}

fn describe_machine() -> String {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpuinfo
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(": "))
        .map_or("unknown processor", |(_, model)| model);
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    format!("{model}, {cores} cores, Linux {}", kernel.trim())
}
