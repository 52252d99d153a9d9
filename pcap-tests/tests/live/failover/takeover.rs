//! The standby takes over, after a failure and on `picket pair switch`.

use anyhow::Result;
use pcap_tests::live::pair::{Cable, Member, Mode};

use super::connections::{Connections, drops, none_misjudged, while_knocking};
use super::pair;

fn await_denials(member: &Member) -> Result<()> {
    member.wait_for("denials", || {
        drops(member, "policy").is_ok_and(|count| count > 2)
    })
}

fn a_thousand_connections_outlive(
    mode: Mode,
    failure: fn(&mut Member) -> Result<()>,
) -> Result<()> {
    needs_a_pair!();
    let mut pair = pair(mode)?.start()?;
    let connections = Connections::open(&pair, 1000, 1000)?;
    connections.all_work()?;
    pair.b.await_flows(1000)?;
    while_knocking(&mut pair, |pair| {
        await_denials(&pair.a)?;
        failure(&mut pair.a)?;
        pair.b.await_active()?;
        connections.all_work()?;
        await_denials(&pair.b)
    })?;
    Connections::open(&pair, 1001, 2)?.all_work()?;
    none_misjudged(&pair.b)
}

#[test]
fn router_loses_power() -> Result<()> {
    a_thousand_connections_outlive(Mode::Routed, Member::power_off)
}

#[test]
fn router_loses_its_daemon() -> Result<()> {
    a_thousand_connections_outlive(Mode::Routed, Member::kill_daemon)
}

#[test]
fn wire_loses_power() -> Result<()> {
    a_thousand_connections_outlive(Mode::Wire, Member::power_off)
}

#[test]
fn wire_loses_its_daemon() -> Result<()> {
    a_thousand_connections_outlive(Mode::Wire, |member| {
        member.kill_daemon()?;
        let port = member.netns.link("eth1")?;
        member.wait_for("its link to go down", || {
            port.has_carrier().is_ok_and(|up| !up)
        })
    })
}

#[test]
fn wire_whose_sync_has_died_hands_over() -> Result<()> {
    a_thousand_connections_outlive(Mode::Wire, |member| {
        member.sync = None;
        Ok(())
    })
}

fn switch_there_and_back(mode: Mode) -> Result<()> {
    needs_a_pair!();
    let pair = pair(mode)?.start()?;
    let refusal = pair.b.ask("pair switch").unwrap_err().to_string();
    assert!(refusal.contains("not the active one"), "{refusal}");

    let mut all = Vec::new();
    for (port, from, to) in [(1000, &pair.a, &pair.b), (1001, &pair.b, &pair.a)] {
        // These have had no time to be copied.
        all.push(Connections::open(&pair, port, 20)?);
        let said = from.ask("pair switch")?;
        assert!(said.contains("standby, with every flow"), "{said}");
        assert!(to.is_active() && !from.is_active());
        all.iter().try_for_each(Connections::all_work)?;
        pair.await_standby(from)?;
    }
    none_misjudged(&pair.a).and(none_misjudged(&pair.b))
}

#[test]
fn routers_switch_over_and_back() -> Result<()> {
    switch_there_and_back(Mode::Routed)
}

#[test]
fn wires_switch_over_and_back() -> Result<()> {
    switch_there_and_back(Mode::Wire)
}

#[test]
fn switch_is_refused_without_a_standby_that_has_its_links() -> Result<()> {
    needs_a_pair!();
    let mut pair = pair(Mode::Routed)?;
    pair.a.start()?;
    pair.a.await_active()?;
    let refusal = pair.a.ask("pair switch").unwrap_err().to_string();
    assert!(refusal.contains("the other box is not ready"), "{refusal}");
    assert!(pair.a.ask("status")?.contains("active, with NO standby"));

    pair.b.start()?;
    pair.await_standby(&pair.b)?;
    pair.b.unplug(Cable::West)?;
    let is_alone = || {
        pair.a
            .ask("status")
            .is_ok_and(|said| said.contains("NO standby"))
    };
    pair.a.wait_for("it to notice", is_alone)?;
    assert!(pair.a.ask("pair switch").is_err() && pair.a.is_active());
    Ok(())
}
