//! One entry of the flow table.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use picket_engine::{DropReason, Phase, Record};
use picket_policy::{Citation, Snapshot};
use serde::{Deserialize, Serialize};

use super::Connection;

/// A flow's age and traffic counters.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Usage {
    pub age_seconds: u64,
    pub packets: u32,
    pub source_bytes: u64,
    pub destination_bytes: u64,
}

impl Usage {
    pub fn of(flow: &Record) -> Self {
        let [source_bytes, destination_bytes] = flow.bytes();
        Self {
            age_seconds: flow.age().as_secs(),
            packets: flow.packets(),
            source_bytes,
            destination_bytes,
        }
    }
}

impl Display for Usage {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let age = humantime::format_duration(Duration::from_secs(self.age_seconds));
        let (out, back) = (self.source_bytes, self.destination_bytes);
        let packets = self.packets;
        write!(
            f,
            "age {age}, {packets} packets, {out} B out, {back} B back"
        )
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Flow {
    #[serde(flatten)]
    pub connection: Connection,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub vlans: Vec<u16>,
    pub state: Phase,
    /// Why its packets are dropped, if they are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended: Option<DropReason>,
    #[serde(flatten)]
    pub usage: Usage,
    pub idle_seconds: u64,
    /// The rule that decides the flow under the policy in force.
    pub rule: Option<Citation>,
}

impl Flow {
    pub fn of(flow: &Record, snapshot: &Snapshot) -> Self {
        let rule = flow.reevaluate(snapshot).rule;
        Self {
            connection: Connection::of_flow(flow, snapshot),
            vlans: flow.vlans().collect(),
            state: flow.phase(),
            ended: flow.ended(),
            usage: Usage::of(flow),
            idle_seconds: flow.idle().as_secs(),
            rule: rule.map(|id| Citation::of(snapshot, id)),
        }
    }
}

impl Display for Flow {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.connection)?;
        (self.vlans.iter()).try_for_each(|vlan| write!(f, " vlan {vlan}"))?;
        let state = self.ended.map_or(self.state.as_str(), DropReason::as_str);
        write!(f, "  {state}, idle {}s, {}", self.idle_seconds, self.usage)?;
        (self.rule.iter()).try_for_each(|rule| write!(f, "; by {rule}"))
    }
}
