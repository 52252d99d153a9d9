//! The warnings that an export stores beside its rules.

use picket_model::{Document, Name, Notice};

picket_model::keywords! {
    /// The `kind` of a notice. Programs match on these words.
    pub enum NoticeKind {
        /// A cluster reported an address or range that is not its own.
        AddressConflict = "address-conflict",
        /// Liqo's gateways hide pods' traffic or addresses from the border.
        LiqoGateway = "liqo-gateway",
        /// A rule holds an entry from a newer schema.
        FailedClosed = "failed-closed",
        /// A watched object is invalid.
        InvalidObject = "invalid-object",
        /// An object, or part of one, changes no verdict.
        NoEffect = "no-effect",
        /// A mode denies traffic that never crosses the border.
        OffBorder = "off-border",
        /// A cluster has pods outside all its pod ranges.
        OutsidePodRange = "outside-pod-range",
        PriorityTie = "priority-tie",
        StandIn = "stand-in",
        /// Only one of two clusters reports an offloaded pod.
        UnconfirmedPod = "unconfirmed-pod",
        /// A condition that a packet filter cannot see.
        Unenforceable = "unenforceable",
        /// A peering is closed, because its Liqo objects name a cluster id that no cluster has.
        UnknownLiqoId = "unknown-liqo-id",
        /// A reference to something missing or unknown.
        Unresolved = "unresolved",
        /// A live cluster has never been read.
        UnseenCluster = "unseen-cluster",
        UnsupportedKind = "unsupported-kind",
    }
}

impl NoticeKind {
    pub(crate) fn report(self, out: &mut Document, origin: &Name, message: impl Into<String>) {
        out.notices.push(Notice {
            kind: self.as_str().into(),
            origin: origin.clone(),
            message: message.into(),
        });
    }
}
