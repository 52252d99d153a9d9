//! `clusters.toml`: what the box's operator says about the clusters. Unlike anything that a
//! cluster reports, it is trusted.

use std::borrow::Cow;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use picket_model::{Cidr, Error, Name, Nats, lenient, text};
use serde::Deserialize;

use crate::access::{Issuer, Metrics};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Withhold a grant that depends on something a packet filter cannot see.
    #[serde(deserialize_with = "lenient::parsed")]
    pub strict: bool,
    #[serde(rename = "cluster", deserialize_with = "lenient::list")]
    pub clusters: Vec<ClusterConfig>,
    #[serde(rename = "peering", deserialize_with = "lenient::list")]
    pub peerings: Vec<Peering>,
    /// Where a watching export keeps what must outlive it.
    pub state_dir: Option<PathBuf>,
    pub metrics: Option<Metrics>,
    pub issuer: Option<Issuer>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClusterConfig {
    pub name: Name,
    pub liqo_id: Option<Name>,
    #[serde(deserialize_with = "lenient::list")]
    pub pod_cidrs: Vec<Cidr>,
    /// The ranges of its nodes and Services.
    #[serde(deserialize_with = "lenient::list")]
    pub networks: Vec<Cidr>,
    /// The SPIFFE trust domain of its pods.
    pub trust_domain: Option<Name>,
    #[serde(deserialize_with = "lenient::parsed_list")]
    pub smi_namespaces: Vec<Name>,
    #[serde(deserialize_with = "lenient::parsed_list")]
    pub kuma_meshes: Vec<Name>,
    pub kuma_zone: Option<Name>,
    pub kuma_system_namespace: Option<Name>,
    #[serde(deserialize_with = "lenient::parsed")]
    pub kuma_allow_non_tcp: bool,

    // The ways in, of which `access` gives the one that is chosen.
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<Name>,
    #[serde(deserialize_with = "lenient::parsed")]
    pub allow_exec: bool,
    pub server: Option<String>,
    pub token_file: Option<PathBuf>,
    pub proxy: Option<String>,
    pub ca_file: Option<PathBuf>,
    pub nats: Option<Nats>,
}

picket_model::keywords! {
    /// Liqo's connectivity modes.
    #[derive(Default)]
    pub enum Mode {
        #[default]
        Full = "full",
        Segregation = "segregation",
        ProtectedBorders = "protected-borders",
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Peering {
    pub consumer: Name,
    pub provider: Name,
    #[serde(default)]
    pub mode: Mode,
    #[serde(default, deserialize_with = "lenient::parsed")]
    pub namespace_sameness: bool,
    /// Under segregation, open only a reflected Service's ports, not its pods' whole addresses.
    #[serde(default, deserialize_with = "lenient::parsed")]
    pub service_ports_only: bool,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, Error> {
        Self::parse(path, &text::read(path, text::MAX_TOML_BYTES)?)
    }

    /// Parses the text of the file at `path`, from whose folder relative paths start.
    pub fn parse(path: &Path, text: &str) -> Result<Self, Error> {
        let mut config: Self = text::parse_toml(path, text)?;
        config.check().map_err(|why| Error::invalid(path, why))?;
        config.anchor_paths(path.parent().unwrap_or(Path::new("")));
        Ok(config)
    }

    fn check(&self) -> Result<(), String> {
        let (mut names, mut ids, mut pairs) = (HashSet::new(), HashSet::new(), HashSet::new());
        for cluster in &self.clusters {
            let (name, id) = (&cluster.name, cluster.liqo_id());
            if name.is_empty() {
                return Err("a [[cluster]] has no `name`".into());
            }
            if !names.insert(name) {
                return Err(format!("the cluster `{name}` is declared twice"));
            }
            if !ids.insert(id) {
                return Err(format!("two clusters have the Liqo id `{id}`"));
            }
        }
        for peering in &self.peerings {
            let (consumer, provider) = (&peering.consumer, &peering.provider);
            if consumer == provider {
                return Err(format!("`{consumer}` is peered with itself"));
            }
            if !pairs.insert((consumer, provider)) {
                return Err(format!(
                    "the peering of `{consumer}` with `{provider}` is declared twice"
                ));
            }
            if peering.service_ports_only && peering.mode != Mode::Segregation {
                return Err("`service_ports_only` needs `mode = \"segregation\"`".into());
            }
        }
        self.check_access()
    }

    /// Checks that the clusters which are read are all that this file speaks of. A cluster left
    /// out would have no policies, and a misspelt peering no mode.
    pub fn check_sources(&self, read: &[&str]) -> Result<(), String> {
        let declared = self.clusters.iter().map(|cluster| &cluster.name);
        let peered = self
            .peerings
            .iter()
            .flat_map(|p| [&p.consumer, &p.provider]);
        let Some(name) = declared.chain(peered).find(|n| !read.contains(&n.as_str())) else {
            return Ok(());
        };
        Err(match text::nearest(name, read.iter().copied()) {
            Some(near) => format!("nothing is read for the cluster `{name}`: is it `{near}`?"),
            None => format!(
                "nothing is read for the cluster `{name}`: add {name}=PATH, or a `kubeconfig`"
            ),
        })
    }

    /// The cluster's settings, or the defaults if it is not declared.
    pub fn cluster(&self, name: &str) -> Cow<'_, ClusterConfig> {
        match self.clusters.iter().find(|cluster| cluster.name == name) {
            Some(cluster) => Cow::Borrowed(cluster),
            None => Cow::Owned(ClusterConfig {
                name: name.into(),
                ..ClusterConfig::default()
            }),
        }
    }

    /// The peerings between two clusters, in either direction.
    pub(crate) fn between(&self, a: &str, b: &str) -> impl Iterator<Item = &Peering> {
        self.peerings.iter().filter(move |p| {
            (p.consumer == a && p.provider == b) || (p.consumer == b && p.provider == a)
        })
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
}
