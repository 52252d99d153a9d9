//! Which cluster's limits a rule counts against.
//!
//! A rule belongs to a cluster if it can only select that cluster's subjects. Such a rule decides
//! only connections that have an end in that cluster, so once those are denied it can be dropped
//! without opening anything. All other rules are shared, and belong to whoever runs the border.
//! So do all the rules of a border stage, whichever clusters they select.

use std::collections::HashMap;

use crate::{End, Isolation, Name, Rule, Selector, Stage};

/// The start of the name of a stage that picket adds to close clusters.
pub(crate) const CLOSING_STAGE: &str = "over-limit";

impl Stage {
    pub(crate) fn closes_clusters(&self) -> bool {
        self.name.starts_with(CLOSING_STAGE)
    }
}

/// Finds the cluster that owns a rule or an isolation. A shared one has none.
pub struct RuleOwners(HashMap<Name, End>);

impl RuleOwners {
    pub fn new(stages: &[Stage]) -> Self {
        let owned = stages
            .iter()
            .filter(|stage| !stage.closes_clusters() && !stage.border);
        Self(
            owned
                .map(|stage| (stage.name.clone(), stage.subject))
                .collect(),
        )
    }

    pub fn of_rule<'a>(&self, rule: &'a Rule) -> Option<&'a Name> {
        sole_cluster(rule.selectors(*self.0.get(&rule.stage)?))
    }

    pub fn of_isolation<'a>(&self, isolation: &'a Isolation) -> Option<&'a Name> {
        self.0.get(&isolation.stage)?;
        sole_cluster(&isolation.subjects)
    }
}

fn sole_cluster(subjects: &[Selector]) -> Option<&Name> {
    let mut clusters = (subjects.iter()).map(|s| {
        s.listed_in
            .as_ref()
            .or(s.cluster.as_ref())
            .or(s.owner.as_ref())
    });
    let first = clusters.next()??;
    clusters
        .all(|cluster| cluster == Some(first))
        .then_some(first)
}
