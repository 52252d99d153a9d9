//! Files as people keep them.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use picket_export::{Config, Kind, Source};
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
        ("disabled.yaml", b"# kind: NetworkPolicy\n"),
        ("play.yml", b"- hosts: all\n- text\n"),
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
            object("policy.linkerd.io/v1beta3", "Server", "bank/c", ""),
            object("example.com/v3", "NetworkPolicy", "bank/d", ""),
        ])
        .export()
        .notes("unsupported-kind", "Server.policy.linkerd.io east/bank/c")
        .notes("unsupported-kind", "NetworkPolicy.example.com east/bank/d");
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
        "Pod web: `metadata.labels.app` is set twice, to different values",
    );
}

/// Reads one file that is named on the command line.
fn export_file(config: &str, name: &str, text: &str) -> Result<Document, Error> {
    let config = Config::parse(Path::new("clusters.toml"), config).unwrap();
    picket_export::export(&config, &[("east".into(), Source::Text { name, text })])
}

#[test]
fn the_file_that_a_failed_command_leaves_is_an_error() {
    for text in [
        "",
        "\u{feff}\r\n",
        "No resources found\n",
        "NAME   POD-SELECTOR   AGE\nweb    app=web        3d\n",
        "error: You must be logged in to the server (Unauthorized)\n",
        "{}",
    ] {
        let alone = export_file("", "west.yaml", text).unwrap_err();
        let in_folder = export(&[("a.yaml", CLEAN.as_bytes()), ("west.yaml", text.as_bytes())]);
        for error in [alone, in_folder.unwrap_err()] {
            let message = error.to_string();
            assert!(
                message.contains("west.yaml: holds no Kubernetes object"),
                "{message}"
            );
        }
    }
    let kubeconfig = "apiVersion: v1\nkind: Config\nclusters: []\n";
    for text in [
        "# nothing\n---\n",
        "a: 1\nb: 2\n",
        "- hosts: all\n",
        kubeconfig,
    ] {
        let alone = export_file("", "west.yaml", text).unwrap_err();
        for error in [alone, export(&[("a.yaml", text.as_bytes())]).unwrap_err()] {
            assert!(
                error.to_string().contains("no Kubernetes object"),
                "{error}"
            );
        }
    }
    assert!(export(&[]).is_err());
    let status =
        r#"{"kind": "Status", "apiVersion": "v1", "metadata": {}, "message": "forbidden"}"#;
    refuses("a.json", status, "error from the API server: \"forbidden\"");
    refuses("a.yaml", "apiVersion: v1\nitems:\n", "cut short");
}

#[test]
fn an_empty_list_is_a_cluster_without_policy() {
    for text in [
        "apiVersion: v1\nitems: []\nkind: List\nmetadata: {resourceVersion: ''}\n",
        r#"{"kind": "PodList", "apiVersion": "v1", "items": null}"#,
        "[]",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}",
    ] {
        assert_eq!(export_file("", "a.yaml", text).unwrap().clusters.len(), 1);
    }
}

#[test]
fn files_that_replace_a_live_cluster_must_say_where_its_pods_are() {
    let live = "cluster = [{name = 'east', kubeconfig = 'east.kubeconfig'}]";
    let policy = CLEAN.split("---\n").nth(1).unwrap();
    let workload =
        "{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}, spec: {template: {}}}";
    let node = "{apiVersion: v1, kind: Node, metadata: {name: a}, spec: {podCIDR: 10.1.0.0/24}}";
    for other in ["", workload, &node.replace("podCIDR: 10.1.0.0/24", "")] {
        let text = format!("{policy}---\n{other}");
        let message = export_file(live, "git.yaml", &text)
            .unwrap_err()
            .to_string();
        assert!(message.starts_with("git.yaml: "), "{message}");
        assert!(message.contains("no running Pod and no Node"), "{message}");
        export_file("", "git.yaml", &text).unwrap();
    }
    export_file(live, "a.yaml", CLEAN).unwrap();
    export_file(live, "a.yaml", &format!("{policy}---\n{node}")).unwrap();
}

#[test]
fn sources_that_are_not_rendered_are_refused_with_the_command_that_renders_them() {
    let refused = |files: &[(&str, &str)], command: &str| {
        let files: Vec<_> = files
            .iter()
            .map(|(name, text)| (*name, text.as_bytes()))
            .collect();
        let message = export(&files).expect_err(command).to_string();
        assert!(
            message.contains(&format!("render it with `{command}")),
            "{message}"
        );
    };
    for name in [
        "kustomization.yaml",
        "overlay/kustomization.yml",
        "Kustomization",
    ] {
        let patch = ("a.yaml", "kind: Deployment\nmetadata: {name: a}\n");
        refused(&[patch, (name, "namespace: shop\n")], "kubectl kustomize");
    }
    refused(
        &[("Chart.yaml", "name: a"), ("templates/a.yaml", CLEAN)],
        "helm template",
    );
    for (api_version, kind, command) in [
        (
            "kustomize.config.k8s.io/v1beta1",
            "Kustomization",
            "kubectl kustomize",
        ),
        (
            "kustomize.toolkit.fluxcd.io/v1",
            "Kustomization",
            "flux build",
        ),
        ("helm.toolkit.fluxcd.io/v2", "HelmRelease", "helm template"),
        (
            "argoproj.io/v1alpha1",
            "Application",
            "argocd app manifests",
        ),
        ("template.openshift.io/v1", "Template", "oc process"),
        ("v1", "Template", "oc process"),
    ] {
        let source = object(api_version, kind, "shop/a", "");
        refused(
            &[("a.yaml", CLEAN), ("b.yaml", &source.to_string())],
            command,
        );
        let dumped = source.with("metadata: {uid: x}").to_string();
        reads_as_clean(&[("a.yaml", CLEAN.as_bytes()), ("b.yaml", dumped.as_bytes())]);
    }
    for (text, command) in [
        (
            format!("{{{{- if .Values.on }}}}\n{CLEAN}{{{{- end }}}}\n"),
            "helm template",
        ),
        (
            "{{- include \"common.policy\" . }}\n".into(),
            "helm template",
        ),
        (
            CLEAN.replace("name: web\n", "name: web-{{ .Release.Name }}\n"),
            "helm template",
        ),
        (
            CLEAN.replace("app: web}}}]", "app: '{{ .Values.app }}'}}}]"),
            "helm template",
        ),
        (
            CLEAN.replace("{name: web}", "{name: web, namespace: '${NS}'}"),
            "envsubst",
        ),
    ] {
        refused(&[("a.yaml", &text)], command);
    }
    let annotated = CLEAN.replace(
        "  labels:",
        "  annotations: {vault: '{{- with secret }}'}\n  labels:",
    );
    reads_as_clean(&[("a.yaml", annotated.as_bytes())]);
}

#[test]
fn no_kind_is_passed_over_for_its_case() {
    for kind in Kind::ALL {
        let api_version = format!("{}/{}", kind.group(), kind.versions()[0]);
        let api_version = api_version.trim_start_matches('/');
        for name in [kind.name().to_uppercase(), kind.name().to_lowercase()] {
            if name != kind.name() {
                let text = object(api_version, &name, "a", "").to_string();
                refuses("a.json", &text, &format!("it knows {} as", kind.name()));
            }
        }
    }
    let misspelt = object("apps/v1", "Deploymnet", "a", "").to_string();
    refuses("a.json", &misspelt, "it knows Deployment as");
    let items: Vec<_> = CLEAN.split("---\n").map(yaml).collect();
    let list = json!({"apiVersion": "v1", "kind": "list", "items": items});
    reads_as_clean(&[("a.json", list.to_string().as_bytes())]);
}

#[test]
fn a_repeated_key_matters_only_in_an_object_that_is_read() {
    let unread = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {k: a, k: b}}";
    let items: Vec<_> = CLEAN
        .split("---\n")
        .map(|it| yaml(it).to_string())
        .collect();
    let list = format!("{{kind: List, items: [{unread}, {}]}}", items.join(","));
    for text in [format!("{unread}\n---\n{CLEAN}"), format!("[{list}]"), list] {
        reads_as_clean(&[("a.yaml", text.as_bytes())]);
    }
    let unread = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n";
    let policy = CLEAN.split("---\n").nth(1).unwrap();
    for joined in [format!("{unread}{policy}"), format!("{policy}{unread}")] {
        refuses("a.yaml", &joined, "is a `---` missing?");
    }
    let untyped = r#"{"items": [{"metadata": {"name": "a", "name": "b"}}], "kind": "PodList", "apiVersion": "v1"}"#;
    refuses("a.json", untyped, "`metadata.name` is set twice");
}

#[test]
fn merge_keys_take_the_mapping_s_own_value_and_then_the_first_source_s() {
    let merged = "{<<: [{app: db, id: '010'}, {id: x, enabled: 'yes'}], app: web, shard: '7'}";
    let text = CLEAN.replace("{app: web, enabled: 'yes', id: '010', shard: '7'}", merged);
    assert_ne!(text, CLEAN);
    reads_as_clean(&[("a.yaml", text.as_bytes())]);
}

#[test]
fn links_do_not_multiply_a_folder() {
    let folder = tempfile::tempdir().unwrap();
    let level = |depth: u32| folder.path().join(depth.to_string());
    for depth in 0..12 {
        fs::create_dir(level(depth)).unwrap();
    }
    for (depth, name) in (0..11).flat_map(|depth| [(depth, "a"), (depth, "b")]) {
        symlink(level(depth + 1), level(depth).join(name)).unwrap();
    }
    fs::write(level(11).join("a.yaml"), CLEAN).unwrap();
    assert_eq!(picket_export::manifest_files(&level(0)).unwrap().len(), 1);
}

#[test]
fn thousands_of_objects_may_share_an_anchor() {
    let mut text = "kind: List\nitems:\n".to_owned();
    let ports: String = (1..20)
        .map(|port| format!("{{containerPort: {port}}},"))
        .collect();
    let first = format!("&spec {{containers: [{{name: a, ports: [{ports}]}}]}}");
    for at in 0..2_000 {
        let spec = if at == 0 { &first } else { "*spec" };
        text +=
            &format!("- {{apiVersion: v1, kind: Pod, metadata: {{name: p{at}}}, spec: {spec}}}\n");
    }
    assert_eq!(
        export_file("", "a.yaml", &text).unwrap().endpoints.len(),
        2_000
    );
}

#[test]
fn names_that_an_api_server_would_refuse_are_refused() {
    for namespace in ["Bank", "bank.", " bank", "\u{ff42}ank"] {
        let text = CLEAN.replace(
            "{name: web}",
            &format!("{{name: web, namespace: '{namespace}'}}"),
        );
        refuses("a.yaml", &text, "is not a valid namespace");
    }
    let config = "cluster = [{name = 'east', smi_namespaces = ['Bank']}]";
    let error = Config::parse(Path::new("clusters.toml"), config).unwrap_err();
    assert!(error.to_string().contains("is not a valid namespace"));
    for selector in [
        "{matchLabels: {app: 'web '}}",
        "{matchLabels: {app: \u{201c}web\u{201d}}}",
        "{matchExpressions: [{key: app, operator: In, values: ['web,db']}]}",
        "{matchExpressions: [{key: 'app.', operator: Exists}]}",
    ] {
        let text = CLEAN.replacen("{matchLabels: {app: web}}", selector, 1);
        refuses("a.yaml", &text, "is not valid in a label");
    }
    for (clean, typed, words) in [
        ("'010'", "'a b'", "`a b` is not valid in a label"),
        (
            "kind: Pod",
            "kind: \u{ff30}\u{ff4f}\u{ff44}",
            "`kind` has a character",
        ),
        (
            "  labels:",
            "\u{a0}\u{a0}labels:",
            "`labels` has a non-breaking space",
        ),
        (
            "apiVersion: v1",
            "apiVersion:\u{a0}v1",
            "Line 1 has a non-breaking space",
        ),
    ] {
        refuses("a.yaml", &CLEAN.replace(clean, typed), words);
    }
    let error = Config::parse(Path::new("clusters.toml"), "\nstrict =\u{a0}true").unwrap_err();
    assert!(
        error
            .to_string()
            .contains("The line has a non-breaking space"),
        "{error}"
    );
}
