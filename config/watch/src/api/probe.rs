//! The timeout for health checks.

use std::fmt;
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use picket_service::response::{MAX_DOCUMENT_BYTES, Response};
use tokio::time::{sleep, timeout};

/// Also the longest that it takes to notice that a silent cluster is back.
const TIMEOUT: Duration = Duration::from_secs(3);
/// How much longer to wait for a server that may only be slow.
const PATIENCE: Duration = Duration::from_secs(12);
/// How far a late request's answer may lag behind that of a newer request.
const LAG: Duration = Duration::from_secs(1);

/// What to do when a request has had no answer within the timeout.
#[derive(Clone, Copy)]
pub enum Late<'a> {
    Fail,
    /// Call this, and go on waiting for as long as the server may only be slow.
    Wait(&'a dyn Fn()),
}

#[derive(Debug)]
pub struct ProbeTimeout;

impl fmt::Display for ProbeTimeout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "no answer in {TIMEOUT:?}")
    }
}

impl std::error::Error for ProbeTimeout {}

/// Sends a request and receives its whole body, or fails with [`ProbeTimeout`].
///
/// A slow server still answers a late request, whereas a connection that a firewall has dropped
/// never does. To tell them apart without waiting long, the request is repeated on other
/// connections. If only a repeat is answered, the first connection is dead.
pub async fn with_timeout<'a>(
    request: impl Fn() -> BoxFuture<'a, Result<Response>>,
    late: Late<'_>,
) -> Result<Response> {
    let mut first = pin!(receive(request()));
    match (timeout(TIMEOUT, &mut first).await, late) {
        (Ok(answer), _) => return answer,
        (Err(_), Late::Fail) => return Err(ProbeTimeout.into()),
        (Err(_), Late::Wait(report)) => report(),
    }
    let repeat = async {
        while timeout(TIMEOUT, receive(request())).await.is_err() {}
        sleep(LAG).await;
    };
    tokio::select! {
        biased;
        answer = first => answer,
        _ = timeout(PATIENCE, repeat) => Err(ProbeTimeout.into()),
    }
}

async fn receive(request: BoxFuture<'_, Result<Response>>) -> Result<Response> {
    let response = request.await?;
    let (status, retry_after) = (response.status, response.retry_after);
    let body = response.bytes(MAX_DOCUMENT_BYTES).await?;
    Ok(Response {
        retry_after,
        ..Response::new(status, stream::iter([Ok(body.into())]).boxed())
    })
}
