//! The cost of loading and changing the largest supported policy, and one a tenth of its size.

pub mod clusters;
mod dialect;
mod export;
mod memory;

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use picket_model::store::{Reader, Writer};
use picket_model::{Action, Document};
use picket_policy::{Compiler, Connection, Side, Sides, Snapshot};

use crate::report::Report;
use crate::stats::median;
use crate::timing::timed;
use clusters::{CLUSTERS, Clusters, Grant};
use dialect::Dialect;
pub use memory::peak_megabytes;

const PODS: usize = 150_000;

pub fn run(picket: Option<&Path>, quick: bool, report: &mut Report) -> Result<()> {
    let pods = if quick { PODS / 50 } else { PODS };
    let tenth = measure(pods / 10, report)?;
    let whole = measure(pods, report)?;
    // Above 1, the time grows more slowly than the input.
    report.ratio("scale_load", 10.0 * tenth / whole);

    let Some(picket) = picket else {
        report.skip("export", &anyhow!("give the binary with --picket"));
        return Ok(());
    };
    let mut export = |pods| -> Result<f64> {
        let (clusters, out) = (Clusters::new(pods), tempfile::tempdir()?);
        let (seconds, megabytes) =
            export::measure(picket, &clusters, Dialect::Kubernetes, out.path())?;
        report.figure("scale_export_seconds", &label(pods), seconds);
        report.figure("scale_export_peak_megabytes", &label(pods), megabytes);
        Ok(seconds)
    };
    let ratio = 10.0 * export(pods / 10)? / export(pods)?;
    report.ratio("scale_export", ratio);
    for dialect in Dialect::PLUGINS {
        let mut seconds = |pods| measure_dialect(picket, dialect, pods, report);
        let ratio = 10.0 * seconds(pods / 10)? / seconds(pods)?;
        report.ratio(&format!("scale_{dialect:?}").to_lowercase(), ratio);
    }
    Ok(())
}

/// Reports and returns the seconds that it takes to export the policies of `dialect`, and then to
/// read and compile that export.
fn measure_dialect(
    picket: &Path,
    dialect: Dialect,
    pods: usize,
    report: &mut Report,
) -> Result<f64> {
    let out = tempfile::tempdir()?;
    let (export, _) = export::measure(picket, &Clusters::new(pods), dialect, out.path())?;
    let (load, _) = load_in_child(out.path())?;
    let who = format!("{dialect:?}, {}", label(pods));
    report.figure("scale_dialect_export_seconds", &who, export);
    report.figure("scale_dialect_load_seconds", &who, load);
    Ok(export + load)
}

/// The seconds and the peak resident megabytes that a new process takes to load `folder`.
fn load_in_child(folder: &Path) -> Result<(f64, f64)> {
    let mut load = Command::new(env::current_exe()?);
    Ok(serde_json::from_slice(
        &load.arg("load").arg(folder).output()?.stdout,
    )?)
}

fn label(pods: usize) -> String {
    format!("{pods} pods")
}

/// Reports the figures for clusters with `pods` pods in all, and returns the seconds that it takes to load.
fn measure(pods: usize, report: &mut Report) -> Result<f64> {
    let Clusters {
        mut document,
        grants,
    } = Clusters::new(pods);
    let folder = tempfile::tempdir()?;
    let mut writer = Writer::new(folder.path());
    writer.write(document.clone())?;
    let who = label(pods);

    let (mut seconds, mut megabytes) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        let (time, memory) = load_in_child(folder.path())?;
        seconds.push(time);
        megabytes.push(memory);
    }
    report.figure("scale_load_seconds", &who, median(&seconds));
    report.figure("scale_load_peak_megabytes", &who, median(&megabytes));

    let mut follower = Follower::new(folder.path().into());
    let rate = lookup_rate(&*follower.reload()?, &grants)?;
    report.figure("scale_lookups_million_per_second", &who, rate);

    let mut reload_after = |change: fn(&mut Document, usize)| -> Result<f64> {
        let mut times = Vec::new();
        for round in 1..=5 {
            change(&mut document, round);
            writer.write(document.clone())?;
            let start = Instant::now();
            follower.reload()?;
            times.push(start.elapsed().as_secs_f64() * 1e3);
        }
        Ok(median(&times))
    };
    report.figure(
        "scale_pod_change_milliseconds",
        &who,
        reload_after(relabel_pod)?,
    );
    report.figure(
        "scale_rule_change_milliseconds",
        &who,
        reload_after(edit_rule)?,
    );
    Ok(median(&seconds))
}

fn relabel_pod(document: &mut Document, round: usize) {
    let at = document.endpoints.len() * round / 7;
    (document.endpoints[at].labels).update("app", |app| *app = "retired".into());
}

fn edit_rule(document: &mut Document, round: usize) {
    let at = document.rules.len() * round / 7;
    document.rules[at].action = Action::Deny;
    document.rules[at].from[0].tags.push("retired".into());
}

/// Judges granted connections between random pods.
fn lookup_rate(snapshot: &Snapshot, grants: &[Grant]) -> Result<f64> {
    let mut rng = fastrand::Rng::with_seed(1);
    let query = |_| {
        let Grant {
            client,
            server,
            port,
        } = grants[rng.usize(..grants.len())];
        let ends = [client, server].map(|w| (w.address(rng.usize(..10)), Side(w.cluster() as u8)));
        (ends, port)
    };
    let queries: Vec<_> = (0..grants.len() * 10).map(query).collect();
    let (allowed, seconds) = timed(|| {
        let (mut connections, mut allowed) = (Vec::new(), true);
        for burst in queries.chunks(64) {
            connections.clear();
            connections.extend(burst.iter().map(|&(ends, port)| {
                let [source, destination] = ends.map(|(ip, side)| snapshot.locate(ip, side));
                Connection {
                    source,
                    destination,
                    port,
                }
            }));
            snapshot.judge_all(&connections, |_, _| (), |_, d| allowed &= d.is_allowed());
        }
        allowed
    });
    ensure!(allowed, "a granted connection was denied");
    Ok(queries.len() as f64 / seconds / 1e6)
}

/// Follows a policy folder as the daemon does.
struct Follower {
    folder: PathBuf,
    reader: Reader,
    compiler: Compiler,
}

impl Follower {
    fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            reader: Reader::default(),
            compiler: Compiler::new(Sides::new(CLUSTERS.map(|name| [name]))),
        }
    }

    fn reload(&mut self) -> Result<Arc<Snapshot>> {
        Ok(self.compiler.compile(&self.reader.read(&self.folder)?)?)
    }
}

#[derive(clap::Args)]
pub struct LoadArguments {
    folder: PathBuf,
}

/// Loads a policy, and prints the seconds and the peak resident megabytes that it took.
pub fn load(arguments: LoadArguments) -> Result<()> {
    let start = Instant::now();
    let mut follower = Follower::new(arguments.folder);
    follower.reload()?;
    let seconds = start.elapsed().as_secs_f64();
    println!("[{seconds}, {}]", peak_megabytes(std::process::id())?);
    Ok(())
}
