//! Placement B of `docs/liqo-placement.md`: the box between east's worker and its gateway's node.
//!
//! Not every kernel has Geneve, so the tunnels end in UDP sockets and the test builds what is inside.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, UdpSocket};

use anyhow::{Result, ensure};
use pcap_tests::frames::{Connection, Encap, Ip, Segment};
use pcap_tests::live::{Border, Host, Testbed, at};
use picket_lab::{WAIT_LIMIT, bind_udp, needs};

use super::modes::EXPORT;

const fn ip(a: u8, b: u8, c: u8, d: u8) -> IpAddr {
    IpAddr::V4(Ipv4Addr::new(a, b, c, d))
}

const WORKER: IpAddr = ip(192, 168, 1, 10);
/// The worker's address inside flannel's overlay.
const WORKER_IN_OVERLAY: IpAddr = ip(10, 244, 1, 0);
const EDGE: IpAddr = ip(192, 168, 1, 99);
const GATEWAY: IpAddr = ip(10, 244, 9, 9);
const IMPOSTOR: IpAddr = ip(10, 244, 9, 10);
const CLIENT: IpAddr = ip(10, 244, 1, 5);
/// The source that Liqo gives to what east's nodes send.
const EAST_NODES: IpAddr = ip(10, 70, 0, 0);
/// West's pods, as east sees them.
const OFFLOADED: IpAddr = ip(10, 71, 9, 9);
const NATIVE: IpAddr = ip(10, 71, 1, 5);

const LIQO_PORT: u16 = 6091;
const FLANNEL_PORT: u16 = 8472;
/// No options, an Ethernet payload and VNI 7.
const GENEVE: [u8; 8] = [0, 0, 0x65, 0x58, 0, 0, 7, 0];

const CLUSTERS: &str = "
[[cluster]]
name = 'east'
pod_cidrs = ['10.244.0.0/16']
networks = ['192.168.1.0/24']

[[cluster]]
name = 'west'
pod_cidrs = ['10.244.0.0/16']

[[peering]]
consumer = 'east'
provider = 'west'
mode = 'segregation'
";

fn start() -> Result<Border> {
    let testbed = Testbed::without_policy()?;
    testbed.east.add_address(WORKER)?;
    for address in [EDGE, GATEWAY, IMPOSTOR] {
        testbed.west.add_address(address)?;
    }
    fs::write(testbed.path("clusters.toml"), CLUSTERS)?;
    fs::write(testbed.path("east.yaml"), include_str!("gateway-east.yaml"))?;
    fs::write(testbed.path("west.yaml"), include_str!("gateway-west.yaml"))?;
    testbed.spawn_picket(EXPORT)?.finish()?;
    testbed.edit_config(|text| text.replace("\"west\"", "[\"west\", \"east/edge\"]"))?;
    testbed.start()
}

/// One direction of Liqo's tunnel.
struct Tunnel {
    sender: UdpSocket,
    receiver: UdpSocket,
    /// The Geneve packet's ends, if it travels inside flannel's VXLAN.
    inside_overlay: Option<[IpAddr; 2]>,
}

impl Tunnel {
    fn new([from, to]: [(&Host, IpAddr); 2], inside_overlay: Option<[IpAddr; 2]>) -> Result<Self> {
        let to_socket = at(to.1, inside_overlay.map_or(LIQO_PORT, |_| FLANNEL_PORT));
        let receiver = to.0.netns().run(|| bind_udp(to_socket))?;
        receiver.set_read_timeout(Some(WAIT_LIMIT))?;
        Ok(Self {
            sender: from.0.udp(at(from.1, 0), to_socket)?,
            receiver,
            inside_overlay,
        })
    }

    /// Returns the UDP payload that was sent.
    fn send(&self, segment: Segment) -> Result<Vec<u8>> {
        let mut payload = [&GENEVE[..], &Ip::from(segment).frame()].concat();
        if let Some(ends @ [from, to]) = self.inside_overlay {
            let geneve = Ip::udp_with(at(from, 50_000), at(to, LIQO_PORT), &payload);
            payload = Encap::Vxlan.tunnel(&geneve, ends).payload.split_off(8);
        }
        self.sender.send(&payload)?;
        Ok(payload)
    }

    fn carry(&self, segment: Segment) -> Result<()> {
        let (sent, mut received) = (self.send(segment)?, [0; 1500]);
        let len = self.receiver.recv(&mut received)?;
        ensure!(
            received[..len] == sent,
            "another packet came out of the tunnel"
        );
        Ok(())
    }
}

fn expect_segregation(border: &Border, out: &Tunnel, back: &Tunnel) -> Result<()> {
    let connection = |from, to| Connection::new(at(from, 40_000), at(to, 80));
    for (tunnel, from, to, reason) in [
        (out, CLIENT, NATIVE, "policy"),
        (out, EAST_NODES, NATIVE, "policy"),
        (back, NATIVE, CLIENT, "policy"),
        (back, OFFLOADED, CLIENT, "policy"),
        (back, EDGE, WORKER, "spoofed"),
    ] {
        border.dropping(reason, || tunnel.send(connection(from, to).syn()))?;
    }
    for client in [CLIENT, EAST_NODES] {
        let mut c = connection(client, OFFLOADED);
        for segment in [c.handshake(), c.exchange(), c.close()].concat() {
            let tunnel = if segment.from.ip() == client {
                out
            } else {
                back
            };
            tunnel.carry(segment)?;
        }
    }
    Ok(())
}

#[test]
fn mode_is_enforced_inside_geneve_between_worker_and_gateway() -> Result<()> {
    needs!(root);
    let border = start()?;
    let (worker, gateway) = ((&border.east, WORKER), (&border.west, GATEWAY));
    let (out, back) = (
        Tunnel::new([worker, gateway], None)?,
        Tunnel::new([gateway, worker], None)?,
    );
    expect_segregation(&border, &out, &back)?;

    let impostor = border.west.udp(at(IMPOSTOR, 0), at(WORKER, LIQO_PORT))?;
    border.dropping("tunnel_source", || Ok(impostor.send(&GENEVE)?))?;

    // The gateway's node still reaches its API server.
    let _server = border.east.serve(at(WORKER, 6443))?;
    border.west.connect(EDGE, at(WORKER, 6443))?;
    Ok(())
}

#[test]
fn mode_is_enforced_inside_geneve_inside_the_plugins_overlay() -> Result<()> {
    needs!(root);
    let border = start()?;
    let (worker, edge) = ((&border.east, WORKER), (&border.west, EDGE));
    let out = Tunnel::new([worker, edge], Some([WORKER_IN_OVERLAY, GATEWAY]))?;
    let back = Tunnel::new([edge, worker], Some([GATEWAY, WORKER_IN_OVERLAY]))?;
    expect_segregation(&border, &out, &back)
}
