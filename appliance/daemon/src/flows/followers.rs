//! Those who keep a copy of the flow tables.
//!
//! A follower is owed the latest state of each slot that has changed. So a slow one loses nothing,
//! holds nobody up, and costs at most an entry for each slot.

use std::collections::HashMap;
use std::mem;
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use super::{Census, Change, Encoded};
use crate::lock;

#[derive(Default)]
pub struct Backlog {
    /// By worker and slot: its flow, if it has one, and when that was reported.
    pub slots: HashMap<(usize, u32), Option<(Encoded, Instant)>>,
    /// With these, the follower has been told of every slot for the first time.
    pub completes: bool,
}

pub struct Follower {
    /// The census that it waits for, until that is complete.
    state: Mutex<(Option<u64>, Backlog)>,
    news: Condvar,
}

impl Follower {
    /// What is owed, after waiting up to `limit` for there to be something.
    pub fn take(&self, limit: Duration) -> Backlog {
        let is_empty = |(_, owed): &mut (_, Backlog)| owed.slots.is_empty() && !owed.completes;
        let waited = self
            .news
            .wait_timeout_while(lock(&self.state), limit, is_empty);
        mem::take(&mut waited.unwrap_or_else(PoisonError::into_inner).0.1)
    }
}

pub struct Followers {
    census: Arc<Census>,
    all: Mutex<Vec<Weak<Follower>>>,
}

impl Followers {
    pub(super) fn new(census: Arc<Census>) -> Self {
        Self {
            census,
            all: Mutex::default(),
        }
    }

    /// A follower that is told of every slot, and then of changes, until it is dropped.
    pub fn join(&self) -> Arc<Follower> {
        let mut all = lock(&self.all);
        let follower = Arc::new(Follower {
            state: Mutex::new((Some(self.census.call()), Backlog::default())),
            news: Condvar::new(),
        });
        all.push(Arc::downgrade(&follower));
        follower
    }

    /// Passes on one worker's changes, with which all workers have answered census `counted`.
    pub(super) fn tell(&self, worker: usize, changes: &[Change], counted: u64) {
        let now = Instant::now();
        lock(&self.all).retain(|follower| {
            let Some(follower) = follower.upgrade() else {
                return false;
            };
            let (awaited, owed) = &mut *lock(&follower.state);
            for change in changes {
                if let Change::Slot(slot, flow) = change {
                    (owed.slots).insert((worker, *slot), flow.map(|flow| (flow, now)));
                }
            }
            owed.completes |= awaited.take_if(|census| *census <= counted).is_some();
            follower.news.notify_one();
            true
        });
    }
}
