//! Limits the number of open connections without locking new clients out.
//!
//! When the table is full, a new connection replaces an unauthenticated one: the oldest from the
//! source address that has the most. So clients that connect and stay silent, send slowly or stop
//! reading displace each other, and never a client from an address with fewer connections.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::BoxFuture;
use tokio::task::JoinHandle;

/// An exporter holds one connection to a proxy for each kind that it watches.
const MAX_CONNECTIONS: usize = 512;

/// Whether a connection has carried an authenticated request.
#[derive(Clone, Default)]
pub struct Authenticated(Arc<AtomicBool>);

impl Authenticated {
    pub fn set(&self) {
        self.0.store(true, Relaxed);
    }
}

struct Connection {
    source: IpAddr,
    authenticated: Authenticated,
    task: JoinHandle<()>,
}

/// The open connections, oldest first.
#[derive(Default)]
pub struct Connections(Vec<Connection>);

impl Connections {
    /// Starts `serve`. It is dropped instead if the table is full of authenticated connections.
    pub fn admit(
        &mut self,
        peer: IpAddr,
        authenticated: Authenticated,
        serve: BoxFuture<'static, ()>,
    ) {
        self.0.retain(|connection| !connection.task.is_finished());
        if self.0.len() < MAX_CONNECTIONS || self.evict() {
            self.0.push(Connection {
                source: source(peer),
                authenticated,
                task: tokio::spawn(serve),
            });
        }
    }

    /// Closes one unauthenticated connection. Returns false if there is none.
    pub fn evict(&mut self) -> bool {
        let candidates = || {
            let all = self.0.iter().enumerate();
            all.filter(|(_, connection)| !connection.authenticated.0.load(Relaxed))
        };
        let mut counts = HashMap::<IpAddr, usize>::new();
        for (_, connection) in candidates() {
            *counts.entry(connection.source).or_default() += 1;
        }
        let victim = candidates().max_by_key(|(at, it)| (counts[&it.source], Reverse(*at)));
        let Some((at, _)) = victim else {
            return false;
        };
        self.0.remove(at).task.abort();
        true
    }
}

/// One IPv6 host usually has a whole /64, which therefore counts as one source.
fn source(peer: IpAddr) -> IpAddr {
    match peer.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns a value whose reference count shows whether the connection is still open.
    fn connect(connections: &mut Connections, peer: &str, is_authenticated: bool) -> Arc<()> {
        let (open, authenticated) = (Arc::new(()), Authenticated::default());
        authenticated.0.store(is_authenticated, Relaxed);
        let held = open.clone();
        let serve = Box::pin(async move {
            let _held = held;
            std::future::pending().await
        });
        connections.admit(peer.parse().unwrap(), authenticated, serve);
        open
    }

    #[tokio::test]
    async fn a_flood_displaces_only_its_own_oldest_connections() {
        let mut connections = Connections::default();
        let slow = connect(&mut connections, "192.0.2.1", false);
        let watch = connect(&mut connections, "2001:db8::", true);
        let mut flood = Vec::new();
        for host in 0..2 * MAX_CONNECTIONS {
            let peer = format!("2001:db8::{host:x}");
            flood.push(connect(&mut connections, &peer, false));
            tokio::task::yield_now().await;
        }
        let is_open = |connection: &Arc<()>| Arc::strong_count(connection) == 2;
        assert!(is_open(&slow) && is_open(&watch));
        let (closed, open) = flood.split_at(MAX_CONNECTIONS + 2);
        assert!(!closed.iter().any(is_open) && open.iter().all(is_open));
    }

    #[tokio::test]
    async fn a_table_full_of_authenticated_connections_refuses_the_next() {
        let mut connections = Connections::default();
        for _ in 0..MAX_CONNECTIONS {
            connect(&mut connections, "192.0.2.1", true);
        }
        let refused = connect(&mut connections, "192.0.2.2", false);
        assert_eq!(Arc::strong_count(&refused), 1);
    }
}
