//! Executes commands.

use std::time::{Duration, SystemTime};

use picket_control::reports::{Event, Filter, Flow, HoldRequest};
use picket_control::{Command, InForce, Stored};
use picket_engine::DropReason;

use super::context::CommandContext;
use super::response::{CommandError, Response};
use crate::shared::{EditResult, FlowEdit, Interest, Topics};

/// How often an idle stream checks that its client is still connected.
const HANGUP_CHECK: Duration = Duration::from_millis(50);

pub fn execute(
    context: &CommandContext<'_, '_>,
    command: Command,
    response: &mut Response,
) -> Result<(), CommandError> {
    match command {
        Command::Status => response.item(&context.status()),
        Command::Flows { filter } => context.each_match(&filter, |flow| {
            response.item(&Flow::of(flow, &context.state.policy.snapshot()))
        }),
        Command::Kill { filter, all } => context.kill(&filter, all, response),
        Command::Top {
            filter,
            seconds,
            limit,
        } => context.top(&filter, seconds, limit, response),
        Command::Monitor { filter, events } => {
            context.monitor((Topics::of(&events), &filter), None, response)
        }
        Command::Events {
            filter,
            events,
            since,
            until,
        } => {
            let wanted = (Topics::of(&events), &filter);
            match until {
                Some(until) => context.past_events(wanted, [since.0, until.0], response),
                None => context.monitor(wanted, Some(since.0), response),
            }
        }
        Command::Traffic { filter, since } => context.traffic(&filter, since, response),
        Command::Capture { filter, all } => {
            let topics = if all {
                Topics::ALL_FRAMES
            } else {
                Topics::FRAMES
            };
            context.monitor((topics, &filter), None, response)
        }
        Command::Rollback => context.hold(HoldRequest::default(), response),
        Command::Release => {
            let request = HoldRequest {
                release: true,
                ..HoldRequest::default()
            };
            context.hold(request, response)
        }
        Command::Hold { request } => context.hold(request, response),
        Command::PreviewHold { request } => context.preview_hold(request, response),
        Command::History => {
            (context.state.archive.history().iter()).try_for_each(|it| response.item(it))
        }
        Command::Block { yes, dry_run } => context.block(yes, dry_run, response),
        Command::Blocks => {
            let snapshot = context.state.policy.snapshot();
            (snapshot.blocks().list().iter()).try_for_each(|block| response.item(block))
        }
        Command::Unblock => context.unblock(response),
        Command::BlockSet { known } => response.item(&context.state.policy.blocks.share(known)),
        Command::MergeBlocks { fleet_serial } => context.merge_blocks(fleet_serial, response),
        Command::Policy => response.item(&context.in_force()?),
        Command::Records => (context.tables).scan(|flow| response.item(&Stored(Box::new(*flow)))),
        Command::Pair => context.pair_status(response),
        Command::Tell { heartbeat } => {
            context.pair()?.apply_heartbeat(heartbeat);
            context.pair_status(response)
        }
        Command::Switch { force } => {
            context
                .pair()?
                .hand_over(force)
                .map_err(CommandError::Refused)?;
            context.pair_status(response)
        }
        Command::Outflow => context.send_flows(response),
        Command::Inflow { sides, mirror } => context.receive_flows(&sides, mirror, response),
    }
}

impl CommandContext<'_, '_> {
    fn pair_status(&self, response: &mut Response) -> Result<(), CommandError> {
        response.item(&self.state.pair_status(self.pair()?))
    }

    fn kill(
        &self,
        filter: &Filter,
        all: bool,
        response: &mut Response,
    ) -> Result<(), CommandError> {
        if filter.is_empty() {
            return Err(CommandError::Refused("say which flow to end".into()));
        }
        let mut flows = Vec::new();
        self.each_match(filter, |flow| {
            let is_live = flow.ended().is_none() && !flow.phase().is_finished();
            flows.extend(is_live.then_some(*flow));
            Ok(())
        })?;
        match flows.len() {
            0 => return Err(CommandError::Refused("no live flow matches".into())),
            count @ 2.. if !all => {
                return Err(CommandError::Refused(format!(
                    "{count} flows match, so none was ended: name one by --from ADDRESS:PORT, \
                     or add --all"
                )));
            }
            _ => {}
        }
        let (mut count, kills) = (0, flows.iter().map(|flow| (FlowEdit::Kill, *flow)));
        (self.tables).edit(kills, |_, _, result| {
            count += usize::from(result == EditResult::Done)
        })?;
        log::info!("flows ended by an operator: {count}");
        let snapshot = self.state.policy.snapshot();
        flows.iter().try_for_each(|flow| {
            let mut flow = Flow::of(flow, &snapshot);
            flow.ended = Some(DropReason::Killed);
            response.item(&flow)
        })
    }

    /// Streams events. With `since`, the recorded ones come first.
    fn monitor(
        &self,
        (topics, filter): (Topics, &Filter),
        since: Option<SystemTime>,
        response: &mut Response,
    ) -> Result<(), CommandError> {
        if since.is_none() {
            self.check(filter)?;
        }
        let snapshot = self.state.policy.snapshot();
        let (mut generation, matcher) = (snapshot.generation(), filter.resolve(&snapshot));
        drop(snapshot);
        let subscription = self.bus.subscribe(Interest {
            topics,
            filter: matcher,
        });
        let recorded = since.map(|since| [since, SystemTime::now()]);
        response.listening()?;
        if let Some(period) = recorded {
            self.past_events((topics, filter), period, response)?;
        }
        while let Some(events) = subscription.take(HANGUP_CHECK) {
            (events.iter())
                .filter(|(_, event)| recorded.is_none_or(|[_, until]| event.time.0 > until))
                .try_for_each(|(_, event)| response.item(event))?;
            if let lost @ 1.. = subscription.take_losses() {
                response.item(&Event::lost(lost))?;
            }
            response.pause(Duration::ZERO)?;
            // A Service's backends change while the stream runs.
            let snapshot = self.state.policy.snapshot();
            if std::mem::replace(&mut generation, snapshot.generation()) != generation {
                subscription.set_filter(filter.resolve(&snapshot));
            }
        }
        Ok(())
    }

    fn in_force(&self) -> Result<InForce, CommandError> {
        let policy = self.state.policy;
        let unkept =
            |error| CommandError::Refused(format!("cannot write the policy in force: {error}"));
        Ok(InForce {
            folder: self.state.archive.flush().map_err(unkept)?,
            sides: self.sides.clone(),
            mode: policy.mode(),
            held: policy.summary.load().hold.is_some(),
        })
    }
}
