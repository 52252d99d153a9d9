//! `picket proxy`: serves clients that present a valid token from one issuer, until the token
//! expires.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use hyper::header::AUTHORIZATION;
use hyper::{Method, StatusCode};
use picket_service::response::{HttpError, Response};
use picket_service::runtime;
use picket_service::server::{self, Handler, Request, Server};

use super::upstream::Upstream;
use super::verifier::Verifier;
use crate::clock;

pub struct Proxy {
    pub listen: SocketAddr,
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
    pub issuer: String,
    pub issuer_ca_file: Option<PathBuf>,
    /// This cluster's name in the exporter's `clusters.toml`. It is the tokens' audience.
    pub cluster: String,
    /// Without it, the pod's own ServiceAccount is used.
    pub kubeconfig: Option<PathBuf>,
}

impl Proxy {
    /// Serves until SIGTERM or SIGINT.
    pub fn run(&self) -> Result<()> {
        runtime::run(async {
            let verifier =
                Verifier::new(&self.issuer, self.issuer_ca_file.as_deref(), &self.cluster);
            let handler = ProxyHandler {
                verifier: verifier.context("the issuer")?,
                upstream: Upstream::new(self.kubeconfig.as_deref())?,
            };
            let server = Server::tls(self.listen, &self.cert_file, &self.key_file)?;
            server
                .require_listening()?
                .spawn("proxy", Arc::new(handler))?;
            log::info!("listening on {} for tokens of {}", self.listen, self.issuer);
            runtime::ready();
            std::future::pending().await
        })
    }
}

struct ProxyHandler {
    verifier: Verifier,
    upstream: Upstream,
}

impl ProxyHandler {
    /// Verifies the request's token, and returns the time until it expires.
    async fn authenticate(&self, request: &Request) -> Result<Duration> {
        let header = request.headers().get(AUTHORIZATION);
        let token = header.and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let claims = self
            .verifier
            .verify(token.context("there is no bearer token")?)
            .await?;
        Ok(Duration::from_secs((claims.exp - clock::now()).try_into()?))
    }

    async fn respond(&self, request: Request) -> Response {
        if request.uri().path() == "/healthz" {
            return Response::from_text(StatusCode::OK, "ok\n");
        }
        let expiry = match self.authenticate(&request).await {
            Ok(left) => tokio::time::sleep(left),
            Err(why) => return HttpError::new(StatusCode::UNAUTHORIZED, &why.to_string()).into(),
        };
        server::mark_authenticated(&request);
        if request.method() != Method::GET {
            return HttpError::new(StatusCode::FORBIDDEN, "picket relays only reads").into();
        }
        let target = request
            .uri()
            .path_and_query()
            .map_or("", |target| target.as_str());
        let response = self.upstream.get(target).await;
        Response {
            body: response.body.take_until(expiry).boxed(),
            ..response
        }
    }
}

impl Handler for ProxyHandler {
    fn handle(&self, request: Request) -> BoxFuture<'_, Response> {
        self.respond(request).boxed()
    }
}
