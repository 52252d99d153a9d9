//! Checks tokens against the keys that one issuer publishes.
//!
//! A key is believed for a minute after it was fetched, so one that the issuer withdraws stops
//! working. Tokens with unknown keys cause at most two fetches a second, and never delay a token
//! whose key is known.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use picket_service::trouble::Trouble;
use serde::Deserialize;
use tokio::sync::{Mutex, RwLock};
use tokio::time::{Instant, sleep_until, timeout};

use super::DISCOVERY_PATH;
use super::token::{Claims, Jwk, KeySet, Presented};
use crate::api::{Https, Source};
use crate::clock;

const KEY_LIFETIME: Duration = Duration::from_secs(60);
const FETCH_SPACING: Duration = Duration::from_millis(500);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Verifier {
    issuer: String,
    audience: String,
    client: Https,
    keys: RwLock<Option<(Instant, KeySet)>>,
    /// When the last fetch began. Whoever holds the lock may make the next.
    fetching: Mutex<(Option<Instant>, Trouble)>,
}

#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    jwks_uri: String,
}

impl Verifier {
    pub fn new(issuer: &str, ca_file: Option<&Path>, audience: &str) -> Result<Self> {
        let (server, ca_file) = (issuer.into(), ca_file.map(Path::to_owned));
        Ok(Self {
            issuer: issuer.into(),
            audience: audience.into(),
            client: Https::new(Source::Anonymous { server, ca_file }, None)?,
            keys: RwLock::default(),
            fetching: Mutex::default(),
        })
    }

    pub async fn verify(&self, token: &str) -> Result<Claims> {
        let token = Presented::parse(token)?;
        if self.key(&token.key_id).await.is_none() {
            self.refresh().await;
        }
        let key = self.key(&token.key_id).await;
        let key = key.context("the issuer does not publish the token's key, or is out of reach")?;
        let claims = token.verify(&key)?;
        claims.check(&self.issuer, &self.audience, clock::now())?;
        Ok(claims)
    }

    async fn key(&self, id: &str) -> Option<Jwk> {
        let keys = self.keys.read().await;
        let (_, set) = keys
            .as_ref()
            .filter(|(at, _)| at.elapsed() < KEY_LIFETIME)?;
        set.keys.iter().find(|key| key.kid == id).cloned()
    }

    /// Returns once a fetch that began after this call has ended.
    async fn refresh(&self) {
        let asked = Instant::now();
        let (last, trouble) = &mut *self.fetching.lock().await;
        match *last {
            Some(began) if began >= asked => return,
            Some(began) => sleep_until(began + FETCH_SPACING).await,
            None => {}
        }
        let began = *last.insert(Instant::now());
        let fetched = timeout(FETCH_TIMEOUT, self.fetch()).await;
        match fetched.context("no answer").flatten() {
            Ok(set) => {
                *self.keys.write().await = Some((began, set));
                trouble.clear();
            }
            Err(why) => trouble.report(format!("cannot fetch the issuer's keys: {why:#}")),
        }
    }

    async fn fetch(&self) -> Result<KeySet> {
        let found: Discovery = self.client.get(DISCOVERY_PATH).await?.json().await?;
        ensure!(
            found.issuer == self.issuer,
            "it calls itself by another URL than {}",
            self.issuer
        );
        // The issuer is outside the cluster, and must not aim our requests at anything inside.
        let path = found
            .jwks_uri
            .strip_prefix(self.issuer.trim_end_matches('/'));
        let path = path.filter(|path| path.starts_with('/'));
        let path = path.context("its `jwks_uri` is not under its own URL")?;
        self.client.get(path).await?.json().await
    }
}
