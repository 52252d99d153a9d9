//! The peers of a rule, and the CIDR groups that they can refer to.

use picket_model::{Cidr, LabelSelector, Name};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::selector;
use crate::objects::direction::Direction;
use crate::objects::field::{self, Checked, FieldError};
use crate::objects::pod_query::PodQuery;
use crate::objects::schema::{KubeSelector, Net};

/// The fields that list peers, without `from` or `to`. A rule may fill only one.
pub const PEER_FIELDS: [&str; 8] = [
    "Endpoints",
    "Entities",
    "CIDR",
    "CIDRSet",
    "Nodes",
    "Groups",
    "Services",
    "FQDNs",
];

#[derive(Clone, Debug, PartialEq)]
pub enum Peer {
    Pods(PodQuery),
    Entity(Entity),
    /// Ranges, and the exceptions to them.
    Ranges(Ranges, Vec<Cidr>),
    Nodes(LabelSelector),
    /// In the namespace, or in all if it is empty.
    Services(Name, Services),
    /// Peers that picket cannot recognise, and the field that names them.
    Unchecked(Name),
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Entity {
    All,
    World,
    WorldIpv4,
    WorldIpv6,
    Cluster,
    ClusterMesh,
    RemoteNode,
    KubeApiserver,
    Host,
    Init,
    Health,
    None,
    Ingress,
    Unmanaged,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ranges {
    One(Cidr),
    Group(Name),
    Groups(LabelSelector),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Services {
    Named(Name),
    Labelled(LabelSelector),
}

/// The peers of `rule`, for a policy in `namespace`. `None` if it has no field for them.
pub fn read(rule: &Value, direction: Direction, namespace: &str) -> Checked<Option<Vec<Peer>>> {
    let key = |field: &str| format!("{}{field}", direction.peers_field());
    let is_empty = |field: &str| rule[key(field)].as_array().is_some_and(Vec::is_empty);
    let mut filled =
        (PEER_FIELDS.into_iter()).filter(|it| !rule[key(it)].is_null() && !is_empty(it));
    let (field, other) = (filled.next(), filled.next());
    if let (Some(field), Some(other)) = (field, other) {
        let message = format!(
            "it cannot share a rule with `{}`: split the rule",
            key(field)
        );
        return Err(FieldError::at(key(other), message));
    }
    let peers = field.map(|field| read_list(rule, field, &key(field), namespace));
    let peers = peers.transpose()?;
    // An empty list of cloud groups, Services or DNS names counts as missing.
    let matches_nothing = PEER_FIELDS[..5].iter().any(|field| is_empty(field));
    Ok(if matches_nothing {
        Some(Vec::new())
    } else {
        peers
    })
}

fn read_list(rule: &Value, field: &str, key: &str, namespace: &str) -> Checked<Vec<Peer>> {
    fn each<T: DeserializeOwned>(
        (rule, key): (&Value, &str),
        peer: impl Fn(T) -> Option<Peer>,
    ) -> Checked<Vec<Peer>> {
        let entries: Vec<T> = field::required(rule, key)?;
        Ok(entries.into_iter().filter_map(peer).collect())
    }
    let entity = |entity| match entity {
        Entity::Ingress => Peer::Unchecked(format!("{key}: ingress").into()),
        Entity::Unmanaged => Peer::Unchecked(format!("{key}: unmanaged").into()),
        entity => Peer::Entity(entity),
    };
    let list = (rule, key);
    match field {
        "Endpoints" => each(list, |it| match selector::reserved_name(&it) {
            Some(name) => Some(match field::read(&name.into()) {
                Ok(known) => entity(known),
                Err(_) => Peer::Unchecked(format!("{key}: reserved:{name}").into()),
            }),
            None => selector::peers(&it, namespace).map(Peer::Pods),
        }),
        "Entities" => each(list, |it| Some(entity(it))),
        "CIDR" => each(list, |Net(cidr)| {
            Some(Peer::Ranges(Ranges::One(cidr), Vec::new()))
        }),
        "CIDRSet" => each(list, |CidrSet(peer)| peer),
        "Nodes" => each(list, |it| selector::of_source(&it, "node").map(Peer::Nodes)),
        "Services" => each(list, ServiceEntry::peer),
        _ => each(list, |IgnoredAny| None).map(|_| vec![Peer::Unchecked(key.into())]),
    }
}

/// An entry of a `CIDRSet`. It has no value if its selector can match no group.
#[derive(Deserialize)]
#[serde(try_from = "RawSet")]
struct CidrSet(Option<Peer>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct RawSet {
    cidr: Option<Net>,
    cidr_group_ref: Option<Name>,
    cidr_group_selector: Option<KubeSelector>,
    #[serde(default)]
    except: Vec<Net>,
}

impl TryFrom<RawSet> for CidrSet {
    type Error = String;

    fn try_from(raw: RawSet) -> Result<Self, String> {
        let except = Vec::from_iter(raw.except.iter().map(|hole| hole.0));
        let of = match (raw.cidr, raw.cidr_group_ref, raw.cidr_group_selector) {
            (Some(Net(cidr)), None, None) => match except.iter().find(|&&it| !cidr.covers(it)) {
                Some(hole) => return Err(format!("`except` {hole} is not inside {cidr}")),
                None => Some(Ranges::One(cidr)),
            },
            (None, Some(name), None) => Some(Ranges::Group(name)),
            (None, None, Some(labels)) => {
                selector::of_source(&labels, "cidrgroup").map(Ranges::Groups)
            }
            _ => return Err("set one of `cidr`, `cidrGroupRef` and `cidrGroupSelector`".into()),
        };
        Ok(Self(of.map(|of| Peer::Ranges(of, except))))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct ServiceEntry {
    k8s_service: Option<ServiceByName>,
    k8s_service_selector: Option<ServicesByLabel>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct ServiceByName {
    namespace: Name,
    service_name: Name,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ServicesByLabel {
    #[serde(default)]
    namespace: Name,
    selector: KubeSelector,
}

impl ServiceEntry {
    /// With both fields set, Cilium reads only the selector.
    fn peer(self) -> Option<Peer> {
        Some(match (self.k8s_service_selector, self.k8s_service) {
            (Some(it), _) => {
                let labels = selector::of_source(&it.selector, "k8s")?;
                Peer::Services(it.namespace, Services::Labelled(labels))
            }
            (None, it) => {
                it.map(|it| Peer::Services(it.namespace, Services::Named(it.service_name)))?
            }
        })
    }
}

/// A CiliumCIDRGroup.
#[derive(Clone, Debug, PartialEq)]
pub struct CidrGroup {
    /// `None` if the object is invalid, and could have listed any range.
    pub ranges: Option<Vec<Cidr>>,
}

impl CidrGroup {
    pub const CLOSED: Self = Self { ranges: None };

    pub fn read(object: &Value) -> Checked<Self> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Spec {
            #[serde(default, rename = "externalCIDRs")]
            external: Vec<Net>,
        }
        let blocks = field::spec::<Spec>(object)?.external;
        let ranges = Some(blocks.iter().map(|block| block.0).collect());
        Ok(Self { ranges })
    }
}
