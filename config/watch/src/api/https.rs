//! Requests over HTTPS. No redirect is followed and no proxy is taken from the environment, so a
//! credential goes to the configured server and nowhere else.

use std::sync::{self, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use http_body_util::{BodyExt, Full};
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use hyper::{Method, Request, StatusCode};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use picket_service::response::{Response, parse_retry_after};
use picket_service::tls::ClientTls;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::exec::{Credential, Plugin};
use super::login::Login;
use super::probe::{self, Late};
use super::source::{RenewalStore, Source};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Longer than the API server's own timeout of one minute.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(70);
/// Shorter than the time for which `picket proxy` keeps an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
/// Detects a watch whose connection a NAT has dropped while the other connections still work.
const KEEPALIVE: Duration = Duration::from_secs(2);

type Client = hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

/// A connection pool. Requests in different pools never share a connection.
#[derive(Clone, Copy)]
enum Pool {
    Main,
    /// For the health check, which reuses one connection that is as old as any watch's. If a
    /// firewall silently drops the watches' connections, it drops this one too, and the next check
    /// fails.
    Probe,
}

pub struct Https {
    pub source: Source,
    pub renewals: Option<RenewalStore>,
    clients: sync::Mutex<Option<Clients>>,
    /// The credential plugin's last result. The lock is held while the plugin runs.
    credential: Mutex<Option<(Plugin, Credential)>>,
}

/// A client for each pool, with the TLS settings and server name that they were created from.
type Clients = (ClientTls, Option<String>, [Client; 2]);

impl Https {
    pub fn new(source: Source, renewals: Option<RenewalStore>) -> Result<Self> {
        source.read()?.tls.client()?;
        Ok(Self {
            source,
            renewals,
            clients: sync::Mutex::default(),
            credential: Mutex::default(),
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

    /// Closes the idle connections.
    pub fn reconnect(&self) {
        *self.clients() = None;
    }

    pub async fn get(&self, target: &str) -> Result<Response> {
        let login = self.authenticate().await?;
        (self.send(login, Pool::Main, Method::GET, target, Bytes::new())).await
    }

    /// The timeout starts after the credential plugin has run, since a slow plugin says nothing
    /// about the cluster.
    pub async fn probe(&self, target: &str, late: Late<'_>) -> Result<Response> {
        let login = self.authenticate().await?;
        let request = || {
            self.send(
                login.clone(),
                Pool::Probe,
                Method::GET,
                target,
                Bytes::new(),
            )
        };
        probe::with_timeout(|| Box::pin(request()), late).await
    }

    pub async fn post(&self, target: &str, body: &Value) -> Result<Response> {
        let (login, body) = (self.authenticate().await?, body.to_string().into());
        (self.send(login, Pool::Main, Method::POST, target, body)).await
    }

    async fn send(
        &self,
        login: Login,
        pool: Pool,
        method: Method,
        target: &str,
        body: Bytes,
    ) -> Result<Response> {
        let client = self.client(&login, pool)?;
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
        let answer = timeout(RESPONSE_TIMEOUT, client.request(request.body(body.into())?)).await;
        let answer = answer
            .ok()
            .with_context(|| format!("{server} did not answer in time"))?;
        let (head, body) = answer
            .map_err(|error| {
                let error = anyhow::Error::new(error);
                anyhow::anyhow!("cannot reach {server}: {}", error.root_cause())
            })?
            .into_parts();
        // If the lock is taken, the plugin is already running again.
        if head.status == StatusCode::UNAUTHORIZED
            && let Ok(mut credential) = self.credential.try_lock()
        {
            *credential = None;
        }
        let retry_after = head.headers.get(RETRY_AFTER);
        Ok(Response {
            retry_after: retry_after.and_then(|value| parse_retry_after(value.to_str().ok()?)),
            ..Response::new(head.status, body.into_data_stream().err_into().boxed())
        })
    }

    /// The login to use now. Runs the credential plugin if its last result is about to expire.
    async fn authenticate(&self) -> Result<Login> {
        let mut login = self.login()?;
        if let Some(plugin) = login.plugin.take() {
            let mut cached = self.credential.lock().await;
            let credential = match cached.take() {
                Some((ran, credential)) if ran == plugin && credential.is_current() => credential,
                _ => plugin.run().await?,
            };
            login.apply(&credential);
            *cached = Some((plugin, credential));
        }
        Ok(login)
    }

    fn clients(&self) -> MutexGuard<'_, Option<Clients>> {
        self.clients.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn client(&self, login: &Login, pool: Pool) -> Result<Client> {
        let mut cached = self.clients();
        let clients = match cached.take() {
            Some((tls, name, clients)) if tls == login.tls && name == login.server_name => clients,
            _ => [new_client(login)?, new_client(login)?],
        };
        let client = clients[pool as usize].clone();
        *cached = Some((login.tls.clone(), login.server_name.clone(), clients));
        Ok(client)
    }
}

fn new_client(login: &Login) -> Result<Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE / 2));
    tcp.set_keepalive_retries(Some(3));
    let mut tls = HttpsConnectorBuilder::new()
        .with_tls_config(login.tls.client()?)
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
