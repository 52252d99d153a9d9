//! For each kind, its parser and the table that stores it. Tables are ordered by key, which makes
//! the export deterministic.

use std::collections::BTreeMap;

use serde_json::Value;

use super::field::{self, Checked};
use super::key::Key;
use super::kinds::Kind;
use super::meta::{Entry, Meta};
use super::node::{CiliumNode, Node};
use super::pod::{Pod, Workload};
use super::service::{Service, ServiceCidr};
use super::slice::Slice;
use super::{admin, antrea, calico, cilium, draft, istio, kuma, liqo, network_policy, smi};

#[derive(Clone, Debug)]
pub(crate) struct Table<T>(BTreeMap<Key, Box<Entry<T>>>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: PartialEq> Table<T> {
    pub fn iter(&self) -> impl Iterator<Item = &Entry<T>> {
        self.0.values().map(|entry| &**entry)
    }

    pub fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<&Entry<T>> {
        let entry = self.0.get(&Key::new(kind, namespace, name));
        entry.map(|entry| &**entry)
    }

    pub fn contains(&self, key: &Key) -> bool {
        self.0.contains_key(key)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn insert(&mut self, entry: Entry<T>) -> bool {
        let changed = self.0.get(&entry.key).is_none_or(|known| **known != entry);
        if changed {
            self.0.insert(entry.key.clone(), Box::new(entry));
        }
        changed
    }
}

macro_rules! tables {
    ($($table:ident: $variant:ident($type:ty),)+) => {
        #[derive(Clone, Debug, PartialEq)]
        pub(crate) enum Body {
            $($variant(Box<$type>),)+
        }

        $(impl From<$type> for Body {
            fn from(spec: $type) -> Self {
                Self::$variant(Box::new(spec))
            }
        })+

        #[derive(Clone, Debug, Default)]
        pub struct Tables {
            $(pub(crate) $table: Table<$type>,)+
        }

        impl Tables {
            pub(crate) fn store(&mut self, key: Key, meta: Meta, body: Body) -> bool {
                if matches!(body, Body::Ignored(_)) != self.ignored.0.contains_key(&key) {
                    self.discard(&key);
                }
                match body {
                    $(Body::$variant(spec) => self.$table.insert(Entry { key, meta, spec: *spec }),)+
                }
            }

            pub(crate) fn discard(&mut self, key: &Key) -> bool {
                $(self.$table.0.remove(key).is_some())||+
            }

            pub(crate) fn holds(&self, key: &Key) -> bool {
                $(self.$table.0.contains_key(key))||+
            }

            pub(crate) fn stored_keys(&self) -> impl Iterator<Item = &Key> {
                std::iter::empty()$(.chain(self.$table.0.keys()))+
            }
        }
    };
}

tables! {
    pods: Pod(Pod),
    namespaces: Namespace(Namespace),
    nodes: Node(Node),
    cilium_nodes: CiliumNode(CiliumNode),
    services: Service(Service),
    service_cidrs: ServiceCidr(ServiceCidr),
    service_accounts: ServiceAccount(ServiceAccount),
    slices: Slice(Slice),
    workloads: Workload(Workload),
    network_policies: NetworkPolicy(network_policy::Policy),
    admin_policies: Admin(admin::Policy),
    draft_policies: Draft(draft::Policy),
    cilium_policies: CiliumPolicy(cilium::Policy),
    cidr_groups: CidrGroup(cilium::CidrGroup),
    calico_policies: CalicoPolicy(calico::Policy),
    calico_sets: CalicoSet(calico::NetworkSet),
    calico_tiers: CalicoTier(calico::Tier),
    antrea_policies: AntreaPolicy(antrea::Policy),
    antrea_groups: AntreaGroup(antrea::Group),
    antrea_tiers: AntreaTier(antrea::Tier),
    offloadings: Offloading(liqo::Offloading),
    links: Link(liqo::Link),
    external_ips: ExternalIp(liqo::ExternalIp),
    targets: Target(smi::Target),
    identities: Identities(smi::Identities),
    routes: Route(smi::Route),
    pairs: Pairs(smi::Pairs),
    roles: Role(smi::Role),
    bindings: Binding(smi::Binding),
    authorization_policies: Authorization(istio::Policy),
    dataplanes: Dataplane(kuma::Dataplane),
    meshes: Mesh(kuma::Mesh),
    mesh_identities: MeshIdentity(kuma::MeshIdentity),
    permissions: Permission(kuma::Permission),
    ignored: Ignored(Ignored),
}

/// A policy annotated to be ignored. Its rules are not parsed, so they may use any schema.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ignored;

/// The export reads only the metadata of a namespace.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Namespace;

/// The same holds of a ServiceAccount.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ServiceAccount;

pub fn read_body(key: &Key, version: &str, object: &Value) -> Checked<Body> {
    use Kind as K;
    Ok(match key.kind {
        K::Namespace => Namespace.into(),
        K::Node => Node::read(object)?.into(),
        K::CiliumNode => CiliumNode::read(object)?.into(),
        K::Pod => Pod::read(object)?.into(),
        K::Service => Service::read(object)?.into(),
        K::ServiceAccount => ServiceAccount.into(),
        K::ServiceCidr => ServiceCidr::read(object)?.into(),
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
        K::CiliumPolicy | K::CiliumClusterwidePolicy => {
            cilium::Policy::read(&key.namespace, object)?.into()
        }
        K::CiliumCidrGroup => cilium::CidrGroup::read(object)?.into(),
        K::CalicoPolicy
        | K::CalicoGlobalPolicy
        | K::CalicoStoredPolicy
        | K::CalicoStoredGlobalPolicy => calico::Policy::read(key, object)?.into(),
        K::CalicoSet | K::CalicoGlobalSet | K::CalicoStoredSet | K::CalicoStoredGlobalSet => {
            calico::NetworkSet::read(object)?.into()
        }
        K::CalicoTier | K::CalicoStoredTier => calico::Tier::read(key, object)?.into(),
        K::AntreaPolicy | K::AntreaClusterPolicy => antrea::Policy::read(key, object)?.into(),
        K::AntreaGroup | K::AntreaClusterGroup => antrea::Group::read(key, object)?.into(),
        K::AntreaTier => antrea::Tier::read(key, object)?.into(),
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
        K::AuthorizationPolicy => istio::Policy::read(object)?.into(),
        K::Dataplane => kuma::Dataplane::read(object)?.into(),
        K::Mesh => kuma::Mesh::read(object).into(),
        K::MeshIdentity => kuma::MeshIdentity::read(object)?.into(),
        K::MeshTrafficPermission => kuma::Permission::read_targeted(object)?.into(),
        K::TrafficPermission | K::NamespacedTrafficPermission => {
            kuma::Permission::read_legacy(object)?.into()
        }
    })
}

/// What replaces an invalid object: a body that denies all that the object could have denied.
/// A kind that only grants needs none.
pub fn closed_body(kind: Kind, object: &Value) -> Option<Body> {
    use Kind as K;
    Some(match kind {
        K::NetworkPolicy => network_policy::Policy::closed(object).into(),
        K::ClusterNetworkPolicy | K::AdminNetworkPolicy | K::BaselineAdminNetworkPolicy => {
            admin::Policy::closed(kind, object).into()
        }
        K::DraftPolicy => draft::Policy::closed(object).into(),
        K::CiliumPolicy | K::CiliumClusterwidePolicy => {
            cilium::Policy::closed(&Key::of(kind, object).namespace, object).into()
        }
        K::CiliumCidrGroup => cilium::CidrGroup::CLOSED.into(),
        K::CalicoPolicy
        | K::CalicoGlobalPolicy
        | K::CalicoStoredPolicy
        | K::CalicoStoredGlobalPolicy => {
            calico::Policy::closed(&Key::of(kind, object), object).into()
        }
        K::CalicoSet | K::CalicoGlobalSet | K::CalicoStoredSet | K::CalicoStoredGlobalSet => {
            calico::NetworkSet::closed().into()
        }
        K::AntreaPolicy | K::AntreaClusterPolicy => {
            antrea::Policy::closed(&Key::of(kind, object), object).into()
        }
        K::AntreaGroup | K::AntreaClusterGroup => antrea::Group::closed().into(),
        K::AuthorizationPolicy => istio::Policy::closed(object).into(),
        K::SmiPolicy => smi::Pairs::closed().into(),
        K::MeshTrafficPermission | K::TrafficPermission | K::NamespacedTrafficPermission => {
            kuma::Permission::closed_for(object).into()
        }
        _ => return None,
    })
}
