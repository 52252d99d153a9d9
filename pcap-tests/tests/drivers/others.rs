//! Drivers without zero-copy, and interfaces that cannot be ports.

use anyhow::Result;
use picket_lab::guest::{Hardware, Nic};
use picket_lab::needs;

use crate::testbed::Testbed;

#[test]
fn vmxnet3_works_whether_its_links_start_down_or_up() -> Result<()> {
    needs!(guest);
    let mut vmxnet3 = Testbed::boot(Hardware::with(Nic::Vmxnet3))?;
    vmxnet3.start("native XDP, copy mode")?;
    vmxnet3.check_wire(1500)?;

    vmxnet3.stop_picket("TERM")?;
    vmxnet3.run("picket detach eth0 eth1 && ip link set eth0 up && ip link set eth1 up")?;
    vmxnet3.start("native XDP, copy mode")?;
    vmxnet3.check_wire(1500)
}

#[test]
fn e1000e_works_in_generic_mode_and_what_is_stacked_on_it_is_refused() -> Result<()> {
    needs!(guest);
    let mut e1000e = Testbed::boot(Hardware::with(Nic::E1000e))?;
    e1000e.run("modprobe bonding max_bonds=0 && modprobe -a macvlan 8021q")?;
    e1000e.configure(|text| text.replace("eth0", "stacked"))?;
    for (kind, arguments) in [
        ("bond", "type bond && ip link set eth0 master stacked"),
        ("macvlan", "link eth0 type macvlan"),
        ("vlan", "link eth0 type vlan id 7"),
    ] {
        e1000e.run(&format!("ip link add stacked {arguments}"))?;
        for (command, status) in [("doctor", 1), ("run", 2)] {
            let ended = e1000e.try_run(&format!("picket {command} --config /picket.toml"))?;
            let is_named = ended.1.contains(&format!("stacked is of the kind {kind}"));
            assert!(
                ended.0 == status && is_named && ended.1.contains("NIC"),
                "{ended:?}"
            );
        }
        assert!(!e1000e.run("ip link show")?.contains("xdp"));
        e1000e.run("ip link del stacked")?;
    }

    e1000e.configure(|text| text)?;
    e1000e.start("generic XDP, copy mode")?;
    e1000e.check_wire(1500)
}
