//! Nothing that west's API server or any client sends keeps east's changes from being exported.

use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;
use hyper::StatusCode;
use picket_lab::{Process, wait_for};
use serde_json::{Value, json};

use crate::interceptor::{Action, Interceptor};
use crate::support::*;

/// A live west whose responses a test controls, and east from a file.
struct TwoClusters {
    dir: Workdir,
    west: Arc<Interceptor>,
    tenant: Tenant,
}

impl TwoClusters {
    fn new() -> Result<Self> {
        let kube = shared_cluster();
        let ((dir, west), tenant) = (Workdir::intercepted(kube)?, Tenant::new(kube)?);
        dir.write("east.yaml", Self::east())?;
        Ok(Self { dir, west, tenant })
    }

    fn east() -> String {
        pod_manifest("a", "10.2.0.1") + "---\n" + &pod_manifest("b", "10.2.0.2")
    }

    fn watch(&self) -> Result<Process> {
        self.dir.watch("east=east.yaml")
    }

    /// Checks that a new deny in east takes effect, and that its removal does.
    fn east_is_followed(&self) -> Result<()> {
        for (policy, verdict) in [(DENY_ALL, "deny"), ("", "allow")] {
            self.dir.write("east.yaml", Self::east() + policy)?;
            wait_for(verdict, || {
                self.dir.verdict("10.2.0.1", "10.2.0.2") == verdict
            })?;
        }
        Ok(())
    }
}

/// A page with one new policy, which promises another page.
fn endless_page(number: usize) -> String {
    let policy =
        json!({ "metadata": { "name": number.to_string() }, "spec": { "podSelector": {} } });
    let metadata = json!({ "resourceVersion": "1", "continue": "more" });
    json!({ "metadata": metadata, "items": [policy] }).to_string()
}

fn event(kind: &str, object: &Value) -> String {
    format!("{}\n", json!({ "type": kind, "object": object }))
}

#[test]
fn endless_lists_huge_objects_floods_and_stalls_delay_no_other_cluster() -> Result<()> {
    needs_servers!();
    let clusters = TwoClusters::new()?;
    let mut has_expired = false;
    let [pages, events] = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
    let (page_count, event_count) = (pages.clone(), events.clone());
    clusters.west.set(move |target| {
        if target.contains("k8s.io/v1/networkpolicies?watch") {
            has_expired = true;
            Some(Action::fail(StatusCode::GONE, None))
        } else if target.contains("k8s.io/v1/networkpolicies?limit") && has_expired {
            let page = endless_page(page_count.fetch_add(1, Relaxed));
            Some(Action::stream([page].into_iter(), false))
        } else if target.contains("/namespaces?watch") {
            let count = event_count.clone();
            let flood = (0..5000).map(move |number| {
                count.fetch_add(1, Relaxed);
                let labels = json!({ "number": number.to_string() });
                let metadata = json!({ "name": "flood", "resourceVersion": "1", "labels": labels });
                event("MODIFIED", &json!({ "metadata": metadata }))
            });
            Some(Action::stream(flood, true))
        } else if target.contains("/services?watch") {
            let line = std::iter::repeat_n("x".repeat(1 << 20), 11);
            Some(Action::stream(line, true))
        } else {
            let stalls = target.contains("/jobs?watch");
            stalls.then(|| Action::stream(std::iter::empty(), true))
        }
    });
    let export = clusters.watch()?;
    wait_for("the endless list", || pages.load(Relaxed) > 10)?;
    clusters.east_is_followed()?;
    await_log(&export, "services: more than 10 MiB, the limit")?;

    // The flood is exported in batches, and not as a revision for each event.
    let dir = &clusters.dir;
    wait_for("the last event", || {
        dir.read("policy/.state/west.state")
            .is_ok_and(|it| it.contains("\"4999\""))
    })?;
    let revisions = dir.series("picket_export_writes_total{result=\"success\"}");
    assert!(
        revisions < Some(events.load(Relaxed) as i64 / 10),
        "{revisions:?}"
    );
    // No part of the unfinished list has been exported.
    assert!(
        !dir.read("policy/.state/west.state")?
            .contains("\"name\":\"7\"")
    );
    assert_eq!(dir.verdict_on(&clusters.tenant), "allow");
    clusters.east_is_followed()
}

#[test]
fn a_state_that_cannot_be_stored_is_rolled_back_alone() -> Result<()> {
    needs_servers!();
    let (clusters, kube) = (TwoClusters::new()?, shared_cluster());
    let (dir, tenant) = (&clusters.dir, &clusters.tenant);
    tenant.isolate(kube)?;
    // A limit on the size of files stands in for a full disk, for the journal and the policy alike.
    let script =
        format!("trap '' XFSZ; ulimit -f 1024; exec \"$0\" {EXPORT} --watch east=east.yaml");
    let export = dir.watch_through_shell(&script)?;
    drop(export);

    clusters.west.set(|target| {
        let labels = (0..4000).map(|n| (format!("label-{n}"), json!("x".repeat(60))));
        let labels = Value::Object(labels.collect());
        let namespaces = (0..8).map(move |number| {
            let metadata = json!({ "name": format!("big-{number}"), "resourceVersion": "1", "labels": labels });
            event("ADDED", &json!({ "metadata": metadata }))
        });
        (target.contains("/namespaces?watch")).then(|| Action::stream(namespaces, true))
    });
    let export = dir.watch_through_shell(&script)?;
    await_log(
        &export,
        "west cannot be exported, so its last exported state stays in force",
    )?;
    clusters.east_is_followed()?;
    assert_eq!(dir.verdict_on(tenant), "deny");

    clusters.west.set(|_| None);
    tenant.release(kube)?;
    dir.await_verdict(tenant, "allow")?;
    wait_for("the metric", || dir.metric("cluster_rejected") == Some(0))
}

#[test]
fn a_cluster_without_a_pod_range_is_refused_alone() -> Result<()> {
    needs_servers!();
    let clusters = TwoClusters::new()?;
    let (dir, tenant) = (&clusters.dir, &clusters.tenant);
    drop(clusters.watch()?);
    dir.remove_pod_range()?;
    let suggestion = r#"suggest pod_cidrs = ["10.1.0.0/16"]"#;
    assert_has(
        &dir.failure(&format!("{EXPORT} east=east.yaml"))?,
        suggestion,
    );
    assert_has(&dir.failure(&format!("{EXPORT} --watch"))?, suggestion);

    // The stored state has no range either, so it cannot stay in force.
    let export = clusters.watch()?;
    assert_has(&export.stderr(), suggestion);
    assert_eq!(dir.verdict(&tenant.address(9), "10.2.0.1"), "deny");
    assert_eq!(dir.metric("cluster_rejected"), Some(1));
    clusters.east_is_followed()?;

    clusters.west.set(|target| {
        let node = json!({ "metadata": { "name": "a" }, "spec": { "podCIDR": "10.1.0.0/16" } });
        let list = json!({ "metadata": { "resourceVersion": "1" }, "items": [node] });
        let is_watch = target.contains("watch");
        let parts = (!is_watch).then(|| list.to_string()).into_iter();
        (target.contains("/nodes?")).then(|| Action::stream(parts, is_watch))
    });
    dir.await_verdict(tenant, "allow")?;
    assert_eq!(dir.verdict(&tenant.address(9), "10.2.0.1"), "deny");
    Ok(())
}

/// More connections than a server keeps, none of which sends a request.
pub fn silent_clients(address: &str) -> Result<Vec<TcpStream>> {
    (0..520).map(|_| Ok(TcpStream::connect(address)?)).collect()
}

/// Checks that the oldest made room, so that it was not their timeout that let a real client in.
pub fn assert_newest_still_open(clients: &[TcpStream]) -> Result<()> {
    let newest = clients.last().unwrap();
    newest.set_nonblocking(true)?;
    let read = newest.peek(&mut [0]).map_err(|why| why.kind());
    assert_eq!(read, Err(std::io::ErrorKind::WouldBlock));
    Ok(())
}

#[test]
fn silent_connections_do_not_lock_prometheus_out() -> Result<()> {
    let dir = Workdir::new()?;
    dir.configure("")?;
    dir.write("west.yaml", pod_manifest("db", "10.1.0.1"))?;
    let _export = dir.watch("west=west.yaml")?;
    let silent = silent_clients(&format!("127.0.0.1:{}", dir.metrics))?;
    assert_has(&dir.page("/metrics")?, "picket_export_cluster_known");
    assert_newest_still_open(&silent)
}
