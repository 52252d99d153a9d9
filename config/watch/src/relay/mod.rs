//! The programs that run inside a cluster and ask its API server on a box's behalf.

mod agent;
mod gate;
mod proxy;

use std::path::Path;

use anyhow::Result;
use hyper::StatusCode;

pub use agent::Agent;
pub use proxy::Proxy;

use crate::api::{Https, Refusal, Response, Source};

/// The cluster's API server, behind the gate.
struct Upstream(Https);

impl Upstream {
    fn new(kubeconfig: Option<&Path>) -> Result<Self> {
        let source = match kubeconfig {
            Some(path) => Source::own_kubeconfig(path),
            None => Source::in_cluster()?,
        };
        Ok(Self(Https::new(source, None)?))
    }

    /// Nothing of the caller's request goes on but a target that the gate has admitted.
    async fn get(&self, target: &str) -> Response {
        let target = match gate::admit(target) {
            Ok(target) => target,
            Err(refusal) => {
                log::warn!("refused a request: {refusal}");
                return refusal.into();
            }
        };
        let failed = |why| Refusal::new(StatusCode::BAD_GATEWAY, &format!("{why:#}")).into();
        self.0.get(&target).await.unwrap_or_else(failed)
    }
}
