//! One Kubernetes object, reduced to the fields that the export reads.

use std::fmt;

use serde_json::Value;

use super::field::FieldError;
use super::key::Key;
use super::kinds::Kind;
use super::meta::{Meta, read_meta};
use super::tables::{Body, Ignored, closed_body, read_body};
use crate::config::ClusterConfig;

/// A valid object. Two are equal if they agree in everything that the export reads.
#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    pub key: Key,
    pub(crate) meta: Meta,
    pub(crate) body: Body,
}

/// An object that cannot be used, and why.
#[derive(Clone, Debug, PartialEq)]
pub struct Invalid {
    pub key: Key,
    error: FieldError,
    /// A replacement that denies everything that the object could have denied. A kind that only
    /// grants has none.
    pub(crate) closed: Option<(Meta, Body)>,
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.key, self.error)
    }
}

impl std::error::Error for Invalid {}

impl Invalid {
    pub(crate) fn reason(&self) -> String {
        self.error.to_string()
    }

    /// Whether the error is in the metadata, in which case `key` may not be the intended one.
    pub(crate) fn may_be_misnamed(&self) -> bool {
        self.error.is_within("metadata")
    }
}

impl Object {
    /// Parses an object that `cluster` served as `version` of `kind`.
    pub fn parse(
        kind: Kind,
        version: &str,
        object: &Value,
        cluster: &ClusterConfig,
    ) -> Result<Self, Box<Invalid>> {
        Self::read(kind, version, object)?.admit(cluster)
    }

    /// The part of parsing that does not depend on the cluster's settings.
    pub(crate) fn read(kind: Kind, version: &str, object: &Value) -> Result<Self, Box<Invalid>> {
        let key = Key::of(kind, object);
        let parts = read_meta(&key, object).and_then(|meta| {
            let body = match kind.is_policy() && meta.is_ignored() {
                true => Ignored.into(),
                false => read_body(&key, version, object)?,
            };
            Ok((meta, body))
        });
        match parts {
            Ok((meta, body)) => Ok(Self { key, meta, body }),
            Err(error) => {
                let meta = Meta::read(kind, &object["metadata"]).unwrap_or_default();
                let closed = closed_body(kind, object).filter(|_| !meta.is_ignored());
                let closed = closed.map(|body| (meta, body));
                Err(Box::new(Invalid { key, error, closed }))
            }
        }
    }

    /// The checks that depend on the cluster's settings.
    pub(crate) fn admit(self, cluster: &ClusterConfig) -> Result<Self, Box<Invalid>> {
        let Body::Permission(permission) = &self.body else {
            return Ok(self);
        };
        match permission.check_namespace(&self.key, cluster) {
            Ok(()) => Ok(self),
            Err(error) => Err(Box::new(Invalid {
                closed: Some((self.meta, permission.closed().into())),
                key: self.key,
                error,
            })),
        }
    }
}
