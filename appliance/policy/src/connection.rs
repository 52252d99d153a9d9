//! A connection to be judged, with both ends located.

use picket_model::{Port, Protocol};

use crate::{AddressKind, Location};

#[derive(Clone, Copy, Debug)]
pub struct Connection {
    pub source: Location,
    pub destination: Location,
    pub port: Port,
}

impl Default for Connection {
    /// A connection that is always denied.
    fn default() -> Self {
        Self {
            source: Location::default(),
            destination: Location::default(),
            port: Port::new(Protocol(0), 0),
        }
    }
}

impl Connection {
    /// Whether a single walk through the tables decides it.
    #[inline]
    pub(crate) fn is_direct(&self) -> bool {
        self.source
            .denial_cause()
            .or(self.destination.denial_cause())
            .is_none()
            && self.source.is_v6 == self.destination.is_v6
            && self.destination.kind != AddressKind::Service
    }
}
