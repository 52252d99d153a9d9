//! The traffic as one HTML page that needs no other file.
//!
//! Names reach the page only as JSON, which its script puts into text nodes.

use std::collections::BTreeSet;
use std::io::{self, Write};

use picket_model::text::Plain;
use serde_json::json;

use super::lines::lines;
use super::traffic::Traffic;
use crate::row::{Party, PartyKind};

impl Traffic {
    pub fn write_html(&self, out: &mut impl Write) -> io::Result<()> {
        let ends = (self.rows.iter()).flat_map(|row| [&row.key.source, &row.key.destination]);
        let parties = Vec::from_iter(BTreeSet::from_iter(ends));
        let number = |party| parties.binary_search(&party).unwrap_or_default();
        let lines = lines(&self.rows).into_iter().map(|line| {
            json!({
                "ends": [number(&line.key.source), number(&line.key.destination)],
                "port": line.ports(),
                "verdict": line.key.verdict,
                "flows": line.sums.flows,
                "open": line.open,
                "bytes": line.sums.bytes,
                "first": line.sums.first_seen.0,
                "last": line.sums.last_seen.0,
                "why": line.why(),
            })
        });
        let data = json!({
            "lines": Vec::from_iter(lines),
            "parties": Vec::from_iter(parties.iter().copied().map(path)),
            "since": self.coverage.since.map(|it| it.0),
            "until": self.coverage.until.map(|it| it.0),
            "warnings": self.coverage.warnings(),
        });
        write!(
            out,
            include_str!("page.html"),
            // No `<` is left to end the element that holds the data.
            data = data.to_string().replace('<', "\\u003c"),
            script = include_str!("page.js"),
            style = include_str!("page.css"),
        )
    }
}

/// The three levels at which the map groups a party, and its whole name.
fn path(party: &Party) -> [String; 4] {
    let cluster = match party.cluster.as_str() {
        "" => "(outside)",
        name => name,
    };
    let (group, kind) = match party.kind {
        PartyKind::Node => ("(nodes)", ""),
        PartyKind::Address => ("(addresses)", ""),
        PartyKind::Unknown => ("(unknown)", ""),
        PartyKind::Service => (party.namespace.as_str(), "Service/"),
        PartyKind::Workload | PartyKind::Pod => (party.namespace.as_str(), ""),
    };
    let name = format!("{kind}{}", party.name);
    [cluster, group, &name, &party.path()].map(|text| Plain(text).to_string())
}
