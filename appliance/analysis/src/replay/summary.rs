//! Totals for a capture, and how much of its traffic a policy about pods can speak of.

use std::collections::BTreeMap;
use std::fmt;

use picket_engine::{DropReason, ForwardReason, Verdict};
use picket_policy::{AddressKind, Snapshot};
use serde::Serialize;

use super::Played;

picket_model::keywords! {
    /// Whose a packet is. One that fits several gets the first of opaque, control, nodes and pods.
    enum Share {
        Pods = "pods",
        UnknownPods = "unknown_pods",
        Nodes = "nodes",
        Opaque = "opaque",
        Control = "control",
        Other = "other",
    }
}

impl Share {
    fn of(played: &Played, snapshot: &Snapshot) -> Self {
        if played.outcome.verdict == Verdict::Forward(ForwardReason::Control) {
            return Self::Control;
        }
        let Some(packet) = played.packet else {
            return Self::Other;
        };
        let ends = [packet.source(), packet.destination()];
        let ends = [0, 1].map(|at| snapshot.locate(ends[at].ip(), played.sides[at]).standing());
        match () {
            () if packet.is_opaque() => Self::Opaque,
            () if ends.contains(&AddressKind::Node) => Self::Nodes,
            () if ends.contains(&AddressKind::UnknownPod) => Self::UnknownPods,
            () if ends.contains(&AddressKind::Pod) || ends.contains(&AddressKind::Service) => {
                Self::Pods
            }
            () => Self::Other,
        }
    }

    fn meaning(self) -> &'static str {
        match self {
            Self::Pods => "attributed to known pods",
            Self::UnknownPods => "in a pod range, but of no pod in this policy",
            Self::Nodes => "from or to node addresses: pods behind masquerading look like this",
            Self::Opaque => "opaque (WireGuard or ESP): any pods inside are not filtered",
            Self::Control => "control traffic",
            Self::Other => "of no cluster's pods or nodes",
        }
    }
}

#[derive(Clone, Copy, Default, Serialize)]
struct Amount {
    packets: u64,
    bytes: u64,
}

impl Amount {
    fn add(&mut self, played: &Played) {
        self.packets += 1;
        self.bytes += u64::from(played.record.len);
    }
}

#[derive(Serialize)]
pub struct Summary {
    total: Amount,
    forwarded: Amount,
    dropped: Amount,
    drops: BTreeMap<DropReason, u64>,
    traffic: BTreeMap<Share, Amount>,
}

impl Default for Summary {
    fn default() -> Self {
        let none = Amount::default();
        Self {
            total: none,
            forwarded: none,
            dropped: none,
            drops: BTreeMap::new(),
            traffic: Share::ALL.iter().map(|share| (*share, none)).collect(),
        }
    }
}

impl Summary {
    pub fn add(&mut self, played: &Played, snapshot: &Snapshot) {
        self.total.add(played);
        self.traffic
            .entry(Share::of(played, snapshot))
            .or_default()
            .add(played);
        match played.outcome.verdict {
            Verdict::Drop(reason) => {
                self.dropped.add(played);
                *self.drops.entry(reason).or_default() += 1;
            }
            _ => self.forwarded.add(played),
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (total, forwarded, dropped) =
            (self.total, self.forwarded.packets, self.dropped.packets);
        writeln!(
            f,
            "{} packets: {forwarded} forwarded, {dropped} dropped",
            total.packets
        )?;
        for (reason, count) in &self.drops {
            writeln!(f, "{count:>10}  {reason}: {}", reason.meaning())?;
        }
        if self.drops.contains_key(&DropReason::Ambiguous) {
            writeln!(
                f,
                "Clusters overlap: say which is where with --interface INTERFACE=CLUSTER."
            )?;
        }
        writeln!(f, "\n packets   bytes")?;
        let percent = |part: u64, whole: u64| 100.0 * part as f64 / whole.max(1) as f64;
        for (share, amount) in &self.traffic {
            let (packets, bytes) = (
                percent(amount.packets, total.packets),
                percent(amount.bytes, total.bytes),
            );
            writeln!(f, "{packets:>7.1}% {bytes:>6.1}%  {}", share.meaning())?;
        }
        Ok(())
    }
}
