//! The listening socket of the metrics server.
//!
//! Any local user can take its port while picket is not listening. That must not keep the border
//! closed, so the daemon then runs without metrics until the port is free.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::OnceLock;
use std::time::Duration;

use picket_xdp::Sleeper;

use super::http::listen;
use crate::Error;
use crate::shared::StopSignal;

const RETRY_INTERVAL: Duration = Duration::from_millis(100);

pub struct Endpoint {
    address: SocketAddr,
    listener: OnceLock<TcpListener>,
}

impl Endpoint {
    /// Fails if the address is unusable for any reason other than being in use.
    pub fn bind(address: SocketAddr) -> Result<Self, Error> {
        let listener = match listen(address) {
            Ok(listener) => listener.into(),
            Err(cause) if cause.kind() == io::ErrorKind::AddrInUse => {
                log::error!("{address} is in use, so there are no metrics until it is free");
                OnceLock::new()
            }
            Err(cause) => return Err(Error::Listen { address, cause }),
        };
        Ok(Self { address, listener })
    }

    pub fn is_listening(&self) -> bool {
        self.listener.get().is_some()
    }

    /// Binds again until that succeeds. Returns `None` if `stop` is set first.
    pub(super) fn wait_for_listener(&self, stop: &StopSignal) -> Option<&TcpListener> {
        if self.listener.get().is_none() {
            let _ = self.listener.set(self.retry(stop)?);
        }
        self.listener.get()
    }

    fn retry(&self, stop: &StopSignal) -> Option<TcpListener> {
        let mut sleeper = Sleeper::new(&stop.doorbell, []);
        while !stop.is_set() {
            match listen(self.address) {
                Ok(listener) => return Some(listener),
                Err(_) => sleeper.sleep(RETRY_INTERVAL),
            };
        }
        None
    }
}
