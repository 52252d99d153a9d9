//! One spell of contact with a cluster.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, anyhow};
use futures_util::{StreamExt, TryStreamExt};
use hyper::StatusCode;
use picket_export::ClusterConfig;

use crate::api::{Api, Lane, Refusal, Response, Way};

pub struct Session<'a> {
    pub cluster: &'a ClusterConfig,
    api: Api,
    list_moved: Arc<AtomicBool>,
}

/// A failure of the whole cluster, as opposed to that of one kind.
#[derive(Debug)]
pub struct Lost(String);

impl fmt::Display for Lost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Lost {}

impl<'a> Session<'a> {
    pub async fn open(cluster: &'a ClusterConfig, way: &Way) -> Result<Self> {
        Ok(Self {
            cluster,
            api: way.open().await?,
            list_moved: Arc::default(),
        })
    }

    /// A successful answer. An error is [`Lost`] or a [`Refusal`].
    pub async fn get(&self, target: &str) -> Result<Response> {
        self.get_on(Lane::Main, target).await
    }

    pub async fn get_on(&self, lane: Lane, target: &str) -> Result<Response> {
        let lost = |why: anyhow::Error| anyhow!(Lost(format!("{why:#}")));
        let answer = self
            .api
            .get(lane, target)
            .await
            .map_err(lost)?
            .accepted()
            .await;
        answer.map_err(|why| match Refusal::status_of(&why) {
            Some(StatusCode::UNAUTHORIZED | StatusCode::BAD_GATEWAY) => lost(why),
            _ => why,
        })
    }

    /// As [`get`](Self::get), for a page of a list, which may fill a slow link for a while.
    pub async fn get_page(&self, target: &str) -> Result<Response> {
        let (response, moved) = (self.get(target).await?, self.list_moved.clone());
        let body = response
            .body
            .inspect_ok(move |_| moved.store(true, Ordering::Relaxed));
        Ok(Response::new(response.status, body.boxed()))
    }

    /// Whether any part of a list has arrived since the last call.
    pub fn list_has_moved(&self) -> bool {
        self.list_moved.swap(false, Ordering::Relaxed)
    }
}

/// A path with its query.
pub fn target(path: &str, query: &[(&str, &str)]) -> String {
    let mut text = url::form_urlencoded::Serializer::new(String::new());
    format!("{path}?{}", text.extend_pairs(query).finish())
}
