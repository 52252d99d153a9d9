//! The lease of a wire-mode pair: one JetStream key, updated by compare-and-set.
//!
//! The elected box renews it many times in each term. The peer may take it after seeing the same
//! revision for a whole term, so the boxes' clocks are never compared.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use async_nats::jetstream::kv::UpdateErrorKind;
use picket_control::{Heartbeat, Monotonic};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::context::PairContext;
use super::guard::with_margin;
use super::role_monitor::TICK;
use crate::connection::{Bucket, Connection};
use crate::lock::lock;

#[derive(Serialize, Deserialize)]
struct Lease {
    holder: String,
    term_ms: u64,
}

/// What one box knows of the lease.
pub struct LeaseView {
    term: Duration,
    /// The lease's revision, and the time from which this box may replace it.
    known: Option<(u64, Monotonic)>,
}

impl LeaseView {
    pub fn new(term: Duration) -> Self {
        Self { term, known: None }
    }

    /// Records that the peer holds the lease with this `term`.
    pub fn saw(&mut self, revision: u64, term: Duration, now: Monotonic) {
        if self.known.is_none_or(|(known, _)| known != revision) {
            let term = term.clamp(self.term, Heartbeat::MAX_PERMIT);
            self.known = Some((revision, now.after(with_margin(term))));
        }
    }

    pub fn wrote(&mut self, revision: u64) {
        self.known = Some((revision, Monotonic::default()));
    }

    pub fn forget(&mut self) {
        self.known = None;
    }

    pub fn replaceable_revision(&self, now: Monotonic) -> Option<u64> {
        let due = self.known.filter(|(_, from)| *from <= now);
        due.map(|(revision, _)| revision)
    }
}

pub async fn run(pair: &PairContext, term: Duration) -> Infallible {
    let work = async |nats: &Connection<'_>| maintain(pair, term, nats).await;
    Connection::retry_forever(&pair.config, "cannot reach the lease", work).await
}

async fn maintain(pair: &PairContext, term: Duration, nats: &Connection<'_>) -> Result<Infallible> {
    let store = nats.open_or_create(Bucket::State).await?;
    let names = [&pair.name, &pair.peer];
    let key = format!(
        "lease.{}.{}",
        names[0].min(names[1]),
        names[0].max(names[1])
    );
    let ours = serde_json::to_vec(&Lease {
        holder: pair.name.to_string(),
        term_ms: term.as_millis() as u64,
    })?;
    let mut view = LeaseView::new(term);
    loop {
        let is_elected = pair.state().status.is_some_and(|status| status.elected);
        let sent = Monotonic::now();
        if let Some(revision) = view.replaceable_revision(sent).filter(|_| is_elected) {
            match store.update(&key, ours.clone().into(), revision).await {
                Ok(revision) => {
                    view.wrote(revision);
                    lock(&pair.state).leased = Some(sent);
                    pair.metrics.leases.inc();
                }
                Err(why) if why.kind() == UpdateErrorKind::WrongLastRevision => view.forget(),
                Err(why) => return Err(why.into()),
            }
        } else {
            // A standby reads the lease too, so that it can take it soon after keepalived elects
            // it.
            let entry = store.entry(&key).await?;
            let revision = entry.as_ref().map_or(0, |it| it.revision);
            match entry.and_then(|it| serde_json::from_slice::<Lease>(&it.value).ok()) {
                // This box wrote it on an earlier connection, or before a restart.
                Some(lease) if lease.holder == pair.name.0 => view.wrote(revision),
                lease => {
                    let term = lease.map_or(term, |it| Duration::from_millis(it.term_ms));
                    view.saw(revision, term, Monotonic::now());
                }
            }
        }
        sleep(TICK).await;
    }
}
