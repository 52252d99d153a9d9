//! Access through `picket agent` and NATS.

use std::fs;

use anyhow::Result;
use async_nats::{Client, ConnectOptions, HeaderMap};
use futures_util::StreamExt;
use picket_lab::Process;
use picket_lab::servers::{Nats, await_ready};
use tokio::runtime::Runtime;

use crate::api_server::{assert_waited, throttle};
use crate::interceptor::Interceptor;
use crate::support::*;

/// A server with the shipped users. Its messages are so small that a list takes many.
fn bus(dir: &Workdir) -> Result<Nats> {
    let users = fs::read_to_string(format!("{DEPLOY}/nats-users.conf"))?;
    let passwords = "BOX_PASSWORD: box-secret\nWEST_PASSWORD: west-secret";
    let nats = Nats::start(&format!("max_payload: 1024\n{passwords}\n{users}"))?;
    fs::copy(nats.ca_file(), dir.path("nats.crt"))?;
    dir.write("box.password", "box-secret\n")?;
    dir.write("west.password", "west-secret\n")?;
    dir.configure(&format!(
        "[cluster.nats]\nurl = '{}'\nca_file = 'nats.crt'\nuser = 'box'\npassword_file = 'box.password'",
        nats.url()
    ))?;
    Ok(nats)
}

fn agent(dir: &Workdir, nats: &Nats, kubeconfig: &str) -> Result<Process> {
    let mut agent = dir.spawn(&format!(
        "agent --cluster west --nats {} --ca-file nats.crt --user west \
         --password-file west.password --kubeconfig {kubeconfig}",
        nats.url()
    ))?;
    await_ready(&mut agent, |agent| agent.stderr().contains("answering"))?;
    Ok(agent)
}

async fn connect(nats: &Nats, user: &str) -> Result<Client> {
    let options = ConnectOptions::with_user_and_password(user.into(), format!("{user}-secret"));
    Ok(options
        .add_root_certificates(nats.ca_file().into())
        .connect(nats.url())
        .await?)
}

#[test]
fn the_export_follows_over_nats_through_a_restart_of_the_server_and_of_the_agent() -> Result<()> {
    needs_servers!("nats-server");
    let (kube, dir) = (shared_cluster(), Workdir::new()?);
    let (tenant, mut nats) = (Tenant::new(kube)?, bus(&dir)?);
    let server = Interceptor::start(kube)?;
    throttle(&server, "/pods?limit");
    dir.login(kube, &server.url, "agent")?;
    let mut first = agent(&dir, &nats, "agent.kubeconfig")?;
    let export = dir.watch("")?;
    dir.assert_follows(kube, &tenant)?;
    dir.assert_follows_plugin(&tenant)?;
    assert_waited(&server, "/pods?limit");

    tenant.isolate(kube)?;
    dir.await_verdict(&tenant, "deny")?;
    nats.stop();
    tenant.release(kube)?;
    dir.await_up(false)?;
    assert_eq!(dir.verdict_on(&tenant), "deny");
    nats.resume()?;
    dir.assert_follows(kube, &tenant)?;

    assert_eq!(first.terminate()?.code(), Some(0));
    await_log(&export, "no agent listens")?;
    let _second = agent(&dir, &nats, "agent.kubeconfig")?;
    dir.assert_follows(kube, &tenant)?;
    assert!(!(export.stderr() + &first.stderr()).contains("-secret"));
    Ok(())
}

#[test]
fn the_agent_relays_no_secret_and_the_bus_wants_a_password() -> Result<()> {
    needs_servers!("nats-server");
    let (kube, dir) = (shared_cluster(), Workdir::new()?);
    let nats = bus(&dir)?;
    // With an administrator's rights, only the agent's own checks stand in the way.
    let _agent = agent(&dir, &nats, &kube.admin_kubeconfig().display().to_string())?;
    dir.spawn(EXPORT)?.finish()?;
    Runtime::new()?.block_on(async {
        let client = connect(&nats, "box").await?;
        for target in ["/api/v1/secrets", "/api/v1/namespaces/default/status"] {
            let reply = client
                .request("picket.api.west.open", target.into())
                .await?;
            assert_eq!(
                reply
                    .headers
                    .unwrap()
                    .get("Picket-Status")
                    .unwrap()
                    .as_str(),
                "403"
            );
        }
        anyhow::Ok(())
    })?;

    dir.write("box.password", "guess")?;
    assert_has(&dir.failure(EXPORT)?, "authorization violation");
    Ok(())
}

/// What one export says when the peer answers every request with these chunks.
fn failure_with(chunks: &'static [(&'static str, &'static str, &'static str)]) -> Result<String> {
    let (dir, runtime) = (Workdir::new()?, Runtime::new()?);
    let nats = bus(&dir)?;
    let client = runtime.block_on(connect(&nats, "west"))?;
    let mut requests = runtime.block_on(client.subscribe("picket.api.west.>"))?;
    runtime.block_on(client.flush())?;
    runtime.spawn(async move {
        while let Some(request) = requests.next().await {
            let asked = String::from_utf8_lossy(&request.payload)
                .parse()
                .unwrap_or(0);
            let (stream, number, data) = chunks[asked];
            let mut headers = HeaderMap::new();
            headers.insert("Picket-Stream", stream);
            headers.insert("Picket-Piece", number);
            headers.insert("Picket-Status", "200");
            if asked + 1 == chunks.len() {
                headers.insert("Picket-End", "whole");
            }
            let _ = client
                .publish_with_headers(request.reply.unwrap(), headers, data.into())
                .await;
        }
    });
    let stderr = dir.failure(EXPORT)?;
    assert!(!dir.path("policy").exists());
    Ok(stderr)
}

#[test]
fn a_peer_whose_answer_has_a_gap_or_is_no_list_gets_nothing_written() -> Result<()> {
    needs_servers!("nats-server");
    const HEAD: &str = r#"{"metadata":{"resourceVersion":"1"},"items":["#;
    const ENDLESS: &str = r#"{"metadata":{"resourceVersion":"1","continue":"more"},"items":[{"metadata":{"name":"a"}}]}"#;
    assert_has(
        &failure_with(&[("s", "0", HEAD), ("s", "2", "]}")])?,
        "a chunk of the agent's response is missing",
    );
    assert_has(
        &failure_with(&[("s.>", "0", HEAD)])?,
        "the reply is not from a picket agent",
    );
    assert_has(
        &failure_with(&[("s", "0", r#"{"metadata":{"resourceVersion":"1"}}"#)])?,
        "the response is not a list",
    );
    assert_has(
        &failure_with(&[("s", "0", ENDLESS)])?,
        "the list holds an object twice",
    );
    Ok(())
}
