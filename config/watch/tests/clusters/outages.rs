//! Clusters and links that go away.

use std::fs;

use anyhow::Result;
use picket_lab::servers::KubeOptions;
use picket_lab::wait_for;
use serde_json::json;

use crate::support::*;

#[test]
fn a_stopped_api_server_keeps_its_state_across_our_restart_while_others_go_on() -> Result<()> {
    needs_servers!();
    let mut kube = own_cluster(KubeOptions::default())?;
    let (site, tenant) = (Site::following(&kube)?, Tenant::new(&kube)?);
    let (web, db) = (tenant.address(1), tenant.address(2));
    site.write("east.yaml", pod_manifest("client", "10.2.0.1"))?;
    let mut export = site.watch("east=east.yaml")?;
    // It comes by the watch, after the first state was stored.
    tenant.isolate(&kube)?;
    site.await_verdict(&tenant, "deny")?;

    kube.stop();
    site.await_up(false)?;
    let index = site.read("policy/index.toml")?;
    export.kill()?;
    let export = site.watch("east=east.yaml")?;
    await_log(&export, "west: cannot reach")?;
    assert_eq!(site.read("policy/index.toml")?, index);
    assert_eq!(
        [
            site.verdict("10.2.0.1", &db),
            site.verdict("10.2.0.1", &web)
        ],
        ["deny", "allow"]
    );
    assert!(site.metric("cluster_last_sync_timestamp_seconds") > Some(0));

    site.write("east.yaml", pod_manifest("client", "10.2.0.1") + DENY_ALL)?;
    wait_for("east's new policy", || {
        site.verdict(&web, "10.2.0.1") == "deny"
    })?;

    kube.resume()?;
    tenant.release(&kube)?;
    site.follows(&kube, &tenant)?;

    // And a restart under a running export, during which no revision may lose the policy.
    tenant.isolate(&kube)?;
    site.await_verdict(&tenant, "deny")?;
    let (index, lists) = (site.path("policy/index.toml"), site.metric("lists_total"));
    let written = fs::metadata(&index)?.modified()?;
    kube.stop();
    kube.resume()?;
    wait_for("a new list", || site.metric("lists_total") > lists)?;
    site.await_up(true)?;
    assert_eq!(fs::metadata(&index)?.modified()?, written);
    Ok(())
}

#[test]
fn the_first_stored_state_carries_the_time_of_its_list() -> Result<()> {
    needs_servers!();
    let (site, fault_proxy) = Site::following_through_fault_proxy(shared_cluster())?;
    let began = now();
    site.watch("")?.kill()?;

    fault_proxy.close();
    let _export = site.watch("")?;
    assert!(site.metric("cluster_last_sync_timestamp_seconds") >= Some(began));
    Ok(())
}

#[test]
fn a_silent_link_is_noticed_and_what_was_missed_is_caught_up() -> Result<()> {
    needs_servers!();
    let kube = shared_cluster();
    let (site, fault_proxy) = Site::following_through_fault_proxy(kube)?;
    let tenant = Tenant::new(kube)?;
    tenant.isolate(kube)?;
    let export = site.watch("")?;
    site.await_up(true)?;

    fault_proxy.close();
    tenant.release(kube)?;
    await_log(&export, "west: no answer")?;
    assert_eq!(site.metric("cluster_up"), Some(0));
    assert_eq!(site.verdict_on(&tenant), "deny");

    fault_proxy.open();
    site.follows(kube, &tenant)?;

    // A firewall that forgets its connections is silent only on those. The probe notices that too,
    // so that nothing waits for a watch's own deadline.
    let noticed = || export.stderr().matches("west: no answer").count();
    let before = noticed();
    fault_proxy.open();
    tenant.isolate(kube)?;
    site.await_verdict(&tenant, "deny")?;
    assert!(noticed() > before, "{}", export.stderr());
    Ok(())
}

#[test]
fn a_cluster_never_seen_or_with_damaged_state_is_closed_off() -> Result<()> {
    needs_servers!();
    let kube = shared_cluster();
    let (site, fault_proxy) = Site::following_through_fault_proxy(kube)?;
    let tenant = Tenant::new(kube)?;
    site.write("east.yaml", pod_manifest("a", "10.2.0.1"))?;
    site.write("north.yaml", pod_manifest("b", "10.3.0.1"))?;
    let (web, others) = (tenant.address(1), "east=east.yaml north=north.yaml");
    let verdicts = || {
        [
            ("10.2.0.1", &*web),
            (&web, "10.2.0.1"),
            ("10.2.0.1", "10.3.0.1"),
        ]
        .map(|(a, b)| site.verdict(a, b))
    };

    fault_proxy.close();
    let export = site.watch(others)?;
    assert_eq!(verdicts(), ["deny", "deny", "allow"]);
    await_log(&export, "cluster west: it has never been read")?;
    fault_proxy.open();
    wait_for("west to be read", || verdicts() == ["allow"; 3])?;

    // A batch that a crash cut short does not count.
    drop(export);
    fault_proxy.close();
    let state = site.read("policy/.state/west.state")?;
    let deletion =
        json!({ "delete": { "resource": "pods", "namespace": tenant.namespace, "name": "db" } });
    site.write(
        "policy/.state/west.state",
        format!("{state}{deletion}\n{{\"commit\":{{\"syn"),
    )?;
    drop(site.watch(others)?);
    assert_eq!(site.verdict_on(&tenant), "allow");

    site.write(
        "policy/.state/west.state",
        state.replacen("\"put\"", "\"pot\"", 1),
    )?;
    let export = site.watch(others)?;
    assert_has(&export.stderr(), "its last state is lost");
    assert_eq!(verdicts(), ["deny", "deny", "allow"]);
    Ok(())
}

#[test]
fn a_410_leads_to_a_new_list() -> Result<()> {
    needs_servers!();
    // With no cache, a watch that resumes from before a compaction is told that it is gone. The
    // watch of a quiet kind resumes from its list, and the server is asked to end it in 30 seconds.
    let flags = ["--watch-cache=false", "--etcd-compaction-interval=1s"]
        .map(String::from)
        .into();
    let kube = own_cluster(KubeOptions {
        flags,
        ..KubeOptions::default()
    })?;
    let (site, tenant) = (Site::following(&kube)?, Tenant::new(&kube)?);
    tenant.isolate(&kube)?;
    let export = site.watch("")?;
    await_log(
        &export,
        "networkpolicies.networking.k8s.io: listing again after 410 Gone",
    )?;
    assert_eq!(site.verdict_on(&tenant), "deny");
    tenant.release(&kube)?;
    site.follows(&kube, &tenant)
}
