//! Lists every kind of a cluster.

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};
use picket_export::{ClusterConfig, Kind};

use super::list::{self, Cursor};
use super::session::Session;
use super::update::Update;
use super::{discovery, unsupported};
use crate::api::{Connector, resource_name, watched_kinds};
use crate::clock;

const CONCURRENT_LISTS: usize = 4;

pub struct Snapshot {
    /// The kinds that could be listed.
    pub updates: Vec<Update>,
    /// For each kind, where its watch starts, or why it could not be listed.
    pub cursors: Vec<(Kind, Result<Option<Cursor>>)>,
}

impl Snapshot {
    pub async fn take(session: &Session<'_>) -> Self {
        let began = clock::now();
        let (mut updates, mut cursors) = (Vec::new(), Vec::new());
        let mut lists = stream::iter(watched_kinds())
            .map(async |kind| (kind, list::list(session, kind).await))
            .buffer_unordered(CONCURRENT_LISTS);
        while let Some((kind, list)) = lists.next().await {
            let cursor = list.map(|(list, cursor)| {
                updates.extend(list);
                cursor
            });
            cursors.push((kind, cursor));
        }
        if cursors.iter().all(|(_, cursor)| cursor.is_ok()) {
            updates.push(Update::Confirmed(began));
        }
        Self { updates, cursors }
    }
}

/// Reads a cluster once. It is an error if any kind fails.
pub async fn list_once(cluster: &ClusterConfig, connector: &Connector) -> Result<Vec<Update>> {
    let session = Session::open(cluster, connector).await?;
    let mut snapshot = Snapshot::take(&session).await;
    for (kind, cursor) in snapshot.cursors {
        cursor.context(resource_name(kind))?;
    }
    let groups = discovery::groups(&session).await?;
    let notices = unsupported::check(&session, &groups).await;
    snapshot.updates.extend(notices);
    Ok(snapshot.updates)
}
