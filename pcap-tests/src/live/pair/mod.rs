//! Two boxes between two switches, with keepalived and NATS, set up from the files in `deploy`.
//!
//! ```text
//!                  [eth1] border-a [eth2]
//! east --- switch <                      > switch --- west
//!                  [eth1] border-b [eth2]
//! ```
//!
//! Each box also has `eth0` on the switch where NATS is, and `eth3` on one that carries only VRRP.

mod member;
mod network;
mod options;

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use picket_lab::servers::Nats;
use picket_lab::{Netns, Process, wait_for};
use tempfile::TempDir;

pub use self::member::Member;
pub use self::network::Cable;
use self::network::Network;
pub use self::options::{Mode, Timers};
use super::{Host, picket};

pub const PASSWORD: &str = "for-tests-only";
/// A NATS user that may do anything, like an attacker who controls the server.
pub const INTRUDER: &str = "intruder";

/// No process runs on either box until [`Pair::start`].
pub struct Pair {
    pub a: Member,
    pub b: Member,
    pub east: Host,
    pub west: Host,
    pub nats: Nats,
    /// The namespace of NATS and the switches.
    pub management: Netns,
    folder: TempDir,
}

fn nats_config() -> String {
    let users = include_str!("../../../../deploy/nats-fleet.conf");
    let intruder = format!("users: [\n{{user: {INTRUDER}, password: {PASSWORD}}}");
    let passwords = ["EXPORTER", "BORDER_A", "BORDER_B"];
    let passwords = passwords.map(|user| format!("{user}_PASSWORD: {PASSWORD}\n"));
    let users = users.replace("users: [", &intruder);
    format!(
        "jetstream {{ store_dir: store }}\n{}{users}",
        passwords.concat()
    )
}

impl Pair {
    /// Both boxes get `policy` as a file of their own.
    pub fn new(mode: Mode, timers: Timers, policy: &str) -> Result<Self> {
        // Both ends of every connection are in this process.
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;

        let network = Network::new()?;
        let (east, west) = network.plug_hosts(mode)?;
        let address = SocketAddr::from((Ipv4Addr::new(192, 0, 2, 100), 4222));
        network.add_management_address(address.ip())?;
        let nats = Nats::start_in(&network.netns, address, &nats_config())?;
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("password"), PASSWORD)?;
        fs::write(folder.path().join("pair.key"), "0123456789abcdef".repeat(4))?;
        let member = |number| {
            let member = Member::new(number, mode, &network, folder.path())?;
            member.configure(timers, &nats)?;
            member.write_policy(policy).map(|()| member)
        };
        Ok(Self {
            a: member(0)?,
            b: member(1)?,
            east,
            west,
            nats,
            management: network.netns,
            folder,
        })
    }

    /// Makes `a` the active box, and then `b` a standby that is ready.
    pub fn start(mut self) -> Result<Self> {
        self.a.start()?;
        self.a.await_active()?;
        self.b.start()?;
        self.await_standby(&self.b)?;
        Ok(self)
    }

    /// Waits until `standby` is ready, and the other box knows it.
    pub fn await_standby(&self, standby: &Member) -> Result<()> {
        let active = if standby.name == self.a.name {
            &self.b
        } else {
            &self.a
        };
        let waited = wait_for("a standby that is ready", || {
            active
                .count("picket_pair_standby_ready", &[])
                .is_ok_and(|it| it == 1)
                && standby.is_ready()
        });
        waited.map_err(|why| why.context(active.logs() + &standby.logs()))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Starts `picket` beside NATS, in the folder that holds the boxes' folders.
    pub fn spawn_picket(&self, arguments: &str) -> Result<Process> {
        let mut command = Command::new(picket());
        command.args(arguments.split_whitespace());
        self.management.spawn(command.current_dir(&self.folder))
    }

    /// The start of a `fleet.toml`.
    pub fn fleet_config(&self, user: &str) -> String {
        member::fleet_config(&self.nats, user, &self.path("password"))
    }
}
