//! Records when each address last changed, so that a reload re-evaluates only the flows that it may
//! affect.

use std::net::IpAddr;

/// Addresses are hashed into slots. A collision causes an unneeded re-evaluation, never a missed
/// one.
const SLOT_BITS: u32 = 14;

#[derive(Clone)]
pub(crate) struct Changes {
    /// The last generation that may have changed any verdict.
    everything: u32,
    slots: Box<[u32]>,
}

impl Changes {
    pub fn of_everything(generation: u32) -> Self {
        Self {
            everything: generation,
            slots: vec![0; 1 << SLOT_BITS].into(),
        }
    }

    pub fn record(&mut self, address: IpAddr, generation: u32) {
        self.slots[slot(address)] = generation;
    }

    /// The last generation in which a verdict involving `address` may have changed.
    #[inline]
    pub fn last(&self, address: IpAddr) -> u32 {
        self.everything.max(self.slots[slot(address)])
    }
}

#[inline]
fn slot(address: IpAddr) -> usize {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let folded = match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => (address.to_bits() >> 64 ^ address.to_bits()) as u64,
    };
    (folded.wrapping_mul(GOLDEN_RATIO) >> (u64::BITS - SLOT_BITS)) as usize
}
