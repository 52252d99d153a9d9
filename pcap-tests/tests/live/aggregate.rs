//! A wire in a link aggregate, and on a trunk. `tests/drivers/bonds.rs` has real bonds at the ends.

use std::net::{IpAddr, SocketAddrV4};

use anyhow::{Context, Result};
use pcap_tests::live::{Border, EAST, Testbed, WEST, allowing, at, rule, transfer};
use picket_lab::{Link, PacketSocket, SocketPair, WAIT_LIMIT, Wire, needs, veth, wait_for};
use serde_json::{Value, json};

/// Connects a second interface of a host to the box, and returns the host's end.
fn plug(testbed: &Testbed, host: &Link, port: &str) -> Result<Link> {
    let (host, port) = veth((host.netns(), "eth1"), (&testbed.wire.border, port), 1)?;
    Ok(Wire::plug(host, port)?.0)
}

/// Makes a wire of eth1 with eth2, and of eth3 with eth4. Returns the hosts' ends of the second.
fn add_members(testbed: &Testbed) -> Result<[Link; 2]> {
    testbed.edit_config(|text| {
        let text = text.replace("\"eth1\"", "['eth1', 'eth3']");
        text.replace("\"eth2\"", "['eth2', 'eth4']")
    })?;
    Ok([
        plug(testbed, &testbed.wire.east, "eth3")?,
        plug(testbed, &testbed.wire.west, "eth4")?,
    ])
}

fn datagram(port: u16, length: usize) -> Vec<u8> {
    let end = |address| match address {
        IpAddr::V4(address) => SocketAddrV4::new(address, port),
        IpAddr::V6(_) => unreachable!("these are the hosts' IPv4 addresses"),
    };
    let (from, to) = (end(EAST), end(WEST));
    SocketPair { from, to }.udp(SocketPair::UNUSED_MAC, length)
}

fn next_frame(socket: &PacketSocket) -> Result<Vec<u8>> {
    socket.receive(WAIT_LIMIT)?.context("no frame came")
}

fn status(border: &Border) -> Result<Value> {
    let mut status = border.spawn_picket("status --json --config picket.toml")?;
    status.wait()?;
    Ok(serde_json::from_str(&status.stdout())?)
}

/// The metrics do not answer while picket binds again.
fn await_links(border: &Border, up: u64) -> Result<()> {
    wait_for(&format!("{up} links"), || {
        (border.count("picket_port_up", &[])).is_ok_and(|ports| ports == up)
    })
}

#[test]
fn a_frame_leaves_by_the_partner_of_its_member_and_a_lost_link_takes_down_only_that() -> Result<()>
{
    needs!(root, "ip");
    let policy = allowing(&["tcp/80", "udp/7"]) + &rule("reject", "east", "west", &["udp/9"]);
    let testbed = Testbed::new(&policy)?;
    let [east, west] = add_members(&testbed)?;
    let border = testbed.start()?;
    await_links(&border, 4)?;

    let members = [(&border.wire.east, &border.wire.west), (&east, &west)];
    let open = |(near, far)| anyhow::Ok([PacketSocket::on(near)?, PacketSocket::on(far)?]);
    let sockets = [open(members[0])?, open(members[1])?];
    // One flow, by each member in turn. A frame on the wrong member would be the next one there.
    for (length, [near, far]) in (100..108).zip(sockets.iter().cycle()) {
        near.send(&datagram(7, length))?;
        assert_eq!(next_frame(far)?, datagram(7, length));
    }
    let [near, _] = &sockets[1];
    near.send(&datagram(9, 100))?;
    const ICMP: u8 = 1;
    assert_eq!(next_frame(near)?[23], ICMP, "the reject");

    // The connection's two directions use different members.
    west.add_route(&format!("{EAST}/32"), None)?;
    let _server = border.west.serve(at(WEST, 80))?;
    let stream = border.east.connect(EAST, at(WEST, 80))?;
    let before = [west.received()?, east.received()?];
    transfer(&stream, 500_000)?;
    assert!(west.received()? < before[0] + 100 && east.received()? > before[1] + 300);

    border.wire.east.down()?;
    wait_for("the partner to go down", || {
        (border.wire.west.has_carrier()).is_ok_and(|up| !up)
    })?;
    await_links(&border, 2)?;
    assert!(east.has_carrier()? && west.has_carrier()?);
    east.add_route(&format!("{WEST}/32"), None)?;
    transfer(&stream, 100_000)?;
    let report = status(&border)?;
    let ports = report["ports"].as_array().context("no ports")?.iter();
    let ports = ports.map(|port| json!([port["interface"], port["partner"], port["up"]]));
    let expected = json!([
        ["eth1", "eth2", false],
        ["eth2", "eth1", false],
        ["eth3", "eth4", true],
        ["eth4", "eth3", true]
    ]);
    assert_eq!(Value::from_iter(ports), expected);
    assert_eq!(report["ready"], true);

    west.down()?;
    await_links(&border, 0)?;
    assert!(border.daemon.get("/readyz").is_err());
    border.wire.east.up()?;
    await_links(&border, 2)?;
    border.daemon.get("/readyz").map(drop)
}

#[test]
fn a_removed_member_takes_down_its_partner_across_a_restart_and_rejoins() -> Result<()> {
    needs!(root, "ip");
    let testbed = Testbed::new(&allowing(&["tcp/80", "udp/7"]))?;
    let [_, west] = add_members(&testbed)?;
    let mut border = testbed.start()?;
    let _server = border.west.serve(at(WEST, 80))?;
    let stream = border.east.connect(EAST, at(WEST, 80))?;

    border.wire.border.exec("ip link del eth3")?;
    border.await_count("picket_port_missing", &[("port", "eth3")], |it| it == 1)?;
    await_links(&border, 2)?;
    wait_for("the partner to go down", || {
        west.has_carrier().is_ok_and(|up| !up)
    })?;
    transfer(&stream, 10_000)?;

    border.daemon.process.terminate()?;
    border.start_again()?;
    assert!(!west.has_carrier()?);
    let problem = "eth3 is missing, and rejoins when it returns";
    assert_eq!(
        border.count("picket_port_held_down", &[("port", "eth4")])?,
        1
    );
    assert_eq!(status(&border)?["problems"], json!([problem]));

    let east = plug(&border, &border.wire.east, "eth3")?;
    await_links(&border, 4)?;
    let far = PacketSocket::on(&west)?;
    PacketSocket::on(&east)?.send(&datagram(7, 100))?;
    assert_eq!(next_frame(&far)?, datagram(7, 100));
    transfer(&stream, 10_000)
}

#[test]
fn only_the_listed_vlans_pass_unjudged_and_are_counted() -> Result<()> {
    needs!(root);
    let testbed = Testbed::new(&allowing(&["udp/7"]))?;
    testbed.edit_config(|text| format!("unjudged_vlans = [10, '20-29']\n{text}"))?;
    let border = testbed.start()?;
    let near = PacketSocket::on(&border.wire.east)?;
    let far = PacketSocket::on(&border.wire.west)?;
    let tagged = |vlans: &[u8], frame: &[u8]| {
        let tags = Vec::from_iter(vlans.iter().flat_map(|&id| [0x81, 0, 0, id]));
        [&frame[..12], &tags, &frame[12..]].concat()
    };

    for vlans in [&[][..], &[30], &[10, 30], &[30, 10]] {
        let frame = tagged(vlans, &datagram(9, 99));
        border.dropping("policy", || Ok(near.send(&frame)?))?;
    }
    // The receiving kernel removes the tag.
    for (vlan, frame) in [
        (10, datagram(9, 100)),
        (25, datagram(9, 200)),
        (30, datagram(7, 300)),
    ] {
        near.send(&tagged(&[vlan], &frame))?;
        assert_eq!(next_frame(&far)?, frame);
    }
    far.send(&tagged(&[29], &datagram(9, 400)))?;
    assert_eq!(next_frame(&near)?, datagram(9, 400));

    for (port, vlan, bytes) in [
        ("eth1", "10", 104),
        ("eth1", "20-29", 204),
        ("eth2", "20-29", 404),
    ] {
        let labels = [("port", port), ("vlan", vlan)];
        assert_eq!(border.count("picket_unjudged_packets_total", &labels)?, 1);
        assert_eq!(border.count("picket_unjudged_bytes_total", &labels)?, bytes);
    }
    let counts = json!([{"vlans": "10", "packets": 1}, {"vlans": "20-29", "packets": 2}]);
    assert_eq!(status(&border)?["unjudged_vlans"], counts);
    assert_eq!(border.count("picket_flows", &[])?, 1);
    Ok(())
}
