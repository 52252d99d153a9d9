//! What one worker has counted in a quarter of a second, under one snapshot.

use std::hash::{BuildHasher, Hasher};
use std::net::IpAddr;
use std::sync::Arc;

use hashbrown::{DefaultHashBuilder, HashTable};
use picket_engine::{DropReason, Ends, Uptake};
use picket_policy::{RuleId, Side, Snapshot};

use crate::shares::{Account, Priority, Shares};

/// The most entries. It is three quarters of a power of two, which keeps probes short.
const CAPACITY: usize = 6144;

/// Where a count comes from. Each has its own share, so a flood of denials hides no connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Denied,
    Opened,
    /// The pass over the flow table.
    Visited,
    Removed,
}

/// What the counts of one entry have in common.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Subject {
    pub ends: Ends,
    /// The deciding rule of a new connection, or the identity tokens of an older one's ends.
    detail: [u32; 2],
    pub source: Source,
    /// Why the connection was denied or audited when it opened.
    pub reason: Option<DropReason>,
}

impl Subject {
    #[inline(always)]
    pub fn judged(
        source: Source,
        ends: Ends,
        reason: Option<DropReason>,
        rule: Option<RuleId>,
    ) -> Self {
        Self {
            ends,
            detail: rule.map_or([0, 0], |id| [1, id.0]),
            source,
            reason,
        }
    }

    #[inline(always)]
    pub fn tracked(
        source: Source,
        ends: Ends,
        reason: Option<DropReason>,
        tokens: [u32; 2],
    ) -> Self {
        Self {
            ends,
            detail: tokens,
            source,
            reason,
        }
    }

    /// `None` for a connection that was judged under this tally's snapshot.
    pub fn tokens(&self) -> Option<[u32; 2]> {
        matches!(self.source, Source::Visited | Source::Removed).then_some(self.detail)
    }

    pub fn rule(&self) -> Option<RuleId> {
        (self.tokens().is_none() && self.detail[0] == 1).then_some(RuleId(self.detail[1]))
    }

    #[inline(always)]
    fn hash(&self, secret: &DefaultHashBuilder) -> u64 {
        let [a, b, c, d, rest] = self.ends.words();
        let detail = u64::from(self.detail[0]) << 32 | u64::from(self.detail[1]);
        let mut hasher = secret.build_hasher();
        for [high, low] in [[a, b], [c, d], [rest, detail]] {
            hasher.write_u128(u128::from(high) << 64 | u128::from(low));
        }
        hasher.finish()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub flows: u32,
    /// Flows that are open. Only a requested pass counts them.
    pub open: u32,
    pub bytes: u64,
    /// The second of the last packet, on the engine's clock.
    pub last_seen: u32,
    pub uptake: Uptake,
}

impl Amount {
    #[inline(always)]
    pub fn add(&mut self, other: Self) {
        self.flows = self.flows.wrapping_add(other.flows);
        self.open = self.open.wrapping_add(other.open);
        self.bytes = self.bytes.wrapping_add(other.bytes);
        self.last_seen = self.last_seen.max(other.last_seen);
        self.uptake = self.uptake.max(other.uptake);
    }
}

pub struct Entry {
    pub subject: Subject,
    pub amount: Amount,
}

/// What a worker had no room for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Misses {
    pub crossed: Amount,
    pub denied: u64,
    /// Unanswered flows that a requested pass left in the table, to be counted later.
    pub waiting: u64,
    /// Of connections, and of denials.
    pub events: [u64; 2],
}

pub struct Tally {
    entries: HashTable<Entry>,
    secret: DefaultHashBuilder,
    shares: Shares,
    sides: usize,
    /// The snapshot that its rule ids belong to. Only the recorder lets go of it, so that no worker
    /// frees one.
    pub snapshot: Option<Arc<Snapshot>>,
    pub is_auditing: bool,
    /// The second at which the worker sent it, on the engine's clock.
    pub sent: u32,
    /// The latest request for a pass that the worker had seen when it began this tally.
    pub request: u64,
    /// Whether that pass ended in this tally.
    pub ends_pass: bool,
    pub misses: Misses,
}

impl Tally {
    pub fn new(sides: usize) -> Self {
        Self {
            entries: HashTable::with_capacity(CAPACITY),
            secret: DefaultHashBuilder::default(),
            shares: Shares::new(CAPACITY, sides),
            sides,
            snapshot: None,
            is_auditing: false,
            sent: 0,
            request: 0,
            ends_pass: false,
            misses: Misses::default(),
        }
    }

    pub fn begin(&mut self, snapshot: &Arc<Snapshot>, is_auditing: bool, request: u64) {
        self.shares.divide_among(payers(self.sides, snapshot));
        self.snapshot = Some(snapshot.clone());
        (self.is_auditing, self.request) = (is_auditing, request);
    }

    /// Adds `amount` to the entry of `subject`. False if there is none, and no room for one.
    #[inline(always)]
    #[must_use]
    pub fn add(&mut self, subject: Subject, amount: Amount) -> bool {
        let hash = subject.hash(&self.secret);
        if let Some(entry) = self.entries.find_mut(hash, |it| it.subject == subject) {
            entry.amount.add(amount);
            return true;
        }
        let Some(snapshot) = &self.snapshot else {
            return false;
        };
        let source = || Some(subject.ends.addresses()[0]);
        let who = payer(subject.ends.sides()[0], source, self.sides, snapshot);
        // A flow that is still in the table can be counted later.
        let priority = match subject.source {
            Source::Denied | Source::Opened | Source::Visited => Priority::Low,
            Source::Removed => Priority::High,
        };
        let has_room = self.shares.take(who, subject.source as usize, 1, priority);
        if has_room {
            self.insert(hash, Entry { subject, amount });
        }
        has_room
    }

    #[inline(never)]
    fn insert(&mut self, hash: u64, entry: Entry) {
        (self.entries).insert_unique(hash, entry, |it| it.subject.hash(&self.secret));
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && !self.ends_pass
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter()
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.shares.release_all();
        (self.snapshot, self.ends_pass) = (None, false);
    }
}

/// The account that a worker charges. It looks the source up only where clusters share a side.
#[inline(always)]
pub fn payer(
    side: Side,
    source: impl FnOnce() -> Option<IpAddr>,
    sides: usize,
    snapshot: &Snapshot,
) -> Account {
    let cluster = match snapshot.is_shared(side) {
        true => source().and_then(|address| cluster_of(address, side, snapshot)),
        false => None,
    };
    Account::of(side, cluster, sides)
}

#[inline(never)]
fn cluster_of(
    address: IpAddr,
    side: Side,
    snapshot: &Snapshot,
) -> Option<picket_policy::ClusterId> {
    let location = snapshot.locate(address, side);
    location.cluster().filter(|_| !location.is_elsewhere())
}

/// How many accounts [`payer`] can return.
pub fn payers(sides: usize, snapshot: &Snapshot) -> usize {
    match (0..sides).any(|side| snapshot.is_shared(Side(side as u8))) {
        true => Account::count(sides, snapshot),
        false => sides,
    }
}
