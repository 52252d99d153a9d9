//! The table of events.

use picket_model::{Name, Timestamp};
use redb::{ReadableTable, Table, TableDefinition};

use super::budget::Budget;
use super::protocol::{EventPage, EventPosition, Failure, PAGE, StoredEvent};
use crate::row::Sums;

/// Whether it is a denial, its account, its time in microseconds, and a serial number.
type Key = (bool, &'static str, u64, u64);
/// Each value is an event as JSON.
pub const EVENTS: TableDefinition<Key, &str> = TableDefinition::new("events");

/// The numbers in a key, and what the database adds to an entry.
const OVERHEAD: usize = 40;

fn size(account: &str, json: &str) -> u64 {
    (OVERHEAD + account.len() + json.len()) as u64
}

/// Keeps the table within its budgets.
pub struct Events {
    /// For connections that opened or closed, and for denials.
    budgets: [Budget; 2],
    serial: u64,
}

impl Events {
    pub fn measure(
        table: &impl ReadableTable<Key, &'static str>,
        capacities: [u64; 2],
    ) -> Result<Self, Failure> {
        let (mut budgets, mut serial) = (capacities.map(Budget::new), 0);
        for entry in table.iter()? {
            let (key, json) = entry?;
            let (is_denial, account, _, number) = key.value();
            budgets[usize::from(is_denial)].add(account, size(account, json.value()));
            serial = serial.max(number);
        }
        Ok(Self { budgets, serial })
    }

    pub fn bytes(&self) -> u64 {
        self.budgets.iter().map(Budget::used).sum()
    }

    /// Each run of the table that is in order of time.
    fn runs(&self) -> Vec<(bool, Name)> {
        let of = |is_denial| {
            let accounts = self.budgets[usize::from(is_denial)].accounts();
            accounts.into_iter().map(move |name| (is_denial, name))
        };
        of(true).chain(of(false)).collect()
    }

    pub fn add(
        &mut self,
        table: &mut Table<'_, Key, &'static str>,
        event: &StoredEvent,
    ) -> Result<(), Failure> {
        self.serial += 1;
        let key = (event.is_denial, &*event.account, event.micros, self.serial);
        table.insert(key, &*event.json)?;
        self.budgets[usize::from(event.is_denial)].add(key.1, size(key.1, &event.json));
        Ok(())
    }

    /// Removes the events from before `oldest`, and the oldest of each account that has too many.
    /// It tells `on_evicted` of the latter, and whether they were denials.
    pub fn trim(
        &mut self,
        table: &mut Table<'_, Key, &'static str>,
        accounts: usize,
        oldest: u64,
        mut on_evicted: impl FnMut(bool, Sums),
    ) -> Result<(), Failure> {
        for (is_denial, account) in self.runs() {
            let budget = &mut self.budgets[usize::from(is_denial)];
            let excess = budget.excess(&account, accounts);
            let (mut freed, mut lost, mut last) = (0, 0, None);
            let run = |(micros, serial)| {
                (is_denial, &*account, 0, 0)..=(is_denial, &*account, micros, serial)
            };
            for entry in table.range(run((u64::MAX, u64::MAX)))? {
                let (key, json) = entry?;
                let (.., micros, serial) = key.value();
                if micros >= oldest && freed >= excess {
                    break;
                }
                freed += size(&account, json.value());
                lost += u64::from(micros >= oldest);
                last = Some((micros, serial));
            }
            let Some(last) = last else {
                continue;
            };
            table.retain_in(run(last), |_, _| false)?;
            budget.remove(&account, freed);
            if lost > 0 {
                on_evicted(
                    is_denial,
                    Sums::of_flows(lost, Timestamp(last.0 / 1_000_000)),
                );
            }
        }
        Ok(())
    }

    /// A page of the events from `from` to the microsecond `until`, oldest first.
    pub fn read(
        &self,
        table: &impl ReadableTable<Key, &'static str>,
        from: EventPosition,
        until: u64,
    ) -> Result<EventPage, Failure> {
        let mut found = Vec::new();
        for (is_denial, account) in self.runs().into_iter().filter(|_| from.0 <= until) {
            let key = |(micros, serial)| (is_denial, &*account, micros, serial);
            for entry in table
                .range(key(from)..=key((until, u64::MAX)))?
                .take(PAGE + 1)
            {
                let (key, json) = entry?;
                let (.., micros, serial) = key.value();
                let event = StoredEvent {
                    account: account.clone(),
                    is_denial,
                    micros,
                    json: json.value().into(),
                };
                found.push(((micros, serial), event));
            }
            found.sort_by_key(|(position, _)| *position);
            found.truncate(PAGE + 1);
        }
        Ok(EventPage {
            lost: Default::default(),
            next: found.get(PAGE).map(|(position, _)| *position),
            events: (found.into_iter().take(PAGE).map(|(_, event)| event)).collect(),
        })
    }
}
