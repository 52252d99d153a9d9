//! Keeps the blocks of the two boxes the same, whichever is active.
//!
//! Each box asks the other for its set whenever either set has changed, and merges it into its own.
//! A response must repeat its request's nonce, so it cannot be replayed. These messages have subjects
//! of their own, which a release without blocks never sees.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use picket_control::{Command, MAX_BODY_BYTES, Merged, SharedBlocks};
use picket_policy::BlockSet;
use picket_service::logging::RepeatedError;
use picket_service::secret::random_name;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::channel::Channel;
use super::context::PairContext;
use crate::connection::Connection;
use crate::metrics::RefusalReason;

const QUESTION: &str = "blocks-question";
const ANSWER: &str = "blocks-answer";
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(2);
/// A quarter of NATS's default limit on a message.
const PIECE_BYTES: usize = 256 << 10;

#[derive(Serialize, Deserialize)]
struct Request {
    nonce: String,
    /// The version of the responding box's set that has been merged already.
    known: Option<u64>,
    /// Where in the set's JSON to continue.
    offset: usize,
}

/// The message's body is a piece of the set's JSON, unless its version is known.
#[derive(Serialize, Deserialize)]
struct Response {
    nonce: String,
    /// `None` while the box's daemon has not answered.
    version: Option<u64>,
    length: usize,
}

pub async fn send(pair: &PairContext) -> Infallible {
    let work = async |nats: &Connection<'_>| {
        let mut channel = Channel::open(pair, nats, ANSWER, QUESTION).await?;
        let (mut version, mut json) = (None, Vec::new());
        loop {
            let received = channel.receive::<Request>(Instant::now() + RESPONSE_TIMEOUT);
            let Some((request, _)) = received.await? else {
                continue;
            };
            if request.offset == 0
                && let Ok(SharedBlocks {
                    version: latest,
                    set: Some(set),
                }) = pair.daemon.get(Command::BlockSet { known: version })
            {
                (version, json) = (Some(latest), serde_json::to_vec(&set)?);
            }
            let rest = json
                .get(request.offset..)
                .filter(|_| request.known != version);
            let piece = rest.and_then(|rest| rest.chunks(PIECE_BYTES).next());
            let response = Response {
                nonce: request.nonce,
                version,
                length: json.len(),
            };
            channel.send(&response, piece.unwrap_or_default()).await?;
        }
    };
    Connection::retry_forever(&pair.config, "cannot send blocks to the peer", work).await
}

pub async fn receive(pair: &PairContext) -> Infallible {
    let work = async |nats: &Connection<'_>| {
        let mut receiver = Receiver {
            pair,
            channel: Channel::open(pair, nats, QUESTION, ANSWER).await?,
            ours: None,
            theirs: None,
            last_error: RepeatedError::default(),
        };
        loop {
            receiver.poll().await?;
            sleep(POLL_INTERVAL).await;
        }
    };
    Connection::retry_forever(&pair.config, "cannot receive the peer's blocks", work).await
}

struct Receiver<'a> {
    pair: &'a PairContext,
    channel: Channel<'a>,
    /// The versions of the two sets at the last merge.
    ours: Option<u64>,
    theirs: Option<u64>,
    last_error: RepeatedError,
}

impl Receiver<'_> {
    /// Fails only if NATS does.
    async fn poll(&mut self) -> Result<()> {
        let known = self.ours;
        let Ok(SharedBlocks { version, .. }) = self.pair.daemon.get(Command::BlockSet { known })
        else {
            return Ok(());
        };
        if self.ours.replace(version) != Some(version) {
            self.theirs = None;
        }
        let Some((response, piece)) = self.request(0).await? else {
            self.last_error.report(format!(
                "blocks are not shared with {}: its `picket sync` is down, or of an earlier release",
                self.pair.peer
            ));
            return Ok(());
        };
        if response.version.is_some() && response.version != self.theirs {
            if let Err(why) = self.copy(&response, piece).await {
                (self.last_error).report(format!("cannot copy the peer's blocks: {why:#}"));
                return Ok(());
            }
            self.theirs = response.version;
        }
        self.last_error.clear();
        Ok(())
    }

    async fn copy(&mut self, first: &Response, mut json: Vec<u8>) -> Result<()> {
        ensure!(first.length < MAX_BODY_BYTES, "they are too large");
        while json.len() < first.length {
            let (next, piece) = (self.request(json.len()).await?).context("it did not respond")?;
            ensure!(
                next.version == first.version && !piece.is_empty(),
                "they changed meanwhile"
            );
            json.extend(piece);
        }
        let set: BlockSet = serde_json::from_slice(&json)?;
        let command = Command::MergeBlocks { fleet_serial: None };
        self.pair.daemon.send::<Merged>(command, &set)?.first()?;
        Ok(())
    }

    async fn request(&mut self, offset: usize) -> Result<Option<(Response, Vec<u8>)>> {
        let request = Request {
            nonce: random_name()?,
            known: self.theirs,
            offset,
        };
        self.channel.send(&request, &[]).await?;
        let deadline = Instant::now() + RESPONSE_TIMEOUT;
        while let Some((response, body)) = self.channel.receive::<Response>(deadline).await? {
            if response.nonce == request.nonce {
                return Ok(Some((response, body)));
            }
            self.channel.refuse(RefusalReason::Replayed);
        }
        Ok(None)
    }
}
