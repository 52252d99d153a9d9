//! The mark that picket leaves on a port, which records which XDP program is its own, and what it changed.
//!
//! The mark is an alternative interface name, `picket-INDEX-PROGRAM-CHANGES`. That lasts exactly as
//! long as the settings it describes, needs no filesystem, and can be read with CAP_NET_ADMIN,
//! whereas asking the kernel about a program by its number takes CAP_SYS_ADMIN.
//!
//! A mark is written before the change that it records, so a crash leaves nothing unrecorded. Later
//! releases read it after an upgrade, so never change the meaning of a bit of [`Changes`].

use std::fmt;

/// The offloads that picket turns off: those that hide or remove VLAN tags, merge frames, or
/// leave a frame unfinished. Some drivers switch tagging only for both directions together.
/// New ones go at the end.
pub const OFFLOADS: [&str; 12] = [
    "rx-vlan-hw-parse",
    "rx-vlan-stag-hw-parse",
    "rx-vlan-filter",
    "rx-vlan-stag-filter",
    "rx-lro",
    "rx-gro-hw",
    "tx-vlan-hw-insert",
    "tx-vlan-stag-hw-insert",
    "tx-checksum-ip-generic",
    "tx-checksum-ipv4",
    "tx-checksum-ipv6",
    "tx-checksum-sctp",
];

/// What picket has changed on a port since it first found it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Changes(u32);

impl Changes {
    pub const PROMISCUOUS: Self = Self(1);
    /// It was down, and picket set it up.
    pub const RAISED: Self = Self(1 << 1);
    /// picket has set it down for now, because the other port lost its link.
    pub const HELD_DOWN: Self = Self(1 << 2);
    /// It has the [guards](crate::guard) of a routed port.
    pub const GUARDED: Self = Self(1 << 3);
    /// picket turned on the driver's [private flag](crate::Driver::link_down_flag) for link loss.
    pub const LINK_DOWN_FLAG: Self = Self(1 << 4);
    /// It [fails open](crate::bypass), or may.
    pub const BYPASS: Self = Self(1 << 5);
    /// picket turned on the kernel's forwarding of what the port receives.
    pub const FORWARDS_IPV4: Self = Self(1 << 6);
    pub const FORWARDS_IPV6: Self = Self(1 << 7);
    const FIRST_OFFLOAD_BIT: usize = 8;

    pub fn has(self, change: Self) -> bool {
        self.0 & change.0 != 0
    }

    pub fn with(self, change: Self, made: bool) -> Self {
        Self(if made {
            self.0 | change.0
        } else {
            self.0 & !change.0
        })
    }

    /// The record of turning `offloads` off.
    pub fn of_offloads(offloads: &[&str]) -> Self {
        let made = Self::offloads().filter(|(name, _)| offloads.contains(name));
        made.fold(Self::default(), |all, (_, change)| all.with(change, true))
    }

    /// Each offload, with the bit that records that picket turned it off.
    pub fn offloads() -> impl Iterator<Item = (&'static str, Self)> {
        let bits = (Self::FIRST_OFFLOAD_BIT..).map(|bit| Self(1 << bit));
        OFFLOADS.into_iter().zip(bits)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    /// The interface's number, since a name must be unique in its namespace.
    pub index: u32,
    pub program: u32,
    pub changes: Changes,
}

impl Mark {
    pub fn parse(name: &str) -> Option<Self> {
        let mut parts = name.strip_prefix("picket-")?.split('-');
        let mark = Self {
            index: parts.next()?.parse().ok()?,
            program: parts.next()?.parse().ok()?,
            changes: Changes(u32::from_str_radix(parts.next()?, 16).ok()?),
        };
        (mark.to_string() == name).then_some(mark)
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "picket-{}-{}-{:08x}",
            self.index, self.program, self.changes.0
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_released_mark_keeps_its_meaning() {
        let mark = Mark::parse("picket-3-77-00001001").unwrap();
        assert_eq!((mark.index, mark.program), (3, 77));
        assert!(mark.changes.has(Changes::PROMISCUOUS));
        assert!(!mark.changes.has(Changes::RAISED));
        let off = Changes::offloads().filter(|(_, change)| mark.changes.has(*change));
        assert_eq!(off.map(|(name, _)| name).collect::<Vec<_>>(), ["rx-lro"]);
    }

    #[test]
    fn an_operators_own_names_are_not_marks() {
        for name in [
            "picket-east",
            "picket-1-2-3",
            "picket-1-2-00000003-old",
            "enp3s0",
        ] {
            assert_eq!(Mark::parse(name), None, "{name}");
        }
    }
}
