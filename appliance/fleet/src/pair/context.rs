//! The settings and state that a pair's threads share.

use std::sync::{Arc, Mutex};

use picket_control::reports::{PairStatus, Role};
use picket_control::{Client, Monotonic};

use super::signing::PairKey;
use crate::config::{Config, SafeName};
use crate::lock::lock;
use crate::metrics::Metrics;

pub struct PairContext {
    pub config: Arc<Config>,
    pub name: SafeName,
    pub peer: SafeName,
    pub daemon: Client,
    pub key: PairKey,
    pub metrics: Metrics,
    pub state: Mutex<State>,
}

#[derive(Clone, Default)]
pub struct State {
    /// `None` while the daemon does not answer.
    pub status: Option<PairStatus>,
    /// When this box was last active. It is cleared once the peer has every flow up to that time.
    pub unsent_until: Option<Monotonic>,
    /// When the peer last reported that it was ready to take over.
    pub standby_ready: Option<Monotonic>,
    /// When the last successful renewal of the lease was sent.
    pub leased: Option<Monotonic>,
}

impl State {
    pub fn is_active(&self) -> bool {
        (self.status.as_ref()).is_some_and(|status| status.role == Role::Active)
    }
}

impl PairContext {
    pub fn state(&self) -> State {
        lock(&self.state).clone()
    }
}
