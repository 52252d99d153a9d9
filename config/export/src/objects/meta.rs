//! The `metadata` that every object has.

use std::collections::BTreeMap;

use jiff::Timestamp;
use picket_model::{Labels, Name};
use serde::Deserialize;
use serde_json::Value;

use super::annotations::{self, CALICO_METADATA, IGNORE};
use super::field::{self, Checked, FieldError};
use super::key::Key;
use super::kinds::Kind;
use super::schema;

/// A stored object: its name, its metadata and the parsed form of the rest.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entry<T> {
    pub key: Key,
    pub meta: Meta,
    pub spec: T,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Meta {
    pub labels: Labels,
    /// Only the annotations that the export reads.
    pub annotations: Labels,
    pub uid: Option<Name>,
    pub created: Option<Timestamp>,
    pub terminating: bool,
    pub controller: Option<Box<Owner>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Owner {
    pub kind: Name,
    pub name: Name,
    pub uid: Option<Name>,
    pub controller: bool,
}

const METADATA_FIELDS: &[&str] = &[
    "name",
    "namespace",
    "labels",
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "managedFields",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

impl Meta {
    pub fn read(kind: Kind, metadata: &Value) -> Checked<Self> {
        let mut meta = Self::read_fields(metadata)?;
        // Calico's API server and `calicoctl` store an object's labels and annotations only there.
        if let Some(json) = metadata["annotations"][CALICO_METADATA].as_str()
            && kind.is_stored_by_calico()
        {
            let original = serde_json::from_str(json)
                .map_err(|_| FieldError::at("", "expected JSON"))
                .and_then(|it| Self::read_fields(&it))
                .map_err(|error| error.within(CALICO_METADATA).within("annotations"))?;
            let merged = |own: &Labels, original: &Labels| {
                let all = own.iter().chain(original.iter());
                all.map(|(key, value)| (key.clone(), value.clone()))
                    .collect()
            };
            meta.labels = merged(&meta.labels, &original.labels);
            meta.annotations = merged(&meta.annotations, &original.annotations);
        }
        Ok(meta)
    }

    fn read_fields(metadata: &Value) -> Checked<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Raw {
            #[serde(deserialize_with = "schema::labels")]
            labels: Labels,
            uid: Option<Name>,
            creation_timestamp: Option<Name>,
            deletion_timestamp: Option<Name>,
            owner_references: Vec<Owner>,
        }
        let raw = field::read::<Option<Raw>>(metadata)?.unwrap_or_default();
        let created = raw.creation_timestamp.map(|text| text.parse()).transpose();
        let created = created.map_err(|_| {
            FieldError::at(
                "creationTimestamp",
                "expected a time such as 2026-01-31T12:00:00Z",
            )
        })?;
        let mut annotations = BTreeMap::new();
        let written = &metadata["annotations"];
        for key in field::keys(written).filter(|key| annotations::is_read(key)) {
            let value = field::required::<Name>(written, key);
            annotations.insert(key, value.map_err(|error| error.within("annotations"))?);
        }
        let mut owners = raw.owner_references.into_iter();
        let controller = owners.find(|owner| owner.controller).map(|owner| Owner {
            kind: schema::clip(owner.kind),
            name: schema::clip(owner.name),
            uid: owner.uid.map(schema::clip),
            ..owner
        });
        Ok(Self {
            labels: raw.labels,
            annotations: annotations.into_iter().collect(),
            uid: raw.uid,
            created,
            terminating: raw.deletion_timestamp.is_some(),
            controller: controller.map(Box::new),
        })
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(Name::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(Name::as_str)
    }

    pub fn is_ignored(&self) -> bool {
        self.annotations.get(IGNORE).is_some_and(|v| v == "true")
    }
}

pub fn read_meta(key: &Key, object: &Value) -> Checked<Meta> {
    let metadata = &object["metadata"];
    let read = || {
        if key.kind.is_policy() {
            field::only(metadata, METADATA_FIELDS)?;
        }
        field::optional::<Name>(metadata, "namespace")?;
        field::optional::<Name>(metadata, "name")?;
        field::ensure(!key.name.is_empty(), "", "missing field `name`")?;
        Meta::read(key.kind, metadata)
    };
    read().map_err(|error| error.within("metadata"))
}
