//! The rows and events that wait in memory to be stored.

use std::sync::Arc;

use hashbrown::HashMap;
use picket_control::reports::Event;
use picket_engine::Uptake;
use picket_model::{Name, Timestamp};
use picket_policy::Citation;

use super::naming::label_bytes;
use crate::row::{Context, Missed, Outcome, Row, RowKey, Sums};
use crate::shares::{Account, CLASSES, Priority, Shares};
use crate::store::{Batch, LostEvents, StoredEvent};

pub const ROW_BYTES: usize = 32 << 20;
const EVENT_BYTES: usize = 8 << 20;
/// The most rows, and the most events, in one batch. A batch is one transaction.
const BATCH: usize = 2048;

/// An account, with the name that it has in the store.
pub struct Payer {
    pub account: Account,
    pub name: Name,
}

struct Waiting {
    account: Name,
    sums: Sums,
    open: u64,
    context: Context,
}

pub struct Pending {
    rows: HashMap<Arc<RowKey>, Waiting>,
    events: Vec<StoredEvent>,
    pub missed: Missed,
    pub lost: LostEvents,
    accounts: usize,
    row_shares: Shares,
    event_shares: Shares,
}

impl Pending {
    pub fn new(sides: usize) -> Self {
        Self {
            rows: HashMap::new(),
            events: Vec::new(),
            missed: Missed::default(),
            lost: LostEvents::default(),
            accounts: sides,
            row_shares: Shares::new(ROW_BYTES, sides),
            event_shares: Shares::new(EVENT_BYTES, sides),
        }
    }

    pub fn divide_among(&mut self, accounts: usize) {
        self.accounts = accounts;
        self.row_shares.divide_among(accounts);
        self.event_shares.divide_among(accounts);
    }

    pub fn row_count(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        (self.rows.is_empty() && self.events.is_empty())
            && (self.missed, self.lost) == Default::default()
    }

    /// Returns the row's key, or `None` if there is no room for a new row.
    pub fn add_row(
        &mut self,
        payer: Payer,
        key: RowKey,
        (sums, open): (Sums, u64),
        context: impl FnOnce(&RowKey) -> Context,
    ) -> Option<Arc<RowKey>> {
        if let Some((key, row)) = self.rows.get_key_value_mut(&key) {
            row.sums.add(sums);
            row.open += open;
            return Some(key.clone());
        }
        // What a scan leaves has shares of its own, so it cannot crowd out real connections.
        let (class, priority) = match (key.verdict, sums.uptake) {
            (Outcome::Denied, _) => (0, Priority::Low),
            (_, Uptake::Unanswered) => (1, Priority::Low),
            (_, Uptake::Answered) => (2, Priority::High),
            (_, Uptake::Used) => (3, Priority::High),
        };
        let context = context(&key);
        let size = row_bytes(&key, &context);
        if !self.row_shares.take(payer.account, class, size, priority) {
            self.missed.count(key.verdict, sums);
            return None;
        }
        let row = Waiting {
            account: payer.name,
            sums,
            open,
            context,
        };
        let key = Arc::new(key);
        self.rows.insert(key.clone(), row);
        Some(key)
    }

    /// False if there is no room.
    pub fn add_event(&mut self, payer: Payer, event: &Event) -> bool {
        let (class, stored) = (
            event.event as usize % CLASSES,
            StoredEvent::new(payer.name, event),
        );
        let size = stored.json.len() + 2 * size_of::<StoredEvent>();
        let has_room = (self.event_shares).take(payer.account, class, size, Priority::High);
        self.events.extend(has_room.then_some(stored));
        has_room
    }

    pub fn forget_open_flows(&mut self) {
        self.rows.values_mut().for_each(|row| row.open = 0);
    }

    pub fn open_flows(&self) -> HashMap<Arc<RowKey>, u64> {
        let open = self.rows.iter().filter(|(_, row)| row.open > 0);
        open.map(|(key, row)| (key.clone(), row.open)).collect()
    }

    pub fn rows(&self) -> impl Iterator<Item = Row> {
        (self.rows.iter()).map(|(key, row)| row.to_row(key))
    }

    pub fn events(&self) -> &[StoredEvent] {
        &self.events
    }

    /// Gives `save` its contents in batches, at least one. It keeps those that were not saved.
    pub fn drain<E>(&mut self, mut save: impl FnMut(Batch) -> Result<(), E>) -> Result<(), E> {
        // In the store's order, so that a batch touches few pages.
        let mut keys = Vec::from_iter(self.rows.keys().cloned());
        keys.sort_unstable();
        let mut chunks = keys.chunks(BATCH);
        loop {
            let (keys, events) = (
                chunks.next().unwrap_or_default(),
                self.events.len().min(BATCH),
            );
            let rows = keys.iter().map(|key| (key, &self.rows[key]));
            save(Batch {
                now: Timestamp::now(),
                accounts: self.accounts,
                rows: (rows.map(|(key, row)| (row.account.clone(), row.to_row(key)))).collect(),
                events: self.events[..events].to_vec(),
                lost: self.lost,
                missed: self.missed,
            })?;
            keys.iter().for_each(|key| drop(self.rows.remove(key)));
            self.events.drain(..events);
            (self.missed, self.lost) = Default::default();
            if self.is_empty() {
                (self.rows, self.events) = Default::default();
                return Ok(());
            }
        }
    }
}

impl Waiting {
    fn to_row(&self, key: &RowKey) -> Row {
        Row {
            key: key.clone(),
            sums: self.sums,
            open: 0,
            context: self.context.clone(),
        }
    }
}

/// An upper bound on the memory of a waiting row, with the spare room of its hash table.
fn row_bytes(key: &RowKey, context: &Context) -> usize {
    let rules = key.rule.iter().chain(&context.grants);
    let rule_names = rules.flat_map(|it| [&it.origin, &it.name, &it.tier].into_iter().flatten());
    let parties = [&key.source, &key.destination];
    let names = (parties.into_iter()).flat_map(|it| [&it.cluster, &it.namespace, &it.name]);
    size_of::<RowKey>()
        + 3 * size_of::<Waiting>()
        + context.grants.capacity() * size_of::<Citation>()
        + names.chain(rule_names).map(|it| it.len()).sum::<usize>()
        + context.labels.iter().map(label_bytes).sum::<usize>()
}
