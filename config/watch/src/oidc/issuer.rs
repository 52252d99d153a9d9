//! The exporter's OpenID Connect issuer. Its private key stays in the state folder and is rotated
//! on a schedule. The previous public key stays published until its last tokens have expired.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::{self, BoxFuture, FutureExt};
use hyper::{StatusCode, Uri};
use picket_export::access;
use picket_service::logging::RepeatedError;
use picket_service::response::{HttpError, Response};
use picket_service::server::{Handler, Request, Server};
use picket_service::{runtime, secret};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::token::{ALGORITHM, Claims, Jwk, LIFETIME_SECONDS, SigningKey};
use crate::clock::{self, UnixTime};

pub const DISCOVERY_PATH: &str = "/.well-known/openid-configuration";
const KEYS_PATH: &str = "/keys";
const SUBJECT: &str = "picket";

pub struct Issuer {
    url: String,
    /// The path in `url`, without a closing slash.
    prefix: String,
    file: PathBuf,
    keys: RwLock<Keys>,
}

struct Keys {
    created: UnixTime,
    current: SigningKey,
    /// Earlier public keys, each with the time until which it is published.
    retired: Vec<(Jwk, UnixTime)>,
}

#[derive(Serialize, Deserialize)]
struct StoredKey {
    created: UnixTime,
    pem: String,
}

impl StoredKey {
    fn create(file: &Path) -> Result<Self> {
        let pem = secret::new_key()?;
        let key = Self {
            created: clock::now(),
            pem,
        };
        secret::write(file, &serde_json::to_string(&key)?)?;
        Ok(key)
    }

    fn load(file: &Path) -> Result<Self> {
        let parsed = serde_json::from_str(&secret::read(file)?).ok();
        parsed.with_context(|| format!("{} is damaged: delete it for a new key", file.display()))
    }
}

impl Issuer {
    /// Serves discovery and rotates the key for as long as the process lives.
    pub fn start(settings: &access::Issuer, state: &Path) -> Result<Arc<Self>> {
        let server = Server::tls(settings.listen, &settings.cert_file, &settings.key_file)?;
        secret::make_folder(state)?;
        let file = state.join("issuer.key");
        let stored = match file.exists() {
            true => StoredKey::load(&file)?,
            false => StoredKey::create(&file)?,
        };
        let issuer = Arc::new(Self {
            url: settings.url.clone(),
            prefix: settings
                .url
                .parse::<Uri>()?
                .path()
                .trim_end_matches('/')
                .into(),
            file,
            keys: RwLock::new(Keys {
                created: stored.created,
                current: SigningKey::from_pem(&stored.pem)?,
                retired: Vec::new(),
            }),
        });
        server.spawn("issuer", issuer.clone())?;
        let (rotator, period) = (issuer.clone(), settings.rotate_seconds.get().into());
        runtime::spawn_thread("rotate", async move || rotator.keep_rotating(period).await)?;
        Ok(issuer)
    }

    pub fn token(&self, audience: &str) -> Result<String> {
        let now = clock::now();
        self.keys().current.sign(&Claims {
            iss: self.url.clone(),
            sub: SUBJECT.into(),
            aud: audience.into(),
            iat: now,
            exp: now + LIFETIME_SECONDS,
            nbf: None,
        })
    }

    fn keys(&self) -> impl std::ops::Deref<Target = Keys> {
        self.keys.read().unwrap_or_else(PoisonError::into_inner)
    }

    async fn keep_rotating(self: Arc<Self>, period: i64) -> Infallible {
        let mut last_error = RepeatedError::default();
        loop {
            let age = clock::now().saturating_sub(self.keys().created);
            if !(0..period).contains(&age) {
                match self.rotate() {
                    Ok(()) => _ = last_error.clear(),
                    Err(why) => {
                        last_error.report(format!("cannot rotate the issuer's key: {why:#}"))
                    }
                }
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    fn rotate(&self) -> Result<()> {
        let StoredKey { created, pem } = StoredKey::create(&self.file)?;
        let next = SigningKey::from_pem(&pem)?;
        log::info!("the issuer now signs with the key {}", next.public.kid);
        let mut keys = self.keys.write().unwrap_or_else(PoisonError::into_inner);
        let last = std::mem::replace(&mut keys.current, next);
        keys.created = created;
        keys.retired.retain(|(_, until)| created <= *until);
        keys.retired.push((last.public, created + LIFETIME_SECONDS));
        Ok(())
    }

    fn published(&self) -> Vec<Jwk> {
        let (keys, now) = (self.keys(), clock::now());
        let retired = keys.retired.iter().filter(|(_, until)| now <= *until);
        let retired = retired.rev().map(|(key, _)| key);
        std::iter::once(&keys.current.public)
            .chain(retired)
            .cloned()
            .collect()
    }
}

impl Handler for Issuer {
    fn handle(&self, request: Request) -> BoxFuture<'_, Response> {
        future::ready(self.page(request.uri().path())).boxed()
    }
}

impl Issuer {
    fn page(&self, path: &str) -> Response {
        let document = match path.strip_prefix(&self.prefix) {
            Some(DISCOVERY_PATH) => json!({
                "issuer": self.url,
                "jwks_uri": format!("{}{KEYS_PATH}", self.url.trim_end_matches('/')),
                "response_types_supported": ["id_token"],
                "subject_types_supported": ["public"],
                "id_token_signing_alg_values_supported": [ALGORITHM],
            }),
            Some(KEYS_PATH) => json!({ "keys": self.published() }),
            _ => return HttpError::new(StatusCode::NOT_FOUND, "no such page").into(),
        };
        Response::from_json(StatusCode::OK, &document)
    }
}
