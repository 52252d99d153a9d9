//! The firewalls and forwarders that the live benchmark compares.

use std::path::Path;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use picket_lab::{Need, Process};

use super::rig::{Rig, Scheduling};
use super::workload::Rule;
use super::{forwarder, nftables, ovs, picket};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Picket,
    /// picket as the active box of a pair.
    Paired,
    Forwarder,
    Nftables,
    Ovs,
}

impl Kind {
    pub const PEERS: [Self; 3] = [Self::Forwarder, Self::Nftables, Self::Ovs];

    pub fn name(self) -> &'static str {
        match self {
            Self::Picket => "picket",
            Self::Paired => "paired",
            Self::Forwarder => "forwarder",
            Self::Nftables => "nftables",
            Self::Ovs => "ovs",
        }
    }

    pub fn check_installed(self) -> Result<()> {
        let programs = match self {
            Self::Picket | Self::Paired | Self::Forwarder => &[],
            Self::Nftables => &["nft", "ip"][..],
            Self::Ovs => ovs::PROGRAMS,
        };
        programs
            .iter()
            .try_for_each(|name| Need::Program(name).check())
    }
}

/// A started contender. Its processes are frozen except in [`Self::awake`], so that one that
/// spins or polls cannot disturb another's run.
pub struct Contender {
    pub kind: Kind,
    /// The process that moves packets comes first. nftables has none.
    pub processes: Vec<Process>,
    pub rig: Rig,
    stays_awake: bool,
}

impl Contender {
    pub fn start(
        kind: Kind,
        core: usize,
        scheduling: Scheduling,
        rules: &[Rule],
        picket: &Path,
    ) -> Result<Self> {
        let rig = Rig::new(core, scheduling)?;
        let processes = match kind {
            Kind::Picket | Kind::Paired => {
                picket::start(&rig, rules, picket, kind == Kind::Paired).map(|it| vec![it.process])
            }
            Kind::Forwarder => forwarder::start(&rig).map(|process| vec![process]),
            Kind::Nftables => nftables::start(&rig, rules).map(|()| Vec::new()),
            Kind::Ovs => ovs::start(&rig, rules),
        };
        let processes = processes.with_context(|| format!("cannot start {}", kind.name()))?;
        let mut contender = Self {
            kind,
            processes,
            rig,
            stays_awake: false,
        };
        contender.signal(Signal::SIGSTOP)?;
        Ok(contender)
    }

    /// Never freezes the processes, so that their background work is measured too.
    pub fn stay_awake(&mut self) -> Result<()> {
        self.stays_awake = true;
        self.signal(Signal::SIGCONT)
    }

    pub fn awake<T>(&mut self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        self.signal(Signal::SIGCONT)?;
        let result = work(self);
        if !self.stays_awake {
            self.signal(Signal::SIGSTOP)?;
        }
        result.with_context(|| format!("while measuring {}", self.kind.name()))
    }

    fn signal(&mut self, signal: Signal) -> Result<()> {
        self.processes
            .iter_mut()
            .try_for_each(|process| process.signal(signal))
    }
}
