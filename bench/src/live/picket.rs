//! The real `picket` binary, with its default settings and one worker.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::Result;
use picket_lab::Appliance;

use super::rig::Rig;
use super::workload::{EAST, PROBE_CLIENT, PROBE_SERVER, Rule, WEST};

pub fn start(rig: &Rig, rules: &[Rule], picket: &Path, is_paired: bool) -> Result<Appliance> {
    let [east, west] = rig.ports();
    let ports = [(east.name(), "east"), (west.name(), "west")];
    let config = rig.folder.path().join("picket.toml");
    let text = Appliance::config("policy.toml", &ports, &[rig.core]);
    fs::write(&config, format!("paired = {is_paired}\n{text}"))?;
    fs::write(rig.folder.path().join("policy.toml"), policy(rules)?)?;
    Appliance::start_until(&rig.wire.border, picket, &config, Appliance::has_started)
}

fn policy(rules: &[Rule]) -> Result<String> {
    let mut text = String::from("version = 1\n");
    for (name, network) in [("east", EAST), ("west", WEST)] {
        writeln!(
            text,
            "[[cluster]]\nname = '{name}'\nnetworks = ['{network}']"
        )?;
    }
    let mut allow = |from: String, to: String, ports: String| {
        writeln!(
            text,
            "[[rule]]\naction = 'allow'\nfrom = ['{from}']\nto = ['{to}']\nports = ['{ports}']"
        )
    };
    for rule in rules {
        let ports = format!("udp/{}-{}", rule.first_port, rule.ports().end());
        allow(rule.from.to_string(), rule.to.to_string(), ports)?;
    }
    let ports = format!("tcp/{}", PROBE_SERVER.port());
    allow(
        PROBE_CLIENT.to_string(),
        PROBE_SERVER.ip().to_string(),
        ports,
    )?;
    Ok(text)
}
