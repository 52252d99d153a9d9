//! Copies the peer's flows whenever it has some that this box lacks.
//!
//! A standby mirrors the active box. But a box that has been active first hands over its own flows,
//! which the peer merges into its table. So neither a switchover nor the end of a split brain loses
//! flows that only one box saw.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result};
use picket_control::{Batch, FlowWriter, Stage};
use picket_service::logging::RepeatedError;
use picket_service::secret::random_name;
use tokio::time::{Instant, sleep};

use super::channel::{Channel, Pull, Request, Response};
use super::context::PairContext;
use crate::connection::Connection;
use crate::metrics::RefusalReason;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The peer responds within a fraction of a second, even if it has no flows to send.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn run(pair: &PairContext) -> Infallible {
    let work = async |nats: &Connection<'_>| {
        let mut receiver = FlowReceiver {
            pair,
            channel: Channel::client(pair, nats).await?,
            last_error: RepeatedError::default(),
        };
        loop {
            receiver.poll().await?;
            sleep(POLL_INTERVAL).await;
        }
    };
    Connection::retry_forever(&pair.config, "cannot receive the peer's flows", work).await
}

struct FlowReceiver<'a> {
    pair: &'a PairContext,
    channel: Channel<'a>,
    last_error: RepeatedError,
}

impl FlowReceiver<'_> {
    /// Fails only if NATS does.
    async fn poll(&mut self) -> Result<()> {
        let peer = &self.pair.peer;
        let Some((theirs, _)) = self.request(None).await? else {
            let hint = "is its `picket sync` running, with the same key?";
            self.last_error
                .report(format!("{peer} does not answer: {hint}"));
            return Ok(());
        };
        let ours = self.pair.state();
        let is_mirror = theirs.is_active && ours.unsent_until.is_none();
        let is_merge = theirs.has_unsent_flows && (ours.is_active() || !theirs.is_active);
        if ours.status.is_some()
            && (is_mirror || is_merge)
            && let Err(why) = self.copy(theirs.ticket, is_mirror).await
        {
            (self.last_error).report(format!("the flows of {peer} must be copied again: {why:#}"));
        }
        Ok(())
    }

    async fn copy(&mut self, ticket: String, mut is_mirror: bool) -> Result<()> {
        let (mut writer, mut stage) = (None, Stage::Copying);
        for number in 0.. {
            let status = self.pair.state().status;
            let pull = Pull {
                ticket: ticket.clone(),
                number,
                is_ready: status.is_some_and(|it| it.in_step && it.linked && it.unfit.is_none()),
            };
            let (theirs, body) = self
                .request(Some(pull))
                .await?
                .context("it did not respond")?;
            let is_active = self.pair.state().is_active();
            is_mirror &= !is_active;
            // A standby must mirror the active box: a merge would not remove the flows that have
            // ended.
            if stage == Stage::Over || theirs.is_active && !is_active && !is_mirror {
                break;
            }
            let batch = Batch::from_bytes(body).ok().context("it ended the copy")?;
            if let Some(sides) = theirs.sides {
                writer = Some(FlowWriter::open(&self.pair.daemon, sides, is_mirror)?);
            }
            writer
                .as_mut()
                .context("its first batch lists no sides")?
                .apply(&batch)?;
            if stage == Stage::Copying && batch.stage() != Stage::Copying {
                log::info!("copied the flows of {}", self.pair.peer);
                self.pair.metrics.copies.inc();
                self.last_error.clear();
            }
            stage = batch.stage();
        }
        Ok(())
    }

    async fn request(&mut self, pull: Option<Pull>) -> Result<Option<(Response, Vec<u8>)>> {
        let request = Request {
            nonce: random_name()?,
            pull,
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
