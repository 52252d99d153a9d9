//! Just enough HTTP for scrapers and probes: one request to a connection.
//!
//! Each connection has a thread, so a slow one delays no other. Connections are limited in number
//! and in age, and at the limit the oldest makes way: stuck clients cannot keep a new one out.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use picket_xdp::Sleeper;

use crate::Error;
use crate::shared::StopSignal;

const MAX_CONNECTIONS: usize = 64;
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(30);
const MAX_REQUEST_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 100;

/// How long a daemon that was just killed may keep its address.
const BIND_PATIENCE: Duration = Duration::from_secs(2);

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

pub fn listen(address: SocketAddr) -> Result<TcpListener, Error> {
    let deadline = Instant::now() + BIND_PATIENCE;
    let listener = loop {
        match TcpListener::bind(address) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && Instant::now() < deadline => {
                thread::sleep(Duration::from_millis(5));
            }
            other => break other,
        }
    };
    listener
        .and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
        .map_err(|cause| Error::Listen { address, cause })
}

/// Answers each request with `route` of its path, until the shift ends.
pub fn serve(listener: &TcpListener, stop: &StopSignal, route: impl Fn(&str) -> Response + Sync) {
    let mut sleeper = Sleeper::new(&stop.doorbell, [listener.as_fd()]);
    let mut open = VecDeque::<(Instant, Weak<TcpStream>)>::new();
    thread::scope(|scope| {
        while !stop.is_set() {
            open.retain(|(_, stream)| stream.strong_count() > 0);
            while let Some((since, oldest)) = open.front()
                && (open.len() > MAX_CONNECTIONS || since.elapsed() > MAX_CONNECTION_AGE)
            {
                hang_up(oldest);
                open.pop_front();
            }
            match listener.accept() {
                Ok((stream, _)) => {
                    let (stream, route) = (Arc::new(stream), &route);
                    open.push_back((Instant::now(), Arc::downgrade(&stream)));
                    // A failure of either closes the connection, which is all that its client can be told.
                    let _ =
                        thread::Builder::new().spawn_scoped(scope, move || answer(&stream, route));
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    sleeper.sleep(Duration::from_secs(1));
                }
                // Out of descriptors, most likely. The listener stays readable, so do not spin on it.
                Err(_) => thread::sleep(Duration::from_millis(20)),
            }
        }
        open.iter().for_each(|(_, stream)| hang_up(stream));
    });
}

fn hang_up(stream: &Weak<TcpStream>) {
    if let Some(stream) = stream.upgrade() {
        let _ = stream.shutdown(Shutdown::Both);
    }
}

fn answer(mut stream: &TcpStream, route: impl Fn(&str) -> Response) -> io::Result<()> {
    let (method, target) = read_request(stream)?.unwrap_or_default();
    let Response {
        status,
        content_type,
        body,
    } = match method.as_str() {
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

/// The method and target, or `None` for what is not a request.
fn read_request(mut stream: &TcpStream) -> io::Result<Option<(String, String)>> {
    let mut bytes = [0; MAX_REQUEST_BYTES];
    let mut len = 0;
    loop {
        let read = stream.read(&mut bytes[len..])?;
        len += read;
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&bytes[..len]) {
            Ok(httparse::Status::Complete(_)) => {
                let line = request.method.zip(request.path);
                return Ok(line.map(|(method, target)| (method.into(), target.into())));
            }
            Ok(httparse::Status::Partial) if read > 0 && len < bytes.len() => {}
            _ => return Ok(None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs `client` against a server that answers with the path it was asked for.
    fn with_server(client: impl FnOnce(SocketAddr)) {
        let listener = listen(([127, 0, 0, 1], 0).into()).unwrap();
        let stop = StopSignal::new().unwrap();
        thread::scope(|scope| {
            let _end = stop.set_on_drop();
            scope.spawn(|| serve(&listener, &stop, |path| Response::text("200 OK", path)));
            client(listener.local_addr().unwrap());
        });
    }

    fn ask(server: SocketAddr, request: &str) -> String {
        let mut stream = TcpStream::connect(server).unwrap();
        stream
            .set_read_timeout(Some(MAX_CONNECTION_AGE / 2))
            .unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        io::read_to_string(stream).unwrap()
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
    fn stuck_clients_past_the_limit_keep_nobody_out() {
        let mut stuck = Vec::new();
        with_server(|server| {
            for _ in 0..MAX_CONNECTIONS + 20 {
                let mut stream = TcpStream::connect(server).unwrap();
                stream.write_all(b"GET /met").unwrap();
                stuck.push(stream);
            }
            assert!(ask(server, "GET / HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 200"));
            stuck[0]
                .set_read_timeout(Some(MAX_CONNECTION_AGE / 2))
                .unwrap();
            let oldest = stuck[0].read(&mut [0]).map_err(|error| error.kind());
            assert!(
                matches!(oldest, Ok(0) | Err(io::ErrorKind::ConnectionReset)),
                "{oldest:?}"
            );
        });
    }
}
