//! Intel's igb, the driver on which zero-copy runs by default.

use anyhow::Result;
use pcap_tests::live::{EAST, Host, WEST, at, transfer};
use picket_lab::guest::{Guest, Hardware, Kernel, Nic};
use picket_lab::{SocketPair, WAIT_LIMIT, needs};

use crate::testbed::{Testbed, allowed, forcing_zero_copy, spinning};

const ZERO_COPY: &str = "native XDP, zero-copy mode";
const COPY: &str = "native XDP, copy mode";

fn is_copying(guest: &mut Guest) -> Result<bool> {
    let copying = guest.metric("picket_port_info", &[("socket_mode", "copy")]);
    Ok(copying.is_ok() && guest.is_ready()?)
}

#[test]
fn zero_copy_carries_every_size_sleeping_and_spinning() -> Result<()> {
    needs!(guest);
    let mut igb = Testbed::boot(Hardware::with(Nic::Igb))?;
    igb.start(ZERO_COPY)?;
    igb.check_wire(1500)?;

    igb.stop_picket("TERM")?;
    igb.configure(spinning)?;
    igb.start(&format!("{ZERO_COPY}, busy polling"))?;
    igb.check_wire(1500)
}

#[test]
fn a_connection_outlives_a_restart_a_crash_and_a_pulled_cable() -> Result<()> {
    needs!(guest);
    let mut igb = Testbed::boot(Hardware::with(Nic::Igb))?;
    igb.configure(|text| text.replace("[1]", "[0, 1]"))?;
    igb.start(ZERO_COPY)?;
    let (east, west) = (Host::new(&igb.hosts[0])?, Host::new(&igb.hosts[1])?);
    let _server = west.serve(at(WEST, 5432))?;
    let stream = east.connect(EAST, at(WEST, 5432))?;
    for signal in ["TERM", "KILL"] {
        igb.stop_picket(signal)?;
        igb.start(ZERO_COPY)?;
        transfer(&stream, 200_000)?;
    }

    igb.set_cable(0, false)?;
    let is_held =
        |guest: &mut Guest| Ok(guest.metric("picket_port_held_down", &[("port", "eth1")])? == 1.0);
    igb.wait_until("the other port to be set down", is_held)?;
    assert!(!igb.is_ready()?);
    igb.set_cable(0, true)?;
    igb.wait_until("both links", Guest::is_ready)?;
    transfer(&stream, 200_000)?;
    assert_eq!(igb.metric("picket_transmit_stalls_total", &[])?, 0.0);
    igb.check_kernel()
}

#[test]
fn long_frames_pass_whole_and_a_piece_of_one_is_never_judged() -> Result<()> {
    needs!(guest);
    let mut igb = Testbed::boot(Hardware::with(Nic::Igb))?;
    igb.start(ZERO_COPY)?;
    // From this MTU on, the card accepts frames that are longer than a buffer.
    igb.set_mtu(1510)?;
    igb.wait_until("copy mode", is_copying)?;

    igb.stop_picket("TERM")?;
    igb.run("picket detach eth0 eth1")?;
    igb.set_mtu(3000)?;
    igb.start(COPY)?;
    igb.check_frames(0, (1400..=3014).rev().step_by(7))?;

    igb.stop_picket("TERM")?;
    igb.configure(forcing_zero_copy)?;
    igb.start(ZERO_COPY)?;
    igb.check_frames(0, (1400..=3014).rev().step_by(7))?;
    // An allowed frame, hidden where the card starts the second buffer of a longer one.
    let (hidden, marker) = [100, 101]
        .map(|len| allowed(0).udp(SocketPair::UNUSED_MAC, len))
        .into();
    let mut long = allowed(0).udp(SocketPair::UNUSED_MAC, 3072 + 100);
    long[3072..].copy_from_slice(&hidden);
    igb.hosts[0].set_mtu(9000)?;
    let (sender, receiver) = (igb.socket(0)?, igb.socket(1)?);
    sender.send(&long)?;
    sender.send(&marker)?;
    assert_eq!(receiver.receive(WAIT_LIMIT)?, Some(marker));
    assert_eq!(
        igb.metric("picket_ring_drops_total", &[("reason", "rx_split")])?,
        1.0
    );

    // The driver refuses native XDP for jumbo frames.
    igb.stop_picket("TERM")?;
    igb.run("picket detach eth0 eth1")?;
    igb.set_mtu(9000)?;
    igb.configure(|text| text)?;
    igb.start("generic XDP, copy mode")?;
    igb.check_tcp()?;
    igb.check_frames(0, (60..=9014).rev().step_by(13))?;
    igb.check_kernel()
}

#[test]
fn a_router_forwards_in_zero_copy_mode() -> Result<()> {
    needs!(guest);
    let mut igb = Testbed::boot(Hardware::with(Nic::Igb))?;
    igb.configure(|text| format!("mode = 'routed'\n{text}"))?;
    let (east, west) = (Host::new(&igb.hosts[0])?, Host::new(&igb.hosts[1])?);
    for side in 0..2 {
        let gateway = format!("192.168.{side}.1");
        igb.run(&format!(
            "ip link set eth{side} up && ip address add {gateway}/24 dev eth{side} && ip route add {} dev eth{side}",
            [EAST, WEST][side]
        ))?;
        igb.hosts[side].add_route("0.0.0.0/0", Some(gateway.parse()?))?;
    }
    igb.start(ZERO_COPY)?;
    igb.check_tcp_between(&east, &west)?;
    igb.check_kernel()
}

/// Turns the transmit queues of `eth1` off behind the driver's back, in their TXDCTL registers.
fn break_transmit_queues(guest: &mut Guest) -> Result<()> {
    let registers = "$(head -c 18 /sys/class/net/eth1/device/resource)";
    let command =
        format!("for queue in 0 1; do devmem $(({registers} + 0xe028 + 64 * queue)) 32 0; done");
    guest.run(&command).map(drop)
}

#[test]
fn a_stalled_transmit_ring_is_reported_and_a_chosen_zero_copy_falls_back() -> Result<()> {
    needs!(guest);
    let mut igb = Testbed::boot(Hardware::with(Nic::Igb))?;
    let port = [("port", "eth1")];
    igb.configure(forcing_zero_copy)?;
    igb.start(ZERO_COPY)?;
    let sender = igb.socket(0)?;
    let frame = allowed(0).udp(SocketPair::UNUSED_MAC, 60);
    break_transmit_queues(&mut igb)?;
    igb.wait_until("readiness to fail", |guest| {
        sender.send(&frame)?;
        Ok(!guest.is_ready()?)
    })?;
    let log = igb.run("cat /log")?;
    assert!(
        log.contains("eth1: transmit queue") && !log.contains("falling back"),
        "{log}"
    );
    assert!(igb.metric("picket_transmit_stalls_total", &port)? >= 1.0);

    igb.stop_picket("TERM")?;
    igb.configure(|text| text)?;
    igb.start(ZERO_COPY)?;
    break_transmit_queues(&mut igb)?;
    igb.wait_until("copy mode", |guest| {
        sender.send(&frame)?;
        is_copying(guest)
    })?;
    assert_eq!(igb.metric("picket_transmit_stalls_total", &port)?, 1.0);
    assert!(igb.metric("picket_ring_drops_total", &[("reason", "tx_stalled")])? >= 1.0);
    igb.wait_for_forwarding()?;
    igb.check_tcp()
}

#[test]
fn linux_6_1_copies_and_a_wire_needs_no_nftables() -> Result<()> {
    needs!(guest);
    let mut igb = Testbed::boot(Hardware {
        kernel: Kernel::Old,
        ..Hardware::with(Nic::Igb)
    })?;
    igb.run("rm /lib/modules/*/nf_tables.ko")?;
    igb.start(COPY)?;
    let (_, refusal) = igb.try_run("picket detach eth0")?;
    assert!(refusal.contains("in use by another picket"), "{refusal}");
    igb.check_wire(1500)
}
