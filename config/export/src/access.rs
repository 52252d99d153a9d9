//! The part of `clusters.toml` that says how live clusters are reached. These are plain settings:
//! nothing here opens a file or a connection.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use picket_model::{Cluster, Nats, lenient};
use serde::Deserialize;

use crate::{ClusterConfig, Config};

/// The way into a cluster.
#[derive(Clone, Copy, Debug)]
pub enum Access<'a> {
    Kubeconfig(&'a Path),
    Token { server: &'a str, file: &'a Path },
    Proxy(&'a str),
    Bus(&'a Nats),
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Metrics {
    #[serde(deserialize_with = "lenient::parsed")]
    pub listen: SocketAddr,
}

/// The box's OpenID Connect issuer.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Issuer {
    /// As the proxies reach it.
    pub url: String,
    #[serde(deserialize_with = "lenient::parsed")]
    pub listen: SocketAddr,
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
    #[serde(default = "a_day", deserialize_with = "lenient::parsed")]
    pub rotate_seconds: NonZeroU32,
}

fn a_day() -> NonZeroU32 {
    const { NonZeroU32::new(86_400).unwrap() }
}

type Check = Result<(), String>;

fn require(holds: bool, otherwise: &str) -> Check {
    holds.then_some(()).ok_or_else(|| otherwise.into())
}

/// Checks the URL of a server that is sent credentials.
pub fn check_https(url: &str) -> Check {
    require(
        !url.contains(['@', '?', '#']),
        "a server's URL cannot hold a user, a query or a fragment",
    )?;
    let is_https = url
        .strip_prefix("https://")
        .is_some_and(|host| !host.is_empty());
    require(is_https, &format!("`{url}` must start with https://"))
}

impl ClusterConfig {
    pub fn access(&self) -> Option<Access<'_>> {
        self.ways().next()
    }

    fn ways(&self) -> impl Iterator<Item = Access<'_>> {
        let token = self.server.as_deref().zip(self.token_file.as_deref());
        let ways = [
            self.kubeconfig.as_deref().map(Access::Kubeconfig),
            token.map(|(server, file)| Access::Token { server, file }),
            self.proxy.as_deref().map(Access::Proxy),
            self.nats.as_ref().map(Access::Bus),
        ];
        ways.into_iter().flatten()
    }

    fn check_access(&self, has_issuer: bool) -> Check {
        Cluster::check_name(&self.name)?;
        require(
            self.server.is_some() == self.token_file.is_some(),
            "`server` and `token_file` go together",
        )?;
        require(
            self.ways().count() <= 1,
            "keep one of `kubeconfig`, `server`, `proxy` and `nats`",
        )?;
        require(
            self.kubeconfig.is_some() || (self.context.is_none() && !self.allow_exec),
            "`context` and `allow_exec` need `kubeconfig`",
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

impl Config {
    pub(crate) fn check_access(&self) -> Check {
        for cluster in &self.clusters {
            let checked = cluster.check_access(self.issuer.is_some());
            checked.map_err(|why| format!("the cluster `{}`: {why}", cluster.name))?;
        }
        let issuer = self.issuer.as_ref().map_or(Ok(()), |i| check_https(&i.url));
        issuer.map_err(|why| format!("[issuer]: {why}"))
    }

    /// Makes relative paths start at `folder`.
    pub(crate) fn anchor_paths(&mut self, folder: &Path) {
        let anchor = |path: &mut PathBuf| *path = folder.join(&path);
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
