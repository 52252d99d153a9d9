//! What real API servers and their credential plugins do, beyond plain lists and watches.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use base64::prelude::*;
use hyper::StatusCode;
use picket_lab::{Process, wait_for};
use serde_json::{Value, json};

use crate::interceptor::{Action, Interceptor};
use crate::support::*;

const RETRY_AFTER: Duration = Duration::from_secs(3);

/// Answers the first two requests that contain `part` with 429.
pub fn throttle(interceptor: &Interceptor, part: &'static str) {
    let mut left = 0..2;
    interceptor.set(move |target| {
        (target.contains(part) && left.next().is_some())
            .then(|| Action::fail(StatusCode::TOO_MANY_REQUESTS, Some(RETRY_AFTER)))
    });
}

/// Checks the gaps between the first three requests since [`throttle`].
pub fn assert_waited(interceptor: &Interceptor, part: &str) {
    let times = interceptor.requests(part);
    let has_waited = times[..3].windows(2).all(|it| it[1] - it[0] >= RETRY_AFTER);
    assert!(has_waited, "`{part}` was repeated too soon");
}

#[track_caller]
fn assert_listed_once(dir: &Workdir, export: &Process) {
    assert_eq!(dir.metric("lists_total"), Some(1), "{}", export.stderr());
}

#[test]
fn lists_watches_and_health_checks_wait_as_long_as_a_busy_server_says() -> Result<()> {
    needs_servers!();
    let kube = shared_cluster();
    let ((dir, server), tenant) = (Workdir::intercepted(kube)?, Tenant::new(kube)?);
    const LIST: &str = "/pods?limit";
    throttle(&server, LIST);
    dir.spawn(EXPORT)?.finish()?;
    assert_eq!(dir.verdict_on(&tenant), "allow");
    assert_waited(&server, LIST);

    const WATCH: &str = "/networkpolicies?watch";
    const HEALTH: &str = "/namespaces?limit=1 ";
    throttle(&server, WATCH);
    let export = dir.watch("")?;
    dir.assert_follows(kube, &tenant)?;
    assert_waited(&server, WATCH);

    dir.await_up(true)?;
    throttle(&server, HEALTH);
    dir.await_up(false)?;
    wait_for("two retries", || server.requests(HEALTH).len() > 2)?;
    assert_waited(&server, HEALTH);
    dir.await_up(true)?;

    // A server that is only slow still answers, so its watches are kept.
    server.set(|target| {
        let delay = Duration::from_secs(5);
        (target.contains(HEALTH)).then(|| Action::Forward(target.trim().into(), delay))
    });
    await_log(&export, "no answer in 3s, still waiting")?;
    dir.await_up(false)?;
    wait_for("the next health check", || {
        server.requests(HEALTH).len() > 2
    })?;
    // No new session could start now, since that needs an answer in time.
    dir.assert_follows(kube, &tenant)?;
    assert_listed_once(&dir, &export);
    Ok(())
}

#[test]
fn an_expired_continue_token_leads_to_one_unpaged_list() -> Result<()> {
    needs_servers!();
    let kube = compacting_cluster();
    let ((dir, server), tenant) = (Workdir::intercepted(kube)?, Tenant::new(kube)?);
    // Every page holds one pod, and is slower than etcd's compaction.
    server.set(|target| {
        let delay = Duration::from_secs(if target.ends_with("continue= ") { 0 } else { 8 });
        let slow = target.trim().replace("limit=1000", "limit=1");
        (target.contains("/pods?limit")).then_some(Action::Forward(slow, delay))
    });
    dir.spawn(EXPORT)?.finish()?;
    assert_eq!(server.requests("/pods? ").len(), 1);
    assert_eq!(dir.verdict_on(&tenant), "allow");
    Ok(())
}

#[test]
fn a_self_signed_certificate_is_accepted_only_for_its_name_and_dates() -> Result<()> {
    needs_servers!();
    let (kube, dir) = (shared_cluster(), Workdir::new()?);
    dir.configure("kubeconfig = 'kubeconfig'")?;
    let user = json!({ "token": kube.token("picket", "box")? });
    let trust = |certificate: &str, name: &str| {
        let text = kube.kubeconfig(&kube.url(), &user).replace(
            &kube.authority.ca_file().display().to_string(),
            &format!(
                "{}\n    tls-server-name: {name}",
                self_signed(certificate).display()
            ),
        );
        dir.write("kubeconfig", text)
    };
    trust("current.test", "current.test")?;
    dir.spawn(EXPORT)?.finish()?;
    for (certificate, name, expected) in [
        ("expired.test", "expired.test", "Expired"),
        ("current.test", "misnamed.test", "not valid for name"),
        ("expired.test", "current.test", "invalid peer certificate"),
    ] {
        trust(certificate, name)?;
        assert_has(&dir.failure(EXPORT)?, expected);
    }
    Ok(())
}

#[test]
fn a_slow_plugin_is_told_of_its_cluster_and_renews_without_a_new_list() -> Result<()> {
    needs_servers!();
    let (kube, dir) = (shared_cluster(), Workdir::new()?);
    // Each run takes longer than a health check may, and its token is due again in four seconds.
    let script = format!(
        r#"printf '%s\n' "$KUBERNETES_EXEC_INFO" >>runs; sleep 4
        end=$(date -u -d '14 seconds' +%FT%TZ)
        echo '{{"status":{{"token":"{}","expirationTimestamp":"'$end'"}}}}'"#,
        kube.token("picket", "box")?
    );
    dir.write("plugin", script)?;
    let exec = json!({
        "apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["plugin"],
        "provideClusterInfo": true,
    });
    let extension = "    extensions: [{name: client.authentication.k8s.io/exec, extension: {audience: a}}]\nusers:";
    let text = kube.kubeconfig(&kube.url(), &json!({ "exec": exec }));
    dir.write("kubeconfig", text.replace("users:", extension))?;
    dir.configure("kubeconfig = 'kubeconfig'\nallow_exec = true")?;

    let runs = || dir.read("runs").unwrap().lines().count();
    let export = dir.watch("")?;
    let first = runs();
    wait_for("two renewals", || runs() >= first + 3)?;
    assert_listed_once(&dir, &export);

    let info: Value = serde_json::from_str(dir.read("runs")?.lines().next().unwrap())?;
    let ca = BASE64_STANDARD.encode(fs::read(kube.authority.ca_file())?);
    let expected = json!({
        "server": kube.url(), "tls-server-name": null, "certificate-authority-data": ca,
        "config": { "audience": "a" },
    });
    assert_eq!(info["spec"]["cluster"], expected);
    Ok(())
}
