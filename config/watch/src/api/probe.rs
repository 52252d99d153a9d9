//! The timeout for health checks.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use picket_service::response::{MAX_DOCUMENT_BYTES, Response};
use tokio::time::timeout;

/// Also the longest that it takes to notice that a silent cluster is back.
const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub struct ProbeTimeout;

impl fmt::Display for ProbeTimeout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "no answer in {TIMEOUT:?}")
    }
}

impl std::error::Error for ProbeTimeout {}

/// Sends `request` and receives its whole body, or fails with [`ProbeTimeout`].
pub async fn with_timeout(request: BoxFuture<'_, Result<Response>>) -> Result<Response> {
    let receive = async {
        let response = request.await?;
        let (status, retry_after) = (response.status, response.retry_after);
        let body = response.bytes(MAX_DOCUMENT_BYTES).await?;
        Ok(Response {
            retry_after,
            ..Response::new(status, stream::iter([Ok(body.into())]).boxed())
        })
    };
    timeout(TIMEOUT, receive).await.map_err(|_| ProbeTimeout)?
}
