//! Rows as people read them. A scan of many ports becomes one line.

use std::collections::HashMap;

use picket_engine::Uptake;
use picket_model::Port;

use crate::row::{Outcome, Row, RowKey, Sums};

/// More unanswered ports than this, between two parties, share a line.
const LISTED_PORTS: usize = 8;

pub struct Line<'a> {
    pub key: &'a RowKey,
    pub sums: Sums,
    pub open: u64,
    last_port: u16,
    port_count: usize,
}

impl Line<'_> {
    pub fn ports(&self) -> String {
        match self.port_count {
            1 => self.key.port.to_string(),
            count => format!("{count} of {}-{}", self.key.port, self.last_port),
        }
    }

    /// The deciding rule, or else the reason. It is escaped for a terminal.
    pub fn why(&self) -> String {
        let reason = self.key.reason.as_deref().filter(|it| *it != "policy");
        let mut why = match (reason, &self.key.rule) {
            (Some(reason), Some(rule)) => format!("{reason}: {rule}"),
            (None, Some(rule)) => rule.to_string(),
            (reason, None) => reason.unwrap_or("-").into(),
        };
        if self.key.verdict == Outcome::Allowed && self.sums.uptake == Uptake::Unanswered {
            why += " (no answer)";
        }
        why
    }
}

/// `rows` must be in order.
pub fn lines(rows: &[Row]) -> Vec<Line<'_>> {
    let group = |row: &Row| {
        (row.sums.uptake == Uptake::Unanswered).then(|| RowKey {
            port: Port::new(row.key.port.protocol, 0),
            ..row.key.clone()
        })
    };
    // For each group, its number of rows, and the position of its line.
    let mut groups = HashMap::<RowKey, (usize, Option<usize>)>::new();
    (rows.iter().filter_map(group)).for_each(|key| groups.entry(key).or_default().0 += 1);
    let mut lines = Vec::<Line>::new();
    for row in rows {
        let scan = group(row).and_then(|key| groups.get_mut(&key));
        match scan.filter(|(count, _)| *count > LISTED_PORTS) {
            Some((_, Some(at))) => {
                let line = &mut lines[*at];
                line.sums.add(row.sums);
                line.open += row.open;
                (line.last_port, line.port_count) = (row.key.port.number, line.port_count + 1);
                continue;
            }
            Some((_, at)) => *at = Some(lines.len()),
            None => {}
        }
        lines.push(Line {
            key: &row.key,
            sums: row.sums,
            open: row.open,
            last_port: row.key.port.number,
            port_count: 1,
        });
    }
    lines
}
