//! `picket proxy`: lets in whoever holds a current token of one issuer, until that token ends.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use hyper::header::AUTHORIZATION;
use hyper::{Method, StatusCode};
use picket_service::server::{Handler, Request, Server};
use picket_service::service;

use super::Upstream;
use crate::api::{Refusal, Response};
use crate::clock;
use crate::oidc::Verifier;

pub struct Proxy {
    pub listen: SocketAddr,
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
    pub issuer: String,
    pub issuer_ca_file: Option<PathBuf>,
    /// The name that the box has for this cluster, which is its tokens' audience.
    pub cluster: String,
    /// Without it, the pod's own ServiceAccount is used.
    pub kubeconfig: Option<PathBuf>,
}

impl Proxy {
    /// Serves until it is told to stop.
    pub fn run(&self) -> Result<()> {
        service::run(async {
            let verifier =
                Verifier::new(&self.issuer, self.issuer_ca_file.as_deref(), &self.cluster);
            let door = Door {
                verifier: verifier.context("the issuer")?,
                upstream: Upstream::new(self.kubeconfig.as_deref())?,
            };
            let server = Server::tls(self.listen, &self.cert_file, &self.key_file).await?;
            log::info!("listening on {} for tokens of {}", self.listen, self.issuer);
            service::ready();
            match server.serve(Arc::new(door)).await {}
        })
    }
}

struct Door {
    verifier: Verifier,
    upstream: Upstream,
}

impl Door {
    /// How much longer the request's token is good for.
    async fn authenticate(&self, request: &Request) -> Result<Duration> {
        let header = request.headers().get(AUTHORIZATION);
        let token = header.and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let claims = self
            .verifier
            .verify(token.context("there is no bearer token")?)
            .await?;
        Ok(Duration::from_secs((claims.exp - clock::now()).try_into()?))
    }
}

impl Handler for Door {
    async fn answer(&self, request: Request) -> Response {
        if request.uri().path() == "/healthz" {
            return Response::of_text(StatusCode::OK, "ok\n");
        }
        let expiry = match self.authenticate(&request).await {
            Ok(left) => tokio::time::sleep(left),
            Err(why) => return Refusal::new(StatusCode::UNAUTHORIZED, &why.to_string()).into(),
        };
        if request.method() != Method::GET {
            return Refusal::new(StatusCode::FORBIDDEN, "picket relays only reads").into();
        }
        let target = request
            .uri()
            .path_and_query()
            .map_or("", |target| target.as_str());
        let response = self.upstream.get(target).await;
        Response::new(response.status, response.body.take_until(expiry).boxed())
    }
}
