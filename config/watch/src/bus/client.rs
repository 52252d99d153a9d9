//! The exporter's side of the protocol.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use async_nats::{Request, RequestErrorKind};
use futures_util::{StreamExt, stream};
use picket_service::response::Response;
use tokio::time::timeout;

use super::protocol::{Chunk, End, Subjects};

/// One heartbeat interval, plus time for the chunk to arrive.
const CHUNK_TIMEOUT: Duration = Duration::from_secs(4);
/// Longer than the API server's own timeout of one minute.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(70);

#[derive(Clone)]
pub struct Client {
    nats: async_nats::Client,
    subjects: Subjects,
}

impl Client {
    pub fn new(nats: async_nats::Client, cluster: &str) -> Self {
        let subjects = Subjects::of(cluster);
        Self { nats, subjects }
    }

    pub async fn get(&self, target: &str) -> Result<Response> {
        let head = async {
            let mut chunk = self.request(self.subjects.open(), target.into(), 0).await?;
            loop {
                if let Some(status) = chunk.status {
                    return Ok((status, chunk));
                }
                ensure!(chunk.end.is_none(), "the agent's response has no status");
                chunk = self.next_chunk(&chunk).await?;
            }
        };
        let head = timeout(RESPONSE_TIMEOUT, head).await.ok();
        let (status, first) = head.context("the agent did not answer in time")??;
        let retry_after = first.retry_after;
        let body = stream::try_unfold((self.clone(), first), |(client, mut chunk)| async {
            while chunk.data.is_empty() {
                match chunk.end {
                    Some(End::Whole) => return Ok(None),
                    Some(End::Broken) => bail!("the agent lost its connection to the API server"),
                    None => chunk = client.next_chunk(&chunk).await?,
                }
            }
            Ok(Some((std::mem::take(&mut chunk.data), (client, chunk))))
        });
        Ok(Response {
            retry_after,
            ..Response::new(status, body.boxed())
        })
    }

    async fn next_chunk(&self, last: &Chunk) -> Result<Chunk> {
        let (subject, number) = (self.subjects.next(&last.stream), last.number + 1);
        self.request(subject, number.to_string(), number).await
    }

    async fn request(&self, subject: String, text: String, number: u64) -> Result<Chunk> {
        let request = Request::new()
            .payload(text.into())
            .timeout(Some(CHUNK_TIMEOUT));
        let reply = self.nats.send_request(subject, request).await;
        let reply = reply.map_err(|error| match error.kind() {
            RequestErrorKind::NoResponders => {
                anyhow!("no agent listens on {}", self.subjects.open())
            }
            RequestErrorKind::TimedOut => anyhow!("no reply from the agent: does NATS permit it?"),
            _ => anyhow!("lost the connection to NATS"),
        })?;
        Chunk::read(reply, number)
    }
}
