//! A wire's lease: one JetStream key, which is replaced only by whoever names its latest revision.
//!
//! The elected box replaces it many times in a term. The other may do so once it has seen the same
//! revision for a whole term, so no two clocks are ever compared.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use async_nats::jetstream::kv::UpdateErrorKind;
use picket_control::{Heartbeat, Monotonic};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::Pair;
use super::guard::with_margin;
use super::steward::TICK;
use crate::bus::{Bucket, Bus};
use crate::lock::lock;

#[derive(Serialize, Deserialize)]
struct Lease {
    holder: String,
    term_ms: u64,
}

/// What one box knows of the lease.
pub struct Claim {
    term: Duration,
    /// Its revision, and from when this box may replace that.
    known: Option<(u64, Monotonic)>,
}

impl Claim {
    pub fn new(term: Duration) -> Self {
        Self { term, known: None }
    }

    /// `term` is the holder's.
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

    pub fn to_replace(&self, now: Monotonic) -> Option<u64> {
        let due = self.known.filter(|(_, from)| *from <= now);
        due.map(|(revision, _)| revision)
    }
}

pub async fn run(pair: &Pair, term: Duration) -> Infallible {
    let work = async |bus: &Bus<'_>| tend(pair, term, bus).await;
    Bus::keep(&pair.config, "the lease is out of reach", work).await
}

async fn tend(pair: &Pair, term: Duration, bus: &Bus<'_>) -> Result<Infallible> {
    let store = bus.open_or_make(Bucket::State).await?;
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
    let mut claim = Claim::new(term);
    loop {
        let is_elected = pair.state().status.is_some_and(|status| status.elected);
        let sent = Monotonic::now();
        if let Some(revision) = claim.to_replace(sent).filter(|_| is_elected) {
            match store.update(&key, ours.clone().into(), revision).await {
                Ok(revision) => {
                    claim.wrote(revision);
                    lock(&pair.state).leased = Some(sent);
                    pair.metrics.leases.inc();
                }
                Err(why) if why.kind() == UpdateErrorKind::WrongLastRevision => claim.forget(),
                Err(why) => return Err(why.into()),
            }
        } else {
            // A standby looks too, so that its wait is over soon after keepalived's.
            let entry = store.entry(&key).await?;
            let revision = entry.as_ref().map_or(0, |it| it.revision);
            match entry.and_then(|it| serde_json::from_slice::<Lease>(&it.value).ok()) {
                // An earlier connection wrote it, or an earlier process.
                Some(lease) if lease.holder == pair.name.0 => claim.wrote(revision),
                lease => {
                    let term = lease.map_or(term, |it| Duration::from_millis(it.term_ms));
                    claim.saw(revision, term, Monotonic::now());
                }
            }
        }
        sleep(TICK).await;
    }
}
