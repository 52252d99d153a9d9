//! The requests of one session with a cluster. A session lasts until the cluster is unreachable.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Result, anyhow};
use hyper::StatusCode;
use picket_export::ClusterConfig;
use picket_service::backoff::Backoff;
use picket_service::response::{HttpError, Response};
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::budget::ClusterBytes;
use crate::api::{Api, Connector, Late, ProbeTimeout};

/// For a busy server that does not say how long to wait.
pub const BUSY_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
/// As in client-go.
const MAX_RETRIES: usize = 10;

pub struct Session<'a> {
    pub cluster: &'a ClusterConfig,
    api: Api,
    pub bytes: ClusterBytes,
    /// Set whenever part of a list arrives.
    pub list_progress: Arc<AtomicBool>,
    /// Held during an unpaged list, so that only one is in memory at a time.
    pub unpaged_list: Mutex<()>,
}

/// A failure of the whole cluster, as opposed to that of one kind.
#[derive(Debug)]
pub struct Unreachable(String);

impl fmt::Display for Unreachable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unreachable {}

impl<'a> Session<'a> {
    /// Connects, and waits until the cluster has answered one request.
    pub async fn open(cluster: &'a ClusterConfig, connector: &Connector) -> Result<Self> {
        let session = Self {
            cluster,
            api: connector.open().await?,
            bytes: ClusterBytes::default(),
            list_progress: Arc::default(),
            unpaged_list: Mutex::default(),
        };
        retry_while_busy(async || session.check_health(Late::Fail).await).await?;
        Ok(session)
    }

    /// A small read that reaches etcd and needs a valid credential.
    pub async fn check_health(&self, late: Late<'_>) -> Result<()> {
        let response = self.probe("/api/v1/namespaces?limit=1", late).await?;
        response.json::<serde_json::Value>().await.map(drop)
    }

    /// Returns a successful response. An error is [`Unreachable`] or an [`HttpError`].
    pub async fn get_once(&self, target: &str) -> Result<Response> {
        classify(self.api.get(target).await).await
    }

    /// Like [`Self::get_once`], but waits and retries while the server says that it is busy.
    pub async fn get(&self, target: &str) -> Result<Response> {
        Box::pin(retry_while_busy(async || self.get_once(target).await)).await
    }

    /// Like [`Self::get_once`], but may also fail with [`ProbeTimeout`].
    pub async fn probe(&self, target: &str, late: Late<'_>) -> Result<Response> {
        classify(self.api.probe(target, late).await).await
    }
}

async fn classify(response: Result<Response>) -> Result<Response> {
    let unreachable = |why: anyhow::Error| match why.is::<ProbeTimeout>() {
        true => why,
        false => anyhow!(Unreachable(format!("{why:#}"))),
    };
    let response = response.map_err(unreachable)?.error_for_status().await;
    response.map_err(|why| match HttpError::status_of(&why) {
        Some(StatusCode::UNAUTHORIZED | StatusCode::BAD_GATEWAY) => unreachable(why),
        _ => why,
    })
}

/// If `error` says that the server is busy, the least time to wait before the next request.
pub fn busy_for(error: &anyhow::Error) -> Option<Duration> {
    let error = error.downcast_ref::<HttpError>()?;
    match error.status {
        StatusCode::TOO_MANY_REQUESTS => Some(error.retry_after.unwrap_or_default()),
        status => error.retry_after.filter(|_| status.is_server_error()),
    }
}

async fn retry_while_busy<T>(request: impl AsyncFn() -> Result<T>) -> Result<T> {
    let (mut backoff, mut retries) = (BUSY_BACKOFF, 0..MAX_RETRIES);
    loop {
        let result = request().await;
        match result.as_ref().err().and_then(busy_for) {
            Some(delay) if retries.next().is_some() => {
                sleep(backoff.next_delay_at_least(delay)).await;
            }
            _ => return result,
        }
    }
}

/// A path with its query.
pub fn target(path: &str, query: &[(&str, &str)]) -> String {
    let mut text = form_urlencoded::Serializer::new(String::new());
    format!("{path}?{}", text.extend_pairs(query).finish())
}
