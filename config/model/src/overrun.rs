//! A cluster that is over one of its limits, and the rules that close it.

use std::fmt;

use compact_str::format_compact;
use serde::{Deserialize, Serialize};

use crate::ownership::CLOSING_STAGE;
use crate::plain::Plain;
use crate::{
    Action, AllowOrDeny, Document, Kind, Name, Notice, Policy, Ports, Rule, Selector, Stage,
};

crate::keywords! {
    /// What is enforced for a cluster that is over a limit.
    pub enum Effect {
        /// Its last good rules.
        Held = "held",
        /// Its connections are denied.
        Closed = "closed",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overrun {
    pub cluster: Name,
    /// Set if the excess comes from applying the rules of `cluster` to the pods of this other
    /// cluster. Either may be at fault, so only the connections between the two are closed.
    pub peer: Option<Name>,
    pub effect: Effect,
    pub cause: String,
}

impl Overrun {
    /// The kind of the notice that reports one.
    pub const NOTICE: &str = "over-limit";

    /// Whether all of the cluster's connections are denied.
    pub fn closes_cluster(&self) -> bool {
        self.effect == Effect::Closed && self.peer.is_none()
    }

    fn origin(&self) -> Name {
        format_compact!("cluster {}", self.cluster)
    }

    fn notice(&self) -> Notice {
        let effect = match (self.effect, &self.peer) {
            (Effect::Held, _) => "its last good rules stay in force".into(),
            (Effect::Closed, None) => "all its connections are denied".into(),
            (Effect::Closed, Some(peer)) => format!("its connections with {peer} are denied"),
        };
        Notice {
            kind: Self::NOTICE.into(),
            origin: self.origin(),
            message: format!("{}; {effect}", self.cause),
        }
    }

    /// The pairs of ends between which everything is denied. They cover every connection that a
    /// rule of the cluster could decide, or with a `peer`, every one that has an end there.
    fn denied_ends(&self) -> [[Vec<Selector>; 2]; 2] {
        let (cluster, anyone) = (Some(self.cluster.clone()), vec![Selector::default()]);
        let listed = |kind| Selector {
            kind: Some(kind),
            listed_in: cluster.clone(),
            ..Selector::default()
        };
        let owned = Selector {
            owner: cluster.clone(),
            ..Selector::default()
        };
        let (here, abroad) = (
            vec![located(&self.cluster)],
            vec![owned, listed(Kind::Pod), listed(Kind::Node)],
        );
        let Some(peer) = &self.peer else {
            return [[here, anyone.clone()], [abroad, anyone]];
        };
        let at_peer = |selector: &Selector| Selector {
            cluster: Some(peer.clone()),
            ..selector.clone()
        };
        let hosted = abroad.iter().map(at_peer).collect();
        [
            [[here, abroad].concat(), vec![located(peer)]],
            [hosted, anyone],
        ]
    }
}

impl fmt::Display for Overrun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Plain(self.notice()).fmt(f)
    }
}

fn located(cluster: &Name) -> Selector {
    Selector {
        cluster: Some(cluster.clone()),
        ..Selector::default()
    }
}

/// The rules and notices for `overruns`. The rules go in a new stage, which is put first in
/// `stages` so that a denied connection is explained by the limit.
pub(crate) fn closing_entries(overruns: &[Overrun], stages: &mut Vec<Stage>) -> Document {
    let mut stage = Stage {
        name: CLOSING_STAGE.into(),
        default: AllowOrDeny::Allow,
        ..Stage::default()
    };
    while stages.iter().any(|declared| declared.name == stage.name) {
        stage.name.push('+');
    }
    let mut rules = Vec::new();
    // The rules for addresses located in a closed cluster come first. The compiler relies on that
    // when it leaves such a cluster's endpoints unclassified.
    let mut closed = Vec::from_iter(overruns.iter().filter(|it| it.effect == Effect::Closed));
    closed.sort_by_key(|it| it.peer.is_some());
    for at in [0, 1] {
        for overrun in &closed {
            let [one, other] = &overrun.denied_ends()[at];
            rules.extend([(one, other), (other, one)].map(|(from, to)| Rule {
                origin: overrun.origin(),
                name: overrun.cause.as_str().into(),
                stage: stage.name.clone(),
                tier: stage.tiers[0].clone(),
                action: Action::Deny,
                from: from.clone(),
                to: to.clone(),
                ports: vec![Ports::Any],
                requests: None,
                encrypted_http: Default::default(),
                border: None,
            }));
        }
    }
    if !rules.is_empty() {
        stages.insert(0, stage);
    }
    let notices = overruns.iter().map(Overrun::notice).collect();
    Document {
        rules,
        notices,
        ..Document::default()
    }
}

impl Policy {
    /// The clusters that this policy closes because they were over a limit when it was made.
    pub fn closed_clusters(&self) -> Vec<Overrun> {
        if !self.stages().iter().any(Stage::closes_clusters) {
            return Vec::new();
        }
        let overrun = |rule: &Rule| {
            let overrun = Overrun {
                cluster: rule.from.first()?.cluster.clone()?,
                peer: None,
                effect: Effect::Closed,
                cause: rule.name.to_string(),
            };
            let is_its_rule = overrun.denied_ends()[0] == rule.ends();
            is_its_rule.then_some(overrun)
        };
        let closing = self
            .rules()
            .filter(|rule| rule.stage.starts_with(CLOSING_STAGE));
        closing.filter_map(overrun).collect()
    }
}
