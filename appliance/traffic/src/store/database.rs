//! The tables together. Each write is one transaction, which leaves them within their budgets.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use picket_model::Timestamp;
use redb::{CompactionMode, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition};

use super::events::{EVENTS, Events};
use super::file::BoundedFile;
use super::protocol::{Batch, EventPage, EventPosition, Failure, Limits, RowPage, RowPosition};
use super::rows::{self, ROWS, Rows};
use super::series::{Period, Series};
use crate::row::{Missed, Outcome, Sums};

/// What there was no room for, by a position in this list: traffic that crossed, traffic that was
/// denied, events of connections, and events of denials.
const MISSED: TableDefinition<u8, Vec<Period>> = TableDefinition::new("missed");
const LOST_EVENTS: usize = 2;
/// The second of the first traffic in the file.
const BEGAN: TableDefinition<(), u64> = TableDefinition::new("began");

const CACHE_BYTES: usize = 16 << 20;
const EXPIRY_SECONDS: u64 = 600;

pub struct Database {
    inner: redb::Database,
    path: PathBuf,
    limits: Limits,
    /// The size past which the file cannot grow.
    ceiling: Arc<AtomicU64>,
    rows: Rows,
    events: Events,
    /// When old rows were last removed.
    expired: Timestamp,
}

impl Database {
    pub fn open(path: &Path, limits: Limits) -> Result<Self, Failure> {
        let ceiling = Arc::new(AtomicU64::new(limits.file_bytes));
        let file = BoundedFile::open(path, ceiling.clone())?;
        let is_new = fs::metadata(path)?.len() == 0;
        let opened = Self::open_file(file, path, limits, ceiling);
        // Half a new file, as a full disk leaves it, would pass for a damaged one.
        if is_new && opened.is_err() {
            fs::remove_file(path)?;
        }
        opened
    }

    fn open_file(
        file: BoundedFile,
        path: &Path,
        limits: Limits,
        ceiling: Arc<AtomicU64>,
    ) -> Result<Self, Failure> {
        let mut inner = redb::Builder::new()
            .set_cache_size(CACHE_BYTES)
            .set_check_integrity_on_open(true)
            .create_with_backend(file)?;
        if inner.begin_read()?.list_tables()?.next().is_none() {
            let transaction = inner.begin_write()?;
            transaction.open_table(ROWS)?;
            transaction.open_table(EVENTS)?;
            transaction.open_table(MISSED)?;
            transaction.open_table(BEGAN)?;
            transaction.commit()?;
        }
        // Pages are half full at worst, and the file grows by doubling. So the records get a
        // fifth of it, in eight parts.
        let part = limits.file_bytes / 5 / 8;
        let transaction = inner.begin_read()?;
        let rows = Rows::measure(&transaction.open_table(ROWS)?, [part, 4 * part])?;
        let events = Events::measure(&transaction.open_table(EVENTS)?, [part, 2 * part])?;
        drop(transaction);
        let length = fs::metadata(path)?.len();
        if rows.bytes() + events.bytes() > limits.file_bytes / 4 {
            // The limit has been lowered. Removing the excess takes room too, for one write.
            ceiling.fetch_max(4 * length, Relaxed);
        } else if length > limits.file_bytes / 2 {
            // The file may have no room to grow, which is why the last store may have ended.
            inner.compact(CompactionMode::Maximum)?;
        }
        Ok(Self {
            rows,
            events,
            ceiling,
            expired: Timestamp(0),
            inner,
            path: path.into(),
            limits,
        })
    }

    fn oldest(&self, now: Timestamp) -> Timestamp {
        Timestamp(now.0.saturating_sub(self.limits.keep_seconds))
    }

    /// Returns the size of the file. After an error, the database must be opened again.
    pub fn write(&mut self, batch: &Batch) -> Result<u64, Failure> {
        let (now, oldest) = (batch.now, self.oldest(batch.now));
        let transaction = self.inner.begin_write()?;
        {
            let mut rows = transaction.open_table(ROWS)?;
            let mut events = transaction.open_table(EVENTS)?;
            let new = [
                batch.missed.crossed,
                batch.missed.denied,
                batch.lost[0],
                batch.lost[1],
            ];
            let mut missed = new.map(Vec::from_iter);
            if now.0.abs_diff(self.expired.0) >= EXPIRY_SECONDS {
                self.rows.expire(&mut rows, oldest)?;
                self.expired = now;
            }
            for row in &batch.rows {
                self.rows.add(&mut rows, row, [now, oldest])?;
            }
            for event in &batch.events {
                self.events.add(&mut events, event)?;
            }
            self.rows
                .trim(&mut rows, batch.accounts, |verdict, periods| {
                    missed[usize::from(verdict == Outcome::Denied)].extend(periods);
                })?;
            let on_evicted =
                |is_denial, lost| missed[LOST_EVENTS + usize::from(is_denial)].push(lost);
            (self.events).trim(
                &mut events,
                batch.accounts,
                oldest.0 * 1_000_000,
                on_evicted,
            )?;
            let mut began = transaction.open_table(BEGAN)?;
            let first = batch.rows.iter().map(|(_, row)| row.sums.first_seen).min();
            let known = began.get(())?.map(|it| it.value());
            if let Some(first) = first.filter(|first| known.is_none_or(|known| first.0 < known)) {
                began.insert((), first.0)?;
            }
            let mut table = transaction.open_table(MISSED)?;
            for (kind, periods) in (0..).zip(missed) {
                if !periods.is_empty() {
                    let mut series = read_missed(&table, kind)?;
                    series.0.extend(periods);
                    series.tidy(now, oldest);
                    table.insert(kind, series.encode())?;
                }
            }
        }
        transaction.commit()?;
        if self.ceiling.load(Relaxed) > self.limits.file_bytes {
            self.inner.compact(CompactionMode::Maximum)?;
            self.ceiling.store(self.limits.file_bytes, Relaxed);
        }
        Ok(fs::metadata(&self.path)?.len())
    }

    pub fn rows(&self, since: Timestamp, from: Option<RowPosition>) -> Result<RowPage, Failure> {
        let (transaction, oldest) = (self.inner.begin_read()?, self.oldest(Timestamp::now()));
        let (since, from) = (since.max(oldest), from.unwrap_or_default());
        let (rows, next) = rows::read(&transaction.open_table(ROWS)?, since, &from)?;
        let [crossed, denied, ..] = missed_since(&transaction, since)?;
        let missed = Missed { crossed, denied };
        let began = transaction.open_table(BEGAN)?.get(())?.map(|it| it.value());
        Ok(RowPage {
            rows,
            next,
            began: began.map_or_else(Timestamp::now, |it| oldest.max(Timestamp(it))),
            missed,
        })
    }

    pub fn events(&self, from: EventPosition, until: u64) -> Result<EventPage, Failure> {
        let transaction = self.inner.begin_read()?;
        let mut page = (self.events).read(&transaction.open_table(EVENTS)?, from, until)?;
        [_, _, page.lost[0], page.lost[1]] =
            missed_since(&transaction, Timestamp(from.0 / 1_000_000))?;
        Ok(page)
    }
}

fn read_missed(table: &impl ReadableTable<u8, Vec<Period>>, kind: u8) -> Result<Series, Failure> {
    let periods = table.get(kind)?.map(|periods| periods.value());
    Ok(Series::decode(periods.unwrap_or_default()))
}

fn missed_since(
    transaction: &ReadTransaction,
    since: Timestamp,
) -> Result<[Option<Sums>; 4], Failure> {
    let (table, mut all) = (transaction.open_table(MISSED)?, [None; 4]);
    for (kind, sums) in (0..).zip(&mut all) {
        *sums = read_missed(&table, kind)?.since(since);
    }
    Ok(all)
}
