//! Connection tracking, from frame bytes to verdict, beside `rte_hash` looking up the same keys.

mod not_in;
mod parallel;
mod traffic;
mod workers;

use anyhow::{Result, ensure};
use picket_model::{Action, Policy};
use picket_policy::{Compiler, Sides, Snapshot};

use traffic::{Border, Hosts, Segment, Shape, Trace};
use workers::{TimedWorker, data, handshakes, picks, play, verify};

use crate::dpdk::{Dpdk, Table};
use crate::report::Report;
use crate::scale::clusters::CLUSTERS;
use crate::stats::{median, median_ratio, quantile};
use crate::timing::{Core, timed};

/// Each round has frames of its own, so that no segment is a repeat and none is in the cache.
const ROUNDS: usize = 7;

struct Bench<'a> {
    border: Border,
    snapshot: &'a Snapshot,
    dpdk: Option<&'a Dpdk>,
    /// In one round, and also the large number of flows.
    frames: usize,
    few_flows: usize,
}

pub fn run(dpdk: Option<&Dpdk>, quick: bool, report: &mut Report) -> Result<()> {
    let divisor = if quick { 100 } else { 1 };
    let border = Border::new(if quick { 1500 } else { 15_000 });
    let mut compiler = Compiler::new(Sides::new(CLUSTERS.map(|name| [name])));
    let snapshot = compiler.compile(&border.policy()?)?;
    let bench = Bench {
        border,
        snapshot: &snapshot,
        dpdk,
        frames: 1_000_000 / divisor,
        few_flows: 10_000 / divisor,
    };
    bench.two_workers(report)?;
    let core = Core::hold()?;
    not_in::run(quick, report)?;
    bench.few_flows(&core, report)?;
    bench.many_flows(&core, &mut compiler, report)?;
    bench.most_flows(report)
}

/// The traffic of one contender: handshakes, then each round's data.
struct Script {
    flows: usize,
    opening: Trace,
    rounds: Vec<Trace>,
}

impl Bench<'_> {
    fn script(&self, hosts: &mut Hosts, flows: usize, among: &[usize]) -> Script {
        Script {
            flows,
            opening: handshakes(hosts, flows),
            rounds: (0..ROUNDS)
                .map(|_| data(hosts, among, self.frames))
                .collect(),
        }
    }

    fn open<'t>(
        &self,
        workers: usize,
        room: usize,
        flows: usize,
        opening: &'t Trace,
    ) -> Result<Vec<TimedWorker<'t>>> {
        let mut workers = TimedWorker::several(workers, room);
        play(&mut workers, self.snapshot, opening);
        verify(&mut workers, 2 * flows, flows)?;
        Ok(workers)
    }

    /// Millions of established frames a second of CPU time.
    fn rate<'t>(&self, workers: &mut [TimedWorker<'t>], trace: &'t Trace) -> Result<f64> {
        let seconds = timed(|| play(workers, self.snapshot, trace)).1;
        verify(workers, trace.len(), 0)?;
        Ok(trace.len() as f64 / seconds / 1e6)
    }

    /// One round of `rte_hash` on each call, if it is installed.
    fn peer(
        &self,
        core: &Core,
        flows: &[usize],
    ) -> Result<impl FnMut() -> Result<Option<f64>> + use<>> {
        let keys: Vec<_> = flows
            .iter()
            .map(|number| self.border.key(*number))
            .collect();
        let queries: Vec<_> = picks(flows, self.frames)
            .map(|number| keys[number])
            .collect();
        let mut peer = self
            .dpdk
            .map(|dpdk| dpdk.start(core, Table::Hash(&keys), &queries))
            .transpose()?;
        let expected = || picks(flows, self.frames).map(|number| Some(number as u32));
        ensure!(
            peer.iter()
                .all(|peer| expected().eq(peer.matches.iter().copied())),
            "rte_hash found the wrong key"
        );
        let millions = self.frames as f64 / 1e6;
        Ok(move || {
            peer.as_mut()
                .map(|peer| Ok(millions / peer.pass()?))
                .transpose()
        })
    }

    /// The connections that each of two workers owns.
    fn owners(&self) -> Result<Vec<Vec<usize>>> {
        let mut hosts = Hosts::new(&self.border, Shape::Ipv4, self.few_flows);
        let opening = handshakes(&mut hosts, self.few_flows);
        let workers = self.open(2, 2 * self.few_flows, self.few_flows, &opening)?;
        Ok(workers
            .iter()
            .map(|worker| worker.connections(&hosts, self.few_flows))
            .collect())
    }

    fn few_flows(&self, core: &Core, report: &mut Report) -> Result<()> {
        let (all, remote): (Vec<_>, _) =
            ((0..self.few_flows).collect(), self.owners()?.swap_remove(1));
        let contenders = [
            ("ipv4", Shape::Ipv4, 1, &all),
            ("ipv6", Shape::Ipv6, 1, &all),
            ("vxlan", Shape::Vxlan, 1, &all),
            ("handoff", Shape::Ipv4, 2, &remote),
        ];
        let scripts = contenders.map(|(_, shape, _, among)| {
            self.script(
                &mut Hosts::new(&self.border, shape, all.len()),
                all.len(),
                among,
            )
        });
        // The table has its default size, as a user's would.
        let open = |at: usize| {
            self.open(
                contenders[at].2,
                self.frames,
                scripts[at].flows,
                &scripts[at].opening,
            )
        };
        let mut engines = (0..contenders.len())
            .map(open)
            .collect::<Result<Vec<_>>>()?;
        let (mut peer, mut theirs) = (self.peer(core, &all)?, Vec::new());
        let mut ours = contenders.map(|_| Vec::new());
        for round in 0..ROUNDS {
            for ((workers, script), rates) in engines.iter_mut().zip(&scripts).zip(&mut ours) {
                rates.push(self.rate(workers, &script.rounds[round])?);
            }
            theirs.extend(peer()?);
        }
        beside_peer("flows_10k", &ours[0], &theirs, report);
        for ((name, ..), rates) in contenders.iter().zip(&ours).skip(1) {
            report.figure(
                "flows_10k_million_per_second",
                &format!("picket, {name}"),
                median(rates),
            );
            report.ratio(name, median_ratio(rates, &ours[0]));
        }
        Ok(())
    }

    fn many_flows(&self, core: &Core, compiler: &mut Compiler, report: &mut Report) -> Result<()> {
        let (flows, new) = (self.frames, self.frames / 2);
        let all: Vec<_> = (0..flows).collect();
        let mut hosts = Hosts::new(&self.border, Shape::Ipv4, flows + new);
        let script = self.script(&mut hosts, flows, &all);
        let mut syns = Trace::new(new);
        let mut numbers: Vec<_> = (flows..flows + new).collect();
        fastrand::Rng::with_seed(5).shuffle(&mut numbers);
        numbers
            .into_iter()
            .for_each(|number| hosts.send(number, Segment::Syn, &mut syns));

        let mut workers = self.open(1, flows + new, flows, &script.opening)?;
        let (mut peer, mut theirs) = (self.peer(core, &all)?, Vec::new());
        let (mut ours, mut openings) = (Vec::new(), Vec::new());
        for trace in &script.rounds {
            ours.push(self.rate(&mut workers, trace)?);
            theirs.extend(peer()?);
            openings.push(new as f64 / timed(|| play(&mut workers, self.snapshot, &syns)).1 / 1e6);
            verify(&mut workers, 0, new)?;
            // Nobody answers them, so they expire.
            let worker = &mut workers[0];
            worker.now.0 += 70_000;
            while worker
                .engine
                .maintain(self.snapshot, worker.now, &mut worker.tally)
            {}
        }
        beside_peer("flows_1m", &ours, &theirs, report);
        report.figure(
            "flows_1m_million_per_second",
            "picket, new connections",
            median(&openings),
        );
        report.ratio("new_flows", median_ratio(&openings, &ours));

        let stalls = script
            .rounds
            .iter()
            .map(|trace| self.reload(&mut workers, compiler, trace));
        let stalls = stalls.collect::<Result<Vec<_>>>()?;
        for (at, who) in ["after a rule change", "with no change"]
            .into_iter()
            .enumerate()
        {
            for (name, q) in [("longest", 1.0), ("p999", 0.999)] {
                let rounds = Vec::from_iter(stalls.iter().map(|steps| quantile(&steps[at], q)));
                report.figure(
                    &format!("reload_{name}_step_microseconds"),
                    who,
                    median(&rounds),
                );
            }
        }
        Ok(())
    }

    /// Changes a rule, so that every flow is judged again, and returns the CPU microseconds
    /// that the worker then spends between polls of its ports, and the same figure with no change.
    fn reload<'t>(
        &self,
        workers: &mut [TimedWorker<'t>],
        compiler: &mut Compiler,
        trace: &'t Trace,
    ) -> Result<[Vec<f64>; 2]> {
        let mut document = self.border.document.clone();
        let mut unused = document.rules[0].clone();
        (unused.action, unused.name) = (Action::Deny, workers[0].now.0.to_string().into());
        unused.ports = vec!["udp/9".parse().map_err(anyhow::Error::msg)?];
        document.rules.push(unused);
        let snapshot = compiler.compile(&Policy::from_document(document)?)?;
        let mut step = |burst| timed(|| workers[0].burst(&snapshot, burst)).1 * 1e6;
        let steps = [(); 2].map(|()| trace.bursts(64).map(&mut step).collect());
        verify(workers, 2 * trace.len(), 0)?;
        Ok(steps)
    }

    fn most_flows(&self, report: &mut Report) -> Result<()> {
        let flows = 10 * self.frames;
        let mut hosts = Hosts::new(&self.border, Shape::Ipv4, flows);
        let opening = handshakes(&mut hosts, flows);
        let trace = data(&mut hosts, &(0..flows).collect::<Vec<_>>(), self.frames);
        let mut workers = None;
        let bytes =
            allocation_counter::measure(|| workers = Some(self.open(1, flows, flows, &opening)))
                .bytes_current;
        let mut workers = workers.expect("`measure` runs its closure")?;
        report.figure(
            "flows_10m_million_per_second",
            "picket",
            self.rate(&mut workers, &trace)?,
        );
        report.figure(
            "flows_10m_bytes_per_flow",
            "picket",
            bytes as f64 / flows as f64,
        );
        Ok(())
    }
}

fn beside_peer(name: &str, ours: &[f64], theirs: &[f64], report: &mut Report) {
    let measure = format!("{name}_million_per_second");
    report.figure(&measure, "picket", median(ours));
    if !theirs.is_empty() {
        report.figure(&measure, "rte_hash", median(theirs));
        report.ratio(name, median_ratio(ours, theirs));
    }
}
