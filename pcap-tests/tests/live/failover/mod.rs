//! Two boxes, with real keepalived and NATS. Mid-stream pickup is off and the server sends first, so
//! only a flow that was copied can carry a connection across a failover.

/// Skips the test if this machine cannot run a pair.
macro_rules! needs_a_pair {
    () => {
        let nats = picket_lab::servers::tool("nats-server");
        picket_lab::needs!(root, "ip", "keepalived", "openssl", &nats)
    };
}

mod blocks;
mod connections;
mod fleet;
mod intruder;
mod replication;
mod requests;
mod split;
mod takeover;

use anyhow::Result;
use pcap_tests::live::allowing;
use pcap_tests::live::pair::{Member, Mode, Pair, Timers};

fn policy() -> String {
    allowing(&["tcp/1000-1999"])
}

fn pair(mode: Mode) -> Result<Pair> {
    Pair::new(mode, Timers::Slow, &policy())
}

fn await_status(member: &Member, text: &str) -> Result<()> {
    member.wait_for(text, || {
        member.ask("status").is_ok_and(|said| said.contains(text))
    })
}
