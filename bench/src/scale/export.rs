//! Runs `picket export` on the clusters' manifests.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use picket_model::Policy;
use serde_json::{Value, json};

use super::clusters::{CLUSTERS, Clusters, Grant};
use super::memory::peak_megabytes;

/// Runs the binary `picket`, and returns its seconds and its peak resident megabytes.
pub fn measure(picket: &Path, clusters: &Clusters) -> Result<(f64, f64)> {
    let folder = tempfile::tempdir()?;
    let out = folder.path().join("policy");
    let mut command = Command::new(picket);
    command.arg("export").arg("--out").arg(&out);
    for (at, cluster) in CLUSTERS.into_iter().enumerate() {
        let path = folder.path().join(format!("{cluster}.json"));
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": manifests(clusters, at) });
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
    let policy = Policy::load(&out)?;
    ensure!(
        policy.endpoints().count() == clusters.document.endpoints.len()
            && policy.rules().count() >= clusters.grants.len(),
        "the export lacks pods or rules"
    );
    Ok((seconds, peak))
}

fn manifests(clusters: &Clusters, cluster: usize) -> Vec<Value> {
    let pods = clusters.document.endpoints.iter();
    let pods = pods.filter(|pod| pod.cluster == CLUSTERS[cluster]).map(|pod| {
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "namespace": pod.namespace, "name": pod.name, "uid": pod.uid, "labels": pod.labels,
            },
            "spec": {
                "containers": [{ "name": "main", "ports": [{ "name": "http", "containerPort": 8080 }] }],
            },
            "status": { "phase": "Running", "podIP": pod.addresses[0] },
        })
    });
    let servers = clusters.grants.chunk_by(|a, b| a.server == b.server);
    let servers = servers.filter(|grants| grants[0].server.cluster() == cluster);
    pods.chain(servers.map(network_policy)).collect()
}

/// The policy for the grants of one server.
fn network_policy(grants: &[Grant]) -> Value {
    let rule = |Grant { client, port, .. }: &Grant| {
        let namespace = json!({
            "picket.internal/cluster": CLUSTERS[client.cluster()],
            "kubernetes.io/metadata.name": client.namespace(),
        });
        json!({
            "from": [{
                "namespaceSelector": { "matchLabels": namespace },
                "podSelector": { "matchLabels": { "app": client.app() } },
            }],
            "ports": [{ "port": port.number }],
        })
    };
    let server = grants[0].server;
    json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": { "namespace": server.namespace(), "name": server.app() },
        "spec": {
            "podSelector": { "matchLabels": { "app": server.app() } },
            "ingress": Vec::from_iter(grants.iter().map(rule)),
        },
    })
}
