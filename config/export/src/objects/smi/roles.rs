//! Parses the draft roles and their bindings.

use picket_model::{Name, RequestMatch};
use serde::Deserialize;
use serde_json::Value;

use super::identity::ANY;
use super::routes::{requests_with, whole};
use crate::objects::field::{self, Checked, ensure};
use crate::objects::key::Key;
use crate::objects::kinds::Kind;

#[derive(Clone, Debug, PartialEq)]
pub struct Role {
    pub rules: Vec<RoleRule>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "RawRule")]
pub struct RoleRule {
    pub resources: Vec<Reference>,
    pub requests: RequestMatch,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RawRule {
    resources: Vec<Reference>,
    methods: Vec<Name>,
    paths: Vec<Name>,
}

impl TryFrom<RawRule> for RoleRule {
    type Error = String;

    fn try_from(raw: RawRule) -> Result<Self, String> {
        let paths: Result<Vec<_>, _> = raw.paths.iter().map(|path| whole(path)).collect();
        Ok(Self {
            resources: raw.resources,
            requests: requests_with(&raw.methods, paths?),
        })
    }
}

/// A role's resource or a binding's subject.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "RawReference")]
pub struct Reference {
    pub kind: Name,
    pub name: Name,
    pub namespace: Option<Name>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct RawReference {
    kind: Name,
    name: Option<Name>,
    namespace: Option<Name>,
    #[serde(rename = "apiGroup")]
    _api_group: Option<Name>,
}

impl TryFrom<RawReference> for Reference {
    type Error = &'static str;

    fn try_from(raw: RawReference) -> Result<Self, Self::Error> {
        let name = raw.name.or_else(|| (raw.kind == ANY).then(|| ANY.into()));
        Ok(Self {
            name: name.ok_or("missing field `name`: write \"*\" for all")?,
            kind: raw.kind,
            namespace: raw.namespace.filter(|namespace| !namespace.is_empty()),
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    pub subjects: Vec<Reference>,
    pub role_kind: Kind,
    pub role: Name,
}

impl Role {
    pub fn read(key: &Key, object: &Value) -> Checked<Self> {
        field::top_level(object, &["rules"])?;
        let rules: Vec<RoleRule> = field::or_default(object, "rules")?;
        for (at, rule) in rules
            .iter()
            .enumerate()
            .filter(|_| key.kind == Kind::TrafficRole)
        {
            let mut named = rule
                .resources
                .iter()
                .flat_map(|resource| &resource.namespace);
            let message = "a `namespace` must be the role's own";
            ensure(
                named.all(|n| *n == key.namespace),
                format!("rules[{at}].resources"),
                message,
            )?;
        }
        Ok(Self { rules })
    }
}

impl Binding {
    pub fn read(key: &Key, object: &Value) -> Checked<Self> {
        field::top_level(object, &["subjects", "roleRef"])?;
        let role: Reference = field::required(object, "roleRef")?;
        let is_namespaced = key.kind == Kind::TrafficRoleBinding;
        let role_kind = match role.kind == Kind::TrafficRole.name() && is_namespaced {
            true => Kind::TrafficRole,
            false => Kind::ClusterTrafficRole,
        };
        let message = format!("a {} cannot refer to a {}", key.kind.name(), role.kind);
        ensure(role.kind == role_kind.name(), "roleRef.kind", message)?;
        ensure(
            role.namespace.is_none(),
            "roleRef",
            "a role is named without its `namespace`",
        )?;
        Ok(Self {
            subjects: field::or_default(object, "subjects")?,
            role_kind,
            role: role.name,
        })
    }
}
