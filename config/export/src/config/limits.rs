//! How much of an export one cluster's objects may take.
//!
//! Every limit is for one cluster, so that no cluster can use up another's. Sizes estimate the
//! memory that the export needs; a step of work that writes nothing counts as a few bytes.

/// The defaults are far above what real clusters need. `clusters.toml` does not set them.
#[derive(Clone, Debug)]
pub struct Limits {
    /// The bytes that each object may use without drawing on its namespace or cluster. An object of
    /// ordinary size is therefore exported whatever its neighbours do.
    pub reserved_bytes: usize,
    pub object_bytes: usize,
    pub namespace_bytes: usize,
    pub cluster_bytes: usize,
    /// The names and labels in one rule or endpoint. It keeps each within the size of a policy file.
    pub entry_bytes: usize,
    pub rules: usize,
    /// Namespaces, nodes, pods, Services and policies together.
    pub objects: usize,
    /// The pod ranges that a cluster reports. Kubernetes supports 5,000 nodes.
    pub pod_ranges: usize,
    /// Liqo's remapped ranges for one peer, and a cluster's own external ranges.
    pub liqo_ranges: usize,
    pub liqo_ips: usize,
    /// The MeshTrafficPermissions of a pod's own cluster that select one of its ports. Each becomes
    /// a name of that port.
    pub own_permissions: usize,
    /// The same for the permissions of the mesh's other clusters, which share this equally.
    pub foreign_permissions: usize,
    /// The rules of one cluster's permissions that govern other clusters' pods.
    pub foreign_rules: usize,
    /// The names of one port of a pod, from its containers and from all dialects.
    pub port_names: usize,
    /// The notices of one kind.
    pub notices: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            reserved_bytes: 8 << 10,
            object_bytes: 32 << 20,
            namespace_bytes: 64 << 20,
            cluster_bytes: 192 << 20,
            entry_bytes: 2 << 20,
            rules: 400_000,
            objects: 400_000,
            pod_ranges: 32_768,
            liqo_ranges: 64,
            liqo_ips: 16_384,
            own_permissions: 128,
            foreign_permissions: 96,
            foreign_rules: 20_000,
            port_names: 256,
            notices: 1_000,
        }
    }
}
