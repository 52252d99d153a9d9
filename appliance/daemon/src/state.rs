//! A read-only view of the running daemon, for the metrics and the control socket.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use picket_control::reports::PairStatus;
use picket_engine::Counters;
use picket_xdp::Umem;

use crate::clock::Clock;
use crate::dataplane::Workers;
use crate::events::LogCounts;
use crate::flows::ChangeTap;
use crate::reload::Archive;
use crate::shared::{Pair, PortStatus, SharedPolicy};

pub struct DaemonState<'a, 'u> {
    pub ports: &'a [PortStatus],
    pub workers: &'a Workers<'u>,
    /// By worker.
    pub engines: Vec<Arc<Counters>>,
    pub umem: &'u Umem,
    pub policy: &'a SharedPolicy,
    pub archive: &'a Archive,
    pub clock: Clock,
    pub flow_log: &'a LogCounts,
    pub pair: Option<&'a Pair>,
    pub tap: &'a ChangeTap,
    pub saving_fails: AtomicBool,
    /// Every worker has its saved flows, and every queue is being served.
    pub delivering: AtomicBool,
}

impl DaemonState<'_, '_> {
    pub fn sum(&self, of: impl Fn(&Counters) -> u64) -> u64 {
        self.engines.iter().map(|counters| of(counters)).sum()
    }

    pub fn health(&self) -> Result<(), String> {
        let stalled = self
            .workers
            .handles
            .iter()
            .find(|handle| handle.status.is_stalled());
        match stalled.filter(|_| self.delivering.load(Relaxed)) {
            Some(handle) => Err(format!("the worker on core {} has stalled", handle.core)),
            None => Ok(()),
        }
    }

    pub fn readiness(&self) -> Result<(), String> {
        self.can_forward()?;
        // A router with more ports still forwards between any two that have a link.
        let (linked, unlinked): (Vec<_>, Vec<_>) =
            self.ports.iter().partition(|port| port.has_link());
        // A port that picket holds down is not the cause.
        let cause = unlinked
            .iter()
            .min_by_key(|port| port.held_down.load(Relaxed));
        if let Some(port) = cause.filter(|_| linked.len() < 2) {
            return Err(format!("{} has no link", port.name));
        }
        self.pair.map_or(Ok(()), Pair::readiness)
    }

    pub fn pair_status(&self, pair: &Pair) -> PairStatus {
        pair.status(
            self.can_forward(),
            self.ports.iter().all(PortStatus::has_link),
        )
    }

    /// Why this box cannot forward, if it cannot.
    fn can_forward(&self) -> Result<(), String> {
        if !self.delivering.load(Relaxed) {
            return Err("starting".into());
        }
        if let Some(port) = self
            .ports
            .iter()
            .find(|port| port.transmit_stalled.load(Relaxed))
        {
            return Err(format!("{} has stopped sending", port.name));
        }
        match self.ports.iter().find(|port| !port.attached.load(Relaxed)) {
            Some(port) => Err(format!("picket's XDP program is not on {}", port.name)),
            None => self.health(),
        }
    }
}
