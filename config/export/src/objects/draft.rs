//! Parses the December 2020 ClusterNetworkPolicy draft.

use serde::Deserialize;
use serde_json::Value;

use super::field;
use super::network_policy::{IpBlock, PortEntry};
use super::pod_query::PodQuery;
use super::schema::KubeSelector;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "RawPolicy")]
pub struct Policy {
    pub applied_to: PodQuery,
    pub ingress: Vec<Rule>,
    pub egress: Vec<Rule>,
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
    namespace_selector: KubeSelector,
    pod_selector: Option<KubeSelector>,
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
pub struct Rule {
    pub name: Option<picket_model::Name>,
    pub action: DraftAction,
    pub from: Option<Vec<Peer>>,
    pub to: Option<Vec<Peer>>,
    #[serde(default)]
    pub except: Vec<Pods>,
    #[serde(default)]
    pub ports: Vec<PortEntry>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum DraftAction {
    #[default]
    Deny,
    Allow,
    BaselineAllow,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "RawPeer")]
pub enum Peer {
    Block(IpBlock),
    Pods(Pods),
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "RawPeer")]
pub struct Pods {
    pub query: PodQuery,
    /// Whether the pods must be in the same namespace as the subject (`self: true`).
    pub is_self: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct RawPeer {
    ip_block: Option<IpBlock>,
    namespaces: Option<Namespaces>,
    namespace_selector: Option<KubeSelector>,
    pod_selector: Option<KubeSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Namespaces {
    selector: Option<KubeSelector>,
    except: Vec<KubeSelector>,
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
    /// The replacement for an invalid policy: it denies all traffic of the policy's subjects, or of
    /// all pods if `appliedTo` is invalid too.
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
    pub fn peers(&self) -> &[Peer] {
        self.from
            .as_deref()
            .or(self.to.as_deref())
            .unwrap_or_default()
    }

    pub fn mentions_self(&self) -> bool {
        let is_self = |peer: &Peer| matches!(peer, Peer::Pods(pods) if pods.is_self);
        self.peers().iter().any(is_self) || self.except.iter().any(|pods| pods.is_self)
    }
}
