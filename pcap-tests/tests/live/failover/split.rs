//! The boxes lose contact with each other, with NATS, or with both.

use anyhow::Result;
use pcap_tests::live::pair::{Cable, Member, Mode};
use pcap_tests::live::{EAST, WEST, at};

use super::connections::{Connections, drops, none_misjudged};
use super::{await_status, pair};

const NOT_ALLOWED: &str = "neither the lease nor the other box allows it";
/// The number of proofs in two lease terms, at no more than one every 50 ms.
const PROOFS: u64 = 120;

/// Waits until `member` has stayed active for longer than any earlier proof could last.
fn await_proofs(member: &Member, metric: &str) -> Result<()> {
    let before = member.sync_count(metric, &[])?;
    let enough = || {
        member
            .sync_count(metric, &[])
            .is_ok_and(|now| now > before + PROOFS)
    };
    member.wait_for(metric, enough)?;
    assert!(member.is_active(), "{}", member.logs());
    Ok(())
}

fn forwarded(member: &Member) -> Result<u64> {
    member.count("picket_packets_total", &[("verdict", "forward")])
}

#[test]
fn of_two_elected_wires_only_the_one_with_the_lease_forwards() -> Result<()> {
    needs_a_pair!();
    let pair = pair(Mode::Wire)?.start()?;
    let connections = Connections::open(&pair, 1000, 10)?;
    pair.a.set_connected(Cable::Vrrp, false)?;
    await_status(&pair.b, NOT_ALLOWED)?;
    await_proofs(&pair.a, "lease_renewals_total")?;

    // Nobody has this address, so its ARP requests would go round a loop for ever.
    let dropped = drops(&pair.b, "standby")?;
    pair.east
        .udp(at(EAST, 0), "10.2.0.99:9".parse()?)?
        .send(b"anyone?")?;
    pair.b.wait_for("a broadcast", || {
        drops(&pair.b, "standby").is_ok_and(|it| it > dropped)
    })?;
    connections.all_work()?;
    assert_eq!(forwarded(&pair.b)?, 0);

    // Now the first is cut off from everything, and still believes that it is elected.
    pair.a.set_connected(Cable::Nats, false)?;
    pair.b.await_active()?;
    assert!(!pair.a.is_active());
    let before = forwarded(&pair.a)?;
    connections.all_work()?;
    assert_eq!(forwarded(&pair.a)?, before);

    pair.a.set_connected(Cable::Vrrp, true)?;
    pair.a.set_connected(Cable::Nats, true)?;
    pair.a.wait_for("one active box and a standby", || {
        pair.a.is_ready() && pair.b.is_ready() && pair.a.is_active() != pair.b.is_active()
    })?;
    connections.all_work()
}

#[test]
fn wires_forward_and_switch_over_during_a_nats_outage() -> Result<()> {
    needs_a_pair!();
    let mut pair = pair(Mode::Wire)?.start()?;
    let connections = Connections::open(&pair, 1000, 10)?;
    pair.b.await_flows(10)?;
    pair.nats.stop();
    await_proofs(&pair.a, "promises_total")?;
    connections.all_work()?;
    assert!(!pair.a.logs().contains("no longer active"));

    pair.a.ask("pair switch --force")?;
    pair.b.await_active()?;
    connections.all_work()
}

#[test]
fn wire_with_neither_nats_nor_its_peer_stays_closed() -> Result<()> {
    needs_a_pair!();
    let mut pair = pair(Mode::Wire)?.start()?;
    let connections = Connections::open(&pair, 1000, 2)?;
    pair.b.await_flows(2)?;
    pair.nats.stop();
    pair.a.power_off()?;
    await_status(&pair.b, NOT_ALLOWED)?;
    let (dropped, _attempt) = (
        drops(&pair.b, "standby")?,
        pair.east.begin_connecting(EAST, at(WEST, 1000))?,
    );
    pair.b.wait_for("a drop", || {
        drops(&pair.b, "standby").is_ok_and(|it| it > dropped)
    })?;
    assert_eq!(forwarded(&pair.b)?, 0);

    pair.nats.resume()?;
    pair.b.await_active()?;
    connections.all_work()
}

#[test]
fn routers_keep_the_flows_of_both_when_a_split_ends() -> Result<()> {
    needs_a_pair!();
    let pair = pair(Mode::Routed)?;
    // Its second claim to the address, five seconds after the first, could fall anywhere below.
    let claim_once = |text: String| text.replace("nopreempt", "nopreempt\ngarp_master_delay 0");
    pair.a.edit("keepalived.conf", claim_once)?;
    let pair = pair.start()?;
    let connect = |cable, is_connected| pair.a.set_connected(cable, is_connected);
    connect(Cable::Nats, false)?;
    let by_a = Connections::open(&pair, 1000, 3)?;
    connect(Cable::Vrrp, false)?;
    // The hosts follow whichever box claimed the address last.
    pair.b.await_active()?;
    pair.b.wait_for("it to claim the address", || {
        pair.b.logs().contains("Entering MASTER")
    })?;
    let by_b = Connections::open(&pair, 1001, 5)?;
    assert!(pair.a.is_active());
    assert_eq!(
        [&pair.a, &pair.b].map(|it| it.count("picket_flows", &[]).ok()),
        [Some(3), Some(5)]
    );

    connect(Cable::Vrrp, true)?;
    pair.a.wait_for("one to give way", || {
        pair.a.is_active() != pair.b.is_active()
    })?;
    connect(Cable::Nats, true)?;
    let [active, standby] = match pair.a.is_active() {
        true => [&pair.a, &pair.b],
        false => [&pair.b, &pair.a],
    };
    pair.await_standby(standby)?;
    standby.await_flows(8)?;
    by_a.all_work().and(by_b.all_work())?;
    none_misjudged(active)
}

#[test]
fn wire_takes_over_when_its_cable_to_the_other_box_loses_its_link() -> Result<()> {
    needs_a_pair!();
    let mut pair = pair(Mode::Wire)?.start()?;
    let connections = Connections::open(&pair, 1000, 2)?;
    pair.b.await_flows(2)?;
    pair.b.unplug(Cable::Vrrp)?;
    pair.a.power_off()?;
    pair.b.await_active()?;
    connections.all_work()
}
