//! What an entry of `appliedTo`, `from` or `to`, or a group, selects.

use picket_model::{LabelSelector, Name};
use serde::Deserialize;
use serde_json::Value;

use crate::objects::field::{self, Checked, FieldError, ensure};
use crate::objects::key::Key;
use crate::objects::network_policy::IpBlock;
use crate::objects::pod_query::PodQuery;
use crate::objects::schema::{KubeSelector, clip};

#[derive(Clone, Debug, PartialEq)]
pub enum Peer {
    Pods {
        query: PodQuery,
        in_all_clusters: bool,
    },
    /// The pods in namespaces that have the same values for `keys` as the subject's namespace.
    /// Without keys, those in that very namespace.
    Neighbours {
        keys: Vec<Name>,
        labels: LabelSelector,
        in_all_clusters: bool,
    },
    Account(Reference),
    /// The pods that a Service selects.
    Service(Reference),
    Block(IpBlock),
    Nodes(LabelSelector),
    Group(Name),
    /// Only as a subject.
    NodePorts,
    /// The field that selects it, which a border cannot check.
    Unchecked(&'static str),
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reference {
    pub name: Name,
    #[serde(default)]
    pub namespace: Name,
    #[serde(default)]
    scope: Scope,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
enum Scope {
    #[default]
    Cluster,
    ClusterSet,
}

impl Reference {
    /// `home` is the namespace of the object that refers, and empty for a cluster-scoped one.
    pub(super) fn read(value: &Value, home: &Name) -> Checked<Self> {
        let mut reference: Self = field::read(value)?;
        if reference.namespace.is_empty() {
            ensure(!home.is_empty(), "", "missing field `namespace`")?;
            reference.namespace = home.clone();
        }
        if reference.scope == Scope::ClusterSet {
            // The name under which Antrea imports a multi-cluster Service.
            reference.name.insert_str(0, "antrea-mc-");
        }
        Ok(reference)
    }
}

/// The fields that may share an entry. Each of the others stands alone.
const SELECTORS: [&str; 5] = [
    "podSelector",
    "namespaceSelector",
    "namespaces",
    "externalEntitySelector",
    "scope",
];

/// The fields that an entry may have, beside `podSelector`, `externalEntitySelector` and
/// `nodeSelector`.
pub(super) fn subject_fields(home: &Name) -> &'static [&'static str] {
    match home.is_empty() {
        true => &["namespaceSelector", "group", "serviceAccount", "service"],
        false => &["group", "serviceAccount"],
    }
}

pub(super) const PEER_FIELDS: &[&str] = &[
    "namespaceSelector",
    "namespaces",
    "scope",
    "group",
    "serviceAccount",
    "ipBlock",
    "fqdn",
];

const GROUP_FIELDS: &[&str] = &[
    "namespaceSelector",
    "ipBlock",
    "ipBlocks",
    "serviceReference",
    "childGroups",
];

/// Reads one entry of an object in the namespace `home`.
pub(super) fn read(entry: &Value, home: &Name, fields: &[&str]) -> Checked<Vec<Peer>> {
    ensure(entry.is_object(), "", "expected a mapping")?;
    let common = ["podSelector", "externalEntitySelector", "nodeSelector"];
    field::only(entry, &[&common, fields].concat())?;
    let is_empty = |value: &Value| value == "" || value.as_array().is_some_and(Vec::is_empty);
    let alone = field::keys(entry).find(|it| !SELECTORS.contains(it) && !is_empty(&entry[it]));
    let Some(key) = alone else {
        return selected(entry, home).map(Vec::from_iter);
    };
    let is_other = |it: &&str| *it != key && *it != "scope" && !is_empty(&entry[it]);
    if let Some(other) = field::keys(entry).find(is_other) {
        let message = format!("it cannot share an entry with `{other}`");
        return Err(FieldError::at(key, message));
    }
    let reference = || Reference::read(&entry[key], home).map_err(|error| error.within(key));
    Ok(match key {
        "ipBlock" => vec![Peer::Block(field::required(entry, key)?)],
        "ipBlocks" => {
            let blocks: Vec<IpBlock> = field::required(entry, key)?;
            blocks.into_iter().map(Peer::Block).collect()
        }
        "group" => vec![Peer::Group(clip(field::required(entry, key)?))],
        "childGroups" => {
            let names: Vec<Name> = field::required(entry, key)?;
            names.into_iter().map(clip).map(Peer::Group).collect()
        }
        "nodeSelector" => vec![Peer::Nodes(field::required::<KubeSelector>(entry, key)?.0)],
        "serviceAccount" => vec![Peer::Account(reference()?)],
        "serviceReference" => vec![Peer::Service(reference()?)],
        "service" => vec![Peer::NodePorts],
        _ => vec![Peer::Unchecked("fqdn")],
    })
}

fn selected(entry: &Value, home: &Name) -> Checked<Option<Peer>> {
    #[derive(Default, Deserialize)]
    #[serde(default, deny_unknown_fields, rename_all = "camelCase")]
    struct Namespaces {
        r#match: Name,
        same_labels: Vec<Name>,
    }
    let selector = |key| field::optional::<KubeSelector>(entry, key);
    let (namespaces, pods) = (selector("namespaceSelector")?, selector("podSelector")?);
    let in_all_clusters = field::or_default::<Scope>(entry, "scope")? == Scope::ClusterSet;
    if selector("externalEntitySelector")?.is_some() {
        let message = "it cannot share an entry with `podSelector`";
        ensure(pods.is_none(), "externalEntitySelector", message)?;
        return Ok(Some(Peer::Unchecked("externalEntitySelector")));
    }
    let mut query = PodQuery::matching(namespaces.as_ref(), pods.as_ref());
    if let Some(like) = field::optional::<Namespaces>(entry, "namespaces")? {
        let message = "it cannot share an entry with `namespaceSelector`";
        ensure(namespaces.is_none(), "namespaces", message)?;
        let is_valid = like.r#match
            == if like.same_labels.is_empty() {
                "Self"
            } else {
                ""
            };
        ensure(is_valid, "namespaces", "set `match: Self` or `sameLabels`")?;
        return Ok(Some(Peer::Neighbours {
            keys: like.same_labels,
            labels: query.labels,
            in_all_clusters,
        }));
    }
    if namespaces.is_none() && !home.is_empty() {
        query = query.within(home);
    }
    let selects = namespaces.is_some() || pods.is_some() || !home.is_empty();
    Ok(selects.then_some(Peer::Pods {
        query,
        in_all_clusters,
    }))
}

/// A Group or a ClusterGroup.
#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    /// `None` if the group is invalid, so that it may hold anything.
    pub members: Option<Vec<Peer>>,
}

impl Group {
    pub fn read(key: &Key, object: &Value) -> Checked<Self> {
        field::top_level(object, &["spec"])?;
        let spec = &object["spec"];
        let has_members = |key: &str| spec[key].as_array().is_none_or(|it| !it.is_empty());
        // Unlike an empty entry of a namespaced policy, an empty group selects nothing.
        let members = match spec.is_null()
            || spec.is_object() && !field::keys(spec).any(has_members)
        {
            true => Vec::new(),
            false => read(spec, &key.namespace, GROUP_FIELDS).map_err(|it| it.within("spec"))?,
        };
        let members = Some(members);
        Ok(Self { members })
    }

    pub fn closed() -> Self {
        Self { members: None }
    }
}
