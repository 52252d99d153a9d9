//! Asks a cluster which API groups, versions and resources it serves.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use hyper::StatusCode;
use picket_service::response::{HttpError, Response};
use serde_json::Value;

use super::session::{Session, busy_for};
use crate::api::{CALICO_PUBLIC, CALICO_STORED, group_path};

pub const GROUPS_PATH: &str = "/apis";

/// The versions of each API group that a cluster serves, other than the core group.
pub type Groups = BTreeMap<String, Vec<String>>;

/// Parses the response to a request for [`GROUPS_PATH`].
pub async fn parse_groups(response: Response) -> Result<Groups> {
    let document: Value = response.json().await?;
    let listed = document["groups"].as_array();
    let versions = (listed.context("discovery lists no groups")?.iter())
        .filter_map(|group| group["versions"].as_array())
        .flatten()
        .filter_map(|version| version["groupVersion"].as_str()?.split_once('/'));
    let mut groups = Groups::new();
    // A version becomes part of a path.
    for (group, version) in versions.filter(|(_, it)| it.chars().all(|c| c.is_ascii_alphanumeric()))
    {
        groups.entry(group.into()).or_default().push(version.into());
    }
    Ok(groups)
}

pub async fn groups(session: &Session<'_>) -> Result<Groups> {
    parse_groups(session.get(GROUPS_PATH).await?).await
}

/// A version in which the cluster serves a resource, whether or not picket can read that version.
pub async fn served_version(
    session: &Session<'_>,
    groups: &Groups,
    group: &str,
    plural: &str,
) -> Result<Option<String>> {
    for version in groups.get(group).into_iter().flatten() {
        if has_resource(session, group, version, plural).await? {
            return Ok(Some(version.clone()));
        }
    }
    Ok(None)
}

async fn has_resource(
    session: &Session<'_>,
    group: &str,
    version: &str,
    plural: &str,
) -> Result<bool> {
    let response = session.get(&group_path(group, version)).await?;
    let document: Value = response.json().await?;
    let resources = document["resources"].as_array();
    let mut resources = resources.context("discovery lists no resources")?.iter();
    Ok(resources.any(|resource| resource["name"] == plural))
}

/// Whether Calico's public group comes from Calico's own API server, which only presents the stored
/// group's objects again. That server needs further rights and may be down, so it is not read. If
/// the public group consists of CRDs, it has objects of its own.
pub async fn is_calico_api_server(session: &Session<'_>) -> Result<bool> {
    // The server computes Profiles, so they have no CRD. Discovery of CRDs is never unavailable.
    let is_aggregated = match has_resource(session, CALICO_PUBLIC, "v3", "profiles").await {
        Ok(has_profiles) => has_profiles,
        Err(why) => match HttpError::status_of(&why) {
            Some(StatusCode::SERVICE_UNAVAILABLE) if busy_for(&why).is_none() => true,
            Some(StatusCode::NOT_FOUND | StatusCode::FORBIDDEN) => false,
            _ => return Err(why),
        },
    };
    Ok(is_aggregated && groups(session).await?.contains_key(CALICO_STORED))
}

/// Like [`served_version`], but makes sure that `None` is not the result of a CRD changing its
/// version between two requests.
pub async fn installed_version(
    session: &Session<'_>,
    group: &str,
    plural: &str,
) -> Result<Option<String>> {
    let before = groups(session).await?;
    let version = served_version(session, &before, group, plural).await?;
    if version.is_none() && before.contains_key(group) {
        ensure!(
            groups(session).await?.get(group) == before.get(group),
            "the versions of its API group are changing"
        );
    }
    Ok(version)
}

pub fn is_forbidden(error: &anyhow::Error) -> bool {
    HttpError::status_of(error) == Some(StatusCode::FORBIDDEN)
}

/// What to do about a kind that picket is not allowed to list.
pub const FORBIDDEN_REMEDY: &str = "run `kubectl apply -f deploy/kubernetes/reader.yaml` in that \
    cluster with this release's file, and upgrade its picket proxy or agent if it has one";
