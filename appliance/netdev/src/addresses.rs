//! The IP addresses of the host's interfaces.

use std::io;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::Netlink;
use crate::attributes::{self, u32_at};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub interface: u32,
    pub address: IpAddr,
    /// The addresses that this one makes directly reachable: its subnet, or its peer.
    pub subnet: IpNet,
    /// Its scope is wider than one link.
    pub is_global: bool,
}

impl Netlink {
    /// The addresses of every interface, each one's primary address first.
    pub fn addresses(&mut self) -> io::Result<Vec<Address>> {
        let mut all = Vec::new();
        // ifaddrmsg: family, prefix length, flags, scope, index
        self.dump(libc::RTM_GETADDR, [0; 8], |header, rest| {
            let find = |wanted| attributes::find(rest, wanted).and_then(attributes::address);
            // On a point-to-point link, IFA_ADDRESS is the peer's address.
            let address = find(libc::IFA_LOCAL).or_else(|| find(libc::IFA_ADDRESS));
            let subnet = find(libc::IFA_ADDRESS)
                .or(address)
                .and_then(|base| IpNet::new(base, header[1]).ok());
            all.extend(address.zip(subnet).map(|(address, subnet)| Address {
                interface: u32_at(header, 4),
                address,
                subnet: subnet.trunc(),
                is_global: header[3] < libc::RT_SCOPE_LINK,
            }));
            Ok(())
        })?;
        Ok(all)
    }
}
