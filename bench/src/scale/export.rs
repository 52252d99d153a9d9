//! Runs `picket export` on the clusters' manifests.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use picket_model::Policy;
use serde_json::{Value, json};

use super::clusters::{CLUSTERS, Clusters};
use super::dialect::Dialect;
use super::memory::peak_megabytes;

/// Runs the binary `picket` to write `out`, and returns its seconds and its peak resident megabytes.
pub fn measure(
    picket: &Path,
    clusters: &Clusters,
    dialect: Dialect,
    out: &Path,
) -> Result<(f64, f64)> {
    let folder = tempfile::tempdir()?;
    let mut command = Command::new(picket);
    command.arg("export").arg("--out").arg(out);
    if dialect == Dialect::Istio {
        let path = folder.path().join("clusters.toml");
        let meshed =
            CLUSTERS.map(|name| format!("[[cluster]]\nname = '{name}'\nistio_mesh = true\n"));
        fs::write(&path, meshed.concat())?;
        command.arg("--config").arg(path);
    }
    for (at, cluster) in CLUSTERS.into_iter().enumerate() {
        let path = folder.path().join(format!("{cluster}.json"));
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": manifests(clusters, at, dialect) });
        fs::write(&path, list.to_string())?;
        command.arg(format!("{cluster}={}", path.display()));
    }

    let start = Instant::now();
    let (mut child, mut peak) = (command.stdout(Stdio::null()).spawn()?, 0.0);
    while child.try_wait()?.is_none() {
        peak = peak_megabytes(child.id()).unwrap_or(peak);
        sleep(Duration::from_millis(5));
    }
    let seconds = start.elapsed().as_secs_f64();
    ensure!(child.wait()?.success(), "`picket export` failed");
    let policy = Policy::load(out)?;
    ensure!(
        policy.endpoints().count() == clusters.document.endpoints.len()
            && policy.rules().count() >= clusters.grants.len(),
        "the export lacks pods or rules"
    );
    Ok((seconds, peak))
}

fn manifests(clusters: &Clusters, cluster: usize, dialect: Dialect) -> Vec<Value> {
    let pods = clusters.document.endpoints.iter();
    let pods = pods.filter(|pod| pod.cluster == CLUSTERS[cluster]).map(|pod| {
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "namespace": pod.namespace, "name": pod.name, "uid": pod.uid, "labels": pod.labels,
            },
            "spec": {
                "serviceAccountName": pod.labels.get("app"),
                "containers": [{ "name": "main", "ports": [{ "name": "http", "containerPort": 8080 }] }],
            },
            "status": { "phase": "Running", "podIP": pod.addresses[0] },
        })
    });
    let servers = clusters.grants.chunk_by(|a, b| a.server == b.server);
    let servers = servers.filter(|grants| grants[0].server.cluster() == cluster);
    pods.chain(servers.map(|grants| dialect.policy(grants)))
        .collect()
}
