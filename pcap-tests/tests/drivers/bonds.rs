//! Bonds and VLANs, which a test machine's own kernel may lack. The hosts are network namespaces of
//! the guest, and the box's igb cards strip and filter VLAN tags unless they are told not to.

use anyhow::{Result, ensure};
use pcap_tests::live::{allowing, rule};
use picket_lab::guest::{Cabling, Guest, Hardware, Nic};
use picket_lab::{Appliance, needs};

use crate::testbed::Testbed;

const LACP: &str = "mode 802.3ad miimon 100 lacp_rate fast xmit_hash_policy layer3+4";
const WEST: &str = "10.2.0.20";
const NORTH: &str = "10.3.0.30";

/// `on NAME COMMAND` runs a command in a namespace. `bond NAME 'MEMBERS' OPTIONS` makes a bond, and
/// `vlan PARENT ID ADDRESS` a VLAN, in the namespace that `$at` selects.
const FUNCTIONS: &str = "on() { n=$1; shift; nsenter -n/run/netns/$n \"$@\"; }; \
    bond() { b=$1 m=$2; shift 2; { echo link add $b type bond \"$@\"; for n in $m; do \
        echo link set $n down; echo link set $n master $b; done; echo link set $b up; } | ip $at -b -; }; \
    vlan() { printf '%s\\n' \"link add $1.$2 link $1 type vlan id $2\" \"link set $1.$2 up\" \
        \"address add $3 dev $1.$2\" | ip $at -b -; }";

/// The box has eth0 to eth3. East has the far ends of the first two, and west those of the others.
#[test]
fn aggregates_bonds_and_vlans_carry_traffic_in_zero_copy_mode() -> Result<()> {
    needs!(guest);
    let mut guest = Testbed::boot(Hardware {
        cabling: Cabling::Inside,
        ..Hardware::with(Nic::Igb)
    })?;
    let north = "\n[[cluster]]\nname = 'north'\nnetworks = ['10.3.0.0/16']\n";
    let ports = ["tcp/5432", "icmp"];
    let policy = allowing(&ports) + north + &rule("allow", "east", "north", &ports);
    let policy = policy + &rule("reject", "east", "north", &["tcp/23"]);
    guest.write("/policy", &policy)?;
    guest.run(FUNCTIONS)?;
    guest.run(&format!(
        "modprobe bonding max_bonds=0 && modprobe 8021q && mkdir -p /var && ln -s /run /var/run && \
         for n in east west north; do ip netns add $n; done && \
         for n in 4 5; do ip link set eth$n netns east; done && \
         for n in 6 7; do ip link set eth$n netns west; done && \
         at='-n east' bond bond0 'eth4 eth5' {LACP} && at='-n west' bond bond0 'eth6 eth7' {LACP}"
    ))?;
    guest.run("for n in west north; do on $n nc -ll -p 5432 -e cat & done")?;
    guest.run("head -c 20000 /dev/urandom >/chunk")?;

    a_wire_in_an_aggregate(&mut guest)?;
    build_router(&mut guest)?;
    vlans_lead_to_their_clusters(&mut guest)?;
    bonds_fail_over(&mut guest)?;
    the_kernel_forwards_nothing(&mut guest)?;
    vlans_on_one_nic(&mut guest)?;
    guest.check_kernel()
}

fn a_wire_in_an_aggregate(guest: &mut Testbed) -> Result<()> {
    guest.configure(|text| {
        let text = text.replace("\"eth1\"", "['eth2', 'eth3']");
        text.replace("\"eth0\"", "['eth0', 'eth1']") + "[xdp]\nring_size = 256\n"
    })?;
    guest.run(&format!(
        "ip -n east address add 10.1.0.10/8 dev bond0 && ip -n west address add {WEST}/8 dev bond0"
    ))?;
    guest.start("native XDP, zero-copy mode")?;
    // Each bond has heard the other's LACP on both members, through picket.
    let await_lacp = |guest: &mut Testbed| {
        await_aggregate(guest, "-n east")?;
        await_aggregate(guest, "-n west")
    };
    await_lacp(guest)?;

    // The transfer uses one of the two, so it loses its member at least once.
    begin_transfer(guest, WEST)?;
    for (pulled, partner) in [(0, "eth2"), (3, "eth1")] {
        set_cable(guest, pulled, false)?;
        await_metric(guest, "picket_port_held_down", &[("port", partner)], 1)?;
        await_progress(guest)?;
        assert_eq!(guest.metric("picket_port_up", &[])?, 2.0);
        assert!(guest.is_ready()?);
        set_cable(guest, pulled, true)?;
        await_metric(guest, "picket_port_up", &[], 4)?;
        await_lacp(guest)?;
    }
    // The kernel carries the transfer, and what policy denies, after an audit's crash.
    crash_in_audit_mode(guest)?;
    await_progress(guest)?;
    await_ping(guest, "west", "-s 1472 10.1.0.10")?;
    await_lacp(guest)?;
    end_transfer(guest)?;
    guest.run("picket detach --config /picket.toml").map(drop)
}

fn crash_in_audit_mode(guest: &mut Testbed) -> Result<()> {
    guest.run("printf '[enforcement]\\nmode = \"audit\"\\n' >>/picket.toml; kill -HUP $picket")?;
    await_metric(guest, "picket_fails_open", &[], 1)?;
    guest.stop_picket("KILL")
}

/// East and north are VLANs on an 802.3ad bond, which also has the box's management VLAN. West is
/// behind an active-backup bond, and sends every frame to both members, as a switch floods.
fn build_router(guest: &mut Testbed) -> Result<()> {
    guest.run(&format!(
        "ip -n east address flush dev bond0 && at='-n east' vlan bond0 10 10.1.0.10/24 && \
         at='-n east' vlan bond0 99 192.0.2.2/24 && at='-n east' vlan bond0 50 198.51.100.2/24 && \
         ip -n east route add default via 10.1.0.1 && \
         ip -n east link add link bond0 name bond0.30 netns north type vlan id 30 && \
         ip -n north link set bond0.30 up && ip -n north address add {NORTH}/24 dev bond0.30 && \
         ip -n north route add default via 10.3.0.1"
    ))?;
    guest.run(&format!(
        "ip -n west link del bond0 && at='-n west' bond bond0 'eth6 eth7' mode broadcast miimon 100 && \
         ip -n west address add {WEST}/24 dev bond0 && ip -n west route add default via 10.2.0.1"
    ))?;
    guest.run(&format!(
        "at=; bond bond0 'eth0 eth1' {LACP} && bond bond1 'eth2 eth3' mode active-backup miimon 100 && \
         vlan bond0 10 10.1.0.1/24 && vlan bond0 30 10.3.0.1/24 && vlan bond0 99 192.0.2.1/24 && \
         ip address add 10.2.0.1/24 dev bond1"
    ))?;
    guest.run("nc -ll -p 22 -e cat &")?;
    configure_router(
        guest,
        [
            ("bond0.10", "east"),
            ("bond0.30", "north"),
            ("bond1", "west"),
        ],
    )?;
    guest.start("native XDP, zero-copy mode")?;
    await_aggregate(guest, "")?;
    await_metric(guest, "picket_port_member_active", &[], 5)
}

fn configure_router(guest: &mut Testbed, ports: [(&str, &str); 3]) -> Result<()> {
    let config = Appliance::config("policy", &ports, &[1]);
    let sizes = "[flows]\nmax = 10000\n[xdp]\nring_size = 256\n";
    guest.write("/picket.toml", &format!("mode = 'routed'\n{config}{sizes}"))
}

fn vlans_lead_to_their_clusters(guest: &mut Testbed) -> Result<()> {
    // The longest frames, and a ping that picket must cut into fragments.
    await_ping(guest, "east", &format!("-s 1472 {WEST}"))?;
    await_ping(guest, "east", &format!("-s 1472 {NORTH}"))?;
    guest.run("ip link set bond0.30 mtu 1000")?;
    guest.run("on east sh -c 'echo 1 >/proc/sys/net/ipv4/ip_no_pmtu_disc'")?;
    await_ping(guest, "east", &format!("-s 1472 {NORTH}"))?;
    guest.run("on east sh -c 'echo 0 >/proc/sys/net/ipv4/ip_no_pmtu_disc'")?;

    // picket's own frames carry the tag too.
    let (_, reset) = guest.try_run(&format!("on east nc -w 30 {NORTH} 23"))?;
    assert!(reset.contains("refused"), "{reset}");
    // A VLAN cannot pose as another, and one that the box does not have is counted.
    guest.run("ip -n north address add 10.1.0.77/32 dev bond0.30")?;
    guest.run("ip -n east neighbour add 198.51.100.1 dev bond0.50 lladdr 02:00:00:00:00:09")?;
    guest
        .run("ip link set bond0 promisc on && for n in 0 1; do ethtool -K eth$n rxvlan on; done")?;
    guest.wait_until("stripping to be off again", |guest| {
        let offloads = guest.run("ethtool -k eth0; ethtool -k eth1")?;
        Ok(!offloads.contains("rx-vlan-offload: on"))
    })?;
    for (host, ping, reason) in [
        ("north", format!("-I 10.1.0.77 {WEST}"), "spoofed"),
        ("north", WEST.into(), "policy"),
        ("east", "198.51.100.1".into(), "tagged"),
    ] {
        guest.run(&format!(
            "on {host} ping -c 20 -i 0.2 -W 1 {ping} >/dev/null &"
        ))?;
        await_some(guest, "picket_drops_total", &[("reason", reason)])?;
    }

    // The box's services are closed to the ports, and open to the VLAN that is none.
    assert_eq!(
        guest.run("echo hello | on east nc -w 30 192.0.2.1 22")?,
        "hello"
    );
    for (host, gateway, port) in [
        ("east", "10.1.0.1", "bond0.10"),
        ("west", "10.2.0.1", "bond1"),
    ] {
        guest.run(&format!("on {host} nc -w 2 {gateway} 22 2>/dev/null &"))?;
        await_some(guest, "picket_host_drops_total", &[("port", port)])?;
    }

    let status = guest.run("picket status --config /picket.toml")?;
    let (_, doctor) = guest.try_run("picket doctor --config /picket.toml")?;
    for (report, line) in [
        (
            &status,
            "bond0.10 up, native XDP, zero-copy mode, queues: 4, VLAN 10\n",
        ),
        (&status, "on eth1 up, active"),
        (&status, " up, inactive"),
        (&doctor, "VLAN 30 on a bond of eth0, eth1; it has a link"),
        (&doctor, "802.3ad, sending by eth0, eth1"),
        (&doctor, "eth3 xdp: picket's program runs in native mode"),
    ] {
        assert!(report.contains(line), "{line:?} is not in\n{report}");
    }
    Ok(())
}

fn bonds_fail_over(guest: &mut Testbed) -> Result<()> {
    // Connections differ only in their ports, and the bond's hash policy covers those.
    let received = |guest: &mut Guest| -> Result<Vec<u64>> {
        let bytes = guest.run("on east awk '/eth[45]:/ { print $2 }' /proc/net/dev")?;
        Ok(bytes.lines().map(str::parse).collect::<Result<_, _>>()?)
    };
    let before = received(guest)?;
    guest.wait_until("both members to carry connections", |guest| {
        guest.run(&format!(
            "on east nc -w 30 {WEST} 5432 </chunk | cmp - /chunk"
        ))?;
        let now = received(guest)?;
        Ok((0..2).all(|member| now[member] > before[member] + 20_000))
    })?;
    let pings = guest.run(&format!("on east ping -c 3 -i 0.1 {WEST}"))?;
    assert!(!pings.contains("DUP"), "{pings}");
    await_some(guest, "picket_drops_total", &[("reason", "inactive_link")])?;

    begin_transfer(guest, WEST)?;
    for pulled in [[0, 2], [1, 3]] {
        pulled
            .iter()
            .try_for_each(|&nic| set_cable(guest, nic, false))?;
        await_metric(guest, "picket_port_up", &[], 5)?;
        await_progress(guest)?;
        let (_, status) = guest.try_run("picket status --config /picket.toml")?;
        let problem = format!("eth{}, beneath bond1, has no link", pulled[1]);
        assert!(
            status.contains(&problem) && !status.contains("NOT READY"),
            "{status}"
        );
        pulled
            .iter()
            .try_for_each(|&nic| set_cable(guest, nic, true))?;
        await_metric(guest, "picket_port_up", &[], 7)?;
    }

    // A VLAN that is deleted rejoins, and a member that has left its bond is released.
    guest.run("ip link del bond0.30")?;
    await_metric(guest, "picket_port_missing", &[("port", "bond0.30")], 1)?;
    guest.run("vlan bond0 30 10.3.0.1/24 && ip link set eth3 nomaster")?;
    guest.wait_until("eth3 to be released", |guest| {
        Ok(guest.try_run("picket detach eth3")?.0 == 0)
    })?;
    await_ping(guest, "east", NORTH)?;
    await_progress(guest)?;
    end_transfer(guest)
}

fn the_kernel_forwards_nothing(guest: &mut Testbed) -> Result<()> {
    guest.run("echo 1 >/proc/sys/net/ipv4/ip_forward")?;
    guest.stop_picket("KILL")?;
    await_ping(guest, "east", "10.1.0.1")?;
    await_ping(guest, "east", "192.0.2.1")?;
    // From a port, and from the VLAN that is none.
    let echoes = "on north awk '/^Icmp: [0-9]/ { print $2 }' /proc/net/snmp";
    let before = guest.run(echoes)?;
    guest.try_run(&format!("on east ping -c 1 -W 1 {NORTH}"))?;
    guest.run(&format!("ip -n east route add {NORTH} via 192.0.2.1"))?;
    guest.try_run(&format!("on east ping -c 1 -W 1 {NORTH}"))?;
    guest.run(&format!("ip -n east route del {NORTH}"))?;
    assert_eq!(guest.run(echoes)?, before);

    guest.run("picket detach --config /picket.toml")?;
    let left = guest.run("ip link; ip rule; nft list ruleset")?;
    assert!(
        !left.contains("picket") && !left.contains("blackhole"),
        "{left}"
    );
    await_ping(guest, "east", NORTH)?;
    assert_ne!(guest.run(echoes)?, before);
    guest.run("echo 0 >/proc/sys/net/ipv4/ip_forward").map(drop)
}

/// East and north share eth0, and west is behind a static aggregate.
fn vlans_on_one_nic(guest: &mut Testbed) -> Result<()> {
    guest.run(
        "ip link del bond0 && ip link del bond1 && ip link set eth0 up && \
         vlan eth0 10 10.1.0.1/24 && vlan eth0 30 10.3.0.1/24 && \
         bond bond1 'eth2 eth3' mode balance-rr miimon 100",
    )?;
    configure_router(
        guest,
        [("eth0.10", "east"), ("eth0.30", "north"), ("bond1", "west")],
    )?;
    let (_, refusal) = guest.try_run("picket run --config /picket.toml")?;
    assert!(
        refusal.contains("bond1 is a bond in mode balance-rr"),
        "{refusal}"
    );
    guest.run(
        "ip link del bond1 && bond bond1 'eth2 eth3' mode balance-xor miimon 100 && \
         ip address add 10.2.0.1/24 dev bond1 && ip -n east link set eth5 nomaster && \
         for n in east west north; do ip -n $n neighbour flush all; done",
    )?;
    guest.start("native XDP, zero-copy mode")?;
    await_ping(guest, "east", &format!("-s 1472 {NORTH}"))?;
    await_ping(guest, "east", WEST)?;

    crash_in_audit_mode(guest)?;
    await_ping(guest, "north", &format!("-s 1472 {WEST}"))?;
    await_ping(guest, "north", "10.1.0.10")?;
    // A start that is to enforce closes the ports before it finds that it has no policy.
    guest.run("rm -r /policy; sed -i s/audit/enforce/ /picket.toml")?;
    guest.run(
        "sed -i '1i state_dir = \"/empty\"' /picket.toml; ! picket run --config /picket.toml",
    )?;
    await_ping(guest, "north", "10.3.0.1")?;
    for to in [WEST, "10.1.0.10"] {
        guest.run(&format!("! on north ping -c 1 -W 1 {to}"))?;
    }
    Ok(())
}

/// Both ends of the cable of one of the box's NICs.
fn set_cable(guest: &Testbed, nic: usize, is_plugged: bool) -> Result<()> {
    guest.set_cable(nic, is_plugged)?;
    guest.set_cable(nic + 4, is_plugged)
}

fn await_aggregate(guest: &mut Testbed, namespace: &str) -> Result<()> {
    guest.wait_until("LACP to agree on both members", |guest| {
        let members = guest.run(&format!("ip {namespace} -d link show master bond0"))?;
        // Once for each end of each member.
        Ok(members.matches("in_sync,collecting,distributing>").count() == 4)
    })
}

fn await_metric(guest: &mut Testbed, name: &str, labels: &[(&str, &str)], sum: u8) -> Result<()> {
    guest.wait_until(&format!("{name} {labels:?} to be {sum}"), |guest| {
        Ok(guest.metric(name, labels)? == f64::from(sum))
    })
}

fn await_some(guest: &mut Testbed, name: &str, labels: &[(&str, &str)]) -> Result<()> {
    guest.wait_until(&format!("{name} {labels:?} to count"), |guest| {
        Ok(guest.metric(name, labels)? > 0.0)
    })
}

fn await_ping(guest: &mut Testbed, host: &str, arguments: &str) -> Result<()> {
    let ping = format!("on {host} ping -c 1 -W 1 {arguments}");
    guest.wait_until(&ping, |guest| Ok(guest.try_run(&ping)?.0 == 0))
}

/// Starts one connection from east, which sends to an echo server until [`end_transfer`].
fn begin_transfer(guest: &mut Testbed, to: &str) -> Result<()> {
    await_ping(guest, "east", to)?;
    guest.run("rm -f /stop; : >/sent >/received")?;
    guest.run(&format!(
        "until [ -e /stop ]; do cat /chunk; sleep 0.1; done | tee /sent | \
         on east nc {to} 5432 >/received & transfer=$!"
    ))?;
    await_progress(guest)
}

/// Waits for the echo of data that has not been sent yet.
fn await_progress(guest: &mut Testbed) -> Result<()> {
    let size = guest.run("wc -c </sent")?.parse::<u64>()?;
    guest.wait_until("the transfer to go on", |guest| {
        Ok(guest.run("wc -c </received")?.parse::<u64>()? > size)
    })
}

fn end_transfer(guest: &mut Testbed) -> Result<()> {
    let (status, said) = guest.try_run("touch /stop; wait $transfer; cmp /sent /received")?;
    ensure!(status == 0, "the transfer was cut or altered: {said}");
    Ok(())
}
