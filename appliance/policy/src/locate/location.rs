//! The result of locating an address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::class::ClassId;
use crate::key::bits;
use crate::{Cause, ClusterId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AddressKind {
    Pod,
    Node,
    Service,
    /// In a range of a cluster, but not a pod, node or Service.
    Network,
    /// In no cluster.
    Outside,
    /// In a pod range or a Service range, but no known endpoint has it.
    UnknownPod,
    /// More than one endpoint or service has it.
    Ambiguous,
}

const NO_CLUSTER: u8 = u8::MAX;

/// A located address. It is valid only with the snapshot that located it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    /// The real address. An `IpAddr` here would be unaligned, and slow to copy.
    pub(crate) bits: u128,
    pub(crate) is_v6: bool,
    pub(crate) kind: AddressKind,
    /// A cluster id or [`NO_CLUSTER`]. An `Option` would make a location larger than half a cache
    /// line.
    pub(super) cluster: u8,
    pub(crate) is_elsewhere: bool,
    /// The number of its endpoint or service, if it has one.
    pub(crate) entry: u32,
    pub(crate) token: u32,
    pub(crate) class: ClassId,
}

impl Default for Location {
    /// An ambiguous address, which is always denied.
    #[inline]
    fn default() -> Self {
        Self::bare(Ipv4Addr::UNSPECIFIED.into(), AddressKind::Ambiguous, None)
    }
}

impl Location {
    #[inline]
    pub(crate) fn bare(real: IpAddr, kind: AddressKind, cluster: Option<ClusterId>) -> Self {
        Self {
            bits: bits(real),
            is_v6: real.is_ipv6(),
            kind,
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

    /// Whether only the address and the endpoint tell the two apart.
    #[inline(always)]
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        let traits = |it: &Self| {
            let flags = [
                it.cluster,
                it.kind as u8,
                it.is_v6.into(),
                it.is_elsewhere.into(),
            ];
            u64::from(it.class.0) | u64::from(u32::from_le_bytes(flags)) << 32
        };
        traits(self) == traits(other)
    }

    #[inline]
    pub fn kind(&self) -> AddressKind {
        self.kind
    }

    /// The cluster that it is in. An outside or ambiguous address has none.
    #[inline]
    pub fn cluster(&self) -> Option<ClusterId> {
        (self.cluster != NO_CLUSTER).then_some(ClusterId(self.cluster))
    }

    /// Whether it is behind a different side than the one given to the lookup. Such a source is
    /// spoofed.
    #[inline]
    pub fn is_elsewhere(&self) -> bool {
        self.is_elsewhere
    }

    /// Identifies the pod or node, so that a flow ends when another one takes over the address. It
    /// is the same in every process, and is zero exactly when this is not a pod or node.
    #[inline]
    pub fn token(&self) -> u32 {
        self.token
    }

    /// Why every connection with this location at either end is denied, if it is.
    #[inline]
    pub(crate) fn denial_cause(&self) -> Option<Cause> {
        match self.kind {
            AddressKind::UnknownPod => Some(Cause::UnknownPod),
            AddressKind::Ambiguous => Some(Cause::Ambiguous),
            _ => None,
        }
    }
}
