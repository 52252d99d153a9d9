//! Lists and watches of a cluster that is up.

use std::fs;

use anyhow::Result;
use picket_lab::servers::KubeOptions;
use picket_lab::wait_for;
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_name_a_range_and_a_kubeconfig_are_enough_even_for_two_exports_at_once() -> Result<()> {
    needs_servers!();
    let kube = shared_cluster();
    let tenant = Tenant::new(kube)?;
    let config = format!(
        "[[cluster]]\nname = 'west'\n{POD_RANGE}kubeconfig = {:?}",
        kube.admin_kubeconfig()
    );
    let sites = [Workdir::new()?, Workdir::new()?];
    let mut exports = Vec::new();
    for dir in &sites {
        dir.write("clusters.toml", &config)?;
        exports.push(dir.watch("")?);
    }
    for (dir, mut export) in sites.iter().zip(exports) {
        dir.assert_follows(kube, &tenant)?;
        assert_eq!(export.terminate()?.code(), Some(0));
    }
    assert!(!sites[0].path("policy/.state/west.credential").exists());
    Ok(())
}

#[test]
fn one_export_of_a_live_cluster_equals_that_of_its_dump() -> Result<()> {
    needs_servers!();
    let kube = own_cluster(KubeOptions::default())?;
    let (dir, tenant) = (Workdir::following(&kube)?, Tenant::new(&kube)?);
    tenant.isolate(&kube)?;
    // More than one page of them.
    for number in 0..1001 {
        kube.add_namespace(&format!("empty-{number}"))?;
    }
    dir.spawn(EXPORT)?.finish()?;
    assert_eq!(dir.verdict_on(&tenant), "deny");
    assert!(!dir.path("policy/.state").exists());

    let kinds = "namespaces,pods,services,servicecidrs,replicasets,networkpolicies";
    dir.write(
        "dump.json",
        kube.kubectl(&format!("get {kinds} -A -o json"), "")?,
    )?;
    dir.spawn("export --config clusters.toml west=dump.json --out dumped")?
        .finish()?;
    assert_eq!(
        dir.listing("policy")?.revision,
        dir.listing("dumped")?.revision
    );
    // Only the live export expires.
    assert_eq!(dir.listing("policy")?.live[0].max_stale_seconds, Some(3600));
    assert_eq!(dir.listing("dumped")?.live, []);
    Ok(())
}

#[test]
fn a_change_rewrites_only_its_own_file_and_stores_no_pod_secret() -> Result<()> {
    needs_servers!();
    let kube = shared_cluster();
    let (dir, tenant) = (Workdir::following(kube)?, Tenant::new(kube)?);
    dir.write("east.yaml", pod_manifest("client", "10.2.0.1"))?;
    let _export = dir.watch("east=east.yaml")?;
    let east_file = || {
        let files = fs::read_dir(dir.path("policy")).unwrap().flatten();
        let mut east = files.filter(|f| {
            f.file_name()
                .to_string_lossy()
                .starts_with("endpoints.east")
        });
        east.next().unwrap().metadata().unwrap().modified().unwrap()
    };
    let written = east_file();

    let container = json!({ "name": "main", "image": "none", "env": [{ "name": "KEY", "value": "hunter2" }], "args": ["--key=hunter2"] });
    let pod = json!({ "metadata": { "name": "careless" }, "spec": { "containers": [container] } });
    kube.create(
        &format!("/api/v1/namespaces/{}/pods", tenant.namespace),
        &pod,
    )?;
    let state = || dir.read("policy/.state/west.state").unwrap();
    wait_for("the pod to be stored", || state().contains("careless"))?;
    dir.assert_follows(kube, &tenant)?;

    assert_eq!(east_file(), written);
    assert!(!state().contains("hunter2"));
    assert_eq!(
        (
            dir.mode("policy/.state")?,
            dir.mode("policy/.state/west.state")?
        ),
        (0o700, 0o600)
    );
    Ok(())
}

const ADMIN_POLICIES: &str = "/apis/policy.networking.k8s.io/v1alpha1/adminnetworkpolicies";

#[test]
fn custom_resources_come_and_go_and_an_invalid_one_stops_nothing() -> Result<()> {
    needs_servers!();
    let kube = own_cluster(KubeOptions::default())?;
    let (dir, tenant) = (Workdir::following(&kube)?, Tenant::new(&kube)?);
    let export = dir.watch("")?;
    assert_eq!(dir.verdict_on(&tenant), "allow");

    let (group, plural) = ("policy.networking.k8s.io", "adminnetworkpolicies");
    kube.add_crd(group, "v1alpha1", "AdminNetworkPolicy", plural, "Cluster")?;
    let everyone = json!({ "namespaces": {} });
    let rule = json!({ "action": "Deny", "from": [everyone] });
    let policy = json!({
        "apiVersion": "policy.networking.k8s.io/v1alpha1", "kind": "AdminNetworkPolicy",
        "metadata": { "name": "closed" },
        "spec": { "priority": 1, "subject": everyone, "ingress": [rule] },
    });
    kube.create(ADMIN_POLICIES, &policy)?;
    dir.await_verdict(&tenant, "deny")?;

    // Its last valid version stays in force, across our restart too.
    let broken = json!({ "spec": { "ingress": "none" } });
    kube.call("PATCH", &format!("{ADMIN_POLICIES}/closed"), &broken)?;
    await_log(&export, "its last valid version stays in force")?;
    drop(export);
    assert_has(&dir.failure(EXPORT)?, "west: AdminNetworkPolicy closed");
    let export = dir.watch("")?;
    dir.await_up(true)?;
    assert_has(&export.stderr(), "its last valid version stays in force");
    assert_eq!(dir.verdict_on(&tenant), "deny");

    // An upgraded CRD serves only a version that picket does not know.
    let crd = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{plural}.{group}");
    let mut versions = [0; 2].map(|_| kube.get(&crd).unwrap()["spec"]["versions"][0].take());
    (versions[0]["served"], versions[0]["storage"]) = (false.into(), false.into());
    versions[1]["name"] = "v9".into();
    kube.call("PATCH", &crd, &json!({ "spec": { "versions": versions } }))?;
    let expected = "serves this kind as v9, but picket reads only v1alpha1";
    await_log(&export, expected)?;
    dir.await_up(false)?;
    assert_has(&dir.failure(EXPORT)?, expected);
    assert_eq!(dir.verdict_on(&tenant), "deny");

    kube.kubectl(&format!("delete crd {plural}.{group}"), "")?;
    dir.await_verdict(&tenant, "allow")?;

    // One tenant's object is nested deeper than any parser goes.
    kube.add_crd(
        "specs.smi-spec.io",
        "v1alpha4",
        "TCPRoute",
        "tcproutes",
        "Namespaced",
    )?;
    let deep = format!("{}1{}", "{\"a\":".repeat(200), "}".repeat(200));
    let route = format!(
        r#"{{"apiVersion":"specs.smi-spec.io/v1alpha4","kind":"TCPRoute","metadata":{{"name":"deep"}},"spec":{deep}}}"#
    );
    kube.kubectl("create -f -", &route)?;
    await_log(&export, "TCPRoute west/default/deep")?;
    dir.assert_follows(&kube, &tenant)?;
    dir.await_up(true)?;
    assert_has(
        &dir.page("/metrics")?,
        "picket_export_notices{kind=\"invalid-object\"} 1",
    );
    Ok(())
}

#[test]
fn a_forbidden_kind_is_an_error_and_never_an_empty_list() -> Result<()> {
    needs_servers!();
    let kube = shared_cluster();
    let (dir, tenant) = (Workdir::new()?, Tenant::new(kube)?);
    tenant.isolate(kube)?;
    // An account that may read the built-in kinds alone, since no CRD is installed.
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/narrow";
    let allow = |resources: &[&str]| {
        let groups = ["", "apps", "batch", "discovery.k8s.io", "networking.k8s.io"];
        let rule =
            json!({ "apiGroups": groups, "resources": resources, "verbs": ["list", "watch"] });
        kube.call("PATCH", role, &json!({ "rules": [rule] }))
            .map(|_: Value| ())
    };
    let kinds = [
        "networkpolicies",
        "namespaces",
        "nodes",
        "pods",
        "services",
        "endpointslices",
        "replicasets",
        "jobs",
    ];
    kube.kubectl("create serviceaccount narrow -n picket", "")?;
    kube.kubectl("create clusterrole narrow --verb=list --resource=pods", "")?;
    kube.kubectl(
        "create clusterrolebinding narrow --clusterrole=narrow --serviceaccount=picket:narrow",
        "",
    )?;
    allow(&kinds[1..])?;
    dir.login(kube, &kube.url(), "narrow")?;
    dir.configure("kubeconfig = 'narrow.kubeconfig'")?;

    let forbidden = "networkpolicies.networking.k8s.io: 403 Forbidden";
    assert_has(&dir.failure(EXPORT)?, forbidden);
    assert!(!dir.path("policy").exists());

    let export = dir.watch("")?;
    await_log(&export, forbidden)?;
    assert_eq!(dir.verdict(&tenant.address(2), &tenant.address(1)), "deny");
    assert_eq!(
        (dir.metric("cluster_known"), dir.metric("cluster_up")),
        (Some(0), Some(0))
    );

    allow(&kinds)?;
    dir.await_up(true)?;
    dir.await_verdict(&tenant, "deny")?;
    assert_eq!(dir.verdict(&tenant.address(2), &tenant.address(1)), "allow");

    // Once the cluster is known, the kind keeps its last state and the others go on.
    drop(export);
    allow(&kinds[1..])?;
    wait_for("RBAC to change", || {
        dir.command(&format!("{EXPORT}-2"))
            .output()
            .is_ok_and(|o| !o.status.success())
    })?;
    let export = dir.watch("")?;
    await_log(&export, forbidden)?;
    kube.add_pod(&tenant.namespace, "late", "web", &tenant.address(3))?;
    let late = format!("west/{}/late", tenant.namespace);
    wait_for("the new pod", || {
        dir.verdict(&late, &tenant.address(1)) == "allow"
    })?;
    assert_eq!(dir.verdict_on(&tenant), "deny");
    assert_eq!(dir.metric("cluster_up"), Some(0));
    Ok(())
}

#[test]
fn a_peer_cannot_take_over_another_clusters_address() -> Result<()> {
    needs_servers!();
    const VICTIMS: [&str; 3] = ["10.7.0.1", "10.7.0.2", "10.7.0.3"];
    const VICTIM: &str = VICTIMS[0];
    let kube = &own_cluster(KubeOptions::default())?;
    let (dir, tenant) = (Workdir::following(kube)?, Tenant::new(kube)?);
    let vaults = VICTIMS.map(|address| pod_manifest(&format!("vault-{address}"), address));
    dir.write("east.yaml", vaults.join("---\n") + DENY_ALL)?;
    dir.configure(
        "kubeconfig = 'box.kubeconfig'\n[[cluster]]\nname = 'east'\npod_cidrs = ['10.7.0.0/16']",
    )?;
    let export = dir.watch("east=east.yaml")?;

    let namespace = &tenant.namespace;
    kube.add_pod(namespace, "thief", "web", VICTIM)?;
    let status = json!({ "addresses": [{ "type": "InternalIP", "address": VICTIMS[1] }] });
    let node = json!({ "metadata": { "name": "thief" }, "spec": { "podCIDR": "10.7.0.0/24" }, "status": status });
    kube.create("/api/v1/nodes", &node)?;
    let spec = json!({ "ports": [{ "port": 80 }], "externalIPs": [VICTIMS[2]], "selector": { "app": "db" } });
    let service = json!({ "metadata": { "name": "thief" }, "spec": spec });
    kube.create(
        &format!("/api/v1/namespaces/{namespace}/services"),
        &service,
    )?;

    // A Liqo twin of a pod that east does not report as hosted.
    let labels = json!({ "liqo.io/type": "virtual-node", "liqo.io/remote-cluster-id": "east" });
    kube.create(
        "/api/v1/nodes",
        &json!({ "metadata": { "name": "virtual", "labels": labels } }),
    )?;
    let twin = json!({
        "metadata": { "name": "twin", "labels": { "liqo.io/shadowPod": "true" } },
        "spec": { "nodeName": "virtual", "containers": [{ "name": "main", "image": "none" }] },
    });
    kube.create(&format!("/api/v1/namespaces/{namespace}/pods"), &twin)?;
    kube.set_address(namespace, "twin", VICTIM)?;
    await_log(
        &export,
        "not the twin of a pod that `east` reports as hosted",
    )?;

    // A Service whose backend is the victim is no way round the victim's policy.
    let spec = json!({ "ports": [{ "port": 80 }], "clusterIP": "10.96.7.7" });
    let service = json!({ "metadata": { "name": "front" }, "spec": spec });
    kube.create(
        &format!("/api/v1/namespaces/{namespace}/services"),
        &service,
    )?;
    let slice = json!({
        "metadata": { "name": "front", "labels": { "kubernetes.io/service-name": "front" } },
        "addressType": "IPv4", "endpoints": [{ "addresses": [VICTIM] }], "ports": [{ "name": "", "port": 80 }],
    });
    kube.create(
        &format!("/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices"),
        &slice,
    )?;
    for origin in [
        format!("Pod west/{namespace}/thief"),
        "Node west/thief".into(),
        format!("Service west/{namespace}/thief"),
    ] {
        await_log(&export, &origin)?;
    }
    wait_for("the slice", || {
        dir.read("policy/.state/west.state")
            .is_ok_and(|s| s.contains("addressType"))
    })?;
    dir.assert_follows(kube, &tenant)?;

    let web = tenant.address(1);
    for victim in VICTIMS {
        let explanation = dir.spawn(&format!("explain --policy policy {web} {victim} tcp/80"))?;
        assert_has(
            &explanation.finish()?,
            &format!("east/default/vault-{victim}"),
        );
        assert_eq!(dir.verdict(&web, victim), "deny");
    }
    assert_eq!(dir.verdict(&web, "10.96.7.7"), "deny");
    assert_eq!(dir.verdict(VICTIM, &web), "allow");
    Ok(())
}
