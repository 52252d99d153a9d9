//! The table of rows.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io;

use picket_model::{Name, Timestamp};
use redb::{ReadableTable, Table, TableDefinition};
use serde::de::DeserializeOwned;

use super::budget::Budget;
use super::protocol::{Failure, PAGE, RowPosition};
use super::series::{PERIOD_BYTES, Period, Series};
use crate::row::{Outcome, Row, RowKey, Sums};

/// An account, and a row's key as JSON.
type Key = (&'static str, &'static str);
/// The row's context as JSON, and its series.
type Value = (&'static str, Vec<Period>);
pub const ROWS: TableDefinition<Key, Value> = TableDefinition::new("rows");

/// What the database adds to an entry.
const OVERHEAD: usize = 32;

struct Stored {
    context: String,
    series: Series,
}

impl Stored {
    fn decode((context, periods): (&str, Vec<Period>)) -> Self {
        Self {
            context: context.into(),
            series: Series::decode(periods),
        }
    }

    fn size(&self, (account, key): (&str, &str)) -> u64 {
        let text = account.len() + key.len() + self.context.len();
        (OVERHEAD + text + self.series.0.len() * PERIOD_BYTES) as u64
    }

    /// Which of the two budgets it is in.
    fn class(&self) -> usize {
        self.series.is_answered().into()
    }
}

fn parse<T: DeserializeOwned>(json: &str) -> Result<T, Failure> {
    Ok(serde_json::from_str(json).map_err(io::Error::from)?)
}

/// Keeps the table within its budgets.
pub struct Rows {
    /// For the rows that no server has answered, which is what scans leave, and for the others.
    budgets: [Budget; 2],
}

impl Rows {
    pub fn measure(
        table: &impl ReadableTable<Key, Value>,
        capacities: [u64; 2],
    ) -> Result<Self, Failure> {
        let mut budgets = capacities.map(Budget::new);
        for entry in table.iter()? {
            let (key, value) = entry?;
            let (key, row) = (key.value(), Stored::decode(value.value()));
            budgets[row.class()].add(key.0, row.size(key));
        }
        Ok(Self { budgets })
    }

    pub fn bytes(&self) -> u64 {
        self.budgets.iter().map(Budget::used).sum()
    }

    /// Applies `change` to a row, which starts empty if it is new, and is removed if it ends so.
    fn update(
        &mut self,
        table: &mut Table<'_, Key, Value>,
        key: (&str, &str),
        change: impl FnOnce(&mut Stored),
    ) -> Result<(), Failure> {
        let old = table.get(key)?.map(|value| Stored::decode(value.value()));
        if let Some(old) = &old {
            self.budgets[old.class()].remove(key.0, old.size(key));
        }
        let mut row = old.unwrap_or_else(|| Stored::decode(("{}", Vec::new())));
        change(&mut row);
        if row.series.0.is_empty() {
            table.remove(key)?;
        } else {
            self.budgets[row.class()].add(key.0, row.size(key));
            table.insert(key, (&*row.context, row.series.encode()))?;
        }
        Ok(())
    }

    /// `times` is now, and the oldest time to keep.
    pub fn add(
        &mut self,
        table: &mut Table<'_, Key, Value>,
        (account, row): &(Name, Row),
        [now, oldest]: [Timestamp; 2],
    ) -> Result<(), Failure> {
        let key = serde_json::to_string(&row.key).map_err(io::Error::from)?;
        let context = serde_json::to_string(&row.context).map_err(io::Error::from)?;
        self.update(table, (account, &key), |stored| {
            if !row.context.is_empty() {
                stored.context = context;
            }
            stored.series.0.push(row.sums);
            stored.series.tidy(now, oldest);
        })
    }

    /// Removes the rows that have seen nothing since `oldest`.
    pub fn expire(
        &mut self,
        table: &mut Table<'_, Key, Value>,
        oldest: Timestamp,
    ) -> Result<(), Failure> {
        Ok(table.retain(|key, value| {
            let row = Stored::decode(value);
            let is_kept = row.series.since(oldest).is_some();
            if !is_kept {
                self.budgets[row.class()].remove(key.0, row.size(key));
            }
            is_kept
        })?)
    }

    /// Removes rows of the accounts that have too many, and gives their periods to `on_evicted`.
    pub fn trim(
        &mut self,
        table: &mut Table<'_, Key, Value>,
        accounts: usize,
        mut on_evicted: impl FnMut(Outcome, Vec<Sums>),
    ) -> Result<(), Failure> {
        for class in 0..self.budgets.len() {
            for account in self.budgets[class].accounts() {
                let excess = self.budgets[class].excess(&account, accounts);
                for (key, verdict) in victims(table, &account, class, excess)? {
                    self.update(table, (&account, &key), |row| {
                        on_evicted(verdict, std::mem::take(&mut row.series.0));
                    })?;
                }
            }
        }
        Ok(())
    }
}

/// Rows that add up to `bytes`, in the table's order. They are the oldest of the sources that have
/// the most, so that a scanner loses its own rows before its neighbours lose theirs.
fn victims(
    table: &Table<'_, Key, Value>,
    account: &str,
    class: usize,
    mut bytes: u64,
) -> Result<Vec<(String, Outcome)>, Failure> {
    let mut rows = Vec::new();
    for entry in table.range((account, "")..)?.take_while(|_| bytes > 0) {
        let (key, value) = entry?;
        let (key, row) = (key.value(), Stored::decode(value.value()));
        if key.0 != account {
            break;
        }
        if row.class() == class {
            let last_seen = row.series.0.last().map(|period| period.last_seen);
            rows.push((last_seen, row.size(key), key.1.to_owned()));
        }
    }
    rows.sort_by_key(|(last_seen, ..)| Reverse(*last_seen));
    let (mut counts, mut ranked) = (HashMap::new(), Vec::new());
    for (last_seen, size, json) in rows {
        let key: RowKey = parse(&json)?;
        let newer = counts.entry(key.source).or_insert(0usize);
        ranked.push((Reverse(*newer), last_seen, size, json, key.verdict));
        *newer += 1;
    }
    ranked.sort_by_key(|(newer, last_seen, ..)| (*newer, *last_seen));
    let mut victims = Vec::new();
    for (.., size, json, verdict) in ranked {
        if bytes == 0 {
            break;
        }
        bytes = bytes.saturating_sub(size);
        victims.push((json, verdict));
    }
    victims.sort_unstable();
    Ok(victims)
}

/// A page of the rows that have traffic since `since`, and where the next page starts.
pub fn read(
    table: &impl ReadableTable<Key, Value>,
    since: Timestamp,
    from: &RowPosition,
) -> Result<(Vec<Row>, Option<RowPosition>), Failure> {
    let mut rows = Vec::new();
    for entry in table.range((&*from.0, &*from.1)..)? {
        let (key, value) = entry?;
        let ((account, key), row) = (key.value(), Stored::decode(value.value()));
        if rows.len() == PAGE {
            return Ok((rows, Some((account.into(), key.into()))));
        }
        if let Some(sums) = row.series.since(since) {
            rows.push(Row {
                key: parse(key)?,
                sums,
                open: 0,
                context: parse(&row.context)?,
            });
        }
    }
    Ok((rows, None))
}
