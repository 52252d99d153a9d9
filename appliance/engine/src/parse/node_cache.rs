//! Caches which addresses are nodes. Every tunnelled packet needs two such lookups, and there are
//! few nodes.

use std::cell::Cell;

use picket_policy::{AddressKind, ClusterId, Side, Snapshot};

use crate::wire::{Address, ip_address};

/// A collision only costs a lookup, so the hash needs no secret key.
const INDEX_BITS: u32 = 12;

#[derive(Clone, Copy)]
pub struct Node {
    pub cluster: Option<ClusterId>,
    pub is_elsewhere: bool,
}

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Entry {
    address: u128,
    /// The snapshot's generation, the side and the family. No snapshot has generation zero.
    context: u64,
    node: Option<Node>,
}

pub struct NodeCache(Box<[Cell<Entry>; 1 << INDEX_BITS]>);

impl NodeCache {
    pub fn new() -> Self {
        Self(Box::new(std::array::from_fn(|_| Cell::default())))
    }

    #[inline(always)]
    pub fn get(
        &self,
        snapshot: &Snapshot,
        address: Address,
        is_v6: bool,
        side: Side,
    ) -> Option<Node> {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let address = u128::from_ne_bytes(address);
        let folded = (address as u64 ^ ((address >> 64) as u64).swap_bytes()) ^ u64::from(side.0);
        let entry = &self.0[(folded.wrapping_mul(GOLDEN_RATIO) >> (64 - INDEX_BITS)) as usize];
        let context =
            u64::from(snapshot.generation()) << 16 | u64::from(side.0) << 8 | u64::from(is_v6);
        if entry.get().address != address || entry.get().context != context {
            look_up(entry, context, snapshot, address, is_v6, side);
        }
        entry.get().node
    }
}

#[cold]
#[inline(never)]
fn look_up(
    entry: &Cell<Entry>,
    context: u64,
    snapshot: &Snapshot,
    address: u128,
    is_v6: bool,
    side: Side,
) {
    let location = snapshot.locate(ip_address(address.to_ne_bytes(), is_v6), side);
    let node = (location.kind() == AddressKind::Node).then(|| Node {
        cluster: location.cluster(),
        is_elsewhere: location.is_elsewhere(),
    });
    entry.set(Entry {
        address,
        context,
        node,
    });
}
