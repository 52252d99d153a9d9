//! TCPRoute, UDPRoute and HTTPRouteGroup.

use std::collections::BTreeMap;

use picket_model::{Field, Name, Pattern, RequestMatch};
use serde::Deserialize;
use serde_json::Value;

use super::identity::ANY;
use crate::objects::field::{self, Checked, FieldError};
use crate::objects::re2;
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
    pub requests: RequestMatch,
}

/// `*`, or a regular expression that must match a whole value.
pub fn whole(text: &str) -> Result<Pattern, String> {
    match text {
        ANY => Ok(Pattern::any()),
        _ => Pattern::regex(&re2::rewrite(text)),
    }
}

/// The requests with one of `methods` and one of `paths`. A list that is empty or covers everything
/// is no condition, so that a route for all requests needs no inspection.
pub fn requests_with(methods: &[Name], mut paths: Vec<Pattern>) -> RequestMatch {
    if (paths.iter()).any(|it| it.is_any() || *it == Pattern::Prefix("/".into())) {
        paths.clear();
    }
    let is_limited = !methods.iter().any(|method| method == ANY);
    let methods = methods.iter().filter(|_| is_limited);
    let methods = methods.map(|method| Pattern::Exact(method.to_ascii_uppercase()));
    (RequestMatch::default().with(Field::Method, methods)).with(Field::Path, paths)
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

impl HttpMatch {
    fn into_entry(self) -> Checked<RouteEntry> {
        let path = match &*self.path_regex {
            "" | ANY => Pattern::any(),
            text => Pattern::regex_at_start(&re2::rewrite(text))
                .map_err(|it| FieldError::at("pathRegex", it))?,
        };
        let mut requests = requests_with(&self.methods, vec![path]);
        let mappings = match &self.headers {
            Value::Null => Ok(Vec::new()),
            Value::Array(_) => field::read::<Vec<BTreeMap<Name, Name>>>(&self.headers),
            _ => field::read(&self.headers).map(|mapping| vec![mapping]),
        };
        for (name, value) in mappings
            .map_err(|it| it.within("headers"))?
            .iter()
            .flatten()
        {
            let test = Field::header(name).and_then(|field| Ok((field, whole(value)?)));
            let (field, pattern) =
                test.map_err(|it| FieldError::at(format!("headers.{name}"), it))?;
            requests = requests.with(field, [pattern]);
        }
        Ok(RouteEntry {
            name: self.name,
            ports: Vec::new(),
            requests,
        })
    }
}

impl Route {
    pub fn read_http(version: &str, object: &Value) -> Checked<Self> {
        let is_flat = matches!(version, "v1alpha1" | "v1alpha2");
        let matches: Vec<HttpMatch> = if is_flat {
            field::top_level(object, &["matches"])?;
            field::or_default(object, "matches")?
        } else {
            field::top_level(object, &["spec"])?;
            field::or_default::<Spec<_>>(object, "spec")?.matches
        };
        let list = if is_flat { "matches" } else { "spec.matches" };
        let entries = matches.into_iter().enumerate().map(|(at, raw)| {
            (raw.into_entry()).map_err(|error| error.within(format_args!("{list}[{at}]")))
        });
        let mut entries = entries.collect::<Checked<Vec<_>>>()?;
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
            requests: RequestMatch::default(),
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
