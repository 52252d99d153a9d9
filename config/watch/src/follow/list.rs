//! Lists one kind. The result is whole, or it is an error.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hyper::StatusCode;
use picket_export::Kind;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::timeout;

use super::object::{self, Budget, Reported};
use super::session::{Session, target};
use crate::api::{Lane, Refusal, TooLarge, group_path};

const PAGE_OBJECTS: usize = 1000;
const MAX_PAGE_BYTES: usize = 64 << 20;
const LIST_TIMEOUT: Duration = Duration::from_secs(600);

/// Every object of a kind. A kind that is not installed has none.
pub struct List {
    pub kind: Kind,
    pub objects: Vec<Reported>,
}

/// Where a watch takes over from a list.
pub struct Cursor {
    pub kind: Kind,
    pub version: &'static str,
    pub resource_version: String,
    pub budget: Budget,
}

impl Cursor {
    pub fn path(&self) -> String {
        format!(
            "{}/{}",
            group_path(self.kind, self.version),
            self.kind.plural()
        )
    }
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: PageMetadata,
    /// May be null, but must be there: any other JSON must not pass for an empty list.
    #[serde(borrow, deserialize_with = "Option::deserialize")]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMetadata {
    resource_version: String,
    r#continue: Option<String>,
}

/// Lists the best version that is served. There is no cursor if the kind is not installed.
pub async fn list(session: &Session<'_>, kind: Kind) -> Result<(List, Option<Cursor>)> {
    let mut refusal = None;
    for &version in kind.versions() {
        let mut cursor = Cursor {
            kind,
            version,
            resource_version: String::new(),
            budget: Budget::new(kind),
        };
        let listed = timeout(LIST_TIMEOUT, pages(session, &mut cursor)).await;
        match listed.ok().context("the list did not end in time")? {
            Ok(objects) => return Ok((List { kind, objects }, Some(cursor))),
            Err(why) if may_be_missing(kind, &why) => refusal = refusal.or(Some(why)),
            Err(why) => return Err(why),
        }
    }
    if let Some(why) = refusal
        && is_installed(session, kind).await?
    {
        return Err(why);
    }
    Ok((
        List {
            kind,
            objects: Vec::new(),
        },
        None,
    ))
}

async fn pages(session: &Session<'_>, cursor: &mut Cursor) -> Result<Vec<Reported>> {
    let (mut objects, mut size, mut rest) = (Vec::new(), PAGE_OBJECTS, String::new());
    loop {
        let target = target(
            &cursor.path(),
            &[("limit", &size.to_string()), ("continue", &rest)],
        );
        let bytes = match session.get_page(&target).await?.bytes(MAX_PAGE_BYTES).await {
            // A few huge objects must not keep us from the others.
            Err(why) if why.is::<TooLarge>() && size > 1 => {
                size = size.div_ceil(8);
                continue;
            }
            bytes => bytes?,
        };
        let page: Page<'_> = serde_json::from_slice(&bytes)
            .ok()
            .context("the answer is not a list")?;
        for item in page.items.into_iter().flatten() {
            let object = Reported::new(
                cursor.kind,
                cursor.version,
                object::decode(item)?,
                session.cluster,
            )?;
            ensure!(
                cursor.budget.add(&object)?,
                "the list holds an object twice"
            );
            objects.push(object);
        }
        cursor.resource_version = page.metadata.resource_version;
        rest = page.metadata.r#continue.unwrap_or_default();
        if rest.is_empty() {
            return Ok(objects);
        }
    }
}

/// RBAC is asked before the path is looked up, so a missing custom resource may give a 403 too.
fn may_be_missing(kind: Kind, error: &anyhow::Error) -> bool {
    let status = Refusal::status_of(error);
    !is_built_in(kind) && matches!(status, Some(StatusCode::NOT_FOUND | StatusCode::FORBIDDEN))
}

/// Asks discovery. A 404 alone proves nothing: a load balancer with no backend gives one too.
async fn is_installed(session: &Session<'_>, kind: Kind) -> Result<bool> {
    #[derive(Deserialize)]
    struct Group {
        resources: Vec<Value>,
    }
    let served = served_groups(session, Lane::Main).await?;
    for version in kind.versions() {
        let path = group_path(kind, version);
        if served.contains(&path) {
            let group: Group = session.get(&path).await?.json().await?;
            if group
                .resources
                .iter()
                .any(|resource| resource["name"] == kind.plural())
            {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// The paths of the groups' versions that the cluster serves.
pub async fn served_groups(session: &Session<'_>, lane: Lane) -> Result<BTreeSet<String>> {
    let answer: Value = session.get_on(lane, "/apis").await?.json().await?;
    let groups = answer["groups"]
        .as_array()
        .context("discovery lists no groups")?;
    let versions = groups
        .iter()
        .filter_map(|group| group["versions"].as_array())
        .flatten();
    let names = versions.filter_map(|version| version["groupVersion"].as_str());
    Ok(names.map(|name| format!("/apis/{name}")).collect())
}

/// A server that lacks one of these is not an API server, and must not pass for an empty cluster.
fn is_built_in(kind: Kind) -> bool {
    matches!(
        kind.group(),
        "" | "apps" | "batch" | "discovery.k8s.io" | "networking.k8s.io"
    )
}
