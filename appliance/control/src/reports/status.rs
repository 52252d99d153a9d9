//! The report that `picket status` prints.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use picket_engine::DropReason;
use picket_engine::settings::Mode;
use picket_model::Name;
use picket_model::text::Plain;
use serde::{Deserialize, Serialize};

use super::PairStatus;
use super::blocks::BlocksStatus;
use super::history::HoldStatus;
use super::ports::{PortState, UnjudgedVlans};

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub uptime_seconds: u64,
    pub ready: bool,
    /// Why it is not ready, and anything else that needs an operator.
    pub problems: Vec<String>,
    pub mode: Mode,
    /// The kernel passes all traffic if picket stops.
    #[serde(default)]
    pub fails_open: bool,
    /// `None` for a single box.
    pub pair: Option<PairStatus>,
    pub policy: PolicyStatus,
    #[serde(default)]
    pub blocks: BlocksStatus,
    pub ports: Vec<PortState>,
    #[serde(default)]
    pub unjudged_vlans: Vec<UnjudgedVlans>,
    pub cores: Vec<usize>,
    pub flows: u64,
    pub flows_limit: u64,
    /// Packets since the ports were bound.
    pub forwarded: u64,
    pub dropped: BTreeMap<DropReason, u64>,
    pub audited: BTreeMap<DropReason, u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PolicyStatus {
    pub revision: String,
    pub rules: usize,
    pub endpoints: usize,
    pub age_seconds: u64,
    /// A rollback has put earlier rules in force.
    pub held: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<HoldStatus>,
    /// Why the policy on disk is not in force.
    pub refused: Option<String>,
    /// The clusters that were exported from an API server.
    #[serde(default)]
    pub live_clusters: Vec<ClusterStatus>,
    /// The clusters that are over their limits, and so keep their last good rules or are closed.
    #[serde(default)]
    pub over_budget: Vec<Name>,
}

/// The age of a live cluster's state.
#[derive(Debug, Serialize, Deserialize)]
pub struct ClusterStatus {
    pub name: Name,
    /// The time since the exporter last knew the state to be current.
    pub age_seconds: u64,
    /// `None` if the state never expires.
    pub max_stale_seconds: Option<u64>,
    /// New connections to and from the cluster's pods are dropped.
    pub stale: bool,
}

impl ClusterStatus {
    /// A message for the operator, once a quarter of `max_stale` has passed.
    pub fn problem(&self) -> Option<String> {
        let (name, age, limit) = (Plain(&self.name), self.age_seconds, self.max_stale_seconds?);
        let when = match self.stale {
            true => "are dropped".into(),
            false if age > limit / 4 => {
                format!("will be dropped in {}", span(limit.saturating_sub(age)))
            }
            false => return None,
        };
        Some(format!(
            "cluster {name} was last confirmed {} ago and its max_stale is {}, so new connections \
             of its pods {when}: check the exporter, `picket sync` and this box's clock",
            span(age),
            span(limit)
        ))
    }
}

impl Display for ClusterStatus {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (name, age) = (Plain(&self.name), span(self.age_seconds));
        let stale = if self.stale { " is STALE" } else { "" };
        write!(
            f,
            "cluster    {name}{stale}, confirmed {age} ago, max_stale "
        )?;
        match self.max_stale_seconds {
            Some(limit) => writeln!(f, "{}", span(limit)),
            None => writeln!(f, "never"),
        }
    }
}

fn span(seconds: u64) -> impl Display {
    humantime::format_duration(Duration::from_secs(seconds))
}

impl Display for PolicyStatus {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (rules, endpoints, age) = (self.rules, self.endpoints, span(self.age_seconds));
        writeln!(f, "policy     {}, written {age} ago", self.revision)?;
        writeln!(f, "           rules: {rules}, endpoints: {endpoints}")?;
        if self.held {
            self.hold.clone().unwrap_or_default().fmt(f)?;
        }
        if let Some(why) = &self.refused {
            writeln!(
                f,
                "           this is the last good policy; the one on disk is REFUSED:"
            )?;
            writeln!(f, "           {}", Plain(why))?;
        }
        self.live_clusters
            .iter()
            .try_for_each(|cluster| cluster.fmt(f))
    }
}

impl Display for Status {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let ready = if self.ready { "ready" } else { "NOT READY" };
        let uptime = span(self.uptime_seconds);
        writeln!(f, "picket     {}, {ready}, up {uptime}", self.version)?;
        for problem in &self.problems {
            writeln!(f, "PROBLEM    {}", Plain(problem))?;
        }
        match self.mode {
            Mode::Enforce => writeln!(f, "mode       enforce")?,
            Mode::Audit => writeln!(f, "mode       AUDIT: what policy denies is forwarded")?,
        }
        let failure = match (self.fails_open, self.mode) {
            (true, _) => "OPEN: the kernel passes all traffic",
            (false, Mode::Audit) if self.blocks.count > 0 => "CLOSED while a block is in force",
            (false, Mode::Audit) if self.pair.is_some() => "CLOSED, and the other box takes over",
            (false, _) => "closed: nothing passes",
        };
        writeln!(f, "if stopped fails {failure}")?;
        self.pair.iter().try_for_each(|pair| pair.fmt(f))?;
        self.policy.fmt(f)?;
        self.blocks.fmt(f)?;
        self.ports.iter().try_for_each(|port| port.fmt(f))?;
        writeln!(f, "workers    on cores {:?}", self.cores)?;
        writeln!(f, "flows      {} of {}", self.flows, self.flows_limit)?;
        writeln!(f, "forwarded  {}", self.forwarded)?;
        (self.unjudged_vlans.iter()).try_for_each(|vlans| vlans.fmt(f))?;
        for (title, counts) in [("dropped", &self.dropped), ("audited", &self.audited)] {
            for (reason, count) in counts {
                writeln!(f, "{title}    {count} {reason}: {}", reason.meaning())?;
            }
        }
        Ok(())
    }
}
