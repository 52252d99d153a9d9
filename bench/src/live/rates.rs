//! Packets per second of CPU time, for established, new and denied traffic.

use std::thread;

use anyhow::{Result, ensure};
use nix::unistd::Pid;
use picket_lab::SocketPair;

use super::contender::{Contender, Kind};
use super::generator::Generator;
use super::plan::Plan;
use super::samples::Samples;
use super::sched::{self, Priority};
use super::workload::Workload;
use crate::report::Report;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Traffic {
    Established,
    New,
    Denied,
}

impl Traffic {
    const ALL: [Self; 3] = [Self::Established, Self::New, Self::Denied];

    fn name(self) -> &'static str {
        match self {
            Self::Established => "established",
            Self::New => "new",
            Self::Denied => "denied",
        }
    }
}

/// A contender with its generator, taking turns on one core.
struct Runner {
    generator: Generator,
    /// The threads whose CPU time counts: the ports' NAPI threads and the contender's packet thread. Background
    /// work, such as conntrack's collector or Open vSwitch's revalidators, is not counted.
    charged: Vec<Pid>,
    contender: Contender,
}

impl Runner {
    fn new(contender: Contender) -> Result<Self> {
        let rig = &contender.rig;
        let generator = Generator::new(rig)?;
        let mut charged = rig.thread_napi()?;
        for &thread in &charged {
            sched::pin(thread, rig.core)?;
            sched::set_priority(thread, Priority::Napi)?;
        }
        if let Some(process) = contender.processes.first() {
            let threads =
                sched::pinned_threads(Pid::from_raw(process.id().cast_signed()), rig.core)?;
            ensure!(
                !threads.is_empty(),
                "{} pinned no thread",
                contender.kind.name()
            );
            for thread in threads {
                sched::set_priority(thread, Priority::Firewall)?;
                charged.push(thread);
            }
        }
        Ok(Self {
            generator,
            charged,
            contender,
        })
    }

    /// Returns millions of packets per CPU second, having checked the verdict of every packet.
    fn measure(&mut self, traffic: Traffic, datagrams: &[SocketPair]) -> Result<f64> {
        self.contender.awake(|Contender { rig, .. }| {
            let before = (rig.taken()?, rig.delivered()?, sched::cpu_time(&self.charged)?);
            thread::scope(|scope| scope.spawn(|| self.generator.send(datagrams)).join())
                .expect("the generator does not panic")?;
            let cost = sched::cpu_time(&self.charged)? - before.2;

            let sent = datagrams.len() as u64;
            let (taken, delivered) = (rig.taken()? - before.0, rig.delivered()? - before.1);
            let expected = if traffic == Traffic::Denied { 0 } else { sent };
            ensure!(
                (taken, delivered) == (sent, expected),
                "of {sent} {} packets the box took {taken} and delivered {delivered}, not {expected}",
                traffic.name()
            );
            Ok(sent as f64 / cost.as_secs_f64() / 1e6)
        })
    }
}

/// Measures and reports the rates. Returns the contenders, which are still running.
pub fn measure(
    contenders: Vec<Contender>,
    workload: &mut Workload,
    plan: &Plan,
    report: &mut Report,
) -> Result<Vec<Contender>> {
    let mut runners = contenders
        .into_iter()
        .map(Runner::new)
        .collect::<Result<Vec<_>>>()?;
    let replies: Vec<_> = workload
        .openings()
        .iter()
        .map(|first| first.reversed())
        .collect();
    for runner in &mut runners {
        runner.measure(Traffic::New, workload.openings())?;
        runner.measure(Traffic::Established, &replies)?;
    }

    let mut samples = Traffic::ALL.map(|_| Samples::default());
    // The first round only fills the caches, which Open vSwitch builds a packet at a time.
    for round in 0..=plan.rounds {
        for (traffic, samples) in Traffic::ALL.into_iter().zip(&mut samples) {
            let datagrams = match traffic {
                Traffic::Established => workload.established(plan.packets),
                Traffic::New => workload.new_flows(plan.new_flows),
                Traffic::Denied => workload.denied(plan.packets),
            };
            for runner in &mut runners {
                // With no filter, denied traffic would only be established traffic again.
                if (traffic, runner.contender.kind) == (Traffic::Denied, Kind::Forwarder) {
                    continue;
                }
                let rate = runner.measure(traffic, &datagrams)?;
                if round > 0 {
                    samples.push(runner.contender.kind, rate);
                }
            }
        }
        runners.rotate_left(1);
    }
    for (traffic, samples) in Traffic::ALL.iter().zip(&samples) {
        samples.report_medians(&format!("{}_mpps", traffic.name()), report);
        samples.report_ratios(traffic.name(), report);
    }
    Ok(runners.into_iter().map(|runner| runner.contender).collect())
}
