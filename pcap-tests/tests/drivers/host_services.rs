//! Routed mode's host filter and the port lock, on the oldest supported kernel.

use anyhow::Result;
use pcap_tests::live::{EAST, Host, at};
use picket_lab::guest::{Hardware, Kernel, Nic};
use picket_lab::needs;

use crate::testbed::Testbed;

const FOUR_CAPABILITIES: &str =
    "/bin/setpriv --bounding-set=-all,+net_admin,+net_raw,+bpf,+ipc_lock";

/// Port 2222 answers and port 22 does not.
fn expect_only_the_listed_service(east: &Host) -> Result<()> {
    let gateway = "10.1.0.1".parse()?;
    let attempt = east.begin_connecting(EAST, at(gateway, 22))?;
    east.connect(EAST, at(gateway, 2222))?;
    assert!(attempt.peer_addr().is_err(), "port 22 is open");
    Ok(())
}

#[test]
fn the_box_is_closed_on_linux_6_1_with_four_capabilities() -> Result<()> {
    needs!(guest);
    let mut guest = Testbed::boot(Hardware {
        kernel: Kernel::Old,
        ..Hardware::with(Nic::Virtio)
    })?;
    guest.configure(|text| {
        let text = text.replace("[[port]]", "[[port]]\nhost_services = 'tcp/2222'");
        format!("mode = 'routed'\n{text}")
    })?;
    guest.run("ip link set eth0 up && ip address add 10.1.0.1/24 dev eth0")?;
    guest.run("for port in 22 2222; do nc -ll -p $port -e cat & done")?;
    let east = Host::new(&guest.hosts[0])?;

    // A missing module is named, and no port is touched.
    guest.run("mv /lib/modules/*/nft_ct.ko /")?;
    for command in ["doctor", "run"] {
        let (status, output) = guest.try_run(&format!("picket {command} --config /picket.toml"))?;
        assert!(status != 0 && output.contains("CONFIG_NFT_CT"), "{output}");
    }
    assert!(
        !guest
            .run("ip link; ip rule; nft list ruleset")?
            .contains("picket")
    );
    guest.run("mv /nft_ct.ko /lib/modules/*/")?;

    guest.run(&format!(
        "{FOUR_CAPABILITIES} picket run --config /picket.toml >/log 2>&1 & picket=$!"
    ))?;
    guest.wait_until("picket to be ready", |guest| guest.is_ready())?;
    expect_only_the_listed_service(&east)?;
    guest.wait_until("a drop to be counted", |guest| {
        Ok(guest.metric("picket_host_drops_total", &[("protocol", "tcp")])? > 0.0)
    })?;
    guest.run("nft flush ruleset")?;
    expect_only_the_listed_service(&east)?;
    let (_, refusal) = guest.try_run("picket detach eth0")?;
    assert!(refusal.contains("in use by another picket"), "{refusal}");
    guest.wait_until("the table to be back", |guest| {
        Ok(guest.run("nft list tables")?.contains("picket-host-eth0"))
    })?;

    guest.stop_picket("KILL")?;
    expect_only_the_listed_service(&east)?;
    guest.run(&format!("{FOUR_CAPABILITIES} picket detach eth0 eth1"))?;
    assert_eq!(guest.run("nft list ruleset")?, "");
    east.connect(EAST, at("10.1.0.1".parse()?, 22))?;
    guest.check_kernel()
}
