//! The accept loop of the metrics server and of the control socket.
//!
//! A connection gets a thread only once its whole request has arrived, so a silent one costs just a
//! descriptor and can never displace one that is being answered. When too many are waiting, the
//! client that has the most loses its oldest.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::socket::{self, MsgFlags, Shutdown};
use picket_xdp::Sleeper;

use crate::shared::StopSignal;

/// The most connections that may wait with an incomplete request.
pub const MAX_WAITING: usize = 128;
/// How long a connection may take to send its request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Identifies a client: its address, or its process.
pub type ClientId = u128;

/// A listening socket, and the protocol spoken on it: one request for each connection.
pub trait Server: Sync {
    type Stream: AsFd + Send + Sync;

    /// A request ends after this many bytes, complete or not.
    const MAX_REQUEST_BYTES: usize;
    /// The most responses in progress. Past it, the client that has the most loses its oldest.
    const MAX_RESPONSES: usize;

    /// It must not block.
    fn listener(&self) -> impl AsFd;
    fn accept(&self) -> io::Result<(Self::Stream, ClientId)>;
    /// Whether more bytes could not change the response.
    fn is_complete(request: &[u8]) -> bool;
    fn respond(&self, stream: &Self::Stream, request: &[u8]) -> io::Result<()>;
}

struct Waiting<S> {
    stream: S,
    client: ClientId,
    since: Instant,
    request: Vec<u8>,
}

impl<S: AsFd> Waiting<S> {
    /// Reads what has arrived. True if the request has ended, for whatever reason.
    fn read<T: Server>(&mut self) -> bool {
        let mut bytes = vec![0; T::MAX_REQUEST_BYTES - self.request.len()];
        match socket::recv(raw(&self.stream), &mut bytes, MsgFlags::MSG_DONTWAIT) {
            Err(Errno::EAGAIN | Errno::EINTR) => false,
            Ok(0) | Err(_) => true,
            Ok(len) => {
                self.request.extend_from_slice(&bytes[..len]);
                len == bytes.len() || T::is_complete(&self.request)
            }
        }
    }
}

/// Answers clients until `stop` is set, and then closes their connections.
pub fn serve<T: Server>(server: &T, stop: &StopSignal) -> io::Result<()> {
    let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
    let listener = server.listener();
    let mut sleeper = Sleeper::new(&stop.doorbell, [listener.as_fd(), epoll.0.as_fd()]);
    // Both are oldest first.
    let mut waiting = Vec::<Waiting<T::Stream>>::new();
    let mut responding = Vec::<(ClientId, Weak<T::Stream>)>::new();
    thread::scope(|scope| {
        while !stop.is_set() {
            let mut events = [EpollEvent::empty(); MAX_WAITING + 1];
            let count = epoll.wait(&mut events, EpollTimeout::ZERO).unwrap_or(0);
            let is_readable = |fd| events[..count].iter().any(|e| e.data() == fd as u64);
            let has_request = |w: &mut Waiting<_>| is_readable(raw(&w.stream)) && w.read::<T>();
            for ready in waiting.extract_if(.., has_request) {
                let _ = epoll.delete(&ready.stream);
                responding.retain(|(_, stream)| stream.strong_count() > 0);
                if responding.len() >= T::MAX_RESPONSES {
                    let at = oldest_of_busiest(responding.iter().map(|(client, _)| *client));
                    close(&responding.remove(at).1);
                }
                let (stream, request) = (Arc::new(ready.stream), ready.request);
                responding.push((ready.client, Arc::downgrade(&stream)));
                // If either fails, the connection closes, which is all that the client can be told.
                let respond = move || server.respond(&stream, &request);
                let _ = thread::Builder::new().spawn_scoped(scope, respond);
            }

            // Requests were read first, so a client that has sent one is never evicted here.
            waiting.retain(|waiting| waiting.since.elapsed() < REQUEST_TIMEOUT);
            if waiting.len() > MAX_WAITING {
                waiting.remove(oldest_of_busiest(waiting.iter().map(|w| w.client)));
            }
            match server.accept() {
                Ok((stream, client)) => {
                    let event = EpollEvent::new(EpollFlags::EPOLLIN, raw(&stream) as u64);
                    if epoll.add(&stream, event).is_ok() {
                        waiting.push(Waiting {
                            stream,
                            client,
                            since: Instant::now(),
                            request: Vec::new(),
                        });
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    sleeper.sleep(Duration::from_secs(1));
                }
                // Out of descriptors, most likely. The listener stays readable, so do not spin.
                Err(_) => {
                    if !waiting.is_empty() {
                        waiting.remove(oldest_of_busiest(waiting.iter().map(|w| w.client)));
                    }
                    thread::sleep(Duration::from_millis(2));
                }
            }
        }
        responding.iter().for_each(|(_, stream)| close(stream));
    });
    Ok(())
}

/// The position of the first connection of the client that has the most.
fn oldest_of_busiest(clients: impl Iterator<Item = ClientId> + Clone) -> usize {
    let mut counts = HashMap::<_, usize>::new();
    for client in clients.clone() {
        *counts.entry(client).or_default() += 1;
    }
    let most = counts.values().max();
    let mut clients = clients;
    (clients.position(|client| counts.get(&client) == most)).unwrap_or_default()
}

fn raw(stream: &impl AsFd) -> i32 {
    stream.as_fd().as_raw_fd()
}

fn close(stream: &Weak<impl AsFd>) {
    if let Some(stream) = stream.upgrade() {
        let _ = socket::shutdown(raw(&*stream), Shutdown::Both);
    }
}
