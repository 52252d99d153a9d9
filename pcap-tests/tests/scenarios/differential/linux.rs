//! A Linux router that lets the east open connections, and is asked about one packet at a time.

use std::net::IpAddr;

use anyhow::{Context, Result, bail};
use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;
use pcap_tests::frames::Who;
use picket_lab::{Link, WAIT_LIMIT, Wire};
use pnet::datalink::{self, Channel, Config, DataLinkReceiver, DataLinkSender};

use crate::prelude::*;

const SETUP: &str = "\
    ip address add 10.1.0.1/24 dev eth1
    ip address add 10.2.0.1/24 dev eth2
    ip address add fd00:1::1/64 dev eth1
    ip address add fd00:2::1/64 dev eth2
    ip neighbour add 10.1.0.5 lladdr 02:00:00:00:00:09 dev eth1
    ip neighbour add 10.2.0.20 lladdr 02:00:00:00:00:09 dev eth2
    ip neighbour add fd00:1::5 lladdr 02:00:00:00:00:09 dev eth1
    ip neighbour add fd00:2::20 lladdr 02:00:00:00:00:09 dev eth2
    nft add table inet box
    nft add chain inet box forward { type filter hook forward priority 0 ; policy drop ; }
    nft add rule inet box forward meta l4proto 253 accept
    nft add rule inet box forward ct state established,related accept
    nft add rule inet box forward ct state new iifname eth1 accept";

/// The hosts' hardware address in [`SETUP`]. Their kernels ignore what is sent to it.
const HOST: [u8; 6] = [2, 0, 0, 0, 0, 9];

/// The protocol of a marker packet that always passes. Once it arrives, the packet before it has
/// been judged.
const MARKER: u8 = 253;

struct End {
    sender: Box<dyn DataLinkSender>,
    receiver: Box<dyn DataLinkReceiver>,
    router: [u8; 6],
    address: IpAddr,
}

pub struct Linux {
    /// By [`Who`].
    ends: [End; 2],
    _wire: Wire,
}

impl Linux {
    /// Pins the calling thread, since packets stay in order only on one processor.
    pub fn new() -> Result<Self> {
        let mut here = CpuSet::new();
        here.set(sched_getcpu()?)?;
        sched_setaffinity(Pid::from_raw(0), &here)?;

        let wire = Wire::new(1)?;
        wire.border.sysctl("net/ipv4/ip_forward", "1")?;
        wire.border.sysctl("net/ipv6/conf/all/forwarding", "1")?;
        for line in SETUP.lines() {
            wire.border.exec(line)?;
        }
        // Stray fragments must be gone before their identification comes round again.
        wire.border.sysctl("net/ipv4/ipfrag_time", "1")?;
        wire.border
            .sysctl("net/netfilter/nf_conntrack_frag6_timeout", "1")?;
        let east = End::on(&wire.east, &wire.east_port, WEB)?;
        let west = End::on(&wire.west, &wire.west_port, DB)?;
        Ok(Self {
            ends: [east, west],
            _wire: wire,
        })
    }

    /// Whether Linux forwards the packet. A fragment counts when it completes its datagram.
    pub fn passes(&mut self, sender: Who, packet: &Ip) -> Result<bool> {
        let (near, far) = (sender as usize, sender as usize ^ 1);
        let marker = Ip::new(
            self.ends[near].address,
            self.ends[far].address,
            MARKER,
            vec![],
        );
        self.ends[near].send(packet)?;
        self.ends[near].send(&marker)?;
        let mut has_passed = false;
        loop {
            let frame = self.ends[far].receiver.next()?;
            if frame.starts_with(&HOST) {
                if frame[12..14] == [8, 0] && frame[23] == MARKER {
                    return Ok(has_passed);
                }
                // The router's own errors about stray fragments do not count.
                has_passed |= match packet.source {
                    IpAddr::V4(source) => frame[26..].starts_with(&source.octets()),
                    IpAddr::V6(source) => frame[22..].starts_with(&source.octets()),
                };
            }
        }
    }
}

impl End {
    fn on(link: &Link, port: &Link, host: Host) -> Result<Self> {
        let config = Config {
            read_timeout: Some(WAIT_LIMIT),
            ..Config::default()
        };
        let channel = link.netns().run(|| {
            let mut interfaces = datalink::interfaces().into_iter();
            let interface = interfaces.find(|found| found.index == link.index());
            anyhow::Ok(datalink::channel(
                &interface.context("the link is gone")?,
                config,
            )?)
        });
        let Channel::Ethernet(sender, receiver) = channel? else {
            bail!("{} is not an Ethernet link", link.name());
        };
        Ok(Self {
            sender,
            receiver,
            router: port.mac()?,
            address: host.address(false),
        })
    }

    fn send(&mut self, packet: &Ip) -> Result<()> {
        let mut frame = packet.frame();
        frame[..6].copy_from_slice(&self.router);
        Ok((self.sender.send_to(&frame, None)).context("the frame was not taken")??)
    }
}
