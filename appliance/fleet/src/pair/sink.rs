//! Takes the other box's flows, whenever it has some that this one lacks.
//!
//! A standby mirrors the active box. But a box that has been active first hands over what it has,
//! and the other merges that into its own. So neither a switch-over nor the end of a split loses the
//! flows that only one of them saw.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result};
use picket_control::{Batch, FlowWriter, Stage};
use picket_service::secret::random_name;
use picket_service::trouble::Trouble;
use tokio::time::{Instant, sleep};

use super::Pair;
use super::exchange::{Answer, Line, Pull, Question};
use crate::bus::Bus;
use crate::metrics::Refusal;

const PAUSE: Duration = Duration::from_millis(200);
/// The other box answers within a fraction of a second, even with nothing to say.
const PATIENCE: Duration = Duration::from_secs(2);

pub async fn run(pair: &Pair) -> Infallible {
    let work = async |bus: &Bus<'_>| {
        let mut sink = Sink {
            pair,
            line: Line::asking(pair, bus).await?,
            trouble: Trouble::default(),
        };
        loop {
            sink.look().await?;
            sleep(PAUSE).await;
        }
    };
    Bus::keep(&pair.config, "no flows come from the other box", work).await
}

struct Sink<'a> {
    pair: &'a Pair,
    line: Line<'a>,
    trouble: Trouble,
}

impl Sink<'_> {
    /// Fails only if NATS does.
    async fn look(&mut self) -> Result<()> {
        let peer = &self.pair.peer;
        let Some((theirs, _)) = self.ask(None).await? else {
            let hint = "is its `picket sync` running, with the same key?";
            self.trouble
                .report(format!("{peer} does not answer: {hint}"));
            return Ok(());
        };
        let ours = self.pair.state();
        let is_mirror = theirs.is_active && ours.unshared.is_none();
        let is_merge = theirs.has_news && (ours.is_active() || !theirs.is_active);
        if ours.status.is_some()
            && (is_mirror || is_merge)
            && let Err(why) = self.copy(theirs.ticket, is_mirror).await
        {
            (self.trouble).report(format!("the flows of {peer} must be copied again: {why:#}"));
        }
        Ok(())
    }

    async fn copy(&mut self, ticket: String, mut is_mirror: bool) -> Result<()> {
        let (mut intake, mut stage) = (None, Stage::Copying);
        for number in 0.. {
            let status = self.pair.state().status;
            let pull = Pull {
                ticket: ticket.clone(),
                number,
                is_ready: status.is_some_and(|it| it.in_step && it.linked && it.unfit.is_none()),
            };
            let (theirs, body) = self.ask(Some(pull)).await?.context("no answer came")?;
            let is_active = self.pair.state().is_active();
            is_mirror &= !is_active;
            // Merging would never put a standby in step.
            if stage == Stage::Over || theirs.is_active && !is_active && !is_mirror {
                break;
            }
            let batch = Batch::from_bytes(body).ok().context("it broke off")?;
            if let Some(sides) = theirs.sides {
                intake = Some(FlowWriter::open(&self.pair.daemon, sides, is_mirror)?);
            }
            intake
                .as_mut()
                .context("it named no sides")?
                .apply(&batch)?;
            if stage == Stage::Copying && batch.stage() != Stage::Copying {
                log::info!("copied the flows of {}", self.pair.peer);
                self.pair.metrics.copies.inc();
                self.trouble.clear();
            }
            stage = batch.stage();
        }
        Ok(())
    }

    async fn ask(&mut self, pull: Option<Pull>) -> Result<Option<(Answer, Vec<u8>)>> {
        let question = Question {
            nonce: random_name()?,
            pull,
        };
        self.line.say(&question, &[]).await?;
        let deadline = Instant::now() + PATIENCE;
        while let Some((answer, body)) = self.line.hear::<Answer>(deadline).await? {
            if answer.nonce == question.nonce {
                return Ok(Some((answer, body)));
            }
            self.line.refuse(Refusal::Replayed);
        }
        Ok(None)
    }
}
