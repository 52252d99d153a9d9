//! Parses TrafficPermission and MeshTrafficPermission.

use picket_model::{Labels, Name};
use serde::Deserialize;
use serde_json::Value;

use super::labels::{ANY, DEFAULT_MESH, MESH, NAMESPACE, SERVICE};
use crate::config::ClusterConfig;
use crate::objects::field::{self, Checked, FieldError, ensure};
use crate::objects::key::Key;
use crate::objects::meta::Entry;
use crate::objects::schema;

#[derive(Clone, Debug, PartialEq)]
pub struct Permission {
    /// The legacy kind's top-level field.
    mesh: Option<Name>,
    pub form: Form,
}

/// The forms of a permission. Where several forms select one inbound, only the last listed applies.
#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    Legacy {
        sources: Vec<Labels>,
        destinations: Vec<Labels>,
    },
    From(TargetRef, Vec<FromEntry>),
    Rules(TargetRef, Vec<Lists>),
    /// Replaces an invalid permission: denies every client at every inbound that it could select.
    Closed,
}

/// From the weakest to the strongest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub enum TargetKind {
    #[default]
    Mesh,
    Dataplane,
    MeshSubset,
    MeshService,
    MeshServiceSubset,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum ProxyType {
    Sidecar,
    Gateway,
}

impl ProxyType {
    pub fn as_label(self) -> &'static str {
        match self {
            Self::Sidecar => "sidecar",
            Self::Gateway => "gateway",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct TargetRef {
    pub kind: TargetKind,
    pub name: Option<Name>,
    pub namespace: Option<Name>,
    pub section_name: Option<Name>,
    #[serde(default, deserialize_with = "schema::labels")]
    pub labels: Labels,
    #[serde(default, deserialize_with = "schema::labels")]
    tags: Labels,
    #[serde(default)]
    pub proxy_types: Vec<ProxyType>,
    /// Reserved by Kuma, which does not read it.
    mesh: Option<Name>,
}

impl TargetRef {
    /// The tags that an inbound or a client must have.
    pub fn required_tags(&self) -> impl Iterator<Item = (&str, &str)> {
        let service = self
            .name
            .as_deref()
            .filter(|_| self.kind >= TargetKind::MeshService);
        self.tags.pairs().chain(service.map(|name| (SERVICE, name)))
    }

    /// Refuses a field that the kind does not use. Ignoring it would select more than was intended.
    fn check(&self) -> Checked<()> {
        use TargetKind as K;
        let kind = self.kind;
        let is_service = matches!(kind, K::MeshService | K::MeshServiceSubset);
        let fields = [
            (
                "name",
                self.name.is_some(),
                is_service || kind == K::Dataplane,
            ),
            (
                "namespace",
                self.namespace.is_some(),
                is_service || (kind == K::Dataplane && self.name.is_some()),
            ),
            (
                "sectionName",
                self.section_name.is_some(),
                kind == K::Dataplane,
            ),
            (
                "labels",
                !self.labels.is_empty(),
                kind == K::Dataplane && self.name.is_none(),
            ),
            (
                "tags",
                !self.tags.is_empty(),
                matches!(kind, K::MeshSubset | K::MeshServiceSubset),
            ),
            (
                "proxyTypes",
                !self.proxy_types.is_empty(),
                matches!(kind, K::Mesh | K::MeshSubset),
            ),
        ];
        for (field, is_set, is_used) in fields {
            ensure(
                !is_set || is_used,
                field,
                format!("cannot be used here with the kind {kind:?}"),
            )?;
        }
        ensure(
            !is_service || self.name.is_some(),
            "",
            "missing field `name`",
        )
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct FromEntry {
    pub target_ref: TargetRef,
    pub default: Conf,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Conf {
    pub action: FromAction,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum FromAction {
    Allow,
    Deny,
    AllowWithShadowDeny,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Lists {
    pub deny: Vec<Match>,
    pub allow: Vec<Match>,
    pub allow_with_shadow_deny: Vec<Match>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Match {
    #[serde(rename = "spiffeID")]
    pub spiffe_id: Option<Pattern>,
    pub sni: Option<Pattern>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pattern {
    pub r#type: PatternType,
    pub value: Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum PatternType {
    Exact,
    Prefix,
}

impl Permission {
    pub fn read_legacy(object: &Value) -> Checked<Self> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Spec {
            sources: Vec<Tags>,
            destinations: Vec<Tags>,
        }
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Tags {
            #[serde(deserialize_with = "schema::labels")]
            r#match: Labels,
        }
        field::top_level(object, &["mesh", "spec"])?;
        let spec: Spec = field::required(object, "spec")?;
        let selectors = |path: &str, list: Vec<Tags>| {
            let list: Vec<Labels> = list.into_iter().map(|tags| tags.r#match).collect();
            let is_filled = !list.is_empty() && !list.iter().any(Labels::is_empty);
            ensure(
                is_filled,
                path,
                "list at least one `match`, each with a tag",
            )
            .map(|()| list)
        };
        Ok(Self {
            mesh: field::optional(object, "mesh")?,
            form: Form::Legacy {
                sources: selectors("spec.sources", spec.sources)?,
                destinations: selectors("spec.destinations", spec.destinations)?,
            },
        })
    }

    pub fn read_targeted(object: &Value) -> Checked<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default, deny_unknown_fields, rename_all = "camelCase")]
        struct Spec {
            target_ref: TargetRef,
            from: Vec<FromEntry>,
            rules: Vec<Rule>,
        }
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Rule {
            default: Lists,
        }
        let Spec {
            target_ref,
            from,
            rules,
        } = field::spec(object)?;
        target_ref
            .check()
            .map_err(|error| error.within("spec.targetRef"))?;
        ensure(
            from.is_empty() != rules.is_empty(),
            "spec",
            "set either `from` or `rules`",
        )?;
        for (at, FromEntry { target_ref, .. }) in from.iter().enumerate() {
            let is_client = target_ref.kind != TargetKind::Dataplane;
            let checked = ensure(is_client, "kind", "Dataplane is only for the top level");
            // Kuma accepts `proxyTypes` here, on any kind, and ignores it.
            let used = TargetRef {
                proxy_types: Vec::new(),
                ..target_ref.clone()
            };
            let checked = checked.and_then(|()| used.check());
            checked.map_err(|error| error.within(format_args!("spec.from[{at}].targetRef")))?;
        }
        for (at, Rule { default: lists }) in rules.iter().enumerate() {
            let mut entries = lists
                .deny
                .iter()
                .chain(&lists.allow)
                .chain(&lists.allow_with_shadow_deny);
            let is_filled = entries.all(|entry| entry.spiffe_id.is_some() || entry.sni.is_some());
            ensure(
                is_filled,
                format!("spec.rules[{at}].default"),
                "an entry needs `spiffeID` or `sni`",
            )?;
        }
        let form = match from.is_empty() {
            true => Form::Rules(
                target_ref,
                rules.into_iter().map(|rule| rule.default).collect(),
            ),
            false => Form::From(target_ref, from),
        };
        Ok(Self { mesh: None, form })
    }

    /// Checks that a namespaced legacy permission names no other namespace's inbounds.
    pub fn check_namespace(&self, key: &Key, cluster: &ClusterConfig) -> Checked<()> {
        let (Form::Legacy { destinations, .. }, Some(own)) =
            (&self.form, confined_to(key, cluster))
        else {
            return Ok(());
        };
        let names_another =
            |tags: &Labels| tags.get(NAMESPACE).is_some_and(|n| n != own && n != ANY);
        match destinations.iter().position(names_another) {
            Some(at) => Err(FieldError::at(
                format!("spec.destinations[{at}].match"),
                format!("`{NAMESPACE}` must be the permission's own namespace, `{own}`"),
            )),
            None => Ok(()),
        }
    }

    pub fn closed(&self) -> Self {
        Self {
            mesh: self.mesh.clone(),
            form: Form::Closed,
        }
    }

    pub fn closed_for(object: &Value) -> Self {
        Self {
            mesh: field::optional(object, "mesh").unwrap_or_default(),
            form: Form::Closed,
        }
    }
}

/// The namespace to which a permission is confined, or `None` if it may select pods of any.
pub fn confined_to<'a>(key: &'a Key, cluster: &ClusterConfig) -> Option<&'a str> {
    let namespace = key.namespace.as_str();
    (!namespace.is_empty() && namespace != cluster.kuma_system_namespace()).then_some(namespace)
}

impl Entry<Permission> {
    pub fn mesh(&self) -> &str {
        self.spec
            .mesh
            .as_deref()
            .or(self.meta.label(MESH))
            .unwrap_or(DEFAULT_MESH)
    }
}
