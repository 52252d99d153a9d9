//! The rows of a period, and how complete they are.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use picket_model::Timestamp;
use serde::{Deserialize, Serialize};

use crate::row::{Missed, Row, RowKey};

/// One line of the daemon's answer. Several rows may have the same key.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Item {
    Row(Box<Row>),
    Coverage(Coverage),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Coverage {
    /// Where the answer starts: at the time asked for, or where the record does, if that is later.
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Of all traffic, whatever the filter.
    pub missed: Missed,
    /// Up to this many unanswered flows, as of a flood, are in the flow table and in no row yet.
    pub uncounted: u64,
    /// The workers were too busy to count all their open flows in time.
    pub lacks_open_flows: bool,
    /// Why the store could not be read. The rows are then only those in memory.
    pub unreadable: Option<String>,
    /// Why the latest traffic is only in memory.
    pub unsaved: Option<String>,
}

impl Coverage {
    /// A sentence for each way in which the answer is incomplete.
    pub fn warnings(&self) -> Vec<String> {
        let crossed = self.missed.crossed.map(|it| {
            let (flows, bytes, last) = (it.flows, it.bytes, it.last_seen);
            format!("missed {flows} flows and {bytes} bytes that crossed, the last at {last}")
        });
        let denied = (self.missed.denied)
            .map(|it| format!("missed {} denials, the last at {}", it.flows, it.last_seen));
        let store = match (&self.unreadable, &self.unsaved) {
            (Some(why), _) => Some(format!("only the traffic in memory can be read: {why}")),
            (_, Some(why)) => Some(format!("the latest traffic is not saved: {why}")),
            _ => None,
        };
        let uncounted = (self.uncounted > 0).then(|| {
            let flows = self.uncounted;
            format!("up to {flows} flows that nothing has answered are not counted yet")
        });
        let open = (self.lacks_open_flows)
            .then(|| "the workers are busy, so some open flows are not counted yet".into());
        [store, open, uncounted, crossed, denied]
            .into_iter()
            .flatten()
            .collect()
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Traffic {
    #[serde(flatten)]
    pub coverage: Coverage,
    /// By source, destination and port.
    pub rows: Vec<Row>,
}

impl FromIterator<Item> for Traffic {
    fn from_iter<I: IntoIterator<Item = Item>>(items: I) -> Self {
        let (mut coverage, mut rows) = (Coverage::default(), BTreeMap::<RowKey, Row>::new());
        for item in items {
            match item {
                Item::Coverage(it) => coverage = it,
                Item::Row(row) => match rows.entry(row.key.clone()) {
                    Entry::Vacant(entry) => drop(entry.insert(*row)),
                    Entry::Occupied(entry) => {
                        let known = entry.into_mut();
                        known.sums.add(row.sums);
                        if !row.context.is_empty() {
                            known.context = row.context;
                        }
                    }
                },
            }
        }
        let mut rows = Vec::from_iter(rows.into_values());
        // A flow that is open may have been counted before the period began.
        (rows.iter_mut()).for_each(|row| row.sums.flows = row.sums.flows.max(row.open));
        Self { coverage, rows }
    }
}
