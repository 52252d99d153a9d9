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
    let (dir, tenant) = (Workdir::following(&kube)?, Tenant::new(&kube)?);
    let (web, db) = (tenant.address(1), tenant.address(2));
    dir.write("east.yaml", pod_manifest("client", "10.2.0.1"))?;
    let mut export = dir.watch("east=east.yaml")?;
    // It comes by the watch, after the first state was stored.
    tenant.isolate(&kube)?;
    dir.await_verdict(&tenant, "deny")?;

    kube.stop();
    dir.await_up(false)?;
    let revision = dir.listing("policy")?.revision;
    export.kill()?;
    let export = dir.watch("east=east.yaml")?;
    await_log(&export, "west: cannot reach")?;
    assert_eq!(dir.listing("policy")?.revision, revision);
    assert_eq!(
        [dir.verdict("10.2.0.1", &db), dir.verdict("10.2.0.1", &web)],
        ["deny", "allow"]
    );
    assert!(dir.metric("cluster_last_sync_timestamp_seconds") > Some(0));

    dir.write("east.yaml", pod_manifest("client", "10.2.0.1") + DENY_ALL)?;
    wait_for("east's new policy", || {
        dir.verdict(&web, "10.2.0.1") == "deny"
    })?;

    kube.resume()?;
    tenant.release(&kube)?;
    dir.assert_follows(&kube, &tenant)?;

    // And a restart under a running export, during which no revision may lose the policy.
    tenant.isolate(&kube)?;
    dir.await_verdict(&tenant, "deny")?;
    let writes = || dir.series("picket_export_writes_total{result=\"success\"}");
    let (written, lists) = (writes(), dir.metric("lists_total"));
    kube.stop();
    kube.resume()?;
    wait_for("a new list", || dir.metric("lists_total") > lists)?;
    dir.await_up(true)?;
    assert_eq!(writes(), written);
    Ok(())
}

#[test]
fn the_first_stored_state_carries_the_time_of_its_list() -> Result<()> {
    needs_servers!();
    let (dir, fault_proxy) = Workdir::following_through_fault_proxy(shared_cluster())?;
    let began = now();
    dir.watch("")?.kill()?;

    fault_proxy.close();
    let _export = dir.watch("")?;
    assert!(dir.metric("cluster_last_sync_timestamp_seconds") >= Some(began));
    Ok(())
}

#[test]
fn a_silent_link_is_noticed_and_what_was_missed_is_caught_up() -> Result<()> {
    needs_servers!();
    let kube = shared_cluster();
    let (dir, fault_proxy) = Workdir::following_through_fault_proxy(kube)?;
    let tenant = Tenant::new(kube)?;
    tenant.isolate(kube)?;
    let export = dir.watch("")?;
    dir.await_up(true)?;

    fault_proxy.close();
    tenant.release(kube)?;
    await_log(&export, "west: no answer")?;
    assert_eq!(dir.metric("cluster_up"), Some(0));
    assert_eq!(dir.verdict_on(&tenant), "deny");

    fault_proxy.open();
    dir.assert_follows(kube, &tenant)?;

    // A firewall that forgets its connections is silent only on those. The probe notices that too,
    // so that nothing waits for a watch's own deadline.
    let noticed = || export.stderr().matches("west: no answer").count();
    let before = noticed();
    fault_proxy.open();
    tenant.isolate(kube)?;
    dir.await_verdict(&tenant, "deny")?;
    assert!(noticed() > before, "{}", export.stderr());
    Ok(())
}

#[test]
fn a_cluster_never_seen_or_with_damaged_state_is_closed_off() -> Result<()> {
    needs_servers!();
    let kube = shared_cluster();
    let (dir, fault_proxy) = Workdir::following_through_fault_proxy(kube)?;
    let tenant = Tenant::new(kube)?;
    dir.write("east.yaml", pod_manifest("a", "10.2.0.1"))?;
    dir.write("north.yaml", pod_manifest("b", "10.3.0.1"))?;
    let (web, others) = (tenant.address(1), "east=east.yaml north=north.yaml");
    let verdicts = || {
        [
            ("10.2.0.1", &*web),
            (&web, "10.2.0.1"),
            ("10.2.0.1", "10.3.0.1"),
        ]
        .map(|(a, b)| dir.verdict(a, b))
    };

    fault_proxy.close();
    let export = dir.watch(others)?;
    assert_eq!(verdicts(), ["deny", "deny", "allow"]);
    await_log(&export, "cluster west: it has never been read")?;
    fault_proxy.open();
    wait_for("west to be read", || verdicts() == ["allow"; 3])?;

    // A batch that a crash cut short does not count.
    drop(export);
    fault_proxy.close();
    let state = dir.read("policy/.state/west.state")?;
    let deletion =
        json!({ "delete": { "resource": "pods", "namespace": tenant.namespace, "name": "db" } });
    dir.write(
        "policy/.state/west.state",
        format!("{state}{deletion}\n{{\"commit\":{{\"syn"),
    )?;
    drop(dir.watch(others)?);
    assert_eq!(dir.verdict_on(&tenant), "allow");

    dir.write(
        "policy/.state/west.state",
        state.replacen("\"put\"", "\"pot\"", 1),
    )?;
    let export = dir.watch(others)?;
    assert_has(&export.stderr(), "its last state is lost");
    assert_eq!(verdicts(), ["deny", "deny", "allow"]);
    Ok(())
}

#[test]
fn a_410_leads_to_a_new_list() -> Result<()> {
    needs_servers!();
    // With no cache, a watch that resumes from before a compaction is told that it is gone. The
    // watch of a quiet kind resumes from its list, and the server is asked to end it in 30 seconds.
    let kube = compacting_cluster();
    let (dir, tenant) = (Workdir::following(kube)?, Tenant::new(kube)?);
    tenant.isolate(kube)?;
    let export = dir.watch("")?;
    await_log(
        &export,
        "networkpolicies.networking.k8s.io: listing again after 410 Gone",
    )?;
    assert_eq!(dir.verdict_on(&tenant), "deny");
    tenant.release(kube)?;
    dir.assert_follows(kube, &tenant)
}

#[test]
fn a_state_that_picket_0_1_0_stored_is_restored() -> Result<()> {
    let dir = Workdir::new()?;
    let silent_server = std::net::TcpListener::bind("127.0.0.1:0")?;
    picket_lab::servers::Authority::new(&dir.path(""))?;
    dir.write("token", "unused")?;
    dir.configure(&format!(
        "server = 'https://{}'\nca_file = 'ca.crt'\ntoken_file = 'token'",
        silent_server.local_addr()?
    ))?;
    fs::create_dir_all(dir.path("policy/.state"))?;
    dir.write(
        "policy/.state/west.state",
        include_str!("../data/first-release.state"),
    )?;
    let _export = dir.watch("")?;
    let verdicts = [
        ("192.0.2.1", "west/default/web"),
        ("west/default/web", "192.0.2.1"),
    ];
    assert_eq!(
        verdicts.map(|(from, to)| dir.verdict(from, to)),
        ["deny", "allow"]
    );
    assert_eq!(
        dir.metric("cluster_last_sync_timestamp_seconds"),
        Some(1_798_618_736)
    );
    Ok(())
}
