//! Open vSwitch: its userspace datapath on AF_XDP, with conntrack.
//!
//! Both daemons run inside the rig's namespace, with every file in the rig's folder.

use std::fmt::Write;
use std::fs;
use std::process::Command;

use anyhow::Result;
use picket_lab::{Process, wait_for};

use super::rig::{Rig, Scheduling};
use super::workload::{PORT_BLOCK, PROBE_CLIENT, PROBE_SERVER, Rule};

pub const PROGRAMS: &[&str] = &[
    "ovsdb-tool",
    "ovsdb-server",
    "ovs-vswitchd",
    "ovs-vsctl",
    "ovs-ofctl",
];

pub fn start(rig: &Rig, rules: &[Rule]) -> Result<Vec<Process>> {
    let folder = rig.folder.path();
    let spawn = |line: &str| {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap_or_default());
        for variable in ["OVS_RUNDIR", "OVS_DBDIR", "OVS_LOGDIR", "OVS_SYSCONFDIR"] {
            command.env(variable, folder);
        }
        rig.wire
            .border
            .spawn(command.args(words).current_dir(folder))
    };

    spawn("ovsdb-tool create")?.finish()?;
    let database = spawn("ovsdb-server --remote=punix:db.sock -vsyslog:off")?;
    wait_for("ovsdb-server to listen", || folder.join("db.sock").exists())?;

    // Its packet thread spins by default. To take turns, it must sleep when it finds no packets.
    // Its cached flows are kept for the whole run, however long it is frozen.
    let sleep_us = match rig.scheduling {
        Scheduling::InTurns => 1000,
        Scheduling::Free => 0,
    };
    spawn(&format!(
        "ovs-vsctl --no-wait init -- set Open_vSwitch . other_config:pmd-cpu-mask={:x}
         other_config:pmd-maxsleep={sleep_us} other_config:max-idle=3600000
         other_config:max-revalidator=3600000",
        1u128 << rig.core
    ))?
    .finish()?;
    let switch = spawn("ovs-vswitchd -vsyslog:off")?;

    let mut setup = String::from(
        "ovs-vsctl add-br br0 -- set bridge br0 datapath_type=netdev fail_mode=secure",
    );
    for (number, port) in [
        (1, rig.wire.east_port.name()),
        (2, rig.wire.west_port.name()),
    ] {
        write!(
            setup,
            " -- add-port br0 {port} -- set interface {port} type=afxdp ofport_request={number}
              options:xdp-mode=native"
        )?;
    }
    spawn(&setup)?.finish()?;
    fs::write(folder.join("flows"), flows(rules)?)?;
    spawn("ovs-ofctl --bundle add-flows br0 flows")?.finish()?;
    Ok(vec![switch, database])
}

fn flows(rules: &[Rule]) -> Result<String> {
    const ADMIT: &str = "actions=ct(commit),output:2";
    let (server, port) = (PROBE_SERVER.ip(), PROBE_SERVER.port());
    let mut flows = format!(
        "table=0,arp,in_port=1,actions=output:2
         table=0,arp,in_port=2,actions=output:1
         table=0,ip,actions=ct(table=1)
         table=1,priority=3,ct_state=+trk+est,in_port=1,actions=output:2
         table=1,priority=3,ct_state=+trk+est,in_port=2,actions=output:1
         table=1,priority=2,ct_state=+trk+new,in_port=1,actions=resubmit(,2)
         table=2,tcp,nw_src={PROBE_CLIENT},nw_dst={server},tp_dst={port},{ADMIT}\n"
    );
    let mask = !(PORT_BLOCK - 1);
    for Rule {
        from,
        to,
        first_port,
    } in rules
    {
        writeln!(
            flows,
            "table=2,udp,nw_src={from},nw_dst={to},tp_dst={first_port}/{mask},{ADMIT}"
        )?;
    }
    Ok(flows)
}
