//! Carries one cluster's updates from its follower to the thread that writes the policy.
//!
//! Each cluster has its own queue, so a flood of events makes only that cluster's follower wait.

use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

use super::update::Update;

/// The follower waits while the queue holds this much. One batch may be larger.
const MAX_BYTES: usize = 16 << 20;

/// The writer has rolled back this session's updates, so the follower must list the cluster again.
#[derive(Debug)]
pub struct Rejected;

impl std::fmt::Display for Rejected {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("its state was not exported, so it will be listed again")
    }
}

impl std::error::Error for Rejected {}

#[derive(Default)]
struct State {
    updates: Vec<Update>,
    bytes: usize,
    is_rejected: bool,
}

pub struct UpdateQueue {
    state: Mutex<State>,
    has_room: Notify,
    /// Wakes the writer. All queues share it.
    has_updates: Arc<Notify>,
}

impl UpdateQueue {
    pub fn new(has_updates: Arc<Notify>) -> Self {
        Self {
            state: Mutex::default(),
            has_room: Notify::new(),
            has_updates,
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds `updates` as one batch, which the writer applies together.
    pub async fn push(&self, updates: Vec<Update>) -> Result<(), Rejected> {
        let bytes: usize = updates.iter().map(Update::size).sum();
        loop {
            let has_room = self.has_room.notified();
            {
                let mut state = self.state();
                if state.is_rejected {
                    return Err(Rejected);
                }
                if state.bytes < MAX_BYTES {
                    state.updates.extend(updates);
                    state.bytes += bytes;
                    self.has_updates.notify_one();
                    return Ok(());
                }
            }
            has_room.await;
        }
    }

    pub fn take(&self) -> Vec<Update> {
        let mut state = self.state();
        state.bytes = 0;
        self.has_room.notify_waiters();
        mem::take(&mut state.updates)
    }

    /// Discards the queued updates, and refuses more until [`Self::start_session`].
    pub fn reject(&self) {
        self.state().is_rejected = true;
        self.take();
    }

    /// The follower calls this before it lists every kind again.
    pub fn start_session(&self) {
        self.state().is_rejected = false;
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use picket_export::{Key, Kind};

    use super::*;

    fn event() -> Vec<Update> {
        let metadata = serde_json::json!({ "metadata": { "name": "web" } });
        vec![Update::Delete(Key::of(Kind::Pod, &metadata))]
    }

    #[test]
    fn a_flood_fills_only_its_own_queue() {
        let writer = Arc::new(Notify::new());
        let [west, east] = [(); 2].map(|()| UpdateQueue::new(writer.clone()));
        let fits = MAX_BYTES.div_ceil(event()[0].size());
        let accepted = (0..fits + 10).filter(|_| west.push(event()).now_or_never().is_some());
        assert_eq!(accepted.count(), fits);
        assert!(matches!(east.push(event()).now_or_never(), Some(Ok(()))));

        let mut waiting = Box::pin(west.push(event()));
        assert!((&mut waiting).now_or_never().is_none());
        assert_eq!(west.take().len(), fits);
        assert!(matches!(waiting.now_or_never(), Some(Ok(()))));
    }
}
