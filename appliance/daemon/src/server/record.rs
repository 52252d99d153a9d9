//! Answers from the traffic record: its rows, and past events.

use std::time::{Duration, SystemTime};

use picket_control::reports::{Event, EventKind, Filter, Matcher};
use picket_model::Timestamp;
use picket_traffic::{Item, Recorder, RowFilter};

use super::context::CommandContext;
use super::response::{CommandError, Response};
use crate::shared::Topics;

/// Long enough for the dispatcher to take the latest events from the workers' rings.
const SETTLE: Duration = Duration::from_millis(150);

impl CommandContext<'_, '_> {
    fn recorder(&self) -> Result<&Recorder, CommandError> {
        let off =
            "picket keeps no record: remove `enabled = false` under [traffic], and restart it";
        (self.state.recorder).ok_or_else(|| CommandError::Refused(off.into()))
    }

    /// A name that is gone may still be in the record, so names are checked only if nothing matches.
    pub(super) fn traffic(
        &self,
        filter: &Filter,
        since: Timestamp,
        response: &mut Response,
    ) -> Result<(), CommandError> {
        let (rows, mut is_empty) = (RowFilter::new(filter, &self.state.policy.snapshot()), true);
        self.recorder()?.traffic(since, |item| match &item {
            Item::Row(row) if !rows.matches(&row.key) => Ok(()),
            Item::Coverage(_) if is_empty => self.check(filter).and_then(|()| response.item(&item)),
            _ => {
                is_empty = false;
                response.item(&item)
            }
        })
    }

    /// Sends the events of a period, and then one that counts those that were lost.
    pub(super) fn past_events(
        &self,
        (topics, filter): (Topics, &Filter),
        period: [SystemTime; 2],
        response: &mut Response,
    ) -> Result<(), CommandError> {
        let recorder = self.recorder()?;
        let matcher: Matcher = filter.resolve(&self.state.policy.snapshot());
        response.pause(SETTLE)?;
        let mut is_empty = true;
        let gaps = recorder.events(period, |event| {
            let is_chosen =
                matcher.is_empty() || event.connection.iter().any(|it| matcher.matches(it));
            is_empty &= !is_chosen;
            match is_chosen && topics.has(event.event as usize) {
                true => response.item(&event),
                false => Ok(()),
            }
        })?;
        if is_empty {
            self.check(filter)?;
        }
        let wants = |are_denials| {
            let mut kinds = EventKind::VERDICTS.into_iter();
            kinds.any(|kind| kind.is_denial() == are_denials && topics.has(kind as usize))
        };
        let lost = [false, true].into_iter().zip(gaps.lost);
        if let lost @ 1.. = lost
            .filter(|(class, _)| wants(*class))
            .map(|(_, count)| count)
            .sum()
        {
            response.item(&Event::lost(lost))?;
        }
        gaps.unreadable.map_or(Ok(()), |why| {
            let message = format!("only the events in memory could be read: {why}");
            Err(CommandError::Refused(message))
        })
    }
}
