//! One box of a pair, with its three processes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use picket_lab::servers::Nats;
use picket_lab::{Appliance, Link, MetricsClient, Netns, Process, usable_cores, wait_for};
use picket_model::store::replace_file;

use super::network::{Cable, Network};
use super::{Mode, Timers};
use crate::live::picket;

const NAMES: [&str; 2] = ["border-a", "border-b"];
const SYNC_METRICS: &str = "127.0.0.1:9734";

pub struct Member {
    pub name: &'static str,
    pub netns: Netns,
    pub daemon: Option<Appliance>,
    pub sync: Option<Process>,
    pub keepalived: Option<Process>,
    number: usize,
    mode: Mode,
    /// The switch port of each of its cables, indexed by [`Cable`].
    ports: Vec<Link>,
    folder: PathBuf,
}

pub fn fleet_config(nats: &Nats, user: &str, password_file: &Path) -> String {
    let (url, ca_file) = (nats.url(), nats.ca_file());
    format!(
        "fleet = 'prod'\n[nats]\nurl = {url:?}\nca_file = {ca_file:?}\n\
         user = {user:?}\npassword_file = {password_file:?}\n"
    )
}

impl Member {
    pub(super) fn new(number: usize, mode: Mode, network: &Network, parent: &Path) -> Result<Self> {
        let (name, netns, own) = (NAMES[number], Netns::new()?, number + 2);
        let mut ports = Vec::new();
        for cable in Cable::ALL {
            let (port, interface) = (cable.switch(), format!("eth{}", cable as usize));
            let (port, link) =
                network.plug(cable, &format!("{port}-{number}"), (&netns, &interface))?;
            match (cable, cable as usize) {
                (Cable::Nats, _) => link.add_address(&format!("192.0.2.{own}/24"))?,
                (Cable::Vrrp, _) => link.add_address(&format!("198.51.100.{}/29", number + 1))?,
                _ if mode == Mode::Wire => {}
                (_, side) => {
                    link.add_address(&format!("10.{side}.0.{own}/24"))?;
                    link.add_address(&format!("fd00:{side}::{own}/64"))?;
                }
            }
            ports.push(port);
        }
        let folder = parent.join(name);
        fs::create_dir(&folder)?;
        Ok(Self {
            name,
            netns,
            daemon: None,
            sync: None,
            keepalived: None,
            number,
            mode,
            ports,
            folder,
        })
    }

    /// The first box has two workers and the second three. Neither picks flows up in mid-stream.
    pub(super) fn configure(&self, timers: Timers, nats: &Nats) -> Result<()> {
        let (name, peer, number) = (self.name, NAMES[1 - self.number], self.number);
        let cores = Vec::from_iter(usable_cores()?.into_iter().cycle().take(2 + number));
        let daemon = Appliance::config("policy", &[("eth1", "east"), ("eth2", "west")], &cores);
        let (mode, address, keepalived) = match self.mode {
            Mode::Wire => (
                "wire",
                "198.51.100.3",
                include_str!("../../../../deploy/keepalived/wire.conf"),
            ),
            Mode::Routed => (
                "routed",
                "10.1.0.1",
                include_str!("../../../../deploy/keepalived/routed.conf"),
            ),
        };
        let daemon = format!("mode = {mode:?}\npaired = true\n{daemon}\n[tcp]\npickup = false\n");
        fs::write(self.path("picket.toml"), daemon)?;

        let mut fleet = fleet_config(nats, name, &self.path("../password"));
        fleet += &format!(
            "[metrics]\nlisten = {SYNC_METRICS:?}\n[box]\nname = {name:?}\nruntime_dir = 'run'\n\
             [pair]\npeer = {peer:?}\naddress = {address:?}\nkey_file = '../pair.key'\n\
             fault_file = 'fault'\n"
        );
        if self.mode == Mode::Wire {
            let [ours, theirs] = [number + 1, 2 - number].map(|n| format!("198.51.100.{n}:9735"));
            fleet += &format!("[pair.wire]\nlisten = {ours:?}\npeer = {theirs:?}\n");
            fleet += if timers == Timers::Slow {
                "lease_ms = 3000\n"
            } else {
                ""
            };
        }
        fs::write(self.path("fleet.toml"), fleet)?;

        let config = format!("--config {}", self.path("picket.toml").display());
        let mut keepalived = keepalived
            .replace("/usr/bin/picket", &picket().to_string_lossy())
            .replace("pair check\"", &format!("pair check {config}\""))
            .replace("pair withdraw\"", &format!("pair withdraw {config}\""))
            .replace("/run/picket-sync", &self.folder.to_string_lossy())
            // No package is installed, so there is no such user, and the binary may be anyone's.
            .replace("user picket-sync picket", "")
            .replace("enable_script_security", "");
        if timers == Timers::Slow {
            keepalived = keepalived.replace("advert_int 0.1", "advert_int 1");
        }
        Ok(fs::write(self.path("keepalived.conf"), keepalived)?)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn edit(&self, name: &str, edit: impl FnOnce(String) -> String) -> Result<()> {
        Ok(fs::write(
            self.path(name),
            edit(fs::read_to_string(self.path(name))?),
        )?)
    }

    pub fn write_policy(&self, text: &str) -> Result<()> {
        Ok(replace_file(&self.path("policy"), text.as_bytes(), 0o644)?)
    }

    pub fn start(&mut self) -> Result<()> {
        self.start_daemon()?;
        self.start_sync()?;
        self.start_keepalived()
    }

    pub fn start_daemon(&mut self) -> Result<()> {
        let config = self.path("picket.toml");
        self.daemon = Some(Appliance::start_until(
            &self.netns,
            picket(),
            &config,
            Appliance::has_started,
        )?);
        Ok(())
    }

    pub fn start_sync(&mut self) -> Result<()> {
        self.sync = Some(self.spawn_picket("sync --config fleet.toml")?);
        self.wait_for("picket sync to start", || {
            self.sync_count("nats_up", &[]).is_ok()
        })
    }

    pub fn start_keepalived(&mut self) -> Result<()> {
        // A killed keepalived's child holds its files for a moment, so each run has its own.
        let pid_file = |name| self.path(&format!("{name}-{}.pid", fastrand::u64(..)));
        let mut command = Command::new("keepalived");
        command.args(["--dont-fork", "--log-console", "--no-syslog", "--vrrp"]);
        command.arg("--use-file").arg(self.path("keepalived.conf"));
        command.arg("--pid").arg(pid_file("main"));
        command.arg("--vrrp_pid").arg(pid_file("vrrp"));
        self.keepalived = Some(self.netns.spawn(&mut command)?);
        Ok(())
    }

    /// Starts `picket` in the box and in its folder.
    pub fn spawn_picket(&self, arguments: &str) -> Result<Process> {
        let mut command = Command::new(picket());
        command.args(arguments.split_whitespace());
        self.netns.spawn(command.current_dir(&self.folder))
    }

    /// Runs a command that talks to the daemon, and returns its output.
    pub fn ask(&self, command: &str) -> Result<String> {
        self.spawn_picket(&format!("{command} --socket run"))?
            .finish()
    }

    /// Simulates a power loss. The links go down first, so that no process can notify the peer.
    /// Then the processes are killed and the runtime folder is removed.
    pub fn power_off(&mut self) -> Result<()> {
        self.ports.iter().rev().try_for_each(Link::down)?;
        (self.keepalived, self.sync, self.daemon) = (None, None, None);
        Ok(fs::remove_dir_all(self.path("run"))?)
    }

    pub fn unplug(&self, cable: Cable) -> Result<()> {
        self.ports[cable as usize].down()
    }

    /// Brings all links back up.
    pub fn plug_in(&self) -> Result<()> {
        self.ports.iter().try_for_each(Link::up)
    }

    /// Kills the daemon. The box's links stay up, and nothing restarts the daemon.
    pub fn kill_daemon(&mut self) -> Result<()> {
        let mut daemon = self.daemon.take().context("it has no daemon")?;
        daemon.process.kill().map(drop)
    }

    /// Stops or restores what a cable carries. Its link stays up, as when a switch fails.
    pub fn set_connected(&self, cable: Cable, is_connected: bool) -> Result<()> {
        let port = &self.ports[cable as usize];
        let change = match is_connected {
            true => format!("master {}", cable.switch()),
            false => "nomaster".into(),
        };
        let command = format!("ip link set {} {change}", port.name());
        port.netns().exec(&command).map(drop)
    }

    /// One of the daemon's metrics, summed over the samples that have `labels`.
    pub fn count(&self, metric: &str, labels: &[(&str, &str)]) -> Result<u64> {
        Ok(MetricsClient::new(&self.netns, Appliance::METRICS).metric(metric, labels)? as u64)
    }

    /// The same for `picket sync`, without the `picket_sync_` at the start.
    pub fn sync_count(&self, metric: &str, labels: &[(&str, &str)]) -> Result<u64> {
        let metric = format!("picket_sync_{metric}");
        Ok(MetricsClient::new(&self.netns, SYNC_METRICS).metric(&metric, labels)? as u64)
    }

    pub fn is_ready(&self) -> bool {
        (self.daemon.as_ref()).is_some_and(|daemon| daemon.get("/readyz").is_ok())
    }

    pub fn is_active(&self) -> bool {
        self.count("picket_pair_active", &[])
            .is_ok_and(|it| it == 1)
    }

    pub fn await_active(&self) -> Result<()> {
        self.wait_for("it to be active", || self.is_active())
    }

    pub fn await_flows(&self, count: usize) -> Result<()> {
        let flows = || self.count("picket_flows", &[]).ok();
        let waited = self.wait_for("its flows", || flows() == Some(count as u64));
        waited.with_context(|| format!("{:?} flows, and not {count}", flows()))
    }

    /// The error holds the logs of the box's processes.
    pub fn wait_for(&self, what: &str, done: impl FnMut() -> bool) -> Result<()> {
        wait_for(what, done).with_context(|| self.logs())
    }

    pub fn logs(&self) -> String {
        let daemon = self.daemon.as_ref().map(|daemon| &daemon.process);
        let processes = [daemon, self.sync.as_ref(), self.keepalived.as_ref()];
        let logs = processes.into_iter().flatten().map(Process::stderr);
        format!("on {}:\n{}", self.name, logs.collect::<String>())
    }
}
