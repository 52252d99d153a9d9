//! Address families. Both ends of a connection have the same family.

use std::net::IpAddr;

picket_model::keywords! {
    pub enum Family {
        V4 = "ipv4",
        V6 = "ipv6",
    }
}

impl Family {
    /// Indexed by discriminant.
    pub(crate) const BOTH: [Self; 2] = [Self::V4, Self::V6];

    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() {
            Self::V4
        } else {
            Self::V6
        }
    }

    /// The name as written in a sentence.
    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::V4 => "IPv4",
            Self::V6 => "IPv6",
        }
    }
}
