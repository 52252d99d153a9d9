//! Instructions a packet on real NIC drivers, beside nftables and its flowtable.
//!
//! In the guest every instruction takes one nanosecond, so the run time of its threads is a count of
//! instructions, the driver's included. The count says nothing of caches, DMA or interrupts.

use std::collections::HashSet;
use std::net::{Ipv4Addr, SocketAddrV4};

use anyhow::{Context, Result, ensure};
use picket_lab::guest::{Guest, Hardware, Nic};
use picket_lab::{Appliance, Need, PacketSocket, SocketPair, WAIT_LIMIT, built_picket};

use crate::options::Options;
use crate::report::Report;

const FLOWS: u32 = 1000;
const BURST: u32 = 200;
const ALLOWED_PORT: u16 = 7000;
const DENIED_PORT: u16 = 7001;
/// The guest's NICs, whose addresses a router insists on.
const MACS: [[u8; 6]; 2] = [[2, 0, 0, 0, 1, 0], [2, 0, 0, 0, 1, 1]];

const POLICY: &str = r#"version = 1
cluster = [{ name = "east", networks = "10.1.0.0/16" }, { name = "west", networks = "10.2.0.0/16" }]
rule = [{ action = "allow", ports = "udp/7000" }]
"#;

/// The kernel as a router with the same policy. Like picket, it leaves checksums to the hosts.
const NFTABLES: &str = "set -e
modprobe -a nft_ct nft_flow_offload nf_flow_table_inet
for n in 0 1; do
    /bin/ip link set eth$n up
    /bin/ip address add 192.168.$n.1/24 dev eth$n
    /bin/ip neighbour add 192.168.$n.2 lladdr 02:00:00:00:00:02 dev eth$n
    /bin/ip route add 10.$((n + 1)).0.0/16 via 192.168.$n.2
done
nft 'add table ip t; add chain ip t f { type filter hook forward priority 0; policy drop; }
    add rule ip t f ct state established accept; add rule ip t f udp dport 7000 accept'
sysctl -qw net.ipv4.ip_forward=1 net.netfilter.nf_conntrack_checksum=0 net.netfilter.nf_conntrack_max=1000000
";
const FLOWTABLE: &str = "nft 'add flowtable ip t x { hook ingress priority 0; devices = { eth0, eth1 }; }; \
                         insert rule ip t f ct state established flow add @x'";

/// Sums the threads' run times. A line is `/proc/PID/task/TID/FILE:CONTENTS`.
const RUN_TIMES: &str = "grep -s . /proc/[0-9]*/task/*/comm /proc/[0-9]*/task/*/schedstat | awk -F '[/: ]' '\
    $6 == \"comm\" { name[$5] = $7; next } $5 != 1 { all += $7 } \
    name[$5] == \"napi\" { napi += $7 } name[$5] ~ /^worker-/ { worker += $7 } \
    END { printf \"%.0f %.0f %.0f\", all, napi, worker }'";

/// Instructions a packet on NIC drivers in a QEMU guest, beside nftables and its flowtable. Needs
/// root and `.ci/guest`.
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    options: Options,
    /// Measure only this driver
    #[arg(long, value_parser = ["igb", "virtio_net"])]
    driver: Option<String>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut report = Report::new();
    for (driver, nic) in [("igb", Nic::Igb), ("virtio_net", Nic::VirtioZeroCopy)] {
        if arguments.driver.as_ref().is_some_and(|only| only != driver) {
            continue;
        }
        match Need::Root.check().and_then(|()| Need::Guest.check()) {
            Ok(()) => measure_driver(driver, nic, arguments.options.quick, &mut report)?,
            Err(why) => report.skip(driver, &why),
        }
    }
    Ok(report.print(arguments.options.json)?)
}

fn measure_driver(driver: &str, nic: Nic, is_quick: bool, report: &mut Report) -> Result<()> {
    let hardware = Hardware {
        counts_instructions: true,
        ..Hardware::with(nic)
    };
    let guest = Guest::boot(hardware, &built_picket()?)?;
    let sockets = [
        PacketSocket::on(&guest.hosts[0])?,
        PacketSocket::on(&guest.hosts[1])?,
    ];
    let bursts = if is_quick { 10 } else { 200 };
    let mut meter = Meter {
        guest,
        sockets,
        bursts,
        flows_opened: 0,
    };
    meter.guest.write("/policy", POLICY)?;

    let mut costs = Vec::new();
    for (who, zero_copy, mode) in [
        ("picket", true, "zero-copy"),
        ("picket_copying", false, "copy"),
    ] {
        let config = Appliance::config("policy", &[("eth0", "east"), ("eth1", "west")], &[0]);
        meter.guest.write(
            "/picket.toml",
            &format!("{config}[xdp]\nzero_copy = {zero_copy}\n"),
        )?;
        meter.guest.start_picket()?;
        meter.guest.metric(
            "picket_port_info",
            &[("socket_mode", mode), ("xdp_mode", "native")],
        )?;
        costs.push((who, meter.measure().context(who)?));
        meter.guest.stop_picket("TERM")?;
        meter
            .guest
            .run("rm -rf /run/* && picket detach eth0 eth1")?;
    }
    meter.guest.write("/nftables", NFTABLES)?;
    for (who, setup) in [("nftables", "sh /nftables"), ("flowtable", FLOWTABLE)] {
        meter.guest.run(setup)?;
        costs.push((who, meter.measure().context(who)?));
    }

    for (at, traffic) in ["established", "new", "denied"].into_iter().enumerate() {
        for (who, cost) in &costs {
            report.figure(
                &format!("{driver}_{traffic}_instructions"),
                who,
                cost[at].all.round(),
            );
        }
        let ours = &costs[0].1[at];
        for (part, cost) in [("napi", ours.napi), ("worker", ours.worker)] {
            let measure = format!("{driver}_{traffic}_instructions_by_thread");
            report.figure(&measure, part, cost.round());
        }
        for (peer, cost) in &costs[2..] {
            report.ratio(
                &format!("{driver}_{traffic}_over_{peer}"),
                cost[at].all / ours.all,
            );
        }
    }
    Ok(())
}

/// Instructions a packet.
struct Cost {
    all: f64,
    /// The driver's receive and transmit work, with the XDP program or the kernel's forwarding.
    napi: f64,
    /// picket's worker, with its system calls.
    worker: f64,
}

struct Meter {
    guest: Guest,
    /// On the eastern and the western host.
    sockets: [PacketSocket; 2],
    bursts: u32,
    flows_opened: u32,
}

impl Meter {
    /// The instructions for an established, a new and a denied packet.
    fn measure(&mut self) -> Result<[Cost; 3]> {
        let has_links =
            "grep -q 1 /sys/class/net/eth0/carrier && grep -q 1 /sys/class/net/eth1/carrier";
        self.guest
            .wait_until("the links", |guest| Ok(guest.try_run(has_links)?.0 == 0))?;
        // A driver's work is then some thread's run time. The pause lets the kernel act on the links.
        self.guest
            .run("for n in 0 1; do echo 1 >/sys/class/net/eth$n/threaded; done; sleep 2")?;

        let open = self.new_flows(FLOWS, ALLOWED_PORT);
        for burst in open
            .chunks(BURST as usize)
            .cycle()
            .take(2 * (FLOWS / BURST) as usize)
        {
            self.carry(0, burst)?;
            self.carry(1, &Vec::from_iter(burst.iter().map(|flow| flow.reversed())))?;
        }
        let count = self.bursts * BURST;
        let established = Vec::from_iter(open.iter().copied().cycle().take(count as usize));
        let new = self.new_flows(count, ALLOWED_PORT);
        // The last packet of each burst is allowed, and shows that the others have been dealt with.
        let mut denied = self.new_flows(count, DENIED_PORT);
        denied
            .chunks_mut(BURST as usize)
            .for_each(|burst| burst[burst.len() - 1] = open[0]);
        Ok([
            self.cost(&established)?,
            self.cost(&new)?,
            self.cost(&denied)?,
        ])
    }

    /// Flows that no contender has seen, between a few thousand addresses.
    fn new_flows(&mut self, count: u32, port: u16) -> Vec<SocketPair> {
        let flow = |number: u32| {
            let host =
                |network: u32, of: u32| Ipv4Addr::from(0x0a00_0100 + (network << 16) + number % of);
            SocketPair {
                from: SocketAddrV4::new(host(1, 4093), 10_000 + (number % 50_000) as u16),
                to: SocketAddrV4::new(host(2, 251), port),
            }
        };
        self.flows_opened += count;
        (self.flows_opened - count..self.flows_opened)
            .map(flow)
            .collect()
    }

    fn cost(&mut self, packets: &[SocketPair]) -> Result<Cost> {
        let before = self.instructions()?;
        packets
            .chunks(BURST as usize)
            .try_for_each(|burst| self.carry(0, burst))?;
        let after = self.instructions()?;
        let [all, napi, worker] =
            [0, 1, 2].map(|at| (after[at] - before[at]) as f64 / packets.len() as f64);
        Ok(Cost { all, napi, worker })
    }

    /// What has been run so far: by all the guest's threads but the shell that asks, by the NAPI
    /// threads, and by picket's worker.
    fn instructions(&mut self) -> Result<[i64; 3]> {
        let sums = self.guest.run(RUN_TIMES)?;
        let numbers = (sums.split_whitespace().map(str::parse)).collect::<Result<Vec<_>, _>>()?;
        numbers
            .try_into()
            .ok()
            .with_context(|| format!("unexpected run times: {sums}"))
    }

    /// Sends one burst, and checks that exactly its allowed packets arrive.
    fn carry(&mut self, from: usize, burst: &[SocketPair]) -> Result<()> {
        let frames = Vec::from_iter(burst.iter().map(|flow| flow.udp(MACS[from], 60)));
        let (sender, receiver) = (&self.sockets[from], &self.sockets[1 - from]);
        self.guest
            .paused(|| Ok(frames.iter().try_for_each(|frame| sender.send(frame))?))?;
        // A router changes what comes before the addresses, and may reorder flows.
        let allowed = burst
            .iter()
            .zip(&frames)
            .filter(|(flow, _)| flow.to.port() != DENIED_PORT);
        let mut awaited: HashSet<_> = allowed.map(|(_, frame)| &frame[26..]).collect();
        while !awaited.is_empty() {
            let frame = receiver
                .receive(WAIT_LIMIT)?
                .context("an allowed packet was lost")?;
            let is_awaited = awaited.remove(frame.get(26..).unwrap_or_default());
            ensure!(
                is_awaited,
                "a packet arrived that should not have: {frame:02x?}"
            );
        }
        Ok(())
    }
}
