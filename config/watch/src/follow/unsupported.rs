//! Checks whether a cluster has policies of kinds that picket does not enforce.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use picket_export::{NoticeKind, UnsupportedKind};
use serde_json::Value;
use tokio::time::timeout;

use super::discovery::{self, FORBIDDEN_REMEDY, Groups, is_forbidden};
use super::session::Session;
use super::update::Update;
use crate::api::group_path;

/// An aggregated API server that hangs must not keep the other kinds from being reported.
const TIMEOUT: Duration = Duration::from_secs(15);

/// Sets or clears the notice for every unsupported kind.
pub async fn check(session: &Session<'_>, groups: &Groups) -> Vec<Update> {
    let check = async |kind: &UnsupportedKind| {
        let found = timeout(TIMEOUT, has_objects(session, groups, kind)).await;
        let unknown = |why: &str| {
            let message = format!("picket cannot tell whether there are such policies: {why}");
            Some((NoticeKind::UnreadableKind, message))
        };
        let notice = match found.context("timed out").flatten() {
            Ok(false) => None,
            Ok(true) => Some((
                NoticeKind::UnsupportedKind,
                "the cluster has policies of this kind, and the border does not enforce them"
                    .into(),
            )),
            Err(why) if is_forbidden(&why) => unknown(FORBIDDEN_REMEDY),
            Err(why) => unknown(&why.to_string()),
        };
        let name = format!("{}.{}", kind.name, kind.group);
        Update::notice(&session.cluster.name, &name, notice)
    };
    join_all(UnsupportedKind::ALL.iter().map(check)).await
}

async fn has_objects(
    session: &Session<'_>,
    groups: &Groups,
    kind: &UnsupportedKind,
) -> Result<bool> {
    let version = discovery::served_version(session, groups, kind.group, kind.plural).await?;
    let Some(version) = version else {
        return Ok(false);
    };
    let target = format!(
        "{}/{}?limit=1",
        group_path(kind.group, &version),
        kind.plural
    );
    let list: Value = session.get(&target).await?.json().await?;
    let items = list["items"].as_array();
    Ok(!items.context("the response is not a list")?.is_empty())
}
