//! The whole file, and its `[[peering]]` tables.

use std::borrow::Cow;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use picket_model::{BorderFile, Error, Name, Nats, lenient, text};
use serde::Deserialize;

use super::access::{Check, Issuer, Metrics, check_https};
use super::cluster::ClusterConfig;
use super::limits::Limits;
use super::namespace::check_namespace;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Leaves out every grant that depends on the request, so that no connection is inspected.
    #[serde(deserialize_with = "lenient::parsed")]
    pub strict: bool,
    #[serde(rename = "cluster", deserialize_with = "lenient::list")]
    pub clusters: Vec<ClusterConfig>,
    #[serde(rename = "peering", deserialize_with = "lenient::list")]
    pub peerings: Vec<Peering>,
    /// The file with the rules of the border's owner.
    pub border: Option<PathBuf>,
    /// Those rules. [`Self::load`] reads them.
    #[serde(skip)]
    pub border_rules: Option<BorderFile>,
    /// The folder where `export --watch` keeps its state across restarts.
    pub state_dir: Option<PathBuf>,
    pub metrics: Option<Metrics>,
    pub issuer: Option<Issuer>,
    #[serde(skip)]
    pub limits: Limits,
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
    /// Under segregation, opens only the ports of a reflected Service, not all ports of its pods.
    #[serde(default, deserialize_with = "lenient::parsed")]
    pub service_ports_only: bool,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, Error> {
        let mut config = Self::load_without_border(path)?;
        config.border_rules = config.border.as_deref().map(BorderFile::load).transpose()?;
        Ok(config)
    }

    /// For a caller that follows the `border` file itself, and sets `border_rules`.
    pub fn load_without_border(path: &Path) -> Result<Self, Error> {
        let text = text::read(path, text::MAX_TOML_BYTES)?;
        // An empty file would drop every peering's mode and every pod range, and so open traffic.
        if (text.lines().map(str::trim)).all(|line| line.is_empty() || line.starts_with('#')) {
            let why =
                "the file is empty: add a [[cluster]] for each cluster, or leave out --config";
            return Err(Error::invalid(path, why));
        }
        Self::parse(path, &text)
    }

    /// Parses the text of the file at `path`. Relative paths in it start at that file's folder.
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
            for namespace in cluster
                .smi_namespaces
                .iter()
                .chain(&cluster.kuma_system_namespace)
            {
                check_namespace(namespace).map_err(|why| format!("cluster `{name}`: {why}"))?;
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

    /// Checks that every cluster that this file names is among those `read`. Otherwise a cluster
    /// that was left out would have no policies, and a misspelt peering would have no mode.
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

    fn check_access(&self) -> Check {
        for cluster in &self.clusters {
            let checked = cluster.check_access(self.issuer.is_some());
            checked.map_err(|why| format!("the cluster `{}`: {why}", cluster.name))?;
        }
        let issuer = self.issuer.as_ref().map_or(Ok(()), |i| check_https(&i.url));
        issuer.map_err(|why| format!("[issuer]: {why}"))
    }

    /// Makes relative paths start at `folder`.
    fn anchor_paths(&mut self, folder: &Path) {
        let anchor = |path: &mut PathBuf| *path = folder.join(&path);
        self.border.iter_mut().for_each(anchor);
        self.state_dir.iter_mut().for_each(anchor);
        if let Some(issuer) = &mut self.issuer {
            anchor(&mut issuer.cert_file);
            anchor(&mut issuer.key_file);
        }
        for cluster in &mut self.clusters {
            let files = [
                &mut cluster.kubeconfig,
                &mut cluster.ca_file,
                &mut cluster.token_file,
            ];
            files.into_iter().flatten().for_each(anchor);
            cluster
                .nats
                .iter_mut()
                .flat_map(Nats::paths)
                .for_each(anchor);
        }
    }
}
