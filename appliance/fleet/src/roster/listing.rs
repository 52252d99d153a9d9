//! `picket fleet`. Users parse the JSON output, so its fields must not be renamed or removed.

use std::fmt::{self, Display, Formatter};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use async_nats::jetstream::kv::{Entry, Operation};
use futures_util::{StreamExt, TryStreamExt, stream};
use picket_model::Name;
use picket_model::text::Plain;
use picket_service::runtime;
use serde::Serialize;

use super::report::{BOXES, Report, Role};
use crate::config::Config;
use crate::connection::{self, Bucket, Connection};
use crate::revision::{HEAD_KEY, parse_unverified};

/// A box reports every second, and counts as silent after this long.
const SILENCE: Duration = Duration::from_secs(10);
const CONCURRENT_READS: usize = 16;

#[derive(Serialize)]
pub struct Roster {
    fleet: String,
    /// The latest revision in NATS.
    published: Option<Name>,
    boxes: Vec<BoxEntry>,
}

#[derive(Serialize)]
struct BoxEntry {
    name: String,
    healthy: bool,
    /// The time since its last report.
    age_seconds: u64,
    #[serde(flatten)]
    report: Report,
}

impl Roster {
    pub fn read(config: &Config) -> Result<Self> {
        runtime::block_on(async {
            let nats = Connection::connect(config).await?;
            let state = nats.open(Bucket::State).await;
            let state = state.context("no box may have run `picket sync` for this fleet yet")?;
            let mut names = connection::keys(&state, BOXES).await?;
            names.sort();
            let entries = stream::iter(&names).map(|name| state.entry(format!("{BOXES}.{name}")));
            let entries: Vec<_> = entries.buffered(CONCURRENT_READS).try_collect().await?;
            let boxes = names.into_iter().zip(entries);
            // A fleet need not have an exporter.
            let head = match nats.open(Bucket::Policy).await {
                Ok(policy) => policy.get(HEAD_KEY).await?,
                Err(_) => None,
            };
            Ok(Self {
                fleet: config.fleet.to_string(),
                published: head.and_then(|signed| Some(parse_unverified(&signed)?.revision)),
                boxes: boxes
                    .filter_map(|(name, entry)| BoxEntry::new(name, entry?))
                    .collect(),
            })
        })
    }

    pub fn is_healthy(&self) -> bool {
        self.boxes.iter().all(|listed| listed.healthy)
    }
}

impl BoxEntry {
    fn new(name: String, entry: Entry) -> Option<Self> {
        let mut report = serde_json::from_slice(&entry.value).unwrap_or_else(|_| Report {
            problems: vec!["its report cannot be read".into()],
            ..Report::default()
        });
        let age = SystemTime::from(entry.created).elapsed();
        let age = Duration::from_secs(age.unwrap_or_default().as_secs());
        if age >= SILENCE {
            let silence = format!("silent for {}", humantime::format_duration(age));
            report.problems.insert(0, silence);
        }
        (entry.operation == Operation::Put).then_some(Self {
            name,
            healthy: report.problems.is_empty(),
            age_seconds: age.as_secs(),
            report,
        })
    }
}

impl Display for Roster {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.published {
            Some(revision) => writeln!(f, "fleet {}, at revision {}", self.fleet, Plain(revision)),
            None => writeln!(f, "fleet {}, with no published revision", self.fleet),
        }?;
        let names = self.boxes.iter().map(|listed| listed.name.len());
        let width = names.max().unwrap_or_default().max(3);
        let mut row = |cells: [&str; 5]| {
            let [name, revision, role, flows, health] = cells.map(Plain);
            writeln!(
                f,
                "{name:width$}  {revision:32}  {role:7}  {flows:>9}  {health}"
            )
        };
        row(["BOX", "REVISION", "ROLE", "FLOWS", "HEALTH"])?;
        for BoxEntry { name, report, .. } in &self.boxes {
            let revision = match (&report.revision, &self.published) {
                (Some(its), Some(latest)) if its != latest => format!("{its}, behind"),
                (its, _) => its.clone().unwrap_or("-".into()),
            };
            let role = report.role.map_or("-", Role::as_str);
            let flows = report.flows.map_or("-".into(), |flows| flows.to_string());
            let health = match report.problems.is_empty() {
                true => "ok".into(),
                false => report.problems.join("; "),
            };
            row([name, &revision, role, &flows, &health])?;
        }
        Ok(())
    }
}
