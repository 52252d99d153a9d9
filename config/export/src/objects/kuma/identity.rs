//! Parses Mesh and MeshIdentity, which decide what a proxy's certificate calls it.

use picket_model::{Labels, Name};
use serde::Deserialize;
use serde_json::Value;

use crate::objects::field::{self, Checked};
use crate::objects::schema;

#[derive(Clone, Debug, PartialEq)]
pub struct Mesh {
    /// Whether it issues certificates itself, to the proxies that no MeshIdentity selects.
    pub has_mtls: bool,
}

impl Mesh {
    pub fn read(object: &Value) -> Self {
        let backend = object["spec"]["mtls"]["enabledBackend"].as_str();
        Self {
            has_mtls: backend.is_some_and(|name| !name.is_empty()),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct MeshIdentity {
    /// The labels of the proxies that it selects. `None` selects no proxy.
    pub selector: Option<Labels>,
    /// Go templates for the two parts of the SPIFFE id.
    pub trust_domain: Option<Name>,
    pub path: Option<Name>,
}

impl MeshIdentity {
    pub fn read(object: &Value) -> Checked<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Spec {
            selector: Selector,
            #[serde(rename = "spiffeID")]
            spiffe_id: SpiffeId,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Selector {
            dataplane: Option<Dataplanes>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Dataplanes {
            #[serde(deserialize_with = "schema::labels")]
            match_labels: Labels,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct SpiffeId {
            trust_domain: Option<Name>,
            path: Option<Name>,
        }
        let Spec {
            selector,
            spiffe_id,
        } = field::or_default(object, "spec")?;
        Ok(Self {
            selector: selector.dataplane.map(|it| it.match_labels),
            trust_domain: spiffe_id.trust_domain,
            path: spiffe_id.path,
        })
    }
}
