//! What real links bring: loss, long frames, fragments, tunnels, offloads and pulled cables.

use std::fs;
use std::net::IpAddr;
use std::process::Command;

use anyhow::Result;
use pcap_tests::live::{
    Border, EAST, FAMILIES, Host, Testbed, WEST, allowing, at, is_silent, transfer,
};
use picket_lab::{needs, wait_for};

/// Makes `host` lose 2% of the TCP packets that reach it, after picket has seen them.
fn make_lossy(testbed: &Testbed, host: &Host) -> Result<()> {
    let rules = "table inet loss {
        chain input {
            type filter hook input priority 0;
            meta l4proto tcp numgen inc mod 50 == 49 counter drop
        }
    }\n";
    fs::write(testbed.path("loss.nft"), rules)?;
    host.netns()
        .spawn(Command::new("nft").arg("-f").arg(testbed.path("loss.nft")))?
        .finish()?;
    Ok(())
}

#[test]
fn iperf3_finishes_over_lossy_links_and_no_retransmission_is_dropped() -> Result<()> {
    needs!(root, "iperf3", "nft");
    let border = Border::start(&allowing(&["tcp/5201"]))?;
    make_lossy(&border, &border.east)?;
    make_lossy(&border, &border.west)?;
    let server = border
        .west
        .netns()
        .spawn(Command::new("iperf3").args(["--server", "--forceflush"]))?;

    for (done, direction) in ["", "--reverse"].into_iter().enumerate() {
        wait_for("iperf3 to listen", || {
            server.stdout().matches("listening").count() > done
        })?;
        let line = format!("iperf3 --client {WEST} --bytes 8M --parallel 4 --json {direction}");
        let report: serde_json::Value = serde_json::from_str(&border.east.netns().exec(&line)?)?;
        let retransmits = report["end"]["sum_sent"]["retransmits"].as_u64();
        assert!(retransmits > Some(0), "{report}");
    }
    assert_eq!(border.count("picket_drops_total", &[])?, 0);
    Ok(())
}

#[test]
fn long_frames_pass_whole_at_every_mtu() -> Result<()> {
    needs!(root, "ping");
    // Around the sizes at which a frame outgrows one buffer, and then two.
    for mtu in [1800, 3400, 4200, 9000] {
        let testbed = Testbed::new(&allowing(&["icmp", "udp/7", "tcp/7"]))?;
        testbed.wire.set_mtu(mtu)?;
        let border = testbed.start()?;
        let _server = border.west.serve(at(WEST, 7))?;

        let payload = mtu as usize - 28;
        border
            .east
            .netns()
            .exec(&format!("ping -c 1 -w 60 -M do -s {payload} {WEST}"))?;
        for length in [payload - 114, payload] {
            border.east.exchange_datagram(EAST, at(WEST, 7), length)?;
        }
        transfer(&border.east.connect(EAST, at(WEST, 7))?, 1_000_000)?;
    }
    Ok(())
}

#[test]
fn fragmented_udp_passes_only_where_its_port_is_open() -> Result<()> {
    needs!(root);
    let border = Border::start(&allowing(&["udp/7"]))?;
    for (east, west) in FAMILIES {
        let _server = border.west.serve(at(west, 7))?;
        for length in [1473, 5000, 20_000, 65_000] {
            border.east.exchange_datagram(east, at(west, 7), length)?;
        }
        let closed = border.west.udp(at(west, 8), at(east, 5000))?;
        let client = border.east.udp(at(east, 5000), at(west, 8))?;
        border.dropping("policy", || Ok(client.send(&[0; 5000])?))?;
        assert!(is_silent(&closed));
    }
    Ok(())
}

#[test]
fn tcp_inside_a_kernel_vxlan_is_judged_by_the_pods_addresses() -> Result<()> {
    needs!(root, "ip");
    let (client, server): (IpAddr, IpAddr) = ("10.1.9.1".parse()?, "10.2.9.1".parse()?);
    let node = |cluster, address| {
        format!(
            "\n[[endpoint]]\nkind = 'node'\ncluster = '{cluster}'\nname = 'node'\naddresses = ['{address}']\n"
        )
    };
    // No rule allows the tunnel's own UDP.
    let border =
        Border::start(&(allowing(&["tcp/80"]) + &node("east", EAST) + &node("west", WEST)))?;
    for (host, local, remote, pod, far_pod) in [
        (&border.east, EAST, WEST, client, server),
        (&border.west, WEST, EAST, server, client),
    ] {
        let netns = host.netns();
        netns.exec(&format!("ip link add overlay type vxlan id 42 dstport 4789 local {local} remote {remote} dev eth0"))?;
        let overlay = netns.link("overlay")?;
        overlay.up()?;
        overlay.add_address(&format!("{pod}/32"))?;
        overlay.add_route(&format!("{far_pod}/32"), None)?;
    }
    let _servers = (
        border.west.serve(at(server, 80))?,
        border.west.serve(at(server, 81))?,
    );

    transfer(&border.east.connect(client, at(server, 80))?, 5_000_000)?;
    assert!(border.west.netns().link("overlay")?.received()? > 0);
    border.expect_closed(&border.east, client, at(server, 81), "policy")
}

#[test]
fn a_pulled_cable_takes_the_other_link_down_until_it_is_back() -> Result<()> {
    needs!(root);
    let border = Border::start(&allowing(&["tcp/80"]))?;
    let wire = &border.wire;
    for (pulled, other) in [(&wire.east, &wire.west), (&wire.west, &wire.east)] {
        pulled.down()?;
        wait_for("the other link to go down", || {
            other.has_carrier().is_ok_and(|up| !up)
        })?;
        border.await_count("picket_port_up", &[], |ports| ports == 0)?;

        pulled.up()?;
        border.await_count("picket_port_up", &[], |ports| ports == 2)?;
        // A link that goes down loses its routes.
        Host::new(pulled)?;
        let _server = border.west.serve(at(WEST, 80))?;
        border.east.connect(EAST, at(WEST, 80))?;
    }
    Ok(())
}

#[test]
fn own_offloads_are_turned_off_and_a_peers_get_a_warning() -> Result<()> {
    needs!(root);
    const STRIPPING: &str = "rx-vlan-hw-parse";
    let testbed = Testbed::new(&allowing(&["tcp/80"]))?;
    testbed
        .wire
        .east
        .set_offloads(&["tx-checksum-ip-generic", "tx-vlan-hw-insert"], true)?;
    let strips = |testbed: &Testbed| {
        Ok::<_, anyhow::Error>(
            testbed
                .wire
                .east_port
                .offloads()?
                .iter()
                .any(|name| name == STRIPPING),
        )
    };
    assert!(strips(&testbed)?);
    // An unnamed namespace can be found only through a process inside it.
    let _resident = testbed
        .east
        .netns()
        .spawn(Command::new("sleep").arg("600"))?;

    let border = testbed.start()?;
    assert!(!strips(&border)?);
    let log = border.daemon.process.stderr();
    for fix in ["ethtool -K eth0 tx off", "ethtool -K eth0 txvlan off"] {
        let warns = |line: &str| line.starts_with("warning: eth1") && line.contains(fix);
        assert!(log.lines().any(warns), "{log}");
    }
    Ok(())
}
