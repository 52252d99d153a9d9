//! What crosses a box that no daemon runs on: after a stop or a crash, and at boot.

use std::cell::Cell;
use std::net::{IpAddr, TcpListener};
use std::path::Path;

use anyhow::{Result, ensure};
use pcap_tests::live::{
    Border, EAST, EAST6, FAMILIES, Host, Testbed, WEST, allowing, at, gateway_of, is_silent,
    transfer,
};
use picket_lab::{Appliance, Link, PacketSocket, SocketPair, needs, wait_for};
use serde_json::Value;

use crate::enforcement::{AUDIT, audit, await_problem, edit_and_reload, enforce};
use crate::operator::Operator;

thread_local! {
    /// Each check has a port of its own, so that none meets an earlier one's flow or packets.
    static NEXT_PORT: Cell<u16> = const { Cell::new(1000) };
}

fn denied_port() -> u16 {
    NEXT_PORT.replace(NEXT_PORT.get() + 1)
}

/// Checks that connections which policy denies work, in both families.
fn expect_open(testbed: &Testbed) -> Result<()> {
    for (east, west) in FAMILIES {
        let address = at(west, denied_port());
        let _server = testbed.west.serve(address)?;
        transfer(&testbed.east.connect(east, address)?, 300_000)?;
    }
    Ok(())
}

/// Checks that `client`'s datagrams reach the box's `port`, and not `server`.
fn expect_no_way(
    (client, from): (&Host, IpAddr),
    port: &Link,
    (server, to): (&Host, IpAddr),
) -> Result<()> {
    let (from, to) = (at(from, denied_port()), at(to, denied_port()));
    let (sender, receiver) = (client.udp(from, to)?, server.udp(to, from)?);
    let before = port.received()?;
    wait_for("the port to have taken twenty frames", || {
        (0..5).for_each(|_| drop(sender.send(b"through?")));
        port.received().is_ok_and(|now| now > before + 20)
    })?;
    ensure!(is_silent(&receiver), "{from} reached {to}");
    Ok(())
}

fn expect_closed(testbed: &Testbed) -> Result<()> {
    for (east, west) in FAMILIES {
        let (east, west) = ((&testbed.east, east), (&testbed.west, west));
        expect_no_way(east, &testbed.wire.east_port, west)?;
        expect_no_way(west, &testbed.wire.west_port, east)?;
    }
    Ok(())
}

/// The hosts of a wire would otherwise send nothing but ARP into a closed box.
fn wire() -> Result<Testbed> {
    let testbed = Testbed::new(&allowing(&["tcp/80"]))?;
    let wire = &testbed.wire;
    for (east, west) in FAMILIES {
        for (link, far, address) in [
            (&wire.east, &wire.west, west),
            (&wire.west, &wire.east, east),
        ] {
            let mac = far.mac()?.map(|byte| format!("{byte:02x}")).join(":");
            (link.netns()).exec(&format!("ip neighbour add {address} lladdr {mac} dev eth0"))?;
        }
    }
    Ok(testbed)
}

fn router() -> Result<Testbed> {
    let testbed = Testbed::routed(&allowing(&["tcp/80"]))?;
    if !Path::new("/proc/sys/net/ipv6/conf/all/force_forwarding").exists() {
        (testbed.wire.border).sysctl("net/ipv6/conf/all/forwarding", "1")?;
    }
    Ok(testbed)
}

fn run(testbed: &Testbed, arguments: &str) -> Result<String> {
    testbed.command(arguments)?.finish()
}

/// The level and the message of doctor's finding.
fn diagnosis(testbed: &Testbed) -> Result<String> {
    let mut doctor = testbed.command("doctor --json")?;
    doctor.wait()?;
    let report: Value = serde_json::from_str(&doctor.stdout())?;
    let mut findings = report["findings"].as_array().into_iter().flatten();
    let found = findings.find(|it| it["check"] == "if-stopped");
    let text = |key| found.and_then(|it| it[key].as_str()).unwrap_or_default();
    Ok(format!("{}: {}", text("level"), text("message")))
}

fn settings(testbed: &Testbed) -> Result<Vec<String>> {
    let lines = [
        "ip -4 rule",
        "ip -6 rule",
        "tc qdisc",
        "nft list ruleset",
        "grep -r . /proc/sys/net/ipv4/conf/eth1 /proc/sys/net/ipv6/conf/eth1/forwarding",
        "find /proc/sys/net/ipv6/conf/eth1 -name force_forwarding -exec cat {} +",
    ];
    (lines.iter().map(|line| testbed.wire.border.exec(line))).collect()
}

/// Takes a box through every change of mode, and ends picket after each.
fn only_an_audit_fails_open(
    testbed: Testbed,
    while_open: impl Fn(&Border) -> Result<()>,
) -> Result<()> {
    let before = settings(&testbed)?;
    testbed.add_config(AUDIT)?;
    let mut border = testbed.start()?;
    let _server = border.west.serve(at(WEST, 80))?;
    let allowed = border.east.connect(EAST, at(WEST, 80))?;
    assert!(run(&border, "status")?.contains("if stopped fails OPEN"));
    border.daemon.process.kill()?;
    transfer(&allowed, 300_000)?;
    expect_open(&border)?;
    while_open(&border)?;
    assert!(diagnosis(&border)?.starts_with("ok: fails open"));
    assert!(run(&border, "forwarding")?.starts_with("yes: the kernel"));

    // The workers take the traffic back.
    border.start_again()?;
    border.counting("picket_audited_total", &[], || expect_open(&border))?;
    enforce(&mut border)?;
    assert_eq!(border.one("status")?["fails_open"], false);
    transfer(&allowed, 300_000)?;
    border.daemon.process.kill()?;
    expect_closed(&border)?;
    assert!(diagnosis(&border)?.starts_with("ok: fails closed"));
    assert_eq!(border.command("forwarding")?.wait()?.code(), Some(1));

    border.start_again()?;
    audit(&mut border)?;
    border.await_count("picket_fails_open", &[], |is_open| is_open == 1)?;
    run(&border, "block 10.1.9.9")?;
    border.daemon.process.kill()?;
    expect_closed(&border)?;
    border.start_again()?;
    assert!(run(&border, "status")?.contains("CLOSED while a block is in force"));
    run(&border, "unblock --all")?;
    assert!(border.daemon.process.terminate()?.success());
    expect_open(&border)?;

    // A start that is to enforce closes the ports, even if it then fails.
    border.edit_config(|text| text.replace("'audit'", "'enforce'"))?;
    assert!(diagnosis(&border)?.starts_with("fault: the ports fail open"));
    border.edit_config(|text| text.replace("\"east\"", "\"no-such-cluster\""))?;
    assert!(border.refusal("run")?.contains("no-such-cluster"));
    expect_closed(&border)?;

    border.edit_config(|text| {
        text.replace("'enforce'", "'audit'")
            .replace("no-such-cluster", "east")
    })?;
    border.start_again()?;
    border.daemon.process.kill()?;
    expect_open(&border)?;

    // A typo ends an audit only if the file no longer asks for one.
    border.edit_config(|text| text.replace("cores =", "cores:"))?;
    assert!(border.refusal("run")?.contains("picket.toml"));
    expect_open(&border)?;
    border.edit_config(|text| {
        text.replace("cores:", "cores =")
            .replace("'audit'", "enforce")
    })?;
    assert!(border.refusal("run")?.contains("picket.toml"));
    expect_closed(&border)?;

    border.edit_config(|text| text.replace("= enforce", "= 'audit'"))?;
    border.start_again()?;
    border.daemon.process.kill()?;
    run(&border, "detach")?;
    assert_eq!(settings(&border)?, before);
    Ok(())
}

#[test]
fn a_wire_fails_open_only_while_it_audits() -> Result<()> {
    needs!(root, "ip", "tc", "nft");
    only_an_audit_fails_open(wire()?, |border| {
        let (sender, receiver) = (
            PacketSocket::on(&border.wire.west)?,
            PacketSocket::on(&border.wire.east)?,
        );
        let pair = SocketPair {
            from: "192.0.2.1:1".parse()?,
            to: "192.0.2.2:2".parse()?,
        };
        // No bridge would pass a frame for the address of LACP.
        let frame = pair.udp([1, 0x80, 0xc2, 0, 0, 2], 1514);
        sender.send(&frame)?;
        while receiver
            .receive(picket_lab::WAIT_LIMIT)?
            .ok_or(anyhow::anyhow!("it was lost"))?
            != frame
        {}
        Ok(())
    })
}

#[test]
fn a_router_fails_open_only_while_it_audits_and_only_between_its_ports() -> Result<()> {
    needs!(root, "ip", "tc", "nft");
    let testbed = router()?;
    let inside: [IpAddr; 2] = ["10.9.0.9".parse()?, "fd00:9::9".parse()?];
    let manager = testbed.add_interface("management", inside)?;
    let own = testbed.wire.border.clone();
    own.sysctl("net/ipv4/conf/management/forwarding", "1")?;
    only_an_audit_fails_open(testbed, |border| {
        let tracked = || own.exec("cat /proc/sys/net/netfilter/nf_conntrack_count");
        let before: u32 = tracked()?.trim().parse()?;
        let _server = border.west.serve(at(WEST, 7))?;
        for _ in 0..50 {
            border.east.exchange_datagram(EAST, at(WEST, 7), 3000)?;
        }
        assert!(
            tracked()?.trim().parse::<u32>()? < before + 25,
            "the kernel tracks them"
        );

        for (east, inside) in [EAST, EAST6].into_iter().zip(inside) {
            let (east, inside) = ((&border.east, east), (&manager, inside));
            expect_no_way(east, &border.wire.east_port, inside)?;
            expect_no_way(inside, &own.link("management")?, east)?;
        }
        expect_services_closed(border)
    })
}

/// The box's own stack takes packets in order, so a ping that returns has overtaken the SYN.
fn expect_services_closed(testbed: &Testbed) -> Result<()> {
    let address = at(gateway_of(EAST), denied_port());
    let _ssh = testbed.wire.border.run(|| TcpListener::bind(address))?;
    let attempt = testbed.east.begin_connecting(EAST, address)?;
    (testbed.east.netns()).exec(&format!("ping -c 2 -i 0.05 -w 60 {}", address.ip()))?;
    ensure!(attempt.peer_addr().is_err(), "east connected to the box");
    Ok(())
}

#[test]
fn a_start_that_enforces_closes_what_an_audit_of_other_ports_left_open() -> Result<()> {
    needs!(root, "ip");
    let testbed = wire()?;
    testbed.add_config(AUDIT)?;
    let mut border = testbed.start()?;
    border.daemon.process.kill()?;
    expect_open(&border)?;

    let own = &border.wire.border;
    own.exec("ip link add eth3 type veth peer name eth4")?;
    border.edit_config(|text| {
        let text = text.replace("eth1", "eth3").replace("eth2", "eth4");
        text.replace("'audit'", "'enforce'")
    })?;
    assert!(diagnosis(&border)?.starts_with("fault: the ports fail open"));
    border.start_again()?;
    expect_closed(&border)
}

#[test]
fn a_failed_start_closes_routed_ports_that_were_made_anew_after_an_audit() -> Result<()> {
    needs!(root, "ip");
    let testbed = router()?;
    let ends: [[IpAddr; 2]; 2] = [
        ["10.1.5.9".parse()?, "fd00:1:5::9".parse()?],
        ["10.2.5.9".parse()?, "fd00:2:5::9".parse()?],
    ];
    let _hosts = [
        testbed.add_port("eth3", "east", ends[0])?,
        testbed.add_port("eth4", "west", ends[1])?,
    ];
    let (own, [from, to]) = (testbed.wire.border.clone(), ends.map(|end| end[0]));
    own.sysctl("net/ipv4/ip_forward", "1")?;
    testbed.add_config(AUDIT)?;
    let mut border = testbed.start()?;
    border.daemon.process.kill()?;

    own.exec("ip link delete eth3")?;
    own.exec("ip link delete eth4")?;
    let east = border.add_interface("eth3", ends[0])?;
    let west = border.add_interface("eth4", ends[1])?;
    let _server = west.serve(at(to, 81))?;
    east.connect(from, at(to, 81))?;

    border.edit_config(|text| text.replace("'audit'", "'enforce'"))?;
    border.edit_config(|text| text.replace("\"east\"", "\"no-such-cluster\""))?;
    assert!(border.refusal("run")?.contains("no-such-cluster"));
    expect_no_way((&east, from), &own.link("eth3")?, (&west, to))
}

#[test]
fn an_audit_goes_on_if_its_ports_cannot_be_made_to_fail_closed() -> Result<()> {
    needs!(root, "ip", "tc");
    let testbed = router()?;
    testbed.add_config(AUDIT)?;
    let mut border = testbed.start()?;
    border.wire.border.exec("tc qdisc add dev eth2 ingress")?;
    edit_and_reload(&mut border, "'audit'", "'enforce'")?;
    await_problem(&border, "the mode stays audit: the ports cannot be made to")?;
    expect_open(&border)?;

    border
        .wire
        .border
        .exec("tc qdisc delete dev eth2 ingress")?;
    enforce(&mut border)?;
    border.daemon.process.kill()?;
    expect_closed(&border)
}

#[test]
fn one_of_a_pair_of_wires_fails_closed_even_in_audit_mode() -> Result<()> {
    needs!(root, "ip");
    let testbed = wire()?;
    testbed.add_config(AUDIT)?;
    run(&testbed, "guard")?;
    expect_open(&testbed)?;
    testbed.edit_config(|text| format!("paired = true\n{text}"))?;
    let (picket, config) = (pcap_tests::live::picket(), testbed.path("picket.toml"));
    let mut standby = Appliance::start_until(
        &testbed.wire.border,
        picket,
        &config,
        Appliance::has_started,
    )?;
    assert_eq!(testbed.one("status")?["fails_open"], false);
    assert!(diagnosis(&testbed)?.contains("would form a loop"));
    standby.process.kill()?;
    testbed.wire.east_port.up()?;
    testbed.wire.west_port.up()?;
    expect_closed(&testbed)
}

#[test]
fn a_wire_that_cannot_fail_open_still_audits_and_says_why() -> Result<()> {
    needs!(root, "ip", "tc");
    let testbed = wire()?;
    testbed.add_config(AUDIT)?;
    testbed.wire.border.exec("tc qdisc add dev eth2 ingress")?;
    let mut border = testbed.start()?;
    expect_open(&border)?;
    let status = border.one("status")?;
    assert_eq!(status["fails_open"], false);
    assert!(
        status["problems"].to_string().contains("no ingress qdisc"),
        "{status}"
    );
    border.daemon.process.kill()?;
    expect_closed(&border)
}

#[test]
fn guard_closes_a_bridged_wire_without_a_policy_until_picket_starts() -> Result<()> {
    needs!(root, "ip", "tc", "nft");
    let testbed = wire()?;
    std::fs::remove_file(testbed.path("policy"))?;
    let (own, before) = (&testbed.wire.border, settings(&testbed)?);

    // It closes the first card while it waits for the second.
    own.exec("ip link set dev eth2 down")?;
    own.exec("ip link set dev eth2 name late")?;
    let guard = testbed.command("guard")?;
    wait_for("the first card to be closed", || {
        (own.exec("tc filter show dev eth1 ingress")).is_ok_and(|it| it.contains("picket"))
    })?;
    own.exec("ip link set dev late name eth2")?;
    assert_eq!(guard.finish()?, "eth1: closed\neth2: closed\n");
    testbed.wire.west_port.up()?;
    own.bridge("br0", &[&testbed.wire.east_port, &testbed.wire.west_port])?;
    expect_closed(&testbed)?;
    run(&testbed, "detach")?;
    expect_open(&testbed)?;
    own.exec("ip link delete br0")?;
    assert_eq!(settings(&testbed)?, before);

    run(&testbed, "guard")?;
    testbed.write_policy(&allowing(&["tcp/80"]))?;
    let border = testbed.start()?;
    let _server = border.west.serve(at(WEST, 80))?;
    border.east.connect(EAST, at(WEST, 80))?;
    border.expect_closed(&border.east, EAST, at(WEST, 81), "policy")
}

#[test]
fn guard_closes_routed_ports_and_the_boxs_services_even_before_the_ports_exist() -> Result<()> {
    needs!(root, "ip", "tc", "nft", "ping");
    let testbed = router()?;
    std::fs::remove_file(testbed.path("policy"))?;
    let own = &testbed.wire.border;
    own.sysctl("net/ipv4/ip_forward", "1")?;
    own.sysctl("net/ipv6/conf/all/forwarding", "1")?;
    let before = settings(&testbed)?;
    // An error elsewhere in the file must not leave the ports open.
    testbed.add_config("[enforcement]\nmode = 'enforcing")?;
    assert_eq!(run(&testbed, "guard")?, "eth1: closed\neth2: closed\n");
    expect_closed(&testbed)?;
    expect_services_closed(&testbed)?;
    testbed.edit_config(|text| text.replace("'enforcing", "'audit'"))?;
    run(&testbed, "detach")?;
    expect_open(&testbed)?;

    run(&testbed, "guard")?;
    expect_open(&testbed)?;
    expect_services_closed(&testbed)?;
    run(&testbed, "detach")?;

    testbed.edit_config(|text| text.replace("eth", "vlan").replace("'audit'", "'enforce'"))?;
    assert!(run(&testbed, "guard")?.contains("vlan2: does not exist yet"));
    let ends: [[IpAddr; 2]; 2] = [
        ["10.1.5.9".parse()?, "fd00:1:5::9".parse()?],
        ["10.2.5.9".parse()?, "fd00:2:5::9".parse()?],
    ];
    let (east, west) = (
        testbed.add_interface("vlan1", ends[0])?,
        testbed.add_interface("vlan2", ends[1])?,
    );
    for (from, to) in ends[0].into_iter().zip(ends[1]) {
        expect_no_way((&east, from), &own.link("vlan1")?, (&west, to))?;
    }
    run(&testbed, "detach")?;
    let _server = west.serve(at(ends[1][0], 81))?;
    east.connect(ends[0][0], at(ends[1][0], 81))?;
    own.exec("ip link delete vlan1")?;
    own.exec("ip link delete vlan2")?;
    assert_eq!(settings(&testbed)?, before);
    Ok(())
}
