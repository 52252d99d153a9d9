//! `follow`: the time from a write to an API server until packets on the wire obey it.
//!
//! Two real API servers feed `picket export --watch`, whose folder a live box enforces. The clock
//! starts before the write is sent. It stops at the first datagram that gets the new verdict.

mod churn;
mod probe;

use std::fs;
use std::net::SocketAddr;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use picket_lab::servers::{FaultProxy, Kube, await_ready};
use picket_lab::{Appliance, Echo, Process, Wire, built_picket, usable_cores};
use serde_json::json;
use tempfile::TempDir;

use self::probe::Probe;
use crate::report::Report;
use crate::stats::quantile;

const CLIENT: &str = "10.1.0.1";
const SERVER: &str = "10.2.0.1";
const TARGET_MS: f64 = 1000.0;
/// The link returns before the export has noticed, and during its next attempt.
const OUTAGES_MS: [u64; 2] = [1_200, 4_700];

/// Time from an API write to enforcement, in quiet clusters and in a busy one (needs root)
#[derive(clap::Args)]
pub struct Arguments {
    /// Pods in the busy cluster
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(100..=30_000))]
    pods: u32,
    /// Pod changes a second in the busy cluster
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    /// How often each kind of write is timed
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    Kube::check()?;
    let (rig, mut report) = (Rig::start()?, Report::new());
    rig.measure(arguments.rounds, "quiet", &mut report)?;
    churn::populate(&rig.west, arguments.pods)?;
    let rate = churn::during(&rig.west, arguments.pods, arguments.rate, || {
        rig.measure(arguments.rounds, "busy", &mut report)
    })?;
    report.figure("pods", "busy", arguments.pods.into());
    report.figure("pod_changes_per_second", "busy", rate);
    Ok(report.print(arguments.json)?)
}

struct Rig {
    east: Kube,
    west: Kube,
    /// The link to the western API server.
    fault_proxy: FaultProxy,
    probe: Probe,
    _running: (Process, Appliance, Echo, TempDir),
}

impl Rig {
    fn start() -> Result<Self> {
        let (picket, folder) = (built_picket()?, TempDir::new()?);
        let [east, west] = Kube::start_many()?;
        west.add_pod("default", "server", "server", SERVER)?;
        let fault_proxy = FaultProxy::new(west.port)?;
        let mut clusters = String::new();
        for (name, kube, port, range) in [
            ("east", &east, east.port, "10.1.0.0/16"),
            ("west", &west, fault_proxy.port, "10.2.0.0/15"),
        ] {
            let kubeconfig = fs::read_to_string(kube.admin_kubeconfig())?;
            let server = format!("server: https://127.0.0.1:{port}");
            fs::write(
                folder.path().join(name),
                kubeconfig.replace(&format!("server: {}", kube.url()), &server),
            )?;
            clusters += &format!(
                "[[cluster]]\nname = {name:?}\npod_cidrs = {range:?}\nkubeconfig = {name:?}\n"
            );
        }
        fs::write(folder.path().join("clusters.toml"), clusters)?;
        let words = "export --watch --config clusters.toml --out policy".split(' ');
        let mut export = Process::spawn(Command::new(&picket).args(words).current_dir(&folder))?;
        await_ready(&mut export, |_| {
            folder.path().join("policy/index.toml").exists()
        })?;

        let wire = Wire::new(1)?;
        wire.east.add_address(&format!("{CLIENT}/8"))?;
        wire.west.add_address(&format!("{SERVER}/8"))?;
        let server = SocketAddr::new(SERVER.parse()?, 7);
        let echo = Echo::start(wire.west.netns(), server)?;
        let (ports, config) = (
            [("eth1", "east"), ("eth2", "west")],
            folder.path().join("picket.toml"),
        );
        fs::write(
            &config,
            Appliance::config("policy", &ports, &usable_cores()?[..1]),
        )?;
        let appliance = Appliance::start(&wire.border, &picket, &config)?;
        let probe = Probe::new(wire.east.netns(), server);
        Ok(Self {
            east,
            west,
            fault_proxy,
            probe,
            _running: (export, appliance, echo, folder),
        })
    }

    fn measure(&self, rounds: u32, load: &str, report: &mut Report) -> Result<()> {
        type Write<'a> = &'a dyn Fn() -> Result<()>;
        let (east, west) = (&self.east, &self.west);
        // Each write reverses the verdict that the one before it left.
        let writes: [(&str, bool, Write<'_>); 4] = [
            ("new_pod", true, &|| {
                east.add_pod("default", "client", "client", CLIENT)
            }),
            ("new_policy", false, &|| {
                west.add_policy("default", "shut", "server", &json!([]))
            }),
            ("deleted_policy", true, &|| {
                west.delete_policy("default", "shut")
            }),
            ("deleted_pod", false, &|| {
                east.delete_pod("default", "client")
            }),
        ];
        let mut samples = [const { Vec::new() }; 4];
        for _ in 0..rounds {
            for ((_, passes, write), samples) in writes.iter().zip(&mut samples) {
                // Without this delay, every write would fall at the same point of the export's cycle.
                thread::sleep(Duration::from_millis(fastrand::u64(..100)));
                let start = Instant::now();
                write()?;
                samples.push((self.probe.until(*passes)? - start).as_secs_f64() * 1e3);
            }
        }
        for ((name, ..), samples) in writes.iter().zip(&samples) {
            report.figure(&format!("{name}_median_ms"), load, quantile(samples, 0.5));
        }
        let slowest = quantile(&samples.concat(), 1.0);
        report.figure("slowest_ms", load, slowest);
        report.ratio(
            &format!("{load}_one_second_over_slowest"),
            TARGET_MS / slowest,
        );
        report.figure("slowest_catch_up_ms", load, self.catch_up()?);
        Ok(())
    }

    /// The longest time from a silent link's return until a policy written meanwhile is enforced.
    fn catch_up(&self) -> Result<f64> {
        self.east.add_pod("default", "client", "client", CLIENT)?;
        let mut slowest = Duration::ZERO;
        for outage in OUTAGES_MS {
            self.probe.until(true)?;
            self.fault_proxy.close();
            self.west
                .add_policy("default", "shut", "server", &json!([]))?;
            thread::sleep(Duration::from_millis(outage));
            self.fault_proxy.open();
            let start = Instant::now();
            slowest = slowest.max(self.probe.until(false)? - start);
            self.west.delete_policy("default", "shut")?;
        }
        self.east.delete_pod("default", "client")?;
        self.probe.until(false)?;
        Ok(slowest.as_secs_f64() * 1e3)
    }
}
