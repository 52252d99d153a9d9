//! The traffic as a table for a terminal.

use std::fmt::{self, Display, Formatter};

use picket_model::Timestamp;

use super::lines::{Line, lines};
use super::traffic::Traffic;
use crate::row::Outcome;

const HEADINGS: [&str; 10] = [
    "SOURCE",
    "DESTINATION",
    "PORT",
    "VERDICT",
    "FLOWS",
    "OPEN",
    "BYTES",
    "FIRST",
    "LAST",
    "DECIDED BY",
];
/// The columns that hold numbers.
const RIGHT: std::ops::Range<usize> = 4..9;
/// A longer name pushes its own line's cells aside, and not every line's.
const WIDEST: usize = 60;

impl Display for Traffic {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let now = self.coverage.until.unwrap_or_else(Timestamp::now);
        let cells = |line: &Line| {
            let (key, sums) = (line.key, line.sums);
            [
                key.source.to_string(),
                key.destination.to_string(),
                line.ports(),
                key.verdict.to_string(),
                sums.flows.to_string(),
                line.open.to_string(),
                size(sums.bytes),
                age(sums.first_seen, now),
                age(sums.last_seen, now),
                line.why(),
            ]
        };
        let mut table = vec![HEADINGS.map(String::from)];
        table.extend(lines(&self.rows).iter().map(cells));
        let widths: [usize; HEADINGS.len()] = std::array::from_fn(|column| {
            let widths = table.iter().map(|line| line[column].chars().count());
            widths.max().unwrap_or(0).min(WIDEST)
        });
        for [cells @ .., last] in table.iter().filter(|_| !self.rows.is_empty()) {
            for (column, (cell, width)) in cells.iter().zip(widths).enumerate() {
                match RIGHT.contains(&column) {
                    true => write!(f, "{cell:>width$}  ")?,
                    false => write!(f, "{cell:width$}  ")?,
                }
            }
            writeln!(f, "{last}")?;
        }
        let flows = |verdict| {
            let rows = self.rows.iter().filter(|row| row.key.verdict == verdict);
            format!("{} {verdict}", rows.map(|row| row.sums.flows).sum::<u64>())
        };
        let totals = Vec::from_iter(Outcome::ALL.iter().copied().map(flows)).join(", ");
        match self.coverage.since {
            Some(since) => writeln!(f, "Flows since {since}: {totals}."),
            None => writeln!(f, "Flows: {totals}."),
        }
    }
}

fn size(bytes: u64) -> String {
    let units = ["kB", "MB", "GB", "TB", "PB", "EB"];
    match (bytes.max(1).ilog10() / 3) as usize {
        0 => format!("{bytes} B"),
        power => {
            let scaled = bytes as f64 / 1000f64.powi(power as i32);
            format!("{scaled:.1} {}", units[power - 1])
        }
    }
}

fn age(time: Timestamp, now: Timestamp) -> String {
    match now.0.saturating_sub(time.0) {
        seconds @ ..120 => format!("{seconds}s ago"),
        seconds @ ..7200 => format!("{}m ago", seconds / 60),
        seconds @ ..172_800 => format!("{}h ago", seconds / 3600),
        seconds => format!("{}d ago", seconds / 86_400),
    }
}
