//! Antrea's NetworkPolicy and ClusterNetworkPolicy.

use picket_model::{Action, Name};
use serde_json::Value;

use super::peer::Peer;
use super::rule::{Rule, subjects};
use super::tier::Tier;
use crate::objects::direction::Direction;
use crate::objects::field::{self, Checked, ensure};
use crate::objects::key::Key;
use crate::objects::pod_query::PodQuery;
use crate::objects::schema::clip;

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub tier: Name,
    /// Lower goes first.
    pub priority: f64,
    /// Empty if each rule has its own.
    pub subjects: Vec<Peer>,
    pub rules: Vec<Rule>,
}

fn tier(spec: &Value) -> Checked<Name> {
    field::or_default(spec, "tier").map(clip).map(Tier::name)
}

impl Policy {
    pub fn read(key: &Key, object: &Value) -> Checked<Self> {
        field::top_level(object, &["spec"])?;
        Self::read_spec(&object["spec"], &key.namespace).map_err(|error| error.within("spec"))
    }

    fn read_spec(spec: &Value, home: &Name) -> Checked<Self> {
        field::only(
            spec,
            &["tier", "priority", "appliedTo", "ingress", "egress"],
        )?;
        let (tier, priority) = (tier(spec)?, field::required(spec, "priority")?);
        let is_in_range = (1.0..=10_000.0).contains(&priority);
        ensure(is_in_range, "priority", "expected a number from 1 to 10000")?;
        let has_subjects = |it: &Value| it["appliedTo"].as_array().is_some_and(|it| !it.is_empty());
        let (subjects, mut rules) = (subjects(spec, home)?, Vec::new());
        for direction in Direction::BOTH {
            rules.extend(field::each(spec, &direction.to_string(), |at, written| {
                let rule = Rule::read(written, home, direction, at)?;
                let message = "set `appliedTo` either on the policy or on every rule";
                ensure(has_subjects(spec) != has_subjects(written), "", message)?;
                let is_valid = rule.action != Action::Pass || tier != Tier::BASELINE.0;
                ensure(is_valid, "action", "the tier `baseline` has no `Pass`")?;
                Ok(rule)
            })?);
        }
        Ok(Self {
            tier,
            priority,
            subjects,
            rules,
        })
    }

    /// The replacement for an invalid policy. It denies all traffic of every pod that the policy
    /// might have selected, from its place in the order or, if that is unreadable, from the start.
    pub fn closed(key: &Key, object: &Value) -> Self {
        let (spec, home) = (&object["spec"], &key.namespace);
        let rules = ["ingress", "egress"]
            .into_iter()
            .filter_map(|it| spec[it].as_array());
        let parents = rules.flatten().chain([spec]);
        let listed: Checked<Vec<_>> = parents.map(|it| subjects(it, home)).collect();
        let listed = listed
            .map(|it| it.concat())
            .ok()
            .filter(|it| !it.is_empty());
        let everyone = Peer::Pods {
            query: PodQuery::default(),
            in_all_clusters: false,
        };
        Self {
            tier: tier(spec).unwrap_or_default(),
            priority: field::or_default(spec, "priority").unwrap_or_default(),
            subjects: listed.unwrap_or(vec![everyone]),
            rules: Direction::BOTH.map(Rule::denying_all).into(),
        }
    }

    /// The entries of every `appliedTo`.
    pub fn all_subjects(&self) -> impl Iterator<Item = &Peer> {
        let of_rules = self.rules.iter().flat_map(|rule| &rule.subjects);
        self.subjects.iter().chain(of_rules)
    }
}
