//! Asks the peer directly, over UDP, to promise that it will not forward.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Result};
use picket_control::{Heartbeat, Monotonic};
use picket_service::logging::RepeatedError;
use picket_service::secret::random_name;
use serde::{Deserialize, Serialize};

use super::context::PairContext;
use crate::config::{SafeName, Wire};
use crate::metrics::RefusalReason;

/// How many recent requests a promise may refer to.
const OUTSTANDING: usize = 64;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Message {
    Request { nonce: String, term_ms: u64 },
    Promise { nonce: String },
}

pub enum Received {
    /// The peer requests a promise for this long.
    Request { nonce: String, term: Duration },
    /// The peer has made the promise that this box requested at this time.
    Promise(Monotonic),
}

pub struct PeerLease {
    /// Missing while another process has the address. The lease in NATS works without it.
    socket: Option<UdpSocket>,
    address: SocketAddr,
    last_error: RepeatedError,
    peer: SocketAddr,
    term: Duration,
    asked: VecDeque<(String, Monotonic)>,
}

fn destination(pair: &PairContext, to: &SafeName) -> String {
    format!("witness.{}.{to}", pair.config.fleet)
}

impl PeerLease {
    pub fn listen(wire: &Wire) -> Result<Self> {
        let socket = match UdpSocket::bind(wire.listen) {
            Err(why) if why.kind() == ErrorKind::AddrInUse => None,
            socket => Some(socket.with_context(|| format!("cannot listen on {}", wire.listen))?),
        };
        Ok(Self {
            socket,
            address: wire.listen,
            last_error: RepeatedError::default(),
            peer: wire.peer,
            term: wire.term(),
            asked: VecDeque::new(),
        })
    }

    pub fn request(&mut self, pair: &PairContext) {
        let Ok(nonce) = random_name() else { return };
        self.asked.truncate(OUTSTANDING - 1);
        self.asked.push_front((nonce.clone(), Monotonic::now()));
        let term_ms = self.term.as_millis() as u64;
        self.send(pair, &Message::Request { nonce, term_ms });
    }

    pub fn promise(&self, pair: &PairContext, nonce: String) {
        self.send(pair, &Message::Promise { nonce });
    }

    /// A failure to send is treated like a lost datagram.
    fn send(&self, pair: &PairContext, message: &Message) {
        if let Some(socket) = &self.socket
            && let Ok(signed) = pair.key.sign(&destination(pair, &pair.peer), message, &[])
        {
            let _ = socket.send_to(&signed, self.peer);
        }
    }

    fn retry_bind(&mut self, pause: Duration) {
        match UdpSocket::bind(self.address) {
            Ok(socket) => self.socket = Some(socket),
            Err(why) => {
                let message = format!("cannot listen on {}, retrying: {why}", self.address);
                self.last_error.report(message);
                std::thread::sleep(pause);
            }
        }
    }

    /// Waits up to `within` for one datagram. `within` must not be zero.
    pub fn receive(&mut self, pair: &PairContext, within: Duration) -> Option<Received> {
        let mut datagram = [0; 512];
        let Some(socket) = &self.socket else {
            self.retry_bind(within);
            return None;
        };
        socket.set_read_timeout(Some(within)).ok()?;
        let length = socket.recv(&mut datagram).ok()?;
        let verified = pair
            .key
            .verify(&destination(pair, &pair.name), &datagram[..length]);
        let received = verified.and_then(|(message, _)| match message {
            Message::Request { nonce, term_ms } => {
                let term = Duration::from_millis(term_ms).min(Heartbeat::MAX_PERMIT);
                Ok(Received::Request { nonce, term })
            }
            Message::Promise { nonce } => {
                let asked = self.asked.iter().find(|(ours, _)| *ours == nonce);
                Ok(Received::Promise(asked.ok_or(RefusalReason::Replayed)?.1))
            }
        });
        let refusals = &pair.metrics.messages_refused;
        received
            .inspect_err(|refusal| refusals.count(*refusal))
            .ok()
    }
}
