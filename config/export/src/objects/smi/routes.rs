//! TCPRoute, UDPRoute and HTTPRouteGroup.

use picket_model::Name;
use serde::Deserialize;
use serde_json::Value;

use super::identity::ANY;
use crate::objects::field::{self, Checked};
use crate::objects::schema::PortNumber;

#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    entries: Vec<RouteEntry>,
}

/// One of a route's `matches`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RouteEntry {
    name: Name,
    /// Empty for all.
    pub ports: Vec<u16>,
    /// Whether only some HTTP requests match.
    pub is_limited: bool,
}

/// Whether a list of methods or paths matches only some requests.
pub fn limits(list: &[Name]) -> bool {
    !list.is_empty() && !list.iter().any(|item| item == ANY)
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Spec<T> {
    matches: T,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct HttpMatch {
    name: Name,
    path_regex: Name,
    methods: Vec<Name>,
    /// A mapping or a list of them, depending on the version.
    headers: Value,
}

impl From<HttpMatch> for RouteEntry {
    fn from(raw: HttpMatch) -> Self {
        let any_path = matches!(&*raw.path_regex, "" | ".*" | "/.*" | "^.*$" | "^/.*$");
        let any_header = match &raw.headers {
            Value::Array(headers) => headers.is_empty(),
            Value::Object(headers) => headers.is_empty(),
            other => other.is_null(),
        };
        Self {
            name: raw.name,
            ports: Vec::new(),
            is_limited: !any_path || !any_header || limits(&raw.methods),
        }
    }
}

impl Route {
    pub fn read_http(version: &str, object: &Value) -> Checked<Self> {
        let matches: Vec<HttpMatch> = if matches!(version, "v1alpha1" | "v1alpha2") {
            field::top_level(object, &["matches"])?;
            field::or_default(object, "matches")?
        } else {
            field::top_level(object, &["spec"])?;
            field::or_default::<Spec<_>>(object, "spec")?.matches
        };
        let mut entries: Vec<RouteEntry> = matches.into_iter().map(Into::into).collect();
        if entries.is_empty() {
            entries.push(RouteEntry::default());
        }
        Ok(Self { entries })
    }

    pub fn read_ports(version: &str, object: &Value) -> Checked<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        struct PortMatch {
            name: Name,
            ports: Vec<PortNumber>,
        }
        field::top_level(object, &["spec"])?;
        if version != "v1alpha4" {
            field::only(&object["spec"], &[]).map_err(|error| error.within("spec"))?;
        }
        let PortMatch { name, ports } = field::or_default::<Spec<_>>(object, "spec")?.matches;
        let entries = vec![RouteEntry {
            name,
            ports: ports.iter().map(|port| port.0).collect(),
            is_limited: false,
        }];
        Ok(Self { entries })
    }

    /// The entries called one of `names`, or all of them if there are no names.
    pub fn named<'a>(&'a self, names: &'a [Name]) -> impl Iterator<Item = &'a RouteEntry> {
        self.entries
            .iter()
            .filter(|entry| names.is_empty() || names.contains(&entry.name))
    }

    /// How many entries it has, which is at least one.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn has(&self, name: &Name) -> bool {
        self.entries.iter().any(|entry| entry.name == *name)
    }
}
