//! Lists one kind. The result is complete, or it is an error.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::{StreamExt, TryStreamExt};
use hyper::StatusCode;
use picket_export::Kind;
use picket_service::response::{HttpError, TooLarge};
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tokio::time::timeout;

use super::budget::{Budget, MAX_OBJECTS};
use super::discovery::{self, FORBIDDEN_REMEDY, is_forbidden};
use super::object::{self, ApiObject};
use super::session::{Session, target};
use crate::api::{CALICO_PUBLIC, group_path, is_always_served, is_optional};

const PAGE_OBJECTS: usize = 1000;
const MAX_PAGE_BYTES: usize = 64 << 20;
const MAX_UNPAGED_BYTES: usize = 512 << 20;
const LIST_TIMEOUT: Duration = Duration::from_secs(600);

/// The position from which a watch continues a list.
pub struct Cursor {
    pub kind: Kind,
    pub version: &'static str,
    pub resource_version: String,
    pub budget: Budget,
}

impl Cursor {
    pub fn path(&self) -> String {
        let group = group_path(self.kind.group(), self.version);
        format!("{group}/{}", self.kind.plural())
    }
}

pub enum Listing {
    Served(Vec<ApiObject>, Cursor),
    NotInstalled,
    /// The export goes on without the kind, and raises a notice with this text.
    Unreadable(String),
}

pub async fn list(session: &Session<'_>, kind: Kind) -> Result<Listing> {
    let listing = timeout(LIST_TIMEOUT, Box::pin(list_best_version(session, kind))).await;
    listing.ok().context("the list timed out")?
}

async fn list_best_version(session: &Session<'_>, kind: Kind) -> Result<Listing> {
    if kind.group() == CALICO_PUBLIC && discovery::is_calico_api_server(session).await? {
        return Ok(Listing::NotInstalled);
    }
    let mut failures = Vec::new();
    for &version in kind.versions() {
        match list_version(session, kind, version).await {
            Err(why) if may_be_missing(kind, &why) => failures.push((version, why)),
            result => return result,
        }
    }
    // A 404 alone proves nothing: a load balancer with no backend sends one too.
    let forbidden = || {
        let why = format!("picket is not allowed to read this kind: {FORBIDDEN_REMEDY}");
        Ok(Listing::Unreadable(why))
    };
    if kind.group().is_empty() {
        // Discovery does not list the core group, which is always installed.
        let (_, why) = failures.swap_remove(0);
        return if is_forbidden(&why) {
            forbidden()
        } else {
            Err(why)
        };
    }
    let served = match discovery::installed_version(session, kind.group(), kind.plural()).await {
        Ok(Some(version)) => version,
        Ok(None) => return Ok(Listing::NotInstalled),
        // An older proxy or agent refuses discovery of the groups and versions that it lacks.
        Err(why) if is_forbidden(&why) && is_optional(kind) => return forbidden(),
        Err(why) if is_forbidden(&why) => return Err(why.context(FORBIDDEN_REMEDY)),
        Err(why) => return Err(why),
    };
    match failures.into_iter().find(|(version, _)| *version == served) {
        Some((_, why)) if is_forbidden(&why) && is_optional(kind) => forbidden(),
        Some((_, why)) => Err(why),
        None => {
            let why = format!(
                "the cluster serves this kind as {served}, but picket reads only {}: upgrade \
                 picket, or serve that version again",
                kind.versions().join(", ")
            );
            match is_optional(kind) {
                true => Ok(Listing::Unreadable(why)),
                false => Err(anyhow!(why)),
            }
        }
    }
}

/// RBAC is checked before the path is looked up, so a missing custom resource may give a 403 too.
fn may_be_missing(kind: Kind, error: &anyhow::Error) -> bool {
    let status = HttpError::status_of(error);
    !is_always_served(kind) && matches!(status, Some(StatusCode::NOT_FOUND | StatusCode::FORBIDDEN))
}

async fn list_version(session: &Session<'_>, kind: Kind, version: &'static str) -> Result<Listing> {
    let new_list = || Pages {
        session,
        objects: Vec::new(),
        cursor: Cursor {
            kind,
            version,
            resource_version: String::new(),
            budget: Budget::new(kind, &session.bytes),
        },
    };
    let (mut list, mut size, mut token) = (new_list(), PAGE_OBJECTS, String::new());
    loop {
        let query = [("limit", &*size.to_string()), ("continue", &token)];
        match list.fetch(&query, MAX_PAGE_BYTES).await {
            Ok(Some(next)) => token = next,
            Ok(None) => break,
            // A few huge objects must not keep us from reading the others.
            Err(why) if why.is::<TooLarge>() && size > 1 => size = size.div_ceil(8),
            // The continue token has expired. Paging again would be just as slow, so do as
            // client-go does and request everything at once.
            Err(why) if HttpError::status_of(&why) == Some(StatusCode::GONE) => {
                list = new_list();
                let _one_at_a_time = session.unpaged_list.lock().await;
                let next = list.fetch(&[], MAX_UNPAGED_BYTES).await?;
                ensure!(next.is_none(), "an unpaged list is incomplete");
                break;
            }
            Err(why) => return Err(why),
        }
    }
    Ok(Listing::Served(list.objects, list.cursor))
}

/// The pages of a list that have arrived so far.
struct Pages<'a> {
    session: &'a Session<'a>,
    objects: Vec<ApiObject>,
    cursor: Cursor,
}

impl Pages<'_> {
    /// Adds one page, and returns the token for the next.
    async fn fetch(&mut self, query: &[(&str, &str)], limit: usize) -> Result<Option<String>> {
        let (session, cursor) = (self.session, &mut self.cursor);
        let mut response = session.get(&target(&cursor.path(), query)).await?;
        let progress = session.list_progress.clone();
        let body = response
            .body
            .inspect_ok(move |_| progress.store(true, Relaxed));
        response.body = body.boxed();
        let bytes = response.bytes(limit).await?;
        let page: Page<'_> = serde_json::from_slice(&bytes).ok().with_context(|| {
            format!("the response is not a list of up to {MAX_OBJECTS} objects")
        })?;
        for item in page.items {
            let json = object::decode(item)?;
            let object = ApiObject::new(cursor.kind, cursor.version, json, session.cluster)?;
            ensure!(
                cursor.budget.add(&object)?,
                "the list holds an object twice"
            );
            self.objects.push(object);
            // A large page must not stall the cluster's other requests.
            tokio::task::coop::consume_budget().await;
        }
        // Parsing may have delayed the health check too.
        session.list_progress.store(true, Relaxed);
        cursor.resource_version = page.metadata.resource_version;
        Ok(page.metadata.r#continue.filter(|token| !token.is_empty()))
    }
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: PageMetadata,
    /// May be null, but must be present, so that no other JSON is mistaken for an empty list.
    #[serde(borrow, deserialize_with = "items")]
    items: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMetadata {
    resource_version: String,
    r#continue: Option<String>,
}

/// Stops at the limit on objects: `[0,0,…]` would otherwise take eight times its size in memory.
fn items<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<&'de RawValue>, D::Error> {
    struct Items;
    impl<'de> Visitor<'de> for Items {
        type Value = Vec<&'de RawValue>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list or null")
        }

        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok(Vec::new())
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
            let mut items = Vec::new();
            while let Some(item) = list.next_element()? {
                if items.len() == MAX_OBJECTS {
                    return Err(de::Error::custom("too many objects"));
                }
                items.push(item);
            }
            Ok(items)
        }
    }
    from.deserialize_any(Items)
}
