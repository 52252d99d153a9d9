//! Policy lookup beside `rte_acl`: the same rules, the same queries and the same answers.

mod workload;

use std::hint::black_box;
use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use picket_policy::{Compiler, Connection, Decider, Decision, RuleId, Side, Sides, Snapshot};

use crate::dpdk::{Dpdk, Peer, Table};
use crate::report::Report;
use crate::stats::{median, median_ratio};
use crate::timing::{Core, timed};
use workload::{CLUSTERS, Query, Workload};

/// The prefix lengths of each rule set.
const SETS: [(&str, RangeInclusive<u8>); 2] = [("narrow", 24..=32), ("wide", 12..=24)];
/// The smaller of the bursts that the peer may choose.
const BURST: usize = 64;
const ROUNDS: usize = 11;

pub fn run(dpdk: Option<&Dpdk>, quick: bool, report: &mut Report) -> Result<()> {
    let core = Core::hold()?;
    let divisor = if quick { 100 } else { 1 };
    for (size, rules) in [("10k", 10_000), ("100k", 100_000)] {
        let mut leads = Vec::new();
        for (set, prefixes) in &SETS {
            let workload = Workload::new(rules / divisor, prefixes, 1_000_000 / divisor);
            let keys: Vec<_> = workload.queries.iter().map(Query::key).collect();
            let peer = dpdk.map(|dpdk| dpdk.start(&core, Table::Acl(&workload.rules), &keys));
            let name = format!("rules_{size}_{set}");
            leads.extend(compare(&name, &workload, peer.transpose()?, report)?);
        }
        for (at, suffix) in ["", "_singly", "_compile", "_memory"]
            .into_iter()
            .enumerate()
        {
            if let Some(worse) = leads.iter().map(|lead| lead[at]).reduce(f64::min) {
                report.ratio(&format!("rules_{size}{suffix}"), worse);
            }
        }
    }
    Ok(())
}

/// Reports the figures, and returns our lead in bursts, single lookups, compile time and memory.
fn compare(
    name: &str,
    workload: &Workload,
    mut peer: Option<Peer>,
    report: &mut Report,
) -> Result<Option<[f64; 4]>> {
    let policy = workload.policy()?;
    let compile = || {
        let mut compiler = Compiler::new(Sides::new(CLUSTERS.map(|name| [name])));
        compiler
            .compile(&policy)
            .map(|snapshot| (compiler, snapshot))
    };
    let compile_seconds = median(&[(); 3].map(|()| timed(compile).1));
    // The compiler is kept, so that what it holds for the next revision counts too.
    let mut compiled = None;
    let bytes = allocation_counter::measure(|| compiled = Some(compile())).bytes_current as f64;
    let (_compiler, snapshot) = compiled.expect("`measure` runs its closure")?;

    let queries = &workload.queries;
    let rate = |seconds: f64| queries.len() as f64 / seconds / 1e6;
    let (mut ours, mut singly, mut theirs) = (Vec::new(), Vec::new(), Vec::new());
    let [mut decisions, mut single_decisions] = [(); 2].map(|()| vec![Answer(0); queries.len()]);
    for _ in 0..ROUNDS {
        singly.push(rate(
            timed(|| judge_singly(&snapshot, queries, &mut single_decisions)).1,
        ));
        ours.push(rate(
            timed(|| judge_in_bursts(&snapshot, queries, &mut decisions)).1,
        ));
        theirs.extend(peer.as_mut().map(Peer::pass).transpose()?.map(rate));
    }
    ensure!(decisions == single_decisions, "bursts changed a decision");
    let measure = format!("{name}_million_per_second");
    report.figure(&measure, "picket, one at a time", median(&singly));
    let mut figures = |who: &str, rates: &[f64], seconds: f64, bytes: f64| {
        report.figure(&measure, who, median(rates));
        report.figure(&format!("{name}_compile_seconds"), who, seconds);
        report.figure(&format!("{name}_megabytes"), who, bytes / 1e6);
    };
    figures("picket", &ours, compile_seconds, bytes);
    let Some(peer) = peer else {
        return Ok(None);
    };
    let who = format!("rte_acl ({})", peer.settings);
    figures(&who, &theirs, peer.build_seconds, peer.bytes);
    verify(&snapshot, queries, &decisions, &peer.matches)?;
    Ok(Some([
        median_ratio(&ours, &theirs),
        median_ratio(&singly, &theirs),
        peer.build_seconds / compile_seconds,
        peer.bytes / bytes,
    ]))
}

#[inline(always)]
fn locate(snapshot: &Snapshot, query: &Query, [near, far]: [Side; 2], into: &mut Connection) {
    snapshot.locate_into(query.source.into(), near, &mut into.source);
    snapshot.locate_into(query.destination.into(), far, &mut into.destination);
    into.port = query.port;
}

/// A decision in four bytes, as the peer writes its own: the deciding rule, then the action.
#[derive(Clone, Copy, PartialEq)]
struct Answer(u32);

impl Answer {
    #[inline(always)]
    fn of(decision: Decision) -> Self {
        Self(decision.rule().map_or(u32::MAX, |id| id.0) << 2 | decision.action as u32)
    }

    fn rule(self) -> RuleId {
        RuleId(self.0 >> 2)
    }
}

#[inline(never)]
fn judge_in_bursts(snapshot: &Snapshot, queries: &[Query], answers: &mut [Answer]) {
    let sides = black_box([Side(0), Side(1)]);
    let mut connections = [Connection::default(); BURST];
    for (burst, answers) in queries.chunks(BURST).zip(answers.chunks_mut(BURST)) {
        for (query, connection) in burst.iter().zip(&mut connections) {
            locate(snapshot, query, sides, connection);
        }
        let answer = |at: usize, decision| answers[at] = Answer::of(decision);
        snapshot.judge_all(&connections[..burst.len()], |_, _| (), answer);
    }
}

#[inline(never)]
fn judge_singly(snapshot: &Snapshot, queries: &[Query], answers: &mut [Answer]) {
    let sides = black_box([Side(0), Side(1)]);
    let mut it = Connection::default();
    for (query, answer) in queries.iter().zip(answers) {
        locate(snapshot, query, sides, &mut it);
        *answer = Answer::of(snapshot.judge(&it.source, &it.destination, it.port, |_| ()));
    }
}

fn verify(
    snapshot: &Snapshot,
    queries: &[Query],
    decisions: &[Answer],
    matches: &[Option<u32>],
) -> Result<()> {
    ensure!(decisions.len() == matches.len(), "a query went unanswered");
    for ((query, decision), theirs) in queries.iter().zip(decisions).zip(matches) {
        let ours = match snapshot.decider(decision.rule()) {
            Some(Decider::Rule(rule)) => Some(rule.origin.parse()?),
            _ => None,
        };
        ensure!(
            ours == *theirs,
            "{query:?}: picket chose rule {ours:?} and rte_acl {theirs:?}"
        );
    }
    Ok(())
}
