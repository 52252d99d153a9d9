//! Collects the workers' tallies and events, has them stored, and answers questions about them.
//!
//! Collecting never waits for the store. While the store fails, rows and events stay in memory
//! within their limits, and are part of every answer.

use std::mem;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use picket_control::SideNames;
use picket_control::reports::{Event, EventKind};
use picket_model::{Name, Timestamp};
use picket_policy::{Location, Side, Snapshot};

use super::naming::{self, Namer};
use super::pending::{Payer, Pending};
use super::repeats::Repeats;
use crate::count::{Amount, Counter, Entry, Tally, TallyRings};
use crate::report::{Coverage, Item};
use crate::row::{Outcome, PartyKind, Row, Sums};
use crate::shares::Account;
use crate::store::{Client, Limits, LostEvents, StoredEvent, micros};

/// How long an answer waits for the workers to count their open flows.
const PASS_LIMIT: Duration = Duration::from_secs(10);

pub struct Settings {
    pub file: PathBuf,
    pub limits: Limits,
    /// The `picket` binary, which runs the store.
    pub program: PathBuf,
}

/// Counts since the daemon started, and the state of the store.
#[derive(Clone, Default)]
pub struct Health {
    pub missed_flows: u64,
    pub missed_denials: u64,
    pub lost_events: u64,
    pub file_bytes: u64,
    /// Why the last write failed, if it did.
    pub problem: Option<String>,
}

struct Inbox {
    /// Each with the number of the last requested pass that its worker has ended.
    workers: Vec<(TallyRings, u64)>,
    namer: Namer,
    repeats: Repeats,
    pending: Pending,
    /// How many flows the latest requested pass has left to be counted later.
    uncounted: u64,
    health: Health,
}

impl Inbox {
    fn lose_events(&mut self, are_denials: bool, count: u64) {
        if count > 0 {
            let lost = &mut self.pending.lost[usize::from(are_denials)];
            Sums::of_flows(count, Timestamp::now()).add_to(lost);
            self.health.lost_events += count;
        }
    }
}

struct Outbox {
    client: Client,
    /// What has left the inbox, and is not stored yet.
    unsaved: Pending,
}

pub struct Recorder {
    sides: SideNames,
    requested: Arc<AtomicU64>,
    inbox: Mutex<Inbox>,
    /// Locked before `inbox`, and for the whole of an answer.
    outbox: Mutex<Outbox>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Recorder {
    pub fn new(settings: Settings, sides: SideNames) -> Self {
        let inbox = Inbox {
            workers: Vec::new(),
            namer: Namer::default(),
            repeats: Repeats::default(),
            pending: Pending::new(sides.len()),
            uncounted: 0,
            health: Health::default(),
        };
        let outbox = Outbox {
            client: Client::new(settings.program, settings.file, settings.limits),
            unsaved: Pending::new(sides.len()),
        };
        Self {
            sides,
            requested: Arc::default(),
            inbox: Mutex::new(inbox),
            outbox: Mutex::new(outbox),
        }
    }

    /// A counter for each of a new set of workers, whose tables have `slots` each.
    pub fn counters(&self, workers: usize, slots: usize) -> Vec<Counter> {
        self.collect();
        let make = |_| Counter::new(slots, self.sides.len(), self.requested.clone());
        let (counters, rings): (_, Vec<_>) = (0..workers).map(make).unzip();
        lock(&self.inbox).workers = rings.into_iter().map(|rings| (rings, 0)).collect();
        counters
    }

    pub fn health(&self) -> Health {
        lock(&self.inbox).health.clone()
    }

    /// Empties the tallies that the workers have sent. Call it several times a second.
    pub fn collect(&self) {
        let inbox = &mut *lock(&self.inbox);
        for worker in 0..inbox.workers.len() {
            for _ in 0..inbox.workers[worker].0.filled.slots() {
                let Ok(mut tally) = inbox.workers[worker].0.filled.pop() else {
                    break;
                };
                self.read(&tally, inbox);
                let (rings, ended) = &mut inbox.workers[worker];
                *ended = if tally.ends_pass {
                    tally.request
                } else {
                    *ended
                };
                tally.clear();
                let _ = rings.emptied.push(tally);
            }
        }
    }

    fn read(&self, tally: &Tally, inbox: &mut Inbox) {
        let Some(snapshot) = tally.snapshot.as_deref() else {
            return;
        };
        let (now, misses) = (Timestamp::now(), tally.misses);
        let sums = |amount: &Amount| {
            let idle = tally.sent.saturating_sub(amount.last_seen);
            Sums {
                bytes: amount.bytes,
                uptake: amount.uptake,
                ..Sums::of_flows(
                    amount.flows.into(),
                    Timestamp(now.0.saturating_sub(idle.into())),
                )
            }
        };
        inbox.lose_events(false, misses.events[0]);
        inbox.lose_events(true, misses.events[1]);
        let (pending, health) = (&mut inbox.pending, &mut inbox.health);
        pending.divide_among(Account::count(self.sides.len(), snapshot));
        if misses.crossed.bytes > 0 {
            pending
                .missed
                .count(Outcome::Allowed, sums(&misses.crossed));
        }
        if misses.denied > 0 {
            (pending.missed).count(Outcome::Denied, Sums::of_flows(misses.denied, now));
        }
        health.missed_flows += u64::from(misses.crossed.flows);
        health.missed_denials += misses.denied;

        let is_current = tally.request == self.requested.load(Relaxed);
        if is_current {
            inbox.uncounted += misses.waiting;
        }
        for Entry { subject, amount } in tally.entries() {
            let connection = naming::locate(subject.ends, snapshot);
            let key = (inbox.namer).key(subject, &connection, snapshot, tally.is_auditing);
            // Its pod is gone, and the flow only waits for its timeout.
            let is_dead = [&key.source, &key.destination].map(|it| it.kind == PartyKind::Unknown);
            if (amount.flows, amount.bytes) == (0, 0) && is_dead.contains(&true) {
                continue;
            }
            let payer = self.payer(subject.ends.sides()[0], Some(connection.source), snapshot);
            let (open, verdict) = (if is_current { amount.open } else { 0 }, key.verdict);
            let context = |key: &_| naming::context(key, &connection, snapshot);
            match pending.add_row(payer, key, (sums(amount), open.into()), context) {
                Some(key) => inbox.namer.remember(subject, key),
                None if verdict == Outcome::Denied => {
                    health.missed_denials += u64::from(amount.flows);
                }
                None => health.missed_flows += u64::from(amount.flows),
            }
        }
    }

    /// A source that is not where it claims to be is paid for by the side that it came from.
    fn payer(&self, side: Side, source: Option<Location>, snapshot: &Snapshot) -> Payer {
        let cluster = source.and_then(|it| it.cluster().filter(|_| !it.is_elsewhere()));
        let of_side = || {
            let first = self
                .sides
                .get(usize::from(side.0))
                .and_then(|it| it.first());
            format!("beside {}", first.map_or("", Name::as_str)).into()
        };
        Payer {
            account: Account::of(side, cluster, self.sides.len()),
            name: cluster.map_or_else(of_side, |id| snapshot.cluster_name(id).clone()),
        }
    }

    /// `side` is where the event's frame or flow came in.
    pub fn add_event(&self, side: Side, event: &Event, snapshot: &Snapshot) {
        let source = (event.connection.as_ref()).map(|it| snapshot.locate(it.source.address, side));
        let inbox = &mut *lock(&self.inbox);
        (inbox.pending).divide_among(Account::count(self.sides.len(), snapshot));
        let is_kept = inbox.repeats.admit(event, Timestamp::now())
            && (inbox.pending).add_event(self.payer(side, source, snapshot), event);
        inbox.lose_events(event.event.is_denial(), (!is_kept).into());
    }

    pub fn lose_events(&self, kind: EventKind, count: u64) {
        lock(&self.inbox).lose_events(kind.is_denial(), count);
    }

    /// How many rows wait to be stored, or `None` if there is no need to write.
    pub(super) fn backlog(&self) -> Option<usize> {
        let inbox = lock(&self.inbox);
        let has_work = !inbox.pending.is_empty() || inbox.health.problem.is_some();
        has_work.then(|| inbox.pending.row_count())
    }

    /// Stores what is in memory, and has the store forget what is too old.
    pub fn save(&self) {
        self.save_from(&mut lock(&self.outbox));
    }

    fn save_from(&self, Outbox { client, unsaved }: &mut Outbox) {
        let mut file_bytes = None;
        let mut write = |pending: &mut Pending| {
            pending.drain(|batch| client.write(batch).map(|bytes| file_bytes = Some(bytes)))
        };
        let earlier = if unsaved.is_empty() {
            Ok(())
        } else {
            write(unsaved)
        };
        let outcome = earlier.and_then(|()| {
            let fresh = Pending::new(self.sides.len());
            *unsaved = mem::replace(&mut lock(&self.inbox).pending, fresh);
            write(unsaved)
        });
        let health = &mut lock(&self.inbox).health;
        match (&outcome, &health.problem) {
            (Err(error), None) => log::error!("cannot save the traffic record: {error}"),
            (Ok(()), Some(_)) => log::info!("the traffic record is being saved again"),
            _ => {}
        }
        health.problem = outcome.err();
        health.file_bytes = file_bytes.unwrap_or(health.file_bytes);
    }

    /// Has every worker count its open flows. False if they take too long.
    fn count_open_flows(&self) -> bool {
        let request = {
            let mut inbox = lock(&self.inbox);
            inbox.pending.forget_open_flows();
            inbox.uncounted = 0;
            self.requested.fetch_add(1, Relaxed) + 1
        };
        let began = Instant::now();
        loop {
            self.collect();
            let inbox = lock(&self.inbox);
            let mut workers = inbox.workers.iter();
            if workers.all(|(rings, ended)| *ended == request || rings.filled.is_abandoned()) {
                return true;
            }
            drop(inbox);
            if began.elapsed() > PASS_LIMIT {
                return false;
            }
            thread::sleep(Duration::from_millis(5));
        }
    }

    /// Gives `send` the traffic since `since`, in parts that [`Traffic`](crate::Traffic) adds up.
    pub fn traffic<E>(
        &self,
        since: Timestamp,
        mut send: impl FnMut(Item) -> Result<(), E>,
    ) -> Result<(), E> {
        let outbox = &mut *lock(&self.outbox);
        outbox.unsaved.forget_open_flows();
        let mut coverage = Coverage {
            lacks_open_flows: !self.count_open_flows(),
            until: Some(Timestamp::now()),
            ..Coverage::default()
        };
        // The store has no use for the number of open flows.
        let open = lock(&self.inbox).pending.open_flows();
        self.save_from(outbox);

        let mut send_row = |mut row: Row| {
            row.open = open.get(&row.key).copied().unwrap_or(0);
            send(Item::Row(Box::new(row)))
        };
        let mut after = None;
        loop {
            match outbox.client.rows(since, after) {
                Ok(page) => {
                    page.rows.into_iter().try_for_each(&mut send_row)?;
                    (coverage.since, coverage.missed) = (Some(since.max(page.began)), page.missed);
                    after = page.next;
                }
                Err(error) => (after, coverage.unreadable) = (None, Some(error)),
            }
            if after.is_none() {
                break;
            }
        }
        let inbox = lock(&self.inbox);
        (coverage.unsaved, coverage.uncounted) = (inbox.health.problem.clone(), inbox.uncounted);
        let waiting = [&outbox.unsaved, &inbox.pending];
        waiting.iter().for_each(|it| coverage.missed.add(it.missed));
        let rows = waiting.into_iter().flat_map(Pending::rows);
        let rows = Vec::from_iter(rows.filter(|row| row.sums.last_seen >= since));
        drop(inbox);
        rows.into_iter().try_for_each(send_row)?;
        send(Item::Coverage(coverage))
    }

    /// Gives `send` the events of a period, oldest first.
    pub fn events<E>(
        &self,
        period: [SystemTime; 2],
        mut send: impl FnMut(Event) -> Result<(), E>,
    ) -> Result<EventGaps, E> {
        let ([from, until], mut gaps) = (period.map(micros), EventGaps::default());
        let mut waiting = Vec::new();
        {
            let outbox = &mut *lock(&self.outbox);
            self.save_from(outbox);
            for pending in [&outbox.unsaved, &lock(&self.inbox).pending] {
                let events = pending.events().iter();
                waiting.extend(
                    events
                        .filter(|it| (from..=until).contains(&it.micros))
                        .cloned(),
                );
                gaps.count(pending.lost, [from, until]);
            }
        }
        waiting.sort_by_key(|event| event.micros);
        // The client may read slowly, so the store is free between pages, and may get these too.
        let stored_until = waiting
            .first()
            .map_or(until, |it| it.micros.saturating_sub(1));
        let mut send_all = |events: &[StoredEvent]| {
            let mut events = events.iter().filter_map(StoredEvent::parse);
            events.try_for_each(&mut send)
        };
        let mut next = Some((from, 0));
        while let Some(position) = next.take() {
            let page = lock(&self.outbox).client.events(position, stored_until);
            match page {
                Ok(page) => {
                    if position == (from, 0) {
                        gaps.count(page.lost, [from, until]);
                    }
                    send_all(&page.events)?;
                    next = page.next;
                }
                Err(error) => gaps.unreadable = Some(error),
            }
        }
        send_all(&waiting)?;
        Ok(gaps)
    }
}

/// What a list of past events lacks.
#[derive(Default)]
pub struct EventGaps {
    /// At most this many found no room: of connections, and of denials.
    pub lost: [u64; 2],
    /// Why the store could not be read. The events were then only those in memory.
    pub unreadable: Option<String>,
}

impl EventGaps {
    fn count(&mut self, lost: LostEvents, period: [u64; 2]) {
        let [from, until] = period.map(|micros| Timestamp(micros / 1_000_000));
        for (total, sums) in self.lost.iter_mut().zip(lost) {
            let within = sums.filter(|it| it.last_seen >= from && it.first_seen <= until);
            *total += within.map_or(0, |it| it.flows);
        }
    }
}
