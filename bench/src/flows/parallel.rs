//! Two workers against one, each getting the frames of its own flows as under symmetric RSS.

use std::hint::black_box;
use std::sync::Barrier;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use nix::sched::{CpuSet, sched_getaffinity};

use super::traffic::{Hosts, Shape, Trace};
use super::workers::{TimedWorker, play, verify};
use super::{Bench, ROUNDS};
use crate::live::sched::{THIS_THREAD, pin};
use crate::report::Report;
use crate::stats::{median, median_ratio};

impl Bench<'_> {
    pub(super) fn two_workers(&self, report: &mut Report) -> Result<()> {
        let allowed = sched_getaffinity(THIS_THREAD)?;
        let cores: Vec<_> = (0..CpuSet::count())
            .filter(|core| allowed.is_set(*core) == Ok(true))
            .collect();
        if cores.len() < 2 {
            report.skip("two_workers", &anyhow!("it needs two cores"));
            return Ok(());
        }
        let flows = self.few_flows;
        let script = |among: &[usize]| {
            self.script(
                &mut Hosts::new(&self.border, Shape::Ipv4, flows),
                flows,
                among,
            )
        };
        let single = script(&(0..flows).collect::<Vec<_>>());
        let halves: Vec<_> = self.owners()?.iter().map(|own| script(own)).collect();
        let mut one = self.open(1, self.frames, flows, &single.opening)?;
        let mut two = self.open(2, self.frames, flows, &single.opening)?;

        let (mut alone, mut together, mut machine) = (Vec::new(), Vec::new(), Vec::new());
        for round in 0..ROUNDS {
            alone.push(self.joint_rate(&mut one, &[&single.rounds[round]], &cores)?);
            let traces = [&halves[0].rounds[round], &halves[1].rounds[round]];
            together.push(self.joint_rate(&mut two, &traces, &cores)?);
            let sums = |threads| at_once((0..threads).map(|_| || arithmetic(self.frames)), &cores);
            machine.push(2.0 * sums(1)? / sums(2)?);
        }
        report.figure(
            "flows_10k_million_per_second",
            "picket, two workers",
            median(&together),
        );
        report.ratio("two_workers", median_ratio(&together, &alone));
        // Well under 2 if the cores are two threads of one, as a virtual machine's often are.
        report.ratio("two_cores_of_plain_arithmetic", median(&machine));
        Ok(())
    }

    /// Millions of frames a second of wall time, with each worker given a trace and a core.
    fn joint_rate<'t>(
        &self,
        workers: &mut [TimedWorker<'t>],
        traces: &[&'t Trace],
        cores: &[usize],
    ) -> Result<f64> {
        let snapshot = self.snapshot;
        let jobs = workers.chunks_mut(1).zip(traces);
        let seconds = at_once(
            jobs.map(|(worker, trace)| move || play(worker, snapshot, trace)),
            cores,
        )?;
        let frames = traces.iter().map(|trace| trace.len()).sum();
        verify(workers, frames, 0)?;
        Ok(frames as f64 / seconds / 1e6)
    }
}

/// Work that keeps a core's execution units busy and shares nothing.
fn arithmetic(rounds: usize) {
    let mut sums = black_box([1_u64, 2, 3, 4, 5, 6]);
    for step in 0..20 * rounds as u64 {
        sums = sums.map(|sum| sum.rotate_left(7).wrapping_add(step) ^ sum);
    }
    black_box(sums);
}

/// Starts each job on a core of its own, and returns the seconds until the last has ended.
fn at_once(
    jobs: impl ExactSizeIterator<Item = impl FnOnce() + Send>,
    cores: &[usize],
) -> Result<f64> {
    let start = &Barrier::new(jobs.len());
    let spans = thread::scope(|scope| {
        let threads = jobs.zip(cores).map(|(job, core)| {
            scope.spawn(move || {
                let pinned = pin(THIS_THREAD, *core);
                start.wait();
                let began = Instant::now();
                job();
                pinned.map(|()| (began, Instant::now()))
            })
        });
        let threads: Vec<_> = threads.collect();
        let spans = threads
            .into_iter()
            .map(|thread| thread.join().expect("a job does not panic"));
        spans.collect::<Result<Vec<_>>>()
    })?;
    let whole = spans
        .into_iter()
        .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    let (began, ended) = whole.context("there was no job")?;
    Ok((ended - began).as_secs_f64())
}
