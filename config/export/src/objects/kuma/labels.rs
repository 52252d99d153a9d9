//! The keys and values of Kuma's labels and tags.

pub const MESH: &str = "kuma.io/mesh";
pub const DEFAULT_MESH: &str = "default";
pub const ZONE: &str = "kuma.io/zone";
pub const SERVICE: &str = "kuma.io/service";
pub const NAMESPACE: &str = "k8s.kuma.io/namespace";
pub const DISPLAY_NAME: &str = "kuma.io/display-name";
pub const ORIGIN: &str = "kuma.io/origin";
pub const PROXY_TYPE: &str = "kuma.io/proxy-type";
pub const ANY: &str = "*";
