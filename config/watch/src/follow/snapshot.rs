//! Lists every kind of a cluster.

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};
use picket_export::{ClusterConfig, Kind};

use super::kind_set::{self, Next};
use super::session::Session;
use super::update::Update;
use super::{discovery, unsupported};
use crate::api::{Connector, kind_sets, resource_name};
use crate::clock;

const CONCURRENT_LISTS: usize = 4;

pub struct Snapshot {
    /// The kinds that could be listed.
    pub updates: Vec<Update>,
    /// For each kind of each set, how to follow it, or why it could not be listed.
    pub sets: Vec<Vec<(Kind, Result<Next>)>>,
}

impl Snapshot {
    pub async fn take(session: &Session<'_>) -> Self {
        let began = clock::now();
        let (mut updates, mut sets) = (Vec::new(), Vec::new());
        let mut lists = stream::iter(kind_sets())
            .map(async |kinds| kind_set::list(session, &kinds).await)
            .buffer_unordered(CONCURRENT_LISTS);
        while let Some(listed) = lists.next().await {
            updates.extend(listed.updates);
            sets.push(listed.kinds);
        }
        if sets.iter().flatten().all(|(_, next)| next.is_ok()) {
            updates.push(Update::Confirmed(began));
        }
        Self { updates, sets }
    }
}

/// Reads a cluster once. It is an error if any kind fails.
pub async fn list_once(cluster: &ClusterConfig, connector: &Connector) -> Result<Vec<Update>> {
    let session = Session::open(cluster, connector).await?;
    let mut snapshot = Snapshot::take(&session).await;
    for (kind, next) in snapshot.sets.into_iter().flatten() {
        next.context(resource_name(kind))?;
    }
    let groups = discovery::groups(&session).await?;
    let notices = unsupported::check(&session, &groups).await;
    snapshot.updates.extend(notices);
    Ok(snapshot.updates)
}
