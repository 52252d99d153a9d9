//! Files as people keep them.

use std::fs;

use picket_export::{Config, Source};
use picket_model::{Document, Error};
use serde_json::json;

use crate::support::*;

const CLEAN: &str = "\
apiVersion: v1
kind: Pod
metadata:
  name: web
  labels: {app: web, enabled: 'yes', id: '010', shard: '7'}
status: {podIP: 10.1.0.1}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: web}
spec:
  podSelector: {matchLabels: {app: web}}
  ingress: [{from: [{podSelector: {matchLabels: {app: web}}}], ports: [{port: 80}]}]
";

fn export(files: &[(&str, &[u8])]) -> Result<Document, Error> {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    picket_export::export(
        &Config::default(),
        &[("east".into(), Source::Path(folder.path()))],
    )
}

#[track_caller]
fn reads_as_clean(files: &[(&str, &[u8])]) {
    let clean = export(&[("a.yaml", CLEAN.as_bytes())]).unwrap();
    assert_eq!((clean.endpoints.len(), clean.rules.len()), (1, 1));
    assert_eq!(export(files).unwrap(), clean);
}

#[track_caller]
fn refuses(name: &str, text: &str, words: &str) {
    let message = export(&[(name, text.as_bytes())])
        .expect_err(words)
        .to_string();
    assert!(
        message.contains(words) && message.contains(name),
        "{message}"
    );
}

#[test]
fn encodings_and_line_endings_change_nothing() {
    let windows = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 = [b"# caf\xe9\n", CLEAN.as_bytes()].concat();
    for bytes in [windows.as_bytes(), &utf16, &latin1] {
        reads_as_clean(&[("A.YML", bytes)]);
    }
}

#[test]
fn comments_empty_documents_anchors_and_bare_labels_change_nothing() {
    let helm = format!("---\n# Source: chart/templates/none.yaml\n---\n\n---\n{CLEAN}---\n...\n");
    let anchored = CLEAN
        .replacen(
            "podSelector: {matchLabels",
            "podSelector: &web {matchLabels",
            1,
        )
        .replace(
            "{podSelector: {matchLabels: {app: web}}}",
            "{podSelector: {<<: *web}}",
        );
    for text in [helm, anchored, CLEAN.replace('\'', "")] {
        reads_as_clean(&[("a.yaml", text.as_bytes())]);
    }
    refuses(
        "a.yaml",
        &CLEAN.replace("'7'", "1.10"),
        "labels.shard: put this value in quotes",
    );
}

#[test]
fn lists_are_read_in_every_shape() {
    let [pod, policy] = [0, 1].map(|at| yaml(CLEAN.split("---\n").nth(at).unwrap()));
    let bare = pod.clone().with("kind: null, apiVersion: null");
    for text in [
        json!({"apiVersion": "v1", "kind": "List", "items": [pod, policy]}).to_string(),
        json!([pod, {"kind": "List", "items": [policy]}]).to_string(),
        format!(r#"{{"kind": "PodList", "apiVersion": "v1", "items": [{bare}]}} {policy}"#),
        format!(r#"{{"apiVersion": "v1", "items": [{bare}], "kind": "PodList"}} {policy}"#),
    ] {
        reads_as_clean(&[("a.json", text.as_bytes())]);
    }
    refuses(
        "a.yaml",
        &format!("apiVersion: v1\nitems:\n- {pod}\n"),
        "cut short",
    );
    refuses(
        "a.json",
        r#"{"kind": "PodList", "metadata": {"continue": "x"}, "items": []}"#,
        "one page",
    );
}

#[test]
fn unrelated_files_and_kinds_are_passed_over() {
    reads_as_clean(&[
        ("base/apps/a.yaml", CLEAN.as_bytes()),
        ("copy.yaml", CLEAN.as_bytes()),
        ("README.md", b"kind: {"),
        (".git/a.yaml", b"kind: {"),
        ("Chart.yaml", b"apiVersion: v2\nname: shop\n"),
        (
            "values.yaml",
            b"items: [1, 2]\n8080: .inf\nkind: Deployment\n",
        ),
        ("empty.json", b""),
        ("play.yml", b"- hosts: all\n- text\n"),
        (
            "kustomization.yaml",
            b"apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\n",
        ),
        (
            "k.yaml",
            b"{apiVersion: kyverno.io/v1, kind: Policy, metadata: {name: a}}",
        ),
        (
            "s.yaml",
            b"{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: a}}",
        ),
        (
            "c.yaml",
            b"{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}",
        ),
    ]);
}

#[test]
fn a_file_that_may_hide_a_policy_is_an_error() {
    let typed = |new| CLEAN.replace("apiVersion: networking.k8s.io/v1\nkind: NetworkPolicy", new);
    for header in [
        "apiVersion: networking.k8s.io/v2\nkind: NetworkPolicy",
        "apiVersion: extensions/v1beta1\nkind: NetworkPolicy",
        "apiVersion: networking.k8.io/v1\nkind: NetworkPolicy",
        "apiVersion: networking.k8s.io/v1\nkind: Networkpolicy",
        "kind: NetworkPolicy",
    ] {
        refuses(
            "a.yaml",
            &typed(header),
            "it knows NetworkPolicy as networking.k8s.io/v1",
        );
    }
    refuses(
        "a.yaml",
        &typed("apiVersion: networking.k8s.io/v1"),
        "has no `kind`",
    );
    refuses(
        "a.yaml",
        &CLEAN.replace("{name: web}", "{{ .Values.metadata }}"),
        "helm template",
    );
    refuses("a.json", "// no JSON\n{}", "line 1");
    refuses("a.yaml", &format!("{CLEAN}  ingress: []\n"), "ingress");
    refuses(
        "a.json",
        r#"{"kind": "Pod", "kind": "Node"}"#,
        "`kind` is set twice",
    );
    refuses(
        "a.yaml",
        &format!("{CLEAN}---\n{}", CLEAN.replace("80", "81")),
        "also defined, differently",
    );
}

#[test]
fn another_project_s_policy_is_reported() {
    town()
        .east([
            object("cilium.io/v2", "CiliumNetworkPolicy", "bank/c", ""),
            object("projectcalico.org/v3", "NetworkPolicy", "bank/d", ""),
        ])
        .export()
        .notes(
            "unsupported-kind",
            "CiliumNetworkPolicy.cilium.io east/bank/c",
        )
        .notes(
            "unsupported-kind",
            "NetworkPolicy.projectcalico.org east/bank/d",
        );
}

#[test]
fn input_beyond_the_limits_is_refused() {
    let mut bomb = "kind: Pod\nl0: &l0 [a, a, a, a, a, a, a, a, a, a]\n".to_owned();
    for level in 1..12 {
        bomb += &format!(
            "l{level}: &l{level} [{}]\n",
            format!("*l{}, ", level - 1).repeat(10)
        );
    }
    refuses("a.yaml", &bomb, "limit");
    let deep = format!(
        "{{\"kind\": {}1{}}}",
        "[".repeat(10_000),
        "]".repeat(10_000)
    );
    refuses("a.yaml", &deep, "limit");
    refuses("a.json", &deep, "limit");

    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len(5 << 30).unwrap();
    let error = picket_export::export(
        &Config::default(),
        &[("east".into(), Source::Path(huge.path()))],
    );
    assert!(error.unwrap_err().to_string().contains("larger than 4 GiB"));
}

#[test]
fn workloads_without_pods_get_stand_ins() {
    let template = "template: {metadata: {labels: {app: web}}}";
    let repository = east([
        object("apps/v1", "Deployment", "shop/web", "").spec(template),
        object("batch/v1", "CronJob", "shop/web", "").spec("jobTemplate: {spec: {template: {}}}"),
        object("v1", "Pod", "shop/solo", ""),
        netpol(
            "shop/p",
            "ingress: [{from: [{podSelector: {matchLabels: {app: web}}}]}]",
        ),
    ]);
    for (config, range) in [
        ("", "240.0.0.0/4"),
        (
            "cluster = [{name = 'east', pod_cidrs = '10.1.0.0/16'}]",
            "10.1.0.0/16",
        ),
    ] {
        let exported = repository
            .config(config)
            .expect("web solo tcp/1 allow\n east/shop/CronJob/web solo tcp/1 deny")
            .notes("stand-in", "cluster east");
        let range: picket_model::Cidr = range.parse().unwrap();
        assert!(
            exported
                .0
                .endpoints()
                .all(|pod| pod.stand_in && range.contains(pod.addresses[0]))
        );
    }
    let running = repository
        .east([pod("shop/real", "10.1.0.9")])
        .export()
        .notes_nothing();
    assert_eq!(running.0.endpoints().count(), 1);
}

#[test]
fn a_key_that_is_repeated_with_one_value_is_read_once() {
    let repeated = CLEAN.replace("labels: {app: web,", "labels: {app: web, app: web,");
    let [clean, repeated] = [CLEAN, &repeated].map(|text| export(&[("a.yaml", text.as_bytes())]));
    assert_eq!(repeated.unwrap(), clean.unwrap());
    let dump = "apiVersion: v1\nitems: []\nkind: List\n";
    refuses("a.yaml", &dump.repeat(2), "`items` is set twice");
    let unclear = CLEAN.replace("labels: {app: web,", "labels: {app: web, app: db,");
    refuses(
        "a.yaml",
        &unclear,
        "`app` is set twice, to different values at line 5",
    );
}
