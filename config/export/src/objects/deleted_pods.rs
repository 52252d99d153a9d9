//! Remembers the pods that a watch saw deleted.
//!
//! An EndpointSlice can list a pod for a moment after it is gone. Without this record, such a pod
//! could not be told from a new one that has not been seen yet.

use std::collections::{BTreeSet, VecDeque};

use picket_model::Name;

/// A pod that is forgotten counts as not seen yet, which only holds up new connections.
const MAX_PODS: usize = 10_000;

/// The uids of the most recently deleted pods.
#[derive(Clone, Debug, Default)]
pub(crate) struct DeletedPods {
    uids: BTreeSet<Name>,
    /// Oldest first.
    order: VecDeque<Name>,
}

impl DeletedPods {
    pub fn insert(&mut self, uid: &Name) {
        if self.uids.insert(uid.clone()) {
            self.order.push_back(uid.clone());
        }
        if self.order.len() > MAX_PODS
            && let Some(oldest) = self.order.pop_front()
        {
            self.uids.remove(&oldest);
        }
    }

    pub fn contains(&self, uid: &Name) -> bool {
        self.uids.contains(uid)
    }
}
