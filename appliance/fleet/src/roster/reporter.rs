//! Keeps this box's entry in the roster current.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use picket_control::Command;
use picket_control::reports::{self, Status};
use picket_service::pages::Pages;
use tokio::time::sleep;

use super::{BOXES, Report, Role};
use crate::Config;
use crate::bus::{Bucket, Bus};
use crate::config::Member;
use crate::lock::lock;
use crate::metrics::Metrics;
use crate::revision::Progress;

const INTERVAL: Duration = Duration::from_secs(1);
/// Far longer than the largest policy takes to load.
const LOAD_TIME: Duration = Duration::from_secs(30);

pub struct Reporter {
    member: Member,
    progress: Arc<Mutex<Progress>>,
    metrics: Metrics,
    pages: Arc<Pages>,
    /// The daemon's revision, and when that was last new or the latest.
    in_force: (Option<String>, Instant),
}

impl Reporter {
    pub fn new(
        member: Member,
        progress: Arc<Mutex<Progress>>,
        metrics: Metrics,
        pages: Arc<Pages>,
    ) -> Self {
        Self {
            member,
            progress,
            metrics,
            pages,
            in_force: (None, Instant::now()),
        }
    }

    pub async fn run(mut self, config: &Config) -> Infallible {
        let work = async |bus: &Bus<'_>| {
            let ended = self.keep_reporting(bus).await;
            self.metrics.nats_up.set(0);
            self.pages.set_ready(false);
            ended
        };
        Bus::keep(config, "`picket fleet` does not hear of this box", work).await
    }

    async fn keep_reporting(&mut self, bus: &Bus<'_>) -> Result<Infallible> {
        let store = bus.open_or_make(Bucket::State).await?;
        let key = format!("{BOXES}.{}", self.member.name);
        loop {
            let report = self.report();
            store.put(&key, serde_json::to_vec(&report)?.into()).await?;
            self.metrics.nats_up.set(1);
            self.pages.set_ready(report.role.is_some());
            sleep(INTERVAL).await;
        }
    }

    fn report(&mut self) -> Report {
        let mut report = match self.member.daemon().begin(Command::Status, INTERVAL) {
            Ok((status, _)) => Report::of(status),
            Err(why) => Report {
                problems: vec![why.to_string()],
                ..Report::default()
            },
        };
        let Progress { revision, problem } = lock(&self.progress).clone();
        let is_latest = revision.is_none_or(|it| report.revision.as_deref() == Some(&it));
        if is_latest || report.revision != self.in_force.0 {
            self.in_force = (report.revision.clone(), Instant::now());
        }
        if report.problems.is_empty() && self.in_force.1.elapsed() > LOAD_TIME {
            let hint = "is `policy` the same folder in picket.toml and fleet.toml?";
            report
                .problems
                .push(format!("the daemon does not load new revisions: {hint}"));
        }
        report.problems.extend(problem);
        report
    }
}

impl Report {
    fn of(status: Status) -> Self {
        let (policy, mut problems) = (status.policy, status.problems);
        problems.extend(
            policy
                .refused
                .map(|why| format!("a revision is refused: {why}")),
        );
        problems.extend(policy.held.then(|| "a rollback holds its rules".into()));
        let down = status.ports.iter().filter(|port| !port.up);
        problems.extend(down.map(|port| format!("{} has no link", port.interface)));
        let role = match status.pair {
            None => Role::Single,
            Some(pair) if pair.role == reports::Role::Standby => Role::Standby,
            Some(pair) => {
                problems.extend((!pair.standby_ready).then(|| "no standby is ready".into()));
                Role::Active
            }
        };
        Self {
            version: Some(status.version),
            revision: Some(policy.revision),
            role: Some(role),
            flows: Some(status.flows),
            problems,
        }
    }
}
