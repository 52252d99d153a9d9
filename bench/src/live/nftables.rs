//! The kernel as a router, filtering with conntrack and one interval set.

use std::fs;
use std::process::Command;

use anyhow::Result;

use super::rig::Rig;
use super::workload::{EAST, PROBE_CLIENT, PROBE_SERVER, Rule, WEST};

pub fn start(rig: &Rig, rules: &[Rule]) -> Result<()> {
    let border = &rig.wire.border;
    border.sysctl("net/ipv4/ip_forward", "1")?;
    let sides = [
        (&rig.wire.east_port, EAST, PROBE_CLIENT, "169.254.1"),
        (&rig.wire.west_port, WEST, PROBE_SERVER.ip(), "169.254.2"),
    ];
    for (port, network, host, link) in sides {
        let name = port.name();
        // Without an XDP program, a veth has a NAPI thread only while GRO is on.
        port.set_offloads(&["rx-gro"], true)?;
        port.add_address(&format!("{link}.1/24"))?;
        // Generated traffic leaves for a MAC address that is not the host's, as it does on a wire,
        // so that the host discards it equally early for every contender.
        port.add_route(&network.to_string(), Some(format!("{link}.2").parse()?))?;
        border.exec(&format!(
            "ip neighbour add {link}.2 lladdr 02:00:00:00:00:02 dev {name}"
        ))?;
        // The hosts treat each other as directly reachable.
        port.add_route(&format!("{host}/32"), None)?;
        border.sysctl(&format!("net/ipv4/conf/{name}/proxy_arp"), "1")?;
        border.sysctl(&format!("net/ipv4/neigh/{name}/proxy_delay"), "0")?;
    }
    // picket leaves checksums to the hosts, and a NIC would have verified them.
    border.sysctl("net/netfilter/nf_conntrack_checksum", "0")?;

    let file = rig.folder.path().join("rules.nft");
    fs::write(&file, ruleset(rules))?;
    border
        .spawn(Command::new("nft").arg("-f").arg(file))?
        .finish()?;
    Ok(())
}

fn ruleset(rules: &[Rule]) -> String {
    let element = |rule: &Rule| {
        format!(
            "{} . {} . {}-{}",
            rule.from,
            rule.to,
            rule.first_port,
            rule.ports().end()
        )
    };
    let elements = rules.iter().map(element).collect::<Vec<_>>().join(",\n");
    let (server, port) = (PROBE_SERVER.ip(), PROBE_SERVER.port());
    format!(
        "table ip border {{
            set allowed {{
                type ipv4_addr . ipv4_addr . inet_service
                flags interval
                elements = {{ {elements} }}
            }}
            chain forward {{
                type filter hook forward priority filter; policy drop;
                ct state established,related accept
                ip saddr . ip daddr . udp dport @allowed accept
                ip saddr {PROBE_CLIENT} ip daddr {server} tcp dport {port} accept
            }}
        }}\n"
    )
}
