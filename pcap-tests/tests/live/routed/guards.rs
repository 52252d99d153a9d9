//! The box's own traffic reaches its stack, and the stack forwards nothing.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddrV4, UdpSocket};
use std::process::Command;

use anyhow::Result;
use pcap_tests::live::{
    Border, CLUSTERS, EAST, EAST6, FAMILIES, Host, Testbed, WEST, WEST6, allowing, at, gateway_of,
    is_silent, picket,
};
use picket_lab::{Echo, PacketSocket, SocketPair, needs, wait_for};

use super::{addresses, await_delivery, listen, open_host_services};

/// The box is open to both hosts, so that only the guards stand in the way.
fn with_kernel_forwarding(policy: &str) -> Result<Testbed> {
    let testbed = Testbed::routed(policy)?;
    open_host_services(&testbed, "'any'")?;
    testbed.wire.border.sysctl("net/ipv4/ip_forward", "1")?;
    testbed
        .wire
        .border
        .sysctl("net/ipv6/conf/all/forwarding", "1")?;
    Ok(testbed)
}

/// Checks that the box's stack forwards nothing from `client` to `server`. After the datagram that
/// must not arrive, it sends others to show that `client` reaches the box and the box `server`.
fn expect_no_forwarding(
    testbed: &Testbed,
    (client, from): (&Host, IpAddr),
    server: &UdpSocket,
) -> Result<()> {
    let own = listen(&testbed.wire.border, at(gateway_of(from), 0))?;
    let (sender, to) = (listen(client.netns(), at(from, 0))?, server.local_addr()?);
    for _ in 0..3 {
        sender.send_to(b"around", to)?;
        sender.send_to(b"to the box", own.local_addr()?)?;
        own.recv(&mut [0; 16])?;
        own.send_to(b"from the box", to)?;
        assert_eq!(
            server.recv_from(&mut [0; 16])?.1,
            own.local_addr()?,
            "{from} reached {to}"
        );
    }
    assert!(is_silent(server), "{from} reached {to}");
    Ok(())
}

fn expect_no_forwarding_west(testbed: &Testbed) -> Result<()> {
    FAMILIES.into_iter().try_for_each(|(east, west)| {
        expect_no_forwarding(
            testbed,
            (&testbed.east, east),
            &listen(testbed.west.netns(), at(west, 0))?,
        )
    })
}

#[test]
fn the_box_is_reachable_with_picket_up_and_killed() -> Result<()> {
    needs!(root);
    let mut border = with_kernel_forwarding(CLUSTERS)?.start()?;
    let check = |border: &Border, later: [&str; 2]| {
        for (east, later) in [EAST, EAST6].into_iter().zip(addresses(later)) {
            let netns = &border.wire.border;
            await_delivery(&border.east, east, &listen(netns, at(gateway_of(east), 0))?)?;

            // As keepalived adds one.
            border
                .wire
                .east_port
                .add_address(&ipnet::IpNet::from(later).to_string())?;
            await_delivery(&border.east, east, &listen(netns, at(later, 0))?)?;
            let _server = Echo::start(netns, at(later, 22))?;
            pcap_tests::live::transfer(&border.east.connect(east, at(later, 22))?, 500_000)?;
        }
        expect_groups_to_arrive(border)
    };
    check(&border, ["10.1.0.2", "fd00:1::2"])?;
    border.daemon.process.kill()?;
    check(&border, ["10.1.0.3", "fd00:1::3"])
}

/// Checks the multicast groups of VRRP and OSPFv3.
fn expect_groups_to_arrive(testbed: &Testbed) -> Result<()> {
    let (v4, v6) = (
        Ipv4Addr::new(224, 0, 0, 18),
        Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 5),
    );
    let member = listen(&testbed.wire.border, at(Ipv4Addr::UNSPECIFIED.into(), 0))?;
    member.join_multicast_v4(&v4, &Ipv4Addr::new(10, 1, 0, 1))?;
    let member6 = listen(&testbed.wire.border, at(Ipv6Addr::UNSPECIFIED.into(), 0))?;
    member6.join_multicast_v6(&v6, testbed.wire.east_port.index())?;
    for (from, group, member) in [(EAST, v4.into(), member), (EAST6, v6.into(), member6)] {
        listen(testbed.east.netns(), at(from, 0))?
            .send_to(b"hello", at(group, member.local_addr()?.port()))?;
        member.recv(&mut [0; 8])?;
    }
    Ok(())
}

#[test]
fn the_kernel_forwards_nothing_until_the_ports_are_handed_back() -> Result<()> {
    needs!(root, "ip", "tc", "nft");
    let testbed = with_kernel_forwarding(CLUSTERS)?;
    let settings = |testbed: &Testbed| {
        ["ip -4 rule", "ip -6 rule", "tc qdisc"].map(|line| testbed.wire.border.exec(line).unwrap())
    };
    let before = settings(&testbed);
    let mut border = testbed.start()?;
    expect_no_forwarding_west(&border)?;
    border.daemon.process.kill()?;
    expect_no_forwarding_west(&border)?;

    // Either guard holds without the other, and a running picket puts both back.
    let guarded = settings(&border).map(|text| text.lines().count());
    let no_rules = ["ip -4 rule del iif eth1", "ip -6 rule del iif eth1"];
    for removals in [
        no_rules,
        [
            "tc qdisc del dev eth1 clsact",
            "tc qdisc del dev eth2 clsact",
        ],
    ] {
        let remove = |border: &Border| {
            removals
                .iter()
                .try_for_each(|line| border.wire.border.exec(line).map(drop))
        };
        remove(&border)?;
        border.wire.border.exec("nft flush ruleset")?;
        expect_no_forwarding_west(&border)?;
        border.start_again()?;
        remove(&border)?;
        wait_for("the guards to be back", || {
            let filters = border
                .wire
                .border
                .exec("tc filter show dev eth2 egress")
                .unwrap();
            filters.contains("picket")
                && settings(&border).map(|text| text.lines().count()) == guarded
        })?;
        border.daemon.process.terminate()?;
    }

    border
        .spawn_picket("detach --config picket.toml")?
        .finish()?;
    assert_eq!(settings(&border), before);
    for (east, west) in FAMILIES {
        await_delivery(
            &border.east,
            east,
            &listen(border.west.netns(), at(west, 0))?,
        )?;
    }
    Ok(())
}

#[test]
fn an_address_that_leaves_the_box_opens_no_way() -> Result<()> {
    needs!(root, "ip");
    let mut border = with_kernel_forwarding(&allowing(&["udp/53"]))?.start()?;
    let movers = [["10.2.0.5", "fd00:2::5"], ["10.2.0.6", "fd00:2::6"]].map(addresses);
    for (east, mover) in movers
        .iter()
        .flat_map(|pair| [EAST, EAST6].into_iter().zip(*pair))
    {
        border
            .wire
            .border
            .exec(&format!("ip address add {mover} dev lo"))?;
        await_delivery(
            &border.east,
            east,
            &listen(&border.wire.border, at(mover, 0))?,
        )?;
    }
    for (is_running, pair) in [true, false].into_iter().zip(movers) {
        if !is_running {
            border.daemon.process.kill()?;
        }
        for (east, mover) in [EAST, EAST6].into_iter().zip(pair) {
            border.west.add_address(mover)?;
            border.wire.border.exec(&format!(
                "ip address del {} dev lo",
                ipnet::IpNet::from(mover)
            ))?;
            expect_no_forwarding(
                &border,
                (&border.east, east),
                &listen(border.west.netns(), at(mover, 0))?,
            )?;
            if is_running {
                await_delivery(
                    &border.east,
                    east,
                    &listen(border.west.netns(), at(mover, 53))?,
                )?;
            }
        }
    }
    Ok(())
}

#[test]
fn an_interface_that_is_not_a_port_is_no_way_in_or_out() -> Result<()> {
    needs!(root);
    let testbed = with_kernel_forwarding(&format!("{CLUSTERS}\n[[rule]]\naction = 'allow'\n"))?;
    let inside = addresses(["10.9.0.9", "fd00:9::9"]);
    let manager = testbed.add_interface("management", inside)?;
    let mut border = testbed.start()?;
    let check = |border: &Border| {
        [WEST, WEST6]
            .into_iter()
            .zip(inside)
            .try_for_each(|(west, inside)| {
                expect_no_forwarding(
                    border,
                    (&manager, inside),
                    &listen(border.west.netns(), at(west, 0))?,
                )?;
                expect_no_forwarding(
                    border,
                    (&border.west, west),
                    &listen(manager.netns(), at(inside, 0))?,
                )
            })
    };
    border.dropping("foreign_route", || check(&border))?;
    border.daemon.process.kill()?;
    check(&border)
}

#[test]
fn unusual_frames_are_dropped_by_name_and_never_reach_the_far_side() -> Result<()> {
    needs!(root);
    let testbed = with_kernel_forwarding(&allowing(&["udp/53"]))?;
    for scope in ["all", "eth1"] {
        testbed
            .wire
            .border
            .sysctl(&format!("net/ipv4/conf/{scope}/accept_source_route"), "1")?;
    }
    let mut border = testbed.start()?;
    let server = listen(border.west.netns(), at(WEST, 53))?;
    let (mac, sender) = (
        border.wire.east_port.mac()?,
        PacketSocket::on(&border.wire.east)?,
    );
    let from: SocketAddrV4 = "10.1.0.10:5000".parse()?;
    let to = |address: [u8; 4]| SocketPair {
        from,
        to: SocketAddrV4::new(address.into(), 53),
    };
    let plain = to([10, 2, 0, 20]).udp(mac, 60);
    let tagged = |id| [&plain[..12], &[0x81, 0, 0, id], &plain[12..]].concat();
    let source_routed = |first: [u8; 4]| -> Result<Vec<u8>> {
        let (mut header, rest) = etherparse::Ipv4Header::from_slice(&plain[14..])?;
        (header.destination, header.options) = (first, [131, 7, 4, 10, 2, 0, 20, 0].into());
        header.set_payload_len(rest.len())?;
        header.header_checksum = header.calc_header_checksum();
        Ok([&plain[..14], &header.to_bytes(), rest].concat())
    };
    let frames = [
        (tagged(0), Some("tagged")),
        (tagged(7), Some("tagged")),
        (
            to([10, 2, 0, 20]).udp(SocketPair::UNUSED_MAC, 60),
            Some("other_host"),
        ),
        (to([169, 254, 7, 7]).udp(mac, 60), Some("link_only")),
        (to([10, 2, 0, 255]).udp(mac, 60), Some("blackhole")),
        (plain[..30].to_vec(), Some("malformed")),
        (source_routed([10, 2, 0, 20])?, Some("source_routed")),
        // These two go to the box's stack.
        (source_routed([10, 1, 0, 1])?, None),
        (to([10, 2, 0, 20]).udp([0xff; 6], 60), None),
    ];
    for (frame, reason) in &frames {
        match reason {
            Some(reason) => border.dropping(reason, || Ok(sender.send(frame)?))?,
            None => sender.send(frame)?,
        }
    }
    sender.send(&to([10, 2, 0, 20]).udp(mac, 61))?;
    assert_eq!(server.recv(&mut [0; 32])?, 61 - 42);

    border.daemon.process.kill()?;
    frames
        .iter()
        .try_for_each(|(frame, _)| sender.send(frame))?;
    expect_no_forwarding(&border, (&border.east, EAST), &server)
}

#[test]
fn the_mode_can_change_between_starts() -> Result<()> {
    needs!(root, "ip");
    let mut border = with_kernel_forwarding(&allowing(&["udp/53"]))?.start()?;
    let server = listen(border.west.netns(), at(WEST, 53))?;
    await_delivery(&border.east, EAST, &server)?;
    let shows = |border: &Border, line, word| border.wire.border.exec(line).unwrap().contains(word);
    for (from, to) in [("routed", "wire"), ("wire", "routed")] {
        border.daemon.process.kill()?;
        border.edit_config(|text| text.replace(from, to).replace("host_services = 'any'", ""))?;
        if to == "routed" {
            open_host_services(&border, "'any'")?;
        }
        border.start_again()?;
        assert_eq!(shows(&border, "ip rule", "blackhole"), to == "routed");
        assert_eq!(shows(&border, "ip link show eth1", "PROMISC"), to == "wire");
        assert!(shows(&border, "ip link show eth1", "xdp"));
    }
    await_delivery(&border.east, EAST, &server)?;
    border.daemon.process.kill()?;
    expect_no_forwarding_west(&border)
}

#[test]
fn four_capabilities_are_enough() -> Result<()> {
    needs!(root, "setpriv");
    let testbed = with_kernel_forwarding(&allowing(&["udp/53"]))?;
    let mut command = Command::new("setpriv");
    command.arg("--bounding-set=-all,+net_admin,+net_raw,+bpf,+ipc_lock");
    command
        .arg(picket())
        .args(["run", "--config"])
        .arg(testbed.path("picket.toml"));
    let mut daemon = testbed.wire.border.spawn(&mut command)?;
    wait_for("picket to start", || {
        daemon.status().is_some() || daemon.stderr().contains("ready")
    })?;
    assert_eq!(daemon.status(), None, "{}", daemon.stderr());
    for (east, west) in FAMILIES {
        await_delivery(
            &testbed.east,
            east,
            &listen(testbed.west.netns(), at(west, 53))?,
        )?;
    }
    expect_no_forwarding_west(&testbed)
}
