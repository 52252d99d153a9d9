//! Policy from one exporter, through JetStream, to both boxes.

use std::fs;

use anyhow::{Context, Result};
use pcap_tests::live::pair::{Member, Mode, Pair};
use pcap_tests::live::{EAST, WEST, at};
use picket_lab::{MetricsClient, Process, wait_for};
use picket_model::store::{Listing, replace_file};
use serde_json::Value;

use super::connections::drops;
use super::intruder::Intruder;
use super::pair;

const EXPORT: &str = "export east=east.yaml west=west.yaml";
const EXPORTER_METRICS: &str = "127.0.0.1:9733";

fn pod(name: &str, address: &str, padding: usize) -> String {
    let labels = (0..padding).map(|n| format!("label-{n}: {}", "x".repeat(60)));
    let labels = Vec::from_iter(labels).join(", ");
    format!(
        "---\napiVersion: v1\nkind: Pod\nmetadata: {{name: {name}, labels: {{{labels}}}}}\n\
         status: {{podIP: {address}}}\n"
    )
}

fn open_port(pair: &Pair, port: u16) -> Result<()> {
    let text = format!(
        "{}---\napiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\nmetadata: {{name: in}}\n\
         spec: {{podSelector: {{}}, ingress: [{{ports: [{{port: {port}}}]}}]}}\n",
        pod("db", "10.2.0.20", 0)
    );
    Ok(replace_file(
        &pair.path("west.yaml"),
        text.as_bytes(),
        0o644,
    )?)
}

/// Writes `NAME.toml`, with which an exporter signs by a new key, and that key's `NAME.pub`.
pub fn make_exporter(pair: &Pair, name: &str) -> Result<()> {
    let [key, public] = ["key", "pub"].map(|end| pair.path(&format!("{name}.{end}")));
    let (key, public) = (key.display(), public.display());
    pair.management
        .exec(&format!("openssl genpkey -algorithm ed25519 -out {key}"))?;
    pair.management
        .exec(&format!("openssl pkey -in {key} -pubout -out {public}"))?;
    let config =
        pair.fleet_config("exporter") + &format!("[publish]\nprivate_key_file = '{key}'\n");
    Ok(fs::write(pair.path(&format!("{name}.toml")), config)?)
}

/// A pair that follows the exporter `ours`, which has yet to run. One file needs several chunks.
fn fleet() -> Result<Pair> {
    let mut pair = pair(Mode::Routed)?;
    make_exporter(&pair, "ours")?;
    let others = (0..30).map(|n| pod(&format!("big-{n}"), &format!("10.1.1.{n}"), 200));
    let east = pod("web", "10.1.0.10", 0) + &String::from_iter(others);
    fs::write(pair.path("east.yaml"), east)?;
    open_port(&pair, 1000)?;
    for member in [&mut pair.a, &mut pair.b] {
        fs::remove_file(member.path("policy"))?;
        let follow = "[follow]\npolicy = 'policy'\npublic_key_file = '../ours.pub'\n";
        member.edit("fleet.toml", |text| text + follow)?;
        member.start_sync()?;
    }
    Ok(pair)
}

fn publish(pair: &Pair, exporter: &str) -> Result<String> {
    let export = format!("{EXPORT} --out {exporter} --publish {exporter}.toml");
    pair.spawn_picket(&export)?.finish()?;
    Ok(Listing::read(&pair.path(exporter))?.revision.into())
}

fn watch(pair: &Pair) -> Result<Process> {
    fs::write(
        pair.path("clusters.toml"),
        format!("metrics.listen = {EXPORTER_METRICS:?}"),
    )?;
    let flags = "--config clusters.toml --out ours --publish ours.toml --watch";
    pair.spawn_picket(&format!("{EXPORT} {flags}"))
}

fn revision_on(member: &Member) -> Option<String> {
    Some(Listing::read(&member.path("policy")).ok()?.revision.into())
}

fn await_revision(member: &Member, revision: &str) -> Result<()> {
    member.wait_for(revision, || {
        revision_on(member).as_deref() == Some(revision)
    })
}

fn await_open(pair: &Pair, port: u16) -> Result<()> {
    let _server = pair.west.serve(at(WEST, port))?;
    pair.east
        .connect(EAST, at(WEST, port))
        .map(drop)
        .context(pair.a.logs())
}

/// What `picket fleet` says, and its exit status.
fn roster(pair: &Pair, flags: &str) -> Result<(String, Option<i32>)> {
    let mut fleet = pair.spawn_picket(&format!("fleet --config ours.toml {flags}"))?;
    let status = fleet.wait()?;
    Ok((fleet.stdout() + &fleet.stderr(), status.code()))
}

#[test]
fn both_boxes_follow_the_exporter_through_an_outage_and_are_listed() -> Result<()> {
    needs_a_pair!();
    let mut pair = fleet()?;
    let _exporter = watch(&pair)?;
    for member in [&mut pair.a, &mut pair.b] {
        member.wait_for("a policy", || revision_on(member).is_some())?;
        member.start_daemon()?;
        member.start_keepalived()?;
        member.wait_for("it to be ready", || member.is_ready())?;
    }
    await_open(&pair, 1000)?;
    open_port(&pair, 1001)?;
    await_open(&pair, 1001)?;

    // NATS comes back with nothing, and the policy has changed meanwhile.
    pair.nats.stop();
    let last = revision_on(&pair.a);
    open_port(&pair, 1002)?;
    let exported = || {
        Listing::read(&pair.path("ours"))
            .ok()
            .map(|it| it.revision.to_string())
    };
    wait_for("a new revision", || {
        exported().is_some_and(|it| Some(it) != last)
    })?;
    let revision = exported().context("no revision")?;
    await_open(&pair, 1001)?;
    let (denied, _attempt) = (
        drops(&pair.a, "policy")?,
        pair.east.begin_connecting(EAST, at(WEST, 1002))?,
    );
    pair.a.wait_for("a denial", || {
        drops(&pair.a, "policy").is_ok_and(|it| it > denied)
    })?;
    fs::remove_dir_all(pair.nats.folder().join("store"))?;
    pair.nats.resume()?;
    await_open(&pair, 1002)?;

    let is_settled =
        |(text, code): (String, _)| code == Some(0) && text.matches(&revision).count() == 3;
    wait_for("a healthy fleet", || {
        roster(&pair, "").is_ok_and(is_settled)
    })
    .with_context(|| format!("{:?}", roster(&pair, "")))?;
    let listed: Value = serde_json::from_str(&roster(&pair, "--json")?.0)?;
    assert_eq!(listed["published"], revision);
    for (at, name, role) in [(0, "border-a", "active"), (1, "border-b", "standby")] {
        let fields = ["name", "role", "revision"].map(|field| listed["boxes"][at][field].as_str());
        assert_eq!(fields, [name, role, &revision].map(Some));
    }

    let exporter = MetricsClient::new(&pair.management, EXPORTER_METRICS);
    assert_eq!(exporter.metric("picket_export_published", &[])?, 1.0);
    for metric in crate::monitoring::fleet_metrics()? {
        match metric.strip_prefix("picket_sync_") {
            Some(rest) => _ = pair.a.sync_count(rest, &[])?,
            None if metric.contains("export") => _ = exporter.metric(&metric, &[])?,
            None => _ = pair.a.count(&metric, &[])?,
        }
    }

    pair.b.power_off()?;
    wait_for("it to be missed", || {
        roster(&pair, "").is_ok_and(|(text, code)| {
            code == Some(1) && text.contains("silent for") && text.contains("no standby is ready")
        })
    })
}

#[test]
fn revision_that_is_forged_replayed_or_altered_is_not_applied() -> Result<()> {
    needs_a_pair!();
    let mut pair = fleet()?;
    let intruder = Intruder::join(&pair)?;
    let await_refusals = |member: &Member, reason, count| {
        let refused = || member.sync_count("revisions_refused_total", &[("reason", reason)]);
        member.wait_for(reason, || refused().is_ok_and(|it| it >= count))
    };
    let stored = |key: String| Ok((intruder.get(&key)?, key));
    let keys = || Ok::<_, anyhow::Error>(intruder.chunks()?.into_iter().chain(["head".into()]));

    await_revision(&pair.a, &publish(&pair, "ours")?)?;
    let old: Vec<_> = keys()?.map(stored).collect::<Result<_>>()?;
    assert!(old.iter().any(|(chunk, _)| chunk.len() == 256 << 10));
    open_port(&pair, 1001)?;
    let current = publish(&pair, "ours")?;
    await_revision(&pair.a, &current)?;
    assert_eq!(
        keys()?.count(),
        old.len(),
        "chunks that are no longer needed are removed"
    );

    // The old revision again, whole and signed. A restart must not make the box forget.
    pair.a.sync = None;
    old.into_iter()
        .try_for_each(|(value, key)| intruder.put(&key, value))?;
    pair.a.start_sync()?;
    await_refusals(&pair.a, "replayed", 1)?;

    make_exporter(&pair, "theirs")?;
    open_port(&pair, 1002)?;
    publish(&pair, "theirs")?;
    await_refusals(&pair.a, "forged", 1)?;
    wait_for("it to be reported", || {
        roster(&pair, "").is_ok_and(|(text, _)| text.contains("is not signed by a key"))
    })?;

    pair.a.sync = None;
    let latest = publish(&pair, "ours")?;
    for key in intruder.chunks()? {
        let chunk = String::from_utf8(intruder.get(&key)?.into())?;
        if chunk.contains("tcp/1002") {
            intruder.put(&key, chunk.replace("tcp/1002", "tcp/22").into())?;
        }
    }
    pair.a.start_sync()?;
    await_refusals(&pair.a, "forged", 1)?;
    assert_eq!(revision_on(&pair.a), Some(current));

    // An exporter that is watching repairs whatever is done to the bucket.
    let exporter = watch(&pair)?;
    await_revision(&pair.a, &latest)?;
    intruder.put("head", "spoilt".into())?;
    wait_for("a repair", || {
        intruder.get("head").is_ok_and(|head| head != "spoilt")
    })?;
    assert!(exporter.stderr().contains("changed by someone else"));
    Ok(())
}
