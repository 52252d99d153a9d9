//! What each command does.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use picket_engine::{DropReason, ForwardReason, Record, Verdict};
use picket_model::text::Plain;
use picket_policy::Side;

use super::protocol::{Command, InForce, Stored};
use super::server::{Answer, Failure, Services};
use crate::events::{Interest, Topics};
use crate::flows::{Edit, Effect};
use crate::reload::Wish;
use crate::reports::{Connection, Event, Filter, Flow, PolicyStatus, PortState, Status};
use crate::status::PortStatus;

/// How often a quiet stream looks whether its client is still there.
const LOOK: Duration = Duration::from_millis(50);

impl Services<'_, '_> {
    pub(super) fn carry_out(&self, command: Command, answer: &mut Answer) -> Result<(), Failure> {
        match command {
            Command::Status => answer.item(&self.status()),
            Command::Flows { filter } => self.each_match(&filter, |flow| {
                answer.item(&Flow::of(flow, &self.sources.policy.snapshot()))
            }),
            Command::Kill { filter, all } => self.kill(&filter, all, answer),
            Command::Top {
                filter,
                seconds,
                limit,
            } => self.top(&filter, seconds, limit, answer),
            Command::Monitor { filter, events } => {
                self.monitor(Topics::of(&events), filter, answer)
            }
            Command::Capture { filter } => self.monitor(Topics::FRAMES, filter, answer),
            Command::Rollback => self.petition(Wish::Rollback, answer),
            Command::Release => self.petition(Wish::Release, answer),
            Command::Policy => answer.item(&self.in_force()?),
            Command::Records => (self.tables).scan(|flow| answer.item(&Stored(Box::new(*flow)))),
            Command::Pair => self.pair_status(answer),
            Command::Tell { word } => {
                self.pair()?.hear(word);
                self.pair_status(answer)
            }
            Command::Switch { force } => {
                self.pair()?.give_way(force).map_err(Failure::Refused)?;
                self.pair_status(answer)
            }
            Command::Outflow => self.outflow(answer),
            Command::Inflow { sides, mirror } => self.inflow(&sides, mirror, answer),
        }
    }

    fn pair_status(&self, answer: &mut Answer) -> Result<(), Failure> {
        answer.item(&self.sources.status_in(self.pair()?))
    }

    /// Refuses a filter with a misspelt cluster, which would seem to show that nothing is there.
    pub(super) fn check(&self, filter: &Filter) -> Result<(), Failure> {
        let snapshot = self.sources.policy.snapshot();
        let Some(unknown) = (filter.clusters()).find(|name| snapshot.cluster_id(name).is_none())
        else {
            return Ok(());
        };
        let known = snapshot.policy().clusters().iter();
        let known: Vec<_> = known.map(|cluster| cluster.name.as_str()).collect();
        Err(Failure::Refused(format!(
            "no cluster is named `{}`: give an address, or start with one of {}",
            Plain(unknown),
            known.join(", ")
        )))
    }

    pub(super) fn each_match(
        &self,
        filter: &Filter,
        mut visit: impl FnMut(&Record) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.check(filter)?;
        let (snapshot, takes_all) = (self.sources.policy.snapshot(), filter.is_empty());
        self.tables.scan(|flow| {
            match takes_all || filter.matches(&Connection::of_flow(flow, &snapshot)) {
                true => visit(flow),
                false => Ok(()),
            }
        })
    }

    fn kill(&self, filter: &Filter, all: bool, answer: &mut Answer) -> Result<(), Failure> {
        if filter.is_empty() {
            return Err(Failure::Refused("say which flow to end".into()));
        }
        let mut flows = Vec::new();
        self.each_match(filter, |flow| {
            let is_live = flow.ended().is_none() && !flow.phase().is_finished();
            flows.extend(is_live.then_some(*flow));
            Ok(())
        })?;
        match flows.len() {
            0 => return Err(Failure::Refused("no live flow matches".into())),
            count @ 2.. if !all => {
                return Err(Failure::Refused(format!(
                    "{count} flows match, so none was ended: name one by --from ADDRESS:PORT, \
                     or add --all"
                )));
            }
            _ => {}
        }
        let (mut count, kills) = (0, flows.iter().map(|flow| (Edit::Kill, *flow)));
        (self.tables).edit(kills, |_, _, effect| {
            count += usize::from(effect == Effect::Done)
        })?;
        log::info!("flows ended by an operator: {count}");
        let snapshot = self.sources.policy.snapshot();
        flows.iter().try_for_each(|flow| {
            let mut flow = Flow::of(flow, &snapshot);
            flow.ended = Some(DropReason::Killed);
            answer.item(&flow)
        })
    }

    fn monitor(&self, topics: Topics, filter: Filter, answer: &mut Answer) -> Result<(), Failure> {
        self.check(&filter)?;
        let subscription = self.feed.subscribe(Interest { topics, filter });
        answer.listening()?;
        while let Some(events) = subscription.take(LOOK) {
            events.iter().try_for_each(|event| answer.item(event))?;
            if let lost @ 1.. = subscription.take_losses() {
                answer.item(&Event::lost(lost))?;
            }
            answer.pause(Duration::ZERO)?;
        }
        Ok(())
    }

    fn petition(&self, wish: Wish, answer: &mut Answer) -> Result<(), Failure> {
        let granted = self.sources.policy.petition(wish);
        self.requests.doorbell.ring();
        loop {
            match granted.try_recv() {
                Ok(outcome) => break outcome.map_err(Failure::Refused)?,
                Err(_) => answer.pause(Duration::from_millis(5))?,
            }
        }
        answer.item(&self.policy_status())
    }

    fn in_force(&self) -> Result<InForce, Failure> {
        let policy = self.sources.policy;
        let unkept = |error| Failure::Refused(format!("cannot write the policy in force: {error}"));
        Ok(InForce {
            folder: policy.archive.flush().map_err(unkept)?,
            sides: self.sides.clone(),
            mode: self.sources.mode,
            held: policy.summary.load().is_held,
        })
    }

    fn policy_status(&self) -> PolicyStatus {
        let policy = self.sources.policy;
        let summary = policy.summary.load();
        PolicyStatus {
            revision: summary.revision.clone(),
            rules: summary.rules,
            endpoints: summary.endpoints,
            age_seconds: summary.written.elapsed().unwrap_or_default().as_secs(),
            held: summary.is_held,
            refused: policy.refusal.load().as_deref().cloned(),
        }
    }

    fn packets(&self, verdict: Verdict) -> u64 {
        let of_side = |side| self.sources.sum(|c| c.packets(Side(side as u8), verdict));
        (0..self.sides.len()).map(of_side).sum()
    }

    fn status(&self) -> Status {
        let sources = self.sources;
        let by_reason = |verdict: fn(DropReason) -> Verdict| {
            let counts =
                (DropReason::ALL.iter()).map(|&reason| (reason, self.packets(verdict(reason))));
            counts.filter(|(_, count)| *count > 0).collect()
        };
        let port = |port: &PortStatus| PortState {
            interface: port.name.clone(),
            up: port.carrier.load(Relaxed),
            xdp_mode: port.mode.to_string(),
            socket_mode: port.socket_mode.into(),
            queues: port.probes.len(),
        };
        let (readiness, unsaved) = (sources.readiness(), sources.saving_fails.load(Relaxed));
        let unsaved = unsaved.then(|| "flows cannot be saved in runtime_dir: see the log".into());
        let passages = ForwardReason::ALL.iter().copied().map(Verdict::Forward);
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            uptime_seconds: sources.clock.uptime().as_secs(),
            ready: readiness.is_ok(),
            problems: readiness.err().into_iter().chain(unsaved).collect(),
            mode: sources.mode,
            pair: sources.pair.map(|pair| sources.status_in(pair)),
            policy: self.policy_status(),
            ports: sources.ports.iter().map(port).collect(),
            cores: sources.crew.posts.iter().map(|post| post.core).collect(),
            flows: sources.sum(|counters| counters.flows.get()),
            flows_limit: sources.sum(|counters| counters.flow_capacity.get()),
            forwarded: passages.map(|verdict| self.packets(verdict)).sum(),
            dropped: by_reason(Verdict::Drop),
            audited: by_reason(Verdict::Audit),
        }
    }
}
