//! Calico's NetworkPolicy and GlobalNetworkPolicy.

use picket_model::Name;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::expression::Expression;
use super::parser::{Of, parse};
use super::rule::{RawRule, Rule, Selection};
use super::tier::Tier;
use crate::objects::direction::Direction;
use crate::objects::field::{self, Checked, FieldError, ensure};
use crate::objects::key::Key;
use crate::objects::schema::clip;

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub tier: Name,
    /// Lower goes first. A policy without one has `f64::MAX`.
    pub order: f64,
    pub subjects: Expression,
    /// The directions in which it applies. Its other rules have no effect.
    pub directions: Vec<Direction>,
    /// Without those that only log.
    pub rules: Vec<Rule>,
    /// Whether it applies only to host endpoints.
    pub is_for_hosts: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Spec {
    tier: Name,
    order: Option<f64>,
    selector: Name,
    service_account_selector: Name,
    namespace_selector: Name,
    types: Vec<Direction>,
    ingress: Vec<RawRule>,
    egress: Vec<RawRule>,
    do_not_track: bool,
    #[serde(rename = "preDNAT")]
    pre_dnat: bool,
    apply_on_forward: bool,
    #[serde(rename = "performanceHints")]
    _performance_hints: Option<IgnoredAny>,
}

impl Spec {
    fn subjects(&self, key: &Key) -> Checked<Expression> {
        let accounts = &self.service_account_selector;
        let parts = [
            (!key.namespace.is_empty()).then(|| Expression::in_namespace(&key.namespace)),
            parse("selector", &self.selector, Of::Endpoints)?,
            parse(
                "namespaceSelector",
                &self.namespace_selector,
                Of::Namespaces,
            )?,
            parse("serviceAccountSelector", accounts, Of::Accounts)?,
        ];
        Ok(Expression::And(parts.into_iter().flatten().collect()))
    }

    fn directions(&self, key: &Key) -> Vec<Direction> {
        let applies = |direction: &Direction| match direction {
            _ if !self.types.is_empty() => self.types.contains(direction),
            // Calico's API server fills in `types`. What bypassed it applies in both directions.
            _ if key.kind.is_stored_by_calico() => true,
            Direction::Ingress => !self.ingress.is_empty() || self.egress.is_empty(),
            Direction::Egress => !self.egress.is_empty(),
        };
        Direction::BOTH.into_iter().filter(applies).collect()
    }

    fn policy(self, key: &Key) -> Checked<Policy> {
        let global_fields = [
            ("namespaceSelector", !self.namespace_selector.is_empty()),
            ("doNotTrack", self.do_not_track),
            ("preDNAT", self.pre_dnat),
            ("applyOnForward", self.apply_on_forward),
        ];
        for (field, is_set) in global_fields {
            let message = "only a GlobalNetworkPolicy has this field";
            ensure(!is_set || key.namespace.is_empty(), field, message)?;
        }
        let (subjects, directions) = (self.subjects(key)?, self.directions(key));
        let mut rules = Vec::new();
        for (direction, written) in Direction::BOTH.into_iter().zip([self.egress, self.ingress]) {
            for (at, rule) in written.into_iter().enumerate() {
                let name = Name::from(format!("{direction}[{at}]"));
                let rule = rule.read(&key.namespace, direction, name.clone());
                rules.extend(rule.map_err(|error| error.within(name))?);
            }
        }
        Ok(Policy {
            tier: match self.tier.is_empty() {
                true => Tier::DEFAULT.into(),
                false => clip(self.tier),
            },
            order: self.order.unwrap_or(f64::MAX),
            subjects,
            directions,
            rules,
            is_for_hosts: self.do_not_track || self.pre_dnat,
        })
    }
}

impl Policy {
    pub fn read(key: &Key, object: &Value) -> Checked<Self> {
        field::top_level(object, &["spec"])?;
        let spec: Spec = field::or_default(object, "spec")?;
        (spec.policy(key)).map_err(|error: FieldError| error.within("spec"))
    }

    /// The selectors of its subjects and of its rules.
    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        let ends = self
            .rules
            .iter()
            .flat_map(|it| [&it.source, &it.destination]);
        let of_rules = ends.filter_map(|end| match &end.selection {
            Selection::Any => None,
            Selection::Only(it) | Selection::AllBut(it) => Some(it),
        });
        of_rules.chain([&self.subjects])
    }

    /// The replacement for an invalid policy. It denies all traffic of every pod that the policy
    /// might have selected, from its place in the order or, if that is unreadable, from the start.
    pub fn closed(key: &Key, object: &Value) -> Self {
        let written = &object["spec"];
        let selector = |name, of| {
            let text: Name = field::or_default(written, name).ok()?;
            parse(name, &text, of).ok()?
        };
        let subjects = [
            (!key.namespace.is_empty()).then(|| Expression::in_namespace(&key.namespace)),
            selector("selector", Of::Endpoints),
            selector("namespaceSelector", Of::Namespaces).filter(|_| key.namespace.is_empty()),
            selector("serviceAccountSelector", Of::Accounts),
        ];
        let tier = field::optional::<Name>(written, "tier");
        let tier = tier.map(|tier| tier.filter(|it| !it.is_empty()));
        let order = field::optional(written, "order");
        let is_set = |name| key.namespace.is_empty() && written[name] == true;
        Self {
            tier: tier.map_or_else(
                |_| Name::default(),
                |it| it.map_or(Tier::DEFAULT.into(), clip),
            ),
            order: order.map_or(f64::MIN, |order| order.unwrap_or(f64::MAX)),
            subjects: Expression::And(subjects.into_iter().flatten().collect()),
            directions: Direction::BOTH.into(),
            rules: Direction::BOTH.map(Rule::denying_all).into(),
            is_for_hosts: is_set("doNotTrack") || is_set("preDNAT"),
        }
    }
}
