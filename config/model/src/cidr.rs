//! Address ranges.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;

use ipnet::IpNet;

/// An IP prefix with no host bits set. It contains only addresses of its own family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cidr(IpNet);

impl Cidr {
    pub fn net(self) -> IpNet {
        self.0
    }

    pub fn first(self) -> IpAddr {
        self.0.network()
    }

    pub fn last(self) -> IpAddr {
        self.0.broadcast()
    }

    pub fn prefix_len(self) -> u8 {
        self.0.prefix_len()
    }

    #[inline]
    pub fn contains(self, address: IpAddr) -> bool {
        self.0.contains(&address)
    }

    pub fn covers(self, other: Self) -> bool {
        self.0.contains(&other.0)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.covers(other) || other.covers(self)
    }

    /// The address in this range with the host bits of `address`, if their families agree.
    pub fn with_host_bits(self, address: IpAddr) -> Option<IpAddr> {
        match (self.0, address) {
            (IpNet::V4(net), IpAddr::V4(a)) => Some((net.network() | (a & net.hostmask())).into()),
            (IpNet::V6(net), IpAddr::V6(a)) => Some((net.network() | (a & net.hostmask())).into()),
            _ => None,
        }
    }
}

impl From<IpNet> for Cidr {
    fn from(net: IpNet) -> Self {
        Self(net.trunc())
    }
}

impl From<IpAddr> for Cidr {
    fn from(address: IpAddr) -> Self {
        Self(address.into())
    }
}

/// Reads a prefix or a single address. A prefix with host bits set is refused, because it could
/// mean the range or the host.
impl FromStr for Cidr {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let hint = "write an address or a range, such as 10.1.0.0/16";
        let (address, length) = match text.split_once('/') {
            Some((address, length)) => (address, Some(length)),
            None => (text, None),
        };
        let address: IpAddr = address.parse().map_err(|_| hint)?;
        if let Some(v4) = mapped(address) {
            return Err(format!("write the IPv4 address {v4} in its own form"));
        }
        let Some(length) = length else {
            return Ok(address.into());
        };
        let net = IpNet::new(address, length.parse().map_err(|_| hint)?)
            .map_err(|_| "the prefix is longer than the address")?;
        if net.trunc() != net {
            let range = net.trunc();
            return Err(format!(
                "host bits are set: write {range} for the range or {address} for the host"
            ));
        }
        Ok(Self(net))
    }
}

fn mapped(address: IpAddr) -> Option<Ipv4Addr> {
    match address {
        IpAddr::V6(v6) => v6.to_ipv4_mapped(),
        IpAddr::V4(_) => None,
    }
}

impl fmt::Display for Cidr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

crate::serde_as_text!(Cidr);
