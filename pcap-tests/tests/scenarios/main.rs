//! The engine's behaviour, packet by packet. See [`pcap_tests::rig`] for what every scenario checks.

mod addresses;
mod allocation;
mod audit;
mod blocks;
mod border_limits;
mod control;
mod datagrams;
mod differential;
mod explain;
mod fragments;
mod fuzzing;
mod gateway;
mod headers;
mod icmp;
mod isolation;
mod overload;
mod reasons;
mod reject;
mod reload;
mod requests;
mod sctp;
mod services;
mod shares;
mod tcp_closing;
mod tcp_opening;
mod tcp_pickup;
mod tcp_windows;
mod tunnels;

/// What most scenarios use.
mod prelude {
    pub use pcap_tests::frames::Who::{Client, Server};
    pub use pcap_tests::frames::tcp::{ACK, CWR, ECE, FIN, PSH, RST, SYN, URG};
    pub use pcap_tests::frames::{Chunk, Connection, Encap, IcmpError, Ip};
    pub use pcap_tests::rig::world::*;
    pub use pcap_tests::rig::{EAST, Plan, Rig, WEST, everywhere};
    pub use picket_engine::Verdict::{Audit, Drop, Forward};
    pub use picket_engine::{DropReason, ForwardReason, Verdict};

    pub const NEW: Verdict = Forward(ForwardReason::New);
    pub const TRACKED: Verdict = Forward(ForwardReason::Tracked);
    pub const RELATED: Verdict = Forward(ForwardReason::Related);
    pub const CONTROL: Verdict = Forward(ForwardReason::Control);

    pub const MINUTE: u64 = 60;
    pub const HOUR: u64 = 60 * MINUTE;
    /// Far outside any window.
    pub const FAR: i32 = 1 << 30;

    pub const ALLOW_ALL: &str = "[[rule]]\naction = 'allow'";
    pub const DB_MAY_OPEN: &str = "[[rule]]\naction = 'allow'\nfrom = { name = 'db' }";
}
