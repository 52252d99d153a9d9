//! Recognises the sources of Helm, Kustomize and similar tools.
//!
//! Those tools add objects and change namespaces and labels, so their sources would give wrong
//! verdicts. Each function returns an error message that names the command that renders them.

use std::path::Path;

use serde_json::Value;

use crate::objects::Kind;

const KUSTOMIZE: &str = "kubectl kustomize FOLDER";
const HELM: &str = "helm template RELEASE CHART --namespace NAMESPACE";

/// The group and kind of each object that stands for other objects, and the command that prints them.
const GENERATORS: &[(&str, &str, &str)] = &[
    ("kustomize.config.k8s.io", "Kustomization", KUSTOMIZE),
    ("kustomize.config.k8s.io", "Component", KUSTOMIZE),
    (
        "kustomize.toolkit.fluxcd.io",
        "Kustomization",
        "flux build kustomization NAME --path FOLDER",
    ),
    ("helm.toolkit.fluxcd.io", "HelmRelease", HELM),
    ("helm.fluxcd.io", "HelmRelease", HELM),
    ("helm.cattle.io", "HelmChart", HELM),
    ("argoproj.io", "Application", "argocd app manifests NAME"),
    ("argoproj.io", "ApplicationSet", "argocd app manifests NAME"),
    (
        "template.openshift.io",
        "Template",
        "oc process --local -f FILE",
    ),
    ("", "Template", "oc process --local -f FILE"),
];

/// The fields that decide which rules apply to a workload or a Service.
const IDENTITY_FIELDS: [&str; 8] = [
    "/metadata/name",
    "/metadata/namespace",
    "/metadata/labels",
    "/spec/selector",
    "/spec/serviceAccountName",
    "/spec/template/metadata/labels",
    "/spec/template/spec/serviceAccountName",
    "/spec/jobTemplate/spec/template/metadata/labels",
];

fn remedy(command: &str) -> String {
    format!("render it with `{command}`, and export the output")
}

/// Checks for the file that marks a Kustomize folder or a Helm chart.
pub fn check_file(path: &Path) -> Result<(), String> {
    let (what, command) = match path.file_name().and_then(|name| name.to_str()) {
        Some("kustomization.yaml" | "kustomization.yml" | "Kustomization") => {
            ("a Kustomize folder", KUSTOMIZE)
        }
        Some("Chart.yaml") if path.with_file_name("templates").is_dir() => ("a Helm chart", HELM),
        _ => return Ok(()),
    };
    Err(format!("this is {what}: {}", remedy(command)))
}

/// Checks for an object that stands for other objects.
pub fn check_kind(group: &str, kind: &str) -> Result<(), String> {
    let matches = |row: &&(&str, &str, &str)| row.0 == group && row.1.eq_ignore_ascii_case(kind);
    match GENERATORS.iter().find(matches) {
        Some((.., command)) => Err(format!(
            "this stands for other objects: {}",
            remedy(command)
        )),
        _ => Ok(()),
    }
}

/// Checks for a placeholder that is valid YAML, as in `namespace: "{{ .Release.Namespace }}"`.
pub fn check_placeholders(kind: Kind, object: &Value) -> Result<(), String> {
    let specs = ["/spec", "/specs"].into_iter().filter(|_| kind.is_policy());
    let fields = IDENTITY_FIELDS.into_iter().chain(specs);
    match fields
        .filter_map(|it| object.pointer(it))
        .find_map(placeholder)
    {
        Some(text) if text.contains("{{") => {
            Err(format!("`{text}` is a template: {}", remedy(HELM)))
        }
        Some(text) => Err(format!("`{text}` has a variable: {}", remedy("envsubst"))),
        None => Ok(()),
    }
}

/// The remedy for a file that does not parse, if its `text` has the marks of a template.
pub fn template_hint(text: &[u8]) -> Option<String> {
    let is_template = text.windows(2).any(|pair| pair == b"{{");
    is_template.then(|| format!("If `{{{{` starts a template here, {}", remedy(HELM)))
}

fn placeholder(value: &Value) -> Option<&str> {
    fn in_text(text: &str) -> Option<&str> {
        (text.contains("{{") || text.contains("${")).then_some(text)
    }
    match value {
        Value::String(text) => in_text(text),
        Value::Array(items) => items.iter().find_map(placeholder),
        Value::Object(fields) => {
            (fields.iter()).find_map(|(key, value)| in_text(key).or_else(|| placeholder(value)))
        }
        _ => None,
    }
}
