//! Remembers which addresses are nodes. Every tunnelled packet asks it of two, and there are few.

use std::cell::Cell;

use picket_policy::{ClusterId, Side, Snapshot, Standing};

use crate::key::{Address, ip_address};

/// A clash only costs a lookup, so the index needs no secret.
const INDEX_BITS: u32 = 12;

#[derive(Clone, Copy)]
pub struct Node {
    pub cluster: Option<ClusterId>,
    pub is_elsewhere: bool,
}

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Entry {
    address: Address,
    /// The snapshot's generation, the side and the family. No snapshot has generation zero.
    context: u64,
    node: Option<Node>,
}

pub struct Nodes(Box<[Cell<Entry>]>);

impl Nodes {
    pub fn new() -> Self {
        Self(vec![Cell::default(); 1 << INDEX_BITS].into())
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
        let number = u128::from_be_bytes(address);
        let folded = (number >> 96) as u64 ^ number as u64 ^ u64::from(side.0) << 32;
        let entry = &self.0[(folded.wrapping_mul(GOLDEN_RATIO) >> (64 - INDEX_BITS)) as usize];
        let context =
            u64::from(snapshot.generation()) << 16 | u64::from(side.0) << 8 | u64::from(is_v6);
        if entry.get().address != address || entry.get().context != context {
            let node = look_up(snapshot, address, is_v6, side);
            entry.set(Entry {
                address,
                context,
                node,
            });
        }
        entry.get().node
    }
}

#[cold]
fn look_up(snapshot: &Snapshot, address: Address, is_v6: bool, side: Side) -> Option<Node> {
    let place = snapshot.locate(ip_address(address, is_v6), side);
    (place.standing() == Standing::Node).then(|| Node {
        cluster: place.cluster(),
        is_elsewhere: place.is_elsewhere(),
    })
}
