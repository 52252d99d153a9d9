//! Kinds that picket does not enforce, or may not read.

use anyhow::Result;
use hyper::StatusCode;
use picket_export::UnsupportedKind;
use picket_lab::wait_for;
use serde_json::json;

use crate::interceptor::Action;
use crate::support::*;

pub const REMEDY: &str = "kubectl apply -f deploy/kubernetes/reader.yaml";

pub fn has_series(dir: &Workdir, metric: &str, kind: &str) -> bool {
    let series = format!("picket_export_{metric}{{cluster=\"west\",kind=\"{kind}\"}} 1");
    dir.page("/metrics")
        .is_ok_and(|page| page.contains(&series))
}

#[test]
fn unsupported_policies_are_reported_and_an_old_role_or_relay_keeps_the_border() -> Result<()> {
    needs_servers!();
    const SERVER: &str = "Server.policy.linkerd.io";
    let kube = compacting_cluster();
    let ((dir, server), tenant) = (Workdir::intercepted(kube)?, Tenant::new(kube)?);
    tenant.isolate(kube)?;
    kube.add_crd("policy.linkerd.io", "v1", "Server", "servers", "Namespaced")?;
    kube.add_crd("cilium.io", "v2", "CiliumNode", "ciliumnodes", "Cluster")?;
    let export_once = || {
        let mut export = dir.spawn(EXPORT)?;
        assert!(export.wait()?.success(), "{}", export.stderr());
        assert_eq!(dir.verdict_on(&tenant), "deny");
        anyhow::Ok(export.stderr())
    };
    assert!(!export_once()?.contains("linkerd"));

    let export = dir.watch("")?;
    let policy = json!({ "apiVersion": "policy.linkerd.io/v1", "kind": "Server", "metadata": { "name": "a" } });
    kube.create(
        "/apis/policy.linkerd.io/v1/namespaces/default/servers",
        &policy,
    )?;
    wait_for("the metric", || {
        has_series(&dir, "unsupported_kind", SERVER)
    })?;
    let notice = format!("{SERVER} west/*: the cluster has policies of this kind");
    await_log(&export, &notice)?;
    drop(export);
    assert_has(&export_once()?, &notice);

    // The notice is part of the stored state.
    server.set(|_| Some(Action::fail(StatusCode::BAD_GATEWAY, None)));
    let export = dir.watch("")?;
    assert_has(&export.stderr(), &notice);
    drop(export);

    // An older proxy or agent refuses the kinds and groups that it does not know.
    server.set(|target| {
        let is_new = target.contains("cilium.io") || target.contains("servicecidrs");
        is_new.then(|| Action::fail(StatusCode::FORBIDDEN, None))
    });
    assert_has(&export_once()?, REMEDY);

    server.set(|_| None);
    kube.kubectl("apply -f -", include_str!("../data/first-reader.yaml"))?;
    kube.kubectl("create serviceaccount first -n picket", "")?;
    kube.kubectl(
        "create clusterrolebinding first --clusterrole=first-reader --serviceaccount=picket:first",
        "",
    )?;
    dir.login(kube, &kube.url(), "first")?;
    dir.configure("kubeconfig = 'first.kubeconfig'")?;
    let export = dir.watch("")?;
    dir.await_up(true)?;
    tenant.release(kube)?;
    dir.await_verdict(&tenant, "allow")?;
    let installed = picket_export::Kind::ALL.iter();
    let installed = installed.filter(|kind| matches!(kind.name(), "CiliumNode" | "ServiceCIDR"));
    let new_kinds = installed.map(|kind| format!("{}.{}", kind.name(), kind.group()));
    let new_kinds: Vec<_> = new_kinds.chain([SERVER.into()]).collect();
    let is_unreadable = |kind: &String| has_series(&dir, "unreadable_kind", kind);
    wait_for("the metrics", || new_kinds.iter().all(is_unreadable))?;
    await_log(&export, REMEDY)?;

    kube.kubectl("create clusterrolebinding second --clusterrole=picket-reader --serviceaccount=picket:first", "")?;
    wait_for("the new role", || !new_kinds.iter().any(is_unreadable))
}

#[test]
fn files_report_the_same_kinds_with_control_characters_escaped() -> Result<()> {
    let dir = Workdir::new()?;
    dir.configure("")?;
    let kinds = UnsupportedKind::ALL.iter().map(|it| (it.group, it.name));
    let manifests = kinds.chain([("a.test", "OddNetworkPolicy")]).map(|(group, kind)| {
        let object = json!({ "apiVersion": format!("{group}/v1"), "kind": kind, "metadata": { "name": "a\u{7}\u{1b}[2J" } });
        format!("---\n{object}\n")
    });
    dir.write(
        "west.yaml",
        pod_manifest("db", "10.1.0.1") + &String::from_iter(manifests),
    )?;
    // More notices than a cluster may have, of the kind that sorts first.
    let many = (0..1001).map(|n| {
        format!("---\n{{apiVersion: a/v1, kind: ANetworkPolicy, metadata: {{name: p{n}}}}}\n")
    });
    dir.write("many.yaml", String::from_iter(many))?;
    let export = dir.watch("west=west.yaml west=many.yaml")?;
    for UnsupportedKind { group, name, .. } in UnsupportedKind::ALL {
        assert!(
            has_series(&dir, "unsupported_kind", &format!("{name}.{group}")),
            "{name}"
        );
    }
    assert!(has_series(
        &dir,
        "unsupported_kind",
        "OddNetworkPolicy.a.test"
    ));
    assert_has(&export.stderr(), r"west/a\u{7}");
    let output = dir.page("/metrics")? + &export.stderr();
    assert!(!output.contains(['\u{1b}', '\u{7}']));
    Ok(())
}
