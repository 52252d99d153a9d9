//! The live benchmark: picket and its peers, each in turn between two hosts on veths.

mod contender;
pub mod forwarder;
mod generator;
mod nftables;
mod ovs;
mod paired;
mod picket;
mod plan;
mod probes;
mod rates;
mod rig;
mod samples;
pub mod sched;
mod workload;

use anyhow::{Context, Result, bail};
use picket_lab::{Need, usable_cores};

use crate::options::Options;
use crate::report::Report;
use contender::{Contender, Kind};
use plan::Plan;
use rig::Scheduling;
use workload::Workload;

/// Returns the core for the hosts, the core for the box, and the plan.
fn prepare(is_quick: bool) -> Result<([usize; 2], Plan)> {
    (Need::Root.check()).context("the live benchmark needs root")?;
    let [hosts_core, .., box_core] = usable_cores()?[..] else {
        bail!("the live benchmark needs two cores");
    };
    let plan = if is_quick { Plan::QUICK } else { Plan::FULL };
    Ok(([hosts_core, box_core], plan))
}

pub fn run(arguments: &Options) -> Result<()> {
    let ([hosts_core, box_core], plan) = prepare(arguments.quick)?;
    let picket = picket_lab::built_picket()?;

    let mut report = Report::new();
    let mut kinds = vec![Kind::Picket];
    for peer in Kind::PEERS {
        match peer.check_installed() {
            Ok(()) => kinds.push(peer),
            Err(why) => report.skip(peer.name(), &why),
        }
    }
    let mut workload = Workload::new();
    let start_all = |scheduling| -> Result<Vec<_>> {
        let start = |&kind| Contender::start(kind, box_core, scheduling, &workload.rules, &picket);
        kinds.iter().map(start).collect()
    };
    let (in_turns, free) = (
        start_all(Scheduling::InTurns)?,
        start_all(Scheduling::Free)?,
    );

    sched::pin(sched::THIS_THREAD, hosts_core)?;
    eprintln!("measuring packet rates");
    drop(rates::measure(in_turns, &mut workload, &plan, &mut report)?);
    eprintln!("measuring latency and TCP throughput");
    probes::measure(free, &plan, &mut report)?;
    Ok(report.print(arguments.json)?)
}

/// The packet rates of a single box, beside those of an active box that has a standby.
pub fn compare_with_paired(is_quick: bool, report: &mut Report) -> Result<()> {
    let ([hosts_core, box_core], mut plan) = prepare(is_quick)?;
    // The difference is a few percent at most, which takes more rounds to see.
    plan.rounds = 4 * plan.rounds + 1;
    let (picket, mut workload) = (picket_lab::built_picket()?, Workload::new());
    let start = |kind| {
        Contender::start(
            kind,
            box_core,
            Scheduling::InTurns,
            &workload.rules,
            &picket,
        )
    };
    let mut contenders = vec![start(Kind::Picket)?, start(Kind::Paired)?];
    contenders.iter_mut().try_for_each(Contender::stay_awake)?;
    sched::pin(sched::THIS_THREAD, hosts_core)?;
    let standby =
        paired::Standby::attach(&contenders[1].rig, hosts_core, &workload.rules, &picket)?;
    let _running = rates::measure(contenders, &mut workload, &plan, report)?;
    standby.check_copy()
}
