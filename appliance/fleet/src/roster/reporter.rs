//! Stores this box's report in NATS every second.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use picket_control::Command;
use picket_control::reports::{self, Status};
use picket_service::monitoring::Monitoring;
use tokio::time::sleep;

use super::report::{BOXES, Report, Role};
use crate::config::{BoxConfig, Config};
use crate::connection::{Bucket, Connection};
use crate::lock::lock;
use crate::metrics::Metrics;
use crate::revision::Progress;

const INTERVAL: Duration = Duration::from_secs(1);
/// Far longer than the largest policy takes to load.
const LOAD_TIME: Duration = Duration::from_secs(30);

pub struct Reporter {
    this_box: BoxConfig,
    progress: Arc<Mutex<Progress>>,
    metrics: Metrics,
    monitoring: Arc<Monitoring>,
    /// The daemon's revision, and when it last changed or was the latest.
    in_force: (Option<String>, Instant),
}

impl Reporter {
    pub fn new(
        this_box: BoxConfig,
        progress: Arc<Mutex<Progress>>,
        metrics: Metrics,
        monitoring: Arc<Monitoring>,
    ) -> Self {
        Self {
            this_box,
            progress,
            metrics,
            monitoring,
            in_force: (None, Instant::now()),
        }
    }

    pub async fn run(mut self, config: &Config) -> Infallible {
        let work = async |nats: &Connection<'_>| {
            let ended = self.keep_reporting(nats).await;
            self.metrics.nats_up.set(0);
            self.monitoring.set_ready(false);
            ended
        };
        Connection::retry_forever(config, "cannot report to `picket fleet`", work).await
    }

    async fn keep_reporting(&mut self, nats: &Connection<'_>) -> Result<Infallible> {
        let store = nats.open_or_create(Bucket::State).await?;
        let key = format!("{BOXES}.{}", self.this_box.name);
        loop {
            let report = self.report();
            store.put(&key, serde_json::to_vec(&report)?.into()).await?;
            self.metrics.nats_up.set(1);
            self.monitoring.set_ready(report.role.is_some());
            sleep(INTERVAL).await;
        }
    }

    fn report(&mut self) -> Report {
        let mut report = match self.this_box.daemon().begin(Command::Status, INTERVAL) {
            Ok((status, _)) => Report::from_status(status),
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
    fn from_status(status: Status) -> Self {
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
