//! Answers the other box's questions with this box's flows.

use std::convert::Infallible;
use std::mem;
use std::time::Duration;

use anyhow::Result;
use picket_control::{Batch, FlowReader, Monotonic, Stage};
use picket_service::secret::random_name;
use tokio::time::Instant;

use super::Pair;
use super::exchange::{Answer, Line, Pull, Question};
use crate::bus::Bus;
use crate::lock::lock;
use crate::metrics::Refusal;

/// After this long without a pull, the other box has gone.
const PATIENCE: Duration = Duration::from_secs(30);

/// One copy, and the changes after it.
struct Feed {
    outlet: FlowReader,
    ticket: String,
    next: u64,
    pulled: Instant,
    /// When its last batch was made.
    ended: Option<Monotonic>,
}

struct Source<'a> {
    pair: &'a Pair,
    ticket: String,
    feed: Option<Feed>,
}

pub async fn run(pair: &Pair) -> Infallible {
    let work = async |bus: &Bus<'_>| {
        let mut line = Line::answering(pair, bus).await?;
        let mut source = Source {
            pair,
            ticket: random_name()?,
            feed: None,
        };
        loop {
            if let Some((question, _)) = line.hear(Instant::now() + PATIENCE).await? {
                source.answer(question, &line).await?;
            }
            source
                .feed
                .take_if(|feed| feed.pulled.elapsed() >= PATIENCE);
        }
    };
    Bus::keep(&pair.config, "the other box gets no flows", work).await
}

impl Source<'_> {
    async fn answer(&mut self, question: Question, line: &Line<'_>) -> Result<()> {
        let mut sides = None;
        let batch = match question.pull {
            None => None,
            Some(pull) if pull.ticket == self.ticket => {
                let ticket = mem::replace(&mut self.ticket, random_name()?);
                self.feed = FlowReader::open(&self.pair.daemon).ok().map(|outlet| Feed {
                    outlet,
                    ticket,
                    next: 0,
                    pulled: Instant::now(),
                    ended: None,
                });
                sides = self.feed.as_ref().map(|feed| feed.outlet.sides.clone());
                self.next_batch(&pull)
            }
            Some(pull) if self.feed.as_ref().is_some_and(|feed| feed.expects(&pull)) => {
                self.next_batch(&pull)
            }
            // It may also be that this process has started again, so the other box is told.
            Some(_) => {
                line.refuse(Refusal::Replayed);
                None
            }
        };
        let state = self.pair.state();
        let answer = Answer {
            nonce: question.nonce,
            is_active: state.is_active(),
            has_news: state.unshared.is_some() && state.status.is_some(),
            ticket: self.ticket.clone(),
            sides,
        };
        line.say(&answer, batch.as_ref().map_or(&[], Batch::bytes))
            .await
    }

    /// `None` ends the feed.
    fn next_batch(&mut self, pull: &Pull) -> Option<Batch> {
        let mut feed = self.feed.take()?;
        let mut state = lock(&self.pair.state);
        state.standby_ready = pull.is_ready.then(Monotonic::now);
        if let Some(ended) = feed.ended {
            // This pull shows that the last batch has been applied.
            state.unshared.take_if(|active| *active < ended);
            return None;
        }
        drop(state);
        let batch = feed.outlet.next_batch().ok()?;
        feed.ended = (batch.stage() == Stage::Over).then(Monotonic::now);
        (feed.next, feed.pulled) = (feed.next + 1, Instant::now());
        self.feed = Some(feed);
        Some(batch)
    }
}

impl Feed {
    fn expects(&self, pull: &Pull) -> bool {
        pull.ticket == self.ticket && pull.number == self.next
    }
}
