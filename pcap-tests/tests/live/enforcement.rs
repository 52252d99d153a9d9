//! Changing between audit mode and enforcing while picket runs.

use anyhow::Result;
use nix::sys::signal::Signal;
use pcap_tests::live::{Border, EAST, FAMILIES, Testbed, WEST, at};
use picket_lab::{needs, wait_for};

use crate::operator::{Operator, Pair, with_pods};

pub const AUDIT: &str = "[enforcement]\nmode = 'audit'";

pub fn edit_and_reload(border: &mut Border, old: &str, new: &str) -> Result<()> {
    border.edit_config(|text| text.replace(old, new))?;
    border.daemon.process.signal(Signal::SIGHUP)
}

pub fn enforce(border: &mut Border) -> Result<()> {
    edit_and_reload(border, "'audit'", "'enforce'")?;
    border.await_count("picket_audit_mode", &[], |is_on| is_on == 0)
}

pub fn audit(border: &mut Border) -> Result<()> {
    edit_and_reload(border, "'enforce'", "'audit'")?;
    border.await_count("picket_audit_mode", &[], |is_on| is_on == 1)
}

pub fn await_problem(border: &Border, text: &str) -> Result<()> {
    // With --config, `status` would itself refuse a broken file.
    let status = || border.spawn_picket("status --socket run")?.finish();
    wait_for(text, || status().is_ok_and(|status| status.contains(text)))
}

#[test]
fn sighup_changes_the_mode_and_open_flows_are_judged_again() -> Result<()> {
    needs!(root);
    let testbed = Testbed::new(&with_pods("web-0", &["tcp/80"]))?;
    testbed.add_config(AUDIT)?;
    let mut border = testbed.start()?;
    let open = |border: &Border, port| Pair::open(border, FAMILIES[0], port);
    let (allowed, denied) = (open(&border, 80)?, open(&border, 81)?);

    edit_and_reload(&mut border, "'audit'", "'enforcing'")?;
    await_problem(&border, "the mode stays audit: ")?;
    denied.server_sends(1000)?;

    border.edit_config(|text| text.replace("'enforcing'", "'audit'"))?;
    enforce(&mut border)?;
    denied.expect_cut(&border, "revoked")?;
    border.expect_closed(&border.east, EAST, at(WEST, 82), "policy")?;
    allowed.server_sends(100_000)?;
    assert_eq!(border.one("status")?["problems"], serde_json::json!([]));

    border.add_config("[flows]\nmax = 5000")?;
    audit(&mut border)?;
    await_problem(&border, "need a restart")?;
    open(&border, 83)?.server_sends(1000)?;
    allowed.server_sends(100_000)
}
