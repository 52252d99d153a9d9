//! From a plugin's policy in a real API server, through the exporter, to the wire.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use pcap_tests::live::{Border, EAST, Testbed, WEST, at, picket};
use picket_export::Kind;
use picket_lab::servers::{Kube, KubeOptions, await_ready, tool};
use picket_lab::{Process, needs};
use serde_json::{Value, json};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/kubernetes");
const CLUSTERS: &str = "[[cluster]]\nname = 'east'\nnetworks = ['10.1.0.0/16']\n\
    [[cluster]]\nname = 'west'\npod_cidrs = ['10.2.0.0/16']\nistio_mesh = true\n\
    kubeconfig = 'west.kubeconfig'\n";

/// A kind of policy, and the `spec` with which it denies one TCP port of `default/db`.
struct Dialect {
    group: &'static str,
    kind: &'static str,
    denying: fn(u16) -> Value,
}

const DIALECTS: [Dialect; 5] = [
    Dialect {
        group: "cilium.io",
        kind: "CiliumNetworkPolicy",
        denying: |port| {
            let ports = json!([{ "ports": [{ "port": port.to_string() }] }]);
            json!({
                "endpointSelector": { "matchLabels": { "app": "db" } },
                "enableDefaultDeny": { "ingress": false },
                "ingressDeny": [{ "fromEntities": ["world"], "toPorts": ports }],
            })
        },
    },
    Dialect {
        group: "crd.projectcalico.org",
        kind: "GlobalNetworkPolicy",
        denying: calico,
    },
    Dialect {
        group: "projectcalico.org",
        kind: "NetworkPolicy",
        denying: calico,
    },
    Dialect {
        group: "crd.antrea.io",
        kind: "ClusterNetworkPolicy",
        denying: |port| {
            json!({
                "priority": 1,
                "appliedTo": [{ "podSelector": { "matchLabels": { "app": "db" } } }],
                "ingress": [{ "action": "Drop", "ports": [{ "port": port }] }],
            })
        },
    },
    Dialect {
        group: "security.istio.io",
        kind: "AuthorizationPolicy",
        denying: |port| {
            let to = json!([{ "operation": { "ports": [port.to_string()] } }]);
            json!({ "action": "DENY", "rules": [{ "to": to }] })
        },
    },
];

fn calico(port: u16) -> Value {
    let deny = json!({ "action": "Deny", "protocol": "TCP", "destination": { "ports": [port] } });
    let rules = json!([deny, { "action": "Allow" }]);
    json!({ "selector": "app == 'db'", "types": ["Ingress"], "ingress": rules })
}

#[test]
fn a_change_in_each_dialect_reaches_the_wire() -> Result<()> {
    needs!(
        root,
        &tool("etcd"),
        &tool("kube-apiserver"),
        &tool("kubectl")
    );
    let (kube, testbed) = (
        Kube::start(KubeOptions::default())?,
        Testbed::without_policy()?,
    );
    kube.kubectl(
        &format!("apply -f {DEPLOY}/reader.yaml -f {DEPLOY}/token.yaml"),
        "",
    )?;
    kube.add_pod("default", "db", "db", &WEST.to_string())?;
    let login = kube.kubeconfig(
        &kube.url(),
        &json!({ "token": kube.token("picket", "box")? }),
    );
    let nothing = "{apiVersion: v1, kind: List, items: []}";
    for (name, text) in [
        ("west.kubeconfig", &*login),
        ("clusters.toml", CLUSTERS),
        ("east.yaml", nothing),
    ] {
        fs::write(testbed.path(name), text)?;
    }
    // The exporter runs outside the box's network namespace, where it reaches the API server.
    let arguments = "export --config clusters.toml east=east.yaml --out policy --watch".split(' ');
    let mut command = Command::new(picket());
    let mut exporter = Process::spawn(command.args(arguments).current_dir(testbed.path("")))?;
    await_ready(&mut exporter, |it| {
        it.stderr().contains("watching for changes")
    })?;
    let border = testbed.start()?;
    let _servers = [
        border.west.serve(at(WEST, 80))?,
        border.west.serve(at(WEST, 81))?,
    ];
    for dialect in &DIALECTS {
        follow(dialect, &kube, &border)
            .with_context(|| format!("{}:\n{}", dialect.group, exporter.stderr()))?;
    }
    Ok(())
}

/// Installs the dialect's CRDs, and then creates, changes and deletes a policy.
fn follow(dialect: &Dialect, kube: &Kube, border: &Border) -> Result<()> {
    let (group, mut collection, mut object) = (dialect.group, String::new(), Value::Null);
    for kind in Kind::ALL.iter().filter(|kind| kind.group() == group) {
        let (version, scope) = (kind.versions()[0], format!("{:?}", kind.scope()));
        kube.add_crd(group, version, kind.name(), kind.plural(), &scope)?;
        if kind.name() == dialect.kind {
            let within = if scope == "Cluster" {
                ""
            } else {
                "/namespaces/default"
            };
            collection = format!("/apis/{group}/{version}{within}/{}", kind.plural());
            object = json!({
                "apiVersion": format!("{group}/{version}"), "kind": dialect.kind,
                "metadata": { "name": "guard" }, "spec": (dialect.denying)(80),
            });
        }
    }
    let path = format!("{collection}/guard");
    kube.create(&collection, &object)?;
    expect_only_closed(border, dialect, 80, 81)?;
    kube.call("PATCH", &path, &json!({ "spec": (dialect.denying)(81) }))?;
    expect_only_closed(border, dialect, 81, 80)?;
    kube.delete(&path)?;
    await_verdict(border, 81, "ALLOW")?;
    border.east.connect(EAST, at(WEST, 81)).map(drop)
}

fn expect_only_closed(border: &Border, dialect: &Dialect, closed: u16, open: u16) -> Result<()> {
    let answer = await_verdict(border, closed, "DENY")?;
    let is_cited = answer.contains(dialect.kind) && answer.contains("/guard");
    ensure!(is_cited, "the policy is not cited: {answer}");
    border.expect_closed(&border.east, EAST, at(WEST, closed), "policy")?;
    border.east.connect(EAST, at(WEST, open)).map(drop)
}

/// Asks the daemon until it gives `verdict`, and returns that answer.
fn await_verdict(border: &Border, port: u16, verdict: &str) -> Result<String> {
    let question = format!("explain --live --config picket.toml {EAST} {WEST} tcp/{port}");
    let mut answer = String::new();
    picket_lab::wait_for(verdict, || {
        let asked = border.spawn_picket(&question).and_then(|it| it.finish());
        answer = asked.unwrap_or_else(|why| why.to_string());
        answer.starts_with(verdict)
    })
    .with_context(|| answer.clone())?;
    Ok(answer)
}
