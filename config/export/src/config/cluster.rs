//! One `[[cluster]]` table.

use std::path::PathBuf;

use picket_model::{AllowOrDeny, Cidr, Cluster, Name, Nats, lenient};
use serde::Deserialize;

use super::access::{Access, Check, MaxStale, check_https, require};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClusterConfig {
    pub name: Name,
    pub liqo_id: Option<Name>,
    pub liqo_reflection: Reflection,
    #[serde(deserialize_with = "lenient::list")]
    pub pod_cidrs: Vec<Cidr>,
    /// The ranges of the Services' cluster IPs.
    #[serde(deserialize_with = "lenient::list")]
    pub service_cidrs: Vec<Cidr>,
    /// The address ranges of the cluster's nodes and Services.
    #[serde(deserialize_with = "lenient::list")]
    pub networks: Vec<Cidr>,
    /// The SPIFFE trust domain of the cluster's pods.
    pub trust_domain: Option<Name>,
    #[serde(deserialize_with = "lenient::parsed_list")]
    pub smi_namespaces: Vec<Name>,
    #[serde(deserialize_with = "lenient::parsed_list")]
    pub kuma_meshes: Vec<Name>,
    pub kuma_zone: Option<Name>,
    pub kuma_system_namespace: Option<Name>,
    #[serde(deserialize_with = "lenient::parsed")]
    pub kuma_allow_non_tcp: bool,
    /// Whether all its pods are in an Istio mesh.
    #[serde(deserialize_with = "lenient::parsed")]
    pub istio_mesh: bool,
    pub istio_root_namespace: Option<Name>,
    /// What to do with TLS where this cluster's policies test HTTP. Unset is `deny`, with a notice.
    pub encrypted_http: Option<AllowOrDeny>,

    // How to reach a live cluster. At most one method is set, and `access` returns it.
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<Name>,
    #[serde(deserialize_with = "lenient::parsed")]
    pub allow_exec: bool,
    #[serde(deserialize_with = "lenient::parsed")]
    pub allow_files: bool,
    #[serde(deserialize_with = "lenient::parsed")]
    pub max_stale: MaxStale,
    pub server: Option<String>,
    pub token_file: Option<PathBuf>,
    pub proxy: Option<String>,
    pub ca_file: Option<PathBuf>,
    pub nats: Option<Nats>,
}

picket_model::keywords! {
    /// Which Services Liqo reflects from a cluster: its setting `offloading.reflection.service.type`.
    #[derive(Default)]
    pub enum Reflection {
        /// All but those annotated `liqo.io/skip-reflection`.
        #[default]
        DenyList = "deny-list",
        /// Only those annotated `liqo.io/allow-reflection`.
        AllowList = "allow-list",
    }
}

impl ClusterConfig {
    pub fn liqo_id(&self) -> &str {
        self.liqo_id.as_ref().unwrap_or(&self.name)
    }

    pub fn kuma_system_namespace(&self) -> &str {
        let configured = self.kuma_system_namespace.as_deref();
        configured.unwrap_or("kuma-system")
    }

    pub fn istio_root_namespace(&self) -> &str {
        let configured = self.istio_root_namespace.as_deref();
        configured.unwrap_or("istio-system")
    }

    pub fn access(&self) -> Option<Access<'_>> {
        self.methods().next()
    }

    fn methods(&self) -> impl Iterator<Item = Access<'_>> {
        let token = self.server.as_deref().zip(self.token_file.as_deref());
        let methods = [
            self.kubeconfig.as_deref().map(Access::Kubeconfig),
            token.map(|(server, file)| Access::Token { server, file }),
            self.proxy.as_deref().map(Access::Proxy),
            self.nats.as_ref().map(Access::Bus),
        ];
        methods.into_iter().flatten()
    }

    pub(super) fn check_access(&self, has_issuer: bool) -> Check {
        Cluster::check_name(&self.name)?;
        require(
            self.server.is_some() == self.token_file.is_some(),
            "`server` and `token_file` go together",
        )?;
        require(
            self.methods().count() <= 1,
            "keep one of `kubeconfig`, `server`, `proxy` and `nats`",
        )?;
        require(
            self.kubeconfig.is_some()
                || (self.context.is_none() && !self.allow_exec && !self.allow_files),
            "`context`, `allow_exec` and `allow_files` need `kubeconfig`",
        )?;
        let url = self.server.as_ref().or(self.proxy.as_ref());
        require(
            url.is_some() || self.ca_file.is_none(),
            "`ca_file` needs `server` or `proxy`",
        )?;
        require(
            self.proxy.is_none() || has_issuer,
            "`proxy` needs an [issuer] section",
        )?;
        url.map_or(Ok(()), |url| check_https(url))?;
        self.nats.as_ref().map_or(Ok(()), Nats::check)
    }
}
