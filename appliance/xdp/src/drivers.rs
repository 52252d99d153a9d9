//! What differs between NIC drivers. `picket run` and `picket doctor` act on this table, and a test
//! keeps the one in `docs/dataplane.md` equal to it.

/// Whether a driver has a feature.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Support {
    No,
    Yes,
    /// From this version of Linux on.
    Since([u32; 2]),
    /// picket tries it.
    Unknown,
}

/// What a driver's entry rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// The tests run picket on it.
    Run,
    /// picket's port code was compared with the driver's source, and has not run on it.
    Read,
    /// The driver declares these features to the kernel. Nothing else was checked.
    Declared,
}

#[derive(Debug)]
pub struct Driver {
    /// As `ethtool -i` shows it.
    pub name: &'static str,
    /// picket attaches in generic mode where this is [`Support::No`].
    pub native_xdp: Support,
    /// The driver refuses native XDP above this MTU.
    pub native_max_mtu: Option<u32>,
    /// Native XDP takes a second transmit queue for each queue, so at most half may be in use.
    pub native_needs_spare_queues: bool,
    /// The hypervisor sets the number of queues, and `ethtool -L` cannot change it.
    pub has_fixed_queues: bool,
    /// The driver prepares its queues when the link is set up. Before that, igb and ixgbe refuse
    /// native XDP above MTU 1500 or so, and vmxnet3 tells XDP that every queue is queue 0.
    pub needs_link_up_first: bool,
    pub zero_copy: Support,
    /// Zero-copy is unsafe above this MTU, and is then used only if `zero_copy = true` is written.
    /// Zero means at any MTU.
    pub zero_copy_max_mtu: Option<u32>,
    /// A wake-up reaches only the transmit queue's interrupt. A receive queue that has run out of
    /// buffers would then stay empty until the driver's watchdog runs, so picket polls it.
    pub wakes_only_transmit: bool,
    /// The private flag without which the far end keeps its link when the port is set down.
    pub link_down_flag: Option<&'static str>,
    pub evidence: Evidence,
    /// What a user should know besides. It gives the reason for any restriction.
    pub note: &'static str,
}

const UNKNOWN: Driver = Driver {
    name: "",
    native_xdp: Support::Unknown,
    native_max_mtu: None,
    native_needs_spare_queues: false,
    has_fixed_queues: false,
    needs_link_up_first: false,
    zero_copy: Support::Unknown,
    zero_copy_max_mtu: None,
    wakes_only_transmit: false,
    link_down_flag: None,
    evidence: Evidence::Declared,
    note: "",
};

const fn driver(name: &'static str, zero_copy: Support, evidence: Evidence) -> Driver {
    Driver {
        name,
        native_xdp: Support::Yes,
        zero_copy,
        evidence,
        ..UNKNOWN
    }
}

use Evidence::{Declared, Read, Run};
use Support::{No, Since, Unknown, Yes};

pub const DRIVERS: &[Driver] = &[
    Driver {
        native_max_mtu: Some(3046),
        zero_copy_max_mtu: Some(1500),
        wakes_only_transmit: true,
        needs_link_up_first: true,
        note: "above MTU 1500 the card accepts frames of any length, and zero-copy splits the long ones",
        ..driver("igb", Since([6, 14]), Run)
    },
    Driver {
        zero_copy_max_mtu: Some(0),
        note: "in zero-copy mode the driver can stop sending once the guest's memory has been used",
        ..driver("virtio_net", Since([6, 13]), Run)
    },
    Driver {
        native_xdp: Since([6, 6]),
        has_fixed_queues: true,
        needs_link_up_first: true,
        ..driver("vmxnet3", No, Run)
    },
    Driver {
        native_xdp: No,
        ..driver("e1000e", No, Run)
    },
    driver("veth", No, Run),
    driver("tun", No, Declared),
    Driver {
        link_down_flag: Some("link-down-on-close"),
        ..driver("ice", Yes, Read)
    },
    Driver {
        link_down_flag: Some("link-down-on-close"),
        ..driver("i40e", Yes, Read)
    },
    Driver {
        native_max_mtu: Some(3050),
        needs_link_up_first: true,
        note: "it refuses native XDP while SR-IOV or DCB is on",
        ..driver("ixgbe", Yes, Read)
    },
    Driver {
        note: "zero-copy needs frames that fit one buffer, so jumbo frames are copied",
        ..driver("mlx5_core", Yes, Read)
    },
    Driver {
        note: "native XDP needs combined queues, and header split off",
        ..driver("bnxt_en", Unknown, Read)
    },
    Driver {
        native_max_mtu: Some(3498),
        native_needs_spare_queues: true,
        note: "EC2 starts with every queue in use and MTU 9001",
        ..driver("ena", Unknown, Read)
    },
    Driver {
        native_max_mtu: Some(2032),
        native_needs_spare_queues: true,
        note: "native XDP needs as many receive as transmit queues, and header split off",
        ..driver("gve", Since([6, 4]), Read)
    },
    Driver {
        native_xdp: No,
        note: "a port with an accelerated VF is refused, since the VF's frames bypass picket's sockets",
        ..driver("hv_netvsc", No, Read)
    },
    Driver {
        native_max_mtu: Some(1500),
        ..driver("igc", Yes, Declared)
    },
    driver("ixgbevf", Unknown, Declared),
    driver("mana", Unknown, Declared),
    driver("mlx4_en", Unknown, Declared),
    driver("nfp", Yes, Declared),
    driver("qede", Unknown, Declared),
    driver("sfc", Unknown, Declared),
];

impl Driver {
    /// A driver that is not in the table gets an entry that tries everything.
    pub fn named(name: &str) -> &'static Self {
        let known = DRIVERS.iter().find(|driver| driver.name == name);
        known.unwrap_or(&UNKNOWN)
    }

    /// Whether picket tries zero-copy at this MTU when the configuration does not say.
    pub fn defaults_to_zero_copy(&self, mtu: u32) -> bool {
        self.zero_copy != No && self.zero_copy_max_mtu.is_none_or(|limit| mtu <= limit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(driver: &Driver) -> String {
        let support = |support| match support {
            No => "No".into(),
            Yes => "Yes".into(),
            Since([major, minor]) => format!("From Linux {major}.{minor}"),
            Unknown => "If the driver offers it".to_owned(),
        };
        let mut native = support(driver.native_xdp);
        native.extend(
            driver
                .native_max_mtu
                .map(|mtu| format!(", up to MTU {mtu}")),
        );
        native.extend(
            driver
                .native_needs_spare_queues
                .then_some(", on at most half the queues"),
        );
        let mut zero_copy = support(driver.zero_copy);
        zero_copy.extend(driver.zero_copy_max_mtu.map(|mtu| match mtu {
            0 => ", only with `zero_copy = true`".into(),
            _ => format!("; above MTU {mtu} only with `zero_copy = true`"),
        }));
        let notes = [
            Some(driver.note.to_owned()).filter(|note| !note.is_empty()),
            driver
                .link_down_flag
                .map(|flag| format!("on a wire, picket turns `{flag}` on")),
        ];
        let notes = Vec::from_iter(notes.into_iter().flatten()).join("; ");
        let (name, evidence) = (driver.name, driver.evidence);
        format!("| `{name}` | {evidence:?} | {native} | {zero_copy} | {notes} |\n")
    }

    #[test]
    fn the_manual_shows_this_table() {
        let table = String::from_iter(DRIVERS.iter().map(row));
        let manual = include_str!("../../../docs/dataplane.md");
        assert!(
            manual.contains(&format!("|---|\n{table}\n")),
            "docs/dataplane.md should have:\n{table}"
        );
    }
}
