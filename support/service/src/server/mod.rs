//! A small HTTP server for the metrics, the issuer and the proxy.

mod connections;

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use http_body_util::StreamBody;
use hyper::body::{Frame, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use self::connections::{Authenticated, Connections};
use crate::logging::RepeatedError;
use crate::response::Response;
use crate::runtime;
use crate::tls::Identity;

const MAX_HEAD_BYTES: usize = 32 << 10;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// Also how long a connection may be idle between requests.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// Ends the connection of a client that has stopped reading.
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(3600);

pub type Request = hyper::Request<Incoming>;

pub trait Handler: Send + Sync + 'static {
    fn handle(&self, request: Request) -> BoxFuture<'_, Response>;
}

/// Protects the request's connection from being closed to make room for a new one.
pub fn mark_authenticated(request: &Request) {
    if let Some(authenticated) = request.extensions().get::<Authenticated>() {
        authenticated.set();
    }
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
    address: SocketAddr,
    /// An error if another process has the address.
    listener: io::Result<std::net::TcpListener>,
    certificate: Option<Certificate>,
}

impl Server {
    /// Any local user can occupy a port, and that must not keep the process from its other work. So
    /// an address that is in use is no error here: the server waits until it is free.
    pub fn plain(address: SocketAddr) -> Result<Self> {
        let server = Self {
            address,
            listener: bind(address),
            certificate: None,
        };
        match &server.listener {
            Err(why) if why.kind() == ErrorKind::AddrInUse => Ok(server),
            _ => server.require_listening(),
        }
    }

    /// Fails if the address is in use.
    pub fn require_listening(self) -> Result<Self> {
        match self.listener {
            Ok(_) => Ok(self),
            Err(why) => Err(why).context(format!("cannot listen on {}", self.address)),
        }
    }

    pub fn tls(address: SocketAddr, cert_file: &Path, key_file: &Path) -> Result<Self> {
        let (chain, key) = (cert_file.into(), key_file.into());
        let certificate = Certificate { chain, key };
        certificate.acceptor()?;
        Ok(Self {
            certificate: Some(certificate),
            ..Self::plain(address)?
        })
    }

    /// Serves on a new thread for as long as the process lives.
    pub fn spawn(self, name: &str, handler: Arc<dyn Handler>) -> Result<()> {
        runtime::spawn_thread(name, async || self.serve(handler).await)
    }

    async fn serve(self, handler: Arc<dyn Handler>) -> Infallible {
        let listener = wait_for_address(self.address, self.listener).await;
        let mut connections = Connections::default();
        loop {
            // Lets open connections make progress during a flood of new ones.
            tokio::task::yield_now().await;
            let (stream, peer) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(why) if why.kind() == ErrorKind::ConnectionAborted => continue,
                Err(_) => {
                    // The process has most likely run out of file descriptors.
                    if !connections.evict() {
                        sleep(Duration::from_millis(100)).await;
                    }
                    continue;
                }
            };
            let (authenticated, certificate) = (Authenticated::default(), self.certificate.clone());
            let work =
                serve_connection(stream, certificate, handler.clone(), authenticated.clone());
            let work = Box::pin(async move {
                if let Ok(Err(why)) = timeout(MAX_CONNECTION_AGE, work).await {
                    log::debug!("the connection from {peer} failed: {why:#}");
                }
            });
            connections.admit(peer.ip(), authenticated, work);
        }
    }
}

fn bind(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let listener = std::net::TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

async fn wait_for_address(
    address: SocketAddr,
    mut attempt: io::Result<std::net::TcpListener>,
) -> TcpListener {
    let mut last_error = RepeatedError::default();
    loop {
        match attempt.and_then(TcpListener::from_std) {
            Ok(listener) => return listener,
            Err(why) => last_error.report(format!("cannot listen on {address}, retrying: {why}")),
        }
        sleep(Duration::from_secs(1)).await;
        attempt = bind(address);
    }
}

/// Plain and TLS streams share this type, so that hyper's server is compiled once.
trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

async fn handshake(stream: TcpStream, certificate: Certificate) -> Result<Box<dyn Stream>> {
    // A silent client must not cost a read of the certificate's files.
    stream.readable().await?;
    let acceptor = certificate.acceptor();
    let acceptor = acceptor.inspect_err(|why| log::warn!("{why:#}"))?;
    Ok(Box::new(acceptor.accept(stream).await?))
}

async fn serve_connection(
    stream: TcpStream,
    certificate: Option<Certificate>,
    handler: Arc<dyn Handler>,
    authenticated: Authenticated,
) -> Result<()> {
    stream.set_nodelay(true)?;
    let stream = match certificate {
        Some(certificate) => timeout(HANDSHAKE_TIMEOUT, handshake(stream, certificate)).await??,
        None => Box::new(stream),
    };
    let service = hyper::service::service_fn(move |mut request: Request| {
        request.extensions_mut().insert(authenticated.clone());
        let handler = handler.clone();
        async move {
            let ours = handler.handle(request).await;
            let mut response = hyper::Response::new(StreamBody::new(ours.body.map_ok(Frame::data)));
            *response.status_mut() = ours.status;
            let headers = response.headers_mut();
            headers.insert(CONTENT_TYPE, HeaderValue::from_static(ours.content_type));
            if let Some(delay) = ours.retry_after {
                headers.insert(RETRY_AFTER, delay.as_secs().into());
            }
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
