//! Generated conversations go through Linux's conntrack and through the engine, which must forward
//! every packet that Linux does. `PICKET_SEEDS=10000` runs more of them.

mod linux;
mod network;
mod script;
mod tcp;

use anyhow::Result;
use fastrand::Rng;
use pcap_tests::rig::Variant;
use picket_lab::needs;

use crate::prelude::*;
use linux::Linux;
use network::Conversation;

/// The packets before a difference that its report shows.
const CONTEXT: usize = 30;

fn compare<C: Conversation>(start: impl Fn(Connection, &mut Rng) -> C) -> Result<()> {
    needs!(root, "nft", "ip");
    let seeds = std::env::var("PICKET_SEEDS").map_or(Ok(60), |seeds| seeds.parse())?;
    let (plan, mut linux) = (Plan::plain(), Linux::new()?);
    let (mut differences, mut packets, mut passed) = (Vec::new(), 0, 0);
    for seed in 1..=seeds {
        let variant = Variant {
            workers: 1 + usize::from(seed % 3),
            is_v6: seed % 2 == 0,
            encap: Encap::Plain,
        };
        let (mut rig, mut random) = (Rig::new(&plan, variant), Rng::with_seed(seed.into()));
        // Linux keeps the flows of earlier seeds, so each has a port of its own.
        let ends = Connection::new(rig.at(WEB, seed), rig.at(DB, 443));
        let (mut log, mut difference) = (Vec::new(), None);
        network::run(
            start(ends, &mut random),
            &mut random,
            |sender, label, packet| {
                let theirs = linux.passes(sender, packet).expect("Linux answers");
                let id = rig.inject(packet);
                let ours = rig.verdict(id);
                log.push(format!(
                    "{sender:?} {label}: Linux {theirs}, picket {ours:?}"
                ));
                if theirs && !ours.is_some_and(Verdict::forwards) && difference.is_none() {
                    difference = Some(log[log.len().saturating_sub(CONTEXT)..].join("\n"));
                }
                (packets, passed) = (packets + 1, passed + u64::from(theirs));
                theirs
            },
        );
        rig.check_counters();
        differences.extend(difference.map(|log| format!("seed {seed}:\n{log}")));
    }
    println!("Linux passed {passed} of {packets} packets in {seeds} conversations");
    assert!(
        passed > packets / 2,
        "Linux passes too little to compare with"
    );
    let shown = differences[..differences.len().min(8)].join("\n\n");
    assert!(
        differences.is_empty(),
        "{} differ\n{shown}",
        differences.len()
    );
    Ok(())
}

#[test]
fn linux_filters_as_the_comparison_assumes() -> Result<()> {
    needs!(root, "nft", "ip");
    let mut linux = Linux::new()?;
    for is_v6 in [false, true] {
        let [client, server] = [WEB, DB].map(|host| (host.address(is_v6), 443).into());
        let mut c = Connection::new(client, server);
        assert!(!linux.passes(Server, &c.peek(Server, SYN).into())?);
        assert!(linux.passes(Client, &c.syn().into())?);
        assert!(linux.passes(Server, &c.syn_ack().into())?);
        assert!(!linux.passes(Client, &c.ack(Client).seq_moved(FAR).into())?);
    }
    Ok(())
}

#[test]
fn tcp_passes_wherever_linux_passes_it() -> Result<()> {
    compare(tcp::Pair::new)
}

#[test]
fn sctp_passes_wherever_linux_passes_it() -> Result<()> {
    compare(script::sctp)
}

#[test]
fn udp_and_its_errors_pass_wherever_linux_passes_them() -> Result<()> {
    compare(script::udp)
}

#[test]
fn echo_passes_wherever_linux_passes_it() -> Result<()> {
    compare(script::echo)
}
