//! The engine's sections of `picket.toml`. `docs/tracking.md` lists them.

use std::str::FromStr;
use std::time::Duration;

use picket_model::lenient::{list, parsed, parsed_list};
use picket_model::{Cidr, keywords};
use serde::Deserialize;

/// Each field is a section of its own in the file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub enforcement: Enforcement,
    pub flows: Flows,
    pub timeouts: Timeouts,
    pub tcp: Tcp,
    pub fragments: Fragments,
    pub inspection: Inspection,
    pub tunnels: Tunnels,
    pub control: Control,
}

/// A whole number from `MIN` to `MAX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Within<const MIN: usize, const MAX: usize>(pub usize);

impl<const MIN: usize, const MAX: usize> FromStr for Within<MIN, MAX> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.parse().ok().filter(|n| (MIN..=MAX).contains(n));
        (number.map(Self)).ok_or_else(|| format!("write a whole number from {MIN} to {MAX}"))
    }
}

/// A time such as `"90s"` or `"2h"`, in whole seconds. A bare number is seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seconds(pub u32);

const MINUTE: u32 = 60;
const DAY: u32 = 24 * 60 * MINUTE;

impl FromStr for Seconds {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let with_unit = || humantime::parse_duration(text).ok().map(|d| d.as_secs());
        let seconds = text.parse().ok().or_else(with_unit);
        (seconds.and_then(|seconds| u32::try_from(seconds).ok()))
            .filter(|seconds| (1..=365 * DAY).contains(seconds))
            .map(Self)
            .ok_or("write a time from a second to a year, such as \"90s\", \"10m\" or \"5d\"")
    }
}

impl From<Seconds> for Duration {
    fn from(seconds: Seconds) -> Self {
        Self::from_secs(seconds.0.into())
    }
}

/// Declares a section: each key with its type, its reader and its default.
macro_rules! section {
    ($name:ident {
        $($(#[$meta:meta])* $key:ident: $type:ty [$reader:literal] = $default:expr,)+
    }) => {
        #[derive(Clone, Debug, PartialEq, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            $($(#[$meta])* #[serde(deserialize_with = $reader)] pub $key: $type,)+
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)+ }
            }
        }
    };
}

keywords! {
    pub enum Mode {
        Enforce = "enforce",
        /// Forward everything, and report what would have been dropped.
        Audit = "audit",
    }
}

keywords! {
    pub enum DenyAction {
        Drop = "drop",
        Reject = "reject",
    }
}

section!(Enforcement {
    mode: Mode["parsed"] = Mode::Enforce,
    /// What a `deny` does. A rule whose action is `reject` always rejects.
    deny: DenyAction["parsed"] = DenyAction::Drop,
    /// For each side.
    rejects_per_second: Within<1, 10_000_000>["parsed"] = Within(1000),
});

section!(Flows {
    /// For all workers together. The default lets one cluster open a million.
    max: Within<1, 1_000_000_000>["parsed"] = Within(1_250_000),
    /// How much of the table one side's flows may take. It is also how much of the room that its
    /// neighbours leave one source may take, or one of several clusters on a side.
    cluster_percent: Within<1, 100>["parsed"] = Within(80),
});

section!(Timeouts {
    tcp_opening: Seconds["parsed"] = Seconds(MINUTE),
    tcp_established: Seconds["parsed"] = Seconds(5 * DAY),
    tcp_half_closed: Seconds["parsed"] = Seconds(DAY),
    tcp_closing: Seconds["parsed"] = Seconds(5 * MINUTE),
    tcp_time_wait: Seconds["parsed"] = Seconds(2 * MINUTE),
    tcp_reset: Seconds["parsed"] = Seconds(10),
    udp_unanswered: Seconds["parsed"] = Seconds(30),
    udp_answered: Seconds["parsed"] = Seconds(2 * MINUTE),
    udp_stream: Seconds["parsed"] = Seconds(10 * MINUTE),
    sctp_opening: Seconds["parsed"] = Seconds(MINUTE),
    sctp_established: Seconds["parsed"] = Seconds(5 * DAY),
    sctp_closed: Seconds["parsed"] = Seconds(10),
    icmp: Seconds["parsed"] = Seconds(30),
    other: Seconds["parsed"] = Seconds(10 * MINUTE),
    /// The longest that a cut flow stays in the table to drop its packets. The default outlasts
    /// Linux's retransmissions.
    revoked: Seconds["parsed"] = Seconds(20 * MINUTE),
});

section!(Tcp {
    /// Whether a connection first seen in mid-stream may be picked up.
    pickup: bool["parsed"] = true,
    /// Connections with an end in these ranges get no sequence checks, so that it does no harm if
    /// only the client's half crosses the box.
    loose: Vec<Cidr>["list"] = Vec::new(),
});

section!(Fragments {
    /// Buffers that held fragments may take, for all workers together.
    max_buffers: Within<1, 1_000_000>["parsed"] = Within(4096),
    timeout: Seconds["parsed"] = Seconds(5),
});

section!(Inspection {
    /// For all workers together. The default lets one cluster have a hundred thousand.
    max_flows: Within<1, 100_000_000>["parsed"] = Within(131_072),
    /// For incomplete and unacknowledged heads and HPACK tables, for all workers together.
    buffer_mib: Within<1, 65_536>["parsed"] = Within(256),
});

section!(Tunnels {
    vxlan_ports: Vec<u16>["parsed_list"] = vec![4789, 8472],
    /// The standard port, and Liqo's.
    geneve_ports: Vec<u16>["parsed_list"] = vec![6081, 6091],
    ip_in_ip: bool["parsed"] = true,
});

keywords! {
    /// A kind of control traffic that passes without a policy lookup.
    pub enum Preset {
        Arp = "arp",
        Nd = "nd",
        Mld = "mld",
        Igmp = "igmp",
        Lacp = "lacp",
        Lldp = "lldp",
        Stp = "stp",
        Vrrp = "vrrp",
        Bgp = "bgp",
        Ospf = "ospf",
        Bfd = "bfd",
    }
}

keywords! {
    /// What to do with traffic that cannot be tied to a pod.
    pub enum Unattributed {
        Drop = "drop",
        /// Judge it by its addresses, as if they were outside every cluster.
        Policy = "policy",
    }
}

section!(Control {
    presets: Vec<Preset>["list"] = Preset::ALL.to_vec(),
    /// Who may speak BGP, OSPF, BFD and unicast VRRP across the box.
    routers: Vec<Cidr>["list"] = Vec::new(),
    multicast: Unattributed["parsed"] = Unattributed::Drop,
    link_local: Unattributed["parsed"] = Unattributed::Drop,
});
