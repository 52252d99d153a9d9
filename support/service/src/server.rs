//! A small HTTP server for the metrics, the issuer and the proxy.
//!
//! A client that has sent no request holds its place for a few seconds at most. Past the limit on
//! connections, new ones are closed at once.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use http_body_util::StreamBody;
use hyper::body::{Frame, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::response::Response;
use crate::tls::Identity;

/// A box holds a connection for each kind that it watches.
const MAX_CONNECTIONS: usize = 512;
const MAX_HEAD_BYTES: usize = 32 << 10;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// Also how long a connection may idle between requests.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// Frees the place of a client that has stopped reading.
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(3600);

pub type Request = hyper::Request<Incoming>;

pub trait Handler: Send + Sync + 'static {
    fn answer(&self, request: Request) -> impl Future<Output = Response> + Send;
}

/// The files of a server's certificate. They are read for each connection, so they may rotate.
#[derive(Clone)]
struct Certificate {
    chain: PathBuf,
    key: PathBuf,
}

impl Certificate {
    fn acceptor(&self) -> Result<TlsAcceptor> {
        let config = Identity::read(&self.chain, &self.key)?.server();
        let files = || format!("{} and {}", self.chain.display(), self.key.display());
        Ok(Arc::new(config.with_context(files)?).into())
    }
}

pub struct Server {
    listener: TcpListener,
    certificate: Option<Certificate>,
}

impl Server {
    pub async fn plain(address: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind(address).await;
        Ok(Self {
            listener: listener.with_context(|| format!("cannot listen on {address}"))?,
            certificate: None,
        })
    }

    pub async fn tls(address: SocketAddr, cert_file: &Path, key_file: &Path) -> Result<Self> {
        let (chain, key) = (cert_file.into(), key_file.into());
        let certificate = Certificate { chain, key };
        certificate.acceptor()?;
        Ok(Self {
            certificate: Some(certificate),
            ..Self::plain(address).await?
        })
    }

    pub async fn serve(self, handler: Arc<impl Handler>) -> Infallible {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        loop {
            let Ok((stream, peer)) = self.listener.accept().await else {
                // Most likely out of file descriptors, which only time mends.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let Ok(place) = places.clone().try_acquire_owned() else {
                continue;
            };
            let connection = connection(stream, self.certificate.clone(), handler.clone());
            tokio::spawn(async move {
                if let Ok(Err(why)) = timeout(MAX_CONNECTION_AGE, connection).await {
                    log::debug!("the connection from {peer} failed: {why:#}");
                }
                drop(place);
            });
        }
    }
}

async fn connection(
    stream: TcpStream,
    certificate: Option<Certificate>,
    handler: Arc<impl Handler>,
) -> Result<()> {
    stream.set_nodelay(true)?;
    let Some(certificate) = certificate else {
        return exchange(stream, handler).await;
    };
    let acceptor = certificate.acceptor();
    let acceptor = acceptor.inspect_err(|why| log::warn!("{why:#}"))?;
    let stream = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await??;
    exchange(stream, handler).await
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    handler: Arc<impl Handler>,
) -> Result<()> {
    let service = hyper::service::service_fn(move |request| {
        let handler = handler.clone();
        async move {
            let answer = handler.answer(request).await;
            let mut response =
                hyper::Response::new(StreamBody::new(answer.body.map_ok(Frame::data)));
            *response.status_mut() = answer.status;
            let content_type = HeaderValue::from_static(answer.content_type);
            response.headers_mut().insert(CONTENT_TYPE, content_type);
            Ok::<_, Infallible>(response)
        }
    });
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES);
    Ok(builder
        .serve_connection(TokioIo::new(stream), service)
        .await?)
}
