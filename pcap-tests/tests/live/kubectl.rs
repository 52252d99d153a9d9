//! What the real `kubectl` prints, given to `picket export`.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use pcap_tests::live::picket;
use picket_lab::servers::{Kube, KubeOptions, tool};
use picket_lab::{Process, needs};
use serde_json::json;

const EXPORT_PAGE: &str = include_str!("../../../docs/export.md");

/// Runs `script` in `folder`, with `kubectl` set up for the cluster. Returns all that it prints.
fn shell(kube: &Kube, folder: &Path, script: &str) -> Result<String> {
    let functions = r#"kubectl() { command "$KUBECTL" "$@"; }; picket() { "$PICKET" "$@"; }"#;
    let mut command = Command::new("sh");
    command.args(["-c", &format!("exec 2>&1; {functions}\n{script}")]);
    command
        .env("KUBECTL", tool("kubectl"))
        .env("PICKET", picket());
    command.env("KUBECONFIG", kube.admin_kubeconfig());
    Process::spawn(command.env("HOME", folder).current_dir(folder))?.finish()
}

#[test]
fn the_demo_s_commands_save_a_cluster_and_a_cluster_info_dump_is_refused() -> Result<()> {
    needs!(&tool("etcd"), &tool("kube-apiserver"), &tool("kubectl"));
    let (kube, folder) = (Kube::start(KubeOptions::default())?, tempfile::tempdir()?);
    let shell = |script: &str| shell(&kube, folder.path(), script);
    kube.add_pod("default", "db", "db", "10.1.0.1")?;
    kube.add_policy("default", "closed", "db", &json!([]))?;
    let status = json!({ "addresses": [{ "type": "InternalIP", "address": "192.168.1.1" }] });
    let node = json!({ "metadata": { "name": "worker" }, "status": status });
    kube.create("/api/v1/nodes", &node)?;

    let demo = shell("picket demo")?;
    let lines = demo.lines().filter(|line| line.contains("kubectl"));
    let save = lines.map(str::trim).collect::<Vec<_>>().join("\n");
    ensure!(
        EXPORT_PAGE.contains(&save),
        "docs/export.md should show:\n{save}"
    );
    let save = save
        .strip_suffix("> east.yaml")
        .context("it names no file")?;
    let ask = "picket explain --policy policy east/worker east/default/db tcp/80";
    let export_and_ask = format!("{save} | picket export east=- --out policy && {ask}");
    let answer = shell(&export_and_ask)?;
    ensure!(answer.contains("2 endpoints"), "{answer}");
    let answer = shell(&ask.replace("east/worker", "8.8.8.8"))?;
    ensure!(answer.starts_with("DENY"), "{answer}");

    // The cluster had none of the optional CRDs so far.
    let (group, plural) = ("policy.networking.k8s.io", "adminnetworkpolicies");
    kube.add_crd(group, "v1alpha1", "AdminNetworkPolicy", plural, "Cluster")?;
    let policy = json!({
        "apiVersion": format!("{group}/v1alpha1"), "kind": "AdminNetworkPolicy",
        "metadata": { "name": "from-crd" },
        "spec": { "priority": 1, "subject": { "namespaces": {} } },
    });
    kube.create(&format!("/apis/{group}/v1alpha1/{plural}"), &policy)?;
    let (kind, plural) = ("Server", "servers");
    kube.add_crd("policy.linkerd.io", "v1", kind, plural, "Namespaced")?;
    let policy =
        json!({ "apiVersion": "policy.linkerd.io/v1", "kind": kind, "metadata": { "name": "a" } });
    kube.create(
        &format!("/apis/policy.linkerd.io/v1/namespaces/default/{plural}"),
        &policy,
    )?;
    let log = shell(&format!(
        "{save} | tee east.yaml | picket export east=- --out policy"
    ))?;
    ensure!(log.contains(kind), "no warning in: {log}");
    shell("grep 'name: from-crd' east.yaml")?;

    let dumps = "kubectl cluster-info dump -A > json.txt; cp json.txt json.yaml
        kubectl cluster-info dump -A -o yaml > dump.yaml
        kubectl cluster-info dump -A --output-directory folder";
    shell(dumps)?;
    for path in ["json.txt", "json.yaml", "dump.yaml", "folder"] {
        let error = shell(&format!("! picket export east={path} --out policy"))?;
        ensure!(
            error.contains("`kubectl cluster-info dump`, which has no"),
            "{error}"
        );
    }
    Ok(())
}
