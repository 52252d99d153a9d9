//! The box as a router.

mod errors;
mod guards;
mod host_services;
mod removal;
mod routes;
mod wireguard;

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::time::Duration;

use anyhow::Result;
use pcap_tests::live::{Host, Testbed, at};
use picket_lab::{Netns, WAIT_LIMIT, wait_for};

fn addresses(texts: [&str; 2]) -> [IpAddr; 2] {
    texts.map(|text| text.parse().expect("the test's own address"))
}

/// Gives every port this `host_services`.
fn open_host_services(testbed: &Testbed, list: &str) -> Result<()> {
    testbed
        .edit_config(|text| text.replace("[[port]]", &format!("[[port]]\nhost_services = {list}")))
}

fn listen(netns: &Netns, address: SocketAddr) -> Result<UdpSocket> {
    let socket = netns.run(|| picket_lab::bind_udp(address))?;
    socket.set_read_timeout(Some(WAIT_LIMIT))?;
    Ok(socket)
}

/// Sends datagrams until one reaches `server`, as it will once the box has caught up.
fn await_delivery(client: &Host, from: IpAddr, server: &UdpSocket) -> Result<()> {
    let (socket, to) = (listen(client.netns(), at(from, 0))?, server.local_addr()?);
    let own = socket.local_addr()?;
    server.set_read_timeout(Some(Duration::from_millis(50)))?;
    wait_for(&format!("a datagram to reach {to}"), || {
        let _ = socket.send_to(b"there?", to);
        std::iter::from_fn(|| server.recv_from(&mut [0; 8]).ok()).any(|(_, sender)| sender == own)
    })?;
    Ok(server.set_read_timeout(Some(WAIT_LIMIT))?)
}
