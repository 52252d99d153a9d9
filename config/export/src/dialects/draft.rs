//! The December 2020 ClusterNetworkPolicy draft. Rules are pooled by action, each action in a tier
//! of its own, so the order in which they are written never matters.

use compact_str::format_compact;
use picket_model::{Action, Document, Selector};
use serde::Deserialize;
use serde_json::Value;

use super::direction::{self, Direction};
use super::network_policy::{IpBlock, PortEntry, ports};
use super::{Slot, anyone};
use crate::field;
use crate::schema::Matcher;
use crate::world::{PodQuery, Site};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "RawPolicy")]
pub struct Policy {
    applied_to: PodQuery,
    ingress: Vec<Rule>,
    egress: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct RawPolicy {
    applied_to: AppliedTo,
    #[serde(default)]
    ingress: Vec<Rule>,
    #[serde(default)]
    egress: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct AppliedTo {
    namespace_selector: Matcher,
    pod_selector: Option<Matcher>,
}

impl From<AppliedTo> for PodQuery {
    fn from(raw: AppliedTo) -> Self {
        Self::matching(Some(&raw.namespace_selector), raw.pod_selector.as_ref())
    }
}

impl TryFrom<RawPolicy> for Policy {
    type Error = String;

    fn try_from(raw: RawPolicy) -> Result<Self, String> {
        if let Some(at) = raw.ingress.iter().position(|rule| rule.to.is_some()) {
            return Err(format!("ingress[{at}] has `to`: use `from`"));
        }
        if let Some(at) = raw.egress.iter().position(|rule| rule.from.is_some()) {
            return Err(format!("egress[{at}] has `from`: use `to`"));
        }
        Ok(Self {
            applied_to: raw.applied_to.into(),
            ingress: raw.ingress,
            egress: raw.egress,
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    name: Option<picket_model::Name>,
    action: DraftAction,
    from: Option<Vec<Peer>>,
    to: Option<Vec<Peer>>,
    #[serde(default)]
    except: Vec<Pods>,
    #[serde(default)]
    ports: Vec<PortEntry>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
enum DraftAction {
    #[default]
    Deny,
    Allow,
    BaselineAllow,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "RawPeer")]
enum Peer {
    Block(IpBlock),
    Pods(Pods),
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "RawPeer")]
struct Pods {
    query: PodQuery,
    /// Whether they are in the namespace of the subject being judged.
    is_self: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct RawPeer {
    ip_block: Option<IpBlock>,
    namespaces: Option<Namespaces>,
    namespace_selector: Option<Matcher>,
    pod_selector: Option<Matcher>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Namespaces {
    selector: Option<Matcher>,
    except: Vec<Matcher>,
    #[serde(rename = "self")]
    is_self: bool,
}

impl TryFrom<RawPeer> for Peer {
    type Error = &'static str;

    fn try_from(raw: RawPeer) -> Result<Self, Self::Error> {
        match raw {
            RawPeer {
                ip_block: Some(block),
                namespaces: None,
                namespace_selector: None,
                pod_selector: None,
            } => Ok(Self::Block(block)),
            raw => raw.try_into().map(Self::Pods),
        }
    }
}

impl TryFrom<RawPeer> for Pods {
    type Error = &'static str;

    fn try_from(raw: RawPeer) -> Result<Self, Self::Error> {
        let namespaces = match (raw.ip_block, raw.namespaces, raw.namespace_selector) {
            (Some(_), ..) => return Err("`ipBlock` must be a peer of its own"),
            (_, None, None) => return Err("set `namespaces` or `namespaceSelector`"),
            (_, Some(_), Some(_)) => return Err("set only one of namespaces, namespaceSelector"),
            (_, Some(namespaces), None) => namespaces,
            (_, None, selector) => Namespaces {
                selector,
                ..Namespaces::default()
            },
        };
        let Namespaces {
            selector,
            except,
            is_self,
        } = namespaces;
        if is_self == selector.is_some() || (is_self && !except.is_empty()) {
            return Err("`namespaces` is either {selector, except} or {self: true}");
        }
        let query = PodQuery {
            except_namespaces: except.into_iter().map(|matcher| matcher.0).collect(),
            ..PodQuery::matching(selector.as_ref(), raw.pod_selector.as_ref())
        };
        Ok(Self { query, is_self })
    }
}

impl Policy {
    /// Denies everything to an invalid policy's subjects, or to all pods if they cannot be read.
    pub fn closed(object: &Value) -> Self {
        let applied_to = field::required::<AppliedTo>(&object["spec"], "appliedTo");
        Self {
            applied_to: applied_to.map(PodQuery::from).unwrap_or_default(),
            ingress: vec![Rule::default()],
            egress: vec![Rule::default()],
        }
    }
}

impl Rule {
    fn peers(&self) -> &[Peer] {
        self.from
            .as_deref()
            .or(self.to.as_deref())
            .unwrap_or_default()
    }

    fn mentions_self(&self) -> bool {
        let is_self = |peer: &Peer| matches!(peer, Peer::Pods(pods) if pods.is_self);
        self.peers().iter().any(is_self) || self.except.iter().any(|pods| pods.is_self)
    }

    /// Its peers, for subjects in the namespace `own`.
    fn selectors(&self, site: &Site<'_>, own: Option<&str>) -> Vec<Selector> {
        let select = |pods: &Pods| match own {
            Some(own) if pods.is_self => site.peers(&pods.query.clone().within(own)),
            _ => site.peers(&pods.query),
        };
        let listed = self.peers().iter().flat_map(|peer| match peer {
            Peer::Block(block) => vec![block.selector()],
            Peer::Pods(pods) => select(pods),
        });
        let mut peers = if self.peers().is_empty() {
            anyone()
        } else {
            listed.collect()
        };
        for peer in &mut peers {
            peer.except.extend(self.except.iter().flat_map(select));
        }
        peers
    }
}

pub fn lower(site: &Site<'_>, out: &mut Document) {
    for policy in site.inventory.draft_policies.iter() {
        let (origin, spec) = (&site.origin(&policy.key), &policy.spec);
        for (direction, rules) in Direction::BOTH
            .into_iter()
            .zip([&spec.egress, &spec.ingress])
        {
            let stage = &direction.stage(site);
            if rules
                .iter()
                .any(|rule| rule.action == DraftAction::BaselineAllow)
            {
                let tier = direction::DRAFT_BASELINE;
                Slot {
                    stage,
                    tier,
                    origin,
                }
                .isolate(out, site.subject(&spec.applied_to));
            }
            for (at, rule) in rules.iter().enumerate() {
                let (tier, action) = match rule.action {
                    DraftAction::Deny => (direction::DRAFT_DENY, Action::Deny),
                    DraftAction::Allow => (direction::DRAFT_ALLOW, Action::Allow),
                    DraftAction::BaselineAllow => (direction::DRAFT_BASELINE, Action::Allow),
                };
                let name = match &rule.name {
                    Some(name) => format_compact!("{direction}[{at}] {name}"),
                    None => format_compact!("{direction}[{at}]"),
                };
                for subjects in subjects(site, &spec.applied_to, rule) {
                    let peers = rule.selectors(site, subjects.namespace.as_deref());
                    let traffic =
                        direction.traffic(&site.subject(&subjects), peers, ports(&rule.ports));
                    Slot {
                        stage,
                        tier,
                        origin,
                    }
                    .rule(out, name.clone(), action, traffic);
                }
            }
        }
    }
}

/// The subjects of `rule`: all at once, or a namespace at a time if its peers depend on that.
fn subjects(site: &Site<'_>, applied_to: &PodQuery, rule: &Rule) -> Vec<PodQuery> {
    if !rule.mentions_self() {
        return vec![applied_to.clone()];
    }
    let namespaces = site.namespaces.iter();
    let selected = namespaces.filter(|(_, labels)| applied_to.namespace_labels.matches(labels));
    let pods = PodQuery {
        labels: applied_to.labels.clone(),
        ..PodQuery::default()
    };
    selected
        .map(|(name, _)| pods.clone().within(name))
        .collect()
}
