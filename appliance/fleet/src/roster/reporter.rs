//! Keeps this box's entry in the roster current.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use picket_daemon::control::Command;
use picket_daemon::reports::{self, Status};
use picket_plumbing::pages::Pages;
use tokio::time::sleep;

use super::{BOXES, Report, Role};
use crate::Config;
use crate::bus::{Bucket, Bus};
use crate::config::Member;
use crate::job::lock;
use crate::metrics::Metrics;
use crate::revision::Problem;

const INTERVAL: Duration = Duration::from_secs(1);

pub struct Reporter {
    pub member: Member,
    pub policy_problem: Problem,
    pub metrics: Metrics,
    pub pages: Arc<Pages>,
}

impl Reporter {
    pub async fn run(&self, config: &Config) -> Infallible {
        let work = async |bus: &Bus<'_>| {
            let ended = self.keep_reporting(bus).await;
            self.metrics.nats_up.set(0);
            self.pages.set_ready(false);
            ended
        };
        Bus::keep(config, "`picket fleet` does not hear of this box", work).await
    }

    async fn keep_reporting(&self, bus: &Bus<'_>) -> Result<Infallible> {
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

    fn report(&self) -> Report {
        let mut report = match self.member.daemon().begin(Command::Status, INTERVAL) {
            Ok((status, _)) => Report::of(status),
            Err(why) => Report {
                problems: vec![why.to_string()],
                ..Report::default()
            },
        };
        report.problems.extend(lock(&self.policy_problem).clone());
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
