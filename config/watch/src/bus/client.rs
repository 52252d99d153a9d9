//! The box's end.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use async_nats::{Request, RequestErrorKind};
use futures_util::{StreamExt, stream};
use tokio::time::timeout;

use super::{End, Piece, Subjects};
use crate::api::Response;

/// A heartbeat, and time for the piece to travel.
const PIECE_TIMEOUT: Duration = Duration::from_secs(4);
/// The API server itself gives a request up after a minute.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(70);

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
            let mut piece = self.ask(self.subjects.open(), target.into(), 0).await?;
            loop {
                if let Some(status) = piece.status {
                    return Ok((status, piece));
                }
                ensure!(piece.end.is_none(), "the agent's answer has no status");
                piece = self.after(&piece).await?;
            }
        };
        let head = timeout(ANSWER_TIMEOUT, head).await.ok();
        let (status, first) = head.context("the agent did not answer in time")??;
        let body = stream::try_unfold((self.clone(), first), |(client, mut piece)| async {
            while piece.data.is_empty() {
                match piece.end {
                    Some(End::Whole) => return Ok(None),
                    Some(End::Broken) => bail!("the agent lost its API server"),
                    None => piece = client.after(&piece).await?,
                }
            }
            Ok(Some((std::mem::take(&mut piece.data), (client, piece))))
        });
        Ok(Response::new(status, body.boxed()))
    }

    async fn after(&self, last: &Piece) -> Result<Piece> {
        let (subject, number) = (self.subjects.next(&last.stream), last.number + 1);
        self.ask(subject, number.to_string(), number).await
    }

    async fn ask(&self, subject: String, text: String, number: u64) -> Result<Piece> {
        let request = Request::new()
            .payload(text.into())
            .timeout(Some(PIECE_TIMEOUT));
        let reply = self.nats.send_request(subject, request).await;
        let reply = reply.map_err(|error| match error.kind() {
            RequestErrorKind::NoResponders => {
                anyhow!("no agent listens on {}", self.subjects.open())
            }
            RequestErrorKind::TimedOut => anyhow!("no reply from the agent: does NATS permit it?"),
            _ => anyhow!("lost the connection to NATS"),
        })?;
        Piece::read(reply, number)
    }
}
