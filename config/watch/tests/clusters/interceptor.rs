//! An HTTPS relay in front of a real API server, which a test can make misbehave.

use std::fs;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use http_body_util::{BodyExt, Full};
use hyper::StatusCode;
use hyper::header::AUTHORIZATION;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use picket_lab::servers::{Kube, free_port};
use picket_service::response::{HttpError, Response};
use picket_service::server::{Handler, Request, Server};
use picket_service::tls::ClientTls;
use tempfile::TempDir;

/// Gets a request's path and query, followed by a space. `None` forwards the request unchanged.
type Rule = Box<dyn FnMut(&str) -> Option<Action> + Send>;

pub enum Action {
    Respond(Response),
    /// Forwards this path and query instead, after a delay.
    Forward(String, Duration),
}

impl Action {
    pub fn fail(status: StatusCode, retry_after: Option<Duration>) -> Self {
        let mut error = HttpError::new(status, "intercepted");
        error.retry_after = retry_after;
        Self::Respond(error.into())
    }

    /// Responds with these parts, and then keeps the response open if `stall` is set.
    pub fn stream(parts: impl Iterator<Item = String> + Send + 'static, stall: bool) -> Self {
        let parts = stream::iter(parts).map(|part| Ok(part.into()));
        let body = match stall {
            true => parts.chain(stream::pending()).boxed(),
            false => parts.boxed(),
        };
        Self::Respond(Response::new(StatusCode::OK, body))
    }
}

pub struct Interceptor {
    pub url: String,
    upstream: String,
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    rule: Mutex<Rule>,
    requests: Mutex<Vec<(Instant, String)>>,
    _folder: TempDir,
}

impl Interceptor {
    /// Its certificate is from the cluster's own CA. It serves until the test program ends.
    pub fn start(kube: &Kube) -> Result<Arc<Self>> {
        let (port, folder) = (free_port()?, TempDir::new()?);
        let issued = kube
            .authority
            .server(&format!("relay-{port}"), "127.0.0.1")?;
        let (certificate, key) = (folder.path().join("crt"), folder.path().join("key"));
        fs::copy(issued.cert_file, &certificate)?;
        fs::copy(issued.key_file, &key)?;
        let tls = ClientTls::anonymous(Some(kube.authority.ca_file()))?.client()?;
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls);
        let connector = connector.https_only().enable_http1().build();
        let interceptor = Arc::new(Self {
            url: format!("https://127.0.0.1:{port}"),
            upstream: kube.url(),
            client: Client::builder(TokioExecutor::new()).build(connector),
            rule: Mutex::new(Box::new(|_| None)),
            requests: Mutex::default(),
            _folder: folder,
        });
        Server::tls(([127, 0, 0, 1], port).into(), &certificate, &key)?
            .spawn("interceptor", interceptor.clone())?;
        Ok(interceptor)
    }

    pub fn set(&self, rule: impl FnMut(&str) -> Option<Action> + Send + 'static) {
        let mut current = self.rule.lock().unwrap();
        self.requests.lock().unwrap().clear();
        *current = Box::new(rule);
    }

    /// When each request that contains `part` arrived, since the rule was set.
    pub fn requests(&self, part: &str) -> Vec<Instant> {
        let requests = self.requests.lock().unwrap();
        let matching = requests.iter().filter(|(_, target)| target.contains(part));
        matching.map(|(at, _)| *at).collect()
    }

    async fn respond(&self, request: Request) -> Result<Response> {
        let mut target = request.uri().to_string();
        let action = {
            let (mut rule, line) = (self.rule.lock().unwrap(), format!("{target} "));
            (self.requests.lock().unwrap()).push((Instant::now(), line.clone()));
            rule(&line)
        };
        match action {
            Some(Action::Respond(response)) => return Ok(response),
            Some(Action::Forward(other, delay)) => {
                tokio::time::sleep(delay).await;
                target = other;
            }
            None => {}
        }
        let forwarded = hyper::Request::get(format!("{}{target}", self.upstream))
            .header(AUTHORIZATION, &request.headers()[AUTHORIZATION])
            .body(Full::default())?;
        let (head, body) = self.client.request(forwarded).await?.into_parts();
        let body = body.into_data_stream().err_into().boxed();
        Ok(Response::new(head.status, body))
    }
}

impl Handler for Interceptor {
    fn handle(&self, request: Request) -> BoxFuture<'_, Response> {
        let failed = |why| HttpError::new(StatusCode::BAD_GATEWAY, &format!("{why:#}")).into();
        (self
            .respond(request)
            .map(move |it| it.unwrap_or_else(failed)))
        .boxed()
    }
}
