//! Totals for a capture, and how much of its traffic can be attributed to pods.

use std::collections::BTreeMap;
use std::fmt;

use picket_engine::{DropReason, ForwardReason, Verdict};
use picket_policy::{AddressKind, Snapshot};
use serde::Serialize;

use super::replayer::PacketResult;

picket_model::keywords! {
    /// If a packet fits several classes, control comes first, then opaque, nodes and pods.
    enum TrafficClass {
        Pods = "pods",
        UnknownPods = "unknown_pods",
        Nodes = "nodes",
        Opaque = "opaque",
        Control = "control",
        Other = "other",
    }
}

impl TrafficClass {
    fn of(result: &PacketResult, snapshot: &Snapshot) -> Self {
        if result.frame.verdict == Verdict::Forward(ForwardReason::Control) {
            return Self::Control;
        }
        let Some(packet) = result.packet else {
            return Self::Other;
        };
        let ends = [packet.source(), packet.destination()];
        let ends = [0, 1].map(|at| snapshot.locate(ends[at].ip(), result.sides[at]).kind());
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
            Self::UnknownPods => "in a pod range, but from or to no pod that this policy knows",
            Self::Nodes => "from or to node addresses: pods behind masquerading look like this",
            Self::Opaque => "opaque (WireGuard or ESP): any pods inside are not filtered",
            Self::Control => "control traffic",
            Self::Other => "neither from nor to a cluster's pods or nodes",
        }
    }
}

#[derive(Clone, Copy, Default, Serialize)]
struct Amount {
    packets: u64,
    bytes: u64,
}

impl Amount {
    fn add(&mut self, result: &PacketResult) {
        self.packets += 1;
        self.bytes += u64::from(result.record.len);
    }
}

#[derive(Serialize)]
pub struct Summary {
    total: Amount,
    forwarded: Amount,
    dropped: Amount,
    drops: BTreeMap<DropReason, u64>,
    traffic: BTreeMap<TrafficClass, Amount>,
}

impl Default for Summary {
    fn default() -> Self {
        let none = Amount::default();
        Self {
            total: none,
            forwarded: none,
            dropped: none,
            drops: BTreeMap::new(),
            traffic: TrafficClass::ALL
                .iter()
                .map(|class| (*class, none))
                .collect(),
        }
    }
}

impl Summary {
    pub fn add(&mut self, result: &PacketResult) {
        self.total.add(result);
        self.traffic
            .entry(TrafficClass::of(result, &result.snapshot))
            .or_default()
            .add(result);
        match result.frame.verdict {
            Verdict::Drop(reason) => {
                self.dropped.add(result);
                *self.drops.entry(reason).or_default() += 1;
            }
            _ => self.forwarded.add(result),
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
                "Clusters overlap: name each interface's cluster with --interface INTERFACE=CLUSTER."
            )?;
        }
        writeln!(f, "\n packets   bytes")?;
        let percent = |part: u64, whole: u64| 100.0 * part as f64 / whole.max(1) as f64;
        for (class, amount) in &self.traffic {
            let (packets, bytes) = (
                percent(amount.packets, total.packets),
                percent(amount.bytes, total.bytes),
            );
            writeln!(f, "{packets:>7.1}% {bytes:>6.1}%  {}", class.meaning())?;
        }
        Ok(())
    }
}
