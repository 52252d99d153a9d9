//! The recipe in `docs/routed.md` for the clear side of a WireGuard tunnel that the operator runs.

use std::fs;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use pcap_tests::live::{FAMILIES, Testbed, allowing, at, transfer};
use picket_lab::{Echo, Netns, Process, begin_connecting, needs, veth, wait_for};

use super::addresses;

/// One end of a tunnel.
struct Tunnel<'n> {
    netns: &'n Netns,
    name: String,
    key: PathBuf,
    process: Process,
}

impl<'n> Tunnel<'n> {
    fn start(testbed: &Testbed, netns: &'n Netns) -> Result<Self> {
        // All namespaces share the folder of control sockets, where this is the file's name.
        let name = format!("wg{:08x}", fastrand::u32(..));
        let key = testbed.path(&name);
        fs::write(&key, netns.exec("wg genkey")?)?;
        let process = netns.spawn(Command::new("wireguard-go").args(["-f", &name]))?;
        // `wg` must not be the probe: it deletes a socket that is bound but not yet listening,
        // and wireguard-go then exits.
        let socket = format!("/var/run/wireguard/{name}.sock");
        wait_for("wireguard-go to listen", || {
            UnixStream::connect(&socket).is_ok()
        })
        .with_context(|| process.stderr())?;
        netns.exec(&format!(
            "wg set {name} listen-port 51820 private-key {}",
            key.display()
        ))?;
        Ok(Self {
            netns,
            name,
            key,
            process,
        })
    }

    fn peer(&self, other: &Self, endpoint: &str, ranges: [&str; 2]) -> Result<()> {
        let secret = fs::File::open(&other.key)?;
        let public = self
            .netns
            .spawn(Command::new("wg").arg("pubkey").stdin(secret))?
            .finish()?;
        let (name, allowed) = (&self.name, ranges.join(","));
        self.netns.exec(&format!(
            "wg set {name} peer {public} endpoint {endpoint}:51820 allowed-ips {allowed}"
        ))?;
        let link = self.netns.link(name)?;
        link.up()?;
        ranges
            .iter()
            .try_for_each(|range| link.add_route(range, None))
    }
}

impl Drop for Tunnel<'_> {
    /// Lets it remove its control socket.
    fn drop(&mut self) {
        let _ = self.process.terminate();
    }
}

#[test]
fn policy_applies_inside_a_wireguard_peering() -> Result<()> {
    needs!(root, "ip", "wg", "wireguard-go");
    const WESTERN: [&str; 2] = ["10.2.8.0/24", "fd00:2:8::/64"];
    const EASTERN: [&str; 2] = ["10.1.0.0/16", "fd00:1::/32"];
    let testbed = Testbed::routed(&allowing(&["tcp/80"]))?;

    // The western host serves as the tunnel's namespace, and its cable as the veth.
    let (near, far) = (testbed.west.netns().clone(), Netns::new()?);
    testbed.wire.west.set_mtu(1420)?;
    testbed.wire.west_port.set_mtu(1420)?;
    let uplinks = veth((&near, "uplink"), (&far, "uplink"), 1)?;
    for (link, address) in [(&uplinks.0, "192.0.2.1/24"), (&uplinks.1, "192.0.2.2/24")] {
        link.up()?;
        link.add_address(address)?;
    }
    near.sysctl("net/ipv4/ip_forward", "1")?;
    near.sysctl("net/ipv6/conf/all/forwarding", "1")?;
    near.exec("ip -4 rule add iif uplink blackhole")?;
    near.exec("ip -6 rule add iif uplink blackhole")?;
    let (ours, theirs) = (
        Tunnel::start(&testbed, &near)?,
        Tunnel::start(&testbed, &far)?,
    );
    ours.peer(&theirs, "192.0.2.2", WESTERN)?;
    theirs.peer(&ours, "192.0.2.1", EASTERN)?;
    for (range, (_, gateway)) in WESTERN.into_iter().zip(FAMILIES) {
        testbed.wire.west_port.add_route(range, Some(gateway))?;
    }
    let border = testbed.start()?;

    for ((east, _), pod) in FAMILIES
        .into_iter()
        .zip(addresses(["10.2.8.8", "fd00:2:8::8"]))
    {
        far.link(&theirs.name)?
            .add_address(&ipnet::IpNet::from(pod).to_string())?;
        let _servers = (
            Echo::start(&far, at(pod, 80))?,
            Echo::start(&far, at(pod, 81))?,
        );
        transfer(&border.east.connect(east, at(pod, 80))?, 1_000_000)?;
        border.dropping("policy", || Ok(begin_connecting(&far, pod, at(east, 80))?))?;
        border.expect_closed(&border.east, east, at(pod, 81), "policy")?;
    }
    assert_eq!(border.count("picket_opaque_packets_total", &[])?, 0);
    Ok(())
}
