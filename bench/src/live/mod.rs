//! The live benchmark: picket and its peers, each in turn between two hosts on veths.

mod contender;
pub mod forwarder;
mod generator;
mod nftables;
mod ovs;
mod paired;
mod picket;
mod probes;
mod rates;
mod rig;
pub mod sched;
mod workload;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use picket_lab::{Need, usable_cores};

use crate::options::Options;
use crate::report::Report;
use crate::stats::{median, median_ratio};
use contender::{Contender, Kind};
use rig::Pace;
use workload::Workload;

/// How much to measure.
struct Plan {
    rounds: usize,
    packets: usize,
    /// Per round. All rounds together stay under the kernel's usual limit of 262,144 flows.
    new_flows: usize,
    round_trips: usize,
    stream: Duration,
}

impl Plan {
    const FULL: Self = Self {
        rounds: 11,
        packets: 100_000,
        new_flows: 16_000,
        round_trips: 2_000,
        stream: Duration::from_millis(250),
    };
    const QUICK: Self = Self {
        rounds: 3,
        packets: 20_000,
        new_flows: 5_000,
        round_trips: 200,
        stream: Duration::from_millis(50),
    };
}

/// The hosts' core and the box's, and the plan.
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
    let start_all = |pace| -> Result<Vec<_>> {
        let start = |&kind| Contender::start(kind, box_core, pace, &workload.rules, &picket);
        kinds.iter().map(start).collect()
    };
    let (in_turns, free) = (start_all(Pace::InTurns)?, start_all(Pace::Free)?);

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
    let start = |kind| Contender::start(kind, box_core, Pace::InTurns, &workload.rules, &picket);
    let mut contenders = vec![start(Kind::Picket)?, start(Kind::Paired)?];
    contenders.iter_mut().try_for_each(Contender::stay_awake)?;
    sched::pin(sched::THIS_THREAD, hosts_core)?;
    let company = paired::Company::join(&contenders[1].rig, hosts_core, &workload.rules, &picket)?;
    let _running = rates::measure(contenders, &mut workload, &plan, report)?;
    company.check_copy()
}

/// One measure: for each contender, a value per round.
#[derive(Default)]
struct Samples(BTreeMap<Kind, Vec<f64>>);

impl Samples {
    fn push(&mut self, kind: Kind, value: f64) {
        self.0.entry(kind).or_default().push(value);
    }

    fn report_medians(&self, measure: &str, report: &mut Report) {
        for (kind, values) in &self.0 {
            report.figure(measure, kind.name(), median(values));
        }
    }

    fn report_ratios(&self, measure: &str, report: &mut Report) {
        for (peer, theirs) in self.0.iter().filter(|(kind, _)| **kind != Kind::Picket) {
            let ratio = median_ratio(&self.0[&Kind::Picket], theirs);
            report.ratio(&format!("{measure}_vs_{}", peer.name()), ratio);
        }
    }
}
