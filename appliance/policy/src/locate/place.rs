//! What an address turned out to be.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::key::bits;
use crate::tables::ClassId;
use crate::{Cause, ClusterId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AddressKind {
    Pod,
    Node,
    Service,
    /// A bare address of a cluster.
    Network,
    /// In no cluster.
    Outside,
    /// In a pod range, but no known endpoint has it.
    UnknownPod,
    /// More than one endpoint or service has it.
    Ambiguous,
}

const NO_CLUSTER: u8 = u8::MAX;

/// A located address. It means something only to the snapshot that located it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    /// The real address. An `IpAddr` here would be unaligned, and slow to copy.
    pub(crate) bits: u128,
    pub(crate) is_v6: bool,
    pub(crate) standing: AddressKind,
    /// A cluster id or [`NO_CLUSTER`], which keeps a place to half a cache line.
    pub(super) cluster: u8,
    pub(crate) is_elsewhere: bool,
    /// The number of its endpoint or service, if it has one.
    pub(crate) entry: u32,
    pub(crate) token: u32,
    pub(crate) class: ClassId,
}

impl Default for Location {
    /// One that no connection may have.
    fn default() -> Self {
        Self::bare(Ipv4Addr::UNSPECIFIED.into(), AddressKind::Ambiguous, None)
    }
}

impl Location {
    #[inline]
    pub(crate) fn bare(real: IpAddr, standing: AddressKind, cluster: Option<ClusterId>) -> Self {
        Self {
            bits: bits(real),
            is_v6: real.is_ipv6(),
            standing,
            cluster: cluster.map_or(NO_CLUSTER, |id| id.0),
            is_elsewhere: false,
            entry: 0,
            token: 0,
            class: ClassId::bare(cluster),
        }
    }

    /// The real address, with any remapping undone.
    #[inline]
    pub fn address(&self) -> IpAddr {
        match self.is_v6 {
            true => Ipv6Addr::from_bits(self.bits).into(),
            false => Ipv4Addr::from_bits(self.bits as u32).into(),
        }
    }

    #[inline(always)]
    pub(crate) fn set_address(&mut self, real: IpAddr) {
        (self.bits, self.is_v6) = (bits(real), real.is_ipv6());
    }

    #[inline]
    pub(crate) fn is_at(&self, real: IpAddr) -> bool {
        (self.bits == bits(real)) & (self.is_v6 == real.is_ipv6())
    }

    #[inline]
    pub fn standing(&self) -> AddressKind {
        self.standing
    }

    /// Where it is. An outside or ambiguous address has no cluster.
    #[inline]
    pub fn cluster(&self) -> Option<ClusterId> {
        (self.cluster != NO_CLUSTER).then_some(ClusterId(self.cluster))
    }

    /// Whether it lies behind another side than the one asked about. Such a source is spoofed.
    #[inline]
    pub fn is_elsewhere(&self) -> bool {
        self.is_elsewhere
    }

    /// Tells one pod or node from the next to have its address, and is the same in every process.
    /// It is zero for anything else, and only then.
    #[inline]
    pub fn token(&self) -> u32 {
        self.token
    }

    /// Why no connection may have this at either end.
    #[inline]
    pub(crate) fn fault(&self) -> Option<Cause> {
        match self.standing {
            AddressKind::UnknownPod => Some(Cause::UnknownPod),
            AddressKind::Ambiguous => Some(Cause::Ambiguous),
            _ => None,
        }
    }
}
