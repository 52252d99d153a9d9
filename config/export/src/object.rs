//! One Kubernetes object, reduced to the fields that bear on a verdict.

use std::collections::BTreeMap;
use std::fmt;

use compact_str::format_compact;
use jiff::Timestamp;
use picket_model::{Labels, Name};
use serde::Deserialize;
use serde_json::Value;

use crate::dialects::{admin, draft, kuma, liqo, network_policy, smi};
use crate::field::{self, Checked, Fault};
use crate::inventory::{Body, Ignored};
use crate::resources::{Namespace, Node, Pod, Service, Slice, Workload};
use crate::{ClusterConfig, Kind, Scope, schema};

/// A policy with this annotation set to `true` is left out.
pub(crate) const IGNORE: &str = "picket.internal/ignore";

/// Names an object within its cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// Empty for a cluster-scoped object.
    pub namespace: Name,
    pub name: Name,
    pub kind: Kind,
}

impl Key {
    /// The key of `object`, whether it is valid or not.
    pub fn of(kind: Kind, object: &Value) -> Self {
        let text = |key| {
            let found = field::optional::<Name>(&object["metadata"], key);
            found.ok().flatten().filter(|text| !text.is_empty())
        };
        let namespace = match kind.scope() {
            Scope::Namespaced => text("namespace").or(Some("default".into())),
            Scope::Cluster => text("namespace").filter(|_| kind == Kind::TrafficPermission),
        };
        let name = text("name").or_else(|| text("generateName"));
        Self {
            namespace: namespace.unwrap_or_default(),
            name: name.unwrap_or_default(),
            kind,
        }
    }

    pub(crate) fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
            kind,
        }
    }

    /// How rules and notices name the object: `NetworkPolicy east/shop/web`.
    pub fn origin(&self, cluster: &str) -> Name {
        let kind = match self.kind {
            Kind::DraftPolicy => "ClusterNetworkPolicy.picket.internal",
            kind => kind.name(),
        };
        match self.namespace.as_str() {
            "" => format_compact!("{kind} {cluster}/{}", self.name),
            namespace => format_compact!("{kind} {cluster}/{namespace}/{}", self.name),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind.name(), self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind.name(), self.name),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Meta {
    pub labels: Labels,
    /// Only those that some dialect reads.
    pub annotations: Labels,
    pub uid: Option<Name>,
    pub created: Option<Timestamp>,
    pub terminating: bool,
    pub controller: Option<Box<Owner>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Owner {
    pub kind: Name,
    pub name: Name,
    pub uid: Option<Name>,
    pub controller: bool,
}

const METADATA_FIELDS: &[&str] = &[
    "name",
    "namespace",
    "labels",
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "managedFields",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

impl Meta {
    pub fn read(metadata: &Value) -> Checked<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Raw {
            #[serde(deserialize_with = "schema::labels")]
            labels: Labels,
            uid: Option<Name>,
            creation_timestamp: Option<Name>,
            deletion_timestamp: Option<Name>,
            owner_references: Vec<Owner>,
        }
        let raw = field::read::<Option<Raw>>(metadata)?.unwrap_or_default();
        let created = raw.creation_timestamp.map(|text| text.parse()).transpose();
        let created = created.map_err(|_| {
            Fault::at(
                "creationTimestamp",
                "expected a time such as 2026-01-31T12:00:00Z",
            )
        })?;
        let mut annotations = BTreeMap::new();
        let written = &metadata["annotations"];
        for key in field::keys(written).filter(|key| Self::is_read(key)) {
            let value = field::required::<Name>(written, key);
            annotations.insert(key, value.map_err(|fault| fault.within("annotations"))?);
        }
        let mut owners = raw.owner_references.into_iter();
        Ok(Self {
            labels: raw.labels,
            annotations: annotations.into_iter().collect(),
            uid: raw.uid,
            created,
            terminating: raw.deletion_timestamp.is_some(),
            controller: owners.find(|owner| owner.controller).map(Box::new),
        })
    }

    fn is_read(annotation: &str) -> bool {
        matches!(annotation, IGNORE | liqo::SKIP_REFLECTION)
            || annotation.ends_with(kuma::PROTOCOL_ANNOTATION)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(Name::as_str)
    }

    fn is_ignored(&self) -> bool {
        self.annotations.get(IGNORE).is_some_and(|v| v == "true")
    }
}

/// A valid object. Two are equal if they agree in everything that the export reads.
#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    pub key: Key,
    pub(crate) meta: Meta,
    pub(crate) body: Body,
}

/// An object that cannot be used, and why.
#[derive(Clone, Debug, PartialEq)]
pub struct Invalid {
    pub key: Key,
    fault: Fault,
    /// Denies all that the object could have denied. A kind that only grants needs none.
    pub(crate) closed: Option<(Meta, Body)>,
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.key, self.fault)
    }
}

impl std::error::Error for Invalid {}

impl Invalid {
    pub(crate) fn reason(&self) -> String {
        self.fault.to_string()
    }

    /// Whether the fault may be in its name, so that `key` is not the one that was meant.
    pub(crate) fn may_be_misnamed(&self) -> bool {
        self.fault.is_within("metadata")
    }
}

impl Object {
    /// Parses an object that `cluster` served as `version` of `kind`.
    pub fn parse(
        kind: Kind,
        version: &str,
        object: &Value,
        cluster: &ClusterConfig,
    ) -> Result<Self, Box<Invalid>> {
        Self::read(kind, version, object)?.admit(cluster)
    }

    /// The part of parsing that no setting affects.
    pub(crate) fn read(kind: Kind, version: &str, object: &Value) -> Result<Self, Box<Invalid>> {
        let key = Key::of(kind, object);
        let parts = read_meta(&key, object).and_then(|meta| {
            let body = match kind.is_policy() && meta.is_ignored() {
                true => Ignored.into(),
                false => read_body(&key, version, object)?,
            };
            Ok((meta, body))
        });
        match parts {
            Ok((meta, body)) => Ok(Self { key, meta, body }),
            Err(fault) => {
                let meta = Meta::read(&object["metadata"]).unwrap_or_default();
                let closed = closed_body(kind, object).filter(|_| !meta.is_ignored());
                let closed = closed.map(|body| (meta, body));
                Err(Box::new(Invalid { key, fault, closed }))
            }
        }
    }

    /// The checks that depend on the cluster's settings.
    pub(crate) fn admit(self, cluster: &ClusterConfig) -> Result<Self, Box<Invalid>> {
        let Body::Permission(permission) = &self.body else {
            return Ok(self);
        };
        match permission.check_reach(&self.key, cluster) {
            Ok(()) => Ok(self),
            Err(fault) => Err(Box::new(Invalid {
                closed: Some((self.meta, permission.closed().into())),
                key: self.key,
                fault,
            })),
        }
    }
}

fn read_meta(key: &Key, object: &Value) -> Checked<Meta> {
    let metadata = &object["metadata"];
    let read = || {
        if key.kind.is_policy() {
            field::only(metadata, METADATA_FIELDS)?;
        }
        field::optional::<Name>(metadata, "namespace")?;
        field::optional::<Name>(metadata, "name")?;
        field::ensure(!key.name.is_empty(), "", "missing field `name`")?;
        Meta::read(metadata)
    };
    read().map_err(|fault| fault.within("metadata"))
}

fn read_body(key: &Key, version: &str, object: &Value) -> Checked<Body> {
    use Kind as K;
    Ok(match key.kind {
        K::Namespace => Namespace.into(),
        K::Node => Node::read(object)?.into(),
        K::Pod => Pod::read(object)?.into(),
        K::Service => Service::read(object)?.into(),
        K::EndpointSlice => Slice::read(object)?.into(),
        K::Endpoints => Slice::read_endpoints(object)?.into(),
        K::Deployment
        | K::ReplicaSet
        | K::StatefulSet
        | K::DaemonSet
        | K::ReplicationController
        | K::Job
        | K::CronJob => Workload::read(key.kind, object)?.into(),
        K::NetworkPolicy => network_policy::Policy::read(object)?.into(),
        K::ClusterNetworkPolicy | K::AdminNetworkPolicy | K::BaselineAdminNetworkPolicy => {
            admin::Policy::read(key, object)?.into()
        }
        K::DraftPolicy => field::spec::<draft::Policy>(object)?.into(),
        K::NamespaceOffloading => liqo::Offloading::read(object)?.into(),
        K::Configuration => liqo::Link::read_configuration(object)?.into(),
        K::TunnelEndpoint => liqo::Link::read_tunnel_endpoint(object)?.into(),
        K::Ip => liqo::ExternalIp::read(object)?.into(),
        K::TrafficTarget => smi::Target::read(version, object)?.into(),
        K::IdentityBinding => smi::Identities::read(object)?.into(),
        K::HttpRouteGroup => smi::Route::read_http(version, object)?.into(),
        K::TcpRoute | K::UdpRoute => smi::Route::read_ports(version, object)?.into(),
        K::SmiPolicy => field::spec::<smi::Pairs>(object)?.into(),
        K::TrafficRole | K::ClusterTrafficRole => smi::Role::read(key, object)?.into(),
        K::TrafficRoleBinding | K::ClusterTrafficRoleBinding => {
            smi::Binding::read(key, object)?.into()
        }
        K::Dataplane => kuma::Dataplane::read(object)?.into(),
        K::MeshTrafficPermission => kuma::Permission::read_targeted(object)?.into(),
        K::TrafficPermission | K::NamespacedTrafficPermission => {
            kuma::Permission::read_legacy(object)?.into()
        }
    })
}

fn closed_body(kind: Kind, object: &Value) -> Option<Body> {
    use Kind as K;
    Some(match kind {
        K::NetworkPolicy => network_policy::Policy::closed(object).into(),
        K::ClusterNetworkPolicy | K::AdminNetworkPolicy | K::BaselineAdminNetworkPolicy => {
            admin::Policy::closed(kind, object).into()
        }
        K::DraftPolicy => draft::Policy::closed(object).into(),
        K::SmiPolicy => smi::Pairs::closed().into(),
        K::MeshTrafficPermission | K::TrafficPermission | K::NamespacedTrafficPermission => {
            kuma::Permission::closed_for(object).into()
        }
        _ => return None,
    })
}
