//! One spell of contact with a cluster.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, anyhow};
use futures_util::{StreamExt, TryStreamExt};
use hyper::StatusCode;
use picket_export::ClusterConfig;

use crate::api::{Api, Refusal, Response, Way};

pub struct Session<'a> {
    pub cluster: &'a ClusterConfig,
    api: Api,
    heard: Arc<AtomicBool>,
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
            heard: Arc::default(),
        })
    }

    /// A successful answer. An error is [`Lost`] or a [`Refusal`].
    pub async fn get(&self, target: &str) -> Result<Response> {
        let lost = |why: anyhow::Error| anyhow!(Lost(format!("{why:#}")));
        let answer = self.api.get(target).await.map_err(lost)?.accepted().await;
        let response = answer.map_err(|why| match Refusal::status_of(&why) {
            Some(StatusCode::UNAUTHORIZED | StatusCode::BAD_GATEWAY) => lost(why),
            _ => why,
        })?;
        let heard = self.heard.clone();
        let body = response
            .body
            .inspect_ok(move |_| heard.store(true, Ordering::Relaxed));
        Ok(Response::new(response.status, body.boxed()))
    }

    /// Whether any data has arrived since the last call.
    pub fn was_heard(&self) -> bool {
        self.heard.swap(false, Ordering::Relaxed)
    }
}

/// A path with its query.
pub fn target(path: &str, query: &[(&str, &str)]) -> String {
    let mut text = url::form_urlencoded::Serializer::new(String::new());
    format!("{path}?{}", text.extend_pairs(query).finish())
}
