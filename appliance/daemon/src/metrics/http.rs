//! Just enough HTTP for scrapers and probes: one request for each connection.

use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::time::Duration;

use nix::sys::socket::{self, Backlog};

use crate::listener::{ClientId, Server};

const MAX_REQUEST_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 100;
/// How long a client may go without reading its response.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Response {
    pub status: &'static str,
    pub content_type: &'static str,
    pub body: String,
}

impl Response {
    pub fn text(status: &'static str, line: &str) -> Self {
        Self {
            status,
            content_type: "text/plain; charset=utf-8",
            body: format!("{line}\n"),
        }
    }
}

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let listener = TcpListener::bind(address)?;
    // With a short backlog, a burst of connections would delay the next client by a second.
    socket::listen(&listener, Backlog::MAXCONN)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Answers each request with `route` of its path.
pub struct HttpServer<'a, F> {
    pub listener: &'a TcpListener,
    pub route: F,
}

impl<F: Fn(&str) -> Response + Sync> Server for HttpServer<'_, F> {
    type Stream = TcpStream;

    const MAX_REQUEST_BYTES: usize = MAX_REQUEST_BYTES;
    const MAX_RESPONSES: usize = 64;

    fn listener(&self) -> impl AsFd {
        self.listener
    }

    fn accept(&self) -> io::Result<(TcpStream, ClientId)> {
        let (stream, peer) = self.listener.accept()?;
        let client = match peer.ip().to_canonical() {
            IpAddr::V4(v4) => v4.to_bits().into(),
            // One host may use every address of a /64.
            IpAddr::V6(v6) => v6.to_bits() | u128::from(u64::MAX),
        };
        Ok((stream, client))
    }

    fn is_complete(request: &[u8]) -> bool {
        !matches!(parse(request), Ok(None))
    }

    fn respond(&self, stream: &TcpStream, request: &[u8]) -> io::Result<()> {
        stream.set_write_timeout(Some(WRITE_TIMEOUT))?;
        respond(stream, request, &self.route)
    }
}

fn respond(
    mut stream: &TcpStream,
    request: &[u8],
    route: impl Fn(&str) -> Response,
) -> io::Result<()> {
    let (method, target) = parse(request).ok().flatten().unwrap_or_default();
    let Response {
        status,
        content_type,
        body,
    } = match method {
        "GET" | "HEAD" => route(target.split('?').next().unwrap_or_default()),
        "" => Response::text("400 Bad Request", "not an HTTP/1 request of at most 16 KiB"),
        _ => Response::text("405 Method Not Allowed", "use GET"),
    };
    let mut reply = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n\
         Allow: GET, HEAD\r\nConnection: close\r\n\r\n",
        body.len()
    );
    if method != "HEAD" {
        reply.push_str(&body);
    }
    stream.write_all(reply.as_bytes())
}

/// The method and the target. `None` if the request is incomplete.
fn parse(bytes: &[u8]) -> Result<Option<(&str, &str)>, httparse::Error> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let is_complete = request.parse(bytes)?.is_complete();
    Ok(request.method.zip(request.path).filter(|_| is_complete))
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::fd::AsRawFd;
    use std::thread;

    use nix::sys::socket::{AddressFamily, SockFlag, SockType, SockaddrIn};

    use super::*;
    use crate::listener::{self, MAX_WAITING};
    use crate::shared::StopSignal;

    /// More than the kernel buffers for a client that does not read.
    const LONG: usize = 32 << 20;

    /// Runs `client` against a server that answers with the path, or with `LONG` bytes for `/long`.
    fn with_server(client: impl FnOnce(SocketAddr)) {
        let listener = &listen(([127, 0, 0, 1], 0).into()).unwrap();
        let route = |path: &str| match path {
            "/long" => Response::text("200 OK", &"a".repeat(LONG)),
            _ => Response::text("200 OK", path),
        };
        let stop = StopSignal::new().unwrap();
        thread::scope(|scope| {
            let _guard = stop.set_on_drop();
            scope.spawn(|| listener::serve(&HttpServer { listener, route }, &stop).unwrap());
            client(listener.local_addr().unwrap());
        });
    }

    fn send(server: SocketAddr, request: &str) -> TcpStream {
        let mut stream = TcpStream::connect(server).unwrap();
        stream.set_read_timeout(Some(WRITE_TIMEOUT)).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }

    fn ask(server: SocketAddr, request: &str) -> String {
        io::read_to_string(send(server, request)).unwrap()
    }

    #[test]
    fn requests_get_the_status_that_fits() {
        with_server(|server| {
            assert!(
                ask(server, "GET /a?b=c HTTP/1.1\r\nHost: x\r\n\r\n").ends_with("\r\n\r\n/a\n")
            );
            assert!(ask(server, "HEAD /a HTTP/1.0\r\n\r\n").ends_with("close\r\n\r\n"));
            assert!(ask(server, "DELETE /a HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 405"));
            assert!(ask(server, "\x16\x03\x01").starts_with("HTTP/1.1 400"));
            let endless = format!("GET /{}", "a".repeat(MAX_REQUEST_BYTES - 5));
            assert!(ask(server, &endless).starts_with("HTTP/1.1 400"));
        });
    }

    #[test]
    fn silent_connections_displace_only_each_other() {
        with_server(|server| {
            let mut slow_reader = send(server, "GET /long HTTP/1.1\r\n\r\n");
            slow_reader.read_exact(&mut [0]).unwrap();

            let (family, flags) = (AddressFamily::Inet, SockFlag::SOCK_CLOEXEC);
            let other = socket::socket(family, SockType::Stream, flags, None).unwrap();
            socket::bind(other.as_raw_fd(), &SockaddrIn::new(127, 0, 0, 2, 0)).unwrap();
            let address = SockaddrIn::new(127, 0, 0, 1, server.port());
            socket::connect(other.as_raw_fd(), &address).unwrap();
            let mut slow_writer = TcpStream::from(other);

            let start = |number| send(server, ["", "GET /met"][number % 2]);
            let mut silent: Vec<_> = (0..4 * MAX_WAITING + 8).map(start).collect();
            assert!(ask(server, "GET / HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 200"));
            silent[0].set_nonblocking(true).unwrap();
            assert_eq!(silent[0].read(&mut [0]).unwrap(), 0);

            slow_writer
                .write_all(b"GET /late HTTP/1.1\r\n\r\n")
                .unwrap();
            assert!(
                io::read_to_string(slow_writer)
                    .unwrap()
                    .ends_with("/late\n")
            );
            assert!(io::read_to_string(slow_reader).unwrap().len() > LONG);
        });
    }
}
