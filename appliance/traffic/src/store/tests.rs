use std::fs;
use std::path::Path;

use picket_engine::Uptake;
use picket_model::{Name, Timestamp};

use super::database::Database;
use super::protocol::{Batch, Limits, RowPage, StoredEvent};
use crate::row::{Missed, Outcome, Row};
use crate::testing::row;

const DAY: u64 = 86_400;
/// A sixteenth of the smallest that can be configured, with batches that are as much smaller.
const LIMITS: Limits = Limits {
    keep_seconds: 30 * DAY,
    file_bytes: 4 << 20,
};
const BATCH: u64 = 128;

fn batch(rows: impl IntoIterator<Item = Row>) -> Batch {
    let rows = rows
        .into_iter()
        .map(|it| (it.key.source.cluster.clone(), it));
    Batch {
        now: Timestamp::now(),
        accounts: 4,
        rows: rows.collect(),
        events: Vec::new(),
        missed: Missed::default(),
        lost: Default::default(),
    }
}

fn denial(account: &str, number: u64) -> StoredEvent {
    StoredEvent {
        account: account.into(),
        is_denial: true,
        micros: Timestamp::now().0 * 1_000_000 + number,
        json: "x".repeat(400).into(),
    }
}

fn read(database: &Database, since: u64) -> RowPage {
    let mut all = database.rows(Timestamp(since), None).unwrap();
    while let Some(next) = all.next.take() {
        let page = database.rows(Timestamp(since), Some(next)).unwrap();
        all.rows.extend(page.rows);
        all.next = page.next;
    }
    all
}

fn open(folder: &Path) -> Database {
    Database::open(&folder.join("traffic"), LIMITS).unwrap()
}

#[test]
fn rows_add_up_outlive_a_restart_and_expire() {
    let (folder, now) = (tempfile::tempdir().unwrap(), Timestamp::now().0);
    let days_ago = |port, days| {
        let mut row = row("east/a/web", "west/b/db", port);
        let time = Timestamp(now - days * DAY);
        (row.sums.first_seen, row.sums.last_seen) = (time, time);
        row
    };
    for (port, days) in [("tcp/1", 29), ("tcp/1", 5), ("tcp/2", 10), ("tcp/1", 0)] {
        open(folder.path())
            .write(&batch([days_ago(port, days)]))
            .unwrap();
    }
    let flows = |database: &Database, since| {
        Vec::from_iter(read(database, since).rows.iter().map(|it| it.sums.flows))
    };
    let mut database = open(folder.path());
    assert_eq!(flows(&database, 0), [3, 1]);
    assert_eq!(flows(&database, now - 7 * DAY), [2]);
    assert_eq!(read(&database, 0).began.0, now - 29 * DAY);

    let mut later = batch([]);
    later.now.0 += 21 * DAY;
    database.write(&later).unwrap();
    assert_eq!(read(&database, 0).rows.len(), 1);
}

#[test]
fn a_flood_stays_within_the_limit_is_counted_and_evicts_only_its_own() {
    const BATCHES: u64 = 30;
    let folder = tempfile::tempdir().unwrap();
    let mut database = open(folder.path());
    let denied = |row: Row| row.with(Outcome::Denied, Uptake::Unanswered);
    let quiet = [
        row("east/a/neighbour", "west/b/db", "tcp/1"),
        denied(row("east/a/neighbour", "west/b/db", "tcp/2")),
        row("west/b/db", "east/a/web", "tcp/1"),
        denied(row("west/b/db", "east/a/web", "tcp/2")),
    ];
    let mut first = batch(quiet.clone());
    first.events.push(denial("west", 0));
    database.write(&first).unwrap();

    // Every budget is flooded: with denials, with ports that answer, and with both kinds of event.
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..BATCHES {
        let rows = (0..BATCH).map(|at| {
            let to = format!("west/b/{}{}", random.u32(..), "x".repeat(200));
            let row = row("east/a/scanner", &to, "tcp/1");
            if at % 2 == 0 { denied(row) } else { row }
        });
        let mut flood = batch(rows);
        flood.events.extend((0..BATCH).map(|at| StoredEvent {
            is_denial: at % 2 == 0,
            ..denial("east", 1 + round * BATCH + at)
        }));
        assert!(database.write(&flood).unwrap() <= LIMITS.file_bytes);
    }

    let page = read(&database, 0);
    assert!(quiet.iter().all(|row| page.rows.contains(row)));
    let missed = [page.missed.crossed, page.missed.denied].map(|it| it.unwrap().flows);
    assert_eq!(
        page.rows.len() as u64 + missed[0] + missed[1],
        4 + BATCHES * BATCH
    );

    let mut page = database.events((0, 0), u64::MAX).unwrap();
    let lost: u64 = page.lost.iter().map(|it| it.unwrap().flows).sum();
    let mut events = page.events;
    while let Some(next) = page.next {
        page = database.events(next, u64::MAX).unwrap();
        events.append(&mut page.events);
    }
    assert_eq!(events[0].account, Name::from("west"));
    assert!(events.is_sorted_by_key(|it| it.micros));
    assert_eq!(events.len() as u64 + lost, 1 + BATCHES * BATCH);
}

#[test]
fn a_lowered_limit_shrinks_the_file_and_writes_go_on() {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut random) = (folder.path().join("traffic"), fastrand::Rng::with_seed(1));
    let mut rows = |count| {
        let to = |_| format!("west/b/{}{}", random.u32(..), "x".repeat(1500));
        batch((0..count).map(to).map(|to| row("east/a/web", &to, "tcp/1")))
    };
    for count in [800, 3000] {
        let larger = Limits {
            file_bytes: 256 << 20,
            ..LIMITS
        };
        let mut database = Database::open(&path, larger).unwrap();
        assert!(database.write(&rows(count)).unwrap() > LIMITS.file_bytes / 2);
        drop(database);
        let mut database = open(folder.path());
        for _ in 0..5 {
            assert!(database.write(&rows(16)).unwrap() <= LIMITS.file_bytes);
        }
        assert!(read(&database, 0).rows.len() > 100);
    }
}

#[test]
fn a_damaged_file_is_reported_as_damaged_or_read_rightly() {
    let folder = tempfile::tempdir().unwrap();
    let rows =
        Vec::from_iter((10..60).map(|at| row("east/a/web", "west/b/db", &format!("tcp/{at}"))));
    open(folder.path()).write(&batch(rows.clone())).unwrap();
    let path = folder.path().join("traffic");
    let whole = fs::read(&path).unwrap();
    let used = (0..whole.len())
        .step_by(4096)
        .filter(|&at| whole[at..at + 8] != [0; 8]);
    let flipped = used.map(|page| {
        let mut bytes = whole.clone();
        bytes[page + 2..page + 200]
            .iter_mut()
            .for_each(|byte| *byte ^= 0x55);
        bytes
    });
    let cut = [100, 5000, whole.len() / 2].map(|length| whole[..length].to_vec());
    let mut refused = 0;
    for bytes in flipped.chain(cut).chain([b"not a database".to_vec()]) {
        fs::write(&path, bytes).unwrap();
        match Database::open(&path, LIMITS) {
            Ok(database) => assert_eq!(read(&database, 0).rows, rows),
            Err(failure) => {
                assert!(failure.is_damage, "{failure:?}");
                refused += 1;
            }
        }
    }
    assert!(refused > 4);
}
