//! One object from an API server.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use picket_export::{ClusterConfig, Invalid, Key, Kind, Object};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::api::is_only_for_plugin;

/// etcd stores at most 1.5 MiB for an object, and JSON escapes can make that six times as long.
pub const MAX_OBJECT_BYTES: usize = 10 << 20;

/// A parsed object or its error, with the JSON from which it is parsed again after a restart.
pub struct ApiObject {
    pub parsed: Result<Object, Box<Invalid>>,
    pub version: &'static str,
    pub json: Box<RawValue>,
}

impl ApiObject {
    pub fn new(
        kind: Kind,
        version: &'static str,
        mut object: Value,
        cluster: &ClusterConfig,
    ) -> Result<Self> {
        trim(kind, &mut object);
        Ok(Self {
            parsed: Object::parse(kind, version, &object, cluster),
            version,
            json: serde_json::value::to_raw_value(&object)?,
        })
    }

    pub fn key(&self) -> &Key {
        match &self.parsed {
            Ok(object) => &object.key,
            Err(invalid) => &invalid.key,
        }
    }
}

/// Parses an object's JSON. A tenant can nest a custom resource more deeply than the parser allows.
/// That makes the one object invalid, and must not fail the whole list.
pub fn decode(text: &RawValue) -> Result<Value> {
    #[derive(Deserialize)]
    struct Head {
        metadata: Metadata,
    }
    #[derive(Serialize, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Metadata {
        name: String,
        namespace: Option<String>,
        resource_version: Option<String>,
        labels: Option<BTreeMap<String, String>>,
    }
    let text = text.get();
    ensure!(
        text.len() <= MAX_OBJECT_BYTES,
        "an object is larger than {} MiB, the limit",
        MAX_OBJECT_BYTES >> 20
    );
    serde_json::from_str(text).or_else(|_| {
        let head = serde_json::from_str::<Head>(text)
            .ok()
            .context("an object has no name")?;
        Ok(json!({ "metadata": head.metadata, "spec": "nested too deeply to read" }))
    })
}

/// Removes large fields that no verdict depends on. These include a pod's command and environment,
/// which may hold secrets and must not be written to disk.
fn trim(kind: Kind, object: &mut Value) {
    remove(object.get_mut("metadata"), &["managedFields"]);
    let applied = ["kubectl.kubernetes.io/last-applied-configuration"];
    remove(object.pointer_mut("/metadata/annotations"), &applied);
    if is_only_for_plugin(kind) {
        // Only a ServiceAccount's labels are read. The rest names Secrets and cloud roles.
        remove(object.get_mut("metadata"), &["annotations"]);
        return remove(Some(object), &["secrets", "imagePullSecrets"]);
    }
    let statuses = [
        "conditions",
        "containerStatuses",
        "initContainerStatuses",
        "images",
    ];
    let pod = match kind {
        Kind::Pod => "/spec",
        Kind::Node | Kind::ReplicaSet | Kind::Job => "/spec/template/spec",
        _ => return,
    };
    remove(object.get_mut("status"), &statuses);
    let bulk = ["affinity", "ephemeralContainers", "tolerations", "volumes"];
    remove(object.pointer_mut(pod), &bulk);
    for list in ["containers", "initContainers"] {
        let containers = object
            .pointer_mut(pod)
            .and_then(|spec| spec.get_mut(list)?.as_array_mut());
        for container in containers
            .into_iter()
            .flatten()
            .filter_map(Value::as_object_mut)
        {
            trim_container(container);
        }
    }
}

fn trim_container(container: &mut Map<String, Value>) {
    /// The only argument that is read: whether Liqo masquerades all of a cluster's pods.
    const LIQO_MASQUERADE: &str = "--fabric-full-masquerade-enabled";
    if let Some(Value::Array(args)) = container.get_mut("args") {
        args.retain(|arg| {
            arg.as_str()
                .is_some_and(|it| it.starts_with(LIQO_MASQUERADE))
        });
    }
    container.retain(|key, value| match key.as_str() {
        "args" => value.as_array().is_some_and(|args| !args.is_empty()),
        key => matches!(key, "name" | "ports" | "restartPolicy"),
    });
}

fn remove(table: Option<&mut Value>, keys: &[&str]) {
    if let Some(Value::Object(table)) = table {
        table.retain(|key, _| !keys.contains(&key.as_str()));
    }
}
