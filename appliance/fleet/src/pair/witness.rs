//! Asking the other wire directly, over UDP, to promise that it will not forward.

use std::collections::VecDeque;
use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Result};
use picket_control::{Heartbeat, Monotonic};
use picket_service::secret::random_name;
use serde::{Deserialize, Serialize};

use super::Pair;
use crate::config::{Token, Wire};
use crate::metrics::Refusal;

/// Requests whose answers would still be taken.
const OUTSTANDING: usize = 64;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Message {
    Request { nonce: String, term_ms: u64 },
    Promise { nonce: String },
}

pub enum Heard {
    /// The other box wants a promise for this long.
    Request { nonce: String, term: Duration },
    /// It has made the promise that was asked for at this time.
    Promise(Monotonic),
}

pub struct Witness {
    socket: UdpSocket,
    peer: SocketAddr,
    term: Duration,
    asked: VecDeque<(String, Monotonic)>,
}

fn place(pair: &Pair, to: &Token) -> String {
    format!("witness.{}.{to}", pair.config.fleet)
}

impl Witness {
    pub fn listen(wire: &Wire) -> Result<Self> {
        let socket = UdpSocket::bind(wire.listen);
        Ok(Self {
            socket: socket.with_context(|| format!("cannot listen on {}", wire.listen))?,
            peer: wire.peer,
            term: wire.term(),
            asked: VecDeque::new(),
        })
    }

    pub fn ask(&mut self, pair: &Pair) {
        let Ok(nonce) = random_name() else { return };
        self.asked.truncate(OUTSTANDING - 1);
        self.asked.push_front((nonce.clone(), Monotonic::now()));
        let term_ms = self.term.as_millis() as u64;
        self.send(pair, &Message::Request { nonce, term_ms });
    }

    pub fn promise(&self, pair: &Pair, nonce: String) {
        self.send(pair, &Message::Promise { nonce });
    }

    /// One that cannot be sent is like one that is lost.
    fn send(&self, pair: &Pair, message: &Message) {
        if let Ok(sealed) = pair.seal.close(&place(pair, &pair.peer), message, &[]) {
            let _ = self.socket.send_to(&sealed, self.peer);
        }
    }

    /// Waits for one datagram, at most `within`, which must not be zero.
    pub fn hear(&mut self, pair: &Pair, within: Duration) -> Option<Heard> {
        let mut datagram = [0; 512];
        self.socket.set_read_timeout(Some(within)).ok()?;
        let length = self.socket.recv(&mut datagram).ok()?;
        let opened = pair
            .seal
            .open(&place(pair, &pair.name), &datagram[..length]);
        let heard = opened.and_then(|(message, _)| match message {
            Message::Request { nonce, term_ms } => {
                let term = Duration::from_millis(term_ms).min(Heartbeat::MAX_PERMIT);
                Ok(Heard::Request { nonce, term })
            }
            Message::Promise { nonce } => {
                let asked = self.asked.iter().find(|(ours, _)| *ours == nonce);
                Ok(Heard::Promise(asked.ok_or(Refusal::Replayed)?.1))
            }
        });
        let refusals = &pair.metrics.messages_refused;
        heard.inspect_err(|refusal| refusals.count(*refusal)).ok()
    }
}
