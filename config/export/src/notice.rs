//! The warnings that an export stores beside its rules.

use std::collections::BTreeMap;

use compact_str::format_compact;
use picket_model::{Document, Name, Notice};

/// A message may quote an object, so it is cut to this length.
const MAX_TEXT_BYTES: usize = 2_000;

picket_model::keywords! {
    /// The `kind` of a notice. Programs match on these words.
    pub enum NoticeKind {
        /// A cluster reported an address or range that is not its own.
        AddressConflict = "address-conflict",
        /// Liqo's gateways hide pods' traffic or addresses from the border.
        LiqoGateway = "liqo-gateway",
        /// A rule holds an entry from a newer schema.
        FailedClosed = "failed-closed",
        /// An object has conditions on requests, so its connections are inspected.
        Inspected = "inspected",
        /// A watched object is invalid.
        InvalidObject = "invalid-object",
        /// An object, or part of one, changes no verdict.
        NoEffect = "no-effect",
        /// A mode denies traffic that never crosses the border.
        OffBorder = "off-border",
        /// A cluster has pods outside all its pod ranges.
        OutsidePodRange = "outside-pod-range",
        /// An object or a cluster is too large to export, and fails closed.
        OverLimit = "over-limit",
        PriorityTie = "priority-tie",
        /// A cluster has policies of more than one network plugin.
        SeveralPlugins = "several-plugins",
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
        /// A live cluster serves a kind that picket cannot list, and is exported without it.
        UnreadableKind = "unreadable-kind",
    }
}

impl NoticeKind {
    pub(crate) fn report(self, out: &mut Document, origin: &Name, message: impl Into<String>) {
        out.notices.push(Notice {
            kind: self.as_str().into(),
            origin: shortened(origin).into(),
            message: shortened(&message.into()).into(),
        });
    }
}

fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}

/// Sorts the notices, and keeps at most `limit` of each kind for each cluster. One more notice of
/// that kind says that some were left out.
pub(crate) fn sort_and_limit(notices: &mut Vec<Notice>, limit: usize) {
    notices.sort();
    notices.dedup();
    let mut counts = BTreeMap::<(Name, Name), usize>::new();
    notices.retain(|notice| {
        // An origin is a kind, then `CLUSTER` or `CLUSTER/...`.
        let cluster = notice.origin.split([' ', '/']).nth(1).unwrap_or_default();
        let count = counts
            .entry((notice.kind.clone(), cluster.into()))
            .or_default();
        *count += 1;
        *count <= limit
    });
    for ((kind, cluster), _) in counts.into_iter().filter(|(_, count)| *count > limit) {
        notices.push(Notice {
            message: format!(
                "it has more than {limit} `{kind}` notices, and the rest are left out"
            ),
            origin: format_compact!("cluster {cluster}"),
            kind,
        });
    }
    notices.sort();
}
