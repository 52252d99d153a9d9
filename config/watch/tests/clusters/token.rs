//! The way in by a ServiceAccount's token.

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

fn site_with_token_file(kube: &Kube) -> Result<Site> {
    let (site, url, ca_file) = (Site::new()?, kube.url(), kube.authority.ca_file());
    site.configure(&format!(
        "server = '{url}'\nca_file = {ca_file:?}\ntoken_file = 'token'"
    ))?;
    Ok(site)
}

#[test]
fn an_expired_token_keeps_the_last_state_until_its_file_rotates() -> Result<()> {
    needs_servers!();
    let kube = shared_cluster();
    let (site, tenant) = (site_with_token_file(kube)?, Tenant::new(kube)?);
    let good = kube.token("picket", "box")?;
    site.write("token", format!("\u{feff}{good}\r\n"))?;
    tenant.isolate(kube)?;
    let export = site.watch("")?;
    assert_eq!(site.verdict_on(&tenant), "deny");

    let expired = token_between(kube, now() - 7200, now() - 3600)?;
    site.write("token", &expired)?;
    await_log(&export, "west: 401 Unauthorized")?;
    // The open watches went with the token.
    tenant.release(kube)?;
    let errors = site.metric("errors_total");
    wait_for("two more attempts", || {
        site.metric("errors_total") > errors.map(|n| n + 1)
    })?;
    assert_eq!(site.verdict_on(&tenant), "deny");
    assert_eq!(site.metric("cluster_up"), Some(0));

    site.write("token", &good)?;
    site.follows(kube, &tenant)?;
    assert!(!export.stderr().contains(&good) && !export.stderr().contains(&expired));
    Ok(())
}

#[test]
fn a_token_past_half_its_life_is_renewed_and_the_new_one_outlives_a_restart() -> Result<()> {
    needs_servers!();
    let kube = shared_cluster();
    let (site, tenant) = (site_with_token_file(kube)?, Tenant::new(kube)?);
    let (end, expiry) = (now() + 200, "credential_expiry_timestamp_seconds");
    let first = token_between(kube, end - 600, end)?;
    site.write("token", &first)?;
    let export = site.watch("")?;
    wait_for("a later expiry", || site.metric(expiry) > Some(end))?;
    let renewed = site.metric(expiry);
    assert_eq!(site.read("token")?, first);
    assert_eq!(site.mode("policy/.state/west.credential")?, 0o600);

    drop(export);
    let export = site.watch("")?;
    site.follows(kube, &tenant)?;
    assert_eq!(site.metric(expiry), renewed);
    assert!(!export.stderr().contains("renewed"));

    // It is the stored one that is sent: spoil it, and the server refuses.
    let stored = site.read("policy/.state/west.credential")?;
    site.write(
        "policy/.state/west.credential",
        stored.replace("\"}", "AAAA\"}"),
    )?;
    await_log(&export, "401 Unauthorized")
}

#[test]
fn a_kubeconfig_runs_its_plugin_only_if_the_operator_allows_it() -> Result<()> {
    needs_servers!();
    let kube = shared_cluster();
    let (site, tenant) = (Site::new()?, Tenant::new(kube)?);
    let credential =
        json!({ "kind": "ExecCredential", "status": { "token": kube.token("picket", "box")? } });
    site.write("plugin", format!("echo >>runs\necho '{credential}'\n"))?;
    let exec = json!({ "apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["plugin"] });
    site.write(
        "kubeconfig",
        kube.kubeconfig(&kube.url(), &json!({ "exec": exec })),
    )?;

    site.configure("kubeconfig = 'kubeconfig'")?;
    assert_has(&site.refusal(EXPORT)?, "set `allow_exec = true`");
    assert!(!site.path("runs").exists());

    site.configure("kubeconfig = 'kubeconfig'\nallow_exec = true")?;
    site.spawn(EXPORT)?.finish()?;
    assert_eq!(site.verdict_on(&tenant), "allow");
    assert_eq!(site.read("runs")?, "\n");
    Ok(())
}

#[test]
fn a_server_with_another_authoritys_certificate_is_refused() -> Result<()> {
    needs_servers!();
    let (kube, site) = (shared_cluster(), Site::new()?);
    picket_lab::servers::Authority::new(&site.path(""))?;
    site.write("token", kube.token("picket", "box")?)?;
    site.configure(&format!(
        "server = '{}'\nca_file = 'ca.crt'\ntoken_file = 'token'",
        kube.url()
    ))?;
    assert_has(&site.refusal(EXPORT)?, "invalid peer certificate");
    Ok(())
}
