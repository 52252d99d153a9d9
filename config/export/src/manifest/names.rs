//! Checks the names that an API server would have checked, in manifests that none has seen.
//!
//! A policy in the namespace `Bank`, or one that selects `app: "web "`, matches no pod, and so
//! would leave its pods open.

use picket_model::text::pasted_character;
use serde_json::Value;

use crate::config::check_namespace;
use crate::objects::{Kind, field};

/// Where the kinds that picket reads have a mapping of labels, apart from label selectors.
const LABEL_FIELDS: [&str; 3] = [
    "/metadata/labels",
    "/spec/template/metadata/labels",
    "/spec/jobTemplate/spec/template/metadata/labels",
];

type CheckKey = fn(&str) -> Result<(), String>;

/// A mistyped `kind` must not pass for a kind that picket ignores.
pub fn check_type(api_version: &str, kind: &str) -> Result<(), String> {
    match is_made_of(api_version, "./-") && is_made_of(kind, "-") {
        true => Ok(()),
        false => {
            Err("`apiVersion` or `kind` has a character that Kubernetes does not allow".into())
        }
    }
}

/// Checks the namespace, the labels and the label selectors of an object that picket reads.
pub fn check(kind: Kind, object: &Value) -> Result<(), String> {
    // A line that is indented with non-breaking spaces becomes a key of an outer mapping.
    let mut keys = field::keys(object).chain(field::keys(&object["metadata"]));
    if let Some((key, what)) = keys.find_map(|key| Some((key, pasted_character(key)?))) {
        return Err(format!("the key `{}` has {what}", key.trim()));
    }
    let namespace = match kind {
        Kind::Namespace => &object["metadata"]["name"],
        _ => &object["metadata"]["namespace"],
    };
    (namespace.as_str().filter(|it| !it.is_empty())).map_or(Ok(()), check_namespace)?;

    let fields = LABEL_FIELDS.into_iter();
    let fields = fields.chain((kind == Kind::Service).then_some("/spec/selector"));
    (fields.filter_map(|it| object.pointer(it)))
        .try_for_each(|it| check_labels(it, check_label))?;
    match kind {
        Kind::CiliumPolicy | Kind::CiliumClusterwidePolicy => (["spec", "specs"].iter())
            .try_for_each(|it| check_selectors(&object[it], check_key_with_source)),
        _ if kind.is_policy() => check_selectors(&object["spec"], check_label),
        _ => Ok(()),
    }
}

/// Checks every label selector inside `value`.
fn check_selectors(value: &Value, check_key: CheckKey) -> Result<(), String> {
    match value {
        Value::Array(items) => items
            .iter()
            .try_for_each(|it| check_selectors(it, check_key)),
        Value::Object(fields) => fields
            .iter()
            .try_for_each(|(key, value)| match key.as_str() {
                "matchLabels" => check_labels(value, check_key),
                "matchExpressions" => items(value).try_for_each(|expression| {
                    expression["key"].as_str().map_or(Ok(()), check_key)?;
                    let values = items(&expression["values"]);
                    values.filter_map(Value::as_str).try_for_each(check_label)
                }),
                _ => check_selectors(value, check_key),
            }),
        _ => Ok(()),
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn check_labels(labels: &Value, check_key: CheckKey) -> Result<(), String> {
    let mut entries = labels.as_object().into_iter().flatten();
    entries.try_for_each(|(key, value)| {
        check_key(key)?;
        value.as_str().map_or(Ok(()), check_label)
    })
}

/// In Cilium's selectors, a key may start with a source such as `k8s:`.
fn check_key_with_source(key: &str) -> Result<(), String> {
    key.splitn(2, ':').try_for_each(check_label)
}

/// Checks a label's key or value.
fn check_label(text: &str) -> Result<(), String> {
    match is_made_of(text, "-_./") && text.trim_matches(['-', '_', '.', '/']) == text {
        true => Ok(()),
        false => Err(format!(
            "`{text}` is not valid in a label: use letters, digits, `-`, `_` and `.`, and start \
             and end with a letter or digit"
        )),
    }
}

fn is_made_of(text: &str, punctuation: &str) -> bool {
    (text.chars()).all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}
