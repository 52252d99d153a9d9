//! A real `picket run` in a namespace, observed only through its files and over HTTP.

use std::fmt::Write as _;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use crate::metrics::MetricsClient;
use crate::netns::Netns;
use crate::process::Process;
use crate::wait::wait_for;

/// The cores that this process may run on.
pub fn usable_cores() -> Result<Vec<usize>> {
    let allowed = sched_getaffinity(Pid::this())?;
    let usable = |core: &usize| allowed.is_set(*core) == Ok(true);
    Ok((0..CpuSet::count()).filter(usable).collect())
}

/// A daemon that is running.
#[derive(Debug)]
pub struct Appliance {
    pub process: Process,
    netns: Netns,
}

impl Appliance {
    /// The metrics address. It is on the namespace's own loopback, so it is always free.
    pub const METRICS: &str = "127.0.0.1:9732";

    /// A whole `picket.toml`. Each port is an interface and the cluster behind it. Paths start at
    /// the file's folder.
    pub fn config(policy: &str, ports: &[(&str, &str)], cores: &[usize]) -> String {
        let mut text = format!("policy = {policy:?}\nruntime_dir = \"run\"\n");
        for (interface, cluster) in ports {
            let _ = write!(
                text,
                "\n[[port]]\ninterface = {interface:?}\ncluster = {cluster:?}\n"
            );
        }
        let listen = Self::METRICS;
        text + &format!("\n[workers]\ncores = {cores:?}\n\n[metrics]\nlisten = {listen:?}\n")
    }

    /// Runs the binary `picket` and waits until it is ready. If it ends instead, the error holds
    /// its exit status and its standard error.
    pub fn start(netns: &Netns, picket: &Path, config: &Path) -> Result<Self> {
        Self::start_until(netns, picket, config, |this| this.get("/readyz").is_ok())
    }

    /// Like [`Appliance::start`], but waits for `is_up`. A standby, for example, is not ready at first.
    pub fn start_until(
        netns: &Netns,
        picket: &Path,
        config: &Path,
        is_up: impl Fn(&Self) -> bool,
    ) -> Result<Self> {
        let process = netns.spawn(Command::new(picket).args(["run", "--config"]).arg(config))?;
        let mut this = Self {
            process,
            netns: netns.clone(),
        };
        wait_for("picket to be ready", || {
            this.process.status().is_some() || is_up(&this)
        })
        .with_context(|| this.process.stderr())?;
        if let Some(status) = this.process.status() {
            bail!(
                "picket run ended with {status}: {}",
                this.process.stderr().trim_end()
            );
        }
        Ok(this)
    }

    /// Whether its workers have started. This is true of a standby too.
    pub fn has_started(&self) -> bool {
        self.process.stderr().contains("ready, with workers")
    }

    pub fn metrics(&self) -> MetricsClient {
        MetricsClient::new(&self.netns, Self::METRICS)
    }

    pub fn get(&self, path: &str) -> Result<String> {
        self.metrics().get(path)
    }

    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Result<f64> {
        self.metrics().metric(name, labels)
    }
}
