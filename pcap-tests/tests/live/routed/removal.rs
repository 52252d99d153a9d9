//! A routed port whose interface is removed, and comes back.

use std::net::IpAddr;

use anyhow::Result;
use pcap_tests::live::{Border, EAST, Host, Testbed, WEST, allowing, at, gateway_of, transfer};
use picket_lab::{Netns, needs, wait_for};

use super::{addresses, await_delivery, listen};

fn await_missing(border: &Border, missing: u64) -> Result<()> {
    wait_for("eth3 to go or to come", || {
        let now = border.count("picket_port_missing", &[("port", "eth3")]);
        now.is_ok_and(|now| now == missing) && border.daemon.get("/readyz").is_ok()
    })
}

fn status(border: &Border) -> Result<String> {
    let mut status = border.spawn_picket("status --config picket.toml")?;
    status.wait()?;
    Ok(status.stdout())
}

/// Checks that policy applies to the host behind eth3, and that the box is closed to it.
fn check_rejoined(border: &Border, host: &Host, address: IpAddr) -> Result<()> {
    await_missing(border, 0)?;
    await_delivery(host, address, &listen(border.west.netns(), at(WEST, 7))?)?;
    border.expect_closed(host, address, at(WEST, 22), "policy")?;
    border.counting("picket_host_drops_total", &[("port", "eth3")], || {
        host.begin_connecting(address, at(gateway_of(address), 22))
    })?;
    Ok(())
}

#[test]
fn the_other_ports_go_on_and_the_removed_one_rejoins() -> Result<()> {
    needs!(root, "ip", "nft");
    let testbed = Testbed::routed(&allowing(&["tcp/80", "udp/7"]))?;
    let third = addresses(["10.1.3.10", "fd00:1:3::10"]);
    let _host = testbed.add_port("eth3", "east", third)?;
    let mut border = testbed.start()?;
    let netns = border.wire.border.clone();
    let _server = border.west.serve(at(WEST, 80))?;
    let stream = border.east.connect(EAST, at(WEST, 80))?;

    netns.exec("ip link del eth3")?;
    await_missing(&border, 1)?;
    transfer(&stream, 100_000)?;
    assert!(!border.daemon.process.stderr().contains("binding again"));
    let report = status(&border)?;
    assert!(report.contains("port       eth3 MISSING\n"), "{report}");
    assert_eq!(border.count("picket_port_up", &[])?, 2);

    // What cannot be a port stops no other.
    netns.exec("ip link add eth3 type bridge")?;
    wait_for("the reason", || {
        status(&border).is_ok_and(|it| it.contains("eth3 is left out: eth3 is of the kind bridge"))
    })?;
    netns.exec("ip link del eth3")?;

    let host = border.add_interface("eth3", third)?;
    check_rejoined(&border, &host, third[0])?;
    transfer(&stream, 100_000)?;

    // An interface that visits another namespace keeps its number, but loses its sockets.
    let sessions = |border: &Border| {
        border
            .daemon
            .process
            .stderr()
            .matches("ready, with")
            .count()
    };
    let before = sessions(&border);
    border.daemon.process.signal(nix::sys::signal::SIGSTOP)?;
    let port = netns
        .link("eth3")?
        .move_to(&Netns::new()?)?
        .move_to(&netns)?;
    border.daemon.process.signal(nix::sys::signal::SIGCONT)?;
    wait_for("new sockets", || sessions(&border) > before)?;
    port.add_address("10.1.3.1/24")?;
    check_rejoined(&border, &host, third[0])?;

    // A restart does not wait for it, but `detach` ends that leave.
    netns.exec("ip link del eth3")?;
    border.daemon.process.terminate()?;
    border.start_again()?;
    await_missing(&border, 1)?;
    transfer(&stream, 100_000)?;
    border.daemon.process.terminate()?;
    border
        .spawn_picket("detach --config picket.toml")?
        .finish()?;
    assert_eq!(netns.exec("nft list ruleset")?.trim(), "");
    assert!(!netns.exec("ip rule")?.contains("eth3"));
    let refusal = format!("{:#}", border.start_again().unwrap_err());
    assert!(refusal.contains("no interface \"eth3\""), "{refusal}");
    Ok(())
}
