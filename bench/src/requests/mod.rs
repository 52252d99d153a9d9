//! Inspected requests through picket, beside HAProxy making the same check as a proxy.
//!
//! Everything takes turns on one core, as in `live`, and a rate is the work done for each second of
//! the box's CPU time: its packet thread and its ports' NAPI threads. The hosts are not counted.

mod memory;
mod network;
mod policy;
mod traffic;

use std::time::Duration;

use anyhow::{Context, Result};
use picket_lab::{Need, usable_cores};

use crate::live::sched::{self, Priority};
use crate::options::Options;
use crate::report::Report;
use crate::stats::{median, median_ratio};
use network::Network;
use policy::{INSPECTED, PLAIN};
use traffic::Version;

pub fn run(arguments: &Options) -> Result<()> {
    Need::Root.check().context("this benchmark needs root")?;
    (["haproxy", "nginx", "h2load"].iter()).try_for_each(|name| Need::Program(name).check())?;
    let (rounds, requests, bytes, flows) = match arguments.quick {
        true => (1, 2_000, 4 << 20, 10_000),
        false => (7, 60_000, 256 << 20, 100_000),
    };
    let mut report = Report::new();
    let megabytes = memory::of_idle_flows(flows)?;
    report.figure(&format!("inspected_{flows}_flows_mb"), "picket", megabytes);

    let core = usable_cores()?.pop().context("there is no core")?;
    let (picket, proxy) = (Network::with_picket(core)?, Network::with_haproxy(core)?);
    // The clients and servers inherit both.
    sched::pin(sched::THIS_THREAD, core)?;
    sched::set_priority(sched::THIS_THREAD, Priority::GeneratorSending)?;
    let _servers = [traffic::serve(&picket)?, traffic::serve(&proxy)?];
    let per_second = |work: u64, time: Duration| work as f64 / time.as_secs_f64();

    let contenders = [
        ("picket", &picket, INSPECTED),
        ("picket, not inspected", &picket, PLAIN),
        ("haproxy", &proxy, INSPECTED),
    ];
    for (name, version) in [("http1", Version::Http1), ("http2", Version::Http2)] {
        let mut rates = contenders.map(|_| Vec::new());
        for _ in 0..rounds {
            for ((_, network, port), rates) in contenders.iter().zip(&mut rates) {
                let time =
                    network.cpu_time_of(|| traffic::get(network, *port, version, requests))?;
                rates.push(per_second(requests, time));
            }
        }
        for ((who, ..), rates) in contenders.iter().zip(&rates) {
            report.figure(
                &format!("{name}_requests_per_core_second"),
                who,
                median(rates),
            );
        }
        report.ratio(
            &format!("{name}_vs_haproxy"),
            median_ratio(&rates[0], &rates[2]),
        );
    }

    let mut rates = [Vec::new(), Vec::new()];
    for _ in 0..rounds {
        for (port, rates) in [INSPECTED, PLAIN].into_iter().zip(&mut rates) {
            let time = picket.cpu_time_of(|| traffic::upload(&picket, port, bytes))?;
            rates.push(per_second(8 * bytes, time) / 1e9);
        }
    }
    for ((who, ..), rates) in contenders.iter().zip(&rates) {
        report.figure("upload_gbit_per_core_second", who, median(rates));
    }
    report.ratio(
        "upload_vs_not_inspected",
        median_ratio(&rates[0], &rates[1]),
    );

    for network in [&picket, &proxy] {
        traffic::check_denial(network)?;
    }
    Ok(report.print(arguments.json)?)
}
