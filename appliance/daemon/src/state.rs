//! A read-only view of the running daemon, for the metrics and the control socket.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use picket_control::reports::PairStatus;
use picket_engine::Counters;
use picket_traffic::Recorder;
use picket_xdp::Umem;

use crate::clock::Clock;
use crate::dataplane::Workers;
use crate::events::LogCounts;
use crate::flows::ChangeTap;
use crate::reload::Archive;
use crate::shared::{BypassStatus, NicStatus, Pair, PortStatus, SharedPolicy};

/// Why a daemon is not ready while its workers have not yet taken the traffic.
pub const STARTING: &str = "starting";

pub struct DaemonState<'a, 'u> {
    /// On a wire, each is next to its partner.
    pub ports: &'a [PortStatus],
    pub nics: &'a [NicStatus],
    pub is_wire: bool,
    pub workers: &'a Workers<'u>,
    /// By worker.
    pub engines: Vec<Arc<Counters>>,
    pub umem: &'u Umem,
    pub policy: &'a SharedPolicy,
    pub archive: &'a Archive,
    pub bypass: &'a BypassStatus,
    pub clock: Clock,
    pub flow_log: &'a LogCounts,
    pub recorder: Option<&'a Recorder>,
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
        self.missing_link().map_or(Ok(()), Err)?;
        self.pair.map_or(Ok(()), Pair::readiness)
    }

    pub fn has_link(&self, port: &PortStatus) -> bool {
        port.has_link(self.nics)
    }

    /// A member of a wire has no NIC in use while its partner is missing, and is held down then too.
    pub fn is_held_down(&self, port: &PortStatus) -> bool {
        match port.nics.first() {
            Some(&nic) => self.nics[nic].held_down.load(Relaxed),
            None => self.is_wire && port.absence().is_none(),
        }
    }

    /// Why no frame can cross, if none can. An aggregate needs one pair of members with links. A
    /// router still forwards between any two sides that have one.
    fn missing_link(&self) -> Option<String> {
        let has_link = |port: &PortStatus| self.has_link(port);
        let sides = |linked_only: bool| {
            let ports = self.ports.iter();
            let ports = ports.filter(|port| !linked_only || has_link(port));
            BTreeSet::from_iter(ports.map(|port| port.side.0)).len()
        };
        let can_cross = match self.is_wire {
            true => self.ports.chunks(2).any(|pair| pair.iter().all(has_link)),
            false => sides(true) >= sides(false).min(2),
        };
        // A port that picket holds down is not the cause.
        let is_held = |port: &&PortStatus| self.is_held_down(port);
        let unlinked = self.ports.iter().filter(|port| !has_link(port));
        let cause = unlinked.min_by_key(is_held).filter(|_| !can_cross)?;
        let no_link = || format!("{} has no link", cause.name);
        Some(cause.absence().unwrap_or_else(no_link))
    }

    pub fn pair_status(&self, pair: &Pair) -> PairStatus {
        let has_links = match self.is_wire {
            true => self.missing_link().is_none(),
            false => self.ports.iter().all(|port| self.has_link(port)),
        };
        pair.status(self.can_forward(), has_links)
    }

    /// Why this box cannot forward, if it cannot.
    fn can_forward(&self) -> Result<(), String> {
        if !self.delivering.load(Relaxed) {
            return Err(STARTING.into());
        }
        if let Some(port) = self
            .nics
            .iter()
            .find(|port| port.transmit_stalled.load(Relaxed))
        {
            return Err(format!("{} has stopped sending", port.name));
        }
        if let Some(port) = (self.ports.iter()).find(|port| !port.is_guarded.load(Relaxed)) {
            return Err(format!("picket's guards are not on {}", port.name));
        }
        match self.nics.iter().find(|port| !port.attached.load(Relaxed)) {
            Some(port) => Err(format!("picket's XDP program is not on {}", port.name)),
            None => self.health(),
        }
    }
}
