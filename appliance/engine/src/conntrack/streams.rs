//! The state of one worker's inspected flows.
//!
//! A flow's entry has no room for a reference to its stream, and the fast path none for another
//! test. So an inspected flow keeps its stream's number in place of its generation, with a bit that
//! no generation has. The fast path then passes it over, as it does any outdated flow.
//!
//! A cluster may hold a percentage of the streams that the others leave. Memory is reserved at the
//! start, and touched when it is first used.

use picket_inspect::{BUFFER_LEN, Stream, Workspace};
use slab::Slab;

use super::flow::{Account, Flow};
use super::index::Slot;
use super::lists::Lists;
use super::phase::Phase;
use crate::Settings;

const INSPECTED: u32 = 1 << 31;
/// In place of the generation of a flow that needs inspection, and whose start was not read.
pub const UNREAD: u32 = u32::MAX;

/// The list of streams whose connection is over, oldest first.
const FINISHED: usize = 0;
/// From here on, a list for each account of its streams that are still in their handshake.
const OPENING: usize = 1;

#[derive(Clone, Copy)]
pub struct StreamId(u32);

impl Flow {
    /// Whether its packets must be inspected.
    #[inline(always)]
    pub fn is_inspected(&self) -> bool {
        self.generation & INSPECTED != 0
    }

    #[inline(always)]
    pub fn stream(&self) -> Option<StreamId> {
        (self.is_inspected() && self.generation != UNREAD)
            .then_some(StreamId(self.generation & !INSPECTED))
    }
}

struct Entry {
    stream: Stream,
    slot: Slot,
    /// The generation of the snapshot that last judged the flow.
    generation: u32,
    account: u32,
    is_listed: bool,
}

// `docs/inspection.md` states the memory.
const _: () = assert!(size_of::<Entry>() <= 256);

pub struct Streams {
    entries: Slab<Entry>,
    capacity: usize,
    percent: usize,
    /// How many streams each account holds.
    held: Box<[usize]>,
    evictable: Lists,
    workspace: Workspace,
}

impl Streams {
    /// One worker's part of the limits in `settings`.
    pub fn new(settings: &Settings, workers: usize, sides: usize) -> Self {
        let limits = &settings.inspection;
        let capacity = limits.max_flows.0.div_ceil(workers);
        let buffers = ((limits.buffer_mib.0 << 20) / BUFFER_LEN).div_ceil(workers);
        let (accounts, percent) = (
            sides.max(1) * Account::COUNT,
            settings.flows.cluster_percent.0,
        );
        Self {
            entries: Slab::with_capacity(capacity),
            capacity,
            percent,
            held: vec![0; accounts].into(),
            evictable: Lists::new(capacity, OPENING + accounts),
            workspace: Workspace::new(buffers, accounts, percent),
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn buffer_bytes(&self) -> usize {
        self.workspace.buffers_used() * BUFFER_LEN
    }

    fn account(&self, flow: &Flow) -> usize {
        let account = usize::from(flow.side().0) * Account::COUNT + flow.account.index();
        account.min(self.held.len() - 1)
    }

    pub fn has_room(&self, flow: &Flow) -> bool {
        let (held, free) = (self.held[self.account(flow)], self.capacity - self.len());
        free > 0 && held < ((held + free) * self.percent / 100).max(1)
    }

    /// The flow that should give way to `flow`. It is never another cluster's handshake.
    pub fn victim(&self, flow: &Flow) -> Option<Slot> {
        let opening = || self.evictable.first(OPENING + self.account(flow));
        let id = self.evictable.first(FINISHED).or_else(opening)?;
        Some(self.entries[id as usize].slot)
    }

    /// Starts to inspect `flow`, whose SYN had the sequence number `seq`. There must be room.
    pub fn open(&mut self, slot: Slot, flow: &mut Flow, seq: u32) {
        let account = self.account(flow);
        self.held[account] += 1;
        let id = self.entries.insert(Entry {
            stream: Stream::new(seq, account),
            slot,
            generation: flow.generation,
            account: account as u32,
            is_listed: false,
        }) as u32;
        flow.generation = INSPECTED | id;
        self.set_phase(StreamId(id), flow.phase);
    }

    #[inline(never)]
    pub fn close(&mut self, id: StreamId) {
        let mut entry = self.entries.remove(id.0 as usize);
        if entry.is_listed {
            self.evictable.remove(id.0);
        }
        entry.stream.release(&mut self.workspace);
        self.held[entry.account as usize] -= 1;
    }

    #[inline(never)]
    pub fn set_phase(&mut self, id: StreamId, phase: Phase) {
        let entry = &mut self.entries[id.0 as usize];
        if std::mem::replace(&mut entry.is_listed, phase.is_evictable()) {
            self.evictable.remove(id.0);
        }
        if phase == Phase::TcpReset {
            entry.stream.note_reset();
        }
        if phase.is_finished() {
            self.evictable.append(FINISHED, id.0);
        } else if entry.is_listed {
            (self.evictable).append(OPENING + entry.account as usize, id.0);
        }
    }

    /// The generation of the snapshot that last judged `flow`, or [`UNREAD`].
    #[inline(always)]
    pub fn generation(&self, flow: &Flow) -> u32 {
        (flow.stream()).map_or(flow.generation, |id| self.entries[id.0 as usize].generation)
    }

    /// Records that `generation` judges `flow`, and returns the one that did before.
    #[inline(always)]
    pub fn replace_generation(&mut self, flow: &mut Flow, generation: u32) -> u32 {
        let place = match flow.stream() {
            Some(id) => &mut self.entries[id.0 as usize].generation,
            None => &mut flow.generation,
        };
        match std::mem::replace(place, generation) {
            UNREAD => 0,
            earlier => earlier,
        }
    }

    #[inline]
    pub fn get(&mut self, id: StreamId) -> (&mut Stream, &mut Workspace) {
        (&mut self.entries[id.0 as usize].stream, &mut self.workspace)
    }
}
