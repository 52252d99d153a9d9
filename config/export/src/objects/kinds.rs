//! The kinds that the export reads, and how a manifest's `apiVersion` and `kind` map to them.

use compact_str::format_compact;
use picket_model::Name;

use super::schema::is_misspelling;
use super::unsupported::UnsupportedKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Cluster,
    Namespaced,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// Read strictly: an unknown field is an error.
    Policy,
    /// Describes the cluster's hosts and addresses. Unknown fields are ignored.
    Fact,
    /// Like `Fact`, but only read from manifest files, never from a live cluster.
    FileFact,
}

struct Row {
    group: &'static str,
    name: &'static str,
    plural: &'static str,
    scope: Scope,
    role: Role,
    versions: &'static [&'static str],
}

macro_rules! kinds {
    ($($variant:ident: $group:expr, $name:literal, $plural:literal, $scope:ident, $role:ident,
        $versions:expr;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind {
            $($variant,)+
        }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$variant),+];
        }

        const ROWS: &[Row] = &[$(Row {
            group: $group,
            name: $name,
            plural: $plural,
            scope: Scope::$scope,
            role: Role::$role,
            versions: $versions,
        }),+];
    };
}

const PICKET: &str = "picket.internal";
const ADMIN: &str = "policy.networking.k8s.io";
const SMI_ACCESS: &str = "access.smi-spec.io";
const SMI_SPECS: &str = "specs.smi-spec.io";
const KUMA: &str = "kuma.io";
const CILIUM: &str = "cilium.io";
const CALICO: &str = "projectcalico.org";
/// The group in which Calico stores the objects of its public one.
const CALICO_STORED: &str = "crd.projectcalico.org";
const ANTREA: &str = "crd.antrea.io";

const V1: &[&str] = &["v1"];
/// Repositories still hold workloads older than `v1`. Their pod templates have the same form.
const WORKLOAD: &[&str] = &["v1", "v1beta2", "v1beta1"];
const ALPHA: &[&str] = &["v1alpha1"];
const SMI: &[&str] = &["v1alpha4", "v1alpha3", "v1alpha2", "v1alpha1"];
const V2: &[&str] = &["v2"];
const V3: &[&str] = &["v3"];
const ANTREA_POLICY: &[&str] = &["v1beta1", "v1alpha1"];
const ANTREA_GROUP: &[&str] = &["v1beta1", "v1alpha3", "v1alpha2"];

kinds! {
    Namespace: "", "Namespace", "namespaces", Cluster, Fact, V1;
    Node: "", "Node", "nodes", Cluster, Fact, V1;
    Pod: "", "Pod", "pods", Namespaced, Fact, V1;
    Service: "", "Service", "services", Namespaced, Fact, V1;
    ServiceAccount: "", "ServiceAccount", "serviceaccounts", Namespaced, Fact, V1;
    ServiceCidr: "networking.k8s.io", "ServiceCIDR", "servicecidrs", Cluster, Fact,
        &["v1", "v1beta1"];
    EndpointSlice: "discovery.k8s.io", "EndpointSlice", "endpointslices", Namespaced, Fact, V1;
    Endpoints: "", "Endpoints", "endpoints", Namespaced, FileFact, V1;
    Deployment: "apps", "Deployment", "deployments", Namespaced, FileFact, WORKLOAD;
    ReplicaSet: "apps", "ReplicaSet", "replicasets", Namespaced, Fact, V1;
    StatefulSet: "apps", "StatefulSet", "statefulsets", Namespaced, FileFact, WORKLOAD;
    DaemonSet: "apps", "DaemonSet", "daemonsets", Namespaced, FileFact, WORKLOAD;
    ReplicationController: "", "ReplicationController", "replicationcontrollers", Namespaced,
        FileFact, V1;
    Job: "batch", "Job", "jobs", Namespaced, Fact, V1;
    CronJob: "batch", "CronJob", "cronjobs", Namespaced, FileFact, WORKLOAD;
    CiliumNode: CILIUM, "CiliumNode", "ciliumnodes", Cluster, Fact, V2;

    NetworkPolicy: "networking.k8s.io", "NetworkPolicy", "networkpolicies", Namespaced, Policy, V1;
    ClusterNetworkPolicy: ADMIN, "ClusterNetworkPolicy", "clusternetworkpolicies", Cluster, Policy,
        &["v1alpha2"];
    AdminNetworkPolicy: ADMIN, "AdminNetworkPolicy", "adminnetworkpolicies", Cluster, Policy, ALPHA;
    BaselineAdminNetworkPolicy: ADMIN, "BaselineAdminNetworkPolicy", "baselineadminnetworkpolicies",
        Cluster, Policy, ALPHA;
    DraftPolicy: PICKET, "ClusterNetworkPolicy", "clusternetworkpolicies", Cluster, Policy, ALPHA;

    CiliumCidrGroup: CILIUM, "CiliumCIDRGroup", "ciliumcidrgroups", Cluster, Policy,
        &["v2", "v2alpha1"];
    CiliumPolicy: CILIUM, "CiliumNetworkPolicy", "ciliumnetworkpolicies", Namespaced, Policy, V2;
    CiliumClusterwidePolicy: CILIUM, "CiliumClusterwideNetworkPolicy",
        "ciliumclusterwidenetworkpolicies", Cluster, Policy, V2;

    CalicoPolicy: CALICO, "NetworkPolicy", "networkpolicies", Namespaced, Policy, V3;
    CalicoGlobalPolicy: CALICO, "GlobalNetworkPolicy", "globalnetworkpolicies", Cluster, Policy, V3;
    CalicoSet: CALICO, "NetworkSet", "networksets", Namespaced, Policy, V3;
    CalicoGlobalSet: CALICO, "GlobalNetworkSet", "globalnetworksets", Cluster, Policy, V3;
    CalicoTier: CALICO, "Tier", "tiers", Cluster, Policy, V3;
    CalicoStoredPolicy: CALICO_STORED, "NetworkPolicy", "networkpolicies", Namespaced, Policy, V1;
    CalicoStoredGlobalPolicy: CALICO_STORED, "GlobalNetworkPolicy", "globalnetworkpolicies",
        Cluster, Policy, V1;
    CalicoStoredSet: CALICO_STORED, "NetworkSet", "networksets", Namespaced, Policy, V1;
    CalicoStoredGlobalSet: CALICO_STORED, "GlobalNetworkSet", "globalnetworksets", Cluster, Policy,
        V1;
    CalicoStoredTier: CALICO_STORED, "Tier", "tiers", Cluster, Policy, V1;

    AntreaPolicy: ANTREA, "NetworkPolicy", "networkpolicies", Namespaced, Policy, ANTREA_POLICY;
    AntreaClusterPolicy: ANTREA, "ClusterNetworkPolicy", "clusternetworkpolicies", Cluster, Policy,
        ANTREA_POLICY;
    AntreaGroup: ANTREA, "Group", "groups", Namespaced, Policy, ANTREA_GROUP;
    AntreaClusterGroup: ANTREA, "ClusterGroup", "clustergroups", Cluster, Policy, ANTREA_GROUP;
    AntreaTier: ANTREA, "Tier", "tiers", Cluster, Policy, ANTREA_POLICY;

    NamespaceOffloading: "offloading.liqo.io", "NamespaceOffloading", "namespaceoffloadings",
        Namespaced, Fact, &["v1beta1", "v1alpha1"];
    Configuration: "networking.liqo.io", "Configuration", "configurations", Namespaced, Fact,
        &["v1beta1"];
    TunnelEndpoint: "net.liqo.io", "TunnelEndpoint", "tunnelendpoints", Namespaced, Fact, ALPHA;
    Ip: "ipam.liqo.io", "IP", "ips", Namespaced, Fact, ALPHA;

    TrafficTarget: SMI_ACCESS, "TrafficTarget", "traffictargets", Namespaced, Policy, SMI;
    IdentityBinding: SMI_ACCESS, "IdentityBinding", "identitybindings", Namespaced, Policy,
        &["v1alpha4"];
    HttpRouteGroup: SMI_SPECS, "HTTPRouteGroup", "httproutegroups", Namespaced, Policy, SMI;
    TcpRoute: SMI_SPECS, "TCPRoute", "tcproutes", Namespaced, Policy, SMI;
    UdpRoute: SMI_SPECS, "UDPRoute", "udproutes", Namespaced, Policy, &["v1alpha4"];
    SmiPolicy: PICKET, "Policy", "policies", Namespaced, Policy, ALPHA;
    TrafficRole: PICKET, "TrafficRole", "trafficroles", Namespaced, Policy, ALPHA;
    TrafficRoleBinding: PICKET, "TrafficRoleBinding", "trafficrolebindings", Namespaced, Policy,
        ALPHA;
    ClusterTrafficRole: PICKET, "ClusterTrafficRole", "clustertrafficroles", Cluster, Policy, ALPHA;
    ClusterTrafficRoleBinding: PICKET, "ClusterTrafficRoleBinding", "clustertrafficrolebindings",
        Cluster, Policy, ALPHA;

    AuthorizationPolicy: "security.istio.io", "AuthorizationPolicy", "authorizationpolicies",
        Namespaced, Policy, &["v1", "v1beta1"];

    Dataplane: KUMA, "Dataplane", "dataplanes", Namespaced, Fact, ALPHA;
    Mesh: KUMA, "Mesh", "meshes", Cluster, Fact, ALPHA;
    MeshIdentity: KUMA, "MeshIdentity", "meshidentities", Namespaced, Fact, ALPHA;
    MeshTrafficPermission: KUMA, "MeshTrafficPermission", "meshtrafficpermissions", Namespaced,
        Policy, ALPHA;
    TrafficPermission: KUMA, "TrafficPermission", "trafficpermissions", Cluster, Policy, ALPHA;
    NamespacedTrafficPermission: PICKET, "TrafficPermission", "trafficpermissions", Namespaced,
        Policy, ALPHA;
}

impl Kind {
    fn row(self) -> &'static Row {
        &ROWS[self as usize]
    }

    /// The API group, empty for the core group.
    pub fn group(self) -> &'static str {
        self.row().group
    }

    /// The versions that can be read, best first.
    pub fn versions(self) -> &'static [&'static str] {
        self.row().versions
    }

    /// The value of the `kind` field. Kinds of different groups may share a name.
    pub fn name(self) -> &'static str {
        self.row().name
    }

    /// How rules and notices name the kind. A name that is better known from another group, or says
    /// little by itself, is followed by the group, as `kubectl` takes it.
    pub fn title(self) -> Name {
        let (name, group) = (self.name(), self.group());
        let is_ambiguous = matches!(
            name,
            "NetworkPolicy" | "ClusterNetworkPolicy" | "Tier" | "Group"
        );
        match is_ambiguous && !group.ends_with(".k8s.io") {
            true => format_compact!("{name}.{group}"),
            false => name.into(),
        }
    }

    pub fn plural(self) -> &'static str {
        self.row().plural
    }

    pub fn scope(self) -> Scope {
        self.row().scope
    }

    pub fn is_policy(self) -> bool {
        self.row().role == Role::Policy
    }

    /// Whether the kind is read from live clusters. The other kinds only replace the Pods and
    /// EndpointSlices that manifests from a repository lack.
    pub fn is_watched(self) -> bool {
        self.row().role != Role::FileFact
    }

    pub(crate) fn is_stored_by_calico(self) -> bool {
        self.group() == CALICO_STORED
    }

    fn api_version(self) -> String {
        match self.group() {
            "" => self.versions()[0].into(),
            group => format!("{group}/{}", self.versions()[0]),
        }
    }
}

/// What a manifest's type means to the export.
pub(crate) enum Recognised<'a> {
    Known(Kind, &'a str),
    /// A network policy of another project.
    Unsupported,
    /// Close to a known kind, but with a wrong version, group or spelling. The text is the remedy.
    Mistaken(String),
    Unrelated,
}

pub(crate) fn recognise<'a>(api_version: &'a str, name: &str) -> Recognised<'a> {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let all = || Kind::ALL.iter().copied();
    let use_instead = |kind: Kind| {
        let (wanted, name) = (kind.api_version(), kind.name());
        Recognised::Mistaken(format!(
            "picket cannot read this `apiVersion` and `kind`; it knows {name} as {wanted}"
        ))
    };
    let is_named = |kind: &Kind| kind.name().eq_ignore_ascii_case(name);
    if let Some(kind) = all().find(|kind| is_named(kind) && kind.group() == group) {
        return match kind.name() == name && kind.versions().contains(&version) {
            true => Recognised::Known(kind, version),
            false => use_instead(kind),
        };
    }
    if group == "networking.k8s.io" && name == Kind::DraftPolicy.name() && version == "v1alpha1" {
        return use_instead(Kind::DraftPolicy);
    }
    let meant = |kind: &Kind| {
        let group_is_near = is_misspelling(group, kind.group())
            || kind.group().strip_suffix(".k8s.io") == Some(group)
            || matches!(group, "extensions" | "networking.k8s.io" | ADMIN)
            // A kubeconfig-style `v1` Policy belongs to the scheduler.
            || (group.is_empty() && (name != "Policy" || version != "v1"));
        let name_is_near = kind.group() == group && is_misspelling(name, kind.name());
        // In another project's group, a similar name may be a real kind that picket does not read.
        let is_kubernetes_group = !group.contains('.') || group.ends_with(".k8s.io");
        (is_named(kind) && group_is_near)
            || (name_is_near && (kind.is_policy() || is_kubernetes_group))
    };
    match all().find(meant) {
        Some(kind) => use_instead(kind),
        None if is_foreign_policy(group, name) => Recognised::Unsupported,
        None => Recognised::Unrelated,
    }
}

fn is_foreign_policy(group: &str, name: &str) -> bool {
    // Calico does not enforce a staged policy either.
    let is_staged = matches!(group, CALICO | CALICO_STORED) && name.starts_with("Staged");
    (name.ends_with("NetworkPolicy") && !is_staged)
        || matches!(group, PICKET | ADMIN | SMI_ACCESS)
        || UnsupportedKind::is_listed(group, name)
}
