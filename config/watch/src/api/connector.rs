//! Connects to a cluster by the access method that `clusters.toml` names.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use picket_export::ClusterConfig;
use picket_export::access::Access;
use picket_model::Name;
use picket_model::Nats;
use picket_service::nats;

use picket_service::response::Response;

use super::https::Https;
use super::kubeconfig::Permissions;
use super::probe::{self, Late};
use super::source::{RenewalStore, Source};
use crate::bus;
use crate::oidc::Issuer;

/// Opens connections to one cluster.
pub enum Connector {
    Https(Arc<Https>),
    Bus(Box<Nats>, Name),
}

impl Connector {
    /// Reads the cluster's credential files, so that a mistake in them is reported at start-up.
    pub fn new(
        cluster: &ClusterConfig,
        access: Access<'_>,
        issuer: Option<&Arc<Issuer>>,
        state: &Path,
    ) -> Result<Self> {
        let ca_file = cluster.ca_file.clone();
        let source = match access {
            Access::Kubeconfig(path) => Source::Kubeconfig {
                path: path.into(),
                context: cluster.context.clone(),
                permissions: Permissions {
                    exec: cluster.allow_exec,
                    files: cluster.allow_files,
                },
            },
            Access::Token { server, file } => Source::Token {
                server: server.into(),
                ca_file,
                file: file.into(),
            },
            Access::Proxy(server) => Source::Issued {
                server: server.into(),
                ca_file,
                issuer: issuer.context("`proxy` needs an [issuer]")?.clone(),
                audience: cluster.name.clone(),
            },
            Access::Bus(settings) => {
                nats::options(settings)?;
                return Ok(Self::Bus(Box::new(settings.clone()), cluster.name.clone()));
            }
        };
        let renewals = RenewalStore::new(state, &cluster.name);
        Ok(Self::Https(Arc::new(Https::new(source, Some(renewals))?)))
    }

    /// Opens new connections. Earlier ones are not reused, since they may be dead.
    pub async fn open(&self) -> Result<Api> {
        Ok(match self {
            Self::Https(https) => {
                https.reconnect();
                Api::Https(https.clone())
            }
            Self::Bus(settings, cluster) => {
                Api::Bus(bus::Client::new(nats::connect(settings).await?, cluster))
            }
        })
    }
}

pub enum Api {
    Https(Arc<Https>),
    Bus(bus::Client),
}

impl Api {
    /// Requests a path with its query. An error means that no response arrived.
    pub async fn get(&self, target: &str) -> Result<Response> {
        match self {
            Self::Https(https) => https.get(target).await,
            Self::Bus(client) => client.get(target).await,
        }
    }

    /// Like [`Self::get`], for a small request that must complete within the probe timeout.
    pub async fn probe(&self, target: &str, late: Late<'_>) -> Result<Response> {
        match self {
            Self::Https(https) => https.probe(target, late).await,
            Self::Bus(client) => probe::with_timeout(|| Box::pin(client.get(target)), late).await,
        }
    }
}
