//! Access with a client certificate.

use anyhow::{Context, Result};
use picket_lab::{Process, wait_for};

use crate::support::*;

const ENROLL: &str = "enroll --kubeconfig enroll.kubeconfig --out west.kubeconfig";

/// The name of the request that `process` is waiting on.
fn awaited_request(process: &Process) -> Result<String> {
    const ADVICE: &str = "kubectl certificate approve ";
    await_log(process, ADVICE)?;
    let log = process.stderr();
    let name = log
        .split(ADVICE)
        .nth(1)
        .and_then(|rest| rest.lines().next());
    Ok(name.context("no name")?.into())
}

#[test]
fn an_enrolled_certificate_works_and_is_renewed_once_approved() -> Result<()> {
    needs_servers!();
    let kube = shared_cluster();
    let (dir, tenant) = (Workdir::new()?, Tenant::new(kube)?);
    // Certificates are backdated by five minutes, so these are past half their life at once.
    let _signer = kube.signer("4m")?;
    dir.login(kube, &kube.url(), "enroll")?;

    let impatient = dir.spawn(&format!("{ENROLL} --wait 0"))?;
    let request = awaited_request(&impatient)?;
    await_log(&impatient, "run this again")?;
    let enroll = dir.spawn(ENROLL)?;
    assert_eq!(awaited_request(&enroll)?, request);
    kube.kubectl(&format!("certificate approve {request}"), "")?;
    enroll.finish()?;
    assert_eq!(
        (
            dir.mode("west.kubeconfig")?,
            dir.mode("west.kubeconfig.key")?
        ),
        (0o600, 0o600)
    );
    let whoami = format!(
        "--kubeconfig={} auth whoami -o jsonpath={{.status.userInfo.username}}",
        dir.path("west.kubeconfig").display()
    );
    assert_eq!(kube.kubectl(&whoami, "")?, "picket");

    dir.configure("kubeconfig = 'west.kubeconfig'")?;
    let export = dir.watch("")?;
    dir.assert_follows(kube, &tenant)?;
    dir.assert_follows_plugin(&tenant)?;
    let renewal = awaited_request(&export)?;
    let expiry = || dir.metric("credential_expiry_timestamp_seconds");
    let first_end = expiry().context("no expiry")?;
    wait_for("the clock to move on", || now() + 240 > first_end + 1)?;
    kube.kubectl(&format!("certificate approve {renewal}"), "")?;
    wait_for("a later expiry", || expiry() > Some(first_end))?;
    assert_eq!(dir.mode("policy/.state/west.credential")?, 0o600);

    drop(export);
    let _export = dir.watch("")?;
    dir.assert_follows(kube, &tenant)?;
    assert!(expiry() > Some(first_end));
    Ok(())
}

#[test]
fn a_denied_request_writes_no_kubeconfig_and_no_other_file_is_overwritten() -> Result<()> {
    needs_servers!();
    let (kube, dir) = (shared_cluster(), Workdir::new()?);
    dir.login(kube, &kube.url(), "enroll")?;
    let mut enroll = dir.spawn(ENROLL)?;
    kube.kubectl(
        &format!("certificate deny {}", awaited_request(&enroll)?),
        "",
    )?;
    assert_eq!(enroll.wait()?.code(), Some(2));
    assert_has(&enroll.stderr(), "is marked Denied");
    assert!(!dir.path("west.kubeconfig").exists());

    let onto_itself = "enroll --kubeconfig enroll.kubeconfig --out enroll.kubeconfig";
    assert_has(&dir.failure(onto_itself)?, "enroll.kubeconfig exists");
    Ok(())
}
