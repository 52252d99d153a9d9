//! Sends this box's flows to the peer, as the peer requests them.

use std::convert::Infallible;
use std::mem;
use std::time::Duration;

use anyhow::Result;
use picket_control::{Batch, FlowReader, Monotonic, Stage};
use picket_service::secret::random_name;
use tokio::time::Instant;

use super::channel::{Channel, Pull, Request, Response};
use super::context::PairContext;
use crate::connection::Connection;
use crate::lock::lock;
use crate::metrics::RefusalReason;

/// A transfer is dropped after this long without a request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// One full copy, and the changes that follow it.
struct Transfer {
    reader: FlowReader,
    ticket: String,
    next: u64,
    pulled: Instant,
    /// When its final batch was created.
    ended: Option<Monotonic>,
}

struct FlowSender<'a> {
    pair: &'a PairContext,
    ticket: String,
    transfer: Option<Transfer>,
}

pub async fn run(pair: &PairContext) -> Infallible {
    let work = async |nats: &Connection<'_>| {
        let mut channel = Channel::server(pair, nats).await?;
        let mut sender = FlowSender {
            pair,
            ticket: random_name()?,
            transfer: None,
        };
        loop {
            if let Some((request, _)) = channel.receive(Instant::now() + IDLE_TIMEOUT).await? {
                sender.respond(request, &channel).await?;
            }
            sender
                .transfer
                .take_if(|transfer| transfer.pulled.elapsed() >= IDLE_TIMEOUT);
        }
    };
    Connection::retry_forever(&pair.config, "cannot send flows to the peer", work).await
}

impl FlowSender<'_> {
    async fn respond(&mut self, request: Request, channel: &Channel<'_>) -> Result<()> {
        let mut sides = None;
        let batch = match request.pull {
            None => None,
            Some(pull) if pull.ticket == self.ticket => {
                let ticket = mem::replace(&mut self.ticket, random_name()?);
                self.transfer = FlowReader::open(&self.pair.daemon)
                    .ok()
                    .map(|reader| Transfer {
                        reader,
                        ticket,
                        next: 0,
                        pulled: Instant::now(),
                        ended: None,
                    });
                sides = self
                    .transfer
                    .as_ref()
                    .map(|transfer| transfer.reader.sides.clone());
                self.next_batch(&pull)
            }
            Some(pull)
                if self
                    .transfer
                    .as_ref()
                    .is_some_and(|transfer| transfer.expects(&pull)) =>
            {
                self.next_batch(&pull)
            }
            // This process may also have restarted, so the peer still gets a response.
            Some(_) => {
                channel.refuse(RefusalReason::Replayed);
                None
            }
        };
        let state = self.pair.state();
        let response = Response {
            nonce: request.nonce,
            is_active: state.is_active(),
            has_unsent_flows: state.unsent_until.is_some() && state.status.is_some(),
            ticket: self.ticket.clone(),
            sides,
        };
        channel
            .send(&response, batch.as_ref().map_or(&[], Batch::bytes))
            .await
    }

    /// `None` ends the transfer.
    fn next_batch(&mut self, pull: &Pull) -> Option<Batch> {
        let mut transfer = self.transfer.take()?;
        let mut state = lock(&self.pair.state);
        state.standby_ready = pull.is_ready.then(Monotonic::now);
        if let Some(ended) = transfer.ended {
            // This request shows that the peer has applied the final batch.
            state.unsent_until.take_if(|active| *active < ended);
            return None;
        }
        drop(state);
        let batch = transfer.reader.next_batch().ok()?;
        transfer.ended = (batch.stage() == Stage::Over).then(Monotonic::now);
        (transfer.next, transfer.pulled) = (transfer.next + 1, Instant::now());
        self.transfer = Some(transfer);
        Some(batch)
    }
}

impl Transfer {
    fn expects(&self, pull: &Pull) -> bool {
        pull.ticket == self.ticket && pull.number == self.next
    }
}
