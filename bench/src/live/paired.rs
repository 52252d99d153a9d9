//! Makes a contender the active box of a pair by starting NATS, a standby, and `picket sync` for both.
//!
//! All but the standby's daemon run on the active box's loopback. There is no keepalived: the active
//! box is told to look for an address that it always has.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use picket_lab::servers::Nats;
use picket_lab::{Appliance, MetricsClient, Process, wait_for};

use super::picket;
use super::rig::{Rig, Scheduling};
use super::workload::Rule;

const SECRET: &str = "for-benchmarks-only-for-benchmarks-only";

pub struct Standby {
    active: MetricsClient,
    standby: Appliance,
    _syncs: [Process; 2],
    _nats: Nats,
    _rig: Rig,
}

impl Standby {
    /// The standby's worker is on `core`.
    pub fn attach(active: &Rig, core: usize, rules: &[Rule], picket: &Path) -> Result<Self> {
        let (netns, rig) = (&active.wire.border, Rig::new(core, Scheduling::Free)?);
        let standby = picket::start(&rig, rules, picket, true)?;
        let config = format!(
            "jetstream {{ store_dir: store }}\nauthorization {{ user: box, password: {SECRET} }}"
        );
        let nats = Nats::start_in(netns, "127.0.0.1:4222".parse()?, &config)?;
        let sync = |rig: &Rig, [ours, theirs]: [u16; 2], address: &str| {
            let (url, ca_file) = (nats.url(), nats.ca_file());
            let config = format!(
                "fleet = 'bench'\nbox = {{ name = {ours}, runtime_dir = 'run' }}\n\
                 [nats]\nurl = {url:?}\nca_file = {ca_file:?}\nuser = 'box'\npassword_file = 'secret'\n\
                 [pair]\npeer = {theirs}\naddress = {address:?}\nkey_file = 'secret'\nfault_file = 'fault'\n\
                 [pair.wire]\nlisten = '127.0.0.1:{ours}'\npeer = '127.0.0.1:{theirs}'\nlease_ms = 10000\n"
            );
            fs::write(rig.folder.path().join("secret"), SECRET)?;
            fs::write(rig.folder.path().join("fleet.toml"), config)?;
            let mut command = Command::new(picket);
            command.args(["sync", "--config", "fleet.toml"]);
            netns.spawn(command.current_dir(&rig.folder))
        };
        let syncs = [
            sync(active, [9001, 9002], "127.0.0.1")?,
            sync(&rig, [9002, 9001], "192.0.2.1")?,
        ];
        wait_for("the standby to be ready", || standby.get("/readyz").is_ok())
            .with_context(|| syncs[0].stderr() + &syncs[1].stderr())?;
        // A paired wire starts by taking its links down for a moment.
        let active = MetricsClient::new(netns, Appliance::METRICS);
        wait_for("the links", || {
            active
                .metric("picket_port_up", &[])
                .is_ok_and(|up| up == 2.0)
        })?;
        Ok(Self {
            active,
            standby,
            _syncs: syncs,
            _nats: nats,
            _rig: rig,
        })
    }

    /// Checks that the standby has a copy of the active box's flows.
    pub fn check_copy(&self) -> Result<()> {
        let flows = |pages: &MetricsClient| pages.metric("picket_flows", &[]).ok();
        wait_for("the standby to have every flow", || {
            flows(&self.active).is_some_and(|ours| Some(ours) == flows(&self.standby.metrics()))
        })
    }
}
