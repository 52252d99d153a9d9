//! Caches who is at an address. Every tunnelled packet needs that for both ends of its tunnel, and
//! there are few such ends.

use std::cell::Cell;

use picket_policy::{AddressKind, ClusterId, Location, Side, Snapshot};

use crate::wire::{Address, ip_address};

/// A collision only costs a lookup, so the hash needs no secret key.
const INDEX_BITS: u32 = 12;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum HostKind {
    Node,
    /// A pod that ends Geneve tunnels from its own cluster's nodes, as Liqo's gateway does.
    Gateway,
    #[default]
    Other,
}

#[derive(Clone, Copy, Default)]
pub struct Host {
    pub kind: HostKind,
    pub cluster: Option<ClusterId>,
    pub is_elsewhere: bool,
}

impl Host {
    pub fn at(location: &Location, snapshot: &Snapshot) -> Self {
        let is_gateway = || {
            snapshot
                .endpoint(location)
                .is_some_and(|pod| pod.tunnel_gateway)
        };
        Self {
            kind: match location.kind() {
                AddressKind::Node => HostKind::Node,
                AddressKind::Pod if is_gateway() => HostKind::Gateway,
                _ => HostKind::Other,
            },
            cluster: location.cluster(),
            is_elsewhere: location.is_elsewhere(),
        }
    }
}

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Entry {
    address: u128,
    /// The snapshot's generation, the side and the family. No snapshot has generation zero.
    context: u64,
    host: Host,
}

pub struct HostCache(Box<[Cell<Entry>; 1 << INDEX_BITS]>);

impl HostCache {
    pub fn new() -> Self {
        Self(Box::new(std::array::from_fn(|_| Cell::default())))
    }

    #[inline(always)]
    pub fn get(&self, snapshot: &Snapshot, address: Address, is_v6: bool, side: Side) -> Host {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let address = u128::from_ne_bytes(address);
        let folded = (address as u64 ^ ((address >> 64) as u64).swap_bytes()) ^ u64::from(side.0);
        let entry = &self.0[(folded.wrapping_mul(GOLDEN_RATIO) >> (64 - INDEX_BITS)) as usize];
        let context =
            u64::from(snapshot.generation()) << 16 | u64::from(side.0) << 8 | u64::from(is_v6);
        if entry.get().address != address || entry.get().context != context {
            look_up(entry, context, snapshot, address, is_v6, side);
        }
        entry.get().host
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
    entry.set(Entry {
        address,
        context,
        host: Host::at(&location, snapshot),
    });
}
