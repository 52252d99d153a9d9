//! The Kubernetes API, whichever way it is reached.

mod exec;
mod https;
pub mod kubeconfig;
mod login;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use picket_export::access::Access;
use picket_export::{ClusterConfig, Kind};
use picket_model::Name;
use picket_model::Nats;
use picket_service::nats;

pub use https::Https;
pub use login::{Login, Renewals, Source};
pub use picket_service::response::{Body, Refusal, Response, TooLarge};

use crate::bus;
use crate::oidc::Issuer;

/// A way into one cluster.
pub enum Way {
    Https(Arc<Https>),
    Bus(Box<Nats>, Name),
}

impl Way {
    /// The way that `cluster` names. Its files are read, so a mistake in them shows at once.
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
                allow_exec: cluster.allow_exec,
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
        let renewals = Renewals::new(state, &cluster.name);
        Ok(Self::Https(Arc::new(Https::new(source, Some(renewals))?)))
    }

    /// Starts afresh: no connection from before is used again, since it may be dead.
    pub async fn open(&self) -> Result<Api> {
        Ok(match self {
            Self::Https(https) => {
                https.reconnect().await?;
                Api::Https(https.clone())
            }
            Self::Bus(settings, cluster) => {
                Api::Bus(bus::Client::new(nats::connect(settings).await?, cluster))
            }
        })
    }
}

/// Requests of different lanes never share an HTTPS connection.
#[derive(Clone, Copy)]
pub enum Lane {
    Main,
    /// One request at a time, on a connection as old as any watch's. Whatever cuts the watches'
    /// connections without a word cuts this one too, and so shows at the next request.
    Probe,
}

pub enum Api {
    Https(Arc<Https>),
    Bus(bus::Client),
}

impl Api {
    /// Asks for a path with its query. An error means that no answer came.
    pub async fn get(&self, lane: Lane, target: &str) -> Result<Response> {
        match self {
            Self::Https(https) => https.get_on(lane, target).await,
            Self::Bus(client) => client.get(target).await,
        }
    }
}

/// The kinds that a live cluster is asked for.
pub fn watched_kinds() -> impl Iterator<Item = Kind> {
    Kind::ALL.iter().copied().filter(|kind| kind.is_watched())
}

/// The path under which `version` of the kind's group is served.
pub fn group_path(kind: Kind, version: &str) -> String {
    match kind.group() {
        "" => format!("/api/{version}"),
        group => format!("/apis/{group}/{version}"),
    }
}

/// The kind as `kubectl` and RBAC name it: `networkpolicies.networking.k8s.io`.
pub fn resource_name(kind: Kind) -> String {
    match kind.group() {
        "" => kind.plural().into(),
        group => format!("{}.{group}", kind.plural()),
    }
}
