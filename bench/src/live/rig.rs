//! One contender's own network: two hosts, and a box with one queue per port.

use std::process;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Result;
use nix::unistd::Pid;
use picket_lab::{Link, Netns, Wire};
use tempfile::TempDir;

use super::sched;
use super::workload::{PROBE_CLIENT, PROBE_SERVER};

/// How a contender is scheduled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scheduling {
    /// It takes turns with the generator on one core.
    InTurns,
    /// It runs under the ordinary scheduler, as in production.
    Free,
}

pub struct Rig {
    pub wire: Wire,
    pub folder: TempDir,
    /// Where the contender's packet thread runs.
    pub core: usize,
    pub scheduling: Scheduling,
}

impl Rig {
    pub fn new(core: usize, scheduling: Scheduling) -> Result<Self> {
        // NAPI threads are found by their port's name, so no two ports on the machine share one.
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let name = || {
            format!(
                "{:x}p{}",
                process::id(),
                NEXT.fetch_add(1, Ordering::Relaxed)
            )
        };

        let border = Netns::new()?;
        let (east, east_port) = Wire::plug_host(&border, &name(), 1)?;
        let (west, west_port) = Wire::plug_host(&border, &name(), 1)?;
        // IPv6's own announcements would distort the packet counts.
        for netns in [east.netns(), west.netns(), &border] {
            netns.sysctl("net/ipv6/conf/all/disable_ipv6", "1")?;
        }
        for (host, address) in [(&east, PROBE_CLIENT), (&west, PROBE_SERVER.ip())] {
            host.add_address(&format!("{address}/8"))?;
        }
        let wire = Wire {
            east,
            west,
            border,
            east_port,
            west_port,
        };
        Ok(Self {
            wire,
            folder: tempfile::tempdir()?,
            core,
            scheduling,
        })
    }

    pub fn ports(&self) -> [&Link; 2] {
        [&self.wire.east_port, &self.wire.west_port]
    }

    /// Packets that have reached either host.
    pub fn delivered(&self) -> Result<u64> {
        Ok(self.wire.east.received()? + self.wire.west.received()?)
    }

    /// Packets that the box has taken from either port's queue.
    pub fn taken(&self) -> Result<u64> {
        Ok(self.wire.east_port.received()? + self.wire.west_port.received()?)
    }

    /// The NAPI threads of both ports.
    pub fn thread_napi(&self) -> Result<Vec<Pid>> {
        let [east, west] = self.ports().map(sched::thread_napi);
        Ok([east?, west?].concat())
    }
}
