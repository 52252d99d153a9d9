//! A real `picket run` in a namespace, seen as an operator sees it: by its files and over HTTP.

use std::fmt::Write as _;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use crate::{Netns, PATIENCE, Process, wait_for};

/// The cores that this process may run on.
pub fn usable_cores() -> Result<Vec<usize>> {
    let allowed = sched_getaffinity(Pid::this())?;
    let usable = |core: &usize| allowed.is_set(*core) == Ok(true);
    Ok((0..CpuSet::count()).filter(usable).collect())
}

/// A daemon that has reported ready.
#[derive(Debug)]
pub struct Appliance {
    pub process: Process,
    netns: Netns,
}

impl Appliance {
    /// On the namespace's own loopback, so it is always free.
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
    /// its exit status and what it said.
    pub fn start(netns: &Netns, picket: &Path, config: &Path) -> Result<Self> {
        let process = netns.spawn(Command::new(picket).args(["run", "--config"]).arg(config))?;
        let mut this = Self {
            process,
            netns: netns.clone(),
        };
        wait_for("picket to be ready", || {
            this.process.status().is_some() || this.get("/readyz").is_ok()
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

    /// The body of a page that answers 200.
    pub fn get(&self, path: &str) -> Result<String> {
        let response = self.netns.run(|| {
            let mut stream = TcpStream::connect(Self::METRICS)?;
            stream.set_read_timeout(Some(PATIENCE))?;
            stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
            let mut response = String::new();
            stream.read_to_string(&mut response)?;
            io::Result::Ok(response)
        })?;
        let (head, body) = response
            .split_once("\r\n\r\n")
            .context("the answer is not HTTP")?;
        ensure!(
            head.split(' ').nth(1) == Some("200"),
            "{path} answered: {head}"
        );
        Ok(body.to_owned())
    }

    /// The sum of the samples of the metric `name` that have all of `labels`. It is an error if
    /// there are none, so that a misspelt name cannot read as zero.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Result<f64> {
        let wanted: Vec<_> = labels
            .iter()
            .map(|(key, value)| format!("{key}={value:?}"))
            .collect();
        let value = |line: &str| {
            let (series, value) = line.rsplit_once(' ')?;
            let parts: Vec<_> = series.split(['{', ',', '}']).collect();
            let matches = parts[0] == name && wanted.iter().all(|label| parts.contains(&&**label));
            value.parse::<f64>().ok().filter(|_| matches)
        };
        let sum = self
            .get("/metrics")?
            .lines()
            .filter_map(value)
            .reduce(|a, b| a + b);
        sum.with_context(|| format!("picket exports no {name} with the labels {wanted:?}"))
    }
}
