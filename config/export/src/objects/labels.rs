//! The labels that the export sets itself.

/// Set by the export on every pod, node and namespace, whatever the object says.
pub const CLUSTER_LABEL: &str = "picket.internal/cluster";
/// Set by the export on every pod, whatever the object says.
pub const SERVICE_ACCOUNT_LABEL: &str = "picket.internal/service-account";
/// Set by the export on every namespace, as an API server does.
pub const NAMESPACE_LABEL: &str = "kubernetes.io/metadata.name";
