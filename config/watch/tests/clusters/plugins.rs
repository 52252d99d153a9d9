//! The kinds of network plugins and meshes: absent, installed later, and under an earlier role.

use std::fs;

use anyhow::Result;
use hyper::StatusCode;
use picket_lab::servers::KubeOptions;
use picket_lab::wait_for;
use serde_json::json;

use crate::interceptor::Action;
use crate::kinds::{REMEDY, has_series};
use crate::support::*;

const CILIUM: &str = "CiliumNetworkPolicy.cilium.io";

#[test]
fn plugins_cost_nothing_until_installed_and_an_earlier_role_keeps_the_border() -> Result<()> {
    needs_servers!();
    let kube = own_cluster(KubeOptions::default())?;
    kube.kubectl("apply -f -", include_str!("../data/second-reader.yaml"))?;
    let (dir, server) = Workdir::intercepted(&kube)?;
    dir.configure("kubeconfig = 'box.kubeconfig'\nistio_mesh = true")?;
    let [by_cilium, by_calico, by_istio] = [(); 3].map(|()| Tenant::new(&kube).unwrap());
    let export = dir.watch("")?;
    dir.await_up(true)?;
    server.set(|_| None);
    wait_for("three health checks", || {
        server.requests("/apis ").len() > 2
    })?;
    for part in ["cilium", "calico", "antrea", "istio", "serviceaccounts"] {
        assert!(server.requests(part).is_empty(), "{part}");
    }
    assert!(!export.stderr().contains(REMEDY), "{}", export.stderr());

    for group in ["cilium.io", "crd.projectcalico.org", "security.istio.io"] {
        add_crds(&kube, group)?;
    }
    by_cilium.isolate_with_cilium(&kube)?;
    // Without its Tier, which the earlier role hides, this policy would be invalid.
    let objects = format!(
        "{{apiVersion: crd.projectcalico.org/v1, kind: Tier, metadata: {{name: first}}, spec: {{order: 1}}}}
---
{{apiVersion: crd.projectcalico.org/v1, kind: NetworkPolicy, metadata: {{name: first.a, namespace: {}}},
  spec: {{tier: first, types: [Ingress], ingress: [{{action: Deny}}]}}}}
---
{{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy, metadata: {{name: a, namespace: {}}}, spec: {{}}}}",
        by_calico.namespace, by_istio.namespace
    );
    kube.kubectl("create -f -", &format!("---\n{objects}"))?;
    dir.await_verdict(&by_istio, "deny")?;
    let kinds = [
        CILIUM,
        "NetworkPolicy.crd.projectcalico.org",
        "ServiceAccount",
        "AuthorizationPolicy.security.istio.io",
    ];
    let is_unreadable = |kind: &&str| has_series(&dir, "unreadable_kind", kind);
    wait_for("the notices", || kinds.iter().all(is_unreadable))?;
    dir.await_up(true)?;
    let verdicts = || [&by_cilium, &by_calico].map(|tenant| dir.verdict_on(tenant));
    assert_eq!(verdicts(), ["allow"; 2]);
    let mut once = dir.spawn(&format!("{EXPORT}-once"))?;
    assert!(once.wait()?.success(), "{}", once.stderr());
    let log = once.stderr();
    let notice = log.lines().find(|line| line.contains(CILIUM)).unwrap();
    assert_has(notice, "does not follow Cilium's policies");
    assert_has(notice, REMEDY);

    let role = fs::read_to_string(format!("{DEPLOY}/kubernetes/reader.yaml"))?;
    kube.kubectl("apply -f -", &role)?;
    wait_for("the new role", || !kinds.iter().any(is_unreadable))?;
    assert_eq!(verdicts(), ["deny"; 2]);
    wait_for("a watch of ServiceAccounts", || {
        !server.requests("/serviceaccounts?watch").is_empty()
    })?;
    drop(export);

    // Calico's own API server is not asked for objects, and may be down.
    add_crds(&kube, "projectcalico.org")?;
    let profiles = || json!({ "resources": [{ "name": "profiles" }] }).to_string();
    for is_down in [false, true] {
        server.set(move |target| {
            target
                .contains("/projectcalico.org/")
                .then(|| match is_down {
                    true => Action::fail(StatusCode::SERVICE_UNAVAILABLE, None),
                    false => Action::stream([profiles()].into_iter(), false),
                })
        });
        dir.spawn(EXPORT)?.finish()?;
        assert!(server.requests("/projectcalico.org/v3/").is_empty());
        assert_eq!(verdicts(), ["deny"; 2]);
    }
    Ok(())
}

#[test]
fn a_state_from_before_the_plugins_were_read_is_restored_and_then_completed() -> Result<()> {
    needs_servers!();
    let (dir, link) = Workdir::following_through_fault_proxy(shared_cluster())?;
    fs::create_dir_all(dir.path("policy/.state"))?;
    let state = include_str!("../data/second-release.state");
    dir.write("policy/.state/west.state", state)?;
    link.close();
    let _export = dir.watch("")?;
    assert_eq!(dir.verdict("192.0.2.1", "west/default/web"), "allow");
    assert!(has_series(&dir, "unsupported_kind", CILIUM));

    link.open();
    wait_for("the notice to go", || {
        !has_series(&dir, "unsupported_kind", CILIUM)
    })?;
    dir.await_up(true)
}
