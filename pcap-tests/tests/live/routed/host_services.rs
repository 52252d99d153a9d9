//! The box's own services are closed to its ports, except for what a router needs.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv6Addr, TcpListener};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use pcap_tests::live::{
    Border, CLUSTERS, EAST, EAST6, FAMILIES, Testbed, at, gateway_of, is_silent, transfer,
};
use picket_lab::{Echo, Netns, WAIT_LIMIT, accept_one, connect, needs, wait_for};
use socket2::{Domain, Socket, Type};

use super::{addresses, await_delivery, listen, open_host_services};

const DROPS: &str = "picket_host_drops_total";
/// DHCP's client port, which is open to the link.
const OPEN_PORT: u16 = 68;
const CLOSED_PORT: u16 = 161;

fn has_table(border: &Border, name: &str) -> bool {
    let listed = border
        .wire
        .border
        .exec(&format!("nft list table inet {name}"));
    listed.is_ok_and(|text| text.contains("drop") && !text.contains("dormant"))
}

/// Checks that east reaches `address` on an open port, but neither by TCP nor by UDP, whole or in
/// fragments, on a closed one.
fn expect_closed(testbed: &Testbed, from: IpAddr, address: IpAddr) -> Result<()> {
    let own = &testbed.wire.border;
    let (open, closed) = (
        listen(own, at(address, OPEN_PORT))?,
        listen(own, at(address, CLOSED_PORT))?,
    );
    let _ssh = own.run(|| TcpListener::bind(at(address, 22)))?;
    await_delivery(&testbed.east, from, &open)?;
    let attempt = testbed.east.begin_connecting(from, at(address, 22))?;
    let client = listen(testbed.east.netns(), at(from, 0))?;
    for length in [8, 4000, 9] {
        client.send_to(&vec![0; length], closed.local_addr()?)?;
        client.send_to(&vec![0; length], open.local_addr()?)?;
        while open.recv(&mut [0; 4096])? != length {}
    }
    assert!(is_silent(&closed), "{from} reached {address}");
    assert!(
        attempt.peer_addr().is_err(),
        "{from} connected to {address}"
    );
    Ok(())
}

#[test]
fn every_address_of_the_box_is_closed_until_detach() -> Result<()> {
    needs!(root, "nft");
    let testbed = Testbed::routed(CLUSTERS)?;
    let inside = addresses(["10.9.0.9", "fd00:9::9"]);
    let manager = testbed.add_interface("management", inside)?;
    let mut border = testbed.start()?;
    let check = |border: &Border| {
        for (east, inside) in [EAST, EAST6].into_iter().zip(inside) {
            expect_closed(border, east, gateway_of(east))?;
            expect_closed(border, east, gateway_of(inside))?;
            // Other interfaces are not filtered.
            await_delivery(
                &manager,
                inside,
                &listen(&border.wire.border, at(gateway_of(inside), CLOSED_PORT))?,
            )?;
        }
        anyhow::Ok(())
    };
    check(&border)?;
    for (protocol, count) in [("tcp", 4), ("udp", 12)] {
        border.await_count(DROPS, &[("port", "eth1"), ("protocol", protocol)], |now| {
            now >= count
        })?;
    }
    border.daemon.process.kill()?;
    check(&border)?;
    border.start_again()?;
    border.daemon.process.terminate()?;
    check(&border)?;

    border
        .spawn_picket("detach --config picket.toml")?
        .finish()?;
    assert_eq!(border.wire.border.exec("nft list ruleset")?, "");
    await_delivery(
        &border.east,
        EAST,
        &listen(&border.wire.border, at(gateway_of(EAST), CLOSED_PORT))?,
    )
}

#[test]
fn broadcast_and_multicast_reach_only_open_ports() -> Result<()> {
    needs!(root);
    let border = Testbed::routed(CLUSTERS)?.start()?;
    // Only a host that is in the subnet knows its broadcast address.
    border.wire.east.add_address("10.1.0.11/24")?;
    let all_nodes = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
    let v4 = [[255; 4], [10, 1, 0, 255], [224, 0, 0, 1]].map(|group| (EAST, IpAddr::from(group)));
    for (from, group) in v4.into_iter().chain([(EAST6, all_nodes.into())]) {
        let any: IpAddr = if from == EAST {
            [0; 4].into()
        } else {
            [0_u8; 16].into()
        };
        let open = listen(&border.wire.border, at(any, OPEN_PORT))?;
        let closed = listen(&border.wire.border, at(any, CLOSED_PORT))?;
        let client = listen(border.east.netns(), at(from, 0))?;
        client.set_broadcast(true)?;
        client.send_to(b"open", at(group, OPEN_PORT))?;
        open.recv(&mut [0; 8]).context(group)?;
        border.counting(DROPS, &[("protocol", "udp")], || {
            Ok(client.send_to(b"closed", at(group, CLOSED_PORT))?)
        })?;
        assert!(is_silent(&closed), "{group}");
    }
    Ok(())
}

#[test]
fn no_restart_change_of_mode_or_flush_opens_the_box_for_a_moment() -> Result<()> {
    needs!(root, "nft");
    let mut border = Testbed::routed(CLUSTERS)?.start()?;
    let target = at(gateway_of(EAST), CLOSED_PORT);
    let (client, server) = (
        listen(border.east.netns(), at(EAST, 0))?,
        listen(&border.wire.border, target)?,
    );
    let is_done = AtomicBool::new(false);
    let mut disturb = || {
        for (from, to) in [("routed", "routed"), ("routed", "wire"), ("wire", "routed")] {
            border.daemon.process.kill()?;
            border.edit_config(|text| text.replace(from, to))?;
            border.start_again()?;
            assert_eq!(has_table(&border, "picket-host-eth1"), to == "routed");
        }
        for removal in [
            "flush ruleset",
            "flush chain inet picket-host-eth1 from_port",
            "add table inet picket-host-eth1 { flags dormant ; }",
        ] {
            border.wire.border.exec(&format!("nft {removal}"))?;
            wait_for("the table to be back", || {
                has_table(&border, "picket-host-eth1")
            })?;
        }
        assert!(border.daemon.process.stderr().contains("is now back"));
        // A new subnet replaces both tables, and the count goes on.
        border.await_count(DROPS, &[], |now| now > 0)?;
        let before = border.count(DROPS, &[])?;
        border.wire.east_port.add_address("10.1.7.1/24")?;
        wait_for("the new subnet", || {
            let listed = border
                .wire
                .border
                .exec("nft list table inet picket-host-eth1");
            listed.is_ok_and(|text| text.contains("10.1.7.0"))
        })?;
        border.await_count(DROPS, &[], |now| now > before)?;
        border.daemon.process.terminate()?;
        expect_closed(&border, EAST6, gateway_of(EAST6))
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            for _ in (0..100_000).take_while(|_| !is_done.load(Relaxed)) {
                let _ = client.send_to(b"now?", target);
                thread::sleep(Duration::from_micros(500));
            }
        });
        let result = disturb();
        is_done.store(true, Relaxed);
        result
    })?;
    assert!(is_silent(&server));
    Ok(())
}

/// Who may send a kind of packet.
#[derive(Clone, Copy, Debug, PartialEq)]
enum OpenTo {
    All,
    Link,
    Nobody,
}

fn raw_socket(netns: &Netns, address: IpAddr, protocol: i32) -> Result<Socket> {
    let address = at(address, 0);
    let socket = netns.run(|| {
        Socket::new(
            Domain::for_address(address),
            Type::RAW,
            Some(protocol.into()),
        )
    })?;
    socket.bind(&address.into())?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// Whether a packet that ends in `marker` is among those that wait on `socket`.
fn has_received(mut socket: &Socket, marker: &[u8]) -> bool {
    let mut packet = [0; 256];
    while let Ok(length) = socket.read(&mut packet) {
        if packet[..length].ends_with(marker) {
            return true;
        }
    }
    false
}

#[test]
fn routing_protocols_pass_only_from_the_link() -> Result<()> {
    use OpenTo::{All, Link, Nobody};
    needs!(root, "ip");
    let testbed = Testbed::routed(CLUSTERS)?;
    open_host_services(&testbed, "['udp/5000-5002', 'gre', 'icmp/15']")?;
    let pods = addresses(["10.1.5.5", "fd00:1:5::5"]);
    for (pod, router) in pods.into_iter().zip([EAST, EAST6]) {
        testbed.east.add_address(pod)?;
        testbed
            .wire
            .border
            .exec(&format!("ip route add {pod} via {router}"))?;
    }
    let border = testbed.start()?;

    // The IP protocol, the first byte of its header, and the destination port.
    let common = [
        (6, 9, 179, Link),
        (6, 9, 22, Nobody),
        (6, 9, 40_000, Nobody),
        (17, 9, 67, Link),
        (17, 9, 547, Link),
        (17, 9, 3784, Link),
        (17, 9, 179, Nobody),
        (17, 9, 5002, All),
        (17, 9, 5003, Nobody),
        (47, 0, 0, All),
        (51, 112, 0, Link),
        (51, 6, 0, Nobody),
        (89, 2, 0, Link),
        (112, 0x31, 0, Link),
        (4, 0x45, 0, Nobody),
    ];
    let ipv4 = [
        (1, 8, 0, All),
        (1, 3, 0, All),
        (1, 11, 0, All),
        (1, 15, 0, All),
        (1, 5, 0, Nobody),
        (1, 13, 0, Nobody),
        (2, 0x16, 0, Link),
    ];
    let ipv6 = [
        (58, 128, 0, All),
        (58, 2, 0, All),
        (58, 130, 0, Link),
        (58, 135, 0, Link),
        (58, 143, 0, Link),
        (58, 137, 0, Nobody),
    ];
    let mut dropped = Vec::new();
    for (router, pod, own) in [(EAST, pods[0], &ipv4[..]), (EAST6, pods[1], &ipv6[..])] {
        let gateway = gateway_of(router);
        for (from, ttl, is_on_link) in [(router, 1, true), (pod, 255, true), (pod, 254, false)] {
            for &(protocol, first, port, open_to) in common.iter().chain(own) {
                let marker = format!("{from} {ttl} {protocol} {first} {port}");
                let receiver = raw_socket(&border.wire.border, gateway, protocol)?;
                let sender = raw_socket(border.east.netns(), from, protocol)?;
                match from {
                    IpAddr::V4(_) => sender.set_ttl_v4(ttl)?,
                    IpAddr::V6(_) => sender.set_unicast_hops_v6(ttl)?,
                }
                let packet = [
                    &[first, 0],
                    &u16::to_be_bytes(port),
                    &[0; 20][..],
                    marker.as_bytes(),
                ];
                sender.send_to(&packet.concat(), &at(gateway, 0).into())?;
                if open_to == All || (open_to == Link && is_on_link) {
                    wait_for(&marker, || has_received(&receiver, marker.as_bytes()))?;
                } else {
                    dropped.push((receiver, marker));
                }
            }
        }
    }
    border.await_count(DROPS, &[], |now| now >= dropped.len() as u64)?;
    for (receiver, marker) in dropped {
        assert!(!has_received(&receiver, marker.as_bytes()), "{marker}");
    }
    Ok(())
}

#[test]
fn replies_reach_the_box_and_its_connections_outlast_every_start() -> Result<()> {
    needs!(root);
    let testbed = Testbed::routed(CLUSTERS)?;
    let own = testbed.wire.border.clone();
    // As with a watch on an API server, the server is the next to send.
    let listener = testbed
        .east
        .netns()
        .run(|| TcpListener::bind(at(EAST, 6443)))?;
    let mut watch = connect(&own, gateway_of(EAST), at(EAST, 6443), WAIT_LIMIT)?;
    let mut api_server = accept_one(listener)?;
    let mut border = testbed.start()?;
    api_server.write_all(b"event")?;
    watch.read_exact(&mut [0; 5])?;

    for (_, west) in FAMILIES {
        let _server = border.west.serve(at(west, 7))?;
        let stream = connect(&own, gateway_of(west), at(west, 7), WAIT_LIMIT)?;
        // As with NTP, the client's port is fixed and its socket is not connected.
        let (client, server) = (
            listen(&own, at(gateway_of(west), 123))?,
            listen(border.west.netns(), at(west, 123))?,
        );
        client.send_to(b"question", server.local_addr()?)?;
        server.recv(&mut [0; 8])?;
        border.daemon.process.kill()?;
        border.start_again()?;
        transfer(&stream, 200_000)?;
        server.send_to(&[0; 4000], client.local_addr()?)?;
        assert_eq!(client.recv(&mut [0; 4096])?, 4000);

        let other = listen(border.west.netns(), at(west, 124))?;
        border.counting(DROPS, &[("protocol", "udp")], || {
            Ok(other.send_to(b"unasked", client.local_addr()?)?)
        })?;
        assert!(is_silent(&client));
    }
    Ok(())
}

#[test]
fn a_listed_service_is_open_to_its_own_port_until_it_is_unlisted() -> Result<()> {
    needs!(root);
    const ENTRY: &str = "host_services = 'tcp/22'";
    let testbed = Testbed::routed(CLUSTERS)?;
    testbed.edit_config(|text| text.replacen("[[port]]", &format!("[[port]]\n{ENTRY}"), 1))?;
    let mut border = testbed.start()?;
    let _ssh = Echo::start(&border.wire.border, at(Ipv6Addr::UNSPECIFIED.into(), 22))?;
    let mut sessions = Vec::new();
    for (east, west) in FAMILIES {
        sessions.push(border.east.connect(east, at(gateway_of(east), 22))?);
        let attempt = border.counting(DROPS, &[("port", "eth2")], || {
            border.west.begin_connecting(west, at(gateway_of(east), 22))
        })?;
        assert!(attempt.peer_addr().is_err());
    }
    border.daemon.process.kill()?;
    sessions
        .iter()
        .try_for_each(|session| transfer(session, 100_000))?;

    border.edit_config(|text| text.replace(ENTRY, ""))?;
    border.start_again()?;
    border.counting(DROPS, &[("port", "eth1"), ("protocol", "tcp")], || {
        Ok(sessions[0].write_all(b"still open?")?)
    })?;
    assert!(is_silent(&sessions[0]));
    Ok(())
}

#[test]
fn the_longest_list_and_the_most_subnets_fit() -> Result<()> {
    needs!(root);
    let testbed = Testbed::routed(CLUSTERS)?;
    let entries =
        Vec::from_iter((0..128).map(|at| format!("udp/{}-{}", 2000 + 2 * at, 2001 + 2 * at)));
    open_host_services(&testbed, &format!("{entries:?}"))?;
    for subnet in 1..=130 {
        testbed
            .wire
            .east_port
            .add_address(&format!("fd00:1:{subnet}::1/64"))?;
    }
    let border = testbed.start()?;
    let server = listen(&border.wire.border, at(gateway_of(EAST), 2255))?;
    await_delivery(&border.east, EAST, &server)?;
    expect_closed(&border, EAST, gateway_of(EAST))
}
