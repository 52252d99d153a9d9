//! The flows whose forwarded frames no capture wants.
//!
//! A filter has names, which a worker cannot read. So the dispatcher notes each flow whose frame
//! matched no filter, and workers skip its later frames. A capture of one pod on a busy link then has
//! the rings to itself.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hashbrown::DefaultHashBuilder;
use picket_engine::Packet;

/// A flow that another has displaced is only offered to the filters again.
const PLACES: usize = 1 << 16;

pub struct UnwantedFlows {
    secret: DefaultHashBuilder,
    hashes: Box<[AtomicU64]>,
}

impl UnwantedFlows {
    pub fn new() -> Self {
        Self {
            secret: DefaultHashBuilder::default(),
            hashes: (0..PLACES).map(|_| AtomicU64::new(0)).collect(),
        }
    }

    fn place(&self, packet: &Packet) -> (&AtomicU64, u64) {
        let hash = (self.secret).hash_one((packet.ends(), packet.source(), packet.destination()));
        (&self.hashes[hash as usize % PLACES], hash)
    }

    pub fn contains(&self, packet: &Packet) -> bool {
        let (place, hash) = self.place(packet);
        place.load(Relaxed) == hash
    }

    pub fn insert(&self, packet: &Packet) {
        let (place, hash) = self.place(packet);
        place.store(hash, Relaxed);
    }

    /// Call it when a filter, or the meaning of an address, has changed.
    pub fn clear(&self) {
        self.hashes.iter().for_each(|place| place.store(0, Relaxed));
    }
}
