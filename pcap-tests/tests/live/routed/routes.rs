//! Following the kernel's routes and neighbours.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use pcap_tests::live::{EAST, EAST6, FAMILIES, Testbed, WEST, WEST6, allowing, at, rule, transfer};
use picket_lab::{needs, wait_for};

use super::{addresses, await_delivery, listen};

#[test]
fn three_ports_carry_what_policy_allows_in_both_families() -> Result<()> {
    needs!(root);
    let north_cluster =
        "\n[[cluster]]\nname = 'north'\nnetworks = ['10.3.0.0/16', 'fd00:3::/32']\n";
    let policy = allowing(&["tcp/80", "udp/80"])
        + north_cluster
        + &rule("allow", "north", "east", &["tcp/80"]);
    let testbed = Testbed::routed(&policy)?;
    let northern = addresses(["10.3.0.30", "fd00:3::30"]);
    let north_host = testbed.add_port("eth3", "north", northern)?;
    let border = testbed.start()?;

    for ((east, west), north) in FAMILIES.into_iter().zip(northern) {
        let _servers = (
            border.east.serve(at(east, 80))?,
            border.west.serve(at(west, 80))?,
            north_host.serve(at(north, 80))?,
        );
        // Nothing sends this twice, and the box has no neighbour entry for its destination.
        border.east.exchange_datagram(east, at(west, 80), 100)?;
        border.east.exchange_datagram(east, at(west, 80), 20_000)?;
        transfer(&border.east.connect(east, at(west, 80))?, 3_000_000)?;
        transfer(&north_host.connect(north, at(east, 80))?, 3_000_000)?;
    }
    assert_eq!(border.count("picket_drops_total", &[])?, 0);
    for ((east, west), north) in FAMILIES.into_iter().zip(northern) {
        border.expect_closed(&north_host, north, at(west, 80), "policy")?;
        border.expect_closed(&border.east, east, at(north, 80), "policy")?;
    }
    north_host.add_address("10.1.0.99".parse()?)?;
    border.expect_closed(&north_host, "10.1.0.99".parse()?, at(WEST, 80), "spoofed")
}

#[test]
fn a_connection_survives_a_move_to_another_port_of_its_side() -> Result<()> {
    needs!(root, "ip");
    let testbed = Testbed::routed(&(allowing(&["tcp/80"]) + "\n[[rule]]\naction = 'deny'\n"))?;
    // A second cable to the western host.
    let (near, far) = picket_lab::veth(
        (&testbed.wire.border, "eth3"),
        (testbed.west.netns(), "eth1"),
        1,
    )?;
    far.set_offloads(&["tx-checksum-ip-generic"], false)?;
    for (link, own) in [
        (&near, ["10.2.1.1/24", "fd00:2:1::1/64"]),
        (&far, ["10.2.1.2/24", "fd00:2:1::2/64"]),
    ] {
        link.up()?;
        own.iter()
            .try_for_each(|address| link.add_address(address))?;
    }
    testbed
        .west
        .netns()
        .sysctl("net/ipv4/conf/all/rp_filter", "0")?;
    testbed
        .west
        .netns()
        .sysctl("net/ipv4/conf/eth1/rp_filter", "0")?;
    testbed.edit_config(|text| {
        text + "\n[[port]]\ninterface = 'eth3'\ncluster = 'west'\n[tcp]\npickup = false\n"
    })?;
    let border = testbed.start()?;

    for ((east, west), gateway) in FAMILIES.into_iter().zip(["10.2.1.2", "fd00:2:1::2"]) {
        let _server = border.west.serve(at(west, 80))?;
        let stream = border.east.connect(east, at(west, 80))?;
        let before = far.received()?;
        border
            .wire
            .border
            .exec(&format!("ip route add {west} via {gateway}"))?;
        wait_for("the second cable to carry the connection", || {
            transfer(&stream, 200_000).unwrap();
            far.received().unwrap() > before + 100
        })?;
    }
    assert_eq!(border.count("picket_drops_total", &[])?, 0);
    Ok(())
}

#[test]
fn every_kind_of_route_is_followed() -> Result<()> {
    needs!(root, "ip");
    let testbed = Testbed::routed(&allowing(&["udp/53"]))?;
    let other = testbed.add_port("eth3", "west", addresses(["10.2.1.30", "fd00:2:1::30"]))?;
    let border = testbed.start()?;
    let ip = |line: String| border.wire.border.exec(&format!("ip {line}"));
    border
        .wire
        .border
        .sysctl("net/ipv4/nexthop_compat_mode", "0")?;

    let services = addresses(["10.2.9.9", "fd00:2:9::9"]);
    let gateways = [
        (WEST, "10.2.1.30", "10.1.0."),
        (WEST6, "fd00:2:1::30", "fd00:1::"),
    ];
    for (((east, _), service), (one, two, prefix)) in
        FAMILIES.into_iter().zip(services).zip(gateways)
    {
        border.west.add_address(service)?;
        other.add_address(service)?;
        let first = listen(border.west.netns(), at(service, 53))?;
        let second = listen(other.netns(), at(service, 53))?;

        ip(format!("route add {service} via {one}"))?;
        await_delivery(&border.east, east, &first)?;
        // In IPv4 this is an IPv6 next hop, as BGP without numbered links gives.
        ip(format!("route replace {service} via inet6 fd00:2:1::30"))?;
        await_delivery(&border.east, east, &second)?;

        let id = if service.is_ipv4() { 40 } else { 60 };
        ip(format!("nexthop add id {id}1 via {one} dev eth2"))?;
        ip(format!("nexthop add id {id}2 via {two} dev eth3"))?;
        ip(format!("nexthop add id {id} group {id}1"))?;
        ip(format!("route replace {service} nhid {id}"))?;
        await_delivery(&border.east, east, &first)?;
        ip(format!("nexthop replace id {id} group {id}2"))?;
        await_delivery(&border.east, east, &second)?;

        let mut clients = Vec::new();
        for host in 100..116 {
            let address = format!("{prefix}{host}").parse()?;
            border.east.add_address(address)?;
            clients.push(border.east.udp(at(address, 0), at(service, 53))?);
        }
        for sharing in [
            format!("route replace {service} nexthop via {one} nexthop via {two}"),
            format!("route replace {service} nhid {id}"),
        ] {
            ip(format!("route replace blackhole {service}"))?;
            let before = border.drops("blackhole")?;
            wait_for("the blackhole", || {
                let _ = clients[0].send(b"lost");
                border.drops("blackhole").unwrap() > before
            })?;
            ip(format!("nexthop replace id {id} group {id}1/{id}2"))?;
            ip(sharing)?;
            let mark = fastrand::u64(..).to_be_bytes();
            for server in [&first, &second] {
                server.set_nonblocking(true)?;
                wait_for("each next hop to get a share", || {
                    clients.iter().for_each(|client| drop(client.send(&mark)));
                    let mut got = [0; 8];
                    std::iter::from_fn(|| server.recv(&mut got).ok().map(|_| got))
                        .any(|got| got == mark)
                })?;
            }
        }
    }
    Ok(())
}

#[test]
fn a_burst_of_routes_and_a_silent_removal_are_both_caught_up_with() -> Result<()> {
    needs!(root, "ip");
    let testbed = Testbed::routed(&allowing(&["udp/53"]))?;
    let other = testbed.add_port("eth3", "west", addresses(["10.2.1.30", "fd00:2:1::30"]))?;
    let border = testbed.start()?;
    let service = "10.2.200.249".parse()?;
    border.west.add_address(service)?;
    other.add_address(service)?;

    // Far more netlink notifications than a socket holds. The last route is the one in use.
    let route = |number| {
        format!(
            "route add 10.2.{}.{} via 10.2.1.30\n",
            121 + number / 250,
            number % 250
        )
    };
    let batch = format!("route add 10.2.128.0/17 via {WEST}\n")
        + &(0..20_000).map(route).collect::<String>();
    fs::write(border.path("batch"), batch)?;
    border
        .wire
        .border
        .exec(&format!("ip -batch {}", border.path("batch").display()))?;
    await_delivery(&border.east, EAST, &listen(other.netns(), at(service, 53))?)?;

    border.wire.border.link("eth3")?.down()?;
    await_delivery(
        &border.east,
        EAST,
        &listen(border.west.netns(), at(service, 53))?,
    )
}

#[test]
fn a_neighbour_that_changes_its_mac_address_unannounced_is_found_again() -> Result<()> {
    needs!(root, "ip");
    let testbed = Testbed::routed(&allowing(&["udp/53"]))?;
    for family in ["ipv4", "ipv6"] {
        for (name, value) in [
            ("base_reachable_time_ms", "500"),
            ("delay_first_probe_time", "1"),
            ("retrans_time_ms", "200"),
        ] {
            testbed
                .wire
                .border
                .sysctl(&format!("net/{family}/neigh/eth2/{name}"), value)?;
        }
    }
    let border = testbed.start()?;
    // The servers never answer, so their host sends nothing to the box.
    let servers = [
        (EAST, listen(border.west.netns(), at(WEST, 53))?),
        (EAST6, listen(border.west.netns(), at(WEST6, 53))?),
    ];
    let reach_both = || {
        servers
            .iter()
            .try_for_each(|(from, server)| await_delivery(&border.east, *from, server))
    };
    reach_both()?;
    border
        .west
        .netns()
        .exec("ip link set eth0 address 02:00:00:00:00:77")?;
    reach_both()
}

#[test]
fn a_neighbour_is_asked_for_as_long_as_packets_keep_coming() -> Result<()> {
    needs!(root, "ip");
    let testbed = Testbed::routed(&allowing(&["udp/53"]))?;
    (testbed.wire.border).sysctl("net/ipv4/neigh/eth2/retrans_time_ms", "100")?;
    testbed.west.netns().exec("ip link set eth0 arp off")?;
    let border = testbed.start()?;
    let server = listen(border.west.netns(), at(WEST, 53))?;
    let client = listen(border.east.netns(), at(EAST, 0))?;
    server.set_read_timeout(Some(Duration::from_millis(100)))?;
    // One flow, since each worker asks by itself.
    let arrives = || client.send_to(b"x", at(WEST, 53)).is_ok() && server.recv(&mut [0]).is_ok();
    // The kernel gives up after three tries, long before these end.
    assert!(!(0..15).any(|_| arrives()));
    border.west.netns().exec("ip link set eth0 arp on")?;
    wait_for("a datagram to arrive", arrives)
}
