//! Remembers which flows have been sent to the other box.
//!
//! A worker reports only a slot's new content. This table keeps each slot's previous key, to tell
//! which flow was removed when the key changes. A key that appears in another slot has moved, so a
//! later report of its old slot must not remove it.

use std::hash::{BuildHasher, RandomState};

use hashbrown::HashTable;
use picket_control::{Batch, Encoded};
use picket_engine::{KeyBytes, Phase, Record};

type Head = [u8; Record::HEAD_LEN];
const VACANT: Head = [0; _];

/// The keys sent for one worker's table.
#[derive(Default)]
pub struct SentKeys {
    /// By slot.
    heads: Vec<Head>,
    /// The slots that are not vacant, by key.
    slots: HashTable<u32>,
    hasher: RandomState,
}

fn padded(head: &Head) -> Encoded {
    let mut flow = [0; Record::LEN];
    flow[..head.len()].copy_from_slice(head);
    flow
}

fn key_of(head: &Head) -> Option<KeyBytes> {
    Record::decode(&padded(head)).map(|flow| flow.key_bytes())
}

impl SentKeys {
    /// Adds to `batch` the updates that follow from `slot` now holding `flow`.
    pub fn record(&mut self, slot: u32, flow: Option<&Encoded>, batch: &mut Batch) {
        // A flow in its handshake is not sent. The client repeats its SYN anyway, and a SYN flood
        // stays on one box. A copy that missed the end of the handshake would also drop the
        // connection's segments.
        let record = flow.and_then(Record::decode);
        let record = record.filter(|flow| flow.phase() != Phase::TcpOpening);
        let key = record.map(|flow| flow.key_bytes());
        let at = slot as usize;
        let old = self.heads.get(at).and_then(key_of);
        if old.is_some() && old != key {
            batch.push(true, &padded(&self.heads[at]));
            self.remove(old);
        }
        let Some(flow) = flow.filter(|_| key.is_some()) else {
            return;
        };
        batch.push(false, flow);
        if old != key {
            self.remove(key);
            if self.heads.len() <= at {
                self.heads.resize(at + 1, VACANT);
            }
            self.heads[at].copy_from_slice(&flow[..Record::HEAD_LEN]);
            let hash = |slot: &u32| self.hasher.hash_one(key_of(&self.heads[*slot as usize]));
            self.slots.insert_unique(hash(&slot), slot, hash);
        }
    }

    fn remove(&mut self, key: Option<KeyBytes>) {
        let has_key = |slot: &u32| key_of(&self.heads[*slot as usize]) == key;
        if let Ok(entry) = self.slots.find_entry(self.hasher.hash_one(key), has_key) {
            self.heads[entry.remove().0 as usize] = VACANT;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use picket_control::Update;

    use super::*;

    /// An answered UDP flow from this port.
    fn flow(port: u8) -> Encoded {
        let mut flow = [0; Record::LEN];
        flow[..5].copy_from_slice(&[4, 17, 0, 1, 7]);
        flow[40] = port;
        flow
    }

    /// Slots are reported late and in any order, as a worker's marks are.
    #[test]
    fn a_copy_ends_up_with_the_flows_of_the_table_however_they_moved() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut table, mut sent_keys) = ([None; 6], SentKeys::default());
            let mut copy = HashSet::new();
            for _ in 0..20 {
                for _ in 0..random.usize(1..6) {
                    let port = Some(random.u8(1..8)).filter(|port| !table.contains(&Some(*port)));
                    table[random.usize(..6)] = port;
                }
                let (mut slots, mut batch) = ([0, 1, 2, 3, 4, 5], Batch::empty());
                random.shuffle(&mut slots);
                for slot in slots {
                    sent_keys.record(slot, table[slot as usize].map(flow).as_ref(), &mut batch);
                }
                for update in batch.updates().unwrap() {
                    match update {
                        Update::Flow(flow) => copy.insert(flow.source().port()),
                        Update::Removed(flow) => copy.remove(&flow.source().port()),
                    };
                }
                let ports = table.iter().flatten().map(|&port| u16::from(port));
                assert_eq!(copy, ports.collect(), "seed {seed}");
            }
        }
    }
}
