//! Requests over HTTPS. No redirect is followed and no proxy is taken from the environment, so a
//! credential goes to the configured server and nowhere else.

use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use http_body_util::{BodyExt, Full};
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use hyper::{Method, Request, StatusCode};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use picket_service::tls::Trust;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::exec::{Credential, Plugin};
use super::{Lane, Login, Renewals, Response, Source};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// The API server itself gives a request up after a minute.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(70);
/// Below the time for which our own servers keep an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
/// Finds one watch that a NAT has forgotten while the other connections work.
const KEEPALIVE: Duration = Duration::from_secs(2);

type Client = hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

pub struct Https {
    pub source: Source,
    pub renewals: Option<Renewals>,
    cache: Mutex<Cache>,
}

/// What is dear to make, each with what it was made from.
#[derive(Default)]
struct Cache {
    client: Option<(Trust, Option<String>, [Client; 2])>,
    credential: Option<(Plugin, Credential)>,
}

impl Https {
    pub fn new(source: Source, renewals: Option<Renewals>) -> Result<Self> {
        source.read()?.trust.client()?;
        Ok(Self {
            source,
            renewals,
            cache: Mutex::default(),
        })
    }

    /// The configured login, with its renewed credential if there is one.
    pub fn login(&self) -> Result<Login> {
        let mut login = self.source.read()?;
        if let Some(renewals) = &self.renewals {
            renewals.apply(&mut login);
        }
        Ok(login)
    }

    /// Drops idle connections, and gives a plugin the time that it needs.
    pub async fn reconnect(&self) -> Result<()> {
        self.cache.lock().await.client = None;
        self.prepare().await.map(drop)
    }

    pub async fn get(&self, target: &str) -> Result<Response> {
        self.get_on(Lane::Main, target).await
    }

    pub async fn get_on(&self, lane: Lane, target: &str) -> Result<Response> {
        self.send(lane, Method::GET, target, Bytes::new()).await
    }

    pub async fn post(&self, target: &str, body: &Value) -> Result<Response> {
        self.send(Lane::Main, Method::POST, target, body.to_string().into())
            .await
    }

    async fn send(
        &self,
        lane: Lane,
        method: Method,
        target: &str,
        body: Bytes,
    ) -> Result<Response> {
        let (login, clients) = self.prepare().await?;
        let client = &clients[lane as usize];
        let server = login.server.trim_end_matches('/');
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{server}{target}"))
            .header(ACCEPT, "application/json")
            .header(CONTENT_TYPE, "application/json")
            .header(USER_AGENT, concat!("picket/", env!("CARGO_PKG_VERSION")));
        if let Some(token) = &login.token {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        let answer = timeout(ANSWER_TIMEOUT, client.request(request.body(body.into())?)).await;
        let answer = answer
            .ok()
            .with_context(|| format!("{server} did not answer in time"))?;
        let (head, body) = answer
            .map_err(|error| {
                let error = anyhow::Error::new(error);
                anyhow::anyhow!("cannot reach {server}: {}", error.root_cause())
            })?
            .into_parts();
        if head.status == StatusCode::UNAUTHORIZED {
            self.cache.lock().await.credential = None;
        }
        Ok(Response::new(
            head.status,
            body.into_data_stream().err_into().boxed(),
        ))
    }

    /// The login to use now, and a client for each lane.
    async fn prepare(&self) -> Result<(Login, [Client; 2])> {
        let mut login = self.login()?;
        let mut cache = self.cache.lock().await;
        if let Some(plugin) = login.plugin.take() {
            let credential = match cache.credential.take() {
                Some((ran, credential)) if ran == plugin && credential.is_current() => credential,
                _ => plugin.run().await?,
            };
            credential.apply(&mut login);
            cache.credential = Some((plugin, credential));
        }
        let client = match cache.client.take() {
            Some((trust, name, client)) if trust == login.trust && name == login.server_name => {
                client
            }
            _ => [client(&login)?, client(&login)?],
        };
        cache.client = Some((
            login.trust.clone(),
            login.server_name.clone(),
            client.clone(),
        ));
        Ok((login, client))
    }
}

fn client(login: &Login) -> Result<Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE / 2));
    tcp.set_keepalive_retries(Some(3));
    let mut tls = HttpsConnectorBuilder::new()
        .with_tls_config(login.trust.client()?)
        .https_only();
    if let Some(name) = login.server_name.clone() {
        let name = name.try_into().context("`tls-server-name`")?;
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    Ok(
        hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .build(tls.enable_http1().wrap_connector(tcp)),
    )
}
