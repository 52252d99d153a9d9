//! A [`Testbed`] is the network and the files that picket needs. A [`Border`] adds the daemon.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, bail, ensure};
use picket_lab::{Appliance, Process, Wire, usable_cores, wait_for};
use picket_model::store::replace_file;
use tempfile::TempDir;

use super::{FAMILIES, Host, picket};

/// Two hosts connected to a box, and a folder with the box's configuration.
pub struct Testbed {
    pub wire: Wire,
    pub east: Host,
    pub west: Host,
    folder: TempDir,
}

impl Testbed {
    /// A testbed with two workers, whose policy is the one file `policy`.
    pub fn new(policy: &str) -> Result<Self> {
        let testbed = Self::without_policy()?;
        testbed.write_policy(policy)?;
        Ok(testbed)
    }

    pub fn without_policy() -> Result<Self> {
        let wire = Wire::new(4)?;
        let (east, west) = (Host::new(&wire.east)?, Host::new(&wire.west)?);
        for (eastern, western) in FAMILIES {
            east.add_address(eastern)?;
            west.add_address(western)?;
        }
        let testbed = Self {
            wire,
            east,
            west,
            folder: tempfile::tempdir()?,
        };
        testbed.set_workers(2)?;
        Ok(testbed)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Replaces the configuration. Workers share cores where there are too few.
    pub fn set_workers(&self, workers: usize) -> Result<()> {
        let cores: Vec<_> = usable_cores()?.into_iter().cycle().take(workers).collect();
        let config = Appliance::config("policy", &[("eth1", "east"), ("eth2", "west")], &cores);
        Ok(fs::write(self.path("picket.toml"), config)?)
    }

    pub fn edit_config(&self, edit: impl FnOnce(String) -> String) -> Result<()> {
        let path = self.path("picket.toml");
        Ok(fs::write(&path, edit(fs::read_to_string(&path)?))?)
    }

    /// Replaces the policy file atomically.
    pub fn write_policy(&self, text: &str) -> Result<()> {
        Ok(replace_file(&self.path("policy"), text.as_bytes(), 0o644)?)
    }

    /// Starts `picket` with these arguments, in the box and in the testbed's folder.
    pub fn spawn_picket(&self, arguments: &str) -> Result<Process> {
        let mut command = Command::new(picket());
        command
            .args(arguments.split_whitespace())
            .current_dir(&self.folder);
        self.wire.border.spawn(&mut command)
    }

    pub fn start(self) -> Result<Border> {
        Ok(Border {
            daemon: self.start_daemon()?,
            testbed: self,
        })
    }

    fn start_daemon(&self) -> Result<Appliance> {
        Appliance::start(&self.wire.border, picket(), &self.path("picket.toml"))
    }
}

/// A [`Testbed`] where picket runs.
pub struct Border {
    pub daemon: Appliance,
    testbed: Testbed,
}

impl Deref for Border {
    type Target = Testbed;

    fn deref(&self) -> &Testbed {
        &self.testbed
    }
}

impl Border {
    pub fn start(policy: &str) -> Result<Self> {
        Testbed::new(policy)?.start()
    }

    /// Starts a new daemon after the last one has ended.
    pub fn start_again(&mut self) -> Result<()> {
        self.daemon = self.testbed.start_daemon()?;
        Ok(())
    }

    /// A counter or gauge, summed over the samples that have `labels`.
    pub fn count(&self, metric: &str, labels: &[(&str, &str)]) -> Result<u64> {
        Ok(self.daemon.metric(metric, labels)? as u64)
    }

    pub fn drops(&self, reason: &str) -> Result<u64> {
        self.count("picket_drops_total", &[("reason", reason)])
    }

    /// Waits until a metric satisfies `wanted`.
    pub fn await_count(
        &self,
        metric: &str,
        labels: &[(&str, &str)],
        wanted: impl Fn(u64) -> bool,
    ) -> Result<()> {
        self.count(metric, labels)?;
        wait_for(&format!("{metric} {labels:?} to change"), || {
            self.count(metric, labels).is_ok_and(&wanted)
        })
    }

    /// Does `action`, then waits until the sum of a counter has grown.
    pub fn counting<T>(
        &self,
        metric: &str,
        labels: &[(&str, &str)],
        action: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let before = self.count(metric, labels)?;
        let result = action()?;
        self.await_count(metric, labels, |now| now > before)?;
        Ok(result)
    }

    /// Does `action`, then waits until a packet has been dropped for `reason`.
    pub fn dropping<T>(&self, reason: &str, action: impl FnOnce() -> Result<T>) -> Result<T> {
        self.counting("picket_drops_total", &[("reason", reason)], action)
    }

    /// Does `change` to the policy on disk, and waits for a reload whose `result` is `success` or
    /// `failure`.
    pub fn reloading(&self, result: &str, change: impl FnOnce() -> Result<()>) -> Result<()> {
        self.counting("picket_policy_reloads_total", &[("result", result)], change)
    }

    pub fn reload(&self, policy: &str) -> Result<()> {
        self.reloading("success", || self.write_policy(policy))
    }

    /// Checks that a TCP connection's SYN is dropped for `reason`, and that no answer comes.
    pub fn expect_closed(
        &self,
        client: &Host,
        from: IpAddr,
        to: SocketAddr,
        reason: &str,
    ) -> Result<()> {
        let attempt = self.dropping(reason, || client.begin_connecting(from, to))?;
        if let Some(error) = attempt.take_error()? {
            bail!("{from} to {to} was answered: {error}");
        }
        ensure!(attempt.peer_addr().is_err(), "{from} connected to {to}");
        Ok(())
    }
}
