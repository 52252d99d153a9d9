//! Forwards allowed requests to the cluster's API server.

use std::path::Path;

use anyhow::Result;
use hyper::StatusCode;
use picket_service::response::{HttpError, Response};

use super::allowlist;
use crate::api::{Https, Source};

pub struct Upstream(Https);

impl Upstream {
    pub fn new(kubeconfig: Option<&Path>) -> Result<Self> {
        let source = match kubeconfig {
            Some(path) => Source::trusted_kubeconfig(path),
            None => Source::in_cluster()?,
        };
        Ok(Self(Https::new(source, None)?))
    }

    /// Only the path and query are forwarded. The caller's headers are not.
    pub async fn get(&self, target: &str) -> Response {
        let target = match allowlist::check(target) {
            Ok(target) => target,
            Err(error) => {
                log::warn!("refused a request: {error}");
                return error.into();
            }
        };
        let failed = |why| HttpError::new(StatusCode::BAD_GATEWAY, &format!("{why:#}")).into();
        self.0.get(&target).await.unwrap_or_else(failed)
    }
}
