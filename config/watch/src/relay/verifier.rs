//! Verifies tokens with the keys that one issuer publishes.
//!
//! Keys are cached for a minute, so a key that the issuer withdraws stops working. Tokens with
//! unknown keys cause at most two fetches a second, and never delay a token with a known key.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use picket_service::logging::RepeatedError;
use serde::Deserialize;
use tokio::sync::{Mutex, RwLock};
use tokio::time::{Instant, sleep_until, timeout};

use crate::api::{Https, Source};
use crate::clock;
use crate::oidc::DISCOVERY_PATH;
use crate::oidc::token::{Claims, Jwk, KeySet, UnverifiedToken};

const KEY_LIFETIME: Duration = Duration::from_secs(60);
const FETCH_SPACING: Duration = Duration::from_millis(500);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Verifier {
    issuer: String,
    audience: String,
    client: Https,
    keys: RwLock<Option<(Instant, KeySet)>>,
    /// Only the holder of this lock fetches.
    fetches: Mutex<Fetches>,
}

/// A fetch is cancelled if the connection that needed it is closed.
#[derive(Default)]
struct Fetches {
    last_started: Option<Instant>,
    /// When the last fetch that was not cancelled started.
    last_completed: Option<Instant>,
    last_error: RepeatedError,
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
            fetches: Mutex::default(),
        })
    }

    pub async fn verify(&self, token: &str) -> Result<Claims> {
        let token = UnverifiedToken::parse(token)?;
        if self.key(&token.key_id).await.is_none() {
            self.refresh().await;
        }
        let key = self.key(&token.key_id).await;
        let key = key.context("the issuer does not publish the token's key, or is unreachable")?;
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
        let mut fetches = self.fetches.lock().await;
        if fetches.last_completed >= Some(asked) {
            return;
        }
        if let Some(started) = fetches.last_started {
            sleep_until(started + FETCH_SPACING).await;
        }
        let began = *fetches.last_started.insert(Instant::now());
        let fetched = timeout(FETCH_TIMEOUT, self.fetch()).await;
        fetches.last_completed = Some(began);
        let last_error = &mut fetches.last_error;
        match fetched.context("no answer").flatten() {
            Ok(set) => {
                *self.keys.write().await = Some((began, set));
                last_error.clear();
            }
            Err(why) => last_error.report(format!("cannot fetch the issuer's keys: {why:#}")),
        }
    }

    async fn fetch(&self) -> Result<KeySet> {
        let found: Discovery = self.client.get(DISCOVERY_PATH).await?.json().await?;
        ensure!(
            found.issuer == self.issuer,
            "its discovery document names an issuer other than {}",
            self.issuer
        );
        // The issuer is outside the cluster, and must not be able to direct our requests to hosts
        // inside it.
        let path = found
            .jwks_uri
            .strip_prefix(self.issuer.trim_end_matches('/'));
        let path = path.filter(|path| path.starts_with('/'));
        let path = path.context("its `jwks_uri` is not under its own URL")?;
        self.client.get(path).await?.json().await
    }
}
