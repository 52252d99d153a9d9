//! The messages on the three rings of a worker's flow table: requests in, replies out, and changed
//! slots out.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use picket_control::Encoded;
use picket_engine::Record;

/// The most requests that a caller may have outstanding.
pub const REQUESTS: usize = 256;
/// Room for a reply to each of them, or for one step of a scan.
pub const REPLIES: usize = 512;
pub const CHANGES: usize = 2048;

/// The flows that an earlier session saved, once they have been read.
pub type SavedFlows = Arc<OnceLock<Vec<Record>>>;

/// A change to one flow in a worker's table.
#[derive(Clone, Copy)]
pub enum FlowEdit {
    Kill,
    /// Cut the flow if it is blocked.
    ApplyBlocks,
    Forget,
    /// Insert the flow, replacing any with the same key.
    Replace,
    /// Replace a flow that is in the table, but only with a later state of it.
    Advance,
    /// As `Advance`, but insert the flow if it is missing.
    Merge,
}

/// The result of a [`FlowEdit`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EditResult {
    Done,
    Nothing,
    NoRoom,
    /// The flow was inserted as a dropping entry, since the snapshot of this generation denies it.
    Denied(u32),
}

pub enum FlowRequest {
    /// One step of a scan, from this slot.
    Scan(u32),
    Edit(FlowEdit, Record),
}

pub enum FlowReply {
    Flow(Record),
    /// Ends a step of a scan, and gives the slot to continue from.
    Scanned(Option<u32>),
    Edited(EditResult),
}

#[derive(Clone)]
pub enum FlowChange {
    Slot(u32, Option<Encoded>),
    /// A cut flow that was evicted and left a tombstone.
    Tombstone(Encoded),
    /// Every slot has been reported since the resync with this number was requested.
    ResyncDone(u64),
}

/// Asks the workers to report every slot, changed or not. It holds the number of the latest
/// request.
#[derive(Default)]
pub struct Resync(AtomicU64);

impl Resync {
    pub fn request(&self) -> u64 {
        self.0.fetch_add(1, SeqCst) + 1
    }

    pub fn latest(&self) -> u64 {
        self.0.load(SeqCst)
    }
}
