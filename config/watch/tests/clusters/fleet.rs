//! From `picket export --publish`, through JetStream, to the folder of `picket sync`.

use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::process::Command;

use anyhow::Result;
use hyper::StatusCode;
use picket_lab::servers::{Nats, free_port, tool};
use picket_lab::{Process, WAIT_LIMIT, needs, wait_for};
use serde_json::Value;

use crate::interceptor::Action;
use crate::support::*;

const PUBLISH: &str = "--publish fleet.toml";

/// Starts NATS with this much storage, and a `picket sync` that writes the folder `box`.
fn start_fleet(dir: &Workdir, storage: &str) -> Result<(Nats, Process)> {
    let nats = Nats::start(&format!(
        "jetstream {{ store_dir: store, max_file_store: {storage} }}\n\
         authorization {{ user: picket, password: secret }}"
    ))?;
    for arguments in [
        "genpkey -algorithm ed25519 -out key",
        "pkey -in key -pubout -out public",
    ] {
        let mut openssl = Command::new("openssl");
        Process::spawn(openssl.args(arguments.split(' ')).current_dir(dir.path("")))?.finish()?;
    }
    dir.write("password", "secret")?;
    dir.write("fleet.toml", format!(
        "fleet = 'prod'\nbox = {{ name = 'a', runtime_dir = 'run' }}\npublish.private_key_file = 'key'\n\
         follow = {{ policy = 'box', public_key_file = 'public' }}\n\
         [nats]\nurl = '{}'\nca_file = {:?}\nuser = 'picket'\npassword_file = 'password'",
        nats.url(),
        nats.ca_file()
    ))?;
    Ok((nats, dir.spawn("sync --config fleet.toml")?))
}

/// Waits until the box has the exporter's present revision.
fn await_box(dir: &Workdir) -> Result<()> {
    let revision = |folder| Some(dir.listing(folder).ok()?.revision);
    wait_for("the box", || revision("box") == revision("policy"))
}

/// Calls the JetStream API on the policy bucket.
fn stream_call(nats: &Nats, verb: &str) -> Result<Value> {
    picket_service::runtime::block_on(async {
        let options =
            async_nats::ConnectOptions::with_user_and_password("picket".into(), "secret".into());
        let options = options.add_root_certificates(nats.ca_file().into());
        let client = options.connect(nats.url()).await?;
        let subject = format!("$JS.API.STREAM.{verb}.KV_picket-prod-policy");
        Ok(serde_json::from_slice(
            &client.request(subject, "".into()).await?.payload,
        )?)
    })
}

#[test]
fn a_box_learns_when_a_quiet_cluster_was_last_confirmed() -> Result<()> {
    needs_servers!("nats-server");
    needs!("openssl");
    let (dir, server) = Workdir::intercepted(compacting_cluster())?;
    dir.configure("kubeconfig = 'box.kubeconfig'\nmax_stale = '10s'")?;
    dir.write("east.yaml", pod_manifest("web", "10.2.0.1"))?;
    let _fleet = start_fleet(&dir, "64MB")?;
    let _export = dir.watch(&format!("east=east.yaml {PUBLISH}"))?;
    await_box(&dir)?;
    let live = |folder| dir.listing(folder).unwrap().live;
    let [west] = &live("box")[..] else {
        panic!("only west is live");
    };
    assert_eq!((&*west.cluster, west.max_stale_seconds), ("west", Some(10)));
    wait_for("a later confirmation of the same revision", || {
        let before = dir.listing("box").unwrap();
        let _ = wait_for("a head", || live("box") != before.live);
        let after = dir.listing("box").unwrap();
        after.revision == before.revision && after.live[0].confirmed > before.live[0].confirmed
    })?;

    // While west is unreachable, east's new revisions do not make west's state any younger.
    server.set(|_| Some(Action::fail(StatusCode::BAD_GATEWAY, None)));
    dir.await_up(false)?;
    let lost = now().cast_unsigned();
    wait_for("the clock to move on", || now().cast_unsigned() > lost + 2)?;
    let revision = dir.listing("box")?.revision;
    dir.write("east.yaml", pod_manifest("web", "10.2.0.1") + DENY_ALL)?;
    wait_for("east's change", || {
        dir.listing("box").is_ok_and(|it| it.revision != revision)
    })?;
    assert!(live("box")[0].confirmed <= lost);
    server.set(|_| None);
    wait_for("west's return", || live("box")[0].confirmed > lost)
}

#[test]
fn border_rules_reach_the_box_and_a_broken_file_is_reported() -> Result<()> {
    needs!(&tool("nats-server"), "openssl");
    let dir = Workdir::new()?;
    dir.configure("")?;
    let settings = dir.read("clusters.toml")?;
    dir.write(
        "clusters.toml",
        format!("border = 'border.toml'\n{settings}"),
    )?;
    dir.write(
        "border.toml",
        "default = 'allow'\n[[rule]]\nname = 'mine'\naction = 'deny'",
    )?;
    dir.write("west.yaml", pod_manifest("web", "10.2.0.1"))?;
    let _fleet = start_fleet(&dir, "64MB")?;
    let _export = dir.watch(&format!("west=west.yaml {PUBLISH}"))?;
    await_box(&dir)?;
    let policy = picket_model::Policy::load(&dir.path("box"))?;
    assert!(policy.border_stage().is_some() && policy.rules().any(|it| it.name == "mine"));

    let broken = || dir.series("picket_export_border_file_broken");
    assert_eq!(broken(), Some(0));
    fs::remove_file(dir.path("border.toml"))?;
    wait_for("the metric", || broken() == Some(1))?;
    assert_eq!(dir.listing("policy")?.revision, policy.revision());
    Ok(())
}

#[test]
fn sync_runs_while_its_ports_are_taken_and_uses_them_once_they_are_free() -> Result<()> {
    needs!(&tool("nats-server"));
    needs!("openssl");
    let dir = Workdir::new()?;
    let (_nats, _) = start_fleet(&dir, "1MB")?;
    let tcp = TcpListener::bind(("127.0.0.1", dir.metrics))?;
    let (udp, peer) = (
        UdpSocket::bind(("127.0.0.1", free_port()?))?,
        UdpSocket::bind("127.0.0.1:0")?,
    );
    let (metrics, listen) = (tcp.local_addr()?, udp.local_addr()?);
    dir.write("pair.key", "k".repeat(32))?;
    let tables = format!(
        "\n[metrics]\nlisten = '{metrics}'\n\
             [pair]\npeer = 'b'\naddress = '127.0.0.1'\nkey_file = 'pair.key'\nfault_file = 'fault'\n\
             wire = {{ listen = '{listen}', peer = '{}' }}",
        peer.local_addr()?
    );
    dir.write("fleet.toml", dir.read("fleet.toml")? + &tables)?;
    let sync = dir.spawn("sync --config fleet.toml")?;
    for address in [metrics, listen] {
        await_log(&sync, &format!("cannot listen on {address}, retrying"))?;
    }
    drop((tcp, udp));
    wait_for("the metrics", || {
        dir.series("picket_sync_nats_up") == Some(1)
    })?;
    peer.set_read_timeout(Some(WAIT_LIMIT))?;
    assert_eq!(peer.recv_from(&mut [0; 512])?.1, listen);
    Ok(())
}

#[test]
fn a_purged_bucket_is_filled_again() -> Result<()> {
    needs!(&tool("nats-server"));
    needs!("openssl");
    let dir = Workdir::new()?;
    dir.configure("")?;
    dir.write("west.yaml", pod_manifest("db", "10.1.0.1"))?;
    let (nats, sync) = start_fleet(&dir, "64MB")?;
    let export = dir.watch(&format!("west=west.yaml {PUBLISH}"))?;
    await_box(&dir)?;

    drop(sync);
    fs::remove_dir_all(dir.path("box"))?;
    assert!(stream_call(&nats, "PURGE")?["purged"].as_u64() > Some(1));
    await_log(&export, "perhaps by a purge")?;
    let _new_box = dir.spawn("sync --config fleet.toml")?;
    await_box(&dir)
}

#[test]
fn a_cluster_that_outgrows_nats_is_rolled_back_alone() -> Result<()> {
    needs!(&tool("nats-server"));
    needs!("openssl");
    let dir = Workdir::new()?;
    dir.configure("")?;
    let (west, east) = (
        pod_manifest("db", "10.1.0.1"),
        pod_manifest("web", "10.2.0.1"),
    );
    dir.write("west.yaml", &west)?;
    dir.write("east.yaml", &east)?;
    let (nats, _sync) = start_fleet(&dir, "1MB")?;
    let export = dir.watch(&format!("west=west.yaml east=east.yaml {PUBLISH}"))?;
    await_box(&dir)?;

    let labels =
        Vec::from_iter((0..2000).map(|n| format!("label-{n}: {}", "x".repeat(60)))).join(", ");
    let namespaces = (0..10).map(|n| {
        format!("---\n{{apiVersion: v1, kind: Namespace, metadata: {{name: big-{n}, labels: {{{labels}}}}}}}\n")
    });
    dir.write("west.yaml", west.clone() + &String::from_iter(namespaces))?;
    await_log(
        &export,
        "west cannot be exported, so its last exported state stays in force: NATS has no room",
    )?;
    dir.write("east.yaml", east + DENY_ALL)?;
    wait_for("east's deny", || {
        dir.verdict("10.1.0.1", "10.2.0.1") == "deny"
    })?;
    await_box(&dir)?;
    assert_eq!(dir.metric("cluster_rejected"), Some(1));
    wait_for("the unused chunks to go", || {
        stream_call(&nats, "INFO").is_ok_and(|it| it["state"]["bytes"].as_u64() < Some(64 << 10))
    })?;

    dir.write("west.yaml", west + DENY_ALL)?;
    wait_for("west's deny", || {
        dir.verdict("10.2.0.1", "10.1.0.1") == "deny"
    })?;
    await_box(&dir)?;
    wait_for("the metric", || dir.metric("cluster_rejected") == Some(0))
}
