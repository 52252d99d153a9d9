//! The workers' flow tables, as other threads reach them.
//!
//! Each worker has a [`Desk`] with three wait-free rings: orders in, replies out, and changed slots
//! out. Callers take turns on the first two through [`Tables`]. The [`Saver`] reads the third, and
//! keeps the file of saved flows in step. It also passes what it reads to the [`Tap`].

mod desk;
mod file;
mod saver;
mod sides;
mod tables;
mod tap;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use picket_engine::{Record, Steering};
use picket_xdp::Doorbell;
use rtrb::{Consumer, Producer, RingBuffer};

pub use self::desk::Desk;
pub use self::file::CELL as SAVED_FLOW_BYTES;
pub use self::saver::{Saver, restore};
pub use self::sides::{SideNames, Translation};
pub use self::tables::{Cursor, Gone, Tables};
pub use self::tap::{Overflow, Tap, Tapped};

/// Orders that a caller may have outstanding.
const ORDERS: usize = 256;
/// Room for a reply to each of them, or for one step of a scan.
const REPLIES: usize = 512;
const CHANGES: usize = 2048;

/// A [`Record`] in its stored form.
pub type Encoded = [u8; Record::LEN];

/// What a worker can be told to do about one flow.
#[derive(Clone, Copy)]
pub enum Edit {
    Kill,
    Forget,
    /// Put it in the table, in place of any with its key.
    Replace,
    /// As `Replace`, but only if that moves a flow that is here forward.
    Advance,
    /// As `Advance`, and add it if it is not here.
    Merge,
}

/// What came of an [`Edit`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Done,
    Nothing,
    NoRoom,
    /// It is in the table as a dropping entry, since the snapshot of this generation denies it.
    Denied(u32),
}

enum Order {
    /// One step of a scan, from this slot.
    Scan(u32),
    Edit(Edit, Record),
}

enum Reply {
    Flow(Record),
    /// Ends a step of a scan, with the slot to go on from.
    Scanned(Option<u32>),
    Edited(Effect),
}

#[derive(Clone)]
enum Change {
    Slot(u32, Option<Encoded>),
    /// Every slot has been reported since this census was called.
    Counted(u64),
}

/// The number of the latest call for every slot to be reported, changed or not.
#[derive(Default)]
struct Census(AtomicU64);

impl Census {
    fn call(&self) -> u64 {
        self.0.fetch_add(1, SeqCst) + 1
    }

    fn latest(&self) -> u64 {
        self.0.load(SeqCst)
    }
}

/// A ring whose pages have all been touched, so that a flood brings its worker no page faults.
fn change_ring() -> (Producer<Change>, Consumer<Change>) {
    let (mut producer, mut consumer) = RingBuffer::new(CHANGES);
    while producer.push(Change::Slot(0, Some([0; _]))).is_ok() {}
    while consumer.pop().is_ok() {}
    (producer, consumer)
}

/// All ends of the rings.
pub struct Wiring<'a> {
    pub desks: Vec<Desk>,
    pub tables: Tables<'a>,
    pub saver: Saver<'a>,
    pub tap: Arc<Tap>,
}

impl<'a> Wiring<'a> {
    pub fn new(workers: &[&'a Doorbell], steering: Steering) -> io::Result<Self> {
        let (census, saver_bell) = (Arc::<Census>::default(), Arc::new(Doorbell::new()?));
        let (mut desks, mut lines, mut streams) = (Vec::new(), Vec::new(), Vec::new());
        for &worker in workers {
            let (orders, replies) = (RingBuffer::new(ORDERS), RingBuffer::new(REPLIES));
            let (changes, caller) = (change_ring(), Arc::new(Doorbell::new()?));
            let reporter = desk::Reporter::new(changes.0, saver_bell.clone(), census.clone());
            desks.push(Desk::new(orders.1, replies.0, caller.clone(), reporter));
            lines.push(tables::Line::new(orders.0, replies.1, worker, caller));
            streams.push(saver::Stream::new(changes.1, worker));
        }
        let tap = Arc::new(Tap::new(workers.len(), census.clone()));
        Ok(Self {
            desks,
            tables: Tables::new(lines, steering),
            saver: Saver::new(streams, saver_bell, census, tap.clone()),
            tap,
        })
    }
}
