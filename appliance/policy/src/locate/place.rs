//! What an address turned out to be.

use std::net::IpAddr;

use crate::tables::ClassId;
use crate::{Cause, ClusterId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Standing {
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

/// A located address. It means something only to the snapshot that located it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub(crate) real: IpAddr,
    pub(crate) standing: Standing,
    pub(crate) cluster: Option<ClusterId>,
    pub(crate) is_elsewhere: bool,
    /// The number of its endpoint or service, if it has one.
    pub(crate) entry: u32,
    pub(crate) token: u32,
    pub(crate) class: ClassId,
}

impl Place {
    #[inline]
    pub(crate) fn bare(real: IpAddr, standing: Standing, cluster: Option<ClusterId>) -> Self {
        Self {
            real,
            standing,
            cluster,
            is_elsewhere: false,
            entry: 0,
            token: 0,
            class: ClassId::bare(cluster),
        }
    }

    /// The real address, with any remapping undone.
    pub fn address(&self) -> IpAddr {
        self.real
    }

    pub fn standing(&self) -> Standing {
        self.standing
    }

    /// Where it is. An outside or ambiguous address has no cluster.
    pub fn cluster(&self) -> Option<ClusterId> {
        self.cluster
    }

    /// Whether it lies behind another side than the one asked about. Such a source is spoofed.
    pub fn is_elsewhere(&self) -> bool {
        self.is_elsewhere
    }

    /// Tells one pod or node from the next to have its address, and is the same in every process.
    /// It is zero for anything else, and only then.
    pub fn token(&self) -> u32 {
        self.token
    }

    /// Why no connection may have this at either end.
    #[inline]
    pub(crate) fn fault(&self) -> Option<Cause> {
        match self.standing {
            Standing::UnknownPod => Some(Cause::UnknownPod),
            Standing::Ambiguous => Some(Cause::Ambiguous),
            _ => None,
        }
    }
}
