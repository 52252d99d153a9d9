//! Access with a ServiceAccount token.

use std::fs;

use anyhow::Result;
use picket_lab::servers::Kube;
use picket_lab::wait_for;
use serde_json::json;

use crate::support::*;

/// A token as the cluster would issue it, but of a lifetime that it refuses to.
fn token_between(kube: &Kube, start: i64, end: i64) -> Result<String> {
    let account = kube.get("/api/v1/namespaces/picket/serviceaccounts/box")?;
    let owner = json!({ "namespace": "picket", "serviceaccount": { "name": "box", "uid": account["metadata"]["uid"] } });
    let claims = json!({
        "iss": kube.url(), "aud": [kube.url()], "sub": "system:serviceaccount:picket:box",
        "iat": start, "nbf": start, "exp": end, "kubernetes.io": owner,
    });
    sign(
        &fs::read_to_string(kube.account_key())?,
        &json!({ "alg": "ES256" }),
        &claims,
    )
}

fn site_with_token_file(kube: &Kube) -> Result<Workdir> {
    let (dir, url, ca_file) = (Workdir::new()?, kube.url(), kube.authority.ca_file());
    dir.configure(&format!(
        "server = '{url}'\nca_file = {ca_file:?}\ntoken_file = 'token'"
    ))?;
    Ok(dir)
}

#[test]
fn an_expired_token_keeps_the_last_state_until_its_file_rotates() -> Result<()> {
    needs_servers!();
    let kube = shared_cluster();
    let (dir, tenant) = (site_with_token_file(kube)?, Tenant::new(kube)?);
    let good = kube.token("picket", "box")?;
    dir.write("token", format!("\u{feff}{good}\r\n"))?;
    tenant.isolate(kube)?;
    let export = dir.watch("")?;
    assert_eq!(dir.verdict_on(&tenant), "deny");

    let expired = token_between(kube, now() - 7200, now() - 3600)?;
    dir.write("token", &expired)?;
    await_log(&export, "west: 401 Unauthorized")?;
    // The open watches went with the token.
    tenant.release(kube)?;
    let errors = dir.metric("errors_total");
    wait_for("two more attempts", || {
        dir.metric("errors_total") > errors.map(|n| n + 1)
    })?;
    assert_eq!(dir.verdict_on(&tenant), "deny");
    assert_eq!(dir.metric("cluster_up"), Some(0));

    dir.write("token", &good)?;
    dir.assert_follows(kube, &tenant)?;
    dir.assert_follows_plugin(&tenant)?;
    assert!(!export.stderr().contains(&good) && !export.stderr().contains(&expired));
    Ok(())
}

#[test]
fn a_token_past_half_its_life_is_renewed_and_the_new_one_outlives_a_restart() -> Result<()> {
    needs_servers!();
    let kube = shared_cluster();
    let (dir, tenant) = (site_with_token_file(kube)?, Tenant::new(kube)?);
    let (end, expiry) = (now() + 200, "credential_expiry_timestamp_seconds");
    let first = token_between(kube, end - 600, end)?;
    dir.write("token", &first)?;
    let export = dir.watch("")?;
    wait_for("a later expiry", || dir.metric(expiry) > Some(end))?;
    let renewed = dir.metric(expiry);
    assert_eq!(dir.read("token")?, first);
    assert_eq!(dir.mode("policy/.state/west.credential")?, 0o600);

    drop(export);
    let export = dir.watch("")?;
    dir.assert_follows(kube, &tenant)?;
    assert_eq!(dir.metric(expiry), renewed);
    assert!(!export.stderr().contains("renewed"));

    // It is the stored one that is sent: spoil it, and the server refuses.
    let stored = dir.read("policy/.state/west.credential")?;
    dir.write(
        "policy/.state/west.credential",
        stored.replace("\"}", "AAAA\"}"),
    )?;
    await_log(&export, "401 Unauthorized")
}

#[test]
fn a_kubeconfig_runs_its_plugin_only_if_the_operator_allows_it() -> Result<()> {
    needs_servers!();
    let kube = shared_cluster();
    let (dir, tenant) = (Workdir::new()?, Tenant::new(kube)?);
    let credential =
        json!({ "kind": "ExecCredential", "status": { "token": kube.token("picket", "box")? } });
    dir.write("plugin", format!("echo >>runs\necho '{credential}'\n"))?;
    let exec = json!({ "apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["plugin"] });
    dir.write(
        "kubeconfig",
        kube.kubeconfig(&kube.url(), &json!({ "exec": exec })),
    )?;

    dir.configure("kubeconfig = 'kubeconfig'")?;
    assert_has(&dir.failure(EXPORT)?, "set `allow_exec = true`");
    assert!(!dir.path("runs").exists());

    dir.configure("kubeconfig = 'kubeconfig'\nallow_exec = true")?;
    dir.spawn(EXPORT)?.finish()?;
    assert_eq!(dir.verdict_on(&tenant), "allow");
    assert_eq!(dir.read("runs")?, "\n");
    Ok(())
}

#[test]
fn a_kubeconfig_reads_a_token_file_only_if_the_operator_allows_it() -> Result<()> {
    needs_servers!();
    let (kube, dir) = (shared_cluster(), Workdir::new()?);
    dir.write("token", kube.token("picket", "box")?)?;
    let user = json!({ "tokenFile": "token" });
    dir.write("kubeconfig", kube.kubeconfig(&kube.url(), &user))?;
    dir.configure("kubeconfig = 'kubeconfig'")?;
    assert_has(&dir.failure(EXPORT)?, "set `allow_files = true`");
    dir.configure("kubeconfig = 'kubeconfig'\nallow_files = true")?;
    dir.spawn(EXPORT)?.finish().map(drop)
}

#[test]
fn a_server_with_another_authoritys_certificate_is_refused() -> Result<()> {
    needs_servers!();
    let (kube, dir) = (shared_cluster(), Workdir::new()?);
    picket_lab::servers::Authority::new(&dir.path(""))?;
    dir.write("token", kube.token("picket", "box")?)?;
    dir.configure(&format!(
        "server = '{}'\nca_file = 'ca.crt'\ntoken_file = 'token'",
        kube.url()
    ))?;
    assert_has(&dir.failure(EXPORT)?, "invalid peer certificate");
    Ok(())
}
